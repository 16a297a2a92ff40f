"""The oracle against imitations of gridflow whose faults are known. Each is the reference with one part replaced."""

import json
import shlex
import subprocess
import sys
import textwrap
from dataclasses import replace

import pytest

from scripts.oracle.history import Edit, History, Life, Program, Read, Spell, Stage, Step, tame
from scripts.oracle.processes import Site
from scripts.oracle.trial import REFERENCE, try_history
from scripts.rig.testbed import CHECKOUT

KEEPS_RESULTS = """
    import hashlib, pathlib, pickle

    def bash(statement, retries, plain=bash):
        kept = pathlib.Path(".gridflow", hashlib.sha256(statement.encode()).hexdigest())
        kept.parent.mkdir(exist_ok=True)
        if not kept.exists():
            kept.write_bytes(pickle.dumps(plain(statement, retries)))
        return pickle.loads(kept.read_bytes())
"""
REFUSES_HALF_FILES = """
    import pathlib

    class JobError(Exception):
        pass

    def bash(statement, retries, plain=bash):
        path = pathlib.Path("out/s0/data.txt")
        if statement.startswith(f"cat {path}") and "ends with" not in path.read_text():
            raise JobError(f"{path} is half-written" + ADVICE)
        return plain(statement, retries)
"""

KEEPS_VALUES = """
    import pathlib, pickle

    class JobPoolExecutor(JobPoolExecutor):
        def submit(self, function, *arguments):
            kept = pathlib.Path(".gridflow", repr(KEY).encode().hex())
            kept.parent.mkdir(exist_ok=True)
            if not kept.exists():
                kept.write_bytes(pickle.dumps(super().submit(function, *arguments).result()))
            return ended(SimpleNamespace(state="completed"), pickle.loads(kept.read_bytes()))
"""
WARNS = """
    import os, pathlib, signal, time

    def bash(statement, retries, plain=bash):
        events = pathlib.Path("../control/events")
        leg = subprocess.Popen(["bash", "-c", statement])
        while not (starts := [line for line in events.read_text().splitlines() if line.startswith("start")]):
            time.sleep(0.01)
        os.kill(int(starts[0].split()[3]), signal.SIGUSR1)
        leg.wait()
        return plain(statement, retries) if CONTINUES else SimpleNamespace(state="completed", exit_status=0, stdout="")
"""
DETACHES = """
    import pickle

    def submit(statement, plain=submit, **options):
        job = plain(statement, **options)
        job.detach = lambda: pickle.dumps((statement, job.result())).hex()
        return job

    def attach(key):
        statement, result = pickle.loads(bytes.fromhex(key))
        return ATTACHED
"""

ONE_STEP = (Stage(steps=(Step(name="s0"),)),)
SCRIPT = Program(stages=ONE_STEP)
CALL = Program(stages=(ONE_STEP[0].but(style="calls"),))
PIPELINE = Program(kind="ruffus", stages=ONE_STEP, ruffus_trusts_times=True)
KILLED_WITH_ITS_JOB = Life(hold=("s0",), blow="KILL", hits_group=True)
EDITED_AFTER_THE_END = History(program=SCRIPT, lives=(Life(edits=(Edit(step="s0"),)),))


@pytest.fixture
def imitation(tmp_path):
    def make(code=""):
        (source := tmp_path / "source").mkdir()
        (source / "gridflow.py").write_text((REFERENCE / "gridflow.py").read_text() + textwrap.dedent(code))
        return Site(source, tmp_path)

    return make


def faults(site, history):
    return {fault.kind for fault in try_history(site, tame(history)).faults}


def test_a_right_result_passes(imitation):
    assert faults(imitation(), EDITED_AFTER_THE_END) == set()


def test_a_result_from_old_input_is_noticed(imitation):
    assert faults(imitation(KEEPS_RESULTS), EDITED_AFTER_THE_END) == {
        "wrong file",
        "result of a finished or foreign run",
    }


def test_a_wrong_result_is_noticed_where_the_files_are_right(imitation):
    site = imitation("""
        def bash(statement, retries, plain=bash):
            return SimpleNamespace(**vars(plain(statement, retries)) | {"stdout": "something else"})
    """)

    assert faults(site, History(program=SCRIPT)) == {"wrong result"}


def test_never_adopting_does_not_pass(imitation):
    assert faults(imitation(), History(program=SCRIPT, lives=(KILLED_WITH_ITS_JOB,))) == {"run twice"}


@pytest.mark.parametrize(("form", "edits"), [("eval", ()), ("plain", (Edit(step="s0"),))])
def test_hidden_or_changed_input_excuses_a_second_run(imitation, form, edits):
    program = Program(stages=(Stage(steps=(Step(name="s0", form=form),)),))

    assert faults(imitation(), History(program=program, lives=(KILLED_WITH_ITS_JOB.but(edits=edits),))) == set()


def test_a_half_written_file_that_is_taken_for_whole_is_noticed(imitation):
    assert faults(imitation(), History(program=PIPELINE, lives=(KILLED_WITH_ITS_JOB,))) == {
        "wrong file",
        "wrong result",
    }


@pytest.mark.parametrize(
    ("advice", "expected"), [(": remove it", set()), ("", {"failure"}), (": just try again", {"failure"})]
)
def test_a_stop_at_a_half_written_file_passes_if_its_advice_works(imitation, advice, expected):
    site = imitation(REFUSES_HALF_FILES.replace("ADVICE", repr(advice)))

    assert faults(site, History(program=PIPELINE, lives=(KILLED_WITH_ITS_JOB,))) == expected


def test_a_failed_read_that_fails_the_program_is_noticed(imitation):
    site = imitation("import os; os.makedirs('.gridflow/work', exist_ok=True); os.listdir('.gridflow/work')")
    failed = {"failure after a failed read"}

    assert faults(site, History(program=SCRIPT, last=Life(read=Read(trouble="ESTALE", number=2)))) == failed
    assert faults(site, History(program=SCRIPT, last=Life(read=Read(trouble="stall", number=2)))) == set()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("", set()),
        (
            "submit = lambda text, job_after=(), plain=submit, **options: plain(text, **options)",
            {"started too early", "wrong file", "wrong result"},
        ),
    ],
)
def test_a_start_after_a_failure_is_noticed(imitation, code, expected):
    steps = (Step(name="s0", fails="always"), Step(name="s1", follows=("s0",)))

    assert faults(imitation(code), History(program=Program(stages=(Stage(style="burst", steps=steps),)))) == expected


@pytest.mark.parametrize(
    ("key", "change", "is_stale"),
    [("arguments", "argument", False), ("arguments", "source", True), ("arguments[0]", "argument", True)],
)
def test_a_value_from_an_old_argument_or_source_is_noticed(imitation, key, change, is_stale):
    history = History(program=CALL, lives=(Life(edits=(Edit(step="s0", change=change),)),))

    assert ("wrong result" in faults(imitation(KEEPS_VALUES.replace("KEY", key)), history)) == is_stale


def test_never_adopting_a_function_does_not_pass(imitation):
    assert faults(imitation(), History(program=CALL, lives=(KILLED_WITH_ITS_JOB,))) == {"run twice"}


@pytest.mark.parametrize(("continues", "expected"), [(True, set()), (False, {"wrong file"})])
def test_a_warned_leg_that_is_taken_for_the_last_is_noticed(imitation, continues, expected):
    history = History(program=Program(stages=(Stage(steps=(Step(name="s0", legs=2),)),)))

    assert faults(imitation(WARNS.replace("CONTINUES", str(continues))), history) == expected


def test_a_launcher_that_starts_too_few_tasks_is_noticed(imitation):
    site = imitation("bash = lambda text, retries, plain=bash: plain(text.replace('twice', 'env'), retries)")
    history = History(program=Program(stages=(Stage(steps=(Step(name="s0", tasks=2),)),)))

    assert faults(site, history) == {"wrong file"}


@pytest.mark.parametrize(
    ("attached", "expected"),
    [("ended(result, result)", set()), ("submit(statement)", {"run with a collector's variables", "wrong file"})],
)
def test_a_detached_job_that_its_collector_runs_again_is_noticed(imitation, attached, expected):
    site = imitation(DETACHES.replace("ATTACHED", attached))

    assert faults(site, History(program=SCRIPT, detached=(Spell(),))) == expected


def test_a_detached_job_that_runs_twice_is_noticed(imitation):
    code = DETACHES.replace("ATTACHED", "ended(result, result)").replace("job = plain", "run(statement); job = plain")

    assert faults(imitation(code), History(program=SCRIPT, detached=(Spell(),))) == {"run too often"}


def test_a_hang_is_noticed(imitation):
    site = replace(imitation("import signal; signal.pause()"), patience=1)

    assert faults(site, History(program=SCRIPT)) == {"hang"}


def test_a_failing_history_shrinks_to_one_that_can_be_replayed(imitation, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    steps = (Step(name="s0", form="glob", has_outfile=True), Step(name="s1", form="cd"))
    stages = (Stage(style="threads", steps=steps), Stage(steps=(Step(name="s2", after="s0"),)))
    edits = (Edit(step="s0", change="older file"), Edit(step="s1"))
    large = History(program=Program(stages=stages, retries=1), lives=(Life(is_new_terminal=True), Life(edits=edits)))
    command = [sys.executable, CHECKOUT / "scripts/chaos", "histories", "--source", imitation(KEEPS_RESULTS).source]

    first = subprocess.run([*command, "--replay", str(large)], capture_output=True, text=True)
    program, *arguments = shlex.split(first.stdout.splitlines()[-1])
    again = [sys.executable, CHECKOUT / program, *arguments, "--shrink=0", "--json"]
    second = subprocess.run(again, capture_output=True, text=True)

    assert (first.returncode, second.returncode) == (1, 1)
    assert History.model_validate_json(arguments[-1]) == EDITED_AFTER_THE_END
    assert json.loads(second.stdout)["histories by fault"]["wrong file"] == 1
