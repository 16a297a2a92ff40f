"""Real environments that need no download."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import testbed

# The key that declares it, and its folder in the testbed.
MANAGERS = {
    "conda": ("conda", "conda/conda/condabin"),
    "mamba1": ("mamba", "conda/mamba1/condabin"),
    "mamba2": ("mamba", "conda/conda/condabin"),
    "micromamba": ("micromamba", None),
}
MODULE_TOOLS = ("modules", "lmod")
KINDS = (*MANAGERS, "pixi", "venv", *MODULE_TOOLS, "apptainer")
_OF_THE_CALLER = ("CONDA_", "MAMBA_", "LMOD_", "MODULE", "LOADEDMODULES", "BASH_FUNC_", "BASH_ENV")


class Maker:
    """`make(kind, script)` declares an environment whose activation runs that script. `folder` is the last one's."""

    def __init__(self, request):
        self._get = request.getfixturevalue
        self._patch = self._get("monkeypatch")
        for name in [name for name in os.environ if name.startswith(_OF_THE_CALLER)]:
            self._patch.delenv(name)

    def __call__(self, kind, script='export INSIDE="yes$NEVER_SET"', name=None):
        if kind not in ("micromamba", "venv", "docker"):
            self._get("use_testbed")("tools")
        self.folder = self._get("tmp_path_factory").mktemp("environment")
        if kind in MANAGERS:
            return self._conda(kind, script, name)
        return self._modules(kind, script) if kind in MODULE_TOOLS else getattr(self, f"_{kind}")(script)

    def _conda(self, kind, script, name):
        key, programs = MANAGERS[kind]
        if programs:
            self._patch.setenv("PATH", f"{testbed.FOLDER / programs}:{os.environ['PATH']}")
        elif not shutil.which("micromamba"):
            testbed.missing("micromamba is not installed")
        # All four look for names in ~/.conda/envs.
        self._patch.setenv("MAMBA_ROOT_PREFIX", str(Path.home() / ".conda"))
        if name:
            self.folder = Path.home() / ".conda/envs" / name
        for path, text in (("conda-meta/history", ""), ("etc/conda/activate.d/inside.sh", f"{script}\n")):
            (self.folder / path).parent.mkdir(parents=True)
            (self.folder / path).write_text(text)
        return {key: name or str(self.folder)}

    def _pixi(self, script):
        (self.folder / "inside.sh").write_text(f"{script}\n")
        (self.folder / "pixi.toml").write_text(
            '[workspace]\nname = "t"\nchannels = []\nplatforms = ["linux-64", "linux-aarch64"]\n'
            '[activation]\nscripts = ["inside.sh"]\n'
        )
        return {"pixi": str(self.folder / "pixi.toml")}

    def _venv(self, script):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.folder], check=True)
        with open(self.folder / "bin/activate", "a") as activate:
            activate.write(f"{script}\n")
        return {"venv": str(self.folder)}

    def _modules(self, kind, script):
        if kind == "lmod":
            self._patch.setenv("MODULESHOME", str(testbed.FOLDER / "conda/lmod/lmod/lmod"))
        self._patch.setenv("MODULEPATH", str(self.folder))
        (self.folder / "inside.sh").write_text(f"{script}\n")
        (self.folder / "tool").mkdir()
        (self.folder / "tool/1.0").write_text(f'#%Module\nputs stdout ". {self.folder}/inside.sh;"\n')
        (self.folder / "other").write_text("#%Module\nsetenv OTHER yes\n")
        return {"modules": ["tool/1.0", "other"]}

    def _apptainer(self, script):
        self._patch.setenv("APPTAINERENV_INSIDE", "yes")
        return {"singularity": str(testbed.FOLDER / "tools/busybox.sif")}

    def _docker(self, script):
        client = f"{sys.executable} -IS {Path(__file__).with_name('docker_client.py')}"
        (self.folder / "docker").write_text(f'#!/bin/bash\nexec {client} {self.folder} "$@"\n')
        (self.folder / "docker").chmod(0o755)
        self._patch.setenv("PATH", f"{self.folder}:{os.environ['PATH']}")
        return {"docker": "lab/tools:1"}


@pytest.fixture
def make(request):
    return Maker(request)


@pytest.fixture(params=[*KINDS, "docker"])
def real(request):
    """The declaration of an environment of each kind, in which `$INSIDE` is yes. Only Docker is a stand-in."""
    return Maker(request)(request.param)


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
def docker(make):
    """Stands in for the client. `docker("run")` gives the arguments of the last call of that subcommand."""
    make("docker")
    return lambda subcommand: (make.folder / subcommand).read_text().split("\0")
