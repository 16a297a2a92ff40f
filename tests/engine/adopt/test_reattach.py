"""A second run adopts a dead driver's jobs, but never where that would give a wrong result."""

import json
import signal
import subprocess
import venv
from pathlib import Path

import pytest

from tests.engine.adopt.helpers import ONE, await_orphans_end, orphan, pretend_another_host
from tests.programs import await_ids, await_starts, gated, go, on, quick, records, started, still_running
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


real_sites = on("local", "slurm", "sge", "sge-drmaa")


@real_sites
def test_a_part_finished_array_is_adopted_and_only_the_rest_is_submitted(site, program):
    statements = [quick("a"), gated("b"), gated("c")]
    first = program(f"gridflow.run({statements!r})")
    await_starts(3)
    until(lambda: [record.state for record in records() if record.job_id] == ["completed", "running", "running"])
    ids = [record.job_id for record in records()]
    first.kill()

    second = program(f"show(gridflow.run({[*statements, quick('d')]!r}))")
    second.await_words("adopted")
    go()
    results = second.finish()

    assert results[:3] == [(job_id, "completed", name) for job_id, name in zip(ids, "abc", strict=True)]
    assert started() == ["a", "b", "c", "d"]
    assert all(job_id in second.stderr for job_id in ids)
    assert [record.state for record in records()] == ["completed"] * 4


@on("local", "slurm")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_jobs_outlive_a_hangup_and_a_termination(site, program, number):
    orphan(program, number=number)
    assert still_running() == ["a"]
    await_orphans_end()

    assert program(ONE).outputs() == ["a"] and started() == ["a"]


@on("slurm", "sge", "sge-drmaa")
@pytest.mark.parametrize("is_held", [False, True])
def test_a_death_between_submitting_and_recording_the_id(site, program, is_held):
    hold = {"slurm": "--hold", "sge": "-h"}[site.scheduler] * is_held
    code = f"show(gridflow.run({gated('a')!r}, job_options={hold!r}))"
    die = "from gridflow.store.journal import Journal\nJournal.submitted = lambda *_: os.kill(os.getpid(), 9)\n"
    program(die + code).finish(status=-9)
    assert [record.array_id for record in records()] == [None]

    second = program(code)
    second.await_words("adopted")
    await_ids(1)
    (job_id,) = [record.array_id for record in records()]
    if is_held:
        subprocess.run([*{"slurm": ["scontrol", "release"], "sge": ["qrls"]}[site.scheduler], job_id], check=True)
    go()

    assert second.finish() == [(job_id, "completed", "a")] and started() == ["a"]


@on("slurm")
def test_a_death_between_the_intent_and_the_submission(site, program):
    die = "from gridflow.store.submission import Submission\nSubmission.create = lambda *_: os.kill(os.getpid(), 9)\n"
    program(die + ONE).finish(status=-9)
    go()

    assert program(ONE).outputs() == ["a"] and started() == ["a"]


def test_a_result_that_was_handed_over_is_never_reused(program):
    go()
    program(f"{ONE}; os.kill(os.getpid(), 9)").finish(status=-9)
    program(ONE).finish()

    assert started() == ["a", "a"]


def test_a_result_that_nobody_collected_expires(program):
    orphan(program)
    await_orphans_end()
    second = program(ONE, GRIDFLOW_CLUSTER_REATTACH_EXPIRY="0.01s")

    assert second.outputs() == ["a"] and started() == ["a", "a"]


def test_an_orphans_failure_is_the_answer(program):
    code = f"show(gridflow.run({gated('a') + '; exit 3'!r}, ignore_errors=True))"
    orphan(program, code)
    await_orphans_end()

    assert [state for _, state, _ in program(code).finish()] == ["failed"] and started() == ["a"]


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_live_drivers_job_is_not_taken(program, is_elsewhere):
    first = program(ONE, GRIDFLOW_CLUSTER_DRIVER_TIMEOUT="15s")
    await_starts(1)
    if is_elsewhere:
        pretend_another_host()
    second = program(ONE)
    await_starts(2)
    go()

    assert first.finish()[0][0] != second.finish()[0][0] and "adopted" not in second.stderr


@on("slurm")
def test_a_driver_on_another_host_is_dead_once_its_counter_stands_still(site, program, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_DRIVER_TIMEOUT", "2s")
    orphan(program)
    pretend_another_host()
    second = program(ONE)
    second.await_words("adopted")
    go()

    assert second.outputs() == ["a"] and started() == ["a"]


def test_a_reused_process_id_does_not_keep_a_driver_alive(program):
    orphan(program)
    (path,) = Path(".gridflow/drivers").glob("*/driver.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"pid": 1}))
    await_orphans_end()

    assert program(ONE).outputs() == ["a"] and started() == ["a"]


def test_equal_statements_are_adopted_one_each(program):
    orphan(program, f"gridflow.run({[gated('a')] * 2!r})", starts=2, ids=2)
    await_orphans_end()
    results = program(f"show(gridflow.run({[gated('a')] * 3!r}))").finish()

    assert len({job_id for job_id, _, _ in results}) == 3 and started() == ["a"] * 3


def test_of_two_heirs_only_one_gets_the_job(program):
    orphan(program)
    heirs = [program(ONE), program(ONE)]
    await_starts(2)
    go()

    assert len({heir.finish()[0][0] for heir in heirs}) == 2 and started() == ["a", "a"]


def test_an_heir_that_dies_passes_the_job_on(program):
    orphan(program)
    second = program(ONE)
    second.await_words("adopted")
    second.kill()
    await_orphans_end()

    assert program(ONE).outputs() == ["a"] and started() == ["a"]


@on("local", "slurm")
def test_running_an_earlier_step_again_cancels_the_later_orphan_first(site, program):
    # The first step fails if the orphan is still there when it runs for the second time.
    step = 'for pid in $(cut -d " " -f 2 starts); do ! grep -qs "^State:.[RS]" /proc/$pid/status || exit 1; done'
    Path("starts").touch()
    code = f"gridflow.run({step!r}); show(gridflow.run({gated('b')!r}))"
    orphan(program, code, ids=2)

    second = program(code)
    await_starts(2)
    go()

    assert second.outputs() == ["b"] and "a statement that came before it is being run again" in second.stderr


def test_an_orphan_whose_input_has_changed_is_cancelled(program):
    Path("input").write_text("old")
    code = f"show(gridflow.run({'cat input; ' + gated('a')!r}))"
    orphan(program, code)
    Path("input").write_text("newer")

    second = program(code)
    await_starts(2)
    assert still_running() == ["a"]
    go()

    assert second.outputs() == ["newera"] and "input has changed" in second.stderr


def test_an_orphan_that_writes_the_same_output_is_cancelled(program):
    orphan(program, f"gridflow.run({gated('old') + ' > result'!r}, outfile='result')")
    program("gridflow.run('echo new > result', outfile='result')").finish()

    assert not still_running() and Path("result").read_text() == "new\n"


def test_a_finished_orphan_whose_output_is_gone_runs_again(program):
    code = f"gridflow.run({gated('a') + ' > result'!r}, outfile='result')"
    orphan(program, code)
    await_orphans_end()
    Path("result").unlink()
    program(code).finish()

    assert Path("result").read_text() == "a\n" and started() == ["a", "a"]


def test_another_declared_environment_is_another_task(program):
    venv.create("tools")
    orphan(program)
    await_orphans_end()
    program(f"gridflow.run({gated('a')!r}, job_environment={{'venv': 'tools'}})").finish()

    assert started() == ["a", "a"]


def test_an_orphan_that_matches_nothing_is_reported_and_left_running(program):
    orphan(program)
    (record,) = records()
    second = program("gridflow.run('true')")
    second.finish()

    assert record.job_id in second.stderr and "gridflow cancel" in second.stderr and still_running() == ["a"]


@on("local", "slurm", "sge-drmaa")
def test_reattach_off_cancels_the_orphan_and_starts_afresh(site, program):
    orphan(program)
    (old,) = records()
    second = program(f"show(gridflow.run({gated('a')!r}, job_reattach=False))")
    await_starts(2)
    assert still_running() == ["a"]
    go()

    assert second.finish()[0][0] != old.job_id
