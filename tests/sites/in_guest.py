"""Runs in `scripts/nfs-guest`, where the driver and Slurm's node are two clients of one NFS server."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gridflow
from gridflow.call import launch, make_tasks
from gridflow.doctor import examine
from tests.detached.helpers import keys_of
from tests.engine.adopt.helpers import orphan
from tests.programs import PATIENCE, command, gated, on, started
from tests.testbed import until
from tests.workflow.support import rule, workflow

pytestmark = on("slurm")


@pytest.fixture(autouse=True)
def slow_polls(site, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_POLL_INTERVAL", "5s")


def sizes(*paths):
    return [os.path.getsize(path) if os.path.exists(path) else None for path in paths]


def test_the_caller_sees_what_the_statement_wrote(write):
    paths = ("out/new", "out/a/b/deep", "out/by-name", "old", "out/swapped", "link")
    for path in ("old", "out/swapped", "far/target"):
        write(path, "old\n")
    os.symlink("far/target", "link")
    # NFS trusts its cache for longer the longer a file has been still.
    for _ in range(2):
        time.sleep(3.5)
        assert sizes(*paths) == [None, None, None, 4, 4, 4]
    statement = (
        "seq 1000 > out/new; mkdir -p out/a/b; seq 1000 > out/a/b/deep; dd if=out/new of=out/by-name; "
        "seq 1000 > %(outfile)s; seq 1000 > draft; mv draft out/swapped; seq 1000 > link"
    )
    gridflow.run(statement, outfile="old")

    assert sizes(*paths) == [3893] * 6


def test_a_log_that_was_seen_empty_is_kept(program):
    driver = program(f"gridflow.run({gated('a')!r})")
    log = until(lambda: next(Path(".gridflow").glob("drivers/*/logs/*/0.out"), None))
    until(lambda: Path("starts").exists())
    while driver.process.poll() is None:
        log.stat()
        Path("go").touch()
        time.sleep(0.1)

    assert log.read_text() == "a\n"


def test_a_pack_runs_each_statement_once_and_stops_one():
    jobs = [gridflow.submit(f"echo {n} > {n}; echo {n}", job_pack=3) for n in range(5)]
    endless = gridflow.submit("touch began; sleep 600", job_pack=3)

    assert [job.result(PATIENCE).stdout for job in jobs] == [Path(str(n)).read_text() for n in range(5)]
    until(lambda: "began" in os.listdir())
    assert endless.cancel()
    until(lambda: not subprocess.check_output(["squeue", "-h"]))


def test_adoption(program):
    orphan(program)
    second = program(f"show(gridflow.run({gated('a')!r}))")
    second.await_words("adopted")
    Path("go").touch()

    assert (second.outputs(), started()) == (["a"], ["a"])


def test_a_rule_file_is_current_after_its_run(write):
    write("source", "1\n")
    workflow(
        rule("split", "mkdir -p parts; tee parts/a.txt parts/b.txt <{input}", input=["source"], output=["parts/*.txt"]),
        rule("join", "cat {input} > {output}; echo join >> ran", input=["parts/*.txt"], output=["all"]),
    )
    command("run", "-b", "slurm")
    write("source", "22\n")
    for _ in range(2):
        command("run", "-b", "slurm")

    assert (Path("all").read_text(), Path("ran").read_text()) == ("22\n22\n", "join\njoin\n")


def test_doctor_names_the_file_system(monkeypatch):
    def findings():
        return {finding.topic: f"{finding.level}: {finding.text}" for _, finding in examine()}

    assert findings()["shared disk"].startswith("ok: the state folder is on nfs")
    monkeypatch.setenv("GRIDFLOW_CLUSTER_STATE_DIR", "/var/tmp/state")
    assert findings()["shared disk"].startswith("note: the state folder is on this host's own disk (tmpfs)")


@pytest.fixture
def memory_limit():
    """Puts this process and Slurm's node, and so all that they start, under one limit of 150M."""
    is_first_version = os.path.isdir("/sys/fs/cgroup/memory")
    root = Path("/sys/fs/cgroup", "memory" * is_first_version)
    members = (os.getpid(), *subprocess.check_output(["pgrep", "-x", "slurmd"], text=True).split())
    (limited := root / "limited").mkdir(exist_ok=True)
    (limited / ("memory.limit_in_bytes" if is_first_version else "memory.max")).write_text("150M")
    for pid in members:
        (limited / "cgroup.procs").write_text(str(pid))
    yield
    for pid in members:
        (root / "cgroup.procs").write_text(str(pid))


def test_a_child_that_the_cgroup_kills_is_noticed(memory_limit):
    hog = f"cat <({sys.executable} -S -c 'b\"x\" * (400 << 20)')"
    results = gridflow.run([hog, "true"], job_pack=2, ignore_errors=True)
    for where in ({}, {"to_cluster": False}):
        results += [gridflow.run(statement, ignore_errors=True, **where)[0] for statement in (hog, "true")]

    assert [result.state for result in results] == ["out_of_memory", "completed"] * 3


def test_the_neighbour_of_a_statement_that_the_cgroup_kills_is_not_blamed(memory_limit):
    hog = f"sleep 2; cat <({sys.executable} -S -c 'b\"x\" * (400 << 20)')"
    options = {"job_pack": "auto", "cluster_pack_threads": 2, "job_memory": "60M", "ignore_errors": True}
    hungry, modest = gridflow.run([hog, "sleep 8"], **options)

    assert (hungry.state, modest.state) == ("out_of_memory", "completed")


def test_each_packed_statement_has_its_own_output():
    habits = ["true", "true", "echo {n}", "true", "true", "echo {n} >/dev/stdout"]
    statements = [habits[n % 6].format(n=n) for n in range(18)]

    assert [one.stdout for one in gridflow.run(statements, job_pack=18)] == [f"{n}\n" * (n % 3 == 2) for n in range(18)]


def test_lingering_workers_and_withdrawals_agree_across_two_caches(monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_PACK_LINGER", "15s")
    first = gridflow.run("true", job_pack="auto")[0]
    jobs = launch.launch(make_tasks([f"echo {n} >> ran" for n in range(60)], {}, {"job_pack": "auto"}, "test"))
    until(lambda: jobs[0].id)
    launch.cancel(jobs[10::2])
    results = [launch.outcome(job) for job in jobs]
    ran = list(map(int, Path("ran").read_text().split()))

    assert len(set(ran)) == len(ran) and results[0].job_id == first.job_id
    assert {n for n, one in enumerate(results) if one.state == "completed"} <= set(ran)
    assert all(results[n].start_time for n in ran) and all(one.state == "completed" for one in results[1::2])


def test_a_detached_chain_of_functions_is_collected_by_another_process(program):
    code = """
        def double(n):
            return 2 * n
        pool = gridflow.JobPoolExecutor()
        print(pool.submit(double, pool.submit(double, 21)).detach())
    """
    (key,) = keys_of(program(code))

    assert gridflow.attach(key).result() == 84
