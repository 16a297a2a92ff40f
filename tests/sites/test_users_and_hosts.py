"""An ordinary user's drivers on two login nodes, with jobs on two nodes."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import gridflow
from tests import testbed
from tests.detached.helpers import kill_carrier
from tests.programs import PATIENCE, await_ids, await_starts, go, on, started

TESTBED = Path(__file__).parents[2] / "scripts/testbed"
# The tests' own Python may be in root's home.
PYTHON = "/usr/bin/python3"


@pytest.fixture
def as_user(site, roomy_and_quick, monkeypatch, tmp_path):
    """Starts a script as the user, in a folder of the user's own, on a host."""
    with tempfile.TemporaryDirectory(prefix="gridflow-user.") as home:
        shutil.copytree(Path(gridflow.__file__).parent, f"{home}/gridflow")
        shutil.chown(home, "nobody")
        monkeypatch.chdir(home)

        def start(code, host=None):
            Path("pipeline.py").write_text(f"import json, gridflow\n{code}")
            there = [TESTBED, "on", host] if host else []
            variables = os.environ | {"HOME": home, "TESTBED": str(testbed.FOLDER), "PYTHONPATH": ""}
            argv = [*there, TESTBED, "as-user", PYTHON, "pipeline.py"]
            return subprocess.Popen(argv, env=variables, stdout=subprocess.PIPE, text=True)

        yield start
        go()
        os.chdir(tmp_path)


def printed(driver):
    return json.loads(driver.communicate(timeout=PATIENCE)[0])


@on("slurm", "slurm24")
def test_jobs_run_as_the_user_on_either_node(as_user):
    driver = as_user("""
results = gridflow.run("id -un", job_options="-w node1") + gridflow.run(["id -un"] * 2, job_options="-w node2")
results += gridflow.run(["id -un"] * 2, job_options="-w node2", job_pack=2)
print(json.dumps([(result.stdout, result.hostname) for result in results]))""")

    assert printed(driver) == [["nobody\n", os.uname().nodename], *[["nobody\n", "node2"]] * 4]


@on("slurm", "sge", "htcondor")
def test_a_driver_on_another_login_node_adopts_the_jobs(as_user, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_DRIVER_TIMEOUT", "3s")
    shutil.copy(Path(__file__).parents[1] / "await-gate", "await-gate")
    code = """
statements = [f"echo {name} $$ >> starts; ./await-gate until-go; id -un" for name in "ab"]
print(json.dumps([result.stdout for result in gridflow.run(statements)]))"""
    first = as_user(code)
    await_starts(2)
    await_ids(2)
    first.kill()
    first.communicate()
    second = as_user(code, host="login2")
    testbed.until(lambda: second.poll() is not None or len(list(Path(".gridflow/drivers").glob("*/taken/*"))) == 2)
    go()

    assert (printed(second), started()) == (["nobody\n"] * 2, ["a", "b"])


@on("slurm")
@pytest.mark.parametrize("is_killed", [True, False])
def test_another_login_node_takes_a_chain_over_only_from_a_dead_carrier(as_user, monkeypatch, is_killed):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_DRIVER_TIMEOUT", "3s" if is_killed else "30s")
    shutil.copy(Path(__file__).parents[1] / "await-gate", "await-gate")
    key = printed(
        as_user("""
first = gridflow.submit("echo a $$ >> starts; ./await-gate until-go")
print(json.dumps(gridflow.submit("echo b $$ >> starts; id -un", job_after=first).detach()))""")
    )
    await_starts(1)
    if is_killed:
        kill_carrier()
    waiter = as_user(
        f"job = gridflow.attach({key!r}); open('go', 'w'); print(json.dumps(job.result().stdout))", "login2"
    )

    assert (printed(waiter), started()) == ("nobody\n", ["a", "b"])
    owners = sorted(Path(".gridflow/gridflow-detached", key).glob("owner.*"))
    last = json.loads(Path(".gridflow/drivers", owners[-1].readlink(), "driver.json").read_text())
    assert (last["host"] == "login2") == is_killed
