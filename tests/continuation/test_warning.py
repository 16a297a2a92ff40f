"""Which processes get the warning, and what it makes of the attempt."""

import shlex
import sys
from pathlib import Path

import pytest

import gridflow
from tests.continuation.helpers import AT_ONCE, ended, legs, outcome, saver, states
from tests.faults.cluster import say
from tests.programs import AWAIT_GATE, await_starts, gated, go, on, still_running
from tests.testbed import until

SITES = ("local", "slurm", "slurm24", "slurm-drmaa", "sge", "sge-drmaa", "htcondor", "pbspro", "torque", "lsf")
COUNTER = """\
import os, signal, sys, time
signal.signal(signal.SIGUSR1, lambda *_: open(sys.argv[1], "a").write("x"))
open(sys.argv[1], "a")
while not os.path.exists("go"):
    time.sleep(0.05)
"""


def counter(name):
    """Adds an x to the file for each warning, until it is let go."""
    Path("counter.py").write_text(COUNTER)
    return f"{sys.executable} -IS counter.py {name}"


def heard(name):
    return Path(name).read_text() if Path(name).exists() else None


@on(*SITES)
def test_a_program_behind_a_pipe_saves_exits_0_and_is_continued_twice(site):
    result = outcome(f"{saver(2)} | cat", job_continuations=2, **AT_ONCE)

    assert (result.state, result.stdout, result.executor) == ("completed", "finished\n", site.executor)
    assert (states(result), legs()) == (["timeout", "timeout", "completed"], [0, 1, 2])
    assert len({attempt.resources for attempt in result.attempts}) == 1


@on("local", "slurm")
@pytest.mark.parametrize("status", [0, 3, 138])
def test_a_warned_attempt_times_out_whatever_its_exit_status(site, status):
    result = outcome(f"STATUS={status} {saver(1)}", **AT_ONCE)
    assert (states(result), result.exit_status) == (["timeout"], status or None)
    assert "warned" in result.cause


@on("local", "slurm")
def test_each_handler_gets_it_once_and_no_other_process_does(site):
    Path("both.sh").write_text(
        "# It's a script.\ntrap 'echo \"bye\"' EXIT\ntrap 'printf x >> script' INT 'USR1'\n"
        "until [ -e go ]; do ( trap : EXIT; sleep 0.3; : ); done\n"
    )
    Path("outer.sh").write_text(
        "trap : EXIT\n(\n  trap 'printf x >> subshell' USR1\n  until [ -e go ]; do (sleep 0.1); done\n)\n:\n"
    )
    inner = "trap 'printf x >> inner' USR1; until [ -e go ]; do sleep 0.1; done"
    parts = [
        f"{counter('piped')} | cat",
        f"timeout 600 {counter('forwarded')}",
        f"env -i {counter('bare')}",
        "bash both.sh",
        "bash outer.sh",
        f"bash -c {shlex.quote(inner)}",
        f"echo | xargs {AWAIT_GATE} until-go",
    ]
    started = "".join(f'{part} & pids+=" $!"; ' for part in parts)
    # Bash then catches the signal, and would die of it.
    statement = f"trap 'echo ended' EXIT; pids=; ({counter('orphan')} &); {started}for p in $pids; do wait $p; done"
    job = gridflow.submit(f"{statement}; echo survived", verbatim=True, **AT_ONCE)
    names = ("piped", "forwarded", "bare", "script", "subshell", "inner", "orphan")
    until(lambda: all(map(heard, names)) or job.done())
    go()

    result = ended(job)
    assert (result.state, result.exit_status, result.stdout) == ("timeout", None, "bye\nsurvived\nended\n")
    assert [heard(name) for name in names] == ["x"] * len(names)


@on("local", "slurm")
def test_a_statement_that_handles_nothing_is_not_warned(site):
    # The second statement shows that the time of the warning has passed.
    job = gridflow.submit(f"trap 'echo b' EXIT; {gated('a')} | cat; sleep 0 & wait", job_continuations=1, **AT_ONCE)
    await_starts(1)
    assert outcome(saver(1), **AT_ONCE).state == "timeout"
    go()
    assert (states(ended(job)), ended(job).stdout) == (["completed"], "a\nb\n")


def test_no_warning_comes_before_its_time():
    job = gridflow.submit(counter("early"), job_time="10m", job_warn_before="1m")
    until(lambda: heard("early") == "")
    assert outcome(saver(1), **AT_ONCE).state == "timeout"
    go()
    assert (ended(job).state, heard("early")) == ("completed", "")


@on("local", "slurm")
def test_a_program_may_save_after_its_shell_has_gone_and_the_rest_is_ended(site):
    saving = f"trap 'touch saving; {AWAIT_GATE} until-go; touch saved; exit' USR1; while :; do sleep 0.1; done"
    statement = f"({gated('idle', 'never')}) & bash -c {shlex.quote(saving)} & {AWAIT_GATE} until-saving"
    job = gridflow.submit(statement.replace("$$", "$BASHPID"), verbatim=True, **AT_ONCE)
    await_starts(1)
    until(Path("saving").exists)
    assert outcome(saver(1), **AT_ONCE).state == "timeout" and not job.done()
    go()

    assert ended(job).state == "timeout"
    assert Path("saved").exists() and not still_running()


def test_the_statements_of_a_pipeline_inside_the_statement_are_not_warned():
    Path("inner.py").write_text(f"import gridflow; gridflow.run({counter('inner')!r})")
    wait = f"{AWAIT_GATE} until-inner"
    job = gridflow.submit(f"{sys.executable} inner.py & {wait}; {counter('outer')}; wait", **AT_ONCE)
    until(lambda: heard("outer"))
    go()
    assert (ended(job).state, heard("inner")) == ("timeout", "")


@on("slurm")
def test_it_reaches_a_program_inside_an_environment(site, real):
    inner = "trap 'printf x >> heard; [ -e go ] || touch go' USR1; until [ -e go ]; do sleep 0.1; done; sleep 1"
    result = outcome(f'sh -c {shlex.quote(inner)} | cat; echo "$INSIDE"', job_environment=real, **AT_ONCE)
    assert (result.state, result.exit_status, result.stdout, heard("heard")) == ("timeout", None, "yes\n", "x")


@pytest.mark.parametrize("real", ["apptainer", "docker"], indirect=True)
def test_what_runs_a_container_is_no_handler(real):
    statement = "touch started; until [ -e go ]; do sleep 0.1; done"
    job = gridflow.submit(statement, job_environment=real, **AT_ONCE)
    until(Path("started").exists)
    assert outcome(saver(1), **AT_ONCE).state == "timeout"
    go()
    assert ended(job).state == "completed"


@on("slurm", "slurm24")
def test_the_tasks_of_a_step_get_it_once_and_srun_does_not(site):
    statement = f"srun --overcommit -n2 bash -c 'exec {counter('rank$SLURM_PROCID')}'"
    job = gridflow.submit(statement, **AT_ONCE)
    until(lambda: heard("rank0") and heard("rank1"))
    go()
    assert (ended(job).state, ended(job).exit_status, heard("rank0"), heard("rank1")) == ("timeout", None, "x", "x")


@on("slurm", "slurm24")
@pytest.mark.parametrize("per_slot", [False, True])
def test_the_tasks_on_both_nodes_get_it_once(site, per_slot):
    statement = f"$GRIDFLOW_LAUNCH bash -c 'exec {counter('$SLURMD_NODENAME')}'"
    job = gridflow.submit(statement, job_nodes=2, cluster_memory_per_slot=per_slot, **AT_ONCE)
    until(lambda: heard("node1") and heard("node2"))
    until(lambda: "gridflow-warning" in say("squeue", "--steps", "-h", "-o%30j", "-j", job.id))
    go()
    assert (ended(job).state, ended(job).exit_status, heard("node1"), heard("node2")) == ("timeout", None, "x", "x")


@on("slurm", "slurm24")
def test_a_task_that_only_its_own_node_can_find_is_warned(site):
    """The testbed's nodes share their processes, so the statement ends the search that began beside it."""
    has_step = "squeue --steps -o%30j -j $SLURM_JOB_ID | grep gridflow-warning"
    blind = f'until {has_step}; do sleep 0.5; done; kill -KILL $(pgrep -of "warning.sh $$ ")'
    result = outcome(f"{blind}; srun -N1 -n1 -w node2 {saver(1)}", job_nodes=2, **AT_ONCE)
    assert (states(result), result.exit_status, Path("checkpoint").read_text()) == (["timeout"], None, "x")


@on("kubernetes")
@pytest.mark.parametrize("image", ["debian", "busybox"])
def test_in_a_pod(site, monkeypatch, tmp_path, image):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_KUBERNETES_IMAGE", image)
    statement = f"cd {tmp_path}; {saver(1)} | cat"
    result = outcome(statement, job_continuations=1, **AT_ONCE)
    assert (states(result), result.stdout, legs()) == (["timeout", "completed"], "finished\n", [0, 1])
    assert "warned" in result.attempts[0].cause and result.attempts[0].exit_status is None


@on("slurm")
@pytest.mark.parametrize(("whom", "continuations"), [("--batch", 0), ("--batch", 1), ("--full", 1)])
def test_a_schedulers_own_warning_counts_only_with_these_options(site, whom, continuations):
    job = gridflow.submit(f"exec {saver(1)}", job_continuations=continuations)
    until(legs)
    say("scancel", whom, "--signal=USR1", until(lambda: job.id))
    assert states(ended(job)) == ["timeout", "completed"][1 - continuations :]


@on("sge")
def test_grid_engines_soft_limit_counts(site):
    result = outcome(f"exec {saver(1)}", job_options="-l s_rt=5", job_time="10m", job_continuations=1)
    assert states(result) == ["timeout", "completed"]


@on("slurm")
def test_a_cancelled_job_is_not_continued_though_it_was_warned(site):
    job = gridflow.submit(counter("heard"), job_continuations=3, **AT_ONCE)
    until(lambda: heard("heard"))
    say("scancel", until(lambda: job.id))
    assert states(ended(job)) == ["cancelled"]


@on("slurm")
@pytest.mark.parametrize("option", ["--signal=USR1@60", "--signal R:USR1@60"])
def test_a_warning_that_gridflow_cannot_see_is_refused(site, option):
    with pytest.raises(gridflow.ConfigError, match="use job_warn_before"):
        gridflow.submit("true", job_options=option, job_continuations=1)


@on("slurm")
def test_such_statements_are_not_packed(site):
    results = gridflow.run(["true", "true "], job_pack=2, job_continuations=1)
    assert len({result.job_id for result in results}) == 2


@on("slurm24")
def test_the_warning_is_timed_by_slurms_own_limit(site, commands):
    """As when a prolog, or a site's filter, leaves less time than was asked for."""
    commands.add("sbatch", 'real "${@/#--time=*/--time=10}"')
    assert states(outcome(saver(1), job_time="1d", job_warn_before="599s", job_continuations=1))[-1] == "completed"
