"""Temporary files: when they go, and when they are made again."""

import os
from pathlib import Path

import pytest

from tests.workflow.support import counted, gridflow, planned, ran, rule, samples, words, workflow, write

RANDOM = "od -An -N8 -tx8 /dev/urandom > {output}"


def chain(*names, **keys):
    keys = keys or {"temporary": True}
    workflow(
        samples(*names),
        counted("a", "echo {sample} > {output}", mark="a{sample}", output=["a/{sample}"], **keys),
        counted(
            "b", "cat {input} > {output}", mark="b{sample}", input=["a/{sample}"], output=["b/{sample}"], temporary=True
        ),
        counted(
            "c", "cat {input} > {output}", mark="c{sample}", input=["b/{sample}"], output=["c/{sample}"], temporary=True
        ),
    )


def files(*folders):
    return sorted(str(path) for folder in folders for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize("keys", [{"temporary": True}, {"temp_output": ["a/{sample}"]}])
def test_a_chain_is_finished_before_the_next_and_made_again_only_when_needed(keys):
    chain("1", "2", **keys)
    gridflow("run", "-j", "1")
    assert ran() == ["a1", "b1", "c1", "a2", "b2", "c2"]
    assert files("a", "b", "c") == ["c/1", "c/2"]
    assert "nothing to do" in gridflow("run").stdout
    os.remove("c/2")
    assert [name for name, one in planned().items() if one["will_run"]] == ["a_g_2", "b_g_2", "c_g_2"]
    gridflow("run")
    assert (ran(), files("a", "b", "c")) == (["a2", "b2", "c2"], ["c/1", "c/2"])


def test_few_are_there_at_once():
    workflow(
        samples(*map(str, range(30))),
        rule("a", "touch {output}", output=["a/{sample}.1"], temporary=True),
        rule("also", "touch {output}", output=["a/{sample}.2"], temporary=True),
        rule("b", "ls a | wc -l > {output}", input=["a/{sample}.1", "a/{sample}.2"], output=["b/{sample}"]),
    )
    gridflow("run", "-j", "3")
    assert max(int(path.read_text()) for path in Path("b").iterdir()) <= 2 * 3 + 2


def test_a_file_waits_for_its_last_reader_and_stays_after_a_failure():
    maker = counted("a", "echo x > {output}", output=["t"], temporary=True)
    first = counted("b", "cp t {output}", input=["t"], output=["b.txt"])
    workflow(maker, first, counted("c", "test -e ok; cp t {output}", depends_on=["a", "b"], output=["c.txt"]))
    gridflow("run", status=1)
    assert (ran(), words("t")) == (["a", "b", "c"], ["x"])
    write("ok", "")
    gridflow("run")
    assert (ran(), Path("t").exists()) == (["c"], False)


@pytest.mark.parametrize(
    ("output", "command", "read"),
    [
        ("t/{sample}.txt", "echo {sample} > {output}", "t/*.txt"),
        ("t/{sample}.txt", "echo {sample} > {output}", "./t/*.txt"),
        ("t/{sample}.txt", "echo {sample} > {output}", "t"),
        ("t/{sample}", "mkdir -p {output}/in; echo {sample} > {output}/in/x", "t/*"),
        ("t/{sample}", "mkdir -p {output}/in; echo {sample} > {output}/in/x", "t/*/in/x"),
        ("t/{sample}.*.txt", "mkdir -p t; echo {sample} > t/{sample}.1.txt", "t/"),
    ],
)
def test_globs_and_folders_count_the_files_that_have_gone(output, command, read):
    def project(*names):
        table = counted("all", "find {input} -type f | sort | xargs cat > {output}", input=[read], output=["all.txt"])
        workflow(samples(*names), counted("a", command, mark="{sample}", output=[output], temporary=True), table)

    project("A", "B")
    gridflow("run")
    assert (sorted(ran()), files("t")) == (["A", "B", "all"], [])
    gridflow("run")
    assert ran() == []
    project("A", "B", "C")
    gridflow("run")
    assert (sorted(ran()), words("all.txt"), files("t")) == (["A", "B", "C", "all"], ["A", "B", "C"], [])
    project("A", "C")
    gridflow("run")
    assert (sorted(ran()), words("all.txt")) == (["A", "C", "all"], ["A", "C"])


@pytest.mark.parametrize(("command", "expected"), [("echo same > {output}", []), (RANDOM, ["other"])])
@pytest.mark.parametrize("is_foreseen", [True, False])
def test_the_other_readers_run_if_it_comes_out_otherwise(command, expected, is_foreseen):
    workflow(
        counted("maker", command, output=["t"], temporary=True),
        counted("other", "cp t {output}", input=["t"], output=["other.txt"]),
        counted("copy", "cp source {output}", input=["source"], output=["copy.txt"]),
        counted("reader", "cp t {output}", input=["t", "copy.txt"], output=["reader.txt"]),
    )
    write("source", "1")
    gridflow("run")
    ran()
    os.remove("reader.txt") if is_foreseen else write("source", "22")
    announced = {name for name, one in planned().items() if one["will_run"]}
    gridflow("run")
    assert set(started := ran()) <= announced
    assert sorted(started) == sorted(["maker", "reader", *expected, *["copy"] * (not is_foreseen)])
    assert words("other.txt") == words("reader.txt")
    assert not Path("t").exists()
    assert "nothing to do" in gridflow("run").stdout


def test_it_is_not_made_for_a_reader_that_proves_current():
    workflow(
        counted("maker", RANDOM, output=["t"], temporary=True),
        counted("length", "wc -l < source > {output}", input=["source"], output=["length.txt"]),
        counted("reader", "cat {input} > {output}", input=["t", "length.txt"], output=["reader.txt"]),
    )
    write("source", "1\n")
    gridflow("run")
    ran()
    write("source", "22\n")
    gridflow("run")
    assert ran() == ["length"]


def test_it_comes_back_when_nothing_reads_it_any_more_or_it_is_the_target():
    maker = counted("a", "echo x > {output}", output=["t"], temporary=True)
    workflow("[config]\non = true", maker, rule("b", "cp t b.txt", input=["t"], output=["b.txt"], when="config.on"))
    gridflow("run")
    gridflow("run", "-t", "t")
    assert (ran(), words("t")) == (["a", "a"], ["x"])
    gridflow("run")
    assert (ran(), Path("t").exists()) == ([], False)
    gridflow("run", "on=false")
    assert (ran(), words("t")) == (["a"], ["x"])


def test_a_reader_of_the_other_outputs_neither_holds_nor_needs_it():
    workflow(
        counted("a", "echo x | tee {output} side/t", output=["kept.txt"], temp_output=["side/t", "never"]),
        counted("b", "test ! -e side/t; cat {input} > {output}", input=["k*.txt"], output=["b.out"]),
    )
    gridflow("run")
    os.remove("b.out")
    gridflow("run")
    assert ran() == ["a", "b", "b"]


def test_it_goes_after_a_failure_of_its_maker():
    workflow(rule("a", "touch side; false", output=["o"], temp_output=["side"]))
    gridflow("run", status=1)
    assert not Path("side").exists()


def test_a_persons_file_and_the_target_of_a_link_stay():
    workflow(
        rule("a", "echo made > {output}", output=["edited"], temporary=True),
        rule("b", "test -e ok; cp edited {output}", input=["edited"], output=["b.txt"]),
        rule("c", "echo made > {output}", output=["linked"], temporary=True),
        rule("d", "ln -s linked {output}", input=["linked"], output=["d.txt"]),
    )
    gridflow("run", "-k", status=1)
    write("edited", "by hand")
    write("ok", "")
    gridflow("run")
    assert (words("edited"), words("d.txt")) == (["by", "hand"], ["made"])
    assert "nothing to do" in gridflow("run").stdout


def test_file_exists_and_optional_count_it():
    workflow(
        rule("a", "echo x > {output}", output=["t"], temporary=True),
        counted("asks", "cp t {output}", when='file_exists("t")', output=["asks.txt"]),
        counted("optional", "cp t {output}", input=["t"], optional=True, output=["optional.txt"]),
    )
    gridflow("run")
    assert (sorted(ran()), Path("t").exists()) == (["asks", "optional"], False)
    assert "3 completed" in gridflow("run").stdout


def test_a_hook_can_still_read_it():
    workflow(rule("a", "echo x > t", temp_output=["t"], on_success="sleep 0.3; cp t seen"))
    gridflow("run")
    assert (words("seen"), Path("t").exists()) == (["x"], False)


def test_a_reader_that_uses_it_up_is_followed_by_its_maker():
    workflow(
        counted("a", "echo x > {output}", output=["t"], temporary=True),
        counted("b", "mv t {output}", input=["t"], output=["b.txt"]),
        counted("c", "cat t b.txt > {output}", input=["t", "b.txt"], output=["c.txt"]),
    )
    gridflow("run")
    assert (ran(), words("c.txt")) == (["a", "b", "a", "c"], ["x", "x"])


@pytest.mark.parametrize("read", ["t/*", "t"])
def test_a_sample_that_is_put_back_is_read_again(read):
    for names in ("AB", "A", "AB"):
        table = rule("all", "cat t/* > {output}", input=[read], output=["all.txt"])
        workflow(samples(*names), rule("a", "echo {sample} > {output}", output=["t/{sample}"], temporary=True), table)
        gridflow("run")
        assert words("all.txt") == list(names)


def test_two_rules_that_make_it_in_turn():
    makers = (
        rule(name, f"echo {name} > t", output=["t"], temporary=True, when=f'config.by == "{name}"') for name in "xy"
    )
    workflow('[config]\nby = "x"', *makers, rule("b", "cp t {output}", input=["t"], output=["b.txt"]))
    for name in "xyx":
        gridflow("run", f"by={name}")
        assert words("b.txt") == [name]


@pytest.mark.parametrize(("command", "expected"), [("echo x > {output}", []), (RANDOM, ["bB"])])
def test_depends_on_does_not_count_a_run_that_only_brings_it_back(command, expected):
    workflow(
        samples("A", "B"),
        counted("a", command, mark="a{sample}", output=["a/{sample}"], temporary=True),
        counted("b", "cp a/{sample} {output}", mark="b{sample}", depends_on=["a"], output=["b/{sample}"]),
    )
    gridflow("run")
    ran()
    os.remove("b/A")
    gridflow("run")
    assert sorted(ran()) == ["aA", "aB", "bA", *expected]
    assert "nothing to do" in gridflow("run").stdout
