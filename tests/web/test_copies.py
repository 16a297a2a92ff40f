"""Copies of a folder that has been run on a cluster. These are real runs, through the testbed's sshd."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from gridflow.remote import run_remote
from gridflow.remote.connection import Connection
from gridflow.remote.detached import DetachedRun
from gridflow.remote.memory import is_copy, recall
from gridflow.remote.paths import LAUNCH
from gridflow.remote.shell import UsedByAnother
from tests.testbed import until
from tests.web.servers import GRIDFLOW, gated, in_thread, one_rule, starts
from tests.web.twins import results, write

SAMPLES = """
[workflow]
name = "samples"
sample_pattern = "raw/{sample}.fq"
[[rules]]
name = "each"
input = ["raw/{sample}.fq"]
output = ["out/{sample}.txt"]
shell = "cp {input} {output}"
"""
OWN = "gets a remote folder of its own"
PROJECT, COPY = Path("project"), Path("copy")


@pytest.fixture
def runs(login_node, terminal_to):
    """The folder of the cluster's folders."""
    terminal_to(login_node)
    return Path(login_node["remote_dir"], "runs")


def start(folder, *arguments):
    command = [GRIDFLOW, "run", "main.oxoflow", "--remote", "hpc", *arguments]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process, status=0):
    printed = process.communicate()[0]
    assert process.returncode == status, printed
    return printed


def run(folder, *arguments):
    return finish(start(folder, *arguments))


def cp(flags, source=PROJECT, target=COPY):
    subprocess.run(["cp", flags, source, target], check=True)


def stamps(folder):
    return {path: path.lstat().st_ctime_ns for path in (folder, *folder.rglob("*"))}


def make_twin(folder):
    """As on a laptop that was cloned from a disk image, where nothing shows that the folder is a copy."""
    (file,) = (folder / LAUNCH).glob("on-*.json")
    place = {"home": str(folder.resolve()), "inode": file.parent.stat().st_ino}
    file.write_text(json.dumps(json.loads(file.read_text()) | place))


@pytest.fixture
def original(runs):
    """The cluster's folder of a project that has been run."""
    write(PROJECT, "main.oxoflow", SAMPLES)
    write(PROJECT, "raw/A.fq", "one")
    assert OWN not in run(PROJECT)
    return next(runs.iterdir())


@pytest.fixture
def going(runs, gate):
    """The cluster's folder of a project whose run is going, and whose terminal has been closed."""
    write(PROJECT, "main.oxoflow", gated(gate))
    with start(PROJECT) as process:
        until(lambda: starts(gate))
        process.kill()
    return next(runs.iterdir())


def change_everything(folder):
    (folder / "raw/A.fq").unlink()
    shutil.rmtree(folder / "out")
    write(folder, "raw/X.fq", "other")
    write(folder, "main.oxoflow", SAMPLES.replace("cp ", "cp -p "))


@pytest.mark.parametrize("flags", ["-r", "-a"])
def test_a_copy_gets_its_own_folder_and_redoes_nothing(original, runs, flags):
    here, there = results(PROJECT), stamps(original)
    cp(flags)
    printed = run(COPY)
    assert (printed.count(OWN), "0 of 1 instances to run" in printed) == (1, True)
    change_everything(COPY)
    assert OWN not in run(COPY)
    assert (stamps(original), len(list(runs.iterdir()))) == (there, 2)
    printed = run(PROJECT)
    assert (OWN in printed, "0 of 1 instances to run" in printed, results(PROJECT)) == (False, True, here)


def test_a_copy_is_known_without_its_original_in_sight(original):
    """It may be on another laptop, or have been restored to the place where the original was."""
    there = stamps(original)
    PROJECT.rename("renamed")
    cp("-al", "renamed", PROJECT)
    assert (OWN in run(PROJECT), stamps(original)) == (True, there)
    assert OWN not in run("renamed")


def test_a_snapshot_that_keeps_inodes_is_a_copy(original):
    cp("-a")
    file = COPY / LAUNCH / "on-hpc.json"
    stat = Path.stat
    inode = json.loads(file.read_text())["inode"]

    def as_in_a_snapshot(path, **options):
        found = stat(path, **options)
        return type(found)((found[0], inode, found.st_ino, *found[3:])) if path.name == LAUNCH else found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "stat", as_in_a_snapshot)
        own = PROJECT / LAUNCH / file.name
        assert (is_copy(file, recall(file)), is_copy(own, recall(own))) == (True, False)


def test_cleaning_in_a_copy_removes_nothing_of_the_originals(original):
    there = stamps(original)
    cp("-r")
    (COPY / "raw/A.fq").rename(COPY / "raw/B.fq")
    command = [GRIDFLOW, "clean", "main.oxoflow", "--leftovers", "--force", "--remote", "hpc"]
    assert OWN in subprocess.run(command, cwd=COPY, check=True, capture_output=True, text=True).stderr
    assert (stamps(original), (COPY / "out/A.txt").exists()) == (there, False)


def test_a_copy_neither_follows_nor_cancels_a_run_and_a_moved_folder_takes_it_up(going, gate):
    cp("-r")
    process = start(COPY)
    until(lambda: starts(gate) == ["first", "first"])
    process.send_signal(signal.SIGINT)
    printed = finish(process, 130)
    assert (f"{going}, with a run that was not fetched, is left" in printed, "Following" in printed) == (True, False)
    gate.touch()
    printed = run(PROJECT.rename("moved"))
    assert ("Following" in printed, OWN in printed, starts(gate)) == (True, False, ["first", "first", "second"])
    assert Path("moved/second.txt").read_text() == "one\none\n"


def test_a_file_that_was_never_fetched_waits_for_the_original(runs, room):
    write(PROJECT, "main.oxoflow", one_rule("head -c 1000000 /dev/urandom | base64 > {output}"))
    room(500_000)
    assert run_remote("hpc", "project/main.oxoflow", []) == 1
    only_copy = next(runs.glob("*/out.txt")).read_text()
    cp("-a")
    printed = run(COPY)
    assert ("with 1 file(s) that are not here" in printed, "1 of 1 instances to run" in printed) == (True, True)
    assert "0 of 1 instances to run" in run(PROJECT.rename("moved"))
    assert results(Path("moved"))["out.txt"] == only_copy != results(COPY)["out.txt"]


@pytest.mark.parametrize("has_run", [True, False])
def test_nothing_comes_back_from_a_folder_that_a_twin_has_used(original, login_node, has_run):
    here = results(PROJECT)
    cp("-a")
    make_twin(COPY)
    change_everything(COPY)
    if has_run:
        assert OWN not in run(COPY)
    else:
        DetachedRun(COPY, Connection(**login_node | {"id": "hpc"}), "unused").stage()
    there = stamps(original)
    printed = run(PROJECT)
    assert (printed.count(OWN), "0 of 1 instances to run" in printed) == (1, True)
    assert (results(PROJECT), stamps(original)) == (here, there)


def test_a_backup_that_is_restored_in_place_keeps_its_files(original):
    here = results(PROJECT)
    cp("-a")
    write(PROJECT, "raw/A.fq", "later")
    run(PROJECT)
    cp("-aT", COPY, PROJECT)
    assert (OWN in run(PROJECT), results(PROJECT)) == (True, here)
    assert results(original)["out/A.txt"] == "later"


def test_a_run_that_a_twin_has_overtaken_is_not_followed(going, gate):
    cp("-a")
    make_twin(COPY)
    gate.touch()
    write(COPY, "main.oxoflow", gated(gate).replace("echo one", "echo twin"))
    run(COPY)
    printed = run(PROJECT)
    assert (OWN in printed, results(PROJECT)["first.txt"], results(going)["first.txt"]) == (True, "one\n", "twin\n")


def test_a_twin_can_turn_up_between_any_two_calls(original, login_node):
    connection = Connection(**login_node | {"id": "hpc"})
    cp("-a")
    make_twin(COPY)
    here, ours = results(PROJECT), DetachedRun(PROJECT, connection, "id")
    change_everything(COPY)
    run(COPY)
    there = stamps(original)
    for step in (lambda: ours.collect(1), lambda: ours.tail("raw/X.fq"), ours.mirror.push):
        with pytest.raises(UsedByAnother):
            step()
    assert ours.advance(2, ["run"], cancel=True).outcome == "cancelled"
    assert (results(PROJECT), stamps(original)) == (here, there)


def test_a_second_terminal_does_not_cut_a_folder_off_from_its_later_run(original, login_node):
    slow = DetachedRun(PROJECT, Connection(**login_node | {"id": "hpc"}), "id")
    run(PROJECT)
    with pytest.raises(BlockingIOError, match="later run"):
        slow.advance(1, ["run"])
    assert OWN not in run(PROJECT)


@pytest.mark.parametrize("is_twin", [False, True])
def test_a_copy_of_a_server_frees_and_deletes_nothing_of_the_originals(serve, login_node, tmp_path, is_twin):
    api = serve(clusters=[login_node]).owner()
    api.ended(path := api.new_run(one_rule("echo a > {output}"), cluster_id="testbed"))
    (original,) = Path(login_node["remote_dir"], "runs").iterdir()
    cp("-a", "data")
    if is_twin:
        make_twin(COPY / "runs" / original.name)
        api.ok("POST", f"{path}/resume")
        api.ended(path)
    there = stamps(original)
    with in_thread(data_dir=tmp_path / COPY, clusters=[login_node]) as server:
        other = server.owner()
        other.ok("POST", f"{path}/clean")
        other.ok("POST", f"{path}/resume")
        found = other.ended(path)
        assert (found["status"], [OWN in note for note in found["notes"]]) == ("completed", [True])
        other.ok("DELETE", path)
    assert (stamps(original), list(original.parent.iterdir())) == (there, [original])


def test_a_copy_of_a_server_leaves_a_run_that_is_going_to_the_original(serve, login_node, gate, tmp_path):
    with in_thread(data_dir=tmp_path / "data", clusters=[login_node]) as server:
        path = (api := server.owner()).new_run(gated(gate), cluster_id="testbed")
        until(lambda: starts(gate) and api.ok("GET", path)["counts"].get("running"))
    shutil.copytree("data", COPY, ignore=shutil.ignore_patterns(".partial-*"))
    with in_thread(data_dir=tmp_path / COPY, clusters=[login_node]) as server:
        found = server.owner().ended(path)
        assert (found["status"], OWN in found["notes"][0]) == ("interrupted", True)
    gate.touch()
    assert (serve(clusters=[login_node]).owner().ended(path)["status"], starts(gate)) == (
        "completed",
        ["first", "second"],
    )


def test_the_terminal_names_the_files_that_changed_here_during_the_run(runs, gate):
    for name, text in {"main.oxoflow": gated(gate), "edited": "1", "deleted": "1", "touched": "1"}.items():
        write(PROJECT, name, text)
    process = start(PROJECT)
    until(lambda: starts(gate))
    write(PROJECT, "edited", "2")
    (PROJECT / "deleted").unlink()
    (PROJECT / "touched").touch()
    gate.touch()
    last = finish(process).splitlines()[-1]
    assert last.startswith("Changed here since they were sent") and last.endswith(": 'deleted', 'edited'.")
    assert "Changed here" not in run(PROJECT)
