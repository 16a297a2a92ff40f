"""Every branch of the choice of a backend."""

import logging
import multiprocessing
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from gridflow.backends import selection
from gridflow.backends.batch.drmaa import library
from gridflow.errors import ConfigError
from gridflow.model.settings import Settings
from gridflow.schedulers import load, sge
from tests.backends.helpers import drmaa_children, request

QSTAT = {
    "sge": "echo 'SGE 8.1.9'; echo 'usage: qstat [options]'",
    "torque": "echo 'Version: 6.1.3' >&2",
    "pbspro": "echo 'pbs_version = 23.06.06'",
}


@pytest.fixture
def bare(commands, monkeypatch):
    """A host with no scheduler, no DRMAA library and no settings."""
    monkeypatch.delenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(library, "_FOLDERS", ())
    commands.hide_the_rest()
    return commands


def chosen(**settings):
    return selection.choose(request(**settings))


def test_a_local_request_ignores_the_scheduler(bare):
    bare.add("sbatch", "exit 1")
    assert selection.choose(replace(request(drmaa="require"), local=True)).executor == "LocalExecutor"
    assert chosen(queue_manager="local", fallback="error").executor == "LocalExecutor"


@pytest.mark.parametrize("named", [None, "sge"])
def test_without_a_scheduler_there_is_one_warning(bare, caplog, named):
    settings = {"queue_manager": named} if named else {}
    assert chosen(**settings) is chosen(**settings, poll_interval=9)
    assert chosen(**settings).executor == "LocalExecutor"
    [warning] = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert "qsub" in warning


@pytest.mark.parametrize("setting", [{"fallback": "error"}, {"drmaa": "require"}])
def test_the_fall_back_can_be_forbidden(bare, setting):
    with pytest.raises(ConfigError, match=f"(?=.*cluster_{next(iter(setting))})(?=.*no sbatch on PATH)"):
        chosen(queue_manager="slurm", **setting)


@pytest.mark.parametrize("name", QSTAT)
def test_each_qsub_is_told_apart(bare, name):
    bare.add("qsub", "exit 1")
    bare.add("qstat", QSTAT[name])
    assert selection.detect(Settings())[0] == chosen().name == name
    if name != "sge":
        assert chosen(queue_manager="pbs").name == name


def test_sbatch_goes_before_its_imitation_of_qsub(bare):
    for name in ("qsub", "qstat", "sbatch"):
        bare.add(name, QSTAT["torque"])
    assert chosen().executor == "SlurmExecutor"
    assert chosen(queue_manager="torque").executor == "TorqueExecutor"


@pytest.mark.parametrize("qstat", ["exit 1", "sleep 300"])
def test_a_silent_scheduler_is_not_taken_for_none(bare, qstat):
    bare.add("qsub", "exit 1")
    bare.add("qstat", qstat)
    with pytest.raises(ConfigError, match=r"qsub is on PATH.*set cluster_queue_manager"):
        chosen(command_timeout=0.2)
    assert chosen(queue_manager="sge").executor == "SGEExecutor"


@pytest.mark.parametrize("site", ["sge"], indirect=True)
def test_grid_engine_is_recognised_without_its_cell(site, commands, monkeypatch):
    commands.add("qsub", "exit 1")
    commands.add("qstat", 'real "$@"')
    commands.hide_the_rest()
    assert selection.detect(Settings())[0] == "sge"
    monkeypatch.setenv("SGE_ROOT", os.devnull)
    assert selection.detect(Settings())[0] == "sge"


def test_kubernetes_is_only_chosen_by_name(bare):
    assert chosen(queue_manager="kubernetes").executor == "KubernetesExecutor"


def test_equal_circumstances_give_the_same_backend(bare, monkeypatch):
    bare.add("sbatch", "exit 1")
    first = chosen()
    monkeypatch.setenv("UNRELATED", "1")
    assert chosen(queue="other") is first
    assert chosen(poll_interval=9) is not first


def test_a_forked_process_has_backends_of_its_own(bare):
    first = chosen(queue_manager="local")
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(chosen(queue_manager="local") is first)
    )
    worker.start()
    worker.join()
    assert worker.exitcode == 0


def test_a_named_backend_never_falls_back(bare):
    assert selection.backend_named("slurm", Settings(drmaa="require"), os.getcwd()).executor == "SlurmExecutor"
    with pytest.raises(ConfigError, match="did you mean 'slurm'"):
        selection.backend_named("slrum", Settings(), os.getcwd())


def test_a_library_that_does_not_load(bare, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    bare.add("sbatch", "exit 1")
    Path("libdrmaa.so").write_text("not a library")
    monkeypatch.setenv("DRMAA_LIBRARY_PATH", "./libdrmaa.so")
    assert chosen().executor == "SlurmExecutor"
    assert "libdrmaa.so does not load" in caplog.text
    with pytest.raises(ConfigError, match="does not load"):
        chosen(drmaa="require")
    assert drmaa_children() == []


@pytest.mark.parametrize("site", ["sge"], indirect=True)
def test_drmaa_is_preferred_unless_forbidden(site):
    assert chosen(drmaa="never").executor == "SGEExecutor"
    assert drmaa_children() == []
    assert chosen(drmaa="auto").executor == "GridExecutor"
    assert selection.drmaa_status("sge", Settings()) == (True, os.environ["DRMAA_LIBRARY_PATH"])


@pytest.mark.parametrize("site", ["sge"], indirect=True)
def test_the_library_must_be_the_chosen_schedulers(site, monkeypatch):
    monkeypatch.delenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER")
    assert shutil.which("sbatch")
    assert chosen(drmaa="auto").executor == "SlurmExecutor"
    assert drmaa_children() == []
    with pytest.raises(ConfigError, match=r"is for SGE .*, not Slurm"):
        chosen(drmaa="require")


@pytest.mark.parametrize("site", ["sge"], indirect=True)
def test_debians_library_is_found_and_names_the_scheduler(site, commands, monkeypatch):
    for name in ("DRMAA_LIBRARY_PATH", "GRIDFLOW_CLUSTER_QUEUE_MANAGER"):
        monkeypatch.delenv(name)
    commands.hide_the_rest()
    backend = chosen(drmaa="auto")
    assert (backend.name, backend.executor) == ("sge", "GridExecutor")


def test_debians_defaults_stand_in_for_sge_root(monkeypatch):
    Path("defaults").write_text('# SGE_ROOT=/a\nSGE_ROOT="/opt/sge"\nSGE_CELL=lab\nSGE_ARCH=`arch`\n')
    monkeypatch.setattr(sge, "_DEBIAN_DEFAULTS", "defaults")
    variables = library.environment("lib.so", [load("sge")], {"SECRET": "x"})
    assert {name: variables.get(name) for name in ("SGE_ROOT", "SGE_CELL", "SGE_ARCH", "SECRET")} == {
        "SGE_ROOT": "/opt/sge",
        "SGE_CELL": "lab",
        "SGE_ARCH": None,
        "SECRET": None,
    }
    assert "SGE_CELL" not in library.environment("lib.so", [load("sge")], {"SGE_ROOT": "/mine"})
