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


@pytest.mark.parametrize("shell", ["cd counts; cat *.txt", "find counts/ -type f | xargs cat", "grep -rh B 'counts'"])
def test_one_mention_of_the_glob_does_not_hide_what_its_folder_shows(shell):
    run_and_drop(table(f"ls {{input}}; ({shell}) > {{output}}"))
    assert f"would read the leftover {BAD}" in gridflow("run", status=1).stderr


@pytest.mark.parametrize(
    ("shell", "is_stopped"),
    [
        ("find counts -name '*.txt' | xargs cat > {output}", True),
        ("find . -name '*.txt' | xargs cat > {output}", True),
        ("for counts in {input}; do cat $counts; done > {output}", False),
        ("ls {input} | while IFS= read -r counts; do cat $counts; done > {output}", False),
        ("for name in counts; do find $name -type f | xargs cat; done > {output}", True),
        ("mkdir -p counts; . /dev/null; cat {input} | grep '.' > {output}", False),
    ],
)
def test_a_gather_lists_its_inputs_and_may_read_their_folder(shell, is_stopped):
    every = {"pattern": "counts/{sample}.txt", "variables": {"sample": "config.samples_list"}}
    run_and_drop(rule("table", shell, expand_inputs=[every], output=["table"]))
    if is_stopped:
        assert f"would read the leftover {BAD}" in gridflow("run", status=1).stderr
        invoke("clean", "--leftovers", "--force")
    gridflow("run")
    assert sorted(words("table")) == ["A", "B"]


def test_a_kept_file_in_a_folder_that_a_new_rule_reads_is_foretold():
    workflow(samples("A"), EACH)
    gridflow("run")
    write("counts/A.txt", "edited")
    gridflow("run", "--rerun")
    workflow(samples("A"), EACH, table("cat counts/* > {output}", "counts"))
    advice = "counts/A.txt.oxo-kept, which no instance makes any more: move it away"
    assert advice in invoke("dry-run").output
    assert advice in gridflow("run", status=1).stderr


@pytest.mark.parametrize("path", ["counts/B*", "by/B"])
def test_a_glob_or_folder_of_only_other_samples_is_skipped(path):
    each = rule("count", "touch {output}", output=["counts/{sample}.txt", "by/{sample}/x"])
    workflow(samples("A", "B"), each, table("ls {input} > {output}", path))
    gridflow("run", "--samples", "A")
    assert ran() == []


def test_a_copy_of_the_rule_file_is_told_of_the_sample_that_it_has_dropped():
    run_and_drop(table())
    workflow(samples("A", "B"), EACH, table(), path="v2.oxoflow")
    assert f"made by another rule file, and read here as sources: {BAD}" in gridflow("run", "v2.oxoflow").stderr


def test_leftovers_behind_a_link_are_removed_and_the_link_stays(tmp_path_factory):
    os.symlink(scratch := tmp_path_factory.mktemp("scratch"), "counts")
    run_and_drop()
    invoke("clean", "--leftovers", "--force")
    assert sorted(os.listdir(scratch)) == ["A.txt", "B.txt"]
    workflow(rule("other", "touch {output}", output=["other"]))
    invoke("clean", "--leftovers", "--force")
    assert (os.listdir(scratch), os.path.islink("counts")) == ([], True)


def test_the_file_of_a_switched_off_rule_whose_successor_is_skipped():
    write("in", "x")
    workflow(samples("A"), EACH, table(), rule("old", "cp in {output}", output=["counts/x.txt"]))
    gridflow("run")
    new = rule("new", "cp absent {output}", input=["absent"], output=["counts/x.txt"], optional=True)
    workflow(samples("A"), EACH, table(), new)
    gridflow("run")
    assert words("table") == ["A"]


def test_a_renamed_rule_has_no_leftover_among_the_samples_that_are_left_out():
    reader = table("cat counts/* > {output}", "counts")
    workflow(samples("A", "B"), EACH, reader)
    gridflow("run")
    workflow(samples("A", "B"), EACH.replace('"count"', '"tally"'), reader)
    assert "leftover" not in gridflow("run", "--samples", "A").stderr


def test_a_leftover_in_the_way_of_a_rule_that_is_not_required_fails_the_run():
    run_and_drop(table("cat counts/* > {output}", "counts", required=False, depends_on=["count"], optional=True))
    assert f"would read the leftover {BAD}" in gridflow("run", status=1).stderr


def test_a_leftover_that_has_been_set_aside_is_in_nobodys_way():
    for name, files in (("old", "parts/a parts/b"), ("new", "parts/a")):
        workflow(rule(name, f"mkdir -p parts; touch {files}", output=["parts/*"]), table("ls parts > table", "parts"))
        gridflow("run")
    assert words("table") == ["a"]


def test_the_stop_of_an_optional_rule_is_foreseen():
    run_and_drop(table("cat counts/* > {output}", "counts", optional=True))
    assert f"would read the leftover {BAD}" in invoke("dry-run").output


FOLDERS = rule("each", "mkdir {output}; echo {sample} > {output}/made.txt", output=["out/{sample}"])


@pytest.mark.parametrize("path", ["out/*/*.txt", "out/*"])
def test_a_persons_file_goes_with_the_folder_of_a_dropped_sample(path):
    reader = table("find {input} -type f | xargs cat > {output}", path)
    workflow(samples("A", "BAD"), FOLDERS, reader)
    gridflow("run")
    write("out/BAD/added.txt", "added")
    workflow(samples("A"), FOLDERS, reader)
    gridflow("run")
    assert words("table") == ["A"]
    invoke("clean", "--leftovers", "--force")
    gridflow("run")
    assert (words("table"), os.listdir("out/BAD")) == (["A"], ["added.txt"])


def test_a_persons_file_in_an_old_output_folder_is_a_source_to_a_rule_that_names_the_folder():
    workflow(samples("A"), FOLDERS)
    gridflow("run")
    write("out/A/added.txt", "added")
    workflow(table(path="out/A/*.txt"))
    gridflow("run")
    assert words("table") == ["added"]


def test_a_file_is_set_aside_out_of_reach_of_the_samples_that_are_left_out():
    each = rule("each", "mkdir -p parts; touch parts/{sample}.1", output=["parts/{sample}.*"])
    pair = '[[pairs]]\npair_id = "P"\nexperiment = "T"\ncontrol = "N"\n'
    reader = rule("pair", "ls parts > {output}", input=["parts"], output=["{pair_id}.txt"])
    workflow(samples("A", "B"), pair, each, reader)
    gridflow("run")
    write("parts/A.1", "edited")
    workflow(samples("A", "B"), pair, each.replace("touch", "touch --"), reader)
    gridflow("run", "--samples", "A")
    gridflow("run")
    assert (words("P.txt"), words("parts.oxo-kept/A.1")) == (["A.1", "B.1"], ["edited"])


def test_a_renamed_rule_that_makes_a_deleted_file_as_it_was_outdates_no_reader():
    for name in ("old", "new"):
        workflow(rule(name, "mkdir -p counts; echo x > counts/x.txt", output=["counts/*.txt"]), table())
        gridflow("run")
        os.remove("counts/x.txt")
    assert len(ran()) == 1
