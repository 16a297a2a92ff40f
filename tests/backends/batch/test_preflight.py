"""Requests are checked against the queues before anything is submitted."""

import pytest

from gridflow import schedulers
from gridflow.backends import selection
from gridflow.backends.batch import preflight
from gridflow.errors import ConfigError, ImpossibleRequest
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers.base import Queue
from tests.backends.helpers import request

QUEUES = [
    Queue("cpu", True, 3600, 1000, 4, 0, ()),
    Queue("cpu", True, 3600, 500, 8, 0, ()),
    Queue("big", False, None, 9000, 8, 2, ("a100",)),
]


def prepare(resources, **settings):
    asked = request(resources, **settings)
    return selection.choose(asked).prepare(asked)


def check(variables=(), **resources):
    slurm = schedulers.load("slurm")
    preflight.check(slurm, slurm.as_queues_see(Resources(**resources), Settings(), dict(variables)), QUEUES)


@pytest.mark.parametrize(
    "resources",
    [
        {"walltime": 3600, "memory": 1000, "threads": 4},
        {"threads": 8},
        # The site may send these to the queue that fits.
        {"walltime": 7200},
        {"gpus": 1},
        {"walltime": 7200, "queue": "cpu,big"},
        {"walltime": 7200, "queue": "unlisted"},
        {"walltime": 7200, "variables": {"SBATCH_PARTITION": "big"}},
        {"gpus": 1, "gpu_model": "A100", "queue": "big"},
    ],
)
def test_what_could_start_passes(resources):
    assert check(**resources) is None


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ({"walltime": 3601, "queue": "cpu"}, "1h1s where the limit is 1h. It would fit in 'big'"),
        ({"threads": 8, "memory": 1000, "queue": "cpu"}, "It would fit in 'big'"),
        ({"gpus": 1, "queue": "cpu"}, "1 GPU where a node has none. It would fit in 'big'"),
        ({"gpus": 3}, "3 GPUs where a node has 2. No queue would fit"),
        ({"gpus": 1, "gpu_model": "h100", "queue": "big"}, "h100 where a node has a100. No queue would fit"),
    ],
)
def test_what_cannot_is_refused(resources, words):
    with pytest.raises(ImpossibleRequest, match=words):
        check(**resources)


@pytest.mark.parametrize(
    ("site", "resources", "words"),
    [
        ("slurm", Resources(walltime=3600, queue="short"), "1h where the limit is 10m. It would fit in 'main'"),
        ("slurm", Resources(memory=300 * 1024), "300G of memory where a node has 256G. No queue"),
        ("slurm", Resources(threads=999), "999 threads"),
        ("slurm", Resources(gpus=3), "3 GPUs where a node has 2"),
        ("sge", Resources(threads=999), "'main.q'.* 999 threads"),
        ("sge-drmaa", Resources(threads=999), "999 threads"),
    ],
    indirect=["site"],
)
def test_real_queues(site, resources, words):
    with pytest.raises(ImpossibleRequest, match=words):
        prepare(resources)
    assert prepare(resources, preflight=False).resources == resources


@pytest.mark.parametrize("site", ["sge"], indirect=True)
def test_only_real_memory_is_limited_by_the_node(site):
    petabyte = Resources(memory=1 << 30)
    assert prepare(petabyte).resources == petabyte
    with pytest.raises(ImpossibleRequest, match="of memory where a node has"):
        prepare(petabyte, memory_resource="mem_free")


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_one_query_serves_every_request(site, commands):
    commands.add("sinfo", 'real "$@"')
    for memory in range(1, 50):
        prepare(Resources(memory=memory))
    assert len(commands.calls("sinfo")) == 1
    assert {queue.name: queue.walltime for queue in selection.choose(request()).queues()}["short"] == 600


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_a_failed_query_lets_the_request_through(site, commands):
    commands.add("sinfo", "exit 1")
    for threads in (998, 999):
        assert prepare(Resources(threads=threads)).resources.threads == threads
    assert len(commands.calls("sinfo")) == 1


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_only_options_that_could_move_the_job_turn_the_check_off(site):
    assert prepare(Resources(walltime=3600, queue="short", extra=("-p", "main")))
    with pytest.raises(ImpossibleRequest):
        prepare(Resources(walltime=3600, queue="short", extra=("--no-requeue",)))


@pytest.mark.parametrize(
    ("name", "extra", "named"),
    [
        ("slurm", "--array=1-3", "--array=1-3"),
        ("slurm", "-a 1-3", "-a 1-3"),
        ("slurm", "--arr=1-3", "--array=1-3"),
        ("slurm", "--ar 1-3", "--array 1-3"),
        ("slurm", "-Oa1-3", "-a1-3"),
        ("slurm", "--wait", "--wait"),
        ("slurm", "-sW", "-W"),
        ("sge", "-t 1-3", "-t 1-3"),
        ("sge", "-sync y", "-sync y"),
        ("sge", "-S /bin/sh", "-S /bin/sh"),
        ("slurm", "--inp=in.txt", "--input=in.txt"),
        ("slurm", "-i in.txt", "-i in.txt"),
        ("sge", "-i in.txt", "-i in.txt"),
        ("lsf", "-is in.txt", "-is in.txt"),
    ],
)
def test_options_that_take_over_the_submission_are_refused(name, extra, named):
    scheduler = schedulers.load(name)
    resources = scheduler.complete_resources(Resources(extra=tuple(extra.split())), {})
    with pytest.raises(ConfigError, match=f'"{named}" changes how'):
        preflight.check_options(scheduler, resources)


@pytest.mark.parametrize(
    ("name", "idle", "others"),
    [
        ("slurm", "--chdir=/data", "--input=/dev/null --exclusive --overcommit"),
        ("slurm", "-o mine.out", "-i none"),
        ("sge", "-wd /data", "-cwd -S /bin/bash -ot 5"),
        ("pbspro", "-e mine.err", "-l place=excl"),
        ("lsf", "-oo mine.out", "-ext x"),
    ],
)
def test_an_option_that_does_not_reach_the_statement_draws_a_warning(name, idle, others, caplog):
    preflight.check_options(schedulers.load(name), Resources(extra=tuple(f"{idle} {others}".split())))
    (warning,) = caplog.messages
    assert f'"{idle}" does not reach the statement' in warning


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("asked", "words"),
    [({"gpus": 3}, "3 GPUs where a node has 2"), ({"threads": 99}, "99 threads where a node has 16")],
)
def test_the_refusal_names_the_largest_node_in_any_order(step, asked, words):
    nodes = [Queue("main", threads=16, memory=2000, gpus=0), Queue("main", threads=8, memory=2000, gpus=2)]
    with pytest.raises(ImpossibleRequest, match=words):
        preflight.check(schedulers.load("slurm"), Resources(**asked), nodes[::step])
