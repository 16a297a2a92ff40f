"""An orphan is not the answer if the next run, or a person, has been at its outputs."""

import shutil
from pathlib import Path

import pytest

from tests.engine.adopt.helpers import await_orphans_end, orphan
from tests.programs import await_starts, gated, go, on, started
from tests.testbed import until
from tests.workflow.support import rule, workflow

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

WRITER = f"(echo first; {gated('a')})"


def running(statement, before="pass", options=""):
    return f"{before}\nshow(gridflow.run({statement!r}, {options}))"


def finish(second):
    second.await_words("earlier run")
    go()
    second.finish()


@pytest.mark.parametrize("has_ended", [False, True])
@pytest.mark.parametrize(("operator", "made"), [(">>", "head\nfirst\na\n"), (">", "first\na\n")])
def test_the_program_prepares_the_file_again(program, operator, made, has_ended):
    code = running(f"{WRITER} {operator} out", before="open('out', 'w').write('head\\n')")
    orphan(program, code)
    if has_ended:
        await_orphans_end()
    second = program(code)
    await_starts(2)
    finish(second)

    assert Path("out").read_text() == made


def test_a_prepared_file_that_the_orphan_has_added_to_since_is_refused(program):
    statement = f"({gated('a', gate='more')}; {gated('b')}) >> out"
    wait = "while os.path.exists('more') and len(open('out').read()) == 5: pass"
    code = running(
        statement, before=f"open('out', 'w').write('head\\n')\nif os.path.exists('starts'): open('more', 'w')\n{wait}"
    )
    orphan(program, code)
    second = program(code)
    second.finish(status=1)
    assert "out may hold lines of an earlier run's job" in second.stderr
    Path("more").unlink()
    Path("starts").unlink()
    third = program(code)
    await_starts(1)
    go("more")
    go()
    third.finish()

    assert Path("out").read_text() == "head\na\nb\n"


def test_a_log_that_statements_share_is_not_prepared_by_the_program(program):
    code = f"""
        first = gridflow.submit({gated("a")!r})
        while not os.path.exists("starts"): pass
        second = gridflow.submit({gated("b")!r})
        open("asked", "a").write("x")
        show([first.result(), second.result()])
    """
    orphan(program, code, starts=2, ids=2)
    second = program("open('starts', 'a').write(''); os.utime('starts')\n" + "if True:" + code)
    until(lambda: Path("asked").read_text() == "xx")
    finish(second)

    assert started() == ["a", "b"]


def test_an_appended_file_is_reset_by_hand(program):
    Path("out").write_text("head\n")
    code = running(f"{WRITER} >> out")
    orphan(program, code)
    await_orphans_end()
    Path("out").write_text("head\n")
    program(code).finish()

    assert Path("out").read_text() == "head\nfirst\na\n"


@on("local", "slurm")
def test_an_output_is_removed_from_under_a_live_orphan(site, program):
    code = running(f"{WRITER} > res/out", options="cluster_latency_wait='1s'")
    Path("res").mkdir()
    orphan(program, code)
    shutil.rmtree("res")
    Path("res").mkdir()
    finish(program(code))

    assert Path("res/out").read_text() == "first\na\n" and started() == ["a", "a"]


@pytest.mark.parametrize(("last", "product"), [("mv tmp out", "out"), ("cp tmp out", "out"), ("gzip -f tmp", "tmp.gz")])
@pytest.mark.parametrize("is_removed", [False, True])
def test_a_finished_orphan_stands_or_falls_with_what_it_left(program, last, product, is_removed):
    code = running(f"{WRITER} > tmp && {last}")
    orphan(program, code)
    await_orphans_end()
    if is_removed:
        Path(product).unlink()
    program(code).finish()

    assert Path(product).exists() and len(started()) == 1 + is_removed


def test_an_outfile_that_a_later_statement_makes_is_not_missed(program):
    code = running(f"{WRITER} > out.tmp", options="outfile='out'")
    orphan(program, code)
    finish(program(code))

    assert started() == ["a"]


@pytest.mark.parametrize("meddling", ["removed while it runs", "overwritten after its end"])
def test_a_rules_output(program, meddling):
    workflow(rule("slow", f"{WRITER} > out", output=["out"]))
    code = "from gridflow.cli import main; import sys; sys.argv = ['gridflow', 'run']; main()"
    orphan(program, code)
    if meddling == "removed while it runs":
        Path("out").unlink()
    else:
        await_orphans_end()
        Path("out").write_text("junk")
    second = program(code)
    until(lambda: second.process.poll() is not None or any(Path(".gridflow/drivers").glob("*/taken/*")))
    go()

    assert second.process.wait() == 0 and Path("out").read_text() == "first\na\n"
