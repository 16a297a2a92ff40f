"""cgat-core's options that have no effect."""

import sys
from types import ModuleType

import pytest

from gridflow.call import cgat_options, make_tasks

pytestmark = pytest.mark.usefixtures("fresh_config")

OPTIONS = {
    "job_array": (1, 9, 1),
    "job_script_dir": "scripts",
    "shell_logfile": "shell.log",
    "monitor_interval_queued": 5,
    "monitor_interval_running": 5,
    "cluster_num_jobs": 7,
    "container_runtime": "docker",
    "image": "debian:12",
    "volumes": ["/data:/data"],
    "env_vars": {"SAMPLE": "a"},
}


@pytest.fixture(autouse=True)
def nothing_said_yet(monkeypatch):
    monkeypatch.setattr(cgat_options, "_has_warned", bytearray(len(cgat_options.ADVICE)))
    monkeypatch.setattr(cgat_options, "_placeholders", set())
    monkeypatch.setitem(sys.modules, "cgatcore.pipeline", sys.modules.get("cgatcore.pipeline") or ModuleType("loaded"))


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("is_keyword", [False, True])
def test_one_warning(name, is_keyword, caplog):
    given = {name: OPTIONS[name]}
    for caller in ("pipeline.first", "pipeline.second"):
        make_tasks(["true"], *(({}, given) if is_keyword else (given, {})), caller)

    (message,) = caplog.messages
    assert f"pipeline.first: cgat-core's option {name} has no effect" in message


def test_data_and_defaults_draw_none(caplog, write):
    write("pipeline.yml", "image: logo.nii\ncluster: {num_jobs: 100}")
    for statement in ("convert %(image)s", "true"):
        make_tasks([statement], {"image": "a.nii"}, {}, "placeholder")
    make_tasks(["convert %(image)s"], {}, {"image": "a.nii"}, "keyword")
    make_tasks(["convert a.nii"], {"image": "a.nii"}, {}, "formatted")
    make_tasks(["true"], {"image": "plot.png"}, {}, "a picture")
    make_tasks(["true"], {"image": object(), "volumes": [0.5, 2.0]}, {}, "other types")
    make_tasks(["true"], {"shell_logfile": None, "env_vars": {}}, {"job_array": None}, "defaults")

    assert not caplog.text


def test_without_cgat_core_only_a_keyword_draws_one(caplog, monkeypatch):
    monkeypatch.delitem(sys.modules, "cgatcore.pipeline")
    make_tasks(["true"], OPTIONS, {}, "program.step")
    assert not caplog.text

    make_tasks(["true"], {}, {"image": "debian:12"}, "program.step")
    (message,) = caplog.messages
    assert "job_environment" in message
