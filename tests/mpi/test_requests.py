"""What each scheduler is asked for, and what is refused before anything is submitted."""

import re
import subprocess
from pathlib import Path

import pytest

import gridflow
from gridflow.backends.batch import preflight
from gridflow.backends.kubernetes import manifest
from gridflow.errors import ConfigError, ImpossibleRequest
from gridflow.model import Request
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.node.launch import launch_variables
from gridflow.report import as_data
from gridflow.report.summary import summarise
from gridflow.schedulers import Inquiry, Queue, Reply, load
from gridflow.schedulers.registry import BUILT_IN
from gridflow.store.submission import Submission
from tests.manual import ROOT
from tests.programs import records
from tests.report.records import record
from tests.schedulers.replies import TOKEN, Replies, rendered

PE = Settings(parallel_environment="mpi")


def test_the_manuals_table():
    titles = {load(name).title: load(name) for name in BUILT_IN}
    page = (ROOT / "docs/mpi.md").read_text()
    rows = re.findall(rf"^\| ({'|'.join(titles)}) \| `(.*?)` \|$", page, re.M)
    assert len(rows) == 5
    for title, cell in rows:
        assert rendered(titles[title], PE, tasks=6, nodes=2, threads=2, memory=1024) == cell, title


@pytest.mark.parametrize(
    ("name", "tasks", "nodes", "expected"),
    [
        ("slurm", 6, None, "--ntasks=6 --cpus-per-task=2 --mem-per-cpu=512M"),
        ("slurm", 5, 2, "--ntasks=5 --nodes=2 --cpus-per-task=2 --mem-per-cpu=512M"),
        ("sge", 6, None, "-pe mpi 12 -R y -l h_vmem=512M"),
        ("sge", 5, 2, "-pe mpi 12 -R y -l h_vmem=512M"),
        ("pbspro", 6, None, "-l select=6:ncpus=2:mpiprocs=1:ompthreads=2:mem=1024mb"),
        (
            "pbspro",
            5,
            2,
            "-l select=1:ncpus=6:mpiprocs=3:ompthreads=2:mem=3072mb"
            "+1:ncpus=4:mpiprocs=2:ompthreads=2:mem=2048mb -l place=scatter",
        ),
        ("torque", 6, None, "-l nodes=6:ppn=2,mem=6144mb"),
        ("torque", 5, 2, "-l nodes=2:ppn=6,mem=6144mb"),
        ("lsf", 6, None, "-n 12 -R rusage[mem=512MB/task] span[block=2] -M 6144MB"),
        ("lsf", 5, 2, "-n 12 -R rusage[mem=3072MB] span[ptile=6] -M 6144MB"),
    ],
)
def test_tasks_without_nodes_or_in_uneven_shares(name, tasks, nodes, expected):
    assert rendered(load(name), PE, tasks=tasks, nodes=nodes, threads=2, memory=1024) == expected


@pytest.mark.parametrize(
    ("name", "settings", "asked", "expected"),
    [
        ("slurm", {"memory_per_slot": True}, {"nodes": 2}, "--ntasks-per-node=2 --cpus-per-task=1 --mem-per-cpu=100M"),
        ("slurm", {}, {"nodes": 2, "gpus": 1}, "--mem=200M --gres=gpu:1"),
        ("slurm", {}, {"extra": ("--nodes=2-4",)}, "--mem-per-cpu=100M --nodes=2-4"),
        ("sge", {"memory_per_slot": False}, {"nodes": 2}, "-pe mpi 4 -R y -l h_vmem=200M"),
        ("sge", {"memory_per_slot": False}, {}, "-l h_vmem=400M"),
        ("sge", {"gpu_resource": "gpu/slot"}, {"nodes": 2, "gpus": 2}, "-l gpu=1"),
        ("torque", {}, {}, "-l procs=4,mem=400mb"),
        ("torque", {"memory_resource": ("pmem",)}, {"nodes": 3, "gpus": 1}, "-l nodes=3:ppn=2:gpus=1,pmem=100mb"),
        ("pbspro", {}, {"nodes": 1, "gpus": 2}, "-l select=1:ncpus=4:mpiprocs=4:ompthreads=1:mem=400mb:ngpus=2"),
        ("pbspro", {}, {"nodes": 2, "walltime": 60}, "mem=200mb -l walltime=00:01:00 -l place=scatter"),
        ("pbspro", {}, {"nodes": 2, "extra": ("-l", "place=excl")}, "mem=200mb -l place=scatter:excl"),
        ("lsf", {"memory_per_slot": True}, {}, "-n 4 -R rusage[mem=100MB] -M 400MB"),
        ("lsf", {"lsf_limit_per_slot": True}, {"nodes": 1}, "-n 4 -R rusage[mem=400MB] span[hosts=1] -M 100MB"),
        ("lsf", {}, {"extra": ("-R", "span[ptile=1]")}, "-R rusage[mem=100MB/task] -M 400MB -R span[ptile=1]"),
    ],
)
def test_site_settings_and_extra_options(name, settings, asked, expected):
    asked |= {"tasks": 4, "memory": 100}
    preflight.check_options(load(name), Resources(**asked))
    assert rendered(load(name), Settings(parallel_environment="mpi", **settings), **asked).endswith(expected)


def test_a_slot_and_a_pod_hold_all_the_tasks():
    asked = Resources(tasks=3, nodes=1, threads=2, memory=100)
    slot = rendered(load("htcondor"), tasks=3, nodes=1, threads=2, memory=100)
    submission = Submission("/data/.gridflow/driver", TOKEN, "kubernetes", "a", asked, size=1, elements=1)
    job = manifest.job(submission, Request("/data", (), asked, Settings(kubernetes_image="debian:12")))

    assert slot.startswith("request_cpus = 6 request_memory = 300M")
    assert job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "6", "memory": "300Mi"}


@pytest.mark.parametrize(
    ("name", "extra"),
    [
        *(("slurm", extra) for extra in ("--ntasks=8", "-n 8", "-N1", "--ntasks-per-node 4", "-c4")),
        ("sge", "-pe orte 8"),
        *(("pbspro", extra) for extra in ("-l select=2", "-lnodes=2", "-l walltime=60,mem=1gb", "-l place=pack")),
        *(("torque", extra) for extra in ("-l nodes=2:ppn=2", "-l procs=8", "-L tasks=2")),
        *(("lsf", extra) for extra in ("-n 8", "-n8", "-R span[hosts=1]", "-R 2*{mem>1}")),
        ("htcondor", "request_cpus=2"),
    ],
)
def test_an_extra_option_that_would_undo_the_request_is_refused(name, extra):
    resources = Resources(tasks=4, nodes=2, extra=tuple(extra.split()))
    with pytest.raises(ConfigError, match=r"leave it out|use scatter"):
        preflight.check_options(load(name), resources)
        load(name).options("a", resources, PE)


@pytest.mark.parametrize("name", ["sge", "torque", "pbspro"])
def test_gpus_need_nodes_where_the_scheduler_would_count_them_otherwise(name):
    with pytest.raises(ConfigError, match="needs a number of nodes"):
        preflight.check_options(load(name), Resources(tasks=4, gpus=1))


@pytest.mark.parametrize(
    ("site", "options", "words"),
    [
        *((site, {"job_nodes": 2}, "cannot have 2 nodes") for site in ("local", "htcondor", "kubernetes")),
        ("plugin", {"job_tasks": 2}, "Tiny cannot be asked for 2 tasks"),
        ("local", {"job_tasks": 2, "job_environment": {"docker": "debian:12"}}, "cannot reach the launcher"),
        ("local", {"cluster_launcher": "mpiexec -n {ntasks}"}, "names {ntasks}, which is no count"),
        ("local", {"cluster_launcher": "mpiexec -n $NSLOTS"}, "quotes and variables do not work"),
        ("slurm", {"job_tasks": 2, "cluster_launcher": "mpiexec -N {tasks_per_node}"}, "give it a number of nodes"),
        ("slurm", {"job_nodes": 3}, "3 nodes where the queue has 2"),
        ("slurm", {"job_nodes": 2, "job_gpus": 1}, "2 nodes where the queue has 1 with room"),
        ("slurm", {"job_nodes": 2, "job_tasks": 4, "job_memory": "200G"}, "400G of memory for 2 tasks on one node"),
        ("slurm", {"job_tasks": 3, "job_memory": "200G"}, "3 tasks where all its nodes together have room for 2"),
        ("sge", {"job_nodes": 2}, r"allocation rule 1 .* smp has \$pe_slots"),
        ("sge", {"job_tasks": 5000}, "5000 tasks where all its nodes together have room for"),
    ],
    indirect=["site"],
)
def test_refusals(site, options, words):
    with pytest.raises(ConfigError, match=words):
        gridflow.run("true", **options)
    assert not records()


KINDS = [Queue("mixed", threads=8, nodes=1), Queue("mixed", threads=2, nodes=2), Queue("wide", threads=4, nodes=9)]


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"tasks": 12}, None),
        ({"tasks": 13}, "room for 12. It would fit in 'wide'"),
        ({"tasks": 3, "threads": 3}, "room for 2"),
        ({"tasks": 6, "nodes": 3}, None),
        ({"tasks": 7, "nodes": 3}, None),
        ({"tasks": 9, "nodes": 3}, "3 nodes where the queue has 1 with room"),
        ({"tasks": 18, "nodes": 2}, "9 threads for 9 tasks on one node, where a node has 8. No queue"),
    ],
)
def test_preflight_adds_up_the_kinds_of_node(asked, words):
    try:
        preflight.check(load("slurm"), Resources(queue="mixed", **asked), KINDS)
    except ImpossibleRequest as error:
        assert words and words in str(error)
    else:
        assert words is None


def test_a_job_of_grid_engine_may_span_queues_and_a_limit_of_pbs_or_lsf_is_for_the_whole_job():
    preflight.check(load("sge"), Resources(tasks=40), KINDS)
    for scheduler in map(load, ("pbspro", "lsf")):
        seen = scheduler.as_queues_see(Resources(tasks=4, nodes=4, threads=2), Settings(), {})
        with pytest.raises(ImpossibleRequest, match="8 threads"):
            preflight.check(scheduler, seen, [Queue("batch", threads=7)])


def site_with(rules, gpu="JOB"):
    def ask(argv, stdin=None):
        if argv[1] == "-sp":
            return Reply(0, "allocation_rule {}\ncontrol_slaves {}\n".format(*rules[argv[2]].split(), "FALSE"))
        return Reply(0, "\n".join(rules) if argv[1] == "-spl" else f"gpu gpu INT <= YES {gpu} 0 0")

    return ask


RULES = {"smp": "$pe_slots", "loose": "$round_robin", "tight": "$fill_up TRUE", "by4": "4"}


@pytest.mark.parametrize(
    ("asked", "setting", "chosen"),
    [
        ({"tasks": 6}, None, "tight"),
        ({"tasks": 6}, "loose", "loose"),
        ({"tasks": 6}, "mpi*", "mpi*"),
        ({"tasks": 6, "nodes": 1}, "loose", "smp"),
        ({"tasks": 4, "threads": 2}, None, "by4"),
        ({"tasks": 3, "threads": 2}, None, "smp"),
        ({"tasks": 7, "nodes": 2}, "smp", "by4"),
    ],
)
def test_the_parallel_environment_follows_from_its_rule(asked, setting, chosen):
    settings = Settings(parallel_environment=setting)
    assert load("sge").complete_settings(site_with(RULES), Resources(**asked), settings).parallel_environment == chosen


def test_grid_engine_refuses_what_it_cannot_tell_or_give():
    with pytest.raises(ConfigError, match="one of those that suit: a, b"):
        load("sge").complete_settings(site_with({"a": "$fill_up", "b": "2"}), Resources(tasks=4), Settings())
    with pytest.raises(ConfigError, match="other nodes would get no GPUs"):
        load("sge").complete_settings(site_with(RULES), Resources(tasks=8, nodes=2, gpus=1), Settings())


@pytest.mark.parametrize(
    ("name", "variable", "content"),
    [
        ("sge", "PE_HOSTFILE", "".join(f"{host} 6 all.q@{host} UNDEFINED\n" for host in "abc")),
        ("torque", "PBS_NODEFILE", "a\n" * 6 + "b\n" * 6 + "c\n" * 6),
        ("pbspro", "PBS_NODEFILE", "a\na\nb\nc\n"),
        ("lsf", "LSB_MCPU_HOSTS", None),
    ],
)
def test_mpiexec_is_told_the_tasks_of_each_host(name, variable, content, monkeypatch, hide_mpiexec):
    """These schedulers list slots, which mpiexec would take for tasks."""
    request = Request("/", (), Resources(tasks=4, nodes=3, threads=3))
    Path("launch").write_text(*launch_variables(request, load(name)).values())
    Path("hosts").write_text(content or "")
    monkeypatch.setenv(variable, "hosts" if content else "a 6 b 6 c 6 ")
    hide_mpiexec()
    alone = subprocess.run(["sh", "launch", "true"], capture_output=True, text=True)
    assert alone.returncode == 127 and "nothing can start tasks on the job's other nodes" in alone.stderr

    Path("bin").mkdir()
    Path("bin/mpiexec").write_text('#!/bin/sh\necho HYDRA "$@"\n')
    Path("bin/mpiexec").chmod(0o755)
    said = subprocess.run(["sh", "-c", "PATH=$PWD/bin:$PATH sh launch true"], capture_output=True, text=True)
    assert said.stdout.startswith("HYDRA -hosts a:2,b:1,c:1 -n 4 ")


def test_the_launcher_takes_a_program():
    for words in ("", "-n 1 true"):
        with pytest.raises(gridflow.JobError, match=r"GRIDFLOW_LAUNCH (needs|takes) a program"):
            gridflow.run(f"$GRIDFLOW_LAUNCH {words}", job_tasks=2)


def test_a_step_that_ran_out_of_memory_explains_slurms_failed_job():
    rows = ("7|FAILED|1:0|||||||||", "7.batch|FAILED|1:0|||||||||", "7.0|OUT_OF_MEMORY|0:125|||||||||")
    ask = Replies(sacct="\n".join(row[:-1] for row in rows))
    assert load("slurm").account(ask, [Inquiry("7", resources=Resources(tasks=2))])["7"].state == "out_of_memory"


def test_the_report_advises_nothing_from_the_figures_of_a_launcher():
    asked = {"tasks": 8, "threads": 4, "cpu": 1, "mib": 5}
    attempts = [record(state="out_of_memory", memory=1024, **asked), record(memory=2048, attempt=2, **asked)]
    (group,) = as_data(summarise("/work", attempts))["groups"]

    assert group["request"].keys() == {"memory", "time"} and group["request"]["memory"] == "2G"
    assert group["threads"]["used"] is None and group["memory"]["used"] is None
    assert group["core_hours"] == {"reserved": 32, "wasted": 32}
