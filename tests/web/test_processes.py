"""Cancel and Delete end every process of a run, and no other."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from gridflow.remote import detached
from tests.programs import AWAIT_GATE
from tests.testbed import until
from tests.web.browser import click, expect_status, open_run
from tests.web.servers import one_rule

WAYS = {
    "plain": "STAY &",
    "nohup": "nohup STAY &",
    "setsid": "setsid STAY &",
    "forked-twice": "( (STAY &) & )",
    "deaf": "(trap '' TERM HUP INT; exec STAY) &",
    "stopped": "STAY & until [ -s NOTE ]; do sleep 0.1; done; kill -STOP $!",
    "disguised": "(cd /; trap '' TERM; env -i setsid STAY <&- >&- 2>&- &)",
}


class Strays:
    """Processes that a rule leaves behind in each of those ways. Each notes its id in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "stay").write_text(f'#!/bin/sh\necho $$ > {folder}/"$1".pid\nexec sleep 4800\n')
        (folder / "stay").chmod(0o755)

    def rule_file(self, gate=None):
        """With `gate`, a second rule keeps the run going."""
        lines = []
        for name, way in WAYS.items():
            note = f"{self.folder}/{name}.pid"
            lines.append(way.replace("STAY", f"{self.folder}/stay {name}").replace("NOTE", note))
            lines.append(f"until [ -s {note} ]; do sleep 0.1; done")
        first = one_rule("\n".join([*lines, "touch {output}"]))
        shell = f"touch {gate}.waits; {AWAIT_GATE} until-{gate}; touch {{output}}"
        second = f"[[rules]]\nname = 'waits'\ninput = ['out.txt']\noutput = ['last.txt']\nshell = '{shell}'\n"
        return first + second if gate else first

    def processes(self):
        found = {}
        for note in self.folder.glob("*.pid"):
            with suppress(psutil.NoSuchProcess, ValueError):
                # A zombie has no command line.
                if (process := psutil.Process(int(note.read_text()))).cmdline()[-1:] in (["4800"], [note.stem]):
                    found[note.stem] = process
        return found

    def alive(self):
        return set(self.processes())


@pytest.fixture
def strays(tmp_path):
    made = []
    yield lambda name="strays": made.append(Strays(tmp_path / name)) or made[-1]
    for one in made:
        for process in one.processes().values():
            process.kill()


@pytest.fixture(params=["server", "remote"])
def place(request, serve):
    """A server, and the fields of a new run."""
    if request.param == "server":
        return serve(), {}
    return serve(clusters=[request.getfixturevalue("login_node")]), {"cluster_id": "testbed"}


def driving_folder(server, run):
    return Path(server.server.runs.follower.detached(server.server.runs.get(Path(run).name)).memory.remote_folder)


def test_cancel_ends_what_a_finished_rule_left_behind_and_spares_other_processes(page, place, strays, gate):
    server, fields = place
    api, own, others = server.owner(), strays(), strays("others")
    assert api.ended(api.new_run(others.rule_file(), **fields))["status"] == "completed"
    run = api.new_run(own.rule_file(gate), **fields)
    until(gate.with_suffix(".waits").exists)
    assert own.alive() == set(WAYS)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=driving_folder(server, run)) as visitor:
        open_run(page, server, run)
        click(page, "Cancel run")
        expect_status(page, "cancelled")
        assert (own.alive(), others.alive(), visitor.poll()) == (set(), set(WAYS), None)


def test_delete_ends_what_any_attempt_left_behind_and_spares_other_processes(page, place, strays):
    server, fields = place
    api, first, second, others = server.owner(), strays("first"), strays("second"), strays("others")
    api.ended(api.new_run(others.rule_file(), **fields))
    api.ended(run := api.new_run(first.rule_file(), **fields))
    api.ok("PUT", f"{run}/files?path=main.oxoflow", content=second.rule_file())
    api.ok("POST", f"{run}/resume")
    assert (api.ended(run)["status"], first.alive(), second.alive()) == ("completed", set(WAYS), set(WAYS))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=driving_folder(server, run)) as visitor:
        open_run(page, server, run)
        click(page, "Delete")
        page.wait_for_url(f"{server.address}/")
        assert (first.alive(), second.alive(), others.alive(), visitor.poll()) == (set(), set(), set(WAYS), None)


def test_freeing_the_clusters_space_ends_what_could_fill_it_again(page, serve, login_node, strays):
    server, own = serve(clusters=[login_node]), strays()
    server.owner().ended(run := server.owner().new_run(own.rule_file(), cluster_id="testbed"))
    assert own.alive() == set(WAYS)
    open_run(page, server, run)
    with page.expect_response("**/clean") as answer:
        click(page, "Free cluster space")
    assert (answer.value.status, own.alive()) == (204, set())


@pytest.mark.parametrize("scheduler", ["slurm", "sge"])
@pytest.mark.parametrize("packing", ["0", "2"])
def test_a_job_ends_what_it_left_on_its_node(serve, use_testbed, monkeypatch, strays, scheduler, packing):
    use_testbed(scheduler)
    monkeypatch.setenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER", scheduler)
    monkeypatch.setenv("GRIDFLOW_CLUSTER_PACK_LINGER", "0.5s")
    api, own = serve(mode="hpc", allow_local_runs=True).user("ada"), strays()
    run = api.new_run(own.rule_file() + (f"pack = {packing}\n" if packing != "0" else ""))
    assert (api.ended(run)["status"], len(list(own.folder.glob("*.pid")))) == ("completed", len(WAYS))
    until(lambda: not own.alive())


@pytest.fixture
def elsewhere(ssh, login_node, tmp_path):
    """Makes every later ssh land on a login node that has another name and sees none of this one's processes."""
    own_node = "unshare --uts --pid --fork --mount-proc"
    if subprocess.run([*own_node.split(), "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make namespaces")
    return lambda: ssh.answer(f"exec {own_node} bash -c 'hostname login2; bash -s'")


def test_delete_reaches_the_login_node_that_the_run_was_on(serve, login_node, elsewhere, strays):
    api, own = serve(clusters=[login_node]).owner(), strays()
    api.ended(run := api.new_run(own.rule_file(), cluster_id="testbed"))
    assert own.alive() == set(WAYS)
    elsewhere()
    api.ok("DELETE", run)
    assert (own.alive(), os.listdir(f"{login_node['remote_dir']}/runs")) == (set(), [])


def test_a_login_node_that_does_not_confirm_is_named_once(page, serve, login_node, elsewhere, strays, monkeypatch):
    server = serve(clusters=[login_node])
    server.owner().ended(run := server.owner().new_run(strays().rule_file(), cluster_id="testbed"))
    watcher = (driving_folder(server, run) / ".gridflow-launch/1/process").read_text().split()[0]
    psutil.Process(int(watcher)).kill()
    monkeypatch.setattr(detached, "OTHER_HOST_SECONDS", 0)
    elsewhere()
    open_run(page, server, run)
    click(page, "Delete")
    expect(page.locator("#trouble")).to_contain_text(f"The run left processes on {os.uname().nodename}")
    click(page, "Delete")
    page.wait_for_url(f"{server.address}/")


def test_a_run_that_leaves_nothing_behind_keeps_no_watcher(serve):
    server = serve()
    server.owner().ended(run := server.owner().new_run(one_rule("touch {output}")))
    folder = str(server.folder(run))
    until(lambda: not any(process.info["cwd"] == folder for process in psutil.process_iter(["cwd"])))
    assert not (server.folder(run) / ".gridflow-launch/1/watched").exists()
