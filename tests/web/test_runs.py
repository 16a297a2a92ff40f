"""Runs on the server itself, through the API."""

import os
import signal

import psutil
import pytest

from tests.testbed import until
from tests.web.servers import EXAMPLE, gated, one_rule, starts


@pytest.fixture
def server(serve, tmp_path):
    return serve(profiles_dir=tmp_path / "profiles")


@pytest.fixture
def api(server):
    return server.owner()


def test_every_view_of_a_finished_run(server, api):
    run = api.new_run(EXAMPLE, max_jobs=2, keep_going=True)
    found = api.ended(run)
    assert (found["status"], found["name"], found["counts"]) == ("completed", "gc-content", {"completed": 7})
    assert api.ok("GET", f"{run}/dag-status") == [
        {"name": "simulate", "counts": {"completed": 3}, "depends_on": []},
        {"name": "count", "counts": {"completed": 3}, "depends_on": ["simulate"]},
        {"name": "summarise", "counts": {"completed": 1}, "depends_on": ["count"]},
    ]
    page = api.ok("GET", f"{run}/instances", params={"rule": "count", "offset": 2})
    assert ([item["name"] for item in page["items"]], page["total"]) == (["count_tissue_skin"], 3)
    assert api.ok("GET", f"{run}/results")["items"][0]["path"] == "gc.tsv"
    assert [item["name"] for item in api.ok("GET", f"{run}/files")["items"]] == [
        "counts",
        "reads",
        "gc.tsv",
        "main.oxoflow",
    ]
    rows = api.ok("GET", f"{run}/preview", params={"path": "gc.tsv"})["rows"]
    assert [row[:2] for row in rows] == [["sample", "bases"], ["liver", "60000"], ["lung", "60000"], ["skin", "60000"]]
    assert api.get(f"{run}/files?path=gc.tsv").content == (server.folder(run) / "gc.tsv").read_bytes()
    assert len(api.ok("GET", f"{run}/report")["groups"]) == 3
    report = api.get(f"{run}/report?format=html")
    assert "summarise" in report.text and report.headers["content-security-policy"].startswith("sandbox")
    for tab in ("instances", "logs", "results", "files", "report"):
        assert api.get(run.removeprefix("/api"), params={"tab": tab}).status_code == 200
    api.ok("DELETE", run)
    assert (api.get(run).status_code, server.folder(run).exists()) == (404, False)


def test_a_failure_has_its_cause_and_log_and_can_be_mended_and_resumed(api):
    run = api.new_run(one_rule("echo 'no reference' >&2; exit 3"))
    assert (api.ended(run)["status"], api.post(f"{run}/cancel").status_code) == ("failed", 409)
    (failure,) = api.ok("GET", f"{run}/diagnostics")["failures"]
    assert (failure["name"], failure["exit_status"]) == ("only", 3)
    assert api.ok("GET", f"{run}/logs?instance=only")["stderr"] == "no reference\n"
    assert "only" in api.ok("GET", f"{run}/logs")["stdout"]
    assert "<strong>only</strong>: exit status 3" in api.get(run.removeprefix("/api")).text
    api.ok("PUT", f"{run}/files?path=main.oxoflow", content=one_rule("echo mended > {output}"))
    assert api.ok("POST", f"{run}/resume")["attempt"] == 2
    assert api.ended(run)["status"] == "completed"
    assert api.get(f"{run}/files?path=out.txt").text == "mended\n"


def test_the_logs_have_the_one_that_the_command_writes_itself(api, tmp_path):
    run = api.new_run(one_rule("echo '<no reference>' > {log}; exit 3") + "log = 'logs/only.log'")
    api.ended(run)
    logs, page = f"{run}/logs?instance=only", f"{run.removeprefix('/api')}?tab=logs&instance=only"
    assert api.ok("GET", logs)["rule_log"] == {"path": "logs/only.log", "text": "<no reference>\n", "left_out": None}
    shown = api.get(page).text
    assert ("logs/only.log" in shown, "&lt;no reference&gt;" in shown, "log is empty" in shown) == (True, True, False)

    def run_with(rule_file):
        api.ok("PUT", f"{run}/files?path=main.oxoflow", content=rule_file)
        api.ok("POST", f"{run}/resume")
        api.ended(run)
        return api.ok("GET", logs)

    outside = run_with(one_rule("echo far > {log}; exit 3") + f"log = '{tmp_path}/far.log'")
    assert ((tmp_path / "far.log").read_text(), outside["rule_log"]["text"]) == ("far\n", "")
    assert "far.log is left out, since it is outside" in api.get(page).text
    # This log is gridflow's copy of the two streams, and would repeat them.
    copied = run_with(one_rule("echo said; exit 3") + "log = 'logs/only.log'")
    assert (copied["stdout"], copied["rule_log"]) == ("said\n", None)


def test_a_rule_file_with_errors_makes_no_run(server, api):
    for text, words in [("[workflow", "line 1"), (one_rule("true") + "memory = '2GB'", "2G")]:
        response = api.post("/api/runs", json={"toml_content": text + "\n"})
        assert (response.status_code, words in response.json()["problems"][0]["message"]) == (422, True)
    assert "did you mean 'cluster_id'" in api.post("/api/runs", json={"toml_content": "#", "clusterid": "a"}).text
    assert "no connection 'a'" in api.post("/api/runs", json={"toml_content": "#", "cluster_id": "a"}).text
    assert (api.ok("GET", "/api/runs")["total"], os.listdir(server.server.runs.follower.runs_dir)) == (0, [])


def test_a_draft_takes_uploads_a_profile_config_values_and_a_dry_run(api, tmp_path):
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles/lab.toml").write_text("[config]\nsite = 'lab'\n")
    rule_file = one_rule("echo {config.site} {config.word} | cat - {input} > {output}") + "input = ['in/a.bin']\n"
    run = api.new_run("\ufeff" + (rule_file + "[config]\nword = 'old'\n").replace("\n", "\r\n"), draft=True)
    options = {"profile": "lab", "config": {"word": "new"}}
    assert api.ok("GET", "/api/profiles") == ["lab"]
    assert "in/a.bin" in api.ok("POST", f"{run}/validate", json=options)["problems"][0]["message"]
    api.ok("PUT", f"{run}/files?path=in/a.bin", content=b"\0\xff")
    assert api.ok("POST", f"{run}/validate", json=options) == {"valid": True, "problems": []}
    api.ok("POST", f"{run}/start", json=options | {"dry_run": True})
    assert api.ended(run)["status"] == "completed"
    assert "echo lab new" in api.ok("GET", f"{run}/logs")["stdout"]
    assert (api.get(f"{run}/files?path=out.txt").status_code, api.delete(f"{run}/draft").status_code) == (404, 409)
    api.ok("POST", f"{run}/resume", json=options)
    api.ended(run)
    assert api.get(f"{run}/files?path=out.txt").content == b"lab new\n\0\xff"
    assert api.ok("GET", f"{run}/preview?path=out.txt")["kind"] == "binary"


def test_cancel_then_resume(api, gate):
    run = api.new_run(gated(gate))
    until(lambda: starts(gate))
    assert {api.delete(run).status_code, api.post(f"{run}/resume").status_code} == {409}
    assert api.put(f"{run}/files?path=a", content=b"x").status_code == 409
    assert api.ok("POST", f"{run}/cancel")["status"] in ("cancelling", "cancelled")
    assert api.ended(run)["status"] == "cancelled"
    gate.touch()
    api.ok("POST", f"{run}/retry")
    assert (api.ended(run)["status"], starts(gate)) == ("completed", ["first", "first", "second"])


def test_a_cancel_straight_after_the_start_is_not_lost(api, gate):
    run = api.new_run(gated(gate))
    api.ok("POST", f"{run}/cancel")
    assert api.ended(run)["status"] == "cancelled"


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_in_hpc_mode_jobs_go_to_the_scheduler_and_outlive_a_killed_driver(serve, site, gate, queued):
    server = serve(mode="hpc", allow_local_runs=True)
    api = server.user("user")
    run = api.new_run(gated(gate))
    until(lambda: starts(gate))
    (job,) = queued()
    wrapper = int((server.folder(run) / ".gridflow-launch/1/process").read_text().split()[0])
    assert psutil.Process(wrapper).cwd() == str(server.folder(run))
    os.killpg(wrapper, signal.SIGKILL)
    assert (api.ended(run)["status"], queued(), api.delete(run).status_code) == ("interrupted", [job], 409)
    api.ok("POST", f"{run}/resume")
    until(lambda: api.ok("GET", run)["status"] == "running")
    gate.touch()
    assert (api.ended(run)["status"], starts(gate)) == ("completed", ["first", "second"])


def test_failed_and_running_instances_can_be_listed_first(server, api):
    run = api.new_run("#", draft=True)
    states = ["completed", "running", "waiting", "timeout"]
    server.hear(run, *({"name": state, "rule": "r", "state": state} for state in states))
    for query, expected in [("", states), ("urgent_first=true", ["timeout", "running", "completed", "waiting"])]:
        assert [item["state"] for item in api.ok("GET", f"{run}/instances?{query}")["items"]] == expected


def test_runs_are_listed_in_pages(api):
    made = [api.new_run("#", draft=True, name=str(number)) for number in range(3)]
    first = api.ok("GET", "/api/runs?limit=2")
    rest = api.ok("GET", "/api/runs", params={"cursor": first["next_cursor"]})
    assert [f"/api/runs/{run['run_id']}" for run in first["items"] + rest["items"]] == made[::-1]
    assert (first["total"], rest["next_cursor"]) == (3, None)
