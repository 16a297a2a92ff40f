"""Odd names, odd output, and the caller's variables."""

import os
import re
import sys
from pathlib import Path

import pytest

import gridflow
from tests.faults.cluster import everywhere, failure, finish, kill_without_a_word, on_clusters, say
from tests.programs import on

NAMES = [
    "1 a/b",
    "a\n#SBATCH --partition=nosuch\n#$ -q nosuch",
    "$(touch injected)`x`'\"",
    "-n:é*@",
    "x" * 600,
    "all",
    "None",
]
FOLDERS = ["a b", 'it\'s "q"', "%j %A_%a", "$JOB_ID $HOME", "h:a,b", "back\\slash", "é#[*];", "new\nline"]


@everywhere
def test_odd_job_names(site, submit):
    jobs = [submit(f"echo {number}", job_name=name) for number, name in enumerate(NAMES)]
    assert [finish(job).stdout for job in jobs] == [f"{number}\n" for number in range(len(NAMES))]
    assert not Path("injected").exists()


@everywhere
def test_odd_folders(site, submit, tmp_path):
    for folder in FOLDERS:
        Path(folder).mkdir()
    jobs = [submit("pwd; touch %(outfile)q", work_dir=folder, outfile=f"{folder}/out") for folder in FOLDERS]
    assert [finish(job).stdout for job in jobs] == [f"{tmp_path / folder}\n" for folder in FOLDERS]
    assert all(Path(folder, folder, "out").exists() for folder in FOLDERS)
    assert sorted(os.listdir()) == sorted([*FOLDERS, "go"])


@on_clusters
def test_a_statements_lines_are_no_directives(site):
    script = "#SBATCH --partition=nosuch\n#$ -q nosuch\necho ran"
    assert [result.stdout for result in gridflow.run(script, verbatim=True)] == ["ran\n"]


@on("slurm")
@pytest.mark.parametrize("option", ["job_queue", "job_account", "job_options", "job_gpu_model"])
def test_a_line_break_in_an_option_is_refused(site, option):
    with pytest.raises(gridflow.ConfigError, match=option):
        gridflow.run("true", **{option: "'main\n#SBATCH --hold'"})


@everywhere
def test_huge_and_binary_stderr_gives_a_bounded_tail(submit):
    # The hole makes a log of 20 GB that takes no room.
    statement = r"truncate -s 20G /dev/stderr; printf '\xff\xfe the end' >> /dev/stderr; false"
    message, result = failure(submit(statement))
    assert os.path.getsize(result.stderr_path) > 20 * 2**30
    os.remove(result.stderr_path)
    assert "\ufffd\ufffd the end" in message
    assert len(message.encode()) < 20_000


@everywhere
def test_the_job_sees_the_callers_variables_and_functions(site, monkeypatch):
    values = {"COMMAS": "a,b=c,d", "LINES_OF": "one\ntwo\n", "SHELLISH": "$(false) 'a' \"b\" \\", "EMPTY": ""}
    values |= {"LONG": "x" * 50_000, "LATIN": os.fsdecode(b"caf\xe9")}
    for name, value in (values | {"BASH_FUNC_greet%%": '() { echo "hello $1";\n}', "not.a-name": "1"}).items():
        monkeypatch.setenv(name, value)
    Path(os.environ["HOME"], ".bashrc").write_text("echo read bashrc")
    (result,) = gridflow.run("env -0 > seen; greet you; bash -c 'greet child'")
    seen = dict(entry.split("=", 1) for entry in os.fsdecode(Path("seen").read_bytes()).split("\0")[:-1])
    assert {name: seen.get(name) for name in values} == values
    assert "BASH_ENV" not in seen
    assert result.stdout == "hello you\nhello child\n"


@on("slurm", "slurm-drmaa")
def test_sbatch_variables_do_not_override_the_request(start, monkeypatch):
    overrides = {"PARTITION": "short", "TIMELIMIT": "1", "JOB_NAME": "other", "MEM_PER_NODE": "7", "ARRAY_INX": "0-3"}
    for name, value in (overrides | {"WAIT": "1", "EXPORT": "NONE", "GRES": "gpu:1", "ACCOUNT": "nosuch"}).items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    job = start(job_queue="main", job_time="20m", job_name="mine", job_memory="300M", job_account="lab01")
    given = dict(re.findall(r"(\w+)=(\S*)", say("scontrol", "show", "job", job.id)))
    wanted = {"Partition": "main", "TimeLimit": "00:20:00", "JobName": "mine", "MinMemoryNode": "300M"}
    wanted |= {"Account": "lab01", "ArrayJobId": None, "TresPerNode": None}
    assert {key: given.get(key) for key in wanted} == wanted
    finish(job)


@on("slurm")
def test_variables_that_change_a_commands_output(start, monkeypatch):
    variables = {
        "SQUEUE_FORMAT": "%u",
        "SQUEUE_FORMAT2": "username",
        "SQUEUE_STATES": "PD",
        "SQUEUE_PARTITION": "short",
    }
    for name, value in (variables | {"SACCT_FORMAT": "user", "SLURM_TIME_FORMAT": "relative"}).items():
        monkeypatch.setenv(name, value)
    job = start("echo $SQUEUE_STATES", cluster_accounting_retries=1, cluster_latency_wait=0, cluster_poll_interval=0.3)
    with pytest.raises(TimeoutError):
        job.result(2)
    kill_without_a_word()
    result = failure(job)[1]
    assert (result.state, result.stdout) == ("failed", "PD\n")


INNER = """
import gridflow
index = "${SLURM_ARRAY_TASK_ID:-${SGE_TASK_ID:-undefined}}"
(result,) = gridflow.run("echo ${SLURM_JOB_ID:-$JOB_ID} %(index)s ${SLURM_CPUS_PER_TASK:-${NSLOTS:-1}}")
assert result.stdout == f"{result.job_id} undefined 1\\n", result.stdout
"""


@on_clusters
def test_a_driver_that_is_itself_an_element_of_an_array(site):
    Path("inner.py").write_text(INNER)
    results = gridflow.run(["true", "%(python)q inner.py"], python=sys.executable, job_threads=2)
    assert [result.state for result in results] == ["completed"] * 2


@on("slurm")
def test_the_nodes_variables_stay_and_the_outer_jobs_go(site, monkeypatch):
    for name, value in {"CUDA_VISIBLE_DEVICES": "7", "SLURM_MEM_PER_CPU": "9", "SLURM_JOB_ID": "1"}.items():
        monkeypatch.setenv(name, value)
    statement = "echo $CUDA_VISIBLE_DEVICES $SLURM_CONF ${SLURM_MEM_PER_CPU:-unset} $SLURM_JOB_ID"
    (result,) = gridflow.run(statement, job_gpus=1, job_memory="100M")
    device, *others = result.stdout.split()
    assert device in ("0", "1")
    assert others == [os.environ["SLURM_CONF"], "unset", result.job_id]
