"""Real environments that need no download."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import testbed


def _conda(folder):
    shutil.which("micromamba") or testbed.missing("micromamba is not installed")
    subprocess.run(["micromamba", "create", "-qy", "--offline", "-p", folder / "conda"], check=True)
    (folder / "conda/etc/conda/activate.d").mkdir(parents=True)
    (folder / "conda/etc/conda/activate.d/inside.sh").write_text('export INSIDE="yes$NEVER_SET"\n')
    return {"micromamba": str(folder / "conda")}


def _pixi(folder):
    (folder / "inside.sh").write_text("export INSIDE=yes\n")
    (folder / "pixi.toml").write_text(
        '[workspace]\nname = "t"\nchannels = []\nplatforms = ["linux-64", "linux-aarch64"]\n'
        '[activation]\nscripts = ["inside.sh"]\n'
    )
    return {"pixi": str(folder / "pixi.toml")}


def _venv(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    with open(folder / "venv/bin/activate", "a") as script:
        script.write("export INSIDE=yes\n")
    return {"venv": str(folder / "venv")}


def _modules(folder):
    (folder / "tool").mkdir()
    (folder / "tool/1.0").write_text("#%Module\nsetenv INSIDE yes\n")
    (folder / "other").write_text("#%Module\nsetenv OTHER yes\n")
    return {"modules": ["tool/1.0", "other"]}


def _apptainer(folder):
    return {"singularity": str(testbed.FOLDER / "tools/busybox.sif")}


_MAKERS = {"conda": _conda, "pixi": _pixi, "venv": _venv, "modules": _modules, "apptainer": _apptainer}


@pytest.fixture(params=list(_MAKERS))
def real(request, tmp_path_factory, use_testbed, monkeypatch):
    """The declaration of an environment of each kind, in which `$INSIDE` is yes."""
    if request.param not in ("conda", "venv"):
        use_testbed("tools")
    folder = tmp_path_factory.mktemp("environment")
    monkeypatch.setenv("MODULEPATH", str(folder))
    monkeypatch.setenv("APPTAINERENV_INSIDE", "yes")
    return _MAKERS[request.param](folder)


@pytest.fixture
def program(tmp_path_factory, monkeypatch):
    """`program(name, body)` puts a bash script first on the PATH."""
    folder = tmp_path_factory.mktemp("bin")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def write(name, body):
        path = Path(folder, name)
        path.write_text(f"#!/bin/bash\n{body}\n")
        path.chmod(0o755)
        return path

    return write


@pytest.fixture
def docker(program, tmp_path):
    """Stands in for the client. `docker("run")` gives the arguments of the last call of that subcommand."""
    program(
        "docker",
        f'printf "%s\\0" "${{@:2}}" > {tmp_path}/docker.$1\n'
        'if [ "$1" = run ]; then while [ "$1" != sh ]; do shift; done; exec "$@"; fi',
    )
    return lambda subcommand: (tmp_path / f"docker.{subcommand}").read_text().split("\0")[:-1]
