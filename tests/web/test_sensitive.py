"""A sensitive config value is in no file and no reply."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gridflow.remote.memory import Memory
from tests.programs import AWAIT_GATE
from tests.testbed import until
from tests.web.servers import PRIVATE, SECRET, Client, one_rule, starts
from tests.web.twins import write

CONFIG = {"token": SECRET, "word": "plain"}
SHOWN = {"token": "***", "word": "plain"}
DECLARATION = "[config]\ntoken = { required = true, sensitive = true }\n"


def talkative(gate):
    shell = "echo {config.token}; echo own {config.token} > {log}; "
    shell += f"echo only >> {gate}.starts; {AWAIT_GATE} until-{gate}; echo {{config.token}} | rev > {{output}}"
    return one_rule(shell) + "log = 'only.log'\n" + DECLARATION + "word = 'none'\n"


def holders(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if SECRET.encode() in path.read_bytes()]


def replies(api, run):
    views = ["", "/status", "/dag-status", "/instances", "/diagnostics", "/logs", "/logs?instance=only", "/results"]
    tabs = ["instances", "logs", "logs&instance=only", "results", "files", "report"]
    paths = ["/", "/api/runs", *(run + view for view in [*views, "/files", "/report", "/leftovers"])]
    return "".join(api.get(path).text for path in paths + [f"{run.removeprefix('/api')}?tab={tab}" for tab in tabs])


def test_a_terminal_keeps_no_value_and_still_knows_its_run_again(login_node, terminal_to, gate, tmp_path):
    start = terminal_to(login_node)
    write(Path("project"), "main.oxoflow", talkative(gate))
    with start("-v", f"token={SECRET}") as first:
        until(lambda: starts(gate))
        first.kill()
    (launch,) = tmp_path.glob("cluster/runs/*/.gridflow-launch")
    assert holders(tmp_path / "project") + holders(launch) == []
    gate.touch()
    with start("-v", f"token={SECRET}") as second:
        printed = second.stdout.read()
    assert (second.returncode, "Following the run" in printed, "Running in" in printed) == (0, True, False)
    assert (Path("project/out.txt").read_text(), SECRET in printed) == (f"{SECRET[::-1]}\n", False)
    assert holders(tmp_path) == []


def test_a_changed_value_is_another_command_and_the_first_releases_record_is_understood():
    command, memory = ["run", "token=a"], Memory("runs/one")
    for kept in (memory.fingerprint(command), command):
        memory.arguments = kept
        assert (memory.was_started_with(command), memory.was_started_with(["run", "token=b"])) == (True, False)


@pytest.mark.parametrize("cluster_id", ["testbed", None])
def test_the_server_stores_and_shows_no_value(serve, login_node, gate, tmp_path, cluster_id):
    api = serve(clusters=[login_node]).owner()
    run = api.new_run(talkative(gate), cluster_id=cluster_id, config=CONFIG, dry_run=True)
    options = api.ended(run)["options"]
    assert (options["config"], SECRET in replies(api, run), holders(tmp_path)) == (SHOWN, False, [])

    api.ok("POST", f"{run}/resume", json=options | {"dry_run": False})
    until(lambda: starts(gate) and api.ok("GET", run)["counts"].get("running"))
    assert "not masked yet" in api.ok("GET", f"{run}/logs?instance=only")["rule_log"]["left_out"]
    assert SECRET not in replies(api, run)
    # The job's variables and its own log have the value for as long as it runs.
    assert [path for path in holders(tmp_path) if path.name != "only.log" and "work" not in path.parts] == []
    gate.touch()
    assert api.ended(run)["status"] == "completed"
    assert api.get(f"{run}/files?path=out.txt").text == f"{SECRET[::-1]}\n"
    assert api.ok("GET", f"{run}/logs?instance=only")["rule_log"]["text"] == "own ***\n"
    assert (SECRET in replies(api, run), holders(tmp_path)) == (False, [])


def test_after_a_restart_a_run_goes_on_and_a_resume_asks_for_the_value(command, gate, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    first = command()
    with Client(first.address, first.token) as api:
        run = api.new_run(talkative(gate), config=CONFIG)
        until(lambda: starts(gate) and api.ok("GET", run)["status"] == "running")
    first.kill()
    second = command()
    gate.touch()
    with Client(second.address, second.token) as api:
        assert api.ended(run)["status"] == "completed"
        for body in (None, {"config": SHOWN}):
            refusal = api.post(f"{run}/resume", json=body)
            assert (refusal.status_code, "give token again" in refusal.text) == (422, True)
        assert api.ok("POST", f"{run}/resume", json={"config": CONFIG})["options"]["config"] == SHOWN
        assert (api.ended(run)["status"], starts(gate), holders(tmp_path)) == ("completed", ["only"], [])


def test_a_start_that_a_restart_cut_short_never_runs_without_its_value(serve, monkeypatch):
    first = serve()
    monkeypatch.setattr(first.server.runs.follower, "attend", lambda _: None)
    run = first.owner().new_run(PRIVATE, config={"token": SECRET})
    api = serve().owner()
    found = api.ended(run)
    assert (found["status"], "give token" in found["notes"][0]) == ("cancelled", True)
    assert api.get(f"{run}/files?path=out.txt").status_code == 404


@pytest.mark.parametrize(
    ("more", "fields", "shown"),
    [
        ("", {}, SHOWN),
        ("[[include]]\npath = 'lib/a.oxoflow'", {}, SHOWN),
        ("", {"profile": "lab"}, SHOWN),
        ("[[include]]\npath = '/on/the/cluster.oxoflow'", {}, dict.fromkeys(CONFIG, "***")),
        ("[[include]]\npath = 'main.oxoflow'", {}, dict.fromkeys(CONFIG, "***")),
        ("[broken", {}, dict.fromkeys(CONFIG, "***")),
    ],
    ids=["undeclared", "include", "profile", "outside", "loop", "broken"],
)
def test_a_draft_withholds_what_is_or_may_be_sensitive(team, tmp_path, more, fields, shown):
    api = team.user("user")
    declaration = "[config]\ntoken = { default = 'none', sensitive = true }"
    files = {"lib/a.oxoflow": "[[include]]\npath = 'b.oxoflow'", "lib/b.oxoflow": declaration}
    files["profiles/lab.toml"] = declaration
    rule_file = f"[config]\nword = 'none'\n{more}"
    run = api.new_run(rule_file, cluster_id="hpc", draft=True, config=CONFIG, files=files, **fields)
    assert (api.ok("GET", run)["options"]["config"], holders(tmp_path)) == (shown, [])


def test_a_value_that_the_first_release_stored_is_erased_and_still_used(serve, tmp_path):
    run = serve().owner().new_run(PRIVATE, draft=True)
    with closing(sqlite3.connect(tmp_path / "data/server.db")) as database, database:
        database.execute("UPDATE runs SET options = ?", [json.dumps({"config": CONFIG})])
    assert holders(tmp_path) == [tmp_path / "data/server.db"]
    api = serve().owner()
    assert (api.ok("GET", run)["options"]["config"], holders(tmp_path)) == (SHOWN, [])
    api.ok("POST", f"{run}/start")
    assert api.ended(run)["status"] == "completed"
    assert api.get(f"{run}/files?path=out.txt").text == f"{SECRET[::-1]}\n"
