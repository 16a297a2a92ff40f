"""An incremental run leaves what a clean run would, and does no more than that takes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.workflow.support import counted, gridflow, invoke, planned, ran, rule, samples, words, workflow, write

EACH = counted("count", "echo {sample} > {output}", mark="{sample}", output=["counts/{sample}.txt"])
GATHERS = [("counts/*.txt", "cat {input} > {output}"), ("counts", "cat counts/* > {output}")]
SPLITS = ["parts/p_*", "parts"]


def splitting(output, shell="mkdir -p parts; split -l 2 {input} parts/p_"):
    workflow(
        counted("split", shell, input=["in"], output=[output]),
        counted("merge", "cat parts/p_* > {output}", input=[output], output=["all"]),
    )


def test_a_list_of_samples_is_part_of_the_command():
    for names in (["S1", "S2"], ["S1", "S2", "S3"], ["S3"]):
        workflow(samples(*names), rule("header", "echo {config.samples_list} > {output}", output=["h"]))
        gridflow("run")
        assert words("h") == [",".join(names)]


@pytest.mark.parametrize(("path", "shell"), GATHERS)
def test_a_gather_sees_a_supplied_and_a_corrected_file(path, shell):
    table = counted("table", shell, input=[path], output=["table"])
    workflow(samples("a", "b"), EACH, table)
    gridflow("run")
    ran()

    write("counts/c.txt", "copied\n")
    workflow(samples("a", "b", "c"), EACH, table)
    gridflow("run")
    assert (ran(), words("table")) == (["table"], ["a", "b", "copied"])

    write("counts/a.txt", "fixed\n")
    assert "counts/a.txt" in gridflow("run").stderr
    assert (ran(), words("table")) == (["table"], ["fixed", "b", "copied"])


def test_a_folder_stands_for_what_its_links_lead_to():
    write("v1/genome", "one")
    write("v2/genome", "two")
    os.utime("v2/genome", ns=(0, os.stat("v1/genome").st_mtime_ns))
    os.mkdir("ref")
    workflow(rule("r", "cat ref/current/genome > {output}", input=["ref"], output=["o"]))
    for release, expected in (("v1", "one"), ("v2", "two")):
        Path("ref/current").unlink(missing_ok=True)
        os.symlink(f"../{release}", "ref/current")
        gridflow("run")
        assert words("o") == [expected]


@pytest.mark.parametrize("output", SPLITS)
def test_a_rerun_that_makes_fewer_files_leaves_no_old_one(output):
    splitting(output)
    for text in ("1\n2\n3\n4\n5\n6\n", "a\nb\n"):
        write("in", text)
        gridflow("run")
        assert Path("all").read_text() == text


@pytest.mark.parametrize("output", SPLITS)
def test_a_missing_member_is_a_missing_output(output):
    splitting(output)
    write("in", "1\n2\n3\n4\n")
    gridflow("run")
    ran()
    os.unlink("parts/p_ab")
    gridflow("run")
    assert (ran(), words("parts/p_ab")) == (["split"], ["3", "4"])


@pytest.mark.parametrize("output", SPLITS)
def test_a_failure_leaves_no_member(output):
    splitting(output, "mkdir -p parts; echo half > parts/p_aa; false")
    write("in", "")
    gridflow("run", status=1)
    assert not Path("parts/p_aa").exists()


def test_a_glob_that_matches_nothing_is_a_missing_output():
    workflow(rule("r", "true", output=["res/*.bam"]))
    assert "no file matches the output res/*.bam" in gridflow("run", status=1).stderr


def test_a_glob_output_spares_inputs_and_the_files_of_other_rules():
    write("data/source.txt", "one")
    workflow(
        counted("named", "echo named > {output}", output=["data/named.txt"]),
        counted("parts", "touch data/$(cat {input}).txt", input=["data/source.txt"], output=["data/*.txt"]),
    )
    gridflow("run")
    write("data/source.txt", "two")
    gridflow("run")
    assert sorted(ran()) == ["named", "parts", "parts"]
    assert sorted(os.listdir("data")) == ["named.txt", "source.txt", "two.txt"]


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_persons_output_is_set_aside_before_a_rerun(is_edited):
    workflow(rule("r", "[ -e {output} ] || cp {input} {output}", input=["in"], output=["o"]))
    write("in", "old")
    if is_edited:
        gridflow("run")
    write("o", "mine")
    gridflow("run")
    invoke("clean", "--force")
    assert words("o") == ["mine"]

    write("in", "newer")
    assert "o.oxo-kept" in gridflow("run").stderr
    assert (words("o"), words("o.oxo-kept")) == (["newer"], ["mine"])

    write("o", "again")
    write("in", "newest")
    gridflow("run")
    invoke("clean", "--force")
    assert (Path("o").exists(), words("o.oxo-kept"), words("o.oxo-kept2")) == (False, ["mine"], ["again"])


def test_a_file_that_is_set_aside_leaves_the_folder_that_a_rule_reads():
    splitting("parts")
    write("in", "1\n2\n3\n")
    gridflow("run")
    write("parts/p_ab", "mine\n")
    write("in", "a\n")
    gridflow("run")
    assert (words("all"), os.listdir("parts"), words("parts.oxo-kept/p_ab")) == (["a"], ["p_aa"], ["mine"])


@pytest.mark.parametrize("by_condition", [True, False])
def test_two_rules_make_one_file_in_turn(by_condition):
    def aligner(name, **keys):
        return rule(name, f"echo {name} >> {{output}}", output=["aligned"], **keys)

    report = rule("report", "cp {input} {output}", input=["aligned"], output=["report"])
    for name in ("bwa", "star", "bwa"):
        switched = [aligner(one, when=f'config.aligner == "{one}"') for one in ("bwa", "star")]
        workflow(f'[config]\naligner = "{name}"', *(switched if by_condition else [aligner(name)]), report)
        gridflow("run")
        assert words("report") == [name]
    assert not list(Path().glob("*.oxo-kept"))


@pytest.mark.parametrize(
    ("output", "shell", "follows"),
    [
        ("mid", "wc -l < in > mid", False),
        ("mid", "mkdir mid; wc -l < in > mid/lines", False),
        ("mid_*", "wc -l < in > mid_1", False),
        ("mid", "cp in mid", True),
        ("mid", "touch mid", True),
    ],
)
def test_the_same_bytes_cut_off_what_follows(output, shell, follows):
    workflow(
        counted("a", shell, input=["in"], output=[output]),
        counted("b", "date +%N > {output}", input=[output], output=["end"]),
    )
    write("in", "one\n")
    gridflow("run")
    ran()
    write("in", "two\n")
    assert [one["may_run"] for one in planned().values()] == [False, True]
    assert "may run" in invoke("dry-run").stdout
    gridflow("run")
    assert ran() == ["a", "b"][: 1 + follows]
    assert "nothing to do" in gridflow("run").stdout


def test_an_input_that_is_still_missing_at_its_turn_fails_without_a_job():
    workflow(
        counted("long", "touch {output}", output=["a"]),
        counted("b", "cat {input} > {output}", depends_on=["long"], input=["typo"], output=["b"]),
    )
    done = gridflow("run", status=1)
    assert ran() == ["long"]
    assert re.search("warning.*typo", done.stderr)
    assert "b failed: its input typo is missing" in done.stderr


def test_a_touched_input_of_an_optional_rule_changes_nothing():
    write("in", "data")
    workflow(counted("r", "cp {input} {output}", optional=True, input=["in"], output=["o"]))
    gridflow("run")
    os.utime("in", (5, 5))
    gridflow("run")
    assert ran() == ["r"]


@pytest.mark.parametrize("path", ["parts", "parts/p_*"])
def test_what_an_instance_read_is_noted_at_its_turn(path):
    workflow(
        counted("split", "mkdir -p parts; split -l 1 {input} parts/p_", input=["in"], output=["parts/p_*"]),
        counted("merge", "cat parts/p_* > {output}", input=[path], output=["all"]),
    )
    for text in ("1\n", "1\n2\n"):
        write("in", text)
        gridflow("run")
        assert ran() == ["split", "merge"]
        assert "nothing to do" in gridflow("run").stdout


def test_a_glob_that_leads_into_a_folder_output_waits_for_it():
    workflow(
        rule("read", "cat {input} > {output}", input=["out/*/part"], output=["all"]),
        rule("make", "mkdir -p {output}; echo {sample} > {output}/part", output=["out/{sample}"]),
        samples("a", "b"),
    )
    gridflow("run", "-j", "1")
    assert words("all") == ["a", "b"]


WATCHED_RUN = """
import atexit, os, runpy, sys
looks, opened = [], []
counted = lambda look: lambda path, **options: (looks.append(str(path)), look(path, **options))[1]
os.stat, os.lstat = counted(os.stat), counted(os.lstat)
seen = {"open": opened, "os.scandir": looks, "os.listdir": looks}
sys.addaudithook(lambda event, arguments: event in seen and seen[event].append(str(arguments[0])))
atexit.register(lambda: print(*(sum("/raw" in path for path in paths) for paths in (looks, opened))))
runpy.run_module("gridflow", run_name="__main__")
"""


def looks_and_reads():
    """How often a run looks under raw/, and how often it opens a file there."""
    done = subprocess.run([sys.executable, "-c", WATCHED_RUN, "run"], capture_output=True, text=True, check=True)
    return tuple(map(int, done.stdout.splitlines()[-1].split()))


@pytest.mark.parametrize("shared", ["raw", "raw/*.fq"])
def test_looks_at_what_instances_share_grow_as_their_number(shared, monkeypatch, tmp_path):
    looks = []
    for count in (10, 40):
        (tmp_path / str(count)).mkdir()
        monkeypatch.chdir(tmp_path / str(count))
        for number in range(count):
            write(f"raw/{number}.fq", "")
        workflow(
            samples(*map(str, range(count))),
            rule("a", "touch {output}", output=["a/{sample}"]),
            rule("b", "ls {input} > {output}", input=["a/{sample}", shared], output=["b/{sample}"]),
        )
        looks.append(looks_and_reads()[0])
    assert 40 <= looks[1] <= 5 * looks[0]


def test_a_file_is_read_once_for_each_change_of_its_stamp():
    write("raw/large", bytes(2**20))
    write("raw/small", "x")
    workflow(samples("a", "b"), rule("r", "touch {output}", input=["raw/large", "raw/small"], output=["{sample}"]))
    assert [looks_and_reads()[1], looks_and_reads()[1]] == [2, 0]
    os.unlink("a")
    assert looks_and_reads()[1] == 0
    os.utime("raw/large", (5, 5))
    assert [looks_and_reads()[1], looks_and_reads()[1]] == [1, 0]


@pytest.mark.parametrize("way", ["file", "chain", "folder", "glob", "outside", "real path"])
def test_another_path_to_an_output_waits_for_its_maker(way, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    os.symlink(scratch, "results") if way == "real path" else os.mkdir("results")
    for link, target in {"latest": "results/a", "newest": "latest", "view": "results"}.items():
        os.symlink(target, link)
    paths = {"file": "latest", "chain": "newest", "folder": "view/a", "glob": "view/*"}
    paths |= {"outside": f"../{Path.cwd().name}/results/a", "real path": f"{scratch}/a"}
    for word in ("one", "other"):
        reader = rule("read", "cat {input} > {output}", input=[paths[way]], output=["b"])
        workflow(reader, rule("make", f"echo {word} > {{output}}", output=["results/a"]))
        gridflow("run")
        assert words("b") == [word]


def test_a_link_that_a_rule_makes_does_not_turn_a_source_into_an_output():
    write("raw/a", "x")
    workflow(
        counted("check", "cp {input} {output}", input=["raw/a"], output=["checked"]),
        counted("link", "ln -s raw {output}", input=["checked"], output=["view"]),
    )
    for started in (["check", "link"], []):
        gridflow("run")
        assert ran() == started


@pytest.mark.parametrize("quote", "\"'")
def test_a_script_whose_path_is_quoted(quote):
    workflow(rule("r", script=f"{quote}my scripts/a.sh{quote} {{output}}", output=["out"]))
    for word in ("one", "other"):
        write("my scripts/a.sh", f"echo {word} > $1")
        gridflow("run")
        assert words("out") == [word]


@pytest.mark.parametrize("is_common", [False, True])
def test_a_folder_that_is_merely_there_is_not_taken_as_done(is_common):
    os.mkdir("results")
    other = rule("other", "touch {output}", output=["results/other" if is_common else "other"])
    workflow(other, counted("fill", "mkdir -p results; echo x > results/own", output=["results"]))
    gridflow("run", "-t", "other")
    gridflow("run")
    assert words("results/own") == ["x"]


def test_a_link_to_a_built_folder_is_taken_as_done_with_a_notice():
    write("built/index", "old")
    os.symlink("built", "index")
    workflow(counted("build", "echo new > index/index", output=["index"]))
    assert "taken as done, since their outputs are there: build" in gridflow("run").stderr
    assert (ran(), words("built/index")) == ([], ["old"])


def test_a_folder_that_a_person_has_made_for_the_job_is_emptied_and_stays():
    os.mkdir("qc")
    for name, status in (("a", 0), ("b", 0), ("c; false", 1), ("d", 0)):
        workflow(rule("r", f"touch qc/{name}", output=["qc"]))
        gridflow("run", status=status)
        assert os.listdir("qc") == [name] * (not status)
        write("qc/notes", "mine") if name == "a" else None
    assert words("qc.oxo-kept/notes") == ["mine"]


def test_a_supplied_folder_is_not_there_when_its_rule_runs():
    write("in/a", "one")
    write("out/a", "supplied")
    workflow(rule("r", "cp -r in out", input=["in"], output=["out"]))
    gridflow("run")
    write("in/a", "other")
    gridflow("run")
    assert (os.listdir("out"), words("out/a")) == (["a"], ["other"])


def test_an_edited_output_of_another_instance_is_not_taken_as_supplied():
    workflow(rule("old", "echo old > {output}", output=["out"]))
    gridflow("run")
    write("out", "old edited")
    workflow(rule("new", "echo new > {output}", output=["out"]))
    gridflow("run")
    assert (words("out"), words("out.oxo-kept")) == (["new"], ["old", "edited"])
