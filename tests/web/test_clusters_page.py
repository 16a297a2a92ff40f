"""Adding, editing and probing a connection, in real Chromium."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from gridflow import __version__
from tests.web import unprivileged
from tests.web.browser import click
from tests.web.servers import GRIDFLOW, Client, one_rule


@pytest.fixture
def api(page, command, tmp_path, monkeypatch):
    server = unprivileged.start_server(command, tmp_path, monkeypatch)
    page.goto(server.link)
    click(page, "Clusters", "link")
    with Client(server.address, server.token) as api:
        yield api


@pytest.fixture
def faults(page, api, login_node):
    """What the page shows in red when the connection, with these changes, is probed."""

    def probe(**changes):
        api.ok("POST", "/api/clusters", json=login_node | {key: str(value) for key, value in changes.items()})
        page.reload()
        click(page, "Probe")
        page.locator(".problems li.good, .problems li.bad").first.wait_for()
        return " ".join(page.locator(".problems li.bad").all_text_contents())

    return probe


def test_the_probe_names_a_file_that_ssh_cannot_use(faults, login_node, tmp_path):
    (tmp_path / "closed").touch(0)
    for key, kind in (("ssh_key", "key file"), ("known_hosts", "known hosts file")):
        for path, fault in [
            (tmp_path / "absent", "is missing"),
            ("~/absent", "is missing"),
            (tmp_path, "is a folder"),
            (tmp_path / "closed", "cannot be read"),
        ]:
            shown = faults(**{key: path})
            assert f"The {kind} {path} {fault}" in shown and "passphrase" not in shown

    Path(shutil.copy(login_node["ssh_key"], tmp_path / "open")).chmod(0o644)
    (tmp_path / "text").touch(0o600)
    (tmp_path / "text").write_text("no key\n")
    for name, advice in (("open", "chmod 600"), ("text", "does not hold a private key")):
        shown = faults(ssh_key=tmp_path / name)
        assert advice in shown and "passphrase" not in shown
    assert faults() == ""


def test_a_run_too_says_that_the_key_file_is_missing(serve, login_node, tmp_path):
    api = serve(clusters=[login_node | {"ssh_key": str(tmp_path / "absent")}]).owner()
    said = api.post("/api/runs", json={"toml_content": one_rule("true"), "cluster_id": "testbed"}).json()["detail"]
    assert f"The key file {tmp_path}/absent is missing" in said and "passphrase" not in said
    assert api.ok("GET", "/api/runs")["total"] == 0


def test_the_probe_checks_that_the_command_is_gridflow(page, faults, tmp_path):
    def script(text, mode=0o755):
        (tmp_path / "wrapper").write_text(f"{text}\n")
        (tmp_path / "wrapper").chmod(mode)
        return faults(gridflow_path=tmp_path / "wrapper")

    real = f'{GRIDFLOW} "$@"'
    assert "tar is not gridflow" in (shown := faults(gridflow_path="tar")) and "GNU tar" in shown
    assert f"{tmp_path} is a folder" in faults(gridflow_path=tmp_path)
    assert f"{tmp_path}/absent was not found" in faults(gridflow_path=tmp_path / "absent")
    assert "is not executable" in script(f"#!/bin/sh\nexec {real}", 0o644)
    assert "exit status 3: <no module> 'bio'" in script("#!/bin/sh\necho \"<no module> 'bio'\" >&2; exit 3")
    assert "exit status 4: gridflow, version" in script(f"#!/bin/sh\n{real}; exit 4")
    assert "exit status 5, and printed nothing" in script("#!/bin/sh\nexit 5")
    assert "ended with exit status 12" in script("#!/no/such/python")
    assert "it printed: nothing" in script("#!/bin/sh")
    assert "with >&2: Loading" in script(f"#!/bin/sh\necho Loading; exec {real}")
    assert script(f"#!/bin/sh\necho Loading >&2; exec {real}") == ""
    expect(page.locator(".problems li.good").nth(1)).to_contain_text(f"gridflow, version {__version__}")


def save(page, **values):
    for label, value in values.items():
        page.get_by_label(label, exact=True).fill(value)
    click(page, "Save")


def test_the_page_refuses_an_id_in_use_but_edit_and_the_api_replace(page, api):
    def hosts():
        return {item["id"]: item["ssh_host"] for item in api.ok("GET", "/api/clusters")}

    def add_again():
        click(page, "Add cluster")
        save(page, Id=" hpc", Host="other.invalid")
        expect(page.locator("#cluster [data-error]")).to_contain_text("The id 'hpc' is in use")

    # The page was loaded before this, and does not list it.
    api.ok("POST", "/api/clusters", json={"id": "hpc", "ssh_host": "first.invalid"})
    add_again()
    assert hosts() == {"hpc": "first.invalid"}

    page.reload()
    click(page, "Edit")
    save(page, Host="edited.invalid")
    expect(page.locator("#clusters")).to_contain_text("edited.invalid")
    add_again()
    save(page, Id="second")
    expect(page.locator("#clusters")).to_contain_text("other.invalid")
    assert hosts() == {"hpc": "edited.invalid", "second": "other.invalid"}

    api.ok("POST", "/api/clusters", json={"id": "hpc", "ssh_host": "posted.invalid"})
    assert hosts()["hpc"] == "posted.invalid"
