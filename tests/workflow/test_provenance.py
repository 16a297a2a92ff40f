"""`gridflow provenance`, and the methods part of the report."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from gridflow.report import render_html
from tests.workflow.support import gridflow, invoke, rule, samples, workflow, write


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def lineage(path, *arguments):
    found = json.loads(invoke("provenance", path, "--json", *arguments).stdout)
    return found["file"], {step["instance"]: step for step in found["steps"]}


@pytest.fixture
def analysis():
    for name in "AB":
        write(f"raw/{name}", f"{name}\n")
    workflow(
        '[config]\nword = "<b>"\nunused = 1\ntoken = { default = "dummy-value-1234", sensitive = true }',
        samples("A", "B"),
        rule("setup", "true {config.token}"),
        rule(
            "tag",
            "(cat {input}; echo {config.word:q}) > {output}",
            input=["raw/{sample}"],
            output=["t/{sample}"],
            temporary=True,
        ),
        rule("table", "cat {input} > {output}", input=["t/*"], output=["out/table"], depends_on=["setup"]),
        rule("apart", "touch {output}", output=["apart"]),
    )
    gridflow("run")


def test_it_leads_back_to_the_sources_through_files_that_have_gone(analysis):
    file, steps = lineage("out/table")
    assert (file["sha256"], file["made_by"]) == (sha256("A\n<b>\nB\n<b>\n"), "table")
    assert set(steps) == {"table", "tag_g_A", "tag_g_B", "setup"}
    assert [(one["path"], one["state"], one["sha256"]) for one in steps["table"]["inputs"]] == [
        (f"t/{name}", "gone", sha256(f"{name}\n<b>\n")) for name in "AB"
    ]
    tag = steps["tag_g_A"]
    assert (tag["command"], tag["config"]) == ("(cat raw/A; echo '<b>') > t/A", {"word": "<b>"})
    assert (tag["inputs"][0]["origin"], tag["inputs"][0]["sha256"]) == ("source", sha256("A\n"))
    assert tag["job_id"]
    assert tag["start_time"] <= tag["end_time"] <= steps["table"]["end_time"]


def test_it_shows_the_jobs_as_they_ran_whatever_has_happened_since(analysis, monkeypatch):
    write("raw/A", "changed\n")
    gridflow("run", "-t", "tag", "word=new")
    shutil.rmtree(".gridflow/drivers")
    os.remove("main.oxoflow")
    monkeypatch.chdir("out")
    tag = lineage("table")[1]["tag_g_A"]
    assert tag["config"] == {"word": "<b>"}
    assert [(one["state"], one["sha256"]) for one in tag["inputs"]] == [("changed", sha256("A\n"))]
    assert lineage("../t/A")[1]["tag_g_A"]["config"] == {"word": "new"}


def test_a_file_that_no_job_left_so_is_not_passed_off_as_its_work(analysis):
    write("out/table", "by hand")
    for _ in range(2):
        assert lineage("out/table")[0]["origin"] == "edited"
        assert "changed by a person" in invoke("provenance", "out/table").stdout
        gridflow("run")
    assert lineage("raw/A") == ({**lineage("raw/A")[0], "origin": "source"}, {})
    write("stray", "")
    assert "no record of stray" in invoke("provenance", "stray", status=2).stderr


def test_without_the_log_the_journals_give_a_part(analysis):
    os.remove(".gridflow/provenance.jsonl")
    step = lineage("t/A")[1]["tag_g_A"]
    assert (step["is_complete"], step["inputs"][0]["path"]) == (False, "raw/A")
    assert "cat raw/A" in step["command"]


def test_a_torn_line_costs_only_itself_and_a_later_format_is_refused(analysis):
    log = Path(".gridflow/provenance.jsonl")
    log.write_text(log.read_text() + '{"instance":"to')
    gridflow("run", "--force", "apart")
    assert lineage("apart")[1]["apart"]["is_complete"]
    log.write_text('{"format":2}\n')
    assert "upgrade gridflow" in invoke("provenance", "apart", status=2).stderr


def test_the_report_has_the_methods_as_text_and_without_secrets(analysis):
    gridflow("run", "word=<i>")
    methods = render_html(".").partition("<h2>Methods</h2>")[2]
    assert "word = &lt;i&gt;" in methods
    assert "cat raw/B" in methods
    assert "&lt;b&gt;" not in methods
    texts = (methods, invoke("provenance", "out/table").stdout, Path(".gridflow/provenance.jsonl").read_text())
    assert all("***" in text and "dummy-value" not in text for text in texts)


def test_the_methods_leave_out_a_dropped_sample(analysis):
    write("main.oxoflow", Path("main.oxoflow").read_text().replace('["A", "B"]', '["A"]'))
    for flags in ((), ("-t", "apart")):
        gridflow("run", *flags)
        methods = render_html(".").partition("<h2>Methods</h2>")[2]
        assert ("cat raw/A" in methods, "cat raw/B" in methods) == (True, False)


def test_the_environment_is_kept_with_its_file():
    write("needs.txt", "# nothing\n")
    workflow(rule("a", "touch {output}", output=["o"], environment={"venv": "v", "venv_requirements": "needs.txt"}))
    gridflow("run")
    write("needs.txt", "# edited\n")
    assert lineage("o")[1]["a"]["environment"] == {"venv": "needs.txt", "file": "# nothing\n"}
    assert "# nothing" in render_html(".")
    assert list(Path("v").glob("needs-*/bin/python"))
