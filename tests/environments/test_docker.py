"""No Docker engine is needed or used: a stand-in records the command line and runs the container's command."""

import os
from pathlib import Path

import pytest

from gridflow.errors import ConfigError
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from tests.environments.shell import run_in

IMAGE = {"docker": "lab/tools:1"}


def options(arguments, flag):
    return [arguments[index + 1] for index, word in enumerate(arguments) if word == flag]


def test_the_container_runs_as_the_user_in_the_working_directory(docker, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    done = run_in(IMAGE, "echo \"it's\" '$HOME'; (exit 7) | true; echo after")
    assert (done.returncode, done.stdout) == (7, "it's $HOME\n")
    arguments = docker("run")
    assert arguments[:6] == ["--rm", "--user", f"{os.getuid()}:{os.getgid()}", "-v", f"{tmp_path}:{tmp_path}", "-w"]
    assert options(arguments, "-w") == [str(tmp_path)]
    assert {"TMPDIR", "OMP_NUM_THREADS"} <= set(options(arguments, "-e"))
    assert arguments[-6:-3] == ["lab/tools:1", "sh", "-c"]
    assert "--gpus" not in arguments


def test_outside_paths_are_read_only_unless_they_are_written(docker, tmp_path, tmp_path_factory):
    ref, results, site = (tmp_path_factory.mktemp(name) for name in ("ref", "results", "site"))
    for path in (ref / "genome.fa", results / "earlier", site / "index", tmp_path / "inside"):
        path.touch()
    paths = [f"{ref}/genome.fa", f"../{ref.name}/genome.fa", f"{ref}/absent", f"{results}/earlier", f"{site}/index"]
    paths += ["inside", "a word", "/", "/usr/bin"]
    settings = Settings(container_binds=(str(site), f"{ref}:/ref:ro", "."))
    run_in(IMAGE, "true", paths=paths, outputs=[f"{results}/new", "here"], settings=settings)
    assert options(docker("run"), "-v")[:-1] == [
        f"{tmp_path}:{tmp_path}",
        f"{site}:{site}",
        f"{ref}:/ref:ro",
        f"{results}:{results}",
        f"{ref}/genome.fa:{ref}/genome.fa:ro",
    ]


def test_a_path_that_holds_a_colon_takes_the_long_form(docker, tmp_path, monkeypatch):
    Path("12:00").mkdir()
    monkeypatch.chdir("12:00")
    run_in(IMAGE, "true")
    assert options(docker("run"), "--mount") == [
        f'"type=bind","source={tmp_path}/12:00","destination={tmp_path}/12:00"'
    ]


def test_a_bad_bind_is_refused(docker):
    with pytest.raises(ConfigError, match='"/data:/mnt:ro"'):
        run_in(IMAGE, "true", settings=Settings(container_binds=("/a:b:c",)))


@pytest.mark.parametrize(("assigned", "expected"), [("", '"all"'), ("2,3", '"device=2,3"')])
def test_the_container_gets_the_gpus_that_the_node_assigned(docker, monkeypatch, assigned, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", assigned)
    run_in(IMAGE, "true", resources=Resources(gpus=2))
    assert options(docker("run"), "--gpus") == [expected]


def test_the_container_is_removed_when_the_shell_is_told_to_stop(docker):
    # The stand-in becomes the statement's shell, so the statement's parent is the wrapping shell.
    done = run_in(IMAGE, "exec >&- 2>&-; kill -TERM $PPID; until [ -e docker.rm ]; do sleep 0.05; done")
    assert done.returncode == 143
    assert docker("rm") == ["--force", *options(docker("run"), "--name")]
