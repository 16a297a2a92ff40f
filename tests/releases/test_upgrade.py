"""The first release leaves jobs, runs and history in a folder, and today's code takes them up."""

import json
import os
import signal
import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.manual import examples
from tests.programs import command, gated, go, on, quick, started, still_running
from tests.store.earlier_release import first_release, source
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("site", "roomy_and_quick")
both = on("local", "slurm")

RULES = f"""
[workflow]
name = "upgrade"
[config]
word = "default"
[[sample_groups]]
name = "all"
samples = ["a", "b"]
[[rules]]
name = "early"
input = ["source"]
output = ["early/{{sample}}"]
shell = "{quick("early-{sample}")}; echo {{config.word}} | cat - {{input}} > {{output}}"
[[rules]]
name = "slow"
input = ["early/a", "early/b"]
output = ["slow"]
shell = "cat early/a > slow; {gated("slow")}; cat early/b >> slow"
[[rules]]
name = "last"
input = ["slow"]
output = ["last"]
shell = "{quick("last")}; cp slow last"
"""
INSTANCES = ["early-a", "early-b", "last", "slow"]


def shown(*arguments):
    return json.loads(command(*arguments, "--json").stdout)


def jobs(*states):
    return [job for job in shown("jobs")["jobs"] if not states or job["state"] in states]


def job_ids(*states):
    return sorted(job["job_id"] for job in jobs(*states))


def script(code):
    """A pipeline. What `keep` was given is in `kept()` afterwards."""
    head = """
        import json, os, sys, gridflow
        def keep(results):
            with open("kept", "a") as file:
                for one in results:
                    print(json.dumps([one.job_id, one.state, one.stdout.strip(), len(one.attempts)]), file=file)
    """
    Path("pipeline.py").write_text(textwrap.dedent(head) + textwrap.dedent(code))
    return "pipeline.py"


def kept():
    return [tuple(json.loads(line)) for line in Path("kept").read_text().splitlines()]


def await_running(driver, *names):
    def has_ids():
        return sum(bool(job["job_id"]) for job in jobs("running")) == len(names)

    driver.reach(lambda: still_running() == list(names) and has_ids())


def leave(start, *arguments, running=("a",)):
    """The first release's driver is killed with these statements at their gates. Returns their ids."""
    with first_release():
        driver = start(*arguments)
        await_running(driver, *running)
        driver.kill()
        return job_ids("running")


def take_up(start, *arguments):
    """The gate opens only after today's driver has met the live jobs."""
    driver = start(*arguments)
    driver.reach(lambda: "adopted from" in driver.output)
    go()
    driver.finish()


def rule_run(site):
    Path("main.oxoflow").write_text(RULES)
    Path("source").write_text("old\n")
    return "-m", "gridflow", "run", "word=given", "--backend", site.scheduler


def is_within(old, new):
    """Today's output may have further keys."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == (pytest.approx(new) if isinstance(new, float) else new)


def assert_shown_as_before(*arguments):
    with first_release():
        old = shown(*arguments)
    new = shown(*arguments)
    assert is_within(old, new), f"{old}\n{new}"
    return new


@both
def test_a_live_job_a_half_done_run_and_history_in_one_folder(site, start):
    pipeline, run = script(f"keep(gridflow.run({gated('live')!r}, job_name='live'))"), rule_run(site)
    with first_release():
        command("exec", "--name", "past", f"{quick('past')}; sleep 0.3")
    [live] = leave(start, pipeline, running=["live"])
    both_ids = leave(start, *run, running=["live", "slow"])
    before = job_ids()
    assert job_ids("running") == both_ids and len(before) == 5
    assert command("logs", "past").stdout == "past\n"

    drivers = [start(pipeline), start("-m", "gridflow", "resume")]
    for driver in drivers:
        driver.reach(lambda driver=driver: "adopted from" in driver.output)
    go()
    for driver in drivers:
        driver.finish()

    assert started() == sorted([*INSTANCES, "live", "past"])
    assert kept() == [(live, "completed", "live", 1)]
    assert Path("last").read_text() == "given\nold\n" * 2
    assert job_ids() == job_ids("completed") and len(job_ids()) == 6 and set(before) < set(job_ids())
    assert command("logs", live).stdout == "live\n"
    status = shown("status")
    assert status["state"] == "completed" and {live, *(one["job_id"] for one in status["instances"])} > set(both_ids)
    attempts = {group["name"]: group["attempts"] for group in shown("report")["groups"]}
    assert attempts == {"past": 1, "live": 1, "early": 2, "slow": 1, "last": 1}
    assert shown(*run[2:])["ran"] == 0


@both
def test_history_reads_as_it_did_and_sizes_requests(start):
    pipeline = script("""
        def sized(**options):
            return gridflow.run("python -c 'import time; x = b\\"x\\" * 2**27; time.sleep(1.2)'", **options)
        if "auto" in sys.argv:
            sized(job_memory="auto", job_time="auto")
        else:
            sized(job_memory="1G")
            gridflow.run("echo try; [ -e tried ] || { touch tried; exit 4; }", job_name="twice", job_retries=1)
            gridflow.run(["echo out", "echo err >&2; exit 3"], job_name="pair", ignore_errors=True)
            gridflow.run(["echo packed"] * 3, job_name="packed", job_pack=3)
            gridflow.submit("sleep 600", job_name="dropped").cancel()
    """)
    with first_release():
        start(pipeline).finish()
        logs = {job: command("logs", job) for job in [*job_ids("failed"), "pair", "packed"]}
    assert len(assert_shown_as_before("jobs")["jobs"]) >= 8
    assert assert_shown_as_before("report")["total"]["retries"] == 1
    for job, old in logs.items():
        new = command("logs", job)
        assert (new.stdout, new.stderr) == (old.stdout, old.stderr)

    start(pipeline, "auto").finish()
    request = jobs()[-1]["resources"]
    assert 256 < request["memory"] < 1024 and 120 < request["walltime"] < 600


@on("local", "slurm", "sge-drmaa")
def test_a_list_of_which_some_have_ended(start):
    pipeline = script(f"keep(gridflow.run({[quick('a'), gated('b'), quick('c') + '; exit 3']!r}, ignore_errors=True))")
    with first_release():
        driver = start(pipeline)
        driver.reach(lambda: len(started()) == 3)
        driver.reach(lambda: [job["state"] for job in jobs() if job["job_id"]] == ["completed", "running", "failed"])
        driver.kill()
        ids = [job["job_id"] for job in jobs()]
    take_up(start, pipeline)
    assert kept() == list(zip(ids, ["completed", "completed", "failed"], "abc", [1] * 3, strict=True))
    assert started() == ["a", "b", "c"]


@both
def test_a_job_that_ended_while_gridflow_was_upgraded(start):
    Path("in").write_text("text\n")
    pipeline = script(f"keep(gridflow.run({gated('a') + '; cp in out'!r}, infile='in', outfile='out'))")
    [job] = leave(start, pipeline)
    go()
    until(lambda: jobs("completed"))
    start(pipeline).finish()
    assert (kept(), started(), Path("out").read_text()) == ([(job, "completed", "a", 1)], ["a"], "text\n")
    start(pipeline).finish()
    assert started() == ["a", "a"]


@on("slurm")
def test_a_half_done_pack(start):
    pipeline = script(f"keep(gridflow.run({[quick('a'), gated('b'), quick('c')]!r}, job_pack=3))")
    with first_release():
        driver = start(pipeline)
        driver.reach(lambda: started() == ["a", "b"] and all(job["job_id"] for job in jobs()))
        driver.kill()
        [job] = set(job_ids("running"))
    take_up(start, pipeline)
    assert (kept(), started()) == ([(job, "completed", name, 1) for name in "abc"], ["a", "b", "c"])


@on("slurm")
def test_a_job_that_is_still_queued(start):
    pipeline = script(f"keep(gridflow.run({quick('a')!r}, job_options='--begin=now+1hour'))")
    with first_release():
        driver = start(pipeline)
        driver.reach(lambda: any(job["job_id"] for job in jobs("pending")))
        driver.kill()
        [job] = job_ids()
    try:
        driver = start(pipeline)
        driver.reach(lambda: "adopted from" in driver.output)
    finally:
        subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"], check=True)
    driver.finish()
    assert (kept(), started()) == ([(job, "completed", "a", 1)], ["a"])


@both
def test_retries_that_were_used_stay_used(start):
    statement = f"[ -e tried ] || {{ touch tried; exit 4; }}; {gated('a')}; exit 5"
    pipeline = script(f"keep(gridflow.run({statement!r}, job_retries=1, ignore_errors=True))")
    [job] = leave(start, pipeline)
    take_up(start, pipeline)
    assert (kept(), started()) == ([(job, "failed", "a", 2)], ["a"])


@both
def test_exec_adopts(start):
    arguments = ("-m", "gridflow", "exec", gated("a"))
    ids = leave(start, *arguments)
    take_up(start, *arguments)
    assert (job_ids(), job_ids("completed"), started()) == (ids, ids, ["a"])


@both
def test_a_job_whose_input_has_changed_is_replaced(start):
    Path("in").write_text("old\n")
    pipeline = script(f"keep(gridflow.run({'cat in > out; ' + gated('a') + '; echo end >> out'!r}, outfile='out'))")
    [old] = leave(start, pipeline)
    Path("in").write_text("newer\n")
    driver = start(pipeline)
    driver.reach(lambda: started() == ["a", "a"])
    assert still_running() == ["a"]
    go()
    driver.finish()
    assert (Path("out").read_text(), job_ids("cancelled")) == ("newer\nend\n", [old])


def two_steps():
    """Like ruffus, this pipeline passes over a step whose output is there."""
    return script(f"""
        if not os.path.exists("out"):
            gridflow.run({"echo half > out; " + gated("a") + "; echo whole >> out"!r}, outfile="out")
        keep(gridflow.run("cat out", infile="out"))
    """)


@both
def test_an_outfile_that_is_being_written_is_waited_for(start):
    [job] = leave(start, two_steps())
    driver = start(two_steps())
    driver.reach(lambda: f"waiting for job {job}" in driver.output)
    go()
    driver.finish()
    assert (kept()[0][2], started()) == ("half\nwhole", ["a"])


@both
@pytest.mark.parametrize("end", ["cancelled", "killed"])
def test_an_outfile_that_was_left_half_written_is_not_read(start, end):
    leave(start, two_steps())
    if end == "cancelled":
        command("cancel")
    else:
        os.kill(int(Path("starts").read_text().split()[1]), signal.SIGKILL)
    until(lambda: not still_running())
    driver = start(two_steps())
    driver.finish(1)
    assert f"{Path('out').resolve()} is half-written" in driver.output and Path("out").read_text() == "half\n"


@both
@pytest.mark.parametrize("is_alive", [False, True], ids=["dead", "alive"])
def test_cancel_reaches_a_pipelines_job(start, is_alive):
    with first_release():
        driver = start(script(f"gridflow.run({gated('a')!r}, job_retries=1)"))
        await_running(driver, "a")
    if not is_alive:
        driver.kill()
    command("cancel", "--all")
    until(lambda: not still_running())
    driver.finish(1 if is_alive else -9)
    assert ([job["state"] for job in jobs()], started()) == (["cancelled"], ["a"])


@both
def test_a_live_drivers_job_is_left_to_it(start):
    pipeline = script(f"keep(gridflow.run({gated('a')!r}))")
    with first_release():
        old = start(pipeline)
        await_running(old, "a")
    new = start(pipeline)
    await_running(new, "a", "a")
    go()
    old.finish()
    new.finish()
    assert sorted(kept()) == [(job, "completed", "a", 1) for job in job_ids()]


@both
def test_a_live_run_keeps_its_folder_until_it_is_cancelled(site, start):
    run = rule_run(site)
    with first_release():
        old = start(*run)
        old.reach(lambda: still_running() == ["slow"])
    assert shown("status")["state"] == "running"
    assert str(old.process.pid) in command(*run[2:], status=1).stderr
    command("clean", "--force", status=1)
    command("cancel")
    old.finish(1)
    until(lambda: not still_running())
    go()
    command("resume")
    assert (started(), Path("last").read_text()) == ([*INSTANCES, "slow"], "given\nold\n" * 2)


@both
def test_a_finished_run_is_current_until_its_input_changes(site):
    run = rule_run(site)[2:]
    go()
    with first_release():
        command(*run)
    assert_shown_as_before("status")
    assert_shown_as_before("dry-run", "word=given")
    assert (shown(*run)["ran"], started()) == (0, INSTANCES)
    Path("source").write_text("new\n")
    command(*run)
    assert Path("last").read_text() == "given\nnew\n" * 2


@both
@pytest.mark.parametrize("meanwhile", ["it ends", "it is cancelled", "its source changes"])
def test_a_half_done_run_whose_job_is_not_there_to_adopt(site, start, meanwhile):
    run = rule_run(site)
    leave(start, *run, running=["slow"])
    assert shown("status")["state"] == "interrupted"
    if meanwhile == "it ends":
        go()
        until(lambda: not jobs("running"))
    elif meanwhile == "it is cancelled":
        command("cancel")
    else:
        Path("source").write_text("new\n")
    driver = start(*run)
    again = {"it ends": [], "it is cancelled": ["slow"], "its source changes": ["early-a", "early-b", "slow"]}[
        meanwhile
    ]
    driver.reach(lambda: started().count("slow") == 1 + len(again[-1:]))
    go()
    driver.finish()
    assert started() == sorted(INSTANCES + again)
    assert Path("last").read_text() == f"given\n{Path('source').read_text()}" * 2


@on("local")
def test_every_kind_of_rule_in_its_manual_stays_current(write):
    for text in examples(source() / "docs/rule-files.md", "toml"):
        name = text.partition("\n")[0].removeprefix("# ") if text.startswith("# ") else "main.oxoflow"
        write(name, (Path(name).read_text() if Path(name).exists() else "") + text)
    with first_release():
        ran = shown("run")["ran"]
    assert ran == len(jobs()) > 15
    assert shown("run")["ran"] == 0
