"""A statement sees what a hand-written job would show it. `TWINS=50` generates fifty environments for each."""

import os
import random
import re
import sys
import tempfile
import time
from pathlib import Path
from shlex import quote

import pytest

import gridflow
from gridflow.call import launch, make_tasks
from tests.faults.cluster import say
from tests.programs import on
from tests.sites.twins import FORMS, Twins
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

# Each job has its own value of these, or docs/python.md says that gridflow sets them.
OWN = re.compile(
    r"_|(OLD)?PWD|SHLVL|HOSTNAME|TE?MP(DIR)?|GRIDFLOW_(ATTEMPT|LAUNCH)|(OMP|MKL|OPENBLAS)_NUM_THREADS"
    r"|SLURM_(JOB_?ID|JOB_NAME|ARRAY_\w+|TASK_PID|(JOB_)?NODELIST|TOPOLOGY_ADDR|CONF|JOB_(START|END)_TIME|NODE_ALIASES)"
    r"|SLURMD_NODENAME|JOB_(ID|NAME|SCRIPT)|REQ(UEST|NAME)|SGE_(TASK_\w+|STD\w+_PATH|JOB_SPOOL_DIR|O_\w+)"
)
# Here the caller's values stand, where `qsub -V` gives those of a login.
OF_A_LOGIN = {"PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM"}
USUAL_NAMES = (
    "size step position log run name file path line count EPOCHS HOST PE QUEUE NCPUS SLURM_HINTS SQUEUE_FORMAT TIME "
    "SLURM_BITSTR_LEN SLURM_EXPORT_ENV REPLY MAPFILE CDPATH TIMEFORMAT GLOBIGNORE LC_NUMERIC my.option my-option"
)
VALUES = ("", "5000", "chr1:77", "a b", "$(false) 'a' \"b\"", "*", "-n", "a,b=c", "é")
SHELL_OPTIONS = {
    "SHELLOPTS": ("noclobber", "noglob", "allexport:errexit", "physical:nounset"),
    "BASHOPTS": ("nullglob", "failglob:extglob", "nocasematch"),
    "TMOUT": ("1",),
    "POSIXLY_CORRECT": ("y",),
}
LOOK = "env -0 >|variables; { shopt; set -o; umask; ulimit -a; grep -E '^Sig(Ign|Blk)' /proc/self/status; } >|shell"


def names_in_the_wrapper():
    text = "".join(path.read_text() for path in Path(gridflow.__file__).with_name("node").glob("*.sh"))
    return sorted(set(re.findall(r"\$\{?([a-z]\w+)", text)))


def generate(number, scheduler):
    dice = random.Random(number)
    # Grid Engine's own -V breaks a value at its line break.
    values = VALUES + ("one\ntwo\n",) * (scheduler == "slurm")
    names = [*USUAL_NAMES.split(), *names_in_the_wrapper()]
    variables = {name: dice.choice(values) for name in names if number == 0 or dice.random() < 0.5}
    variables |= {name: dice.choice(choices) for name, choices in SHELL_OPTIONS.items() if dice.random() < 0.6}
    variables["LC_NUMERIC"] = "C"
    if scheduler == "sge":
        # Grid Engine's own -V drops these.
        variables = {name: value for name, value in variables.items() if name.isidentifier() and name != "SHELLOPTS"}
    else:
        variables |= {f"BASH_FUNC_{name}%%": "() {  echo hello\n}" for name in dice.sample(("kill", "read", "hi"), 2)}
    options = {
        "slurm": ("--export=ALL,size=node", "--export=NONE", "--export=step,log=node", ""),
        "sge": ("-v size=node", ""),
    }[scheduler]
    return variables, options[number % len(options)]


def read_variables(data):
    pairs = (entry.split("=", 1) for entry in os.fsdecode(data).split("\0")[:-1])
    return {name: value for name, value in pairs if not OWN.fullmatch(name)}


def assert_alike(seen):
    assert seen["hand"]
    for form in FORMS[1:]:
        assert seen[form] == seen["hand"], form


@on("slurm", "sge", "sge-drmaa")
@pytest.mark.parametrize("number", range(int(os.environ.get("TWINS", 3))))
def test_variables_and_shell(site, number):
    variables, options = generate(number, site.scheduler)
    by_hand = f"{'-c1' * (site == 'slurm')} {options}"
    drmaa = {"cluster_drmaa": "auto"} if site == "sge-drmaa" else {}
    twins = Twins(site, LOOK, variables, by_hand, job_options=options, **drmaa)

    assert twins.finish() == {"completed"}
    seen = twins.seen("variables", read_variables)
    if site.scheduler == "sge":
        seen = {form: {name: its[name] for name in its.keys() - OF_A_LOGIN} for form, its in seen.items()}
    assert_alike(seen)
    assert_alike(twins.seen("shell"))


@on("slurm")
@pytest.mark.parametrize(
    ("options", "seen"), [("-w node1", "none"), ("-w node1 --gres=gpu:1", "[01]"), ("-w node2", "7")]
)
def test_slurm_decides_which_gpus_are_visible(site, options, seen):
    twins = Twins(site, "echo ${CUDA_VISIBLE_DEVICES-none} >gpus", {"CUDA_VISIBLE_DEVICES": "7"}, job_options=options)

    assert twins.finish() == {"completed"}
    assert all(re.fullmatch(seen, text.strip()) for text in twins.seen("gpus").values())


@on("slurm", "sge")
def test_the_gpus_of_a_driver_that_is_a_job_are_not_its_statements(site, monkeypatch):
    for name in ("SLURM_JOB_ID", "SGE_JOB_SPOOL_DIR", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "1")

    assert gridflow.run("echo ${CUDA_VISIBLE_DEVICES-none}")[0].stdout == "none\n"


@on("slurm")
@pytest.mark.parametrize(("outer", "inner"), [("htcondor", "slurm"), ("sge", "slurm"), ("slurm", "sge")])
def test_a_driver_that_is_another_schedulers_job_passes_nothing_of_it_on(site, outer, inner, use_testbed):
    use_testbed(inner if outer == "slurm" else outer)
    look = "env | grep -E '^(SLURM_CPUS|NSLOTS|CUDA_V|OMP_T|JULIA|_CONDOR_SCR)' | sort; dirname $TMPDIR | tr -d 0-9"
    code = f"import gridflow; print(gridflow.run({look!r}, cluster_queue_manager={inner!r})[0].stdout, end='')"
    # HTCondor runs root's jobs as another user.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        driver = f"cd {folder}; {sys.executable} -c {quote(code)}"
        (nested,) = gridflow.run(driver, cluster_queue_manager=outer, job_gpus=int(outer != "sge"))

    assert nested.stdout == gridflow.run(look, cluster_queue_manager=inner)[0].stdout


@on("slurm")
def test_a_variable_is_the_users_own_where_the_driver_is_no_job(site, monkeypatch):
    for name in ("JOB_ID", "QUEUE", "JULIA_NUM_THREADS"):
        monkeypatch.setenv(name, "7")

    assert gridflow.run("echo $JOB_ID $QUEUE $JULIA_NUM_THREADS")[0].stdout == "7 7 7\n"


SAVER = """
import signal, sys, time
def note(text): print(text, file=open("trace", "a"), flush=True)
def save(number, frame):
    note(signal.Signals(number).name)
    time.sleep(float(sys.argv[1]))
    note("saved")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
signal.signal(signal.SIGUSR1, save)
open("ready", "w").close()
time.sleep(200)
"""


@pytest.fixture
def saver(write):
    return f"{sys.executable} -S {write('saver.py', SAVER)}"


@on("slurm")
def test_a_program_has_ten_seconds_to_save_after_sigterm(site, saver):
    twins = Twins(site, f"exec {saver} 10")
    say("scancel", *twins.await_file("ready"))

    assert twins.finish() == {"cancelled"}
    assert twins.seen("trace") == dict.fromkeys(FORMS, "SIGTERM\nsaved\n")


@on("slurm")
@pytest.mark.parametrize("form", ["srun {}", "exec srun {}", "srun sh -c '{}; sleep 200' | cat"])
def test_a_packed_statement_under_srun_has_time_to_save(site, saver, form):
    # The second statement keeps the allocation alive, so the signal is the worker's.
    first, second = launch.launch(make_tasks([form.format(f"{saver} 3"), "cat trace"], {}, {"job_pack": 2}, "test"))
    until(Path("ready").exists)
    first.cancel()

    assert second.result().stdout == "SIGTERM\nsaved\n"


@on("slurm")
def test_a_packed_statement_that_slurm_has_signalled_gets_no_second_sigterm(site, saver):
    jobs = launch.launch(make_tasks([f"exec {saver} 3", "sleep 200"], {}, {"job_pack": 2}, "test"))
    until(Path("ready").exists)
    pack = until(lambda: jobs[0].id).partition("_")[0]
    say("scancel", pack)
    until(Path("trace").exists)
    for job in jobs:
        job.cancel()
    until(lambda: not say("squeue", "-h", "-j", pack))

    assert Path("trace").read_text() == "SIGTERM\nsaved\n"


@on("slurm")
def test_slurms_warning_reaches_the_shell_alone(site, saver):
    statement = f"trap 'echo warned >>heard' USR1; {saver} 0 & until [ -e heard ]; do sleep 0.1; done; sleep 1; kill $!"
    twins = Twins(site, f"{statement}; wait", job_options="--signal=B:USR1@60", job_time="10m")
    say("scancel", "--batch", "--signal=USR1", *twins.await_file("ready"))

    assert twins.finish() == {"completed"}
    assert twins.seen("heard") == dict.fromkeys(FORMS, "warned\n")
    assert twins.seen("trace") == dict.fromkeys(FORMS, "SIGTERM\nsaved\n")


@on("sge", "sge-drmaa")
def test_grid_engines_soft_limit_reaches_the_program_once(site, saver):
    twins = Twins(site, f"trap : USR1; {saver} 2; echo went on >>trace", job_options="-l s_rt=6")

    assert twins.finish() == {"completed"}
    assert twins.seen("trace") == dict.fromkeys(FORMS, "SIGUSR1\nsaved\nwent on\n")


@on("slurm")
def test_time_spent_suspended_does_not_count(site):
    twins = Twins(site, "touch ready; until [ -e ../go ]; do sleep 0.1; done; sleep 1.5; echo done >end", job_time="9s")
    jobs = ",".join(twins.await_file("ready"))
    say("scontrol", "suspend", jobs)
    time.sleep(12)
    Path("go").touch()
    say("scontrol", "resume", jobs)

    assert twins.finish() == {"completed"}
    assert_alike(twins.seen("end"))


GIVEN = {
    "slurm": "scontrol show job $SLURM_JOBID | grep -oE '(TresPer\\w+|MinMem\\w+|CPUs/Task|Partition)=\\S+' | sort -u",
    "sge": "echo $NSLOTS $(ulimit -v) $(qstat -j $JOB_ID | grep -oE '(gpu|h_vmem|h_stack)=\\w+' | sort -u)",
}


@pytest.mark.parametrize(
    ("site", "options", "by_hand"),
    [
        ("slurm", "--gres=lscratch:10 -p short", "-c1 --mem=300M --gres=gpu:1,lscratch:10 -p short"),
        ("slurm", "--gres gpu:a100:1 -c 2 --mem-per-cpu=100", "--gres=gpu:a100:1 -c2 --mem-per-cpu=100"),
        ("slurm", "--part short --mem-per-c=100", "-c1 -p short --gres=gpu:1 --mem-per-cpu=100"),
        ("sge", "-l h_stack=16M", "-l h_vmem=300M,gpu=1,h_stack=16M"),
        ("sge", "-l h_vmem=500M", "-l h_vmem=500M,gpu=1"),
    ],
    indirect=["site"],
)
def test_an_extra_option_adds_to_the_request_or_replaces_its_part(site, options, by_hand):
    asked = {"job_gpus": 1, "job_memory": "300M", "job_options": options}
    twins = Twins(site, f"{GIVEN[site]} >given", by_hand=by_hand, **asked)

    assert twins.finish() == {"completed"}
    assert_alike(twins.seen("given"))
