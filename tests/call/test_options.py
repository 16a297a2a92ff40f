import logging
import os
import subprocess
from collections import namedtuple
from pathlib import Path

import pytest

from gridflow.call import current_variables, make_tasks, resources_for
from gridflow.config import get_params
from gridflow.errors import ConfigError
from gridflow.model import Request
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings

pytestmark = pytest.mark.usefixtures("fresh_config")


SITE = "cluster: {queue: short, account: lab, options: --qos=low, memory_default: 1G, walltime: 2h}"


def task_of(statement="true", caller_locals=(), **keywords):
    (task,) = make_tasks([statement], dict(caller_locals), keywords, "pipeline.step")
    return task


def request_of(**keywords):
    return task_of(**keywords).request


def test_a_plain_call_asks_for_nothing():
    task = task_of()
    assert task.request == Request(os.getcwd(), tuple(sorted(os.environ.items())), kind="pipeline.step")
    assert (task.command, task.label, task.inputs, task.outputs) == ("true", "pipeline.step", (), ())


def test_the_order_of_the_context(write):
    write("pipeline.yml", "a: file\nb: file\nc: file\nd: file\ne: file\nout.bam: {e: outfile}")
    local = {"b": "local", "c": "local", "d": "local", "outfile": "out.bam"}
    local["params"] = namedtuple("Params", "d e job_threads")("tuple", "tuple", 3)
    task = task_of("%(a)s %(b)s %(c)s %(d)s %(e)s", local, c="keyword", d="keyword", job_threads=2)
    assert task.statement == "file local keyword tuple outfile"
    assert task.request.resources.threads == 3


def test_an_outfiles_own_threads_reach_the_statement_and_the_request():
    get_params()["big.bam_job_threads"] = 8
    task = task_of("sort -@ %(job_threads)s", {"outfile": "big.bam", "job_threads": 2})
    assert (task.statement, task.request.resources.threads) == ("sort -@ 8", 8)


def test_self_is_left_out():
    with pytest.raises(KeyError):
        task_of("%(self)s", {"self": 1})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"job_threads": 4, "job_memory": "2G"}, Resources(4, 8192)),
        ({"job_threads": "3", "job_total_memory": "10G"}, Resources(3, 10240)),
        ({"job_threads": 2, "job_memory": "unlimited"}, Resources(2)),
        ({"job_memory": False, "job_total_memory": "1G"}, Resources(memory=1024)),
        ({"job_memory": "", "job_threads": None, "job_queue": None}, Resources()),
        ({"job_time": "1h30m"}, Resources(walltime=5400)),
        ({"job_gpus": 2, "job_gpu_model": "a100"}, Resources(gpus=2, gpu_model="a100")),
        ({"job_gpu_model": "a100"}, Resources(gpus=1, gpu_model="a100")),
        ({"job_gpus": 0, "job_gpu_model": "a100"}, Resources()),
        ({"job_queue": "long", "job_account": 42}, Resources(queue="long", account="42")),
        ({"job_options": "-l mem_free=6G\n  -R y"}, Resources(extra=("-l", "mem_free=6G", "-R", "y"))),
        ({"job_options": ["-l a=1", "-V"]}, Resources(extra=("-l", "a=1", "-V"))),
        ({"cluster_queue": "long", "cluster_walltime": "1m"}, Resources(queue="long", walltime=60)),
    ],
)
def test_resources_from_keywords_and_from_locals(options, expected, caplog):
    assert request_of(**options).resources == task_of("true", options).request.resources == expected
    assert not caplog.text


def test_the_site_fills_gaps_and_nothing_leaks(write):
    write("gridflow.yml", SITE)
    site = Resources(2, 2048, 7200, queue="short", account="lab", extra=("--qos=low",))
    assert request_of(job_threads=2).resources == site
    own = request_of(job_memory="unlimited", job_queue="NONE", job_options="", job_time="1m", cluster_account="mine")
    assert own.resources == Resources(walltime=60, account="mine")
    assert request_of(job_threads=2).resources == site


def test_auto_starts_from_the_site(write):
    write("gridflow.yml", SITE)
    request = request_of(job_memory="auto", job_time="Auto")
    assert (request.auto_memory, request.auto_time) == (True, True)
    assert (request.resources.memory, request.resources.walltime) == (1024, 7200)


def test_a_calls_total_memory_outranks_a_files_memory(write):
    write("pipeline.yml", "job: {memory: 2G}")
    assert request_of(job_threads=2).resources.memory == 4096
    assert request_of(job_threads=2, job_total_memory="1G").resources.memory == 1024


@pytest.mark.parametrize(
    ("manager", "threads", "queue", "expected"),
    [("sge", 2, None, "mpi"), ("sge", 1, None, "short"), ("slurm", 2, None, "short"), ("sge", 2, "mine", "mine")],
)
def test_the_queue_for_threads(manager, threads, queue, expected):
    settings = Settings(queue_manager=manager, queue="short", pe_queue="mpi")
    assert resources_for(settings, threads=threads, queue=queue).queue == expected


@pytest.mark.parametrize(
    ("options", "field", "expected"),
    [
        *[({"to_cluster": value}, "local", True) for value in (False, None, 0, "no")],
        ({"to_cluster": True, "without_cluster": None}, "local", False),
        ({"to_cluster": True, "without_cluster": True}, "local", True),
        ({"testing": True}, "local", True),
        ({"ignore_errors": True}, "ignore_errors", True),
        ({"ignore_pipe_errors": 1}, "pipefail", False),
        ({"job_priority": -3}, "priority", -3),
        ({"job_retries": 2}, "retries", 2),
        ({"job_reattach": False}, "reattach", False),
        ({"job_pack": 50}, "pack", 50),
        ({"job_pack": "auto"}, "pack", "auto"),
    ],
)
def test_switches(options, field, expected):
    assert getattr(request_of(**options), field) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"job_memory": "2GB"}, "job_memory = '2GB'.*\"2G\""),
        ({"job_memory": "1G", "job_total_memory": "2G"}, "both given"),
        *[({"job_time": value}, "job_time") for value in (1500, "10:30", 0, False)],
        *[({"job_threads": value}, "job_threads.*whole number") for value in (0, -1, 1.5, "many", True)],
        ({"job_gpus": -1}, "job_gpus"),
        ({"job_gpu_model": "a100:4"}, "job_gpu_model"),
        ({"job_queue": "a\n#SBATCH --x"}, "job_queue.*one line"),
        ({"job_retries": "twice"}, "job_retries"),
        ({"job_pack": 0}, 'job_pack = 0: use "auto"'),
        ({"ignore_errors": "maybe"}, "true or false"),
        ({"cluster_queue_manager": "slrum"}, "did you mean 'slurm'"),
        ({"job_environment": "env.yml"}, "job_environment.*mapping"),
        ({"job_environment": {"venv": "v"}, "job_condaenv": "e"}, "both given"),
        ({"work_dir": "absent"}, "work_dir.*not a folder"),
        ({"dryrun": True, "job_memory": "lots"}, "job_memory"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigError, match=message):
        task_of(**options)


def test_a_bad_option_in_a_file_names_the_file(write):
    write("pipeline.yml", "job_time: 10:30")
    with pytest.raises(ConfigError, match=r"job_time = '10:30' in .*pipeline\.yml"):
        task_of()


@pytest.mark.parametrize(
    ("keyword", "nearest"),
    [("job_memroy", "job_memory"), ("job_walltime", "job_time"), ("cluster_qeue", "cluster_queue")],
)
def test_a_near_miss_draws_one_warning(keyword, nearest, caplog):
    task_of(**{keyword: 1})
    task_of(**{keyword: 1})
    (message,) = caplog.messages
    assert keyword in message
    assert f"did you mean '{nearest}'?" in message


def test_plain_data_is_no_option(caplog):
    data = {"cluster_id": 3, "cluster": [1], "job_finished": "x", "work_dir": "absent", "params": {"job_threads": 9}}
    data |= {"dryrun": lambda: None, "testing": os, "image": "plot.png"}
    assert task_of("echo %(job_label)s", data, job_label="a", other=1).request is request_of()
    assert not caplog.text


def test_a_dry_run_only_logs(caplog):
    caplog.set_level(logging.INFO)
    assert make_tasks(["rm %(f)s"], {"f": "a"}, {"dryrun": True}, "pipeline.step") == []
    assert "rm a" in caplog.text


@pytest.mark.parametrize(
    ("outfile", "label"),
    [("bam/s1:a.bam", "s1_a.bam"), (Path("s1/result.tsv"), "s1"), ("results.tsv", "results.tsv"), (["a", "b"], "a")],
)
def test_jobs_are_labelled_after_the_outfile(outfile, label):
    task = task_of("echo %(job_name)s", outfile=outfile)
    assert (task.label, task.statement) == (label, f"echo {label}")
    assert task.request is request_of()


def test_an_explicit_name():
    task = task_of(job_name="1 a/b\nc", outfile="x")
    assert task.label == task.request.name == task.request.kind == "1 a/b c"


def test_inputs_and_outputs():
    local = {"infile": None, "infiles": [["a", Path("b")], 3, ("c",)], "outfiles": ["d", "e"], "outfile": "d"}
    task = task_of("true", local)
    assert (task.inputs, task.outputs) == (("a", "b", "c"), ("d", "e"))


def test_the_directory(write, tmp_path, monkeypatch):
    write("a/pipeline.yml", "work_dir: ../b")
    (tmp_path / "b").mkdir()
    assert request_of(work_dir="a").directory == str(tmp_path / "a")
    assert request_of().directory == str(tmp_path)
    monkeypatch.chdir("a")
    assert request_of().directory == str(tmp_path / "b")


def test_the_top_level_tmpdir_stands_in_for_the_clusters(write):
    write("pipeline.yml", "tmpdir: /scratch")
    assert request_of().settings.tmpdir == "/scratch"
    write("gridflow.yml", "cluster_tmpdir: $NODE")
    assert request_of().settings.tmpdir == "$NODE"


def test_equal_requests_and_variables_are_one_object(monkeypatch):
    before, request = current_variables(), request_of(job_memory="1G", cluster_queue="a")
    monkeypatch.setenv("SAMPLE", "a=b\nc")
    assert dict(request_of().variables)["SAMPLE"] == "a=b\nc"
    monkeypatch.delenv("SAMPLE")
    assert current_variables() is before
    assert request_of(job_memory="1024M", cluster_queue="a") is request


def test_a_conda_folder_goes_on_the_path(write):
    write("env/bin/tool", "#!/bin/sh\necho found").chmod(0o755)
    task = task_of("tool", job_condaenv=Path("env").absolute())
    assert task.statement == "tool"
    assert subprocess.check_output(["bash", "-c", task.command]) == b"found\n"
    with pytest.raises(OSError, match="no-such-env"):
        task_of(job_condaenv="no-such-env")
