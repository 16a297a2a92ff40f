"""A site's limits, wrappers and second cluster, on real Slurm."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import gridflow
from tests.faults.cluster import PATIENCE, failure, say
from tests.programs import await_starts, gated, go, on, started
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

PARTITIONS = {
    "by-qos": "AllowQos=small",
    "by-account": "DenyAccounts=root,lab01",
    "only-poor": "AllowAccounts=poor",
    "one-node": "MaxNodes=1",
    "capped": "QOS=small",
    "long": "MaxTime=30-0",
}


@pytest.fixture
def rules(site):
    say("sacctmgr", "-i", "add", "qos", "small", "MaxTRESPU=cpu=2")
    say("sacctmgr", "-i", "add", "account", "poor", "GrpTRES=mem=1G")
    say("sacctmgr", "-i", "add", "account", "child", "parent=poor")
    say("sacctmgr", "-i", "add", "user", "root", "account=child")
    until(lambda: "Account=child UserName=root" in say("scontrol", "show", "assoc_mgr", "flags=assoc"))
    for name, rule in PARTITIONS.items():
        say("scontrol", "create", f"PartitionName={name}", "Nodes=node[1-2]", "MaxTime=7-0", rule)
    yield
    go()
    for name in PARTITIONS:
        say("scancel", "-p", name)
        until(lambda: not subprocess.run(["scontrol", "delete", f"PartitionName={name}"]).returncode)  # noqa: B023
    for removal in ("user root account=child", "account child", "account poor", "qos small"):
        until(lambda: not subprocess.run(["sacctmgr", "-i", "delete", *removal.split()]).returncode)  # noqa: B023


@pytest.mark.alone
@on("slurm", "slurm24")
def test_only_a_job_that_can_never_start_fails(site, rules, commands):
    never = {
        "QOS not permitted|QOSNotAllowed": {"job_queue": "by-qos"},
        "account not permitted|by-account does not take the account root": {"job_queue": "by-account"},
        "account not permitted|only-poor does not take the account root": {"job_queue": "only-poor"},
        "asks for 2 nodes, and partition one-node has MaxNodes=1": {"job_queue": "one-node", "job_options": "-N2"},
        "asks for cpu=3, and the QOS small allows 2": {"job_queue": "capped", "job_threads": 3},
        "asks for mem=2048M, and account poor allows 1024M": {"job_account": "child", "job_memory": "2G"},
        "(?=.*does not take the QOS normal).*it asks for 1:00:00": {"job_queue": "by-qos,short", "job_time": "1h"},
        "PartitionTimeLimit|partition main has MaxTime=7-": {"job_time": "10d"},
    }
    jobs = {words: gridflow.submit("true", **options) for words, options in never.items()}
    first = gridflow.submit(gated("a"), job_queue="capped", job_threads=2)
    await_starts(1)
    commands.add("squeue", 'real "$@"')
    in_turn = gridflow.submit("true", job_queue="capped", job_threads=2)
    for words, job in jobs.items():
        assert re.search(words, message := failure(job)[0]), message
    until(lambda: any("tres-alloc" in call for call in commands.calls("squeue")))
    go()

    assert [job.result(PATIENCE).state for job in (first, in_turn)] == ["completed"] * 2
    # As a site's filter would, which sends long jobs to the partition for them.
    commands.add("sbatch", 'real --partition=long "$@"')
    assert gridflow.run("echo $SLURM_JOB_PARTITION", job_time="10d")[0].stdout == "long\n"


@on("slurm")
@pytest.mark.parametrize("obstacle", ["listed", "refused", "deadline"])
def test_statements_go_unpacked_where_only_the_allocation_is_too_long(site, obstacle, commands, caplog):
    filters = {
        "listed": 'real --partition=short "$@"',
        "refused": '[[ $* == *--time=00:08* ]] || { echo "QOSMaxWallDurationPerJobLimit" >&2; exit 1; }; real "$@"',
        "deadline": 'real --deadline=now+12minutes "$@"',
    }
    commands.add("sbatch", filters[obstacle])
    results = gridflow.run([f"echo {n} | tee -a ran" for n in range(3)], job_pack=3, job_time="8m")

    assert [result.stdout for result in results] == sorted(Path("ran").read_text().splitlines(keepends=True))
    assert "lower cluster_pack_time" in caplog.text


@on("slurm")
@pytest.mark.parametrize(("options", "limit"), [({}, "2-00:0"), ({"job_time": "5h"}, "5:0")])
def test_the_callers_default_time_is_that_of_each_packed_statement(site, monkeypatch, options, limit):
    monkeypatch.setenv("SBATCH_TIMELIMIT", "2-0")
    results = gridflow.run(["squeue -h -j $SLURM_JOB_ID -o %%l"] * 2, job_pack=2, **options)

    # An allocation asks for a few minutes more than its statement.
    assert all(re.fullmatch(rf"{limit}\d:00\n", result.stdout) for result in results)


@pytest.mark.full
@on("slurm")
def test_a_job_whose_least_time_fits_is_left_to_start(site):
    (result,) = gridflow.run("true", job_queue="short", job_time="30m", job_options="--time-min=2")

    assert result.state == "completed"


@on("slurm")
def test_clients_that_complain_of_slurm_conf_still_answer(site, monkeypatch, write):
    original = Path(os.environ["SLURM_CONF"])
    flaw = "NodeName=spare NodeAddr=127.0.0.1 Port=1 CPUs=5 Sockets=2 CoresPerSocket=4 State=FUTURE\n"
    monkeypatch.setenv("SLURM_CONF", str(write("slurm.conf", original.read_text() + flaw)))
    job = gridflow.submit(gated("a"))
    await_starts(1)
    assert "error" in subprocess.run(["scancel", until(lambda: job.id)], capture_output=True, text=True).stderr

    assert failure(job)[1].state == "cancelled"


@pytest.fixture
def other_cluster(site, tmp_path, write):
    original = Path(os.environ["SLURM_CONF"])
    port = int(re.search(r"SlurmctldPort=(\d+)", original.read_text())[1])
    text = re.sub(r"(?m)^(HealthCheck|GresTypes|NodeName=node2).*\n| Gres=.*", "", original.read_text())
    text = re.sub(rf"{original.parent}/(state|spool|slurmctld\.|slurmd\.)", rf"{tmp_path}/\1", text)
    for key, value in {"ClusterName": "other", "SlurmctldPort": port + 28, "SlurmdPort": port + 29}.items():
        text = re.sub(rf"{key}=.*", f"{key}={value}", text)
    variables = os.environ | {"SLURM_CONF": str(write("slurm.conf", text.replace("node[1-2]", "node1")))}
    for folder in ("state", "spool"):
        os.mkdir(folder)
    say("sacctmgr", "-i", "add", "cluster", "other")
    daemons = [
        subprocess.Popen(argv.split(), env=variables, stderr=subprocess.DEVNULL)
        for argv in ("slurmctld -D -c", "slurmd -D -N node1")
    ]
    until(lambda: "idle" in subprocess.run(["sinfo", "-M", "other"], capture_output=True, text=True).stdout)
    yield
    go()
    subprocess.run(["scontrol", "update", "PartitionName=main", "State=UP"])
    subprocess.run(["sacctmgr", "-i", "delete", "federation", "both"])
    until(lambda: not say("squeue", "-M", "other", "-h", "-o", "%i").replace("CLUSTER: other", "").strip())
    for daemon in daemons:
        daemon.terminate()
        daemon.wait()
    subprocess.run(["sacctmgr", "-i", "delete", "cluster", "other"])


@pytest.mark.alone
@on("slurm")
def test_a_job_on_another_cluster_is_followed_after_a_lost_reply(site, other_cluster, commands, monkeypatch):
    monkeypatch.setenv("SBATCH_CLUSTERS", "other")
    commands.add("sbatch", 'real "$@"; until [ -e starts ]; do sleep 0.1; done; echo Socket timed out >&2; exit 1')
    job = gridflow.submit(gated("a"), job_retries=1)
    await_starts(1)
    say("scancel", "-M", "other", until(lambda: job.id))

    assert failure(job)[1].cause.startswith("CANCELLED") and started() == ["a"]


@pytest.mark.full
@pytest.mark.alone
@on("slurm")
def test_a_job_that_a_sibling_runs_is_followed(site, other_cluster):
    say("sacctmgr", "-i", "add", "federation", "both", "clusters=testbed,other")
    until(lambda: "Sibling:" in say("scontrol", "show", "federation"))
    say("scontrol", "update", "PartitionName=main", "State=DOWN")
    job = gridflow.submit(gated("a"))
    await_starts(1)
    say("scancel", until(lambda: job.id))

    assert failure(job)[1].state == "cancelled"
