"""Jobs through a DRMAA library, which runs in a child process so that its crashes and hangs are survived.

The C libraries also allow only one session in a process, and do not survive a fork.

The session submits, and cancels up to 20 ids at once. One `qstat` or `squeue` says what is still queued. Grid Engine's
library says why a job died, with `qacct` where that leaves doubt. slurm-drmaa's "done" is never trusted. A job that the
library refuses is offered to the submit command too, whose reasons are fuller, except under `require`.

A child takes about 9 MB, so a forked worker keeps its own only on a host without the scheduler's commands, or where
`qacct` cannot read the accounting file. If a site has turned accounting off but kept that file, a worker can report a
job that was killed outright as `lost`.

On a host without the commands, slurm-drmaa does not report that somebody has cancelled one element of an array that
still waits. Its jobs of one thread have no `SLURM_CPUS_PER_TASK`.
"""
