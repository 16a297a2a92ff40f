"""Folders that the first release ran on a cluster, through the testbed's sshd."""

import json

from gridflow.remote.memory import VERSION
from gridflow.remote.paths import LAUNCH
from tests.store.earlier_release import first_release
from tests.testbed import until
from tests.web.conftest import gate, login_node, ssh, terminal_to  # noqa: F401
from tests.web.servers import gated, starts
from tests.web.test_copies import COPY, OWN, PROJECT, SAMPLES, change_everything, cp, run, runs, stamps, start  # noqa: F401
from tests.web.twins import results, write


def run_with_first_release(folder):
    with first_release():
        run(folder)
    assert record(folder)["version"] == 1


def record(folder):
    return json.loads((folder / LAUNCH / "on-hpc.json").read_text())


def make_project():
    write(PROJECT, "main.oxoflow", SAMPLES)
    write(PROJECT, "raw/A.fq", "one")
    run_with_first_release(PROJECT)


def test_the_original_keeps_its_remote_folder_and_a_copy_beside_it_does_not(runs):  # noqa: F811
    make_project()
    (original,) = runs.iterdir()
    there = stamps(original)
    cp("-a")
    assert (OWN in run(COPY), stamps(original)) == (True, there)
    assert OWN not in run(PROJECT)
    assert (record(PROJECT)["version"], record(PROJECT)["remote_folder"]) == (VERSION, str(original))


def test_a_renamed_folder_takes_up_its_run(runs, gate):  # noqa: F811
    write(PROJECT, "main.oxoflow", gated(gate))
    with first_release(), start(PROJECT) as process:
        until(lambda: starts(gate))
        process.kill()
    gate.touch()
    printed = run(PROJECT.rename("moved"))
    assert ("Following" in printed, starts(gate), len(list(runs.iterdir()))) == (True, ["first", "second"], 1)


def test_a_run_that_a_copy_made_with_the_first_release_is_not_taken_for_ours(runs):  # noqa: F811
    make_project()
    here = results(PROJECT)
    cp("-r")
    change_everything(COPY)
    run_with_first_release(COPY)
    assert (OWN in run(PROJECT), results(PROJECT)) == (True, here)
