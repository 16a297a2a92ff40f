import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import gridflow
from gridflow import executors
from gridflow.executors import BaseExecutor, KubernetesExecutor, LocalExecutor, SlurmExecutor, get_executor
from tests.manual import examples

SITES = ["local", "slurm", "sge", "sge-drmaa", "torque", "pbspro", "lsf", "htcondor", "kubernetes"]


@pytest.mark.parametrize("site", SITES, indirect=True)
def test_a_class_pins_its_path_whatever_the_settings_say(site, monkeypatch):
    assert type(get_executor({})) is getattr(executors, site.executor)
    monkeypatch.setenv("GRIDFLOW_CLUSTER_DRMAA", "never" if site == "sge-drmaa" else "auto")
    if site != "sge-drmaa":
        monkeypatch.setenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER", "slurm" if site == "local" else "local")
    statements = ["# a comment\nprintf '%s%%' \"$OMP_NUM_THREADS\"", "echo why >&2; exit 3"]
    with (
        getattr(executors, site.executor)(job_threads=2) as executor,
        pytest.raises(RuntimeError, match="why") as caught,
    ):
        executor.run(statements)
    assert caught.value.results[0].stdout == "2%"
    assert [result.executor for result in caught.value.results] == [site.executor] * 2
    assert [figures["exit_status"] for figures in executor.collect_metric_data()] == [0, 3]


@pytest.mark.parametrize("site", ["sge-drmaa"], indirect=True)
def test_selection_prefers_drmaa_and_runs_with_the_options(site):
    executor = get_executor({"cluster_drmaa": "auto", "job_threads": 2})
    (result,) = executor.run(["echo $NSLOTS"])
    assert (type(executor).__name__, result.executor, result.stdout) == ("GridExecutor", "GridExecutor", "2\n")


@pytest.mark.parametrize("options", [{"to_cluster": False}, {"without_cluster": True}, {"testing": True}])
def test_the_switches_for_this_machine_outrank_the_scheduler(options):
    assert type(gridflow.get_executor({"cluster_queue_manager": "slurm", **options})) is LocalExecutor
    assert SlurmExecutor(**options).run(["true"])[0].executor == "LocalExecutor"


def test_only_a_chosen_executor_falls_back(monkeypatch):
    monkeypatch.setenv("PATH", os.getcwd())
    with pytest.raises(gridflow.ConfigError, match="sbatch"):
        SlurmExecutor().run(["true"])
    fallback = get_executor({"cluster_queue_manager": "slurm"})
    assert type(fallback) is LocalExecutor
    with pytest.raises(gridflow.ConfigError):
        fallback.run(["true"], job_threads=100_000)


def test_drmaa_is_not_replaced_by_this_machine():
    with pytest.raises(gridflow.ConfigError, match="has no DRMAA"):
        executors.GridExecutor().run(["touch ran"])
    assert not Path("ran").exists()


def test_a_mistyped_scheduler_is_an_error():
    with pytest.raises(gridflow.ConfigError, match="did you mean 'slurm'"):
        get_executor({"cluster_queue_manager": "slrum"})


def test_a_scheduler_without_a_class_gets_one(mocker):
    backend = mocker.Mock(executor="FluxExecutor")
    backend.name = "flux"
    mocker.patch("gridflow.backends.selection.choose", return_value=backend)
    executor = get_executor()
    assert type(executor).__name__ == "FluxExecutor" and isinstance(executor, BaseExecutor)
    assert type(get_executor()) is type(executor)


def test_benchmark_data_is_measured():
    executor = LocalExecutor(job_name="nap")
    assert executor.run([]) == [] and executor.collect_benchmark_data(["sleep 0.2"])["total_t"] is None
    nap, _ = executor.run(["sleep 0.2", "true"])
    data = executor.collect_benchmark_data(["sleep 0.2"])
    assert (data["task"], data["total_t"]) == ("nap", nap.end_time - nap.start_time)
    assert [figures["wall_t"] for figures in data["resource_usage"]] == [nap.wall_t]


def test_the_base_class_leaves_two_methods_to_its_subclasses():
    executor = BaseExecutor(colour="red")
    assert executor.config == {"colour": "red"}
    with pytest.raises(NotImplementedError):
        executor.run(["true"])
    with pytest.raises(NotImplementedError):
        executor.collect_metric_data()


def test_each_script_has_its_own_file_and_is_strict():
    statements = [*(f"echo {number}" for number in range(8)), "false | true"]
    with BaseExecutor(job_script_dir="new/scripts") as executor, ThreadPoolExecutor(4) as pool:
        Path("new/scripts").mkdir(parents=True)
        Path("new/scripts/mine").touch()
        given, paths = zip(*pool.map(executor.build_job_script, statements), strict=True)
        runs = [subprocess.run([path], capture_output=True, text=True) for path in paths]
    assert list(given) == statements
    assert [(run.returncode, run.stdout) for run in runs] == [*((0, f"{number}\n") for number in range(8)), (1, "")]
    assert os.listdir("new/scripts") == ["mine"]


def test_scripts_are_kept_after_an_error():
    with pytest.raises(KeyError), BaseExecutor(job_script_dir="scripts") as executor:
        _, path = executor.build_job_script("true")
        raise KeyError
    assert os.path.exists(path)


@pytest.mark.parametrize("site", ["kubernetes"], indirect=True)
def test_kubernetes_takes_a_statement_a_path_and_an_environment(site, monkeypatch):
    tool = Path("env/bin/tool")
    tool.parent.mkdir(parents=True)
    tool.write_text("#!/bin/sh\necho from the environment")
    tool.chmod(0o755)
    namespace = os.environ["GRIDFLOW_CLUSTER_KUBERNETES_NAMESPACE"]
    monkeypatch.setenv("GRIDFLOW_CLUSTER_KUBERNETES_NAMESPACE", "not-this-one")
    executor = KubernetesExecutor(namespace=namespace)
    (result,) = executor.run("tool", "/jobs/Align_1.sh", os.path.abspath("env"))
    assert result.stdout == "from the environment\n" and result.job_id.startswith("align-1-")
    for name in (result.job_id, "Align_1"):
        data = executor.collect_benchmark_data(name, "usage.json")
        assert data == json.loads(Path("usage.json").read_text())
        assert data["resource_usage"][0]["cpu_t"] == result.cpu_t is not None
    with pytest.raises(ValueError, match="no job named"):
        executor.collect_benchmark_data(job_name="other")


def test_kubernetes_saves_timing_data():
    start = datetime(2024, 1, 1, tzinfo=UTC)
    KubernetesExecutor().collect_metric_data("align", start, start + timedelta(seconds=90), "time.json")
    assert json.loads(Path("time.json").read_text()) == {
        "process": "align",
        "start_time": "2024-01-01T00:00:00+00:00",
        "end_time": "2024-01-01T00:01:30+00:00",
        "duration_seconds": 90,
    }


def test_the_classes_import_without_the_kubernetes_package():
    code = "import sys; sys.modules['kubernetes'] = None; from gridflow.executors import *; print(KubernetesExecutor)"
    assert "KubernetesExecutor" in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize("site", ["kubernetes"], indirect=True)
def test_the_examples_print_what_the_docs_say(site, monkeypatch):
    Path("gridflow.yml").write_text(examples("docs/kubernetes.md", "yaml")[0])
    for name in ("QUEUE_MANAGER", "KUBERNETES_IMAGE", "KUBERNETES_VOLUMES"):
        monkeypatch.delenv(f"GRIDFLOW_CLUSTER_{name}")
    programs = examples("docs/kubernetes.md", "python")
    assert programs
    for example in programs:
        assert subprocess.check_output([sys.executable, "-c", example], text=True) == example.rpartition("  # ")[2]
