"""How schedulers are found, and what a broken plug-in does."""

import configparser
import json
import os
import subprocess
import sys
import zipfile

import pytest

import gridflow
from gridflow.backends import selection
from gridflow.backends.batch.drmaa import library
from gridflow.config import load_settings
from gridflow.errors import ConfigError
from gridflow.model.settings import Settings
from gridflow.schedulers import load, registry
from tests import plugin
from tests.manual import ROOT

SOUND = """
import re
from gridflow.schedulers import Scheduler

class Plugin(Scheduler):
    name, title, executor, submit_command = "{name}", "{name}", "PluginExecutor", "{name}-add"
    job_id_expression, job_variables = "$JOB", re.compile("JOB")
    options = submit = statuses = find = cancel = lambda *arguments: None
"""


@pytest.fixture
def declare(tmp_path, monkeypatch, write):
    """Leaves a plug-in as an installer would. The code follows a sound class, `Plugin`."""

    def declare(name, code="", package=None):
        # Modules stay imported, so each has a name of its own.
        module, package = f"plugin_{os.urandom(4).hex()}", package or f"gridflow-{name}"
        folder = tmp_path / module
        about = folder / f"{package.replace('-', '_')}-1.0.dist-info"
        write(folder / f"{module}.py", SOUND.format(name=name) + code)
        write(about / "METADATA", f"Name: {package}\nVersion: 1.0\n")
        write(about / "entry_points.txt", f"[gridflow.schedulers]\n{name} = {module}:Plugin\n")
        plugin.activate(folder, monkeypatch)
        return folder

    return declare


@pytest.fixture
def bare(commands, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(library, "_FOLDERS", ())
    commands.hide_the_rest()
    return commands


def test_setup_cfg_declares_the_modules_in_the_folder():
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    declared = setup["options.entry_points"][registry.GROUP].strip().splitlines()
    assert declared == [f"{name} = gridflow.schedulers.{name}:SCHEDULER" for name in registry.BUILT_IN]
    assert [load(name).name for name in registry.BUILT_IN] == list(registry.BUILT_IN)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import no_such_client", "ModuleNotFoundError: No module named 'no_such_client'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("del Plugin", "AttributeError"),
        ("Plugin = Plugin()", "is not a subclass of gridflow.schedulers.Scheduler"),
        ("class Plugin(Scheduler): name = 'bad'", "it lacks title, executor, .* cancel, find"),
        ("Plugin.__init__ = lambda self: 1 / 0", "ZeroDivisionError"),
        ("Plugin.name = 'other'", "its class has the name 'other'"),
        ("Plugin.aliases = 'worse'", "tuple of its aliases"),
        ("Plugin.aliases = ('pbs',)", "gridflow itself uses its alias 'pbs'"),
        ("Plugin.detection_rank = None", "detection_rank"),
        ("Plugin.job_variables = 'JOB'", "job_variables must come from re.compile"),
        ("Plugin.index_variable = 'INDEX'", "index_variable without element_id"),
    ],
)
def test_a_broken_plugin_fails_only_those_who_ask_for_it(bare, declare, code, words):
    declare("bad", code)
    declare("good")
    for command in ("bad-add", "good-add"):
        bare.add(command, "true")

    with pytest.raises(ConfigError, match=f"'bad' from gridflow-bad 1.0 cannot be used: .*{words}"):
        gridflow.run("true", cluster_queue_manager="bad")
    assert selection.detect(Settings())[0] == "good"
    assert [scheduler.name for scheduler in registry.named("pbs")] == ["torque", "pbspro"]


def test_the_fall_back_says_that_a_plugin_is_broken(bare, declare):
    declare("bad", "import no_such_client")
    name, why = selection.detect(Settings())
    assert name is None and "no_such_client" in why


def test_a_check_that_raises_hides_no_other_plugin_and_moves_no_work_here(bare, declare):
    declare("bad", "Plugin.recognises = lambda self, ask: 1 / 0")
    declare("good")
    bare.add("bad-add", "true")
    with pytest.raises(ConfigError, match=r"bad-add is on PATH.*ZeroDivisionError"):
        selection.detect(Settings())
    bare.add("good-add", "true")
    assert selection.detect(Settings())[0] == "good"


def test_a_plugin_can_own_a_qsub_that_no_built_in_knows(bare, declare):
    declare("mine", "Plugin.submit_command = 'qsub'")
    bare.add("qsub", "true")
    bare.add("qstat", "echo Mine 1.0")
    assert selection.detect(Settings())[0] == "mine"


def test_two_packages_cannot_share_a_name_but_a_package_can_hide_its_own_copy(declare):
    declare("twice", "Plugin.title = 'old'", "one")
    declare("twice", "Plugin.title = 'new'", "one")
    assert load("twice").title == "new"
    declare("twice", package="two")
    with pytest.raises(ConfigError, match=r"from two 1\.0 and one 1\.0 .* more than one package"):
        load("twice")


def test_a_built_in_name_stays_gridflows_and_doctor_says_so(declare, cli):
    for name in ("slurm", "pbs", "local", "good"):
        declare(name)
    assert (load("slurm").title, registry.named("pbs")[0].title) == ("Slurm", "Torque")
    assert [scheduler.name for scheduler in registry.plugins()] == ["good"]
    findings = [one for one in json.loads(cli("doctor", "--json").stdout)["findings"] if one["topic"] == "plug-in"]
    assert [one["text"] for one in findings if one["level"] == "ok"] == ["good, from gridflow-good 1.0"]
    assert sum("gridflow itself uses that name" in one["text"] for one in findings) == 3


def test_a_damaged_package_hides_no_plugin(declare, write):
    write(declare("good") / "other-1.0.dist-info/entry_points.txt", "[console_scripts]\nnonsense\n")
    assert load("good").name == "good"


def test_a_plugin_in_an_archive_is_found(declare, monkeypatch, tmp_path):
    folder = declare("zipped")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(folder))
    monkeypatch.setattr(sys, "path", [str(tmp_path / "all.zip"), *sys.path[1:]])
    assert load("zipped").name == "zipped"


def test_an_unknown_name_is_refused_where_it_is_written(declare, monkeypatch):
    declare("good")
    monkeypatch.setenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER", "godo")
    with pytest.raises(ConfigError, match=r"in \$GRIDFLOW_CLUSTER_QUEUE_MANAGER: use one of .* did you mean 'good'"):
        load_settings()


def loaded_by(code, manager):
    code = f"import sys, gridflow\n{code}\nprint(*sys.modules)"
    variables = os.environ | {"GRIDFLOW_CLUSTER_QUEUE_MANAGER": manager, "GRIDFLOW_CLUSTER_DRMAA": "never"}
    return set(subprocess.check_output([sys.executable, "-c", code], env=variables, text=True).split())


def test_a_local_run_loads_nothing_of_the_schedulers(declare):
    declare("good")
    unwanted = {
        "importlib.metadata",
        "gridflow.backends.batch",
        *(f"gridflow.schedulers.{n}" for n in registry.BUILT_IN),
    }
    assert not unwanted & loaded_by("gridflow.run('true')", "local")


@pytest.mark.parametrize("manager", ["slurm", "pbs", ""])
def test_a_built_in_scheduler_looks_for_no_plugin(bare, declare, manager):
    declare("good")
    bare.add("sbatch", "true")
    assert "importlib.metadata" not in loaded_by("gridflow.get_executor()", manager)


def test_detection_without_plugins_does_not_import_metadata(bare):
    if registry.plugins():
        pytest.skip("a plug-in is installed")
    assert "importlib.metadata" not in loaded_by("gridflow.get_executor()", "")


@pytest.mark.parametrize("name", registry.BUILT_IN)
def test_adoption_sees_a_users_variable_that_looks_like_a_schedulers(name):
    """On a login node, PBS_MOLARITY is about a buffer."""
    prefixes = load(name).job_variable_prefixes
    assert not [
        word for word in ("PBS_MOLARITY", "SGE_LIBRARY", "LSB_WIDTH", "SLURM_TASKS") if word.startswith(prefixes)
    ]
