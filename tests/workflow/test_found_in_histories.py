"""Faults that `scripts/chaos rules` found, each as small as it gets."""

import json
from pathlib import Path

from tests.workflow.support import counted, gridflow, invoke, ran, rule, samples, workflow, write

SHEET = 'sample_groups_file = "sheet.csv"\n'


def splitting(glob):
    transform = {"split": {"by": "file", "glob": glob}, "map": "cat {file} > {output}", "combine": {"aggregate": True}}
    return rule("split", output=["whole"], transform=transform)


def test_an_instance_with_a_glob_output_keeps_its_record_when_a_lane_joins_its_name():
    command = "mkdir -p o; echo x > o/{sample}_{lane}.1"
    workflow(counted("a", command, output=["o/{sample}_{lane}.*"], mark="{lane}"), header=SHEET)
    write("sheet.csv", "sample,lane\nA,L1\n")
    gridflow("run")
    assert ran() == ["L1"]

    for rows, due in (("A,L1\nA,L2\n", ["L2"]), ("A,L1\n", [])):
        write("sheet.csv", f"sample,lane\n{rows}")
        gridflow("run")
        assert ran() == due


def test_a_run_that_brought_back_temporary_files_along_depends_on_leaves_nothing_to_do():
    workflow(
        counted("a", "echo $RANDOM$RANDOM > {output}", output=["a"], temporary=True),
        counted("b", "echo b > {output}", output=["b"], temporary=True, depends_on=["a"]),
        counted("c", "cat {input} > {output}", input=["b"], output=["c"]),
    )
    gridflow("run")
    gridflow("run", "--force", "c")
    assert ran() == ["a", "b", "c"] * 2

    gridflow("run")

    assert ran() == []


def test_dry_run_foresees_a_stop_for_a_leftover_while_a_split_is_open():
    rules = (
        rule("make", "echo x > {output}", output=["made/{sample}"]),
        rule("join", "ls {input} > {output}", input=["made"], output=["joined/all"]),
        splitting("joined/*"),
    )
    workflow(samples("A", "B"), *rules)
    gridflow("run")
    workflow(samples("A"), *rules)

    assert "the leftover made/B" in str(json.loads(invoke("dry-run", "--json").stdout)["problems"])


def test_a_split_waits_for_a_maker_that_needs_samples_which_are_left_out():
    workflow(
        samples("A", "B"),
        rule("make", "echo x > {output}", output=["made/{sample}"]),
        rule("join", "cat {input} > {output}", input=["made/B"], output=["joined/all"]),
        splitting("joined/*"),
    )

    gridflow("run", "--samples", "A")
    assert Path("made/A").exists() and not Path("whole").exists()

    gridflow("run")
    assert Path("whole").read_text() == "x\n"


def test_so_does_a_split_of_temporary_files_that_have_gone():
    workflow(
        samples("A", "B"),
        rule("make", "echo x > {output}", output=["made/{sample}"]),
        rule("join", "ls {input} > {output}", input=["made"], output=["joined/all"], temporary=True),
        splitting("joined/*"),
    )
    gridflow("run")

    gridflow("run", "--samples", "A")

    assert Path("whole").read_text() == "A\nB\n"
