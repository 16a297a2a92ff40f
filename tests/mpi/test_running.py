"""Jobs of several tasks, with real MPI programs and plain ones."""

import contextlib
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import gridflow
from tests.manual import ROOT, examples
from tests.programs import AWAIT_GATE, await_starts, go, on, records, started, still_running
from tests.testbed import until

HERE = os.uname().nodename
SAY_RANK = "$GRIDFLOW_LAUNCH sh -c 'echo $GRIDFLOW_RANK $OMP_NUM_THREADS'"
WAIT = f"echo $GRIDFLOW_RANK $$ >> starts; exec {AWAIT_GATE} until-go"
with_and_without_mpiexec = pytest.mark.parametrize("has_mpiexec", [True, False], ids=["mpiexec", "no-mpiexec"])


def lines(statement, **options):
    (result,) = gridflow.run(statement, **options)
    return sorted(result.stdout.splitlines())


def failure(statement, **options):
    with pytest.raises(gridflow.JobError) as raised:
        gridflow.run(statement, **options)
    return raised.value.results[0]


def spread(site):
    return {"job_nodes": 2} if site.scheduler == "slurm" else {}


@pytest.fixture
def launcher(site, has_mpiexec, built_with, hide_mpiexec):
    built_with("openmpi") if has_mpiexec else hide_mpiexec()


@on("slurm", "slurm24", "slurm-drmaa")
def test_two_nodes_give_what_a_hand_written_job_gets(site, built_with):
    program, facts = built_with("openmpi"), "env | grep -E '^SLURM_(NTASKS|NNODES|JOB_CPUS_PER_NODE|MEM_PER_NODE)='"
    header = "".join(f"#SBATCH {line}\n" for line in ("-N 2", "-n 4", "--ntasks-per-node 2", "-c 2", "--mem 1200"))
    Path("job.sh").write_text(f"#!/bin/bash\n{header}mpirun --allow-run-as-root --bind-to none {program}; {facts}\n")
    subprocess.run(["sbatch", "--wait", "--quiet", "-o", "by-hand", "job.sh"], check=True)

    (result,) = gridflow.run(
        f"$GRIDFLOW_LAUNCH {program}; {facts}", job_tasks=4, job_nodes=2, job_threads=2, job_memory="300M"
    )

    printed = sorted(result.stdout.splitlines())
    assert printed == sorted(Path("by-hand").read_text().splitlines())
    assert printed[:4] == [f"0 4 {HERE} 6", f"1 4 {HERE} 6", "2 4 node2 6", "3 4 node2 6"]
    assert (result.executor, result.stderr) == (site.executor, "")


@with_and_without_mpiexec
@on("slurm", "slurm24")
def test_tasks_that_do_not_divide_evenly_have_their_memory_on_each_node(site, launcher):
    tasks = "$GRIDFLOW_LAUNCH sh -c 'echo task $GRIDFLOW_RANK $SLURM_PROCID $SLURMD_NODENAME'"
    (result,) = gridflow.run(
        f"{tasks}; scontrol -d show job $SLURM_JOB_ID", job_tasks=3, job_nodes=2, job_threads=2, job_memory="100M"
    )

    ranks = sorted(re.findall(r"^task (\d) (\d) (\w+)", result.stdout, re.M))
    memory = dict(re.findall(r"Nodes=(\w+) CPU_IDs=\S+ Mem=(\d+)", result.stdout))
    assert [(rank, number) for rank, number, _ in ranks] == [("0", "0"), ("1", "1"), ("2", "2")]
    assert memory == {node: str(200 * sum(node == one[2] for one in ranks)) for node in ("node1", "node2")}
    assert result.stderr == ""


@on("local", "sge", "sge-drmaa", "htcondor", "kubernetes", "torque", "pbspro", "lsf")
def test_one_node_runs_an_mpi_program(site, built_with):
    printed = lines(f"$GRIDFLOW_LAUNCH {built_with('openmpi')}; {SAY_RANK}", job_tasks=3, job_threads=2)

    without_hosts = [re.sub(r" \S+ 3$", "", line) for line in printed]
    assert without_hosts == ["0 2", "0 3", "1 2", "1 3", "2 2", "2 3"]


@on("sge")
def test_grid_engine_gives_a_slot_and_memory_for_each_thread(site):
    statement = "echo $NSLOTS $PE; ulimit -v"
    assert lines(statement, job_tasks=3, job_threads=2, job_memory="100M") == ["6 smp", str(600 * 1024)]


@pytest.mark.alone
@on("sge")
def test_grid_engine_spreads_by_the_environment_whose_rule_fits(site):
    def qconf(*arguments):
        return subprocess.run(["qconf", *arguments], check=True, capture_output=True, text=True).stdout

    def is_removed(name):
        """Not while a job that has it is still listed."""
        return subprocess.run(["qconf", "-dp", name], capture_output=True).returncode == 0

    with contextlib.ExitStack() as undo:
        for name, rule in (("filling", "$fill_up"), ("fours", "4"), ("in_no_queue", "$fill_up")):
            Path(name).write_text(qconf("-sp", "smp").replace("smp", name).replace("$pe_slots", rule))
            qconf("-Ap", name)
            undo.callback(until, partial(is_removed, name))
        for name in ("filling", "fours"):
            qconf("-aattr", "queue", "pe_list", name, "main.q")
            undo.callback(qconf, "-dattr", "queue", "pe_list", name, "main.q")
        assert lines(f"echo $PE; {SAY_RANK}", job_tasks=3) == ["0 1", "1 1", "2 1", "filling"]
        assert lines("echo $PE", job_tasks=2, job_threads=2) == ["fours"]
        assert lines("echo $PE", job_tasks=2, job_threads=2, job_nodes=1) == ["smp"]
        with pytest.raises(gridflow.ConfigError, match="2 nodes where the queue has 1"):
            gridflow.run("true", job_tasks=8, job_nodes=2)
        with pytest.raises(gridflow.ConfigError, match=r"allocation rule 3 .* fours has 4"):
            gridflow.run("true", job_tasks=6, job_nodes=2)


@pytest.mark.parametrize("before", ["", "env X=1 nice -n 5"])
@on("local", "slurm")
def test_a_program_gets_the_mpiexec_of_its_own_mpi(site, built_with, before):
    """Under Open MPI's, which is the one on PATH, this one runs as copies of rank 0."""
    program = built_with("mpich")
    wrong = ["mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2", program]
    by_hand = subprocess.run(wrong, capture_output=True, text=True)
    assert by_hand.stdout == f"0 1 {HERE} 0\n" * 2

    printed = lines(f"$GRIDFLOW_LAUNCH {before} {program}", job_tasks=2, **spread(site))
    assert printed == [f"0 2 {HERE} 1", f"1 2 {'node2' if site == 'slurm' else HERE} 1"]


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
@on("slurm")
def test_one_node_whose_name_is_not_localhost(site, built_with, mpi):
    printed = lines(f"$GRIDFLOW_LAUNCH {built_with(mpi)}", job_tasks=2, job_nodes=1, job_options="-w node2")
    assert printed == ["0 2 node2 1", "1 2 node2 1"]


def test_an_mpi_program_is_not_started_without_its_mpiexec(built_with, hide_mpiexec):
    program = built_with("mpich")
    hide_mpiexec()

    result = failure(f"$GRIDFLOW_LAUNCH {program}", job_tasks=2)

    assert result.stdout == "" and "mpiexec of its MPI is not on PATH" in result.stderr


@on("local", "slurm", "sge")
def test_one_rank_that_fails_fails_the_job(site, built_with):
    result = failure(f"$GRIDFLOW_LAUNCH {built_with('openmpi')} 2", job_tasks=3, **spread(site))
    assert (result.state, result.exit_status, result.stdout) == ("failed", 3, "")


@with_and_without_mpiexec
@on("local", "slurm")
def test_a_plain_task_that_fails_ends_the_others(site, launcher):
    task = f"if [ $GRIDFLOW_RANK = 2 ]; then {AWAIT_GATE} until-fail; exit 3; fi; {WAIT}"
    job = gridflow.submit(f"$GRIDFLOW_LAUNCH sh -c '{task}'", job_tasks=3, **spread(site))
    await_starts(2)
    go("fail")

    assert job.exception().results[0].state == "failed"
    until(lambda: not still_running())


@with_and_without_mpiexec
@on("local", "slurm", "sge")
def test_cancel_leaves_no_task_behind(site, launcher):
    job = gridflow.submit(f"$GRIDFLOW_LAUNCH sh -c '{WAIT}'", job_tasks=3, **spread(site))
    await_starts(3)
    assert still_running() == ["0", "1", "2"]

    assert job.cancel()
    until(lambda: not still_running())


@with_and_without_mpiexec
@on("local", "slurm", "sge")
def test_the_time_limit_leaves_no_task_behind(site, launcher):
    limit = "1m" if site == "slurm" else "6s"
    job = gridflow.submit(f"$GRIDFLOW_LAUNCH sh -c '{WAIT}'", job_tasks=3, job_time=limit, **spread(site))
    if site == "slurm":
        await_starts(3)
        until(lambda: job.id)
        subprocess.run(["scontrol", "update", f"job={job.id}", "EndTime=now+1"], check=True)

    assert job.exception().results[0].state == "timeout"
    until(lambda: not still_running())


@on("local", "slurm", "sge")
def test_a_list_is_an_array_of_such_jobs_and_is_never_packed(site, built_with):
    statements = [f"$GRIDFLOW_LAUNCH {built_with('openmpi')} | sed 's/^/{name} /'" for name in "ab"]
    results = gridflow.run(statements, job_tasks=2, job_pack=2, **spread(site))

    assert [sorted(line[:5] for line in one.stdout.splitlines()) for one in results] == [
        [f"{name} 0 2", f"{name} 1 2"] for name in "ab"
    ]
    assert len({one.array_id for one in records()}) == 1 and not any(one.packed for one in records())


@on("local", "slurm", "sge", "kubernetes", "plugin")
def test_a_job_of_one_task_has_its_own_launcher_whatever_the_caller_has(site, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_LAUNCH", "false")
    monkeypatch.setenv("GRIDFLOW_RANK", "7")
    assert lines(f"{SAY_RANK}; echo ${{GRIDFLOW_RANK-none}}") == ["0 1", "none"]


@on("slurm")
def test_the_sites_srun_gets_the_counts_and_stays_off_the_login_node(site, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_LAUNCHER", "srun --label")
    task = "$GRIDFLOW_LAUNCH sh -c 'echo ${SLURM_CPUS_PER_TASK-here}'"

    assert lines(task, job_nodes=2, job_threads=2) == ["0: 2", "1: 2"]
    assert lines(task, job_tasks=2, to_cluster=False) == ["here", "here"]


def test_the_sites_launcher_can_name_the_counts():
    launcher = "echo -n {tasks}x{threads} on {nodes} by {tasks_per_node}"
    assert lines("$GRIDFLOW_LAUNCH a", job_tasks=3, job_threads=2, cluster_launcher=launcher) == ["3x2 on 1 by 3 a"]
    assert lines("$GRIDFLOW_LAUNCH a", cluster_launcher=launcher) == ["1x1 on 1 by 1 a"]


def test_the_local_pool_counts_every_task(hide_mpiexec):
    hide_mpiexec()
    options = {"job_tasks": 2, "job_threads": 2, "cluster_max_threads": 7}
    first, second = (gridflow.submit(f"$GRIDFLOW_LAUNCH sh -c '{WAIT}' {name}", **options) for name in "ab")
    await_starts(2)
    until(lambda: "waiting for 4 threads" in second.reason)
    assert started() == ["0", "1"]

    go()
    assert first.result().end_time <= second.result().start_time


def test_ulimit_and_auto_memory_are_for_each_task(hide_mpiexec):
    hide_mpiexec()
    options = {"job_tasks": 2, "job_memory": "auto", "cluster_memory_default": "900M", "cluster_memory_ulimit": True}
    for _ in range(2):
        assert lines("$GRIDFLOW_LAUNCH sh -c 'ulimit -v'", **options) == [str(900 * 1024)] * 2


@on("slurm")
def test_a_job_is_adopted_under_another_launcher(site, program):
    Path("solver").write_text(f"#!/bin/sh\n{WAIT.replace('GRIDFLOW_RANK', 'SLURM_PROCID')}\n")
    Path("solver").chmod(0o755)
    code = 'show(gridflow.run("$GRIDFLOW_LAUNCH ./solver", job_nodes=2))'
    first = program(code)
    await_starts(2)
    until(lambda: records()[0].job_id)
    first.kill()
    go()

    ((job, state, _),) = program(code, GRIDFLOW_CLUSTER_LAUNCHER="srun").finish()
    assert (job, state, started()) == (records()[0].job_id, "completed", ["0", "1"])


@on("slurm")
def test_the_example(site, built_with):
    built_with("openmpi")
    done = subprocess.run([sys.executable, ROOT / "examples/mpi.py", "2"], check=True, capture_output=True, text=True)

    pi, *ranks = sorted(done.stdout.splitlines())
    assert pi == "pi is 3.14159265"
    assert [line.split()[1:6:2] for line in ranks] == [
        [str(rank), "4", node] for rank, node in enumerate((HERE, HERE, "node2", "node2"))
    ]


@on("slurm")
def test_the_manuals_examples(site, built_with, cli):
    Path("solver").symlink_to(built_with("openmpi"))
    subprocess.run([sys.executable, "-c", *examples("docs/mpi.md", "python")], check=True)
    from_python = Path("field.txt").read_text()
    Path("field.txt").unlink()
    Path("main.oxoflow").write_text('[workflow]\nname = "mpi"\n' + examples("docs/mpi.md", "toml")[0])
    cli("run", "--backend", "slurm")

    for field in (from_python, Path("field.txt").read_text()):
        assert {line.split()[2] for line in field.splitlines()} == {HERE, "node2"}
