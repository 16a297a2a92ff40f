"""Remote runs through a real jump host, which ssh's own config names."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest

from gridflow.remote.connection import Connection
from gridflow.remote.probe import probe
from tests.testbed import until
from tests.web import logins
from tests.web.logins import NUMBERS, USER, starts, two_steps


@pytest.fixture
def nodes():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(logins.login_node()) for _ in range(2)]


@pytest.fixture
def jump(nodes):
    return nodes[0]


@pytest.fixture
def inner(nodes):
    return nodes[1]


@pytest.fixture
def connection(ssh, jump, inner, tmp_path):
    # ssh looks for its config in the account's home, whatever HOME says.
    (config := tmp_path / "ssh_config").write_text(f"""
Host gateway
    HostName 127.0.0.1
    Port {jump.port}
    User {USER}
    IdentityFile {jump.folder}/client
    UserKnownHostsFile {jump.folder}/known_hosts
Host cluster
    HostName 127.0.0.1
    ProxyJump gateway
""")
    ssh.answer(f'exec {shutil.which("ssh", path=os.defpath)} -F {config} "$@"')
    return inner.connection | {"ssh_host": "cluster"}


def test_a_run_from_the_terminal(connection, jump, inner, terminal_to):
    start = terminal_to(connection)
    Path("project/main.oxoflow").write_text(two_steps(inner))
    inner.gate.touch()
    with start() as process:
        said = process.communicate(timeout=240)[0]
    assert process.returncode == 0, said
    assert Path("project/second.txt").read_text() == NUMBERS * 2
    assert "Accepted publickey" in (jump.home / "sshd.log").read_text()
    assert (os.listdir(jump.scratch), os.listdir(inner.scratch)) == ([], ["runs"])


def test_a_run_outlasts_the_jump_host(connection, jump, inner, serve):
    api = serve(clusters=[connection]).owner()
    run = api.new_run(two_steps(inner), cluster_id="login")
    until(lambda: "second" in starts(inner) and api.ok("GET", run)["counts"].get("running"))
    jump.stop()
    (note,) = until(lambda: api.ok("GET", run)["notes"])
    assert "Cannot reach cluster" in note
    inner.gate.touch()
    until(lambda: list(inner.scratch.glob("runs/*/.exit-code")))
    jump.start()
    found = api.ended(run)
    assert (found["status"], found["notes"], starts(inner)) == ("completed", [], ["first", "second"])
    assert api.get(f"{run}/files?path=second.txt").text == NUMBERS * 2


@pytest.mark.parametrize("fault", ["unknown key", "wrong login", "down", "no way on"])
def test_the_probe_points_to_the_jump_host_when_the_fault_is_there(connection, jump, inner, fault):
    assert probe(Connection(**connection)).ok
    if fault == "unknown key":
        (jump.folder / "known_hosts").write_text("")
    elif fault == "wrong login":
        (jump.folder / "authorized_keys").write_text("")
    else:
        (jump if fault == "down" else inner).stop()
    (check,) = probe(Connection(**connection)).checks
    assert (check.ok, "jump host" in check.detail, "set known_hosts" in check.detail) == (False, True, False), check


def test_the_key_of_the_host_behind_it_is_still_checked(connection, inner):
    (inner.folder / "known_hosts").write_text("")
    (check,) = probe(Connection(**connection)).checks
    assert (check.ok, "set known_hosts" in check.detail, "jump host" in check.detail) == (False, True, False), check
