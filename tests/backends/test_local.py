"""The pool of threads and memory, and the time limit, on this machine."""

import sys
from pathlib import Path

import pytest

import gridflow
from gridflow.backends.local import pool
from gridflow.call import launch
from tests.programs import await_starts, gated, go, quick, started, still_running
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


COUNT_OTHERS = "touch in.$$; sleep 0.3; echo in.* | wc -w; rm in.$$"


def test_statements_run_side_by_side():
    results = gridflow.run([f"touch a; {gated('a', 'b')}", f"touch b; {gated('b', 'a')}"], job_time="2m")

    assert [result.state for result in results] == ["completed"] * 2


@pytest.mark.parametrize(
    "options", [{"job_threads": 2, "cluster_max_threads": 5}, {"job_memory": "1G", "cluster_max_memory": "2500M"}]
)
def test_the_pool_is_never_overdrawn(options):
    assert max(int(result.stdout) for result in gridflow.run([COUNT_OTHERS] * 6, **options)) <= 2


def test_a_request_larger_than_the_machine_runs_alone(caplog):
    jobs = [gridflow.submit(COUNT_OTHERS, job_threads=threads) for threads in (1, 1, 64, 1)]

    assert [job.result() for job in jobs][2].stdout == "1\n" and "runs alone" in caplog.text


def test_a_waiting_task_says_what_it_waits_for(monkeypatch, caplog):
    monkeypatch.setattr(pool, "SAY_WAITING_EVERY", 0)
    jobs = [gridflow.submit(gated(name), job_threads=6, job_name=name) for name in ("first", "second")]
    until(lambda: "second is waiting for 6 threads on this machine (6 threads in use)" in caplog.text)
    go()

    assert [job.result().state for job in jobs] == ["completed"] * 2


def test_a_higher_priority_goes_first():
    options = {"job_threads": 8, "cluster_max_submitted": 1}
    blocker = gridflow.submit(gated("blocker"), **options)
    await_starts(1)
    low, high = (gridflow.submit("true", job_priority=priority, **options) for priority in (0, 5))
    go()

    assert blocker.result().start_time < high.result().start_time < low.result().start_time


def test_a_cancelled_task_never_starts():
    blocker, waiting = (gridflow.submit(gated(name), job_threads=8) for name in ("blocker", "waiting"))
    await_starts(1)
    until(lambda: waiting.id)
    waiting.cancel()
    launch.outcome(waiting)
    go()
    blocker.result()
    gridflow.run(quick("last"), job_threads=8)

    assert started() == ["blocker", "last"]


def test_the_time_limit_ends_the_whole_tree():
    Path("child.sh").write_text(f"trap '' TERM; {gated('$1')}")
    tree = "(setsid bash child.sh detached &); (env -i setsid bash child.sh both &); env -i bash child.sh bare & wait"
    (result,) = gridflow.run(tree, job_time="4s", ignore_errors=True)

    assert result.state == "timeout" and started() == ["bare", "both", "detached"] and not still_running()


def test_a_peak_between_two_samples_counts():
    (result,) = gridflow.run(f"{sys.executable} -S -c 'x = b\"x\" * (900 << 20)'; exit 3", ignore_errors=True)

    assert result.exit_status == 3 and result.cpu_t > 0 and 900 << 20 < result.max_rss < 1000 << 20


def test_a_statement_has_the_limits_and_the_umask_of_its_call(program):
    code = """
        import resource
        results = gridflow.run("echo $(ulimit -n) $(umask)")
        resource.setrlimit(resource.RLIMIT_NOFILE, (300, 300))
        os.umask(0o027)
        show(results + gridflow.run("echo $(ulimit -n) $(umask)"))
    """
    before, after = program(code).outputs()

    assert before != after == "300 0027"


def test_each_statement_gets_an_empty_private_folder_and_none_is_left(tmp_path):
    looks = 'ls -A "$TMPDIR"; stat -c %%a "$TMPDIR"'
    habits = ["true", 'touch "$TMPDIR/.left"', 'chmod 755 "$TMPDIR"', 'rmdir "$TMPDIR"', "true"] * 4
    results = gridflow.run([f"{looks}; {habit}" for habit in habits], cluster_tmpdir="scratch", job_threads=4)

    assert {result.stdout for result in results} == {"700\n"}
    until(lambda: not any((tmp_path / "scratch").iterdir()))


def test_a_program_that_ignores_its_children_gets_no_false_success(program):
    code = """
        import signal
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        show(gridflow.run("exit 3", ignore_errors=True))
    """
    ((_, state, _),) = program(code).finish()

    assert state == "failed"
