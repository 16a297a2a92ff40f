"""The examples of docs/web.md and docs/remote.md, and server.toml as people save it."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from gridflow.errors import ConfigError
from gridflow.remote.connection import Connection
from gridflow.remote.server_config import ServerConfig, load_server_config
from tests.manual import ROOT, left_to
from tests.testbed import missing
from tests.web.servers import EXAMPLE, PASSWORD, Client

PAGE = (ROOT / "docs/web.md").read_text() + (ROOT / "docs/remote.md").read_text()
WATCHING, SHARING, SETTINGS, WITH_CURL = left_to(__file__, "docs/web.md")
CLUSTERS, IN_TERMINAL = left_to(__file__, "docs/remote.md")


def load(content):
    Path("server.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_server_config("server.toml")


def test_the_config_examples_load_and_every_key_is_described():
    clusters, settings = CLUSTERS, SETTINGS
    config = load(settings + clusters)
    assert (config.mode, config.max_upload, config.allow_local_runs) == ("team", 50 * 1024, False)
    assert (config.clusters[0].id, config.clusters[0].ssh_user) == ("hpc", "lab01")
    assert load("\ufeff" + (settings + clusters).replace("\n", "\r\n")) == config
    assert load(settings + clusters.replace("[clusters.hpc]", "[[clusters]]\nid = 'hpc'")) == config
    assert load(settings.replace("team", "Team") + clusters.replace("slurm", "SLURM ")) == config
    assert load("allowed_hosts = '[fd00::1]'").allowed_hosts == ("[fd00::1]",)
    for key in {*ServerConfig.model_fields, *Connection.model_fields} - {"id", "clusters"}:
        assert f"`{key}`" in PAGE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[clusters.hpc]\nssh_hots = 'a'", "clusters.hpc: unknown key 'ssh_hots'; did you mean 'ssh_host'"),
        ("[clusters.hpc]\nssh_host = 'me@a'", "clusters.hpc.ssh_host: give only a host name"),
        ("[clusters]\nssh_host = 'a'", "such as [clusters.hpc]"),
        ("max_upload = '2GB'", "2G"),
        ("allowed_hosts = ['lab.example.org:8765']", "allowed_hosts.0: give only the name"),
        ("tls_key = 'key.pem'", "tls_key needs tls_certificate"),
        ("mode = team", "line 1"),
        ("port = 1\nmode =\xa0'team'", "line 2, column 7): \"mode =\\xa0'team'\""),
        ("mode = 'team'".encode("utf-16"), "save the file as UTF-8"),
    ],
)
def test_a_bad_config_file_is_named_with_its_fault(content, message):
    with pytest.raises(ConfigError, match=f"server.toml: .*{re.escape(message)}"):
        load(content)


def test_the_examples_that_start_a_server(command, tmp_path):
    server = command(*WATCHING.removeprefix("gridflow serve").split())
    with Client(server.address, server.token) as api:
        assert [folder["path"] for folder in api.ok("GET", "/api/folders")["items"]] == [str(tmp_path)]
    server.kill()
    add, serve = SHARING.splitlines()
    # In a session of its own it has no terminal, and asks on standard input.
    subprocess.run(add.split(), input=f"{PASSWORD}\n" * 2, text=True, check=True, start_new_session=True)
    with Client(command(*serve.removeprefix("gridflow serve").split()).address) as api:
        assert api.ok("POST", "/api/login", json={"name": "admin", "password": PASSWORD})["admin"]


def test_the_terminal_and_api_examples(command, login_node):
    shutil.which("curl") or missing("curl is not installed")
    Path("gc").mkdir()
    Path("gc/main.oxoflow").write_text(EXAMPLE)
    server = command()
    variables = os.environ | {"URL": server.address.rstrip("/"), "TOKEN": server.token}
    functions = WITH_CURL.partition("\n\n")[0]
    register = f"{functions}\napi clusters --json '{json.dumps(login_node | {'id': 'hpc'})}'\n"
    printed = subprocess.check_output(["bash", "-ec", register + IN_TERMINAL + WITH_CURL], env=variables, text=True)
    assert Path("gc/gc.tsv").read_text().startswith("sample\tbases\tgc\nliver\t60000\t0.")
    assert printed.endswith(Path("gc/gc.tsv").read_text())
