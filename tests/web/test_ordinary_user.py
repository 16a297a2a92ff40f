"""An ordinary user's runs on real schedulers: over ssh, and from a server in hpc mode on the login node."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from gridflow.remote.connection import Connection
from gridflow.remote.probe import probe
from tests.testbed import until
from tests.web import logins
from tests.web.logins import NUMBERS, USER, starts, two_steps
from tests.web.servers import PASSWORD, Client, one_rule


@pytest.fixture(params=["sge", "slurm"])
def scheduler(request, use_testbed):
    use_testbed(request.param)
    return request.param


@pytest.fixture
def node(ssh, scheduler):
    ssh.file.unlink()
    with logins.login_node(scheduler) as node:
        yield node


@pytest.fixture
def connection(node):
    """The small disk is the login node's alone, and the compute nodes see the home."""
    return node.connection | {"scheduler": "auto", "remote_dir": "~/work"}


def job_of_second(node):
    until(lambda: "second" in starts(node))
    user, job = (node.home / "who").read_text().split()
    assert user == USER
    return job


def is_queued(scheduler, job):
    command = ["qstat", "-u", USER] if scheduler == "sge" else ["squeue", "-h", "-t", "R,PD", "-o", "%i", "-u", USER]
    return any(line.split()[0] == job for line in subprocess.check_output(command, text=True).splitlines())


def cancel_then_resume(api, run, node, scheduler):
    job = job_of_second(node)
    assert is_queued(scheduler, job)
    until(lambda: api.ok("GET", run)["counts"].get("running"))
    until(lambda: api.ok("GET", f"{run}/logs?instance=second")["stdout"] == "waiting\n")
    api.ok("POST", f"{run}/cancel")
    assert api.ended(run)["status"] == "cancelled"
    until(lambda: not is_queued(scheduler, job))
    node.gate.touch()
    api.ok("POST", f"{run}/resume")
    assert (api.ended(run)["status"], starts(node)) == ("completed", ["first", "second", "second"])
    assert api.get(f"{run}/files?path=second.txt").text == NUMBERS * 2
    second = next(group for group in api.ok("GET", f"{run}/report")["groups"] if group["name"] == "second")
    assert second["states"] == {"completed": 1, "cancelled": 1}
    api.ok("DELETE", run)


def test_a_remote_run_from_the_server(serve, node, connection, scheduler):
    found = probe(Connection(**connection))
    assert (found.ok, found.scheduler) == (True, scheduler), found
    api = serve(clusters=[connection]).owner()
    cancel_then_resume(api, api.new_run(two_steps(node), cluster_id="login"), node, scheduler)
    assert list(node.home.glob("work/runs/*")) == []


@pytest.mark.parametrize("scheduler", ["sge"], indirect=True)
def test_a_remote_run_from_the_terminal_that_fails_is_mended_and_is_interrupted(node, connection, terminal_to):
    start = terminal_to(connection | {"scheduler": "sge"})
    Path("project/main.oxoflow").write_text(one_rule("echo no such sample >&2; exit 3"))
    with start() as failing:
        said = failing.communicate(timeout=240)[0]
    assert (failing.returncode, "exit status 3" in said, "    no such sample" in said) == (1, True, True), said
    Path("project/main.oxoflow").write_text(two_steps(node))
    with start() as interrupted:
        job = job_of_second(node)
        interrupted.send_signal(signal.SIGINT)
        said = interrupted.communicate(timeout=240)[0]
    assert interrupted.returncode == 130, said
    until(lambda: not is_queued("sge", job))
    node.gate.touch()
    with start("--json", stderr=subprocess.PIPE) as last:
        status = json.loads(last.communicate(timeout=240)[0])
    assert (last.returncode, status["counts"], starts(node).count("first")) == (0, {"completed": 2}, 1)
    assert Path("project/second.txt").read_text() == NUMBERS * 2


@pytest.fixture
def hpc_server():
    """Starts the real command on a node. Gives an ordinary account's client, after an admin has allowed its runs."""
    servers, clients = [], []

    def sign_in(address, name):
        clients.append(client := Client(address))
        client.ok("POST", "/api/login", json={"name": name, "password": PASSWORD})
        return client

    def start(node):
        for words in (["admin", "--admin"], ["student"]):
            adding = node.gridflow("users", "add", *words, "--password-stdin", stdin=subprocess.PIPE)
            adding.communicate(PASSWORD)
            assert adding.returncode == 0
        servers.append(server := node.gridflow("serve", "--mode", "hpc", "--port", "0", stdout=subprocess.PIPE))
        address = server.stdout.readline().split()[-1]
        student = sign_in(address, "student")
        assert student.post("/api/runs", json={"toml_content": one_rule("true")}).status_code == 403
        sign_in(address, "admin").ok("PUT", "/api/settings", json={"allow_local_runs": True})
        return student

    yield start
    for client in clients:
        client.close()
    for server in servers:
        server.terminate()
        server.communicate()


def test_hpc_mode_sends_jobs_to_the_scheduler(node, scheduler, hpc_server):
    api = hpc_server(node)
    cancel_then_resume(api, api.new_run(two_steps(node)), node, scheduler)
    assert list(node.home.glob(".local/share/gridflow/runs/*")) == []


def test_hpc_mode_runs_no_job_on_a_login_node_that_has_no_scheduler(hpc_server):
    with logins.login_node() as node:
        node.gate.touch()
        api = hpc_server(node)
        run = api.new_run(two_steps(node))
        assert (api.ended(run)["status"], starts(node)) == ("failed", [])
        assert "no scheduler can be used" in api.ok("GET", f"{run}/logs")["stdout"]
