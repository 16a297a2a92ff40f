"""cgat-core's loaded parameters, as gridflow sees them. Each test starts the real cgat-core in a process."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import dataclasses, json, sys
from cgatcore import pipeline as P
from gridflow.call import make_tasks

PARAMS = P.get_parameters(["pipeline.yml"])
P.initialize(sys.argv, caller=__file__)
make_tasks(["true"], {}, {}, "first")
%s
(task,) = make_tasks(["echo %%(pipeline_name)s"], {}, {}, "second")
json.dump(dataclasses.asdict(task.request), open("request.json", "w"))
"""


@pytest.fixture(autouse=True)
def no_chosen_scheduler(isolated, monkeypatch):
    monkeypatch.delenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER")


def request_with(*arguments, config="", code=""):
    Path("pipeline.yml").write_text(config)
    Path("script.py").write_text(SCRIPT % code)
    subprocess.run([sys.executable, "script.py", "make", "all", *arguments], check=True, stdout=subprocess.DEVNULL)
    request = json.loads(next(Path().rglob("request.json")).read_text())
    return request | request["settings"] | {"asked": request["resources"]}


def picked(request, *names):
    return [request[name] for name in names]


SITE_FACTS = ("queue", "parallel_environment", "queue_manager", "priority")


def test_of_the_built_in_values_only_memory_counts():
    request = request_with()
    assert picked(request, *SITE_FACTS, "tmpdir", "local") == [None, None, None, None, None, False]
    assert (request["asked"]["memory"], request["memory_resource"]) == (4096, ["mem_free"])


def test_built_in_values_rank_below_gridflows_files():
    Path("gridflow.yml").write_text("cluster: {queue: q, queue_manager: slurm, memory_default: 1G, memory_ulimit: on}")
    assert picked(request_with(), "queue", "queue_manager", "memory_default", "memory_ulimit") == [
        "q",
        "slurm",
        1024,
        True,
    ]


def test_a_file_may_choose_the_built_in_values():
    Path("gridflow.yml").write_text("cluster: {queue: q, queue_manager: slurm}")
    config = "cluster: {queue: all.q, parallel_environment: dedicated, queue_manager: sge, priority: -10}"
    assert picked(request_with(config=config), *SITE_FACTS) == ["all.q", "dedicated", "sge", -10]


def test_a_files_values_survive_cgat_cores_reading_and_its_command_line():
    config = """
cluster_queue: top
tmpdir: /scratch
cluster:
  queue_manager: slurm
  memory_default: 1.9G
  walltime: 12:00:00
  account: 0123
"""
    names = ("queue", "tmpdir", "queue_manager", "memory_default", "walltime", "account")
    assert picked(request_with(config=config), *names) == ["top", "/scratch", "slurm", 1946, 43200, "0123"]


def test_the_command_line_outranks_the_files(tmp_path):
    request = request_with(
        *["--local", "--cluster-queue=all.q", "--cluster-queue-manager", "sge", "--cluster-memory-default=unlimited"],
        *["--cluster-options=-R y", "--set=cluster_account=lab", "--work-dir=elsewhere"],
        config="cluster: {queue: q, queue_manager: slurm, memory_default: 1G, options: -V}",
    )
    names = ("local", "queue", "queue_manager", "memory_default", "options", "account", "directory")
    assert picked(request, *names) == [True, "all.q", "sge", None, ["-R", "y"], "lab", str(tmp_path / "elsewhere")]


def test_later_changes_count_but_a_leaked_job_option_does_not():
    code = """
PARAMS["cluster_account"] = "lab"
PARAMS["cluster"]["queue"] = "long"
PARAMS["job_threads"] = 3
P.run("true", job_options="-l leaked=1", dryrun=True)
"""
    asked = request_with(config="cluster: {options: -V}", code=code)["asked"]
    assert picked(asked, "account", "queue", "threads", "extra") == ["lab", "long", 3, ["-V"]]


def test_gridflow_does_not_import_cgat_core():
    code = "import sys, gridflow; gridflow.run('true', to_cluster=False); print('cgatcore' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
