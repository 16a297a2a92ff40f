import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from gridflow.environments import parse_environment
from gridflow.errors import ConfigError
from gridflow.model.resources import Resources
from tests.environments.shell import identity, wrapped

EVERY_KIND = [
    {"conda": "qc"},
    {"conda": "e.yaml"},
    {"pixi": "pixi.toml"},
    {"venv": "venv"},
    {"venv": "requirements.txt"},
    {"modules": ["a", "b"]},
    {"singularity": "docker://debian:12"},
    {"docker": "debian:12"},
]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"singularity": "x.sif", "modules": ["a"]}, "singularity and modules are declared together"),
        ({"Conda": "x"}, "did you mean 'conda'"),
        ({"module": "x"}, "did you mean 'modules'"),
        ("envs/qc.yaml", "a mapping with one key"),
        ({"conda": ["a", "b"]}, "one name or path"),
        ({"conda": True}, "one name or path"),
        ({"venv": "a\nb"}, "one line"),
        ({"docker": "--privileged"}, "not an option"),
        ({"docker": "debian:12 sh"}, "the name of an image"),
        ({"modules": ["a --force"]}, "not an option"),
        ({"pixi": "default"}, "path of the manifest"),
    ],
)
def test_a_bad_declaration_says_what_to_write(spec, message):
    with pytest.raises(ConfigError, match=message):
        parse_environment(spec, ".")


def test_blank_entries_declare_nothing():
    assert parse_environment({}, ".") is None
    assert parse_environment({"conda": "", "modules": [], "venv": None}, ".") is None
    assert parse_environment({"conda": "qc", "modules": []}, ".") == parse_environment({"conda": "qc"}, ".")


def test_modules_may_be_one_text():
    assert wrapped({"modules": "a/1, b c"}) == wrapped({"modules": ["a/1", "b", "c"]})


def test_broken_yaml_is_named():
    Path("e.yaml").write_text("name: [")
    with pytest.raises(ConfigError, match=r"e\.yaml is not valid YAML"):
        parse_environment({"conda": "e.yaml"}, ".")


def test_the_name_is_read_from_a_file_saved_on_windows():
    Path("e.yaml").write_bytes("name: qc\r\ndependencies: []\r\n".encode("utf-8-sig"))
    assert "the environment named qc" in wrapped({"conda": "e.yaml"})


def test_paths_are_taken_from_the_base(tmp_path):
    for spec, path in [
        ({"conda": "envs/e.yaml"}, "envs/e.yaml"),
        ({"conda": "envs/e"}, "envs/e"),
        ({"pixi": "pixi.toml"}, "pixi.toml"),
        ({"venv": Path("venv")}, "venv/bin/activate"),
        ({"apptainer": "x.sif"}, "x.sif"),
    ]:
        assert parse_environment(spec, "project").missing_files() == [f"{tmp_path}/project/{path}"]
    assert parse_environment({"conda": "name"}, ".").missing_files() == []
    assert parse_environment({"apptainer": "docker://debian"}, ".").missing_files() == []


@pytest.mark.parametrize("spec", EVERY_KIND, ids=str)
def test_an_environment_is_a_value(spec):
    environment = parse_environment(spec, ".")
    assert len({environment, parse_environment(spec, "."), pickle.loads(pickle.dumps(environment))}) == 1
    assert environment.image == ("debian:12" if "debian" in str(spec) else None)


def test_a_later_process_wraps_in_the_same_words():
    Path("e.yaml").write_text("name: qc\n")
    code = (
        f"from tests.environments.shell import wrapped; print([wrapped(s, paths=['/a', '/b']) for s in {EVERY_KIND}])"
    )
    variables = {"PATH": "/nowhere", "PYTHONPATH": str(Path(__file__).parents[2]), "HOME": os.environ["HOME"]}
    later = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True, check=True)
    assert later.stdout == f"{[wrapped(spec, paths=['/a', '/b']) for spec in EVERY_KIND]}\n"


@pytest.mark.parametrize("spec", EVERY_KIND, ids=str)
def test_a_larger_request_is_the_same_task(spec):
    assert identity(spec, resources=Resources(threads=4, memory=8192)) == identity(spec)


@pytest.mark.parametrize(
    ("spec", "changed"),
    [
        ({"conda": "e.yaml"}, "e.yaml"),
        ({"conda": "e.yaml"}, "requirements.txt"),
        ({"pixi": "pixi.toml"}, "pixi.toml"),
        ({"venv": "requirements.txt"}, "requirements.txt"),
        ({"apptainer": "x.sif"}, "x.sif"),
    ],
)
def test_the_task_changes_with_the_file(spec, changed):
    Path("e.yaml").write_text("dependencies:\n  - pip:\n    - -r requirements.txt\n")
    for name in ("pixi.toml", "requirements.txt", "x.sif"):
        Path(name).write_text("# one\n")
    before = identity(spec)
    with open(changed, "a") as file:
        file.write("# two\n")
    assert identity(spec) != before
