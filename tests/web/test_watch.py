"""`serve --watch`. What the server says of a folder is compared with what `gridflow jobs` says of it."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

import gridflow
from gridflow.model.settings import Settings
from gridflow.remote.server_config import load_server_config
from gridflow.store.folder import StateFolder
from gridflow.store.journal import JournalReader, read_journal
from tests.programs import await_starts, gated, go, on, still_running
from tests.testbed import until
from tests.web import servers
from tests.web.browser import click, expect_status

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


class Watch:
    def __init__(self, server, api):
        self.server, self.api = server, api
        self.page = "/folders/" + api.ok("GET", "/api/folders")["items"][0]["id"]
        self.route = f"/api{self.page}"

    def jobs(self, **query):
        return self.api.ok("GET", f"{self.route}/jobs", params=query)["items"]

    def states(self):
        return sorted(job["state"] for job in self.jobs())

    def open(self, page):
        page.goto(f"{self.server.address}/?token={self.server.server.personal_token}")
        click(page, "Folders", "link")
        click(page, "work", "link")


@pytest.fixture
def watch(serve, tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    server = serve(watch=[tmp_path / "work"])
    yield Watch(server, server.owner())
    go()


def users_files():
    found = (path for path in Path().rglob("*") if path.parts[0] != ".gridflow" and path.is_file())
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in found if not path.match("stderr.*")}


@on("local", "slurm")
def test_the_api_says_what_gridflow_jobs_says_at_each_turn(site, watch, program, cli):
    def agree():
        return watch.jobs() == json.loads(cli("jobs", "--json").stdout)["jobs"]

    assert (watch.jobs(), os.listdir()) == ([], [])
    code = f"""
        gridflow.run(["echo a", "echo b", "echo c"], job_pack=3, job_name="packed")
        with gridflow.JobPoolExecutor() as pool:
            pool.submit(abs, -1).result()
        first = gridflow.submit({gated("first")!r}, job_name="first")
        gridflow.submit("echo after", job_name="after", job_after=[first]).detach()
        gridflow.run([{gated("x")!r}, {gated("y", "later")!r}], job_name="array")
    """
    pipeline = program(code)
    await_starts(3)
    until(lambda: watch.states().count("running") == 3 and agree())
    pipeline.process.kill()
    pipeline.process.wait()
    until(agree)
    adopter = program(f"gridflow.run([{gated('x')!r}, {gated('y', 'later')!r}], job_name='array')")
    go()
    until(lambda: watch.states().count("running") <= 1 and agree())
    go("later")
    assert adopter.process.wait() == 0
    cli("cancel", "--all")
    until(lambda: not {"running", "pending"} & set(watch.states()) and agree())
    assert [job["statement"] for job in watch.jobs(name="packed", search="ECHO b")] == ["echo b"]
    assert watch.jobs(offset=1, limit=2) == watch.jobs()[1:3]


def test_a_journal_that_is_read_as_it_grows_gives_what_one_reading_gives(tmp_path):
    gridflow.run(["true", "echo b", "false"], job_retries=1, ignore_errors=True)
    (source,) = Path(".gridflow/drivers").glob("*/journal.jsonl")
    content, chance = source.read_bytes(), random.Random(3)

    def described(records):
        return [(ref, one.state, one.job_id, one.closed, one.usage, one.earlier) for ref, one in records.items()]

    for _ in range(30):
        reader, copy = JournalReader(str(tmp_path)), tmp_path / "journal.jsonl"
        for end in [*sorted(chance.sample(range(len(content)), 5)), len(content)]:
            # As NFS shows a part that has yet to arrive.
            hole = chance.randrange(end + 1)
            copy.write_bytes(content[:hole] + bytes(min(40, end - hole)) + content[hole + 40 : end])
            reader.read()
            copy.write_bytes(content[:end])
            reader.read()
            assert sorted(described(reader.records)) == sorted(described(read_journal(str(tmp_path))))
        assert len(reader.records) >= 3


def test_a_job_with_its_attempts_a_log_that_follows_and_cancel(page, watch, program):
    statement = "test -e tried || { touch tried; echo first try >&2; exit 3; }; echo so far; "
    statement += f"{gated('a', 'more')}; {gated('b')}"
    pipeline = program(
        f"""
        other = gridflow.submit({gated("other")!r}, job_name="other")
        gridflow.run({statement!r}, job_name="align", job_retries=3, job_memory="100M", ignore_errors=True)
        other.result()
        """
    )
    watch.open(page)
    row = page.locator("#jobs tr", has_text="align")
    expect(row.locator("td").nth(3)).to_have_text("2")
    expect(row).to_contain_text("running")
    expect(row).to_contain_text("100M asked")
    expect(page.locator("#names tr", has_text="align")).to_contain_text("1 running")
    row.get_by_role("link").click()
    expect(page.locator(".statement")).to_contain_text("echo so far")
    expect(page.locator("#attempts tr").nth(1)).to_contain_text("exit status 3")
    expect(page.locator(".log")).to_have_text("so far")
    go("more")
    expect(page.locator(".log")).to_have_text("so far a")
    await_starts(3)
    before = users_files()
    click(page, "Cancel job")
    expect_status(page, "cancelled")
    until(lambda: still_running() == ["other"])
    assert users_files() == before
    click(page, "Attempt 1", "link")
    expect(page.locator(".log")).to_have_text("first try")
    assert watch.api.post(f"{watch.route}/cancel", params={"job": "align"}).status_code == 409

    watch.open(page)
    click(page, "Drivers", "link")
    expect(page.locator("#drivers tr", has_text="pipeline.py")).to_contain_text(str(pipeline.process.pid))
    click(page, "Timeline", "link")
    expect(page.locator(".timeline rect.failed")).to_have_count(1)
    click(page, "Cancel all")
    until(lambda: page.title() and not still_running())
    pipeline.process.wait()
    assert watch.states() == ["cancelled", "cancelled", "failed"]
    click(page, "Report", "link")
    expect(page.frame_locator("iframe").locator("body")).to_contain_text("align")


@pytest.mark.parametrize("button", ["Cancel job", "Cancel all"])
def test_a_job_that_awaits_its_retry_is_pending_and_can_be_cancelled(page, watch, program, cli, button):
    pipeline = program("gridflow.run('exit 3', job_name='again', job_retries=2, cluster_retry_delay='1h')")
    watch.open(page)
    expect(page.locator("#jobs tr", has_text="pending")).to_contain_text("waiting for a retry")
    assert "failed (exit 3; will be retried)" in cli("jobs").stdout
    if button == "Cancel job":
        page.locator("#jobs").get_by_role("link", name="again").click()
    with page.expect_response("**/cancel*") as answer:
        click(page, button)
    assert len(answer.value.json()["cancelled"]) == 1
    assert pipeline.process.wait() != 0
    expect(page.locator("main")).not_to_contain_text("waiting for a retry")
    assert watch.states() == ["failed"]


def test_a_killed_driver_does_not_pass_for_one_that_ended(page, watch, program):
    program("gridflow.submit('true').detach(); gridflow.run('exit 3')", script="raises.py").process.wait()
    code = f"gridflow.run({gated('first')!r}); gridflow.run('echo second')"
    pipeline = program(code)
    await_starts(1)
    pipeline.process.kill()
    go()
    until(lambda: watch.states() == ["completed", "completed", "failed"])
    watch.open(page)
    click(page, "Drivers", "link")
    expect(page.locator("#killed")).to_be_visible()
    expect(page.locator("#drivers tr", has_text="pipeline.py")).to_contain_text("dead")
    program(code).finish()
    expect(page.locator("#killed")).to_have_count(0)
    expect(page.locator("#drivers")).not_to_contain_text("dead")


@on("local", "slurm")
@pytest.mark.parametrize("is_killed", [False, True])
def test_cancelling_in_a_copy_of_the_folder_spares_the_originals_job(site, watch, program, cli, is_killed):
    pipeline = program(f"gridflow.run({gated('a')!r})")
    await_starts(1)
    until(lambda: watch.jobs()[0]["job_id"])
    if is_killed:
        pipeline.process.kill()
        pipeline.process.wait()
    shutil.copytree(".", "../copy", symlinks=True)
    (job,) = json.loads(cli("jobs", "--json", "-d", "../copy").stdout)["jobs"]
    assert job["state"] == "lost" and os.getcwd() in job["cause"]
    assert cli("cancel", "--all", "-d", "../copy").stdout == "Nothing to cancel.\n"
    go()
    until(lambda: watch.states() == ["completed"])


@on("slurm")
def test_a_pending_job_has_the_schedulers_reason(site, page, watch, program, queued):
    program("gridflow.run('true', job_name='held', job_options='--hold')")
    watch.open(page)
    expect(page.locator("#jobs tr", has_text="pending").locator(".cause")).to_have_text("JobHeldUser")
    click(page, "Cancel all")
    expect(page.locator("#jobs")).to_contain_text("cancelled")
    until(lambda: not queued())


def test_a_rule_files_graph_instances_and_log(page, watch, cli):
    broken = "[[rules]]\nname = 'broken'\ninput = ['gc.tsv']\noutput = ['x']\nlog = 'x.log'\nshell = 'ls nope 2> {log}'"
    Path("main.oxoflow").write_text(f"{servers.EXAMPLE}\n{broken}")
    cli("run", status=1)
    before = users_files()
    watch.open(page)
    click(page, "Rules", "link")
    expect(page.locator("#workflow")).to_have_text("gc-content failed")
    expect(page.locator(".graph .node.good .name")).to_have_text(["simulate", "count", "summarise"])
    expect(page.locator(".graph .edge")).to_have_count(3)
    page.get_by_label("Instance name").fill("count LUNG")
    click(page, "Search")
    expect(page.locator("#view td:first-child")).to_have_text(["count_tissue_lung"])
    click(page, "See its log", "link")
    expect(page.locator(".log")).to_contain_text("nope")
    page.goto(f"{watch.server.address}{watch.page}/job?job=gone")
    click(page, "See the folder's jobs", "link")
    expect(page.locator("#jobs tr")).to_have_count(9)
    assert users_files() == before
    cli("run", status=1)
    logs = watch.api.ok("GET", f"{watch.route}/logs", params={"job": watch.jobs(name="broken")[0]["ref"]})
    assert logs["rule_log"] == {"path": "x.log", "text": "", "left_out": "it is now the log of a later job"}


def test_no_file_but_a_log_is_served(watch, tmp_path):
    (tmp_path / "secret").write_text("private words")
    gridflow.run(r"head -c 300000 /dev/zero | tr '\0' x; echo oops >&2", job_name="talks")
    (job,) = watch.jobs()
    logs = watch.api.ok("GET", f"{watch.route}/logs", params={"job": "talks"})
    assert (len(logs["stdout"]), logs["stderr"], logs["cut"]) == (256 << 10, "oops\n", ["stdout"])
    assert watch.api.get(f"{watch.route}/logs/stdout", params={"job": job["ref"]}).text == "x" * 300_000
    os.remove(job["stdout"])
    os.symlink(tmp_path / "secret", job["stdout"])
    for path in (f"{watch.route}/logs", f"{watch.route}/logs/stdout", f"{watch.page}/job"):
        for wanted in ("talks", "../secret", str(tmp_path / "secret")):
            assert "private words" not in watch.api.get(path, params={"job": wanted}).text


def test_a_folder_that_keeps_its_state_elsewhere(watch, cli, tmp_path, monkeypatch):
    Path("gridflow.yml").write_text(f"cluster:\n  state_dir: {tmp_path}/state\n")
    cli("exec", "echo apart")
    monkeypatch.chdir(tmp_path)
    (job,) = watch.jobs()
    assert watch.api.ok("GET", f"{watch.route}/logs", params={"job": job["ref"]})["stdout"] == "apart\n"


def test_a_folder_that_cannot_be_read_says_why(watch):
    StateFolder(".", Settings()).create()
    Path(".gridflow/FORMAT").write_text("99\n")
    assert "upgrade gridflow" in watch.api.get(f"{watch.route}/jobs").json()["detail"]
    for page in (
        "/folders",
        watch.page,
        f"{watch.page}?tab=rules",
        f"{watch.page}?tab=report",
        f"{watch.page}/job?job=a",
    ):
        until(lambda page=page: "upgrade gridflow" in watch.api.get(page).raise_for_status().text)


def test_only_admins_see_the_folders_of_a_team(serve, tmp_path):
    server = serve(mode="team", watch=[tmp_path])
    admin, user = Watch(server, server.user("admin", admin=True)), server.user("user")
    pages = ["/folders", *(admin.page + path for path in ("", "/job?job=a", "/report"))]
    routes = [
        "/api/folders",
        *(admin.route + path for path in ("/jobs", "/logs?job=a", "/logs/stdout?job=a", "/report")),
    ]
    assert {user.get(path).status_code for path in pages + routes} == {403}
    assert user.post(f"{admin.route}/cancel").status_code == 403
    assert ["Folders" in client.get("/").text for client in (admin.api, user)] == [True, False]


def test_folders_come_from_the_flag_or_the_file(command, cli, tmp_path):
    for name in ("a", "b"):
        Path(name).mkdir()
    server = command("--watch", "a", "--watch", "b/", "--watch", "./a")
    with servers.Client(server.address, server.token) as api:
        assert [one["path"] for one in api.ok("GET", "/api/folders")["items"]] == [f"{tmp_path}/a", f"{tmp_path}/b"]
    assert "does not exist" in cli("serve", "--watch", "c", status=2).stderr
    Path("a/server.toml").write_text("watch = ['c', '~']")
    assert load_server_config("a/server.toml").watch == (tmp_path / "a/c", Path.home())
    assert "a/c cannot be watched" in cli("serve", "--config", "a/server.toml", status=2).stderr
