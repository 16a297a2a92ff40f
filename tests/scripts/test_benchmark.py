import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import click
import psutil
import pytest

from scripts.benchmarks import chart, figures, page, results, tables
from scripts.benchmarks.cli import publish_to
from scripts.benchmarks.contenders import array, xargs, xargs_with_records
from scripts.benchmarks.measures import make_measures
from scripts.benchmarks.model import Contender, Outcome, Row, Target, Trial
from scripts.benchmarks.trial import run_trial
from scripts.rig import testbed as rig
from scripts.rig.queues import queue_of
from tests import manual, testbed

PAGE = rig.CHECKOUT / "docs/performance.md"
FIGURES = PAGE.with_name("figures.csv")
TWICE = Target("within 2 times", "seconds", "ours", "<=", 2, over="floor")


def benchmark(*arguments):
    command = [sys.executable, rig.CHECKOUT / "scripts/benchmark", *arguments, "--results", "results.json"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def copy(tmp_path):
    shutil.copy(FIGURES, tmp_path)
    shutil.copy(PAGE, tmp_path)
    return tmp_path / PAGE.name


def row(role, *seconds):
    return Row(role, [Trial({"seconds": each}, {"sbatch": 1}) for each in seconds])


def outcome(ours, is_quick=False):
    rows = {"floor": row("floor", 10), "ours": ours, "<slow> | peer": Row("peer", [Trial(problem="stopped at 5 s")])}
    return Outcome("A title", ["seconds"], [TWICE], "scripts/benchmark", "some cores", is_quick, 1.0, rows)


def shell(text, **fields):
    return Contender("shell", "peer", "local", ("bash", "-c", text), size=2, **fields)


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [
        (row("gridflow", 1, 20, 90), "met"),
        (row("gridflow", 1, 21, 21), "missed"),
        (Row("gridflow", [Trial({"seconds": 1}), Trial(problem="failed")]), "not measured"),
        (Row("gridflow"), "not measured"),
    ],
)
def test_a_target_is_judged_on_the_median_of_trials_that_all_worked(ours, verdict):
    assert outcome(ours).verdict(TWICE) == verdict


def test_the_table_gives_median_spread_calls_and_problems():
    assert tables.measure_table(outcome(row("gridflow", 12.345, 0.5, 1234.6)))[2:] == [
        ["ours", "12.3 s (0.500 to 1,235)", "3", "1 sbatch"],
        ["<slow> | peer", "stopped at 5 s", "1", ""],
    ]


@pytest.mark.parametrize("is_quick", [False, True])
def test_every_target_names_contenders_of_its_measure(is_quick):
    for measure in make_measures(is_quick, 16).values():
        names = [contender.name for contender in measure.contenders]
        assert len(set(names)) == len(names)
        assert {name for target in measure.targets for name in (target.of, target.over) if name} <= set(names)


def test_results_are_read_back_and_a_newer_format_is_refused(tmp_path):
    outcomes, path = {"slurm": outcome(row("gridflow", 3))}, tmp_path / "results.json"
    results.save(path, outcomes)
    assert results.load(path) == outcomes
    path.write_text(json.dumps({"version": results.VERSION + 1}))
    with pytest.raises(click.ClickException, match="newer benchmark"):
        results.load(path)
    path.write_text("[")
    assert "holds no benchmark results" in benchmark("--no-run").stderr


def test_publishing_replaces_only_the_figures_and_needs_a_whole_run(copy, tmp_path):
    text = PAGE.read_text()
    outcomes = {name: outcome(row("gridflow", 25)) for name in make_measures(False, 16)}
    for spoilt in (outcome(row("gridflow", 1), is_quick=True), replace(outcomes["plan"], seconds=None)):
        with pytest.raises(click.ClickException, match="--amend --publish plan`"):
            publish_to(tmp_path, {**outcomes, "plan": spoilt})
    assert copy.read_text() == text and (tmp_path / FIGURES.name).read_text() == FIGURES.read_text()
    publish_to(tmp_path, outcomes)
    written = copy.read_text()
    assert written.startswith(text.partition(page.BEGIN)[0])
    assert written.endswith(text.partition(page.END)[2])
    assert f"meets 0 of the benchmark's {len(outcomes)} targets" in written and "measured on some cores." in written
    assert written.count("| within 2 times | **missed** 2.50 times |") == len(outcomes)
    publish_to(tmp_path, outcomes)
    assert copy.read_text() == written
    assert (tmp_path / "images/benchmark.svg").read_text() == chart.draw(outcomes)


def test_the_page_shows_the_published_figures_which_have_every_target(copy):
    published = figures.load(FIGURES)
    page.rewrite(copy, published)
    assert copy.read_text() == PAGE.read_text()
    assert {name: [line.subject for line in lines if line.kind == "target"] for name, lines in published.items()} == {
        name: [target.text for target in measure.targets] for name, measure in make_measures(False, 16).items()
    }


def test_published_figures_of_another_format_are_refused(tmp_path):
    (path := tmp_path / FIGURES.name).write_text(FIGURES.read_text().replace("\n1,", "\n2,"))
    with pytest.raises(click.ClickException, match="format 2"):
        figures.load(path)


def test_publishing_one_measure_keeps_the_others_and_says_where_each_is_from(copy, tmp_path):
    before = figures.load(FIGURES)
    publish_to(tmp_path, {"plan": outcome(row("gridflow", 25, 0.5, 1234.6))})
    after = figures.load(tmp_path / FIGURES.name)
    assert after == before | {"plan": after["plan"]}
    assert [figures.about(after["plan"], each) for each in ("command", "machine")] == [
        "scripts/benchmark",
        "some cores",
    ]
    assert [",".join(line) for line in after["plan"] if line.kind != "about" and line.subject != "floor"] == [
        "target,within 2 times,Time,2.50,times,,,,missed",
        "result,ours,Time,25,s,0.500,1235,3,",
        "result,ours,sbatch calls,1,,,,3,",
        "result,<slow> | peer,,,,,,1,stopped at 5 s",
    ]
    with pytest.raises(click.ClickException, match="--amend --publish"):
        publish_to(tmp_path, {chart.HEADLINES[0]: outcome(row("gridflow", 25))})


def test_bars_are_to_scale_and_a_stopped_peer_has_none():
    drawing = ElementTree.fromstring(chart.draw({"slurm": outcome(row("gridflow", 5))}))
    _, ours, floor = (int(bar.get("width")) for bar in drawing.findall("{*}rect"))
    assert floor == 2 * ours
    assert {"<slow> | peer", "stopped at 5 s", "5 s", "10 s"} <= {text.text for text in drawing.findall("{*}text")}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("touch out/0", "failed with exit status 0, 1 of 2 done"),
        ("touch out/0 out/1; exit 4", "failed with exit status 4, 2 of 2 done"),
    ],
)
def test_a_trial_counts_only_if_all_the_work_was_done(text, problem, tmp_path):
    assert run_trial(shell(text), None, tmp_path / "trial") == Trial(problem=problem)


def test_a_trial_past_its_limit_is_stopped_with_its_processes(tmp_path):
    folder = tmp_path / "trial"
    assert run_trial(shell("sleep 600 & wait", limit=1), None, folder).problem == "stopped at 1 s, 0 of 2 done"
    testbed.until(lambda: all(each.info["cwd"] != str(folder) for each in psutil.process_iter(["cwd"])))


def test_memory_and_bytes_written_are_those_of_the_trial(tmp_path):
    plain = run_trial(xargs(3), None, tmp_path / "plain").figures
    program = "open('out/0', 'wb').write(b'x' * 60_000_000)"
    heavy = run_trial(shell(f'{sys.executable} -c "{program}"; touch out/1'), None, tmp_path / "heavy").figures
    assert plain["memory"] < 10 and plain["written"] < 0.1
    assert 60 < heavy["memory"] < 90 and 60 <= heavy["written"] < 61


def test_the_floor_with_records_keeps_logs_and_figures_for_each_statement(tmp_path):
    floor = xargs_with_records(2)
    (tmp_path / "statements.txt").write_text(f"{floor.statement.format(n=0)}\n{floor.statement.format(n=1)}\n")
    (tmp_path / "out").mkdir()
    subprocess.run(floor.command, cwd=tmp_path, check=True)
    for number in "01":
        status, peak, _, _ = (tmp_path / f"{number}.exit").read_text().split()
        assert status == "0" and int(peak) > 0
        assert (tmp_path / "out" / number).read_text() == f"{number}\n"
        assert (tmp_path / f"{number}.out").exists() and (tmp_path / f"{number}.err").exists()


@pytest.mark.parametrize("site", ["slurm", "sge"], indirect=True)
def test_calls_are_counted_and_only_the_trials_own_jobs_are_cleared(site, tmp_path):
    bed = rig.Testbed.running(site.scheduler)
    submit = ["sbatch", "--hold", "--wrap=true"] if site == "slurm" else ["qsub", "-h", "-b", "y", "true"]
    (tmp_path / "other").mkdir()
    subprocess.run(submit, cwd="other", check=True)
    everything = queue_of(site.scheduler, bed, tmp_path)
    try:
        leaver = Contender("leaver", "peer", site, tuple(submit), finishes=False)
        assert run_trial(leaver, bed, tmp_path / "leaver").calls == {submit[0]: 1}
        assert run_trial(array(site, 2), bed, tmp_path / "array").calls == {submit[0]: 1}
        assert everything.elements() == queue_of(site.scheduler, bed, tmp_path / "other").elements() != []
    finally:
        everything.clear()


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_the_measures_of_functions_and_chains_do_their_work(site, tmp_path):
    reply = benchmark("functions", "argument", "chain", "--quick", "--no-peers")
    assert reply.returncode == 0, reply.stderr
    outcomes = results.load(tmp_path / "results.json")
    assert {row.median("sbatch") for row in outcomes["chain"].rows.values()} == {2}
    # Twenty calls share an argument of 2 MB.
    assert [2 < row.median("written") < 3 for row in outcomes["argument"].rows.values()] == [True, True]


def test_the_pages_example_runs_without_a_testbed(monkeypatch, tmp_path):
    monkeypatch.delenv("TESTBED_DIR", raising=False)
    [example] = manual.examples("docs/performance.md", "sh")
    reply = benchmark(*shlex.split(example.removeprefix("scripts/benchmark ")))
    assert reply.returncode == 0, reply.stderr
    outcomes = results.load(tmp_path / "results.json")
    assert all(each.value(target) > 0 for each in outcomes.values() for target in each.targets)
    assert "not judged" in reply.stdout
    assert benchmark("--no-run").stdout == reply.stdout
    assert "TESTBED_DIR does not name a testbed" in benchmark("slurm").stderr
