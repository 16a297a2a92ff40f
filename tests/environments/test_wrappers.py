"""What every wrapper must keep, on the real tools."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gridflow.environments import conda_on_path
from gridflow.errors import ConfigError
from gridflow.model import Request
from gridflow.model.settings import Settings
from tests import testbed
from tests.environments.shell import bash, build, run_in, wrapped

AWKWARD = 'it\'s "$HOME" `id` $(id) \\n \\\\ * ~ !! {{a}} %s ; é\n\tsecond line'


def test_the_statement_runs_inside_with_its_quoting_and_exit_status(real):
    build(real)
    statement = f"printf '%s|' \"$INSIDE\" {shlex.quote(AWKWARD)}\ncat <<'END' >&2\n$literal\nEND\nexit 42 # comment"
    done = run_in(real, statement)
    assert (done.returncode, done.stdout) == (42, f"yes|{AWKWARD}|")
    assert "$literal\n" in done.stderr


@pytest.mark.parametrize("failing", ["false", "false | true", "true $NEVER_SET", "sh -c 'kill -9 $$'", "kill -9 $$"])
def test_strict_mode_survives(real, failing):
    done = run_in(real, f"echo before; {failing}; echo after")
    assert done.returncode != 0
    assert done.stdout == "before\n"


def test_pipe_errors_can_be_ignored(real):
    assert run_in(real, "false | true; echo after", pipefail=False).stdout == "after\n"


def test_a_statement_may_be_longer_than_an_argument_can_be(real):
    done = run_in(real, f"words='{'x' * 200_000}'; echo $INSIDE ${{#words}}; exit 3")
    assert (done.returncode, done.stdout) == (3, "yes 200000\n")


@pytest.mark.parametrize("name", ["a b's", 'a,b:"c" $d'])
def test_the_working_directory_and_scratch_space_are_writable(real, tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    monkeypatch.chdir(name)
    done = run_in(real, 'echo made > "$TMPDIR/file"; cp "$TMPDIR/file" out')
    assert done.returncode == 0, done.stderr
    assert Path("out").read_text() == "made\n"


@pytest.mark.parametrize(
    "spec",
    [
        {"conda": "no-such-name"},
        {"conda": "./no-such-folder"},
        {"mamba": "never-built.yaml"},
        {"pixi": "absent/pixi.toml"},
        {"venv": "absent"},
        {"venv": "never-built.txt"},
        {"modules": ["absent/1.0", "null"]},
        {"apptainer": "absent.sif"},
    ],
    ids=str,
)
def test_a_failed_activation_fails_the_job(spec, use_testbed):
    use_testbed("tools")
    done = run_in(spec, "echo ran")
    assert done.returncode != 0
    assert done.stdout == ""
    assert done.stderr


def test_a_venv_that_was_moved_fails_the_job():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "old"], check=True)
    os.rename("old", "new")
    done = run_in({"venv": "new"}, "echo ran")
    assert (done.returncode, done.stdout) == (1, "")
    assert "could not activate the venv" in done.stderr


def test_an_environment_that_users_built_is_found_by_the_name_in_its_file():
    shutil.which("micromamba") or testbed.missing("micromamba is not installed")
    subprocess.run(["micromamba", "create", "-qy", "--offline", "-n", "by-hand"], check=True)
    Path("qc.yaml").write_text("name: by-hand\ndependencies: []\n")
    Path("by-hand.yml").write_text("dependencies: []\n")
    for file in ("qc.yaml", "by-hand.yml"):
        done = run_in({"micromamba": file}, 'basename "$CONDA_PREFIX"')
        assert done.stdout == "by-hand\n"
        assert "has not been built" in done.stderr


@pytest.mark.parametrize(
    ("kind", "installed", "expected"),
    [
        ("conda", ["conda", "mamba"], "conda run --no-capture-output -n qc bash -c"),
        ("mamba", ["conda", "mamba", "micromamba"], "mamba run -n qc bash -c"),
        ("mamba", ["conda", "micromamba"], "micromamba run -n qc bash -c"),
        ("mamba", ["conda"], "conda run --no-capture-output -n qc bash -c"),
        ("singularity", ["singularity", "apptainer"], "apptainer exec --bind"),
        ("apptainer", ["singularity"], "singularity exec --bind"),
    ],
)
def test_the_node_picks_among_the_tools_that_it_has(program, monkeypatch, kind, installed, expected):
    for name in installed:
        path = program(name, f'echo {name} "$@"')
    monkeypatch.setenv("PATH", str(path.parent))
    assert run_in({kind: "qc"}, "true").stdout.startswith(expected)


def test_apptainer_binds_what_the_site_names(use_testbed, tmp_path_factory):
    use_testbed("tools")
    data = tmp_path_factory.mktemp("data")
    (data / "ref").write_text("ACGT\n")
    image = {"apptainer": str(testbed.FOLDER / "tools/busybox.sif")}
    done = run_in(image, "cat /mnt/ref; touch /mnt/new", settings=Settings(container_binds=(f"{data}:/mnt:ro",)))
    assert done.stdout == "ACGT\n"
    assert "Read-only" in done.stderr


def test_an_image_whose_shell_has_no_pipefail_says_so(program, monkeypatch):
    folder = program("apptainer", 'while [ "$1" != sh ]; do shift; done; exec "$@"').parent
    (folder / "sh").symlink_to(shutil.which("dash") or testbed.missing("dash is not installed"))
    has_pipefail = subprocess.run([folder / "sh", "-c", "set -o pipefail"], capture_output=True).returncode == 0
    monkeypatch.setenv("PATH", str(folder))
    done = run_in({"apptainer": "x.sif"}, "true | echo ran; false; echo after")
    assert (done.returncode, done.stdout) == (1, "ran\n")
    assert ("no pipefail" in done.stderr) != has_pipefail


def on_path(name, statement, **request):
    return conda_on_path(name).wrap(statement, Request(os.getcwd(), (), **request))


def test_job_condaenv_only_puts_the_programs_first(program, monkeypatch, tmp_path):
    (tmp_path / "root/envs/qc/bin").mkdir(parents=True)
    (tmp_path / "root/bin").mkdir()
    shutil.copy(program("anything", "exit 1"), "root/bin/conda")
    monkeypatch.setenv("CONDA_EXE", str(tmp_path / "root/bin/conda"))
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    for name in ("qc", "root/envs/qc"):
        done = bash(on_path(name, 'echo "${PATH%%:*}" "${CONDA_PREFIX-inactive}"'))
        assert done.stdout == f"{tmp_path}/root/envs/qc/bin inactive\n"
    command = on_path("qc", "echo ran")
    shutil.rmtree("root/envs/qc")
    assert "cannot see the conda environment" in bash(command).stderr


def test_job_condaenv_asks_the_manager_for_a_name():
    shutil.which("micromamba") or testbed.missing("micromamba is not installed")
    subprocess.run(["micromamba", "create", "-qy", "--offline", "-n", "listed"], check=True)
    assert "/envs/listed/bin:" in bash(on_path("listed", "echo $PATH")).stdout


@pytest.mark.parametrize("name", ["unknown", "un/known"])
def test_an_unknown_job_condaenv_is_an_oserror_as_in_cgat_core(name):
    with pytest.raises(OSError, match=name) as caught:
        on_path(name, "true")
    assert isinstance(caught.value, ConfigError)


def test_kubernetes_starts_the_container_itself():
    kubernetes = Settings(queue_manager="kubernetes")
    assert wrapped({"docker": "debian:12"}, "ls", settings=kubernetes) == "ls"
    assert wrapped({"singularity": "docker://debian:12"}, "ls", settings=kubernetes) == "ls"
    assert "docker run" in wrapped({"docker": "debian:12"}, "ls", settings=kubernetes, local=True)
    assert "-n in-the-image" in on_path("in-the-image", "ls", settings=kubernetes)
    with pytest.raises(ConfigError, match="Kubernetes cannot run"):
        wrapped({"singularity": "tools.sif"}, settings=kubernetes)
