"""Generated histories that test "interrupted equals uninterrupted". Nothing here imports gridflow's internals.

A life is one start of the driver. A history has up to three disturbed lives, and then a last one that is compared with
a reference run. history.py describes each choice, and judge.py each fault. Every statement pipes its input through
`work`, which writes half of the output and waits at a gate. A history costs one or two seconds of CPU.

The folder that is kept after a failure holds:

    project/             The program, its files and its state folder.
    reference/project/   The same after the reference run.
    control/events       What the program and its statements did, in order: an event, a life and a step on each line.
    control/driver*      Each driver's stdout and stderr.
    control/plan.json    The statements and their options.

Limits:

- Another host is imitated by changing the driver's host name. Reads fail only in the driver's Python code.
- No function forks, or reads a file by itself.
- No leg reaches its time limit or is pre-empted. Carriers and collectors stay on one host, and their reads never fail.
- Grid Engine, DRMAA, Kubernetes and `queue_manager = "allocation"` meet no history.
- No allocation is requeued or asks for "node". The chaos run does both.
- A worker is killed only while a step is held.
- A blow with a `moment` falls some milliseconds after an event, so its replay may need several tries.
"""
