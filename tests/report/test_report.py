import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridflow.model import State
from gridflow.model.resources import MIB, parse_memory, parse_walltime
from gridflow.report import as_data, build_report, render_html
from gridflow.report.page import render_page
from gridflow.report.summary import summarise
from gridflow.report.table import table_lines
from gridflow.report.timeline import periods
from tests.report.records import EPOCH, record


def group(*records):
    (only,) = as_data(summarise("/work", records))["groups"]
    return only


def page(*records):
    return render_page(summarise("/work", records))


class Elements(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def test_waste_is_what_was_reserved_and_not_used():
    request = {"threads": 8, "memory": 16384, "walltime": 86400}
    found = group(
        record(wait=10, wall=3600, cpu=7200, mib=1024, **request),
        record(wait=50, wall=7200, cpu=7200, mib=2048, attempt=2, **request),
        record(state="failed", wait=20, wall=1800, cpu=1800, mib=4096, **request),
        record(state="pending", wait=None, wall=None, **request),
    )
    assert found["core_hours"] == {"reserved": 28, "wasted": 6 + 14 + 4}
    assert found["gb_hours"] == {"reserved": 56, "wasted": 15 + 28 + 8}
    assert found["queue_wait"] == {"min": 10, "median": 20, "max": 50}
    assert (found["statements"], found["attempts"], found["retries"]) == (3, 4, 1)
    assert found["states"] == {"pending": 1, "completed": 2, "failed": 1}
    assert found["memory"]["used"]["max"] == 2048 * MIB
    assert found["request"] == {"threads": 2, "memory": "2688M", "time": "4h32m"}


def test_what_was_not_measured_or_asked_for_counts_for_nothing():
    unmeasured = group(record(threads=4, memory=1024))
    assert (unmeasured["core_hours"], unmeasured["gb_hours"], unmeasured["memory"]["used"]) == (None, None, None)
    assert unmeasured["request"] == {"time": "1h32m"}
    assert group(record(mib=100))["gb_hours"] is None


def test_using_more_than_was_asked_for_offsets_no_waste():
    found = group(record(cpu=4 * 3600, mib=4096, memory=1024), record(cpu=0, mib=512, memory=1024))
    assert (found["core_hours"]["wasted"], found["gb_hours"]["wasted"]) == (1, 0.5)
    assert (found["request"]["threads"], found["request"]["memory"]) == (4, "6G")


def test_a_limit_on_address_space_is_compared_with_address_space():
    memory = group(record(mib=100, vmem=2048 * MIB, memory=4096))["memory"]
    assert (memory["virtual"], memory["used"]["max"]) == (True, 2048 * MIB)


def test_a_job_that_was_killed_at_its_limit_is_told_to_ask_for_more():
    request = {"memory": 2048, "walltime": 600}
    small = record(wall=5, mib=10, **request)
    killed = [record(state=state, wall=600, mib=2000, **request) for state in ("out_of_memory", "timeout")]
    assert group(small, *killed)["request"] == group(*killed)["request"] == {"memory": "4G", "time": "20m"}


@pytest.mark.parametrize(("asked", "busy", "expected"), [(8, 1.02, 1), (8, 2.5, 3), (8, 6, 8), (1, 0, 1), (2, 3.9, 4)])
def test_threads_are_changed_only_when_clearly_wrong(asked, busy, expected):
    assert group(record(threads=asked, cpu=busy * 3600))["request"]["threads"] == expected


def test_a_node_whose_clock_is_behind_gives_no_negative_wait():
    assert group(record(wait=-30))["queue_wait"]["max"] == 0


def test_the_table_puts_the_most_wasteful_first():
    records = [
        record("thrifty", cpu=3600),
        record("greedy\x1b[2J", wait=90, cpu=3600, mib=1024, threads=4, memory=8192),
    ]
    lines = [" ".join(click.unstyle(line).split()) for line in table_lines(summarise("/work", records))]
    assert lines[:5] == [
        "Asked Median Peak Write Wasted",
        "greedy?[2J: 1 completed; queued 1m30s",
        "threads 4 1 1 1 3 core-h (75%)",
        "memory 8G 1G 1G 1408M 7 GB-h (88%)",
        "time none 1h 1h 3h2m",
    ]
    assert "Wasted 3 of 5 core-hours (60%)" in lines


def maybe(values):
    return st.none() | values


@given(
    st.lists(
        st.builds(
            record,
            st.sampled_from("ab"),
            st.sampled_from(State),
            at=st.integers(0, 10**7),
            wait=maybe(st.floats(-5, 1e5)),
            wall=maybe(st.just(0) | st.floats(1e-6, 1e8)),
            cpu=maybe(st.floats(0, 1e9)),
            mib=maybe(st.floats(0, 1e8)),
            threads=st.integers(1, 10_000),
            memory=maybe(st.integers(1, 10**8)),
            walltime=maybe(st.integers(1, 10**9)),
        ),
        max_size=5,
    )
)
def test_any_records_give_a_report_whose_advice_can_be_written(records):
    report = summarise("/work", records)
    assert list(table_lines(report))
    assert '"nan"' not in render_page(report)
    for found in json.loads(json.dumps(as_data(report), allow_nan=False))["groups"]:
        if used := found["memory"]["used"]:
            assert parse_memory(found["request"]["memory"], fractions=False) * MIB > used["max"]
        if (used := found["time"]["used"]) and found["time"]["suggested"] < 10**15:
            assert parse_walltime(found["request"]["time"]) > used["max"]


def test_the_page_stands_alone_and_names_stay_text():
    name = '"><script>&amp;\udcff'
    html = page(record(name, cpu=60, mib=100, memory=1024, walltime=7200))
    parsed = Elements(html)
    assert name.replace("\udcff", "?") in parsed.texts
    assert [tag for tag, _ in parsed.tags].count("svg") == 4
    assert not {tag for tag, _ in parsed.tags} & {"script", "link", "img"}
    assert "://" not in html


def test_the_page_does_not_grow_with_the_jobs():
    def size(count):
        return len(page(*(record(wait=n / count * 900, wall=60, cpu=30, mib=10 + n % 500) for n in range(count))))

    assert size(10_000) < 1.1 * size(1_000)


def test_a_pause_starts_a_new_timeline_and_a_running_job_reaches_the_present():
    records = [record(wall=100), record(at=110, wall=100), record(state="running", at=9000, wall=None)]
    found = periods(records, now=EPOCH + 9500)
    assert [(len(p.spans), p.start - EPOCH, p.end - EPOCH) for p in found] == [(2, 0, 210), (1, 9000, 9500)]


PIPELINE = """
import gridflow, sys
def hungry():
    gridflow.run([sys.executable + " -c 'held = b\\"x\\" * 150_000_000'"] * 2, job_memory="1G", job_time="10m")
hungry()
gridflow.run("[ -e tried ] || { touch tried; false; }", job_name="flaky", job_retries=1, cluster_retry_delay=0)
"""


@pytest.mark.parametrize("site", ["local", "slurm"], indirect=True)
def test_after_a_python_pipeline(cli, site, tmp_path_factory):
    subprocess.run([sys.executable, "-c", PIPELINE], check=True)
    report = json.loads(cli("report", "--json", "--html", "page.html").stdout)
    flaky, hungry = sorted(report["groups"], key=lambda found: found["name"] != "flaky")
    assert hungry["name"].endswith("hungry")
    assert (hungry["statements"], hungry["memory"]["asked"]["max"], hungry["time"]["asked"]["max"]) == (2, 2**30, 600)
    assert 150e6 < hungry["memory"]["used"]["max"] < 200e6
    assert 0.75 < hungry["gb_hours"]["wasted"] / hungry["gb_hours"]["reserved"] < 0.9
    assert hungry["queue_wait"]["min"] >= 0
    assert (flaky["statements"], flaky["retries"], flaky["states"]) == (1, 1, {"completed": 1, "failed": 1})
    assert "flaky" in Elements(Path("page.html").read_text()).texts

    copy = shutil.move(".gridflow", tmp_path_factory.mktemp("copy"))
    assert build_report(Path(copy).parent)["groups"] == report["groups"]


def test_after_a_rule_file(cli):
    Path("main.oxoflow").write_text(
        '[workflow]\nname = "w"\n[[sample_groups]]\nname = "g"\nsamples = ["a", "b"]\n'
        '[[rules]]\nname = "make"\noutput = ["{sample}.txt"]\nshell = "touch {output}"\n'
        '[rules.resources]\nmemory = "1G"\n'
    )
    cli("run", "main.oxoflow")
    assert "make: 2 completed; queued" in cli("report").stdout
    assert "<h1>w</h1>" in render_html(".")
    assert "<h1>Tumours &lt;2&gt;</h1>" in render_html(".", title="Tumours <2>")


def test_since_leaves_out_older_jobs(mocker):
    mocker.patch("gridflow.report.read_records", return_value=[record("old"), record("new", at=7200)])
    mocker.patch("gridflow.report.time").time.return_value = EPOCH + 7300
    assert [found["name"] for found in build_report(".", since=3600)["groups"]] == ["new"]


def test_a_folder_without_jobs(cli):
    assert "no jobs are recorded" in cli("report", status=1).stderr
    assert "has no unit" in cli("report", "--since", "5", status=2).stderr
    assert build_report(".")["groups"] == []
    assert "No jobs are recorded" in render_html(".")
    assert f"<h1>{Path.cwd().name}</h1>" in render_html(".")
    assert not Path(".gridflow").exists()
