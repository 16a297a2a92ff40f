"""Servers for the tests: in a thread, or as the real command."""

import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import uvicorn

from gridflow.remote.detached import Progress
from gridflow.remote.paths import LAUNCH
from gridflow.remote.server_config import ServerConfig
from gridflow.web.app import create_app
from gridflow.web.context import Server
from gridflow.web.folder import RunFolder
from gridflow.web.schemas import ACTIVE, NewUser
from tests.programs import AWAIT_GATE
from tests.testbed import until

PASSWORD = "a long password"
GRIDFLOW = str(Path(sys.executable).with_name("gridflow"))
EXAMPLE = (Path(__file__).parents[2] / "gridflow/web/static/example.oxoflow").read_text()


def one_rule(shell, output="out.txt"):
    return f"[workflow]\nname = 'one'\n[[rules]]\nname = 'only'\noutput = ['{output}']\nshell = '''{shell}'''\n"


SECRET = "s3cret-9f2c71"
PRIVATE = one_rule("echo {config.token} | rev > {output}") + "[config]\ntoken = { default = 'none', sensitive = true }"


def gated(gate):
    """A workflow whose first job waits for the file `gate`, and which notes each job's start in `gate`.starts."""
    return f"""
[workflow]
name = "gated"
[[rules]]
name = "first"
output = ["first.txt"]
shell = "echo first >> {gate}.starts; echo waiting; {AWAIT_GATE} until-{gate}; echo one > {{output}}"
[[rules]]
name = "second"
input = ["first.txt"]
output = ["second.txt"]
shell = "echo second >> {gate}.starts; cat {{input}} {{input}} > {{output}}"
"""


def gathering(*names):
    """A rule for each name, and one that reads the folder of them all."""
    each = "[[rules]]\nname = '{0}'\noutput = ['each/{0}/name.txt']\nshell = 'echo {0} > {{output}}'\n"
    whole = "[[rules]]\nname = 'all'\ninput = ['each']\noutput = ['all.txt']\nshell = 'cat each/*/* > {output}'\n"
    return "[workflow]\nname = 'gathering'\n" + "".join(map(each.format, names)) + whole


def starts(gate):
    file = gate.with_suffix(".starts")
    return file.read_text().split() if file.exists() else []


class Client(httpx.Client):
    def __init__(self, address, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=address, headers=headers, timeout=120, trust_env=False)

    def ok(self, method, path, **arguments):
        response = self.request(method, path, **arguments)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def new_run(self, toml_content, **fields):
        """The run's address."""
        return "/api/runs/" + self.ok("POST", "/api/runs", json={"toml_content": toml_content, **fields})["run_id"]

    def ended(self, run):
        return until(lambda: (found := self.ok("GET", run))["status"] not in ACTIVE and found, 240)


class Running:
    def __init__(self, server, address):
        self.server, self.address = server, address
        self.clients = []

    def client(self, token=None):
        self.clients.append(Client(self.address, token))
        return self.clients[-1]

    def owner(self):
        return self.client(self.server.personal_token)

    def user(self, name, admin=False):
        user = self.server.accounts.add(NewUser(name=name, password=PASSWORD, admin=admin))
        return self.client(self.server.accounts.issue(user, "tests").token)

    def folder(self, run):
        return self.server.runs.follower.runs_dir / run.rpartition("/")[2]

    def hear(self, run, *instances, log=b""):
        """Record this progress, as if a cluster had reported it."""
        (self.folder(run) / LAUNCH).mkdir(exist_ok=True)
        folder = RunFolder(self.folder(run))
        folder.save_progress(Progress(status={"instances": instances}, log=log))
        self.server.runs.table.update(folder.path.name, counts=folder.status().counts())


@contextmanager
def in_thread(**settings):
    server = Server(ServerConfig(**settings))
    web = uvicorn.Server(uvicorn.Config(create_app(server), log_config=None, forwarded_allow_ips=[]))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        running = Running(server, f"http://127.0.0.1:{listener.getsockname()[1]}")
        thread = threading.Thread(target=web.run, args=([listener],))
        thread.start()
        try:
            yield running
        finally:
            for client in running.clients:
                client.close()
            web.should_exit = True
            thread.join()


class Command:
    """`gridflow serve`. `link` is what it prints, and `address` the same without the token."""

    def __init__(self, *arguments, port=0):
        command = [GRIDFLOW, "serve", "--port", str(port), *arguments]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.link = self.process.stdout.readline().split()[-1]
        self.address, _, self.token = self.link.partition("?token=")
        self.port = httpx.URL(self.address).port

    def kill(self):
        self.process.kill()
        self.process.communicate()
