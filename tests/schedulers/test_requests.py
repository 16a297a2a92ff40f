"""How requests are spelt where sites differ. test_docs.py checks the defaults."""

import pytest

from gridflow.backends.batch import preflight
from gridflow.errors import ConfigError
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers import load
from gridflow.schedulers.base import flatten
from tests.schedulers.replies import TOKEN, rendered, spec


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("torque", {"memory_resource": ("mem", "vmem")}, "-l nodes=1:ppn=3:gpus=1,mem=4000mb,vmem=4000mb"),
        ("torque", {"memory_resource": ("pmem",)}, "-l nodes=1:ppn=3:gpus=1,pmem=1334mb"),
        ("torque", {"memory_resource": ("pmem",), "memory_per_slot": False}, "-l nodes=1:ppn=3:gpus=1,pmem=4000mb"),
        ("torque", {"memory_resource": ("mem_free",)}, "-l nodes=1:ppn=3:gpus=1,mem=4000mb"),
        ("pbspro", {"gpu_resource": "gpus"}, "-l select=1:ncpus=3:mem=4000mb:gpus=1"),
        ("pbspro", {"memory_resource": ("mem", "pvmem")}, "-l select=1:ncpus=3:mem=4000mb:ngpus=1 -l pvmem=1334mb"),
        ("lsf", {"memory_per_slot": True}, "-n 3 -R rusage[mem=1334MB] span[hosts=1] -M 4000MB -gpu num=1"),
        ("lsf", {"lsf_limit_per_slot": True}, "-n 3 -R rusage[mem=4000MB] span[hosts=1] -M 1334MB -gpu num=1"),
        ("torque", {"priority": -10}, "-l nodes=1:ppn=3:gpus=1,mem=4000mb -p -10"),
        ("lsf", {"priority": -10}, "-n 3 -R rusage[mem=4000MB] span[hosts=1] -M 4000MB -gpu num=1"),
        ("lsf", {"priority": 70}, "-n 3 -R rusage[mem=4000MB] span[hosts=1] -M 4000MB -gpu num=1 -sp 70"),
        ("lsf", {"lsf_unit": "kb"}, "-n 3 -R rusage[mem=4000] span[hosts=1] -M 4096000 -gpu num=1"),
        ("lsf", {"lsf_unit": "gb"}, "-n 3 -R rusage[mem=4] span[hosts=1] -M 4 -gpu num=1"),
        ("lsf", {"lsf_unit": "tb"}, "-n 3 -R rusage[mem=1] span[hosts=1] -M 1 -gpu num=1"),
        ("lsf", {"gpu_resource": "ngpus"}, "-n 3 -R rusage[mem=4000MB:ngpus=1] span[hosts=1] -M 4000MB"),
    ],
)
def test_site_settings(name, settings, expected):
    assert rendered(load(name), Settings(**settings), threads=3, memory=4000, gpus=1) == expected


@pytest.mark.parametrize(("seconds", "limit"), [(29, "0:01"), (60, "0:01"), (3601, "1:01"), (30 * 86400, "720:00")])
def test_lsf_rounds_time_up_to_minutes(seconds, limit):
    assert rendered(load("lsf"), walltime=seconds).endswith(f"-W {limit}")


LSF_REST = "-M 64MB -W 1:00 -gpu num=1"
LSF_ALL = f"-n 2 -R rusage[mem=64MB] span[hosts=1] {LSF_REST}"
TORQUE_REST = "-l mem=64mb,walltime=01:00:00"
HOUR = "-l walltime=01:00:00"
CHUNK = "-l select=1:ncpus=2:mem=64mb:ngpus=1"


def asking(extra, **more):
    return {"threads": 2, "memory": 64, "walltime": 3600, "gpus": 1, "extra": tuple(extra.split())} | more


@pytest.mark.parametrize(
    ("name", "extra", "expected"),
    [
        ("pbspro", "-l place=excl", f"{CHUNK} {HOUR} -l place=excl"),
        ("pbspro", "-l walltime=5", f"{CHUNK} -l walltime=5"),
        ("pbspro", "-l select=2:ncpus=8", f"{HOUR} -l select=2:ncpus=8:mem=64mb:ngpus=1"),
        ("pbspro", "-lselect=1:mem=1gb,walltime=5", "-l select=1:mem=1gb:ncpus=2:ngpus=1,walltime=5"),
        ("pbspro", "-l select=1:ssd=true+1:ngpus=4", f"{HOUR} -l select=1:ssd=true:ncpus=2:mem=64mb+1:ngpus=4"),
        ("pbspro", "-l nodes=1:ppn=8", f"-l mem=64mb -l ngpus=1 {HOUR} -l nodes=1:ppn=8"),
        ("pbspro", "-l nodes=n7", f"-l mem=64mb -l ngpus=1 {HOUR} -l nodes=n7:ppn=2"),
        ("pbspro", "-l walltime=5,mem=1gb", "-l ncpus=2 -l ngpus=1 -l walltime=5,mem=1gb"),
        ("pbspro", "-l host=n7", f"-l ncpus=2 -l mem=64mb -l ngpus=1 {HOUR} -l host=n7"),
        ("pbspro", '-l note="a,mem=1"', f'{CHUNK} {HOUR} -l note="a,mem=1"'),
        ("torque", "-l file=1gb", "-l nodes=1:ppn=2:gpus=1,mem=64mb,walltime=01:00:00 -l file=1gb"),
        ("torque", "-l mem=1gb,walltime=5", "-l nodes=1:ppn=2:gpus=1 -l mem=1gb,walltime=5"),
        ("torque", "-l nodes=2:ppn=8", f"{TORQUE_REST} -l nodes=2:ppn=8:gpus=1"),
        ("torque", "-lnodes=1:ssd:gpus=4", f"{TORQUE_REST} -l nodes=1:ssd:gpus=4:ppn=2"),
        ("torque", "-l ncpus=4", f"{TORQUE_REST} -l ncpus=4:gpus=1"),
        ("torque", "-L tasks=1:lprocs=4", f"{HOUR} -L tasks=1:lprocs=4:memory=64mb:gpus=1"),
        ("lsf", "-R select[mem>9]", f"{LSF_ALL} -R select[mem>9]"),
        ("lsf", "-R rusage[tmp=9]", f"{LSF_ALL} -R rusage[tmp=9]"),
        ("lsf", "-R span[ptile=1]", f"-n 2 -R rusage[mem=64MB] {LSF_REST} -R span[ptile=1]"),
        ("lsf", "-Rrusage[tmp=9:mem=5]", f"-n 2 -R span[hosts=1] {LSF_REST} -R rusage[tmp=9:mem=5]"),
        ("lsf", "-R rusage[mem=5] -R span[ptile=1]", f"-n 2 {LSF_REST} -R rusage[mem=5] -R span[ptile=1]"),
        ("lsf", "-R 4*{rusage[mem=5]}", f"{LSF_REST} -R 4*{{rusage[mem=5]}}"),
        ("lsf", "-n8 -M 9 -W 5 -gpu num=4", "-R rusage[mem=64MB] span[hosts=1] -n 8 -M 9 -W 5 -gpu num=4"),
        ("lsf", "-gpu mode=shared", f"{LSF_ALL}:mode=shared"),
        ("lsf", "-gpu -", LSF_ALL),
        ("lsf", "-R rusage[ngpus_physical=2]", LSF_ALL.replace("-gpu num=1", "-R rusage[ngpus_physical=2]")),
    ],
)
def test_an_extra_option_adds_to_the_request_or_replaces_its_own_part(name, extra, expected):
    scheduler = load(name)
    assert rendered(scheduler, **asking(extra)) == expected
    if native := scheduler.native_options(spec(**asking(extra))):
        assert " ".join(flatten(native)).endswith(expected)


@pytest.mark.parametrize(("name", "flags"), [("torque", "NqAp"), ("pbspro", "NqAp"), ("lsf", ["J", "q", "P", "sp"])])
def test_no_directive_is_given_twice(name, flags):
    scheduler, extra = load(name), [part for flag in flags for part in (f"-{flag}", "7")]
    options = scheduler.options("align", Resources(queue="a", account="b", extra=tuple(extra)), Settings(priority=5))
    for flag in flags:
        lines = [line for line in scheduler.directives(options) if f" -{flag} " in line]
        assert lines == [f"{scheduler.directive} -{flag} 7"]


@pytest.mark.parametrize(
    ("name", "extra", "expected"),
    [
        ("torque", "-l nodes=1:ppn=8", "pmem=8mb"),
        ("pbspro", "-l select=1:ncpus=8", "pmem=8mb"),
        ("lsf", "-n 8,16", "rusage[mem=8MB] span[hosts=1] -M 8MB"),
    ],
)
def test_memory_for_each_slot_follows_the_users_slots(name, extra, expected):
    settings = Settings(memory_resource=("pmem",), memory_per_slot=True, lsf_limit_per_slot=True)
    assert expected in rendered(load(name), settings, **asking(extra))


@pytest.mark.parametrize(
    ("name", "extra", "words"),
    [("torque", "-l procs=8", "cannot give GPUs"), ("lsf", "-R {select[a]}||{select[b]}", r"without rusage\[mem=64MB")],
)
def test_options_that_cannot_be_joined_are_refused_before_submission(name, extra, words):
    with pytest.raises(ConfigError, match=words):
        load(name).complete_settings(None, Resources(**asking(extra)), Settings())


@pytest.mark.parametrize(
    ("name", "extra"),
    [("torque", "-t 1-5"), ("torque", "-I"), ("pbspro", "-J1-5"), ("pbspro", "-W block=true"), ("lsf", "-J a[1-5]")],
)
def test_options_that_would_double_or_block_a_job_are_refused(name, extra):
    with pytest.raises(ConfigError, match="leave it out"):
        preflight.check_options(load(name), Resources(extra=tuple(extra.split())))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("torque", f"-S /bin/bash -v GRIDFLOW_TOKEN={TOKEN} -l nodes=1:ppn=4,mem=8192mb,walltime=30:00:00 -q long"),
        (
            "pbspro",
            f"-S /bin/bash -v GRIDFLOW_TOKEN={TOKEN} -l select=1:ncpus=4:mem=8192mb -l walltime=30:00:00 -q long",
        ),
        ("lsf", '-n 4 -R "rusage[mem=8192MB] span[hosts=1]" -M 8388608 -W 30:00 -q long'),
    ],
)
def test_native_specifications(name, expected):
    options = load(name).native_options(spec(threads=4, memory=8192, walltime=108000, queue="long"))
    assert " ".join(flatten(options)) == expected


@pytest.mark.parametrize(
    ("name", "job"),
    [
        ("torque", spec(count=2)),
        ("torque", spec(extra=("-V",))),
        ("torque", spec(account="two words")),
        ("pbspro", spec(extra=("-l", "jobfs=10gb"))),
        ("pbspro", spec(directory="/data/my run")),
        ("lsf", spec(gpus=1)),
        ("lsf", spec(extra=("-R", "select[ssd]"))),
        ("lsf", spec(extra=("-W", "90"))),
        ("lsf", spec(extra=("-J", "mine"))),
        ("pbspro", spec(extra=("-N", "mine"))),
        ("lsf", spec(extra=("-M", "4GB"))),
        ("lsf", spec(directory="/data/my run")),
    ],
)
def test_what_a_drmaa_library_cannot_express(name, job):
    assert None in (load(name).native_options(job), load(name).drmaa_template(job))


@pytest.mark.parametrize(
    ("library", "owner"),
    [
        ("Torque DRMAA for PBS Pro v. 1.0.19", "torque"),
        ("PBS Professional DRMAA for PBS Pro v. 1.0.19", "pbspro"),
        ("IBM Spectrum LSF 10.1 FedStage DRMAA for LSF 1.1.1", "lsf"),
    ],
)
def test_each_drmaa_library_has_one_owner(library, owner):
    names = ("slurm", "sge", "torque", "pbspro", "lsf")
    assert [name for name in names if load(name).drmaa_signature.search(library)] == [owner]


@pytest.mark.parametrize("name", ["torque", "pbspro", "lsf"])
def test_a_nested_job_keeps_the_way_to_the_cluster(name):
    outer = ["LSB_JOBID", "LSB_JOBINDEX", "LSB_DJOB_NUMPROC"] if name == "lsf" else ["PBS_JOBID", "PBS_ARRAY_INDEX"]
    kept = ["PBS_DEFAULT", "PBS_CONF_FILE", "LSF_ENVDIR", "LSB_DEFAULTQUEUE", "LSB_JOB_REPORT_MAIL"]
    assert list(filter(load(name).job_variables.fullmatch, outer + kept)) == outer


@pytest.mark.parametrize(
    ("name", "extra", "seconds", "left"),
    [
        ("slurm", "-p long -t 90 --qos=a", 5400, "-p long --qos=a"),
        ("slurm", "--partition=long --time=1-2", 93600, "--partition=long"),
        ("slurm", "-p long --time 1:30", 120, "-p long"),
        ("sge", "-q long -l h_rt=1:30:00,gpu=1", 5400, "-q long -l gpu=1"),
        ("torque", "-qlong -lwalltime=90:00", 5400, "-q long"),
        ("pbspro", "-q long -l mem=1gb", 7, "-q long -l mem=1gb"),
        ("lsf", "-q long -W 1:30", 5400, "-q long"),
    ],
)
def test_a_pack_learns_the_time_and_queue_of_the_extra_options(name, extra, seconds, left):
    taken = load(name).take_in_limits(Resources(walltime=7, extra=tuple(extra.split())))
    assert (taken.queue, taken.walltime, " ".join(taken.extra)) == ("long", seconds, left)
