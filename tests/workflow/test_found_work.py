"""Work that is known only at run time: the files of a split, and the samples that a checkpoint rule finds."""

import json
from pathlib import Path

import pytest

from tests.testbed import until
from tests.workflow.support import (
    WAIT,
    counted,
    gridflow,
    invoke,
    only_error,
    planned,
    ran,
    rule,
    samples,
    states,
    words,
    workflow,
    write,
)

DISCOVER = counted(
    "discover", "cp {input} {output}", input=["seen"], output=["found"], checkpoint=True, checkpoint_manifest="found"
)
TABLE = counted("table", "cat {input} > {output}", input=["each/*"], output=["table"])
PAIR = '[[pairs]]\npair_id = "p"\nexperiment = "T"\ncontrol = "N"\n'


def each(first="true"):
    return counted("each", first + "; echo {sample} > {output}", mark="{sample}", output=["each/{sample}"])


def find(*names):
    write("seen", f"[reentry]\nsample = {json.dumps(names)}\n")


def test_a_split_takes_the_files_that_are_there_at_its_turn():
    transform = {"split": {"by": "f", "glob": "parts/p_*"}, "map": "cat {f} > {output}", "combine": {"aggregate": True}}
    workflow(
        "[config]\nn = 30",
        rule("split", "mkdir parts; seq {config.n} | split -l 10 - parts/p_", output=["parts"]),
        rule("count", input=["parts"], output=["all"], transform=transform),
    )
    for count in (30, 50, 20):
        gridflow("run", f"n={count}")
        assert words("all") == [str(number + 1) for number in range(count)]
        assert "nothing to do" in gridflow("run", f"n={count}").stdout


def test_found_samples_join_the_run_and_are_taken_back():
    workflow(samples("K"), DISCOVER, each(), TABLE, rule("list", "echo {config.samples_list} > l", output=["l"]))
    for found, started in (("AB", "ABK"), ("AC", "C"), ("", "")):
        find(*found)
        gridflow("run")
        assert sorted(ran()) == [*started, "discover", "table"]
        assert words("table") == sorted(words("l")[0].split(",")) == [*found, "K"]
        assert "nothing to do" in gridflow("run").stdout
    assert "each/B" in invoke("clean", "--leftovers").stdout
    assert "each_g_A" not in states()


def test_found_pairs_join_the_run():
    write("seen", PAIR.replace("pairs", "reentry.pairs").replace('"p"', '"q"').replace('"T"', '"U"'))
    workflow(PAIR, DISCOVER, rule("call", "echo {experiment} {control} > {output}", output=["{pair_id}.vcf"]))
    gridflow("run")
    assert (words("p.vcf"), words("q.vcf")) == (["T", "N"], ["U", "N"])


def test_a_killed_driver_loses_nothing_that_was_found(start):
    find("A", "B")
    workflow(DISCOVER, each(f"[ {{sample}} = A ] || {WAIT}"), TABLE)
    driver = start("run", "-j", "2")
    until(lambda: sorted(states().values()) == ["completed", "completed", "running", "waiting"])
    driver.kill()
    driver.wait()
    Path("go").touch()
    gridflow("run")
    started = ran()
    assert (words("table"), started.count("discover"), started.count("A")) == (["A", "B"], 1, 1)


@pytest.mark.parametrize(
    ("manifest", "complaint", "next_status"),
    [
        ("sample = [", "found", 1),
        ('[reentry]\nsamples = ["A"]', "samples", 1),
        ("", "reentry", 1),
        ('[reentry]\nsample = ["../A"]', "../A", 2),
        (PAIR.replace("pairs", "reentry.pairs").replace('"T"', '"U"'), "pair_id", 2),
    ],
)
def test_a_bad_manifest_fails_the_run_and_nothing_is_gathered(manifest, complaint, next_status):
    write("seen", manifest)
    workflow(PAIR, samples("K"), DISCOVER, each(), TABLE)
    for status in (1, next_status):
        assert complaint in gridflow("run", status=status).stderr
    assert "table" not in ran()
    find("A")
    gridflow("run")
    assert words("table") == ["A", "K"]


@pytest.mark.parametrize(("cut", "started"), [(("-t", "each"), "AB"), (("-t", "discover"), "")])
def test_a_target_brings_the_rule_that_finds_its_samples(cut, started):
    find("A", "B")
    workflow(DISCOVER, each(), TABLE)
    gridflow("run", *cut)
    assert sorted(ran()) == [*started, "discover"]


def test_samples_chooses_among_those_that_are_found():
    find("A", "B")
    workflow(samples("K"), DISCOVER, each())
    gridflow("run", "--samples", "B")
    assert ran() == ["discover", "B"]


def test_a_dry_run_is_not_sure_of_what_follows_a_rule_that_samples_may_leave_out():
    find("A")
    readers = [rule(name, "cat {input} > {output}", input=[path], output=[name]) for name, path in ("xp", "yx")]
    workflow(samples("K"), PAIR, DISCOVER, rule("pair", "touch {output}", output=["{pair_id}"]), *readers)
    assert planned("--samples", "K")["y"]["may_run"]


def test_a_dry_run_names_the_rule_by_which_the_run_grows():
    find("A")
    workflow(DISCOVER, each())
    assert "discover: the run grows" in invoke("dry-run").stdout
    assert ran() == []


def test_a_checkpoint_rule_cannot_fan_out_over_samples():
    keys = {"output": ["{sample}.toml"], "checkpoint": True, "checkpoint_manifest": "{sample}.toml"}
    workflow(samples("A"), rule("discover", "true", **keys))
    assert "cannot fan out" in only_error()


def test_the_combine_of_files_that_are_yet_to_be_found_only_may_run():
    transform = {
        "split": {"by": "f", "glob": "parts/*"},
        "map": "cp {f} {output}",
        "combine": {"shell": "cat {chunks} > {output}"},
    }
    for comment in ("", "# changed"):
        make = rule("make", f"mkdir -p parts; echo a > parts/a {comment}", output=["parts/*"])
        workflow(make, rule("t", input=["parts/*"], output=["all"], transform=transform))
        if comment:
            assert planned()["t_combine"]["may_run"]
        gridflow("run")
