"""What an ordinary user deletes is gone, or the page gives an error."""

import os
import shutil
import stat
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.web import unprivileged
from tests.web.browser import click
from tests.web.servers import Client, one_rule

LOCKING = "mkdir -p a/b c/d; touch a/b/file c/d/file {output}; chmod -R a-w a; chmod 0 c/d c"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to another user")


@pytest.fixture
def server(command, tmp_path, monkeypatch, page):
    server = unprivileged.start_server(command, tmp_path, monkeypatch)
    page.goto(server.link)
    return server


@pytest.fixture
def api(server):
    with Client(server.address, server.token) as api:
        yield api


@pytest.fixture
def remote(api, login_node, ssh):
    """The fields of a new run on the cluster."""
    unprivileged.restrict_logins(ssh)
    api.ok("POST", "/api/clusters", json=login_node)
    return {"cluster_id": "testbed"}


@pytest.fixture(params=["server", "remote"])
def fields(request):
    return request.getfixturevalue("remote") if request.param == "remote" else {}


@pytest.fixture
def copies(tmp_path):
    """The folders of a run. The cluster's comes first."""
    return lambda run: [path for top in (tmp_path, Path.home()) for path in top.rglob(f"runs/{Path(run).name}")]


def show(page, server, run):
    page.goto(server.address + run.removeprefix("/api/"))


def give_away(folder):
    (folder / "theirs").mkdir()
    (folder / "theirs/file").touch()
    shutil.chown(folder / "theirs", "nobody")


def test_delete_removes_locked_folders_and_changes_nothing_outside(page, server, api, fields, copies, tmp_path):
    (outside := tmp_path / "reference").mkdir()
    (outside / "genome").touch(0o444)
    outside.chmod(0o555)
    links = f"mkdir a; ln -s {outside} a/soft; ln {outside}/genome a/hard; "
    run = api.new_run(one_rule(links + LOCKING), **fields)
    assert (api.ended(run)["status"], len(copies(run))) == ("completed", 1 + bool(fields))
    show(page, server, run)
    click(page, "Delete")
    page.wait_for_url(server.address)
    assert (copies(run), api.get(run).status_code) == ([], 404)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (outside, outside / "genome")] == [0o555, 0o444]


@as_root
def test_a_run_whose_files_stay_gives_an_error_and_can_be_deleted_later(page, server, api, fields, copies):
    api.ended(run := api.new_run(one_rule("touch {output}"), **fields))
    give_away(folder := copies(run)[0])
    show(page, server, run)
    click(page, "Delete")
    expect(page.locator("#trouble")).to_contain_text("theirs/file': Permission denied")
    expect(page.locator("#trouble")).to_contain_text(f"still in {folder}")
    shutil.chown(folder / "theirs", "root")
    page.reload()
    click(page, "Delete")
    page.wait_for_url(server.address)
    assert copies(run) == []


@pytest.mark.parametrize("only_there", [[], ["a/link"]])
def test_free_removes_locked_folders(page, server, api, remote, copies, only_there):
    # A link that leads out of the folder is never fetched.
    links = "".join(f"mkdir a; ln -s /etc/passwd {path}; " for path in only_there)
    api.ended(run := api.new_run(one_rule(links + LOCKING), **remote))
    there, here = copies(run)
    show(page, server, run)
    with page.expect_response("**/clean") as answer:
        click(page, "Free cluster space")
    left = [str(path.relative_to(there)) for path in there.rglob("*") if not path.is_dir()]
    assert (answer.value.status, left, there.exists()) == (204, only_there, bool(only_there))
    assert (here / "a/b/file").exists() and (here / "c/d/file").exists()


@as_root
def test_free_says_so_if_files_stay(page, server, api, remote, copies):
    api.ended(run := api.new_run(one_rule("mkdir theirs; touch theirs/file {output}"), **remote))
    shutil.chown(copies(run)[0] / "theirs", "nobody")
    show(page, server, run)
    click(page, "Free cluster space")
    expect(page.locator("#trouble")).to_contain_text("theirs/file': Permission denied")
    expect(page.get_by_role("button", name="Free cluster space")).to_be_enabled()


def validated_draft(page, api, fields):
    page.reload()
    click(page, "New run")
    page.get_by_label("Rule file").fill(one_rule("touch {output}"))
    if fields:
        page.get_by_label("Execute on cluster").select_option(fields["cluster_id"])
    click(page, "Validate")
    expect(page.locator("#problems .good")).to_be_visible()
    (draft,) = api.ok("GET", "/api/runs")["items"]
    return f"/api/runs/{draft['run_id']}"


def close_new_run(page):
    with page.expect_response("**/draft") as answer:
        click(page, "Close")
    return answer.value


def test_a_discarded_draft_leaves_no_locked_folder(page, api, fields, copies):
    run = validated_draft(page, api, fields)
    for folder in copies(run):
        folder.chmod(0o555)
    assert (close_new_run(page).status, copies(run)) == (204, [])


@as_root
def test_a_draft_whose_files_stay_is_not_forgotten(page, api, fields, copies):
    give_away(copies(run := validated_draft(page, api, fields))[0])
    assert (close_new_run(page).status, api.ok("GET", run)["status"]) == (424, "draft")
    expect(page.locator(f"a[href='{run.removeprefix('/api')}']")).to_be_visible()


def test_a_draft_needs_its_cluster_to_be_discarded_only_once_files_were_sent(api, remote, ssh, copies):
    sent, unsent = (api.new_run(one_rule("touch {output}"), draft=True, **remote) for _ in range(2))
    api.ok("POST", f"{sent}/validate")
    ssh.answer("exit 255")
    assert api.post(f"{unsent}/validate").status_code == 424
    assert [api.delete(f"{run}/draft").status_code for run in (sent, unsent)] == [424, 204]
    assert (len(copies(sent)), copies(unsent)) == (2, [])


def test_a_folder_that_was_moved_and_linked_does_not_pass_for_deleted(api, copies, tmp_path):
    run = api.new_run(one_rule("touch {output}"), draft=True)
    (folder,) = copies(run)
    folder.symlink_to(folder.rename(tmp_path / "moved"))
    assert "is a link" in api.delete(run).json()["detail"]
    folder.unlink()
    api.ok("DELETE", run)
