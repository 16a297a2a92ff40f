"""What every wrapper must keep, on the real tools."""

import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from gridflow.environments import Files, conda_on_path
from gridflow.errors import ConfigError
from gridflow.model import Request
from gridflow.model.settings import Settings
from tests import testbed
from tests.environments.conftest import KINDS
from tests.environments.shell import bash, build, run_in, started, wrapped
from tests.testbed import until

# The managers differ only in how they are asked, so one of them stands for all where that does not matter.
each_way = pytest.mark.parametrize("real", ["micromamba", "venv", "modules", "apptainer", "docker"], indirect=True)

AWKWARD = 'it\'s "$HOME" `id` $(id) \\n \\\\ * ~ !! {{a}} %s ; é\n\tsecond line'


def test_the_statement_runs_inside_with_its_quoting_and_exit_status(real):
    build(real)
    statement = f"printf '%s|' \"$INSIDE\" {shlex.quote(AWKWARD)}\ncat <<'END' >&2\n$literal\nEND\nexit 42 # comment"
    done = run_in(real, statement)
    assert (done.returncode, done.stdout) == (42, f"yes|{AWKWARD}|")
    assert [line for line in done.stderr.splitlines() if not line.startswith(("INFO:", "WARNING:"))] == ["$literal"]


def test_logs_stream_byte_for_byte_and_a_signal_reaches_the_statement(real):
    statement = r"trap 'exit 7' TERM; printf 'a\r\377'; printf 'b\r\376' >&2; while :; do sleep 0.05 || :; done"
    with (
        open("out", "w") as out,
        open("err", "w") as err,
        started(wrapped(real, statement), stdout=out, stderr=err) as shell,
    ):
        until(lambda: Path("err").read_bytes().endswith(b"b\r\376"))
        assert Path("out").read_bytes() == b"a\r\377"
        shell.send_signal(signal.SIGTERM)
        assert shell.wait(timeout=120) == 7


@pytest.mark.parametrize("real", KINDS, indirect=True)
def test_the_callers_names_are_the_callers(real, monkeypatch):
    names = ("script", "image", "container", "name", "init", "activation")
    for name in names[::2]:
        monkeypatch.setenv(name, "mine")
    shown = " ".join(f"${{{name}-none}}" for name in names)
    done = run_in(real, f"echo {shown} $# {'#' * 40_000}\nset | cut -c 1-40 | grep '^gridflow_' || true")
    assert done.stdout == "mine none mine none mine none 0\n"


@pytest.mark.parametrize("real", ["micromamba", "pixi", "venv", "modules"], indirect=True)
def test_an_error_has_the_statements_own_line_number(real):
    assert "line 2: no-such-program" in run_in(real, "true\nno-such-program").stderr


@each_way
@pytest.mark.parametrize("failing", ["false", "false | true", "true $NEVER_SET", "sh -c 'kill -9 $$'", "kill -9 $$"])
def test_strict_mode_survives(real, failing):
    done = run_in(real, f"echo before; {failing}; echo after")
    assert done.returncode != 0
    assert done.stdout == "before\n"


@each_way
def test_pipe_errors_can_be_ignored(real):
    assert run_in(real, "false | true; echo after", pipefail=False).stdout == "after\n"


@each_way
def test_a_statement_may_be_longer_than_an_argument_can_be(real):
    done = run_in(real, f"words='{'x' * 200_000}'; echo $INSIDE ${{#words}}; exit 3")
    assert (done.returncode, done.stdout) == (3, "yes 200000\n")


@each_way
@pytest.mark.parametrize("name", ["a b's", 'a,b:"c" $d'])
def test_the_working_directory_and_scratch_space_are_writable(real, tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    monkeypatch.chdir(name)
    done = run_in(real, 'echo made > "$TMPDIR/file"; cp "$TMPDIR/file" out')
    assert done.returncode == 0, done.stderr
    assert Path("out").read_text() == "made\n"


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
        ("conda", ["conda", "mamba"], "conda shell.posix activate qc"),
        ("mamba", ["conda", "mamba", "micromamba"], "mamba shell activate --shell bash -n qc"),
        ("mamba", ["conda", "micromamba"], "micromamba shell activate --shell bash -n qc"),
        ("mamba", ["conda"], "conda shell.posix activate qc"),
        ("singularity", ["singularity", "apptainer"], "apptainer exec --bind"),
        ("apptainer", ["singularity"], "singularity exec --bind"),
    ],
)
def test_the_node_picks_among_the_tools_that_it_has(program, monkeypatch, kind, installed, expected):
    for name in installed:
        path = program(name, f'echo {name} "$@" > asked')
    monkeypatch.setenv("PATH", str(path.parent))
    run_in({kind: "qc"}, "true")
    assert Path("asked").read_text().startswith(expected)


def test_an_image_whose_shell_has_no_pipefail_says_so(program, monkeypatch):
    folder = program("apptainer", 'while [ "$1" != sh ]; do shift; done; exec "$@"').parent
    (folder / "sh").symlink_to(shutil.which("dash") or testbed.missing("dash is not installed"))
    has_pipefail = subprocess.run([folder / "sh", "-c", "set -o pipefail"], capture_output=True).returncode == 0
    monkeypatch.setenv("PATH", str(folder))
    done = run_in({"apptainer": "x.sif"}, "true | echo ran; false; echo after")
    assert (done.returncode, done.stdout) == (1, "ran\n")
    assert ("no pipefail" in done.stderr) != has_pipefail


def on_path(name, statement, **request):
    return conda_on_path(name).wrap(statement, Request(os.getcwd(), (), **request), Files())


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
    os.rmdir("root/envs/qc/bin")
    assert "it is no conda environment" in bash(command).stderr
    os.rmdir("root/envs/qc")
    assert "cannot see the conda environment" in bash(command).stderr


def test_job_condaenv_in_a_folder_that_the_path_cannot_hold():
    os.makedirs("a:b/bin")
    with pytest.raises(ConfigError, match="colon"):
        on_path("./a:b", "true")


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
    assert "=in-the-image" in on_path("in-the-image", "ls", settings=kubernetes)
    with pytest.raises(ConfigError, match="Kubernetes cannot run"):
        wrapped({"singularity": "tools.sif"}, settings=kubernetes)
