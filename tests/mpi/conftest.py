import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests import testbed


@pytest.fixture(autouse=True)
def on_loopback(roomy_and_quick, monkeypatch):
    """The testbed's nodes share one machine, which may have no other interface."""
    monkeypatch.setenv("OMPI_MCA_btl_tcp_if_include", "lo")
    monkeypatch.setenv("OMPI_MCA_oob_tcp_if_include", "lo")
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    # Its ranks outnumber the real cores.
    monkeypatch.setenv("OMPI_MCA_mpi_yield_when_idle", "1")


@pytest.fixture(scope="session")
def built_with(tmp_path_factory):
    """`built_with("openmpi")` or `built_with("mpich")` is the path of rank.c's program."""

    @functools.cache
    def build(mpi):
        if not shutil.which(compiler := f"mpicc.{mpi}"):
            testbed.missing(f"{compiler} is not installed")
        program = tmp_path_factory.mktemp(mpi) / "rank"
        subprocess.run([compiler, Path(__file__).with_name("rank.c"), "-o", program], check=True)
        return program

    return build


@pytest.fixture(scope="session")
def programs_but_mpiexec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("no-mpiexec")
    for name in os.listdir("/usr/bin"):
        if not name.startswith("mpiexec"):
            (folder / name).symlink_to(f"/usr/bin/{name}")
    return folder


@pytest.fixture
def hide_mpiexec(programs_but_mpiexec, monkeypatch):
    def hide():
        kept = [one for one in os.environ["PATH"].split(":") if not Path(one, "mpiexec").exists()]
        monkeypatch.setenv("PATH", ":".join([*kept, str(programs_but_mpiexec)]))

    return hide
