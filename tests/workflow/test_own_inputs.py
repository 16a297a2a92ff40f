"""Commands that move or edit their own inputs."""

import os
from pathlib import Path

import pytest

from tests.testbed import until
from tests.workflow.support import WAIT, gridflow, invoke, rule, samples, words, workflow, write

RAW = "the only copy"


def holders():
    files = (path for path in Path().rglob("*") if path.is_file() and path.parts[0] != ".gridflow")
    return [str(path) for path in files if path.read_text() == RAW]


@pytest.mark.parametrize("retries", [0, 1])
def test_a_failure_after_the_move(retries):
    write("raw", RAW)
    workflow(rule("r", "mv {input} {output}; false", input=["raw"], output=["moved"], retries=retries))
    assert "all that is left of raw" in gridflow("run", status=1).stderr
    assert holders() == ["moved.oxo-kept"]


def test_a_second_batch_does_not_replace_the_first():
    workflow(rule("r", "mkdir -p out; mv {input} out", input=["new/*"], output=["out"]))
    for name, text in (("a", RAW), ("b", "more")):
        write(f"new/{name}", text)
        gridflow("run")
    assert (holders(), os.listdir("out")) == (["out.oxo-kept/a"], ["b"])


def test_cleaning_keeps_it():
    each = rule("r", "mv {input} {output}", input=["{sample}.raw"], output=["{sample}.moved"])
    write("A.raw", RAW)
    workflow(samples("A"), each)
    gridflow("run")
    write("B.raw", "other")
    workflow(samples("B"), each)
    assert "used up an input" in invoke("clean", "--leftovers", "--force").output
    assert holders() == ["A.moved"]


def test_a_killed_run(start):
    write("new/a", RAW)
    workflow(rule("r", f"mkdir -p out; mv {{input}} out; {WAIT}", input=["new/*"], output=["out"]))
    process = start("run")
    until(Path("out/a").exists)
    process.kill()
    process.wait()
    write("new/b", "more")
    Path("go").touch()
    gridflow("run")
    assert holders() == ["out.oxo-kept/a"]


def test_an_edit_of_an_intermediate_file_is_not_applied_twice():
    workflow(
        rule("make", "echo x > {output}", output=["a"]),
        rule("edit", "sed -i s/x/xx/ {input}; cp {input} {output}", input=["a"], output=["b"]),
    )
    for _ in range(2):
        assert "a was changed while edit read it" in gridflow("run").stderr
        assert words("b") == ["xx"]
