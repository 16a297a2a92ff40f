"""An ordinary user's remote runs, on a real disk that fills up."""

import os
import re
from pathlib import Path

import pytest

from tests.testbed import until
from tests.web import logins
from tests.web.logins import DISK_BYTES, NUMBERS, USER, starts, two_steps
from tests.web.servers import one_rule

FULL = re.compile("disk is full or its quota is used up.*ake room")
# With no file left to make, a job's log can still grow, and its ending frees a few files.
FULL_OR_LOGGED = re.compile(f"{FULL.pattern}|second.txt: No space left on device")


@pytest.fixture
def node(ssh):
    ssh.file.unlink()
    with logins.login_node() as node:
        yield node


@pytest.fixture
def run_there(node, terminal_to):
    start = terminal_to(node.connection)

    def run(status, meanwhile=lambda: None):
        with start() as process:
            try:
                meanwhile()
                said = process.communicate(timeout=240)[0]
            finally:
                process.kill()
        assert (process.returncode, "Traceback" in said) == (status, False), said
        return said

    return run


def fill_during_second(node, what):
    until(lambda: "second" in starts(node))
    node.fill(what)
    node.gate.touch()


@pytest.mark.parametrize(("what", "leaving"), [("bytes", 0), ("bytes", 1 << 20), ("files", 0)])
def test_a_folder_that_does_not_fit_is_sent_again_whole(node, run_there, what, leaving):
    Path("project/main.oxoflow").write_text(one_rule("id -un > user; cp {input} {output}") + "input = ['data.bin']")
    Path("project/data.bin").write_bytes(data := os.urandom(2 << 20))
    node.fill(what, leaving)
    assert FULL.search(run_there(1))
    assert not Path("project/out.txt").exists()
    node.make_room()
    run_there(0)
    assert Path("project/data.bin").read_bytes() == Path("project/out.txt").read_bytes() == data
    assert Path("project/user").read_text() == f"{USER}\n"


def test_a_rule_that_fills_the_disk_fails_and_leaves_no_half_output(node, run_there):
    Path("project/main.oxoflow").write_text(one_rule(f"head -c {DISK_BYTES // 2} /dev/zero > {{output}}"))
    node.fill(leaving=DISK_BYTES // 4)
    assert FULL.search(run_there(1))
    assert not Path("project/out.txt").exists()
    node.make_room()
    run_there(0)
    assert Path("project/out.txt").stat().st_size == DISK_BYTES // 2


@pytest.mark.parametrize("what", ["bytes", "files"])
def test_a_disk_that_fills_during_the_run_loses_no_finished_work(node, run_there, what):
    Path("project/main.oxoflow").write_text(two_steps(node))
    assert FULL_OR_LOGGED.search(run_there(1, lambda: fill_during_second(node, what)))
    assert Path("project/first.txt").read_text() == NUMBERS
    node.fill(what)
    assert FULL.search(run_there(1))
    node.make_room()
    run_there(0)
    assert Path("project/second.txt").read_text() == NUMBERS * 2
    assert starts(node).count("first") == 1


@pytest.mark.parametrize("what", ["bytes", "files"])
def test_an_edit_that_cannot_be_sent_does_not_pass_for_done(node, run_there, what):
    Path("project/main.oxoflow").write_text(one_rule("cp {input} {output}") + "input = ['data.txt']")
    Path("project/data.txt").write_text("old")
    run_there(0)
    Path("project/data.txt").write_text(new := "new" * 100_000)
    node.fill(what)
    assert FULL.search(run_there(1))
    assert (Path("project/data.txt").read_text(), Path("project/out.txt").read_text()) == (new, "old")
    node.make_room()
    run_there(0)
    assert Path("project/out.txt").read_text() == new


def test_the_server_says_why_a_run_cannot_start_and_starts_it_once_there_is_room(node, serve):
    api = serve(clusters=[node.connection]).owner()
    node.fill(leaving=1 << 16)
    node.gate.touch()
    run = api.new_run(two_steps(node), cluster_id="login", draft=True, files={"large.txt": "x" * (1 << 19)})
    refusal = api.post(f"{run}/start")
    assert (refusal.is_success, bool(FULL.search(refusal.json()["detail"]))) == (False, True), refusal.text
    assert starts(node) == []
    node.make_room()
    api.ok("POST", f"{run}/start")
    found = api.ended(run)
    assert (found["status"], found["notes"]) == ("completed", [])
    assert api.get(f"{run}/files?path=second.txt").text == NUMBERS * 2
    assert api.get(f"{run}/files?path=large.txt").text == "x" * (1 << 19)


@pytest.mark.parametrize("what", ["bytes", "files"])
def test_the_server_says_why_a_run_stopped_and_resumes_it(node, serve, what):
    api = serve(clusters=[node.connection]).owner()
    run = api.new_run(two_steps(node), cluster_id="login")
    fill_during_second(node, what)
    found = api.ended(run)
    assert found["status"] in ("failed", "interrupted")
    assert FULL_OR_LOGGED.search(" ".join([*found["notes"], api.ok("GET", f"{run}/logs")["stdout"]]))
    assert api.get(f"{run}/files?path=first.txt").text == NUMBERS
    node.make_room()
    api.ok("POST", f"{run}/resume")
    assert api.ended(run)["status"] == "completed"
    assert (api.get(f"{run}/files?path=second.txt").text, starts(node).count("first")) == (NUMBERS * 2, 1)


@pytest.mark.parametrize("what", ["bytes", "files"])
def test_a_run_on_a_full_disk_can_be_cancelled_and_deleted(node, serve, what):
    api = serve(clusters=[node.connection]).owner()
    run = api.new_run(two_steps(node), cluster_id="login")
    until(lambda: "second" in starts(node))
    node.fill(what)
    api.ok("POST", f"{run}/cancel")
    assert api.ended(run)["status"] == "cancelled"
    until(lambda: not node.processes_in_scratch())
    api.ok("DELETE", run)
    assert os.listdir(node.scratch / "runs") == []
