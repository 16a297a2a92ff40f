"""An orphan is adopted only if what it read is unchanged. tests/inputs has the many ways to name a file."""

from pathlib import Path

import pytest

from tests.engine.adopt.helpers import await_orphans_end, orphan
from tests.programs import await_starts, gated, go, on, started, still_running
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

READERS = ["cat d/*", "bash -c 'cat d/in.txt'", "(cd d && cat in.txt)", "cat $PWD/d/in.txt", "cat link", "cat $DATA"]


@pytest.fixture(autouse=True)
def data(isolated, write, monkeypatch):
    Path("link").symlink_to(write("d/in.txt", "old "))
    monkeypatch.setenv("DATA", "d/in.txt")


def reading(reader):
    return f"show(gridflow.run({f'{reader}; ' + gated('a')!r}))"


@pytest.mark.parametrize("is_changed", [False, True])
@pytest.mark.parametrize("reader", READERS)
def test_a_finished_orphan_stands_or_falls_with_its_input(program, reader, is_changed):
    orphan(program, reading(reader))
    await_orphans_end()
    if is_changed:
        Path("d/in.txt").write_text("new ")

    assert program(reading(reader)).outputs() == ["new a" if is_changed else "old a"]
    assert len(started()) == 1 + is_changed


def test_a_statement_whose_inputs_cannot_be_told_runs_again(program):
    code = reading("eval 'cat link'")
    orphan(program, code)
    second = program(code)
    await_starts(2)
    assert still_running() == ["a"]
    go()

    assert second.outputs() == ["old a"] and "cannot tell" in second.stderr


@on("local", "slurm")
def test_a_changed_variable_is_a_changed_input(site, program):
    code = reading("printenv SAMPLE")
    orphan(program, code, SAMPLE="A")
    second = program(code, SAMPLE="B")
    await_starts(2)
    assert still_running() == ["a"]
    go()

    assert second.outputs() == ["B\na"]


def test_variables_that_differ_between_logins_do_not_count(program):
    orphan(program, reading("true"), SSH_CONNECTION="1", SSH_TTY="/dev/pts/1", OLDPWD="/a", TERM="xterm")
    await_orphans_end()
    second = program(reading("true"), SSH_CONNECTION="2", SSH_TTY="/dev/pts/2", OLDPWD="/b", TERM="screen")

    assert second.outputs() == ["a"] and started() == ["a"]


def test_one_statement_for_two_samples_gives_each_its_own_result(program):
    statement = f"{gated('a', gate='$SAMPLE')}; echo $SAMPLE | tee $SAMPLE.out"
    code = f"""
        jobs = []
        for sample in "AB":
            if not os.path.exists(sample + ".out"):
                os.environ["SAMPLE"] = sample
                jobs.append(gridflow.submit({statement!r}))
        show([job.result() for job in reversed(jobs)])
    """
    orphan(program, code, starts=2, ids=2)
    go("A")
    until(lambda: Path("A.out").exists())
    second = program(code)
    second.await_words("adopted")
    go("B")

    assert second.outputs() == ["a\nB"] and len(started()) == 2
