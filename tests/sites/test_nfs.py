"""Boots the guest that has real NFS, and runs tests inside it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import testbed

CHECKOUT = Path(__file__).parents[2]
CORE = ("success_has_output_and_figures", "failure_reports_status_statement_and_stderr", "cancel_stops_a_running_job")


def in_guest(version, *tests):
    testbed.require("nfs")
    options = ["-q", "-p", "no:cacheprovider", "-p", "no:xdist", "--basetemp=/mnt/shared/tests", "--tb=short"]
    paths = [f"{CHECKOUT}/tests/{test}" for test in tests]
    argv = [CHECKOUT / "scripts/nfs-guest", version, sys.executable, "-m", "pytest", *options, *paths]
    done = subprocess.run(argv, capture_output=True, text=True)

    assert done.returncode == 0 and re.search(r"^\d+ passed in", done.stdout, re.M), done.stdout + done.stderr


@pytest.mark.timeout(1300)
@pytest.mark.parametrize("version", ["3", "4"])
def test_on_nfs(version):
    in_guest(version, "sites/in_guest.py", *(f"test_contract.py::test_{name}[slurm]" for name in CORE))
