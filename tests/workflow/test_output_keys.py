"""`protected_output`, `ancient`, `checksum`, `benchmark`, `scratch` and `shadow`."""

import csv
import hashlib
import json
import os
from pathlib import Path

import pytest

from gridflow.workflow.run import stamps
from tests.workflow.support import counted, gridflow, invoke, ran, rule, samples, words, workflow, write

MODES = [{"scratch": True}, *({"shadow": mode} for mode in ("minimal", "shallow", "full"))]


def protected(*names, name="a", **keys):
    keys = {
        "input": ["source"],
        "output": ["o/{sample}", "o/{sample}.side"],
        "protected_output": ["o/{sample}"],
        **keys,
    }
    workflow(samples(*names), counted(name, "cat {input} | tee {output}", **keys))


@pytest.mark.parametrize("cause", ["input", "--rerun", "--force=a", "side", "renamed", "unforeseen"])
def test_no_run_replaces_a_protected_file(cause):
    write("source", "one")
    protected("A")
    gridflow("run")
    before = os.stat("o/A")
    if cause == "input":
        write("source", "three")
    elif cause == "side":
        os.remove("o/A.side")
    elif cause == "renamed":
        protected("A", name="b", protected_output=[])
    elif cause == "unforeseen":
        write("main.oxoflow", Path("main.oxoflow").read_text() + rule("s", "echo new > {output}", output=["source"]))
        gridflow("run", "--force", "s", "-t", "s")
    ran()
    assert "protected o/A" in gridflow("run", *[cause] * cause.startswith("--"), status=1).stderr
    assert (ran(), os.stat("o/A")) == ([], before)
    os.rename("o/A", "saved")
    gridflow("run")
    assert len(ran()) == 1


def test_an_instance_that_proves_outdated_at_its_turn_fails():
    maker = rule("s", "echo {config.n} > {output}", output=["source"])
    workflow(
        "[config]\nn = 1",
        maker,
        rule("a", "cp source {output}", input=["source"], output=["o"], protected_output=["o"]),
    )
    gridflow("run")
    assert "protected o" in gridflow("run", "n=2", status=1).stderr
    assert words("o") == ["1"]


def test_clean_keeps_it_also_in_a_folder_and_as_a_leftover():
    def project(*names):
        command = "mkdir -p {output}; touch {output}/kept {output}/other"
        workflow(samples(*names), rule("a", command, output=["{sample}"], protected_output=["{sample}/kept"]))

    project("A", "B")
    gridflow("run")
    project("A")
    gridflow("run")
    gridflow("clean", "--leftovers", "--force")
    assert "it is protected" in gridflow("clean", "--force").stdout
    assert sorted(map(str, Path().glob("[AB]/*"))) == ["A/kept", "B/kept"]


def test_what_a_failed_job_wrote_is_not_protected():
    workflow(rule("a", "echo x >> o; test -e ok", output=["o"], protected_output=["o"]))
    gridflow("run", status=1)
    write("ok", "")
    gridflow("run")
    assert words("o") == ["x"]


@pytest.mark.parametrize("ancient", ["ref/g", "./ref/g", "ref", "ref/*"])
def test_an_ancient_input_makes_nothing_run(ancient):
    write("ref/g", "one")
    write("reads", "one")
    workflow(counted("a", "cat {input} > {output}", input=["ref/g", "reads"], output=["o"], ancient=[ancient]))
    gridflow("run")
    write("ref/g", "three")
    gridflow("run")
    assert ran() == ["a"]
    write("reads", "three")
    gridflow("run")
    assert ran() == ["a"]


@pytest.mark.parametrize("algorithm", ["md5", "sha256"])
def test_a_checksum_covers_a_large_file_and_a_damaged_one_is_made_again(algorithm):
    size = stamps.LARGEST_HASHED + 1
    workflow(counted("a", f"truncate -s {size} {{output}}", output=["o"], checksum=algorithm))
    gridflow("run")
    assert (
        json.loads(invoke("provenance", "o", "--json").stdout)["file"][algorithm]
        == hashlib.new(algorithm, bytes(size)).hexdigest()
    )
    os.utime("o", (1, 1))
    gridflow("run")
    assert ran() == ["a"]
    with open("o", "r+b") as file:
        file.write(b"x")
    os.utime("o", (1, 1))
    assert "o.oxo-kept" in gridflow("run").stderr
    assert ran() == ["a"]


def test_a_benchmark_is_an_output():
    workflow(
        samples("A"),
        counted("a", "sleep 0.2; echo {output} > {output}", output=["{sample}"], benchmark="b/{sample}.tsv"),
        rule("all", "cp {input} {output}", input=["b/*.tsv"], output=["all.tsv"]),
    )
    gridflow("run")
    (row,) = csv.DictReader(Path("all.tsv").read_text().splitlines(), delimiter="\t")
    assert (float(row["wall_time_secs"]) >= 0.2, float(row["max_memory_mb"]) > 0, row["retries"]) == (True, True, "0")
    assert words("A") == ["A"]
    assert "nothing to do" in gridflow("run").stdout
    os.remove("b/A.tsv")
    gridflow("run")
    assert ran() == ["a", "a"]


@pytest.mark.parametrize("keys", MODES, ids=str)
def test_only_the_outputs_and_the_log_come_back(keys):
    for path in ("in/a b.txt", "in/g1.fq", "in/g2.fq", "out/source", "folder/x"):
        write(path, f"{path}\n")
    write("s.sh", 'echo script > "$1"')
    outputs = ["out/{sample}.txt", "out/{sample}/", "parts/{sample}.*", "out/{sample}.script"]
    command = (
        "cat {input[0]:q} {input[1]} {input[2]} {input[3]}/x >> fixed; mv fixed {output[0]}; touch out/litter; "
        "mkdir {output[1]}; touch {output[1]}/.x parts/{sample}.1; echo note > {log}"
    )
    inputs = ["in/a b.txt", "in/*.fq", "out/source", "folder"]
    workflow(
        samples("A", "B"),
        rule("a", command, script="s.sh {output[3]}", input=inputs, output=outputs, log="logs/{sample}", **keys),
    )
    for flags in ((), ("--rerun",)):
        gridflow("run", *flags)
        assert Path("out/A.txt").read_text() == "in/a b.txt\nin/g1.fq\nin/g2.fq\nout/source\nfolder/x\n"
        assert sorted(os.listdir("out")) == ["A", "A.script", "A.txt", "B", "B.script", "B.txt", "source"]
        assert (os.listdir("out/A"), sorted(os.listdir("parts")), words("logs/B")) == ([".x"], ["A.1", "B.1"], ["note"])
        assert not any(path.is_symlink() for path in Path().rglob("*") if ".gridflow" not in path.parts)
        assert not Path(".gridflow-scratch").exists()
    assert "nothing to do" in gridflow("run").stdout


@pytest.mark.parametrize(("keys", "seen"), [*zip(MODES, ["", "", "deep/x top", "deep/x top"], strict=True)], ids=str)
def test_what_a_command_sees_beside_its_inputs(keys, seen):
    write("top", "")
    write("deep/x", "")
    workflow(rule("a", "(ls deep/x top || :) > {output}", output=["o"], **keys))
    gridflow("run")
    assert words("o") == seen.split()


@pytest.mark.parametrize("keys", MODES, ids=str)
def test_a_failure_leaves_the_folder_and_no_output(keys):
    workflow(rule("a", "echo half > {output}; echo why > {log}; false; true", output=["o"], log="a.log", **keys))
    error = gridflow("run", status=1).stderr
    assert ".gridflow-scratch/a" in error
    assert (Path("o").exists(), words(".gridflow-scratch/a/o"), words("a.log")) == (False, ["half"], ["why"])
    gridflow("clean", "--force")
    assert not Path(".gridflow-scratch").exists()


@pytest.mark.parametrize("keys", MODES, ids=str)
def test_inputs_among_the_outputs_are_unharmed_and_leftovers_stay_out(keys):
    def project(*names):
        each = rule("each", "echo {sample} > {output}", output=["d/{sample}.in"])
        workflow(
            samples(*names),
            each,
            rule("all", "mkdir -p d; cat {input} > d/all.out", input=["d/*.in"], output=["d/*"], **keys),
        )
        gridflow("run")

    project("A", "B")
    project("A")
    assert (words("d/all.out"), words("d/A.in"), Path("d/A.in").is_symlink()) == (["A"], ["A"], False)


def test_a_source_that_was_moved_into_the_scratch_folder_is_kept():
    write("raw/only", "data")
    workflow(rule("a", "mv {input} .; false", input=["raw/*"], output=["o"], scratch=True))
    assert "all that is left of raw/only" in gridflow("run", status=1).stderr
    gridflow("clean", "--force")
    assert words("a.oxo-kept/only") == ["data"]


def test_a_log_does_not_replace_a_protected_file():
    workflow(
        rule("p", "echo x > p", output=["p"], protected_output=["p"]), rule("a", "true", log="p", depends_on=["p"])
    )
    assert "protected p" in gridflow("run", status=1).stderr
    assert words("p") == ["x"]


def test_paths_that_match_nothing_and_a_shared_log_draw_warnings():
    workflow(
        rule("a", "touch o/p", output=["o/p"], protected_output=["p"], ancient=["g"], log="l"),
        rule("b", "ls", extends="a"),
    )
    error = gridflow("run").stderr
    assert all(text in error for text in ("did not make its protected p", '"g" is ignored', '"a" writes to "l" too'))
