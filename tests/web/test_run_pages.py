"""A run's pages in real Chromium: what they say is true of the run's files and of its last attempt."""

import codecs
import io
import sqlite3
import tarfile
import threading
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from gridflow.remote.database import Database
from gridflow.web import database, runs
from tests.testbed import until
from tests.web.browser import answers_broken_off, click, expect_status, open_run
from tests.web.servers import EXAMPLE, PASSWORD, Client, gated, one_rule, starts

THRESHOLD = one_rule("echo {config.threshold} > {output}") + "[config]\nthreshold = 10\n"


@pytest.fixture(params=["here", "remote"])
def place(request, serve):
    """A server, and the `cluster_id` of its runs."""
    clusters = [request.getfixturevalue("login_node")] if request.param == "remote" else []
    return serve(clusters=clusters), "testbed" if clusters else None


def ended_run(page, server, text, **fields):
    api = server.owner()
    api.ended(run := api.new_run(text, **fields))
    open_run(page, server, run)
    return run


def new_run(page, server):
    page.goto(f"{server.address}/?token={server.server.personal_token}")
    click(page, "New run")


def folder_of(page, server):
    return server.folder(page.url.partition("?")[0])


def edit(page, text):
    click(page, "Edit rule file")
    page.get_by_label("Rule file", exact=True).fill(text)
    click(page, "Save")


def resume(page, status):
    with page.expect_response("**/resume"):
        click(page, "Resume")
    expect(page.locator("#facts")).to_contain_text("resumed")
    expect_status(page, status)


def downloaded(page, link):
    with page.expect_download() as download:
        link.click()
    return Path(download.value.path()).read_bytes()


def sign_in(page, server, name):
    page.goto(server.address)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    click(page, "Sign in")
    page.get_by_role("button", name="Sign out").wait_for()


def test_back_shows_nothing_after_signing_out(page, team):
    run = team.user("owner").new_run("#", cluster_id="hpc", draft=True, files={"patients.txt": "private words"})
    team.hear(run, log=b"private words")
    team.user("next")
    sign_in(page, team, "owner")
    for view in ("?tab=logs", "?tab=files&path=patients.txt"):
        assert page.goto(team.address + run.removeprefix("/api") + view).headers["cache-control"] == "no-store"
        expect(page.locator("main")).to_contain_text("private words")
    click(page, "Sign out")
    page.get_by_role("heading", name="Sign in").wait_for()
    for _ in range(2):
        page.go_back(wait_until="commit")
        expect(page.get_by_role("heading")).to_have_text("Sign in")


def test_a_revoked_token_is_no_longer_shown(page, team):
    team.user("owner")
    sign_in(page, team, "owner")
    page.goto(f"{team.address}/account")
    page.get_by_label("What it is for").fill("robot")
    click(page, "Make a token")
    page.locator("tr", has_text="tests").get_by_role("button").click()
    expect(page.locator("#tokens tr")).to_have_count(2)
    assert (token := page.locator("output").inner_text())
    click(page, "Revoke")
    expect(page.locator("output")).to_be_hidden()
    assert token not in page.content()


def test_config_values_are_shown_and_can_be_changed(page, serve):
    new_run(page, server := serve())
    page.get_by_label("Rule file").fill(THRESHOLD)
    page.get_by_label("Config values").fill("threshold=40\ntreshold=1")
    click(page, "Start run")
    expect(page.locator("#problems")).to_contain_text("config.treshold")
    click(page, "Start anyway")
    expect_status(page, "completed")
    expect(page.locator("#notes")).to_contain_text("treshold is given for this run, but the rule file has no such key")
    edit(page, THRESHOLD.replace("10", "90"))
    expect(page.locator("#config")).to_contain_text("threshold=40, in place of the rule file's 90")
    page.keyboard.press("Escape")
    click(page, "Options")
    expect(page.get_by_label("Config values")).to_have_value("threshold=40\ntreshold=1")
    page.get_by_label("Config values").fill("")
    click(page, "Save")
    expect(page.locator("#notes .notice")).to_have_text([page.locator("#changed").inner_text()])
    resume(page, "completed")
    assert (folder_of(page, server) / "out.txt").read_text() == "90\n"
    expect(page.locator("#notes .notice, #config span")).to_have_count(0)


def test_a_project_that_is_added_again_replaces_the_old(page, answers, serve, write):
    write("project/a_module.oxoflow", "[[rules]]\nname = 'module'\n")
    write("project/pipeline.oxoflow", one_rule("cat data/* > {output}"))
    write("project/data/one.txt", "old\n")
    stale = write("project/data/two.txt", "deleted\n")
    new_run(page, server := serve())
    click(page, "Use an example")
    click(page, "Validate")
    expect(page.locator("#problems")).to_contain_text("Valid")
    page.get_by_label("Add a folder").set_input_files("project")
    expect(page.get_by_label("Rule file")).to_have_value(one_rule("cat data/* > {output}"))
    expect(page.locator("#problems li")).to_have_count(0)
    click(page, "Validate")
    expect(page.locator("#problems")).to_contain_text("Valid")

    stale.unlink()
    write("project/data/one.txt", "new and longer\n")
    write("project/pipeline.oxoflow", one_rule("cat data/* | rev > {output}"))
    click(page, "Start run")
    expect(page.locator("#new-run [data-error]")).to_contain_text("has changed on disk")
    page.get_by_label("Add a folder").set_input_files("project")
    expect(page.locator("#chosen li")).to_have_text(["a_module.oxoflow✕", "data/one.txt✕"])
    click(page, "Start run")
    expect_status(page, "completed")
    assert ((folder_of(page, server) / "out.txt").read_text(), answers.questions) == ("regnol dna wen\n", [])


def test_a_folder_that_is_added_to_a_run_again_takes_deleted_files_away(page, answers, place, write):
    server, cluster_id = place
    text = one_rule("cat {input} > {output}") + "\ninput = ['data/*']\n"
    files = {"data/a": "a\n", "data/b": "deleted\n", "data/c": "c\n", "notes.txt": ""}
    run = ended_run(page, server, text, cluster_id=cluster_id, files=files)
    result = folder_of(page, server) / "out.txt"
    for name in "acd":
        write(f"mine/data/{name}", f"{name}\n")
    click(page, "Files", "link")
    page.locator("main").get_by_label("Add a folder").set_input_files("mine/data")
    expect(page.locator("#uploaded")).to_have_text("Saved 3 of 3 files.")
    resume(page, "completed")
    assert result.read_text() == "a\nc\nd\n"

    write("project/main.oxoflow", text)
    write("project/data/a", "a\n")
    write("project/data/d", "d\n")
    # With another count, what the page said of the first upload cannot pass for this one's end.
    write("project/README", "")
    page.locator("main").get_by_label("Add a folder").set_input_files("project")
    expect(page.locator("#changed")).to_be_visible()
    assert [question.splitlines()[1:-2] for question in answers.questions] == [["data/b"], ["data/c", "notes.txt"]]
    expect(page.locator("#uploaded")).to_have_text("Saved 4 of 4 files.")
    click(page, "data/", "link")
    page.get_by_role("link", name="a", exact=True).click()
    click(page, "Remove")
    expect(page.get_by_role("link", name="out.txt")).to_be_visible()
    with page.expect_response("**/resume"):
        click(page, "Resume")
    server.owner().ended(run)
    assert result.read_text() == "d\n"


def test_only_a_runs_own_files_can_be_removed(serve, write):
    api, other = serve().owner(), write("far/other.txt", "mine")
    api.ended(run := api.new_run(one_rule(f"ln -s {other.parent} link; mkdir folder; touch {{output}}")))
    paths = [other, "link/other.txt", "main.oxoflow", ".gridflow/FORMAT", "folder", "absent"]
    assert [api.delete(f"{run}/files", params={"path": path}).is_client_error for path in paths] == [True] * 6
    assert (other.read_text(), api.ok("GET", f"{run}/uploads")) == ("mine", {"paths": ["main.oxoflow"]})


def test_a_database_of_version_2_learns_of_uploads(serve, tmp_path):
    Database(file := tmp_path / "data/server.db", database._STEPS[:2])
    with closing(sqlite3.connect(file)) as connection:
        assert connection.execute("SELECT name FROM sqlite_master WHERE name = 'uploads'").fetchall() == []
    server = serve()
    run = (api := server.owner()).new_run(THRESHOLD, draft=True)
    assert api.ok("GET", f"{run}/uploads") == {"paths": ["main.oxoflow"]}
    assert Database(file, database._STEPS).rows("SELECT count(*) FROM uploads")[0][0] == 1


def test_saving_options_does_not_make_a_dry_run_look_real(page, serve):
    run = ended_run(page, server := serve(), THRESHOLD, dry_run=True)
    click(page, "Options")
    page.locator("#options").get_by_label("Config values").fill("threshold=3")
    click(page, "Save")
    expect(page.locator("#changed")).to_be_visible()
    expect(page.locator("#facts")).to_contain_text("dry run")
    assert server.owner().put(f"{run}/options", json={"dry_run": False}).is_client_error


def test_the_log_of_an_earlier_attempt_is_not_given_as_this_ones(page, place):
    server, cluster_id = place
    ended_run(page, server, one_rule("echo OLD > {log}; exit 7") + "\nlog = 'a.log'\n", cluster_id=cluster_id)
    edit(page, one_rule("cd nowhere; echo new > {log}") + "\nlog = 'a.log'\n")
    resume(page, "failed")
    expect(page.locator(".failure")).to_contain_text("exit status 1")
    click(page, "See its log", "link")
    expect(page.locator("#view .log")).to_contain_text(["nowhere"])
    expect(page.locator("#view")).not_to_contain_text("OLD")
    told = server.owner().ok("GET", f"/api/runs/{folder_of(page, server).name}/logs")["stdout"]
    assert "nowhere" in told and "OLD" not in told


def test_of_several_workflows_one_is_chosen_and_an_included_folder_stays_one(page, serve, write):
    include = "[[include]]\npath = 'modules/qc.oxoflow'\n"
    write("project/first.oxoflow", one_rule("echo first > {output}"))
    write("project/second.oxoflow", one_rule("echo second > {output}") + include)
    write("modules/qc.oxoflow", one_rule("touch {output}", "qc.txt").replace("only", "qc"))
    new_run(page, server := serve())
    page.get_by_label("Add a folder").set_input_files("project")
    page.get_by_label("Which is to run?").select_option("second.oxoflow")
    page.get_by_label("Add a folder").set_input_files("modules")
    expect(page.locator("#chosen")).to_contain_text("modules/qc.oxoflow")
    click(page, "Start run")
    expect_status(page, "completed")
    assert [(folder_of(page, server) / name).read_text() for name in ("out.txt", "qc.txt")] == ["second\n", ""]


def test_the_name_and_the_verdict_follow_the_text(page, serve):
    new_run(page, serve())
    click(page, "Use an example")
    click(page, "Validate")
    expect(page.locator("#problems")).to_contain_text("Valid")
    page.get_by_label("Rule file").fill(one_rule("touch {output}"))
    expect(page.locator("#problems li")).to_have_count(0)
    click(page, "Start run")
    expect_status(page, "completed")
    expect(page.locator("#name")).to_have_text("one")
    click(page, "Report", "link")
    expect(page.frame_locator("iframe").locator("h1")).to_have_text("one")


def test_the_cause_is_that_of_the_last_attempt_and_a_missing_input_can_be_added(page, place, write):
    server, cluster_id = place
    shell = "echo broken pipe >&2; exit 7"
    run = ended_run(page, server, one_rule(f"({shell}) 2> {{log}}") + "log = 'only.log'", cluster_id=cluster_id)
    expect(page.locator(".failure")).to_contain_text("exit status 7")
    click(page, "See its log", "link")
    expect(page.locator(".log")).to_have_text("broken pipe")

    edit(page, one_rule("cp {input} {output}").replace("only", "copy") + "input = ['genes.txt']")
    expect(page.locator("#edit .problems")).to_contain_text("genes.txt")
    page.keyboard.press("Escape")
    resume(page, "failed")
    expect(page.locator(".failure")).to_contain_text('"genes.txt" does not exist')
    diagnosis = server.owner().ok("GET", f"{run}/diagnostics")
    assert (diagnosis["failures"], "genes.txt" in diagnosis["error"]) == ([], True)

    click(page, "Files", "link")
    for content, label in (("TP53", "Add or replace files"), ("BRCA1", "Replace")):
        page.wait_for_load_state()
        page.get_by_label(label, exact=True).set_input_files(write("picked/genes.txt", content))
        expect(page.locator("#uploaded")).to_have_text("Saved genes.txt.")
        expect(page.locator("#changed")).to_be_visible()
        click(page, "Resume")
        expect(page.locator("#changed")).to_have_count(0)
        expect_status(page, "completed")
        assert (server.folder(run) / "out.txt").read_text() == content
        page.goto(f"{server.address}{run.removeprefix('/api')}?tab=files&path=genes.txt")

    page.goto(f"{server.address}{run.removeprefix('/api')}?tab=logs&instance=only")
    click(page, "See the instances that it has now", "link")
    expect(page.locator("#view td:first-child")).to_have_text(["copy"])


def test_an_uploaded_script_runs_however_it_was_saved(page, place, write):
    server, cluster_id = place
    write("project/main.oxoflow", one_rule("(./scripts/x.py; scripts/windows.sh; test ! -x genes.gtf) > {output}"))
    write("project/scripts/x.py", "#!/usr/bin/env python3\nprint('python')\n")
    write("project/scripts/windows.sh", codecs.BOM_UTF8 + b"#!/bin/sh\r\necho shell\r\n")
    write("project/genes.gtf", b"#!genome-build GRCh38\r\n")
    new_run(page, server)
    page.get_by_label("Add a folder").set_input_files("project")
    expect(page.locator("#chosen li")).to_have_count(3)
    page.get_by_label("Execute on cluster").select_option(cluster_id or "")
    click(page, "Start run")
    expect_status(page, "completed")
    found = [(folder_of(page, server) / name).read_bytes() for name in ("out.txt", "genes.gtf")]
    assert found == [b"python\nshell\n", b"#!genome-build GRCh38\r\n"]


def test_the_editor_shows_every_mistake_and_asks_before_it_drops_edits(page, answers, serve):
    run = ended_run(page, server := serve(), good := one_rule("touch {output}"))
    edit(page, good + "memory = '1GB'\nthreads = 'two'")
    mistakes = ["Error in rule only, memory", "Error in rule only, threads"]
    expect(page.locator("#edit .problems b")).to_have_count(2)
    assert sorted(page.locator("#edit .problems b").all_inner_texts()) == mistakes
    page.keyboard.press("Escape")
    click(page, "Resume")
    expect(page.locator("#page-problems b")).to_have_count(2)
    edit(page, good)
    expect(page.locator("#edit")).to_be_hidden()
    expect(page.locator(".problems li")).to_have_count(0)

    click(page, "Edit rule file")
    page.get_by_label("Rule file", exact=True).fill("# an hour's work")
    answers.agrees = False
    for _ in range(3):
        page.keyboard.press("Escape")
    page.locator("#edit").get_by_label("Close").click()
    expect(page.locator("#edit")).to_be_visible()
    answers.agrees = True
    page.keyboard.press("Escape")
    expect(page.locator("#edit")).to_be_hidden()
    assert (len(answers.questions), (server.folder(run) / "main.oxoflow").read_text()) == (5, good)


@pytest.mark.parametrize("step", ["_check_upload", "_provide_profile"])
def test_closing_new_run_stops_it_and_leaves_nothing(page, serve, write, monkeypatch, step):
    """The server is held in the middle of the upload, or of the check that comes before the start."""
    server, held = serve(), threading.Event()
    usual, turns = getattr(runs.RunService, step), server.server.runs._turns

    def hold(service, first, second):
        is_under_way = step != "_check_upload" or (first > 1 << 20 and list(runs_dir.glob("*/.partial-*")))
        if is_under_way and not held.is_set():
            held.set()
            until(lambda: turns._interrupted)
        usual(service, first, second)

    monkeypatch.setattr(runs.RunService, step, hold)
    runs_dir = server.server.runs.follower.runs_dir
    new_run(page, server)
    page.get_by_label("Rule file").fill(one_rule(f"touch {Path.cwd()}/ran {{output}}"))
    page.get_by_label("Add files").set_input_files(write("large.bin", bytes(40 << 20)))
    expect(page.locator("#chosen li")).to_have_count(1)
    click(page, "Start run")
    until(lambda: page.title() and held.is_set())
    page.keyboard.press("Escape")
    until(lambda: page.title() and not server.owner().ok("GET", "/api/runs")["total"])
    expect(page.locator("#runs")).to_contain_text("No runs yet")
    assert (list(runs_dir.iterdir()), Path("ran").exists()) == ([], False)


def test_search_failures_and_the_meaning_of_states(page, team):
    run = team.user("owner").new_run("#", cluster_id="hpc", draft=True)
    states = ["failed"] * 12 + ["pending"] + ["waiting"] * 2987
    team.hear(run, *({"name": f"align_S{n}", "rule": "align", "state": state} for n, state in enumerate(states)))
    sign_in(page, team, "owner")
    page.goto(team.address + run.removeprefix("/api"))
    expect(page.locator(".failure")).to_have_count(10)
    expect(page.locator("#notes")).to_contain_text("2 more failed")
    expect(page.locator(".meaning b")).to_have_text(["Pending", "Waiting"])
    page.get_by_label("Instance name").fill("s2871")
    page.keyboard.press("Enter")
    expect(page.locator("#view td:first-child")).to_have_text(["align_S2871"])


def test_results_have_globs_folders_and_absolute_paths(page, place, tmp_path):
    server, cluster_id = place
    outputs = ["parts/*.txt", "index", f"{tmp_path}/far.txt", f"{tmp_path}/distant"]
    shell = "mkdir -p parts; echo a > parts/a.txt; echo b > parts/b.txt; echo far > {output[2]}"
    shell += "; for top in index {output[3]}; do mkdir -p $top/deep; seq 999 > $top/deep/n; done"
    text = one_rule(shell + "; ln -s /etc {output[3]}/link")
    ended_run(page, server, text.replace("['out.txt']", str(outputs)), cluster_id=cluster_id)
    expect_status(page, "completed")
    click(page, "Results", "link")
    rows = page.locator("#view tbody tr")
    expect(rows).to_contain_text(["parts/a.txt", "parts/b.txt", "index/", "far.txt", "distant"])
    files = [downloaded(page, row.get_by_text("Download")) for row in rows.all()]
    assert [files[0], files[1], files[3]] == [b"a\n", b"b\n", b"far\n"]
    numbers = "".join(f"{n}\n" for n in range(1, 1000)).encode()
    for name, content in (("index", files[2]), ("distant", files[4])):
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            assert archive.extractfile(f"{name}/deep/n").read() == numbers
            assert name == "index" or archive.getmember("distant/link").linkname == "/etc"
    click(page, "Files", "link")
    with tarfile.open(fileobj=io.BytesIO(downloaded(page, page.get_by_text("Download the folder")))) as archive:
        assert {name.split("/")[1] for name in archive.getnames()[1:]} == {"main.oxoflow", "parts", "index"}


def test_only_a_declared_output_is_given_from_outside_the_folder(serve, write):
    api, secret = serve().owner(), write("secret.txt", "private words")
    api.ended(run := api.new_run(one_rule(f"ln -s {secret} link; touch {{output}}")))
    assert [api.get(f"{run}/download", params={"path": path}).status_code for path in (secret, "link")] == [400, 400]
    assert api.get(f"{run}/download", params={"path": ".gridflow"}).status_code == 404


def test_a_long_log_says_that_it_is_cut_and_offers_the_whole(page, place, gate):
    server, cluster_id = place
    talk = r"seq 100000; printf \"\\033[1;31mred\\033(B\\033[m\\n10%%\\r100%%\\n\""
    run = server.owner().new_run(gated(gate).replace("echo waiting", talk), cluster_id=cluster_id)
    whole = "".join(f"{n}\n" for n in range(1, 100_001)).encode() + b"\033[1;31mred\033(B\033[m\n10%\r100%\n"
    open_run(page, server, run)
    click(page, "first", "link")
    for status in ("running", "completed"):
        expect_status(page, status)
        expect(page.locator(".log")).to_contain_text("100%")
        assert page.locator(".log").text_content().endswith("\n100000\nred\n100%\n")
        expect(page.locator(".cut")).to_contain_text("Only the last 256 KiB")
        assert downloaded(page, page.get_by_text("Download the whole log")) == whole
        gate.touch()


def test_the_runs_own_long_log_outlives_the_clusters_copy(page, place):
    server, cluster_id = place
    text = EXAMPLE.replace('["liver", "lung", "skin"]', str(["liver", "lung", "skin", *map(str, range(2000))]))
    run = ended_run(page, server, text, cluster_id=cluster_id, dry_run=True)
    if cluster_id:
        click(page, "Free cluster space")
        expect(page.locator("#actions")).to_contain_text("Cluster space freed")
        page.reload()
        expect(page.get_by_role("button", name="Free cluster space")).to_have_count(0)
    click(page, "Logs", "link")
    whole = downloaded(page, page.get_by_text("Download the whole log")).decode()
    assert len(whole) > 256 << 10 and whole.endswith(server.owner().ok("GET", f"{run}/logs")["stdout"])
    if cluster_id:
        server.owner().ok("POST", f"{run}/validate")
        page.reload()
        expect(page.get_by_role("button", name="Free cluster space")).to_have_count(1)


def test_a_page_whose_refresh_breaks_off_says_so_and_catches_up(page, command):
    page.goto(command().link)
    click(page, "New run")
    with answers_broken_off(page, page.url):
        click(page, "Close")
        expect(page.locator("#offline")).to_be_visible()
    expect(page.locator("#offline")).to_be_hidden()


def test_an_answer_that_breaks_off_does_not_pass_for_done_or_undone(page, command):
    page.goto(command().link)
    click(page, "New run")
    page.get_by_label("Rule file").fill(THRESHOLD)
    with answers_broken_off(page, "**/start"):
        click(page, "Start run")
        expect(page.locator("#new-run [data-error]")).to_contain_text("broke off. Reload the page")


def test_cancel_while_the_server_is_down(page, command, gate):
    server = command()
    with Client(server.address, server.token) as api:
        run = api.new_run(gated(gate))
    page.goto(server.link)
    page.goto(server.address.rstrip("/") + run.removeprefix("/api"))
    until(lambda: starts(gate))
    server.kill()
    click(page, "Cancel run")
    expect(page.locator("#trouble")).to_contain_text("nothing was cancelled")
    command(port=server.port)
    expect(page.locator("#trouble")).to_be_hidden()
    gate.touch()
    expect_status(page, "completed")
