"""One run in a working directory: whatever its release, host, user or state folder, and however long it was stopped."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from gridflow.errors import Replaced
from gridflow.model.settings import Settings
from gridflow.store.folder import StateFolder
from gridflow.workflow.run.checkpoint import Checkpoint, CheckpointWriter
from gridflow.workflow.run.lock import hold, is_running
from tests.programs import suspend
from tests.store.earlier_release import run_earlier, start_earlier
from tests.store.test_folder import as_second_user
from tests.testbed import until
from tests.workflow.support import (
    WAIT,
    as_if_on_another_host,
    counted,
    gridflow,
    invoke,
    profile,
    ran,
    rule,
    states,
    status,
    workflow,
)

LOCK = ".gridflow/run.lock"


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_DRIVER_TIMEOUT", "4s")


@pytest.fixture
def earlier():
    started = []

    def begin(*arguments):
        started.append(start_earlier(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
        return started[-1]

    yield begin
    Path("go").touch()
    for process in started:
        process.kill()
        process.communicate()


def half_done(start, *arguments):
    shell = f"echo half >> {{output}}; {WAIT}; echo whole >> {{output}}"
    workflow(
        counted("r", shell, output=["o"], log="r.log", on_failure="touch hook"),
        rule("s", "cp o p", input=["o"], output=["p"]),
    )
    process = start("run", *arguments)
    until(Path("o").exists)
    return process


def files():
    paths = (*Path().iterdir(), Path(".gridflow/checkpoint.jsonl"))
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths if path.is_file()}


def assert_ends_as_replaced(process):
    said = process.stdout.read()
    assert process.wait() == 1 and "changes nothing more" in said.splitlines()[-1] and "Traceback" not in said


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
@pytest.mark.parametrize(("flags", "on_waking"), [((), None), ((), signal.SIGINT), (("--rerun",), None)])
def test_a_run_that_was_replaced_while_it_was_stopped_changes_nothing(site, short_timeout, start, flags, on_waking):
    first = half_done(start, *profile(site))
    until(lambda: '"running"' in Path(".gridflow/checkpoint.jsonl").read_text())
    suspend(first.pid)
    as_if_on_another_host()
    ran()
    second = start("run", *profile(site), *flags)
    if flags:
        until(Path("ran").exists)
    Path("go").touch()
    assert second.wait() == 0, second.stdout.read()
    before = files()
    if on_waking:
        first.send_signal(on_waking)
    first.send_signal(signal.SIGCONT)
    said = first.stdout.read()
    assert first.wait() in (1, 130 if on_waking else 1) and "Traceback" not in said
    assert on_waking or "changes nothing more" in said.splitlines()[-1]
    assert files() == before and Path("p").read_text() == "half\nwhole\n"
    assert status()["state"] == "completed"


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_a_replaced_run_leaves_its_successor_the_lock_and_the_job(site, short_timeout, start):
    first = half_done(start, *profile(site))
    suspend(first.pid)
    as_if_on_another_host()
    second = start("run", *profile(site))
    next(line for line in second.stdout if "adopted" in line)
    holder = os.readlink(LOCK)
    first.send_signal(signal.SIGCONT)
    assert_ends_as_replaced(first)
    assert os.readlink(LOCK) == holder
    Path("go").touch()
    assert second.wait() == 0
    assert ran() == ["r"] and Path("p").read_text() == "half\nwhole\n"


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_a_run_whose_lock_is_removed_ends_and_leaves_its_job(site, start):
    first = half_done(start, *profile(site))
    os.unlink(LOCK)
    assert_ends_as_replaced(first)
    Path("go").touch()
    gridflow("run", *profile(site))
    assert ran() == ["r"] and Path("p").read_text() == "half\nwhole\n"


def test_a_replaced_run_neither_writes_nor_replaces_the_checkpoint():
    folder = StateFolder(".", Settings())
    with hold(folder, lambda: None) as lock:
        writer = CheckpointWriter(folder.path, Checkpoint({"run": "first"}), lock.confirm)
        before = files()
        os.unlink(LOCK)
        writer.add(state="failed")
        with pytest.raises(Replaced):
            writer.close()
        with pytest.raises(Replaced):
            CheckpointWriter(folder.path, Checkpoint({"run": "again"}), lock.confirm)
    assert files() == before and not list(Path(folder.path).glob("*.draft"))


def test_cancel_is_no_failure_of_a_rule(start):
    process = half_done(start)
    gridflow("cancel")
    assert process.wait() == 1 and "failed" not in process.stdout.read()
    assert states() == {"r": "incomplete", "s": "waiting"}
    assert not any(map(os.path.lexists, ("hook", "o", LOCK))) and not os.listdir(".gridflow/open")


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_live_run_of_the_first_release_keeps_others_out_and_can_be_cancelled(earlier, is_remote):
    process = half_done(earlier)
    if is_remote:
        as_if_on_another_host()
    assert f"process {process.pid} on" in gridflow("run", status=1).stderr
    assert status()["state"] == "running"
    assert "Cancelled the run." in gridflow("cancel").stdout
    assert process.wait() == 1 and status()["state"] == "cancelled"


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_lock_of_a_dead_run_of_the_first_release_gives_way(short_timeout, earlier, is_remote):
    process = half_done(earlier)
    process.kill()
    process.wait()
    if is_remote:
        as_if_on_another_host()
    Path("go").touch()
    gridflow("run")
    assert Path("p").read_text() == "half\nwhole\n" and not list(Path(".gridflow").glob("run.lock*"))


def test_a_live_run_of_the_first_release_in_a_shared_state_dir_keeps_only_its_own_project_out(earlier, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_STATE_DIR", os.path.abspath("state"))
    workflow(rule("other", "touch x", output=["x"]), path="other/main.oxoflow")
    run_earlier("run", "other")
    process = half_done(earlier)
    assert f"process {process.pid} on" in gridflow("run", status=1).stderr
    gridflow("run", "other")
    assert "Cancelled the run." in gridflow("cancel").stdout
    assert process.wait() == 1


def test_a_run_that_died_while_it_took_over_holds_nobody_up(start):
    first = half_done(start)
    first.kill()
    first.wait()
    dying = (
        "import os\nfrom gridflow.cli import main\nreplace = os.replace\n"
        "os.replace = lambda old, new: os._exit(9) if str(new).endswith('run.lock') else replace(old, new)\n"
        "main(['run'])"
    )
    assert subprocess.run(["python", "-c", dying]).returncode == 9
    Path("go").touch()
    gridflow("run")
    assert Path("p").read_text() == "half\nwhole\n" and not list(Path(".gridflow").glob("run.lock*"))


@pytest.mark.parametrize(("first", "second"), [(".gridflow", "b"), ("a", ".gridflow"), ("a", "{}/b")])
def test_no_state_dir_lets_a_second_run_in(start, monkeypatch, first, second):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_STATE_DIR", first)
    process = half_done(start)
    monkeypatch.setenv("GRIDFLOW_CLUSTER_STATE_DIR", second.format(os.getcwd()))
    for command in (["run"], ["clean", "--force"]):
        assert f"process {process.pid} on" in gridflow(*command, status=1).stderr
    assert is_running(".gridflow") and not Path("p").exists()
    assert "Cancelled the run." in gridflow("cancel").stdout
    assert process.wait() == 1


def test_what_a_dead_run_with_another_state_dir_half_wrote_is_not_trusted(start, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_STATE_DIR", "a")
    process = half_done(start)
    process.kill()
    process.wait()
    monkeypatch.setenv("GRIDFLOW_CLUSTER_STATE_DIR", "b")
    assert f"its records are in {os.path.realpath('a')}" in gridflow("run", status=1).stderr
    monkeypatch.setenv("GRIDFLOW_CLUSTER_STATE_DIR", "a")
    Path("go").touch()
    gridflow("run")
    assert Path("p").read_text() == "half\nwhole\n" and not os.path.lexists(".gridflow")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
@pytest.mark.parametrize("first", [".gridflow", "a"])
def test_no_state_dir_lets_a_second_user_in(start, monkeypatch, tmp_path, first):
    with tempfile.TemporaryDirectory() as shared:
        os.chmod(shared, 0o777)
        monkeypatch.chdir(shared)
        monkeypatch.setenv("HOME", shared)
        monkeypatch.setenv("GRIDFLOW_CLUSTER_STATE_DIR", first)
        process = half_done(start)
        # The second user may be unable to read Python's own files, so all that is needed is imported first.
        invoke("run", status=1)
        monkeypatch.setenv("GRIDFLOW_CLUSTER_STATE_DIR", "b")
        with as_second_user():
            said = invoke("run", status=1).stderr
        assert f"{shared}/.gridflow belongs to the user root" in said and not Path("p").exists()
        Path("go").touch()
        assert process.wait() == 0
        monkeypatch.chdir(tmp_path)
