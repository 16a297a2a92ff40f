"""Programs that use every name in the first release's python.md and executors.md, as those pages describe it.

`python user_programs.py NAME [ARGUMENT]` runs one. They must pass on that release too, so they never change.
"""

import asyncio
import concurrent.futures
import json
import logging
import os
import pickle
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import gridflow
from gridflow.executors import (
    BaseExecutor,
    GridExecutor,
    KubernetesExecutor,
    LocalExecutor,
    LSFExecutor,
    PBSProExecutor,
    SGEExecutor,
    SlurmExecutor,
    TorqueExecutor,
)

HELD = "touch started; until [ -e go ]; do sleep 0.1; done"
RUN = "echo ran >> runs"


def said(statement, **options):
    [result] = gridflow.run(statement, **options)
    return result.stdout.strip()


def raised(kind, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")


def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.05)


def statements():
    Path("gridflow.yml").write_text("first: setting\nsecond: setting\nthird: setting\n")
    second = third = "local"  # noqa: F841
    [result] = gridflow.run(statement="echo %(first)s\t%(second)s\n%(third)s 1%%", third="keyword")
    assert result.stdout == "setting local keyword 1%\n"
    assert said("printf '<%%s>' %(name)q", name=["a b", "$c"]) == "<a b><$c>"
    assert said("# a comment\ncat <<END\n5%\nEND", verbatim=True) == "5%"

    os.environ["GIVEN"] = "then"
    job = gridflow.submit("echo $GIVEN $TMPDIR $OMP_NUM_THREADS $MKL_NUM_THREADS $OPENBLAS_NUM_THREADS", job_threads=2)
    os.environ["GIVEN"] = "later"
    given, temporary, *threads = job.result().stdout.split()
    assert (given, threads) == ("then", ["2"] * 3) and temporary != os.environ.get("TMPDIR", "/tmp")
    while os.path.exists(temporary):
        time.sleep(0.05)

    failing = ["false; true", "echo $NOT_SET", "false | true"]
    assert [one.state for one in gridflow.run(failing, ignore_errors=True)] == ["failed"] * 3
    assert said("false | echo no pipefail", ignore_pipe_errors=True) == "no pipefail"
    assert gridflow.run(RUN, dryrun=True) == [] and not os.path.exists("runs")


def files_and_environments():
    Path("in").write_text("text")
    assert said("cp %(infile)s %(outfile)s", infile="in", outfile="a/out") == ""
    said("cat %(infiles)q | tee %(outfiles)q", infiles=["in", "a/out"], outfiles=["b/1", "c/2"])
    assert Path("b/1").read_text() == Path("c/2").read_text() == "texttext"
    assert said("pwd", work_dir="a") == os.path.abspath("a")

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "tools"], check=True)
    python = os.path.abspath("tools/bin/python")
    assert said("command -v python", job_environment={"venv": "tools"}) == python
    assert said("command -v python", job_condaenv=os.path.abspath("tools")) == python


def options_as_locals():
    job_threads, job_memory, job_time, ignore_errors, work_dir = 2, "100M", "5m", True, "elsewhere"  # noqa: F841
    [result] = gridflow.run("pwd; exit 3")
    resources = result.attempts[0].resources
    assert (resources.threads, resources.memory, resources.walltime) == (2, 200, 300)
    assert (result.exit_status, result.stdout.strip()) == (3, os.getcwd())


def options_as_settings():
    Path("project.yml").write_text("{job_threads: 2, job_total_memory: 300M, cluster: {walltime: 7m}}")
    params = gridflow.get_parameters(filenames=["project.yml"], defaults={"genome": "hg38"})
    assert params is gridflow.get_params() and params["genome"] == "hg38"
    [usual], [special] = gridflow.run("echo %(genome)s"), gridflow.run("true", cluster_walltime="9m")
    resources = usual.attempts[0].resources
    assert (usual.stdout, resources.threads, resources.memory, resources.walltime) == ("hg38\n", 2, 300, 420)
    assert special.attempts[0].resources.walltime == 540


def results(executor):
    before = time.time()
    statement = "sleep 0.3; echo out; echo err >&2; [ -e tried ] || { touch tried; exit 7; }"
    [result] = gridflow.run(statement, job_retries=1, job_name="twice", job_reattach=False, cluster_retry_delay=0)
    assert isinstance(result, gridflow.Result) and isinstance(result.state, gridflow.State)
    assert (result.statement, result.executor, result.state, result.exit_status) == (
        statement,
        executor,
        "completed",
        0,
    )
    assert result.hostname and not result.cause
    assert before - 1 <= result.submission_time <= result.start_time + 1 <= result.end_time + 1 <= time.time() + 2
    assert result.wall_t >= 0.25 and result.cpu_t >= 0 and (result.max_rss is None or result.max_rss > 2**16)
    assert result.stdout == Path(result.stdout_path).read_text() == "out\n"
    assert result.stderr == Path(result.stderr_path).read_text() == "err\n"
    first, last = result.attempts
    assert isinstance(first, gridflow.Attempt) and first.job_id != last.job_id == result.job_id
    assert (first.state, first.exit_status, last.state, last.cause) == ("failed", 7, "completed", result.cause)

    ended = ("completed", "failed", "timeout", "out_of_memory", "cancelled", "node_failure", "lost")
    for word in (*ended, "pending", "running"):
        assert gridflow.State(word) == word == f"{gridflow.State(word)}"

    [sized] = gridflow.run("sleep 0.3", job_name="twice", job_memory="auto", job_time="auto")
    assert 120 <= sized.attempts[0].resources.walltime < 600


def jobs():
    job, called = gridflow.submit(statement=HELD), concurrent.futures.Future()
    assert isinstance(job, gridflow.Job) and isinstance(job, concurrent.futures.Future)
    assert job.state in ("pending", "running")
    job.add_done_callback(called.set_result)
    wait_for("started")
    while job.id is None or job.state != "running":
        time.sleep(0.05)
    assert job.cancel() and job.cancelled() and job.state == "cancelled" and called.result() is job

    several = [gridflow.submit("echo %(n)s", n=n) for n in range(2)]
    assert concurrent.futures.wait(several).done == set(concurrent.futures.as_completed(several)) == set(several)
    assert [one.id for one in several] == [one.result().job_id for one in several]

    async def awaited():
        return await asyncio.wrap_future(gridflow.submit("echo awaited"))

    assert asyncio.run(awaited()).stdout == "awaited\n"


def errors():
    error = raised(gridflow.JobError, gridflow.run, ["echo why >&2; exit 3", RUN])
    assert isinstance(error, RuntimeError) and isinstance(error, OSError) and os.path.exists("runs")
    failed = error.results[0]
    assert all(str(part) in str(error) for part in (failed.job_id, failed.statement, failed.stderr_path, "status 3"))
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), [one.state for one in copy.results]) == (str(error), ["failed", "completed"])
    assert copy.results[0].stderr == "why\n"
    assert isinstance(raised(gridflow.ConfigError, gridflow.run, "true", job_time="soon"), ValueError)


def other_functions():
    assert (gridflow.parse_memory(text="1.5G"), gridflow.parse_memory("1K")) == (1536, 1)
    assert gridflow.parse_walltime(text="90m") == gridflow.parse_walltime("01:30:00") == 5400
    assert type(gridflow.get_executor(options={"to_cluster": False})) is LocalExecutor

    heard, handler, logger = [], logging.Handler(), logging.getLogger("gridflow")
    handler.emit = heard.append
    logger.addHandler(handler)
    logger.setLevel("INFO")
    [result] = gridflow.run("true")
    assert any(one.levelname == "INFO" and result.job_id in one.getMessage() for one in heard)


def this_machine():
    [result] = gridflow.run("sleep 600 & wait", job_time="1s", ignore_errors=True)
    assert result.state == "timeout" and result.cause
    alone = "mkdir busy; sleep 0.2; rmdir busy"
    gridflow.run([alone] * 3, cluster_max_threads=1)
    gridflow.run([alone] * 3, cluster_max_threads=4, cluster_max_memory="1G", job_memory="2G")


def requests_to_slurm():
    asked = {"job_queue": "short", "job_account": "lab01", "job_name": "shown", "job_options": "--comment=extra"}
    shown = said("scontrol show job $SLURM_JOB_ID", job_time="5m", job_gpu_model="a100", job_gpus=2, **asked)
    for part in ("Partition=short", "Account=lab01", "JobName=shown", "Comment=extra", "Limit=00:05:00", "gpu:a100:2"):
        assert part in shown, shown
    refused = raised(gridflow.JobError, gridflow.run, "true", job_threads=10_000, ignore_errors=True)
    assert isinstance(refused, gridflow.ConfigError)
    assert len({one.job_id for one in gridflow.run(["true"] * 4, job_pack=4)}) == 1
    for option in ({"to_cluster": False}, {"without_cluster": True}, {"testing": True}):
        assert gridflow.run("true", **option)[0].executor == "LocalExecutor"
        assert SlurmExecutor(**option).run(["true"])[0].executor == "LocalExecutor"


def priorities():
    held = gridflow.submit(HELD, cluster_max_submitted=1)
    wait_for("started")
    later = [
        gridflow.submit("echo %(word)s >> order", word=word, job_priority=priority, cluster_max_submitted=1)
        for word, priority in (("low", 0), ("high", 100))
    ]
    Path("go").touch()
    concurrent.futures.wait([held, *later])
    assert Path("order").read_text() == "high\nlow\n"


def drmaa_session():
    gridflow.start_session()
    assert gridflow.run("true")[0].executor == "GridExecutor"
    gridflow.close_session()
    assert gridflow.run("true")[0].executor == "GridExecutor"


def built_in_executor(name):
    classes = (GridExecutor, SlurmExecutor, SGEExecutor, TorqueExecutor, PBSProExecutor, LSFExecutor, LocalExecutor)
    [chosen] = [one for one in (*classes, KubernetesExecutor) if one.__name__ == name]
    assert type(gridflow.get_executor({})) is chosen is getattr(gridflow.executors, name)
    statements = ["# 5%\necho as it is", "exit 3"]
    with chosen(job_name="pair") as executor:
        error = raised(gridflow.JobError, executor.run, statement_list=statements, job_time="5m")
        metrics = executor.collect_metric_data()
        data = executor.collect_benchmark_data(statements)
        assert executor.collect_benchmark_data(statements=statements, resource_usage=[{}])["resource_usage"] == [{}]
    assert [(one.executor, one.stdout) for one in error.results] == [(name, "as it is\n"), (name, "")]
    keys = ("statement", "job_id", "state", "exit_status", "hostname", "start_time", "end_time", "cpu_t", "max_rss")
    for metric, result in zip(metrics, error.results, strict=True):
        assert [metric[key] for key in keys] == [getattr(result, key) for key in keys]
    assert (data["task"], data["statements"], data["resource_usage"]) == ("pair", statements, metrics)
    assert data["total_t"] >= 0


def absent_scheduler():
    os.environ["PATH"] = os.getcwd()
    raised(gridflow.ConfigError, lambda: LSFExecutor().run([RUN]))


def own_executor():
    class Own(BaseExecutor):
        def run(self, statement_list):
            self.scripts = [self.build_job_script(statement=statement) for statement in statement_list]
            return [subprocess.run([path]).returncode for _, path in self.scripts]

    with Own(job_script_dir="scripts", colour="red") as executor:
        assert executor.run(["true", "false | true"]) == [0, 1] and executor.config["colour"] == "red"
        statement, path = executor.scripts[0]
        assert statement == "true" and Path(path).parent.samefile("scripts") and not os.stat(path).st_mode & 0o077
        data = executor.collect_benchmark_data(["true"], resource_usage=[{"cpu_t": 1}])
        assert (data["task"], data["statements"], data["resource_usage"]) == ("Own", ["true"], [{"cpu_t": 1}])
        assert data["total_t"] > 0
        raised(NotImplementedError, executor.collect_metric_data)
    assert not os.listdir("scripts")

    def fail():
        with Own(job_script_dir="scripts") as executor:
            executor.run(["true"])
            raise KeyError

    raised(KeyError, fail)
    assert len(os.listdir("scripts")) == 1


def kubernetes_executor():
    tool = Path("conda/bin/tool")
    tool.parent.mkdir(parents=True)
    tool.write_text("#!/bin/sh\necho found")
    tool.chmod(0o755)
    namespace, image, volumes = (
        os.environ.pop(f"GRIDFLOW_CLUSTER_KUBERNETES_{name}") for name in ("NAMESPACE", "IMAGE", "VOLUMES")
    )
    place = {"namespace": namespace, "image": image, "volumes": volumes}
    executor = KubernetesExecutor(**place, service_account="default")
    [result] = executor.run(statement="tool", job_path="/jobs/align.sh", job_condaenv=os.path.abspath("conda"))
    assert result.stdout == "found\n" and result.job_id.startswith("align-")
    data = executor.collect_benchmark_data(job_name="align", resource_usage_file="usage.json")
    assert data == json.loads(Path("usage.json").read_text()) and data["statements"] == ["tool"]
    assert executor.collect_benchmark_data(result.job_id, "usage.json") == data

    start = datetime(2024, 1, 1, tzinfo=UTC)
    end = start + timedelta(seconds=90)
    data = executor.collect_metric_data(process="align", start_time=start, end_time=end, time_data_file="time.json")
    assert data == json.loads(Path("time.json").read_text())
    assert (data["process"], data["duration_seconds"]) == ("align", 90)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
