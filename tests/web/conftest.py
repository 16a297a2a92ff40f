"""`ssh` is a stand-in that connects to nothing, unless a test asks for the testbed's sshd."""

import getpass
import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from gridflow.remote import detached, pull
from gridflow.remote.mirror import Mirror
from gridflow.remote.shell import Shell
from gridflow.remote.transfer import RemoteFolder
from tests import testbed
from tests.web import browser, servers


class StandInSsh:
    def __init__(self, folder):
        self.folder = folder
        self.file = folder / "ssh"
        self.answer("echo 'ssh: this stand-in connects to nothing' >&2; exit 255")

    def answer(self, script):
        draft = self.file.with_suffix(".draft")
        draft.write_text(f"#!/bin/bash\nprintf '%s\\0' \"$@\" $'\\n' >> {self.folder}/calls\n{script}\n")
        draft.chmod(0o755)
        draft.replace(self.file)

    def calls(self):
        text = (self.folder / "calls").read_text() if (self.folder / "calls").exists() else ""
        return [call.split("\0") for call in text.split("\0\n\0")[:-1]]


@pytest.fixture(autouse=True)
def ssh(isolated, tmp_path_factory, monkeypatch):
    stand_in = StandInSsh(tmp_path_factory.mktemp("ssh"))
    monkeypatch.setenv("PATH", f"{stand_in.folder}:{os.environ['PATH']}")
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    monkeypatch.setattr(detached, "POLL_SECONDS", 0.5)
    monkeypatch.setattr(detached, "LONGEST_PAUSE", 0.5)
    return stand_in


@pytest.fixture
def login_node(ssh, use_testbed, tmp_path):
    """The connection to the testbed's sshd, whose jobs run on the host itself."""
    use_testbed("sshd")
    ssh.file.unlink()
    folder = testbed.FOLDER / "sshd"
    options = dict(line.split(maxsplit=1) for line in (folder / "ssh_config").read_text().splitlines())
    return {
        "id": "testbed",
        "ssh_host": options["HostName"],
        "ssh_port": int(options["Port"]),
        "ssh_user": getpass.getuser(),
        "ssh_key": str(folder / "client"),
        "known_hosts": str(folder / "known_hosts"),
        "scheduler": "local",
        "remote_dir": str(tmp_path / "cluster"),
        "gridflow_path": servers.GRIDFLOW,
    }


@pytest.fixture
def cluster(login_node, use_testbed):
    """The same, with Slurm behind it."""
    use_testbed("slurm")
    return login_node | {"scheduler": "slurm"}


@pytest.fixture
def terminal_to(tmp_path, monkeypatch):
    """Given a connection, gives what starts `gridflow run --remote` on project/main.oxoflow."""

    def connect(connection):
        lines = [f"{key} = {json.dumps(value)}" for key, value in connection.items() if key != "id"]
        (tmp_path / "server.toml").write_text("\n".join(["[clusters.hpc]", *lines]))
        monkeypatch.setenv("GRIDFLOW_SERVER_CONFIG", str(tmp_path / "server.toml"))
        (tmp_path / "project").mkdir()
        return lambda *arguments, stderr=subprocess.STDOUT: subprocess.Popen(
            [servers.GRIDFLOW, "run", "project/main.oxoflow", "--remote", "hpc", *arguments],
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    return connect


@pytest.fixture
def mirror(here, there):
    """Its other side is a bash on this machine."""
    return Mirror(here, RemoteFolder(Shell.here(), str(there)))


@pytest.fixture
def here(tmp_path):
    (tmp_path / "here").mkdir()
    return tmp_path / "here"


@pytest.fixture
def there(tmp_path):
    return tmp_path / "there"


@pytest.fixture
def room(monkeypatch):
    """Sets how many bytes a fetch finds free on this side."""
    return lambda size: monkeypatch.setattr(
        shutil, "disk_usage", lambda _: SimpleNamespace(free=pull.SPARE_BYTES + size)
    )


@pytest.fixture
def queued(tmp_path):
    """The ids of this test's jobs that wait or run. Slurm lists one that has ended as completing for a moment."""

    def ids():
        lines = subprocess.check_output(["squeue", "-h", "-t", "R,PD", "-o", "%i %Z %o"], text=True).splitlines()
        return [line.split()[0] for line in lines if f"{tmp_path}/" in line]

    return ids


@pytest.fixture
def gate(tmp_path):
    """The file that `servers.gated` waits for. It is made in the end, so that no job outlives its test."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


@pytest.fixture
def serve(tmp_path):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(servers.in_thread(data_dir=tmp_path / "data", **settings))


@pytest.fixture
def command():
    started = []

    def start(*arguments, **keywords):
        started.append(servers.Command(*arguments, **keywords))
        return started[-1]

    yield start
    for server in started:
        if server.process.returncode is None:
            server.kill()


@pytest.fixture
def team(serve):
    """A server that can execute nothing: runs on itself are off, and its one cluster is behind the stand-in."""
    return serve(mode="team", allow_local_runs=False, clusters=[{"id": "hpc", "ssh_host": "login.invalid"}])


@pytest.fixture
def answers():
    return browser.Answers()


@pytest.fixture
def page(answers):
    with browser.watched_page(answers) as page:
        yield page
