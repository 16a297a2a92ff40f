"""Files that gridflow made, and that no instance makes any more."""

import os
from pathlib import Path

import pytest

from tests.workflow.support import counted, gridflow, invoke, ran, rule, samples, words, workflow, write

EACH = rule("count", "echo {sample} > {output}", output=["counts/{sample}.txt"])
BAD = Path("counts/BAD.txt")


def table(shell="cat {input} > {output}", path="counts/*.txt", **keys):
    return counted("table", shell, input=[path], output=["table"], **keys)


def listed():
    return invoke("clean", "--leftovers").stdout


def run_and_drop(*rules):
    workflow(samples("A", "B", "BAD"), EACH, *rules)
    gridflow("run")
    ran()
    workflow(samples("A", "B"), EACH, *rules)


@pytest.mark.parametrize(
    "shell",
    ["cat {input} > {output}", "cat {input:q} > {output}", "for one in counts/*.txt; do cat $one; done > {output}"],
)
def test_a_glob_leaves_out_a_dropped_sample_until_it_is_put_back(shell):
    run_and_drop(table(shell))
    assert str(BAD) in gridflow("run").stderr
    assert (words("table"), words(BAD)) == (["A", "B"], ["BAD"])
    workflow(samples("A", "B", "BAD"), EACH, table(shell))
    gridflow("run")
    assert sorted(words("table")) == ["A", "B", "BAD"]


@pytest.mark.parametrize(
    "reader", [table("cat counts/* > {output}", "counts"), table("find . -path './{input}' | xargs cat > {output}")]
)
def test_a_leftover_that_cannot_be_hidden_stops_the_run(reader):
    run_and_drop(reader)
    assert str(BAD) in invoke("dry-run").output
    done = gridflow("run", status=1)
    assert f"would read the leftover {BAD}" in done.stderr
    assert ran() == []

    assert str(BAD) in listed() and BAD.exists()
    invoke("clean", "--leftovers", "--force")
    gridflow("run")
    assert (sorted(words("table")), sorted(os.listdir("counts"))) == (["A", "B"], ["A.txt", "B.txt"])


def test_a_split_passes_over_a_leftover():
    transform = {"split": {"by": "f", "glob": "counts/*.txt"}, "map": "cp {f} {output}", "combine": {"aggregate": True}}
    run_and_drop(rule("table", input=["counts/*.txt"], output=["table"], transform=transform))
    write("counts/A.txt", "fixed\n")
    gridflow("run")
    assert words("table") == ["fixed", "B"]


def test_the_only_sample_is_renamed():
    for name in "AB":
        workflow(samples(name), EACH, table())
        gridflow("run")
        assert words("table") == [name]


@pytest.mark.parametrize(
    "then",
    [
        "",
        rule("extra", "echo extra > {output}", output=["counts/extra.txt"], when="false"),
        rule("extra", "echo extra > {output}", output=["elsewhere"]),
    ],
)
def test_a_rule_is_removed_or_switched_off_or_its_output_moves(then):
    workflow(samples("A"), EACH, table(), rule("extra", "echo extra > {output}", output=["counts/extra.txt"]))
    gridflow("run")
    workflow(samples("A"), EACH, table(), then)
    gridflow("run")
    assert words("table") == ["A"]
    assert "counts/extra.txt" in listed()


def test_a_named_leftover_becomes_a_source_when_it_is_touched():
    run_and_drop(reader := table(path=str(BAD)))
    workflow(samples("A", "B"), EACH, reader)
    gridflow("run", status=1)
    os.utime(BAD, (5, 5))
    gridflow("run")
    assert str(BAD) not in listed()


def test_clean_keeps_a_leftover_that_a_person_has_edited():
    run_and_drop(table())
    write(BAD, "notes")
    gridflow("run")
    invoke("clean", "--leftovers", "--force")
    assert (words("table"), words(BAD)) == (["A", "B"], ["notes"])


def test_orphans_are_no_leftovers():
    run_and_drop(table())
    gridflow("run")
    invoke("clean", "--orphans", "--force")
    assert BAD.exists()


@pytest.mark.parametrize("cut", [("--samples", "A"), ("-t", "other")])
def test_what_a_run_leaves_out_is_no_leftover(cut):
    workflow(samples("A", "B"), EACH, table(), rule("other", "touch {output}", output=["other"]))
    gridflow("run")
    assert "leftover" not in gridflow("run", *cut).stderr
    invoke("clean", "--leftovers", "--force")
    gridflow("run")
    assert (words("table"), sorted(os.listdir("counts"))) == (["A", "B"], ["A.txt", "B.txt"])


def test_the_file_of_another_rule_file_is_a_source():
    workflow(rule("extra", "echo extra > {output}", output=["counts/extra.txt"]), path="other.oxoflow")
    workflow(samples("A"), EACH, table())
    gridflow("run", "other.oxoflow")
    gridflow("run", "main.oxoflow")
    invoke("clean", "main.oxoflow", "--leftovers", "--force")
    assert (words("table"), words("counts/extra.txt")) == (["A", "extra"], ["extra"])


def test_a_leftover_in_a_folder_of_its_own_takes_the_folder_along():
    each = rule("count", "echo {sample} > {output}", output=["by/{sample}/count"])
    for names in ("AB", "A"):
        workflow(samples(*names), each, table("ls -d {input} > {output}", "by/*"))
        gridflow("run")
    assert words("table") == ["by/A"]
    invoke("clean", "--leftovers", "--force")
    assert os.listdir("by") == ["A"]
