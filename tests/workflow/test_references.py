"""[[references]], their builders, and `reference_dir`."""

import os
import shutil
from pathlib import Path

import pytest

from tests import testbed
from tests.workflow.support import (
    commands,
    counted,
    gridflow,
    only_error,
    planned,
    problems,
    ran,
    rule,
    toml,
    words,
    workflow,
    write,
)

GENOME = f">chr1\n{'ACGTTGCATGCCGATAGCTA' * 20}\n"


def reference(name, **keys):
    return "[[references]]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in {"name": name, **keys}.items())


def test_a_rule_that_names_an_index_follows_it_and_any_other_only_waits():
    workflow(
        reference("index", source="g.fa", output="idx/g.txt", build="echo index >> ran; cp {source} {output}"),
        counted("source", "cp seed {output}", input=["seed"], output=["g.fa"]),
        counted("value", "cp {config.index} {output}", output=["value.txt"]),
        counted("folder", "cat $(find idx -type f) > {output}", output=["folder.txt"]),
        counted("hidden", "test -e i*/g.txt; touch {output}", output=["hidden.txt"]),
    )
    write("seed", "one")
    gridflow("run")
    assert ran()[:2] == ["source", "index"]
    write("seed", "three")
    gridflow("run")
    assert sorted(ran()) == ["folder", "index", "source", "value"]
    assert words("value.txt") == words("folder.txt") == ["three"]
    write("seed", "skipped")
    assert "leftover" not in gridflow("run", "--skip-ref-build", "-t", "value").stderr
    assert "index" not in ran()


@pytest.mark.parametrize(
    ("output", "made", "named"),
    [
        ("ix", "ix/names", "{config.ix}/names"),
        ("ix/g.1.ht2", "ix/g.1.ht2", "ix/g.*"),
        ("ix/g.bwt", "ix/g.ann", "ix/g.ann"),
    ],
)
def test_a_path_that_goes_on_from_an_index_names_it(output, made, named):
    build = f"mkdir -p ix; cp {{source}} {made}; test -e {{output}} || cp {{source}} {{output}}"
    use = rule("use", f"cat {named} > {{output}}", output=["o"], scratch=output == "ix")
    workflow(reference("ix", source="g", output=output, build=build), use)
    for text in ("one", "three"):
        write("g", text)
        gridflow("run")
        assert words("o") == [text]


@pytest.mark.parametrize(
    "keys",
    [
        {"output": "bwa/g.fa.bwt", "build": "bwa_index"},
        {"output": "bwa/g.fa", "build": "bwa_index"},
        {"output": "bwa/g.fa", "build": "mkdir -p bwa && bwa index -p {output} {source}"},
    ],
)
def test_the_builders_with_the_real_programs(keys):
    if not (shutil.which("bwa") and shutil.which("samtools")):
        testbed.missing("bwa and samtools are not installed")
    write("g.fa", GENOME)
    workflow(
        reference("bwa", source="g.fa", **keys),
        reference("beside", source="g.fa", output="g.fa.fai", build="samtools_faidx"),
        reference("apart", source="g.fa", output="fai/g.fai", build="samtools_faidx"),
        rule("align", "bwa mem bwa/g.fa g.fa | samtools view -c > {output}", output=["count"]),
    )
    gridflow("run")
    assert words("g.fa.fai")[:2] == words("fai/g.fai")[:2] == ["chr1", "400"]
    assert "nothing to do" in gridflow("run").stdout
    os.remove("bwa/g.fa.sa")
    assert planned()["bwa"]["reason"] == "output bwa/g.fa.sa is missing"


@pytest.mark.parametrize(
    ("build", "command"),
    [
        ("picard_dict", "picard CreateSequenceDictionary R='my g' O=out"),
        (
            "star_index",
            "mkdir -p out && STAR --runMode genomeGenerate --runThreadN 3 --genomeFastaFiles 'my g' --genomeDir out",
        ),
        ("bismark_index", "bismark_genome_preparation 'my g'"),
    ],
)
def test_the_other_builders(build, command):
    workflow(reference("r", source="my g", output="out", build=build, threads=3))
    assert commands() == {"r": command}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (reference("r", source="g", output="o", build="bwa_indx"), "did you mean 'bwa_index'"),
        (reference("r", output="o", build="bwa_index"), "needs a source"),
        (reference("r", output="o", build="cp {source} {output}"), "give it a source"),
        (reference("r", build="ls -l") + rule("a", "ls"), "is required"),
        (reference("r", output="o", build="ls -l") * 2, "two references"),
    ],
)
def test_mistakes(text, message):
    workflow(text)
    assert message in only_error()


def test_a_rule_may_have_a_references_name():
    workflow(reference("r", output="o", build="touch {output}"), rule("r", "ls {config.r}"))
    assert planned()["r"]["depends_on"] == ["reference::r"]


def test_reference_dir_derives_paths_and_indexes():
    write("refs/genome.fa", GENOME)
    use = rule("use", "echo {config.reference_fasta} {config.bwa_index} {config.gene_annotation} {config.star_index}")
    workflow('[config]\nreference_dir = "refs"\nstar_index = "/mine"', use)
    plan = planned()
    assert plan.pop("use")["command"] == "echo refs/genome.fa refs/bwa/genome.fa refs/genes.gtf /mine"
    assert [one["outputs"][0].removeprefix("refs/") for one in plan.values()] == [
        *("genome.fa.fai", "bwa/genome.fa.bwt", "bwamem2/genome.fa.0123", "bowtie2/genome.fa.1.bt2"),
        *("genome.fa.mmi", "hisat2/genome.fa.1.ht2", "genome.dict"),
    ]
    assert planned()["use"]["depends_on"] == ["samtools_faidx", "bwa_index", "gatk_dict"]
    assert (
        planned("reference_dir=other")["gatk_dict"]["command"] == "samtools dict -o other/genome.dict other/genome.fa"
    )


def test_an_index_that_no_rule_names_need_not_build(monkeypatch):
    write("refs/genome.fa", GENOME)
    write("bin/minimap2", '#!/bin/sh\necho mmi > "$4"')
    for name in ("samtools", "bwa", "bwa-mem2", "bowtie2-build", "STAR", "hisat2-build"):
        write(f"bin/{name}", "#!/bin/sh\nexit 127")
    for path in Path("bin").iterdir():
        path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    use = rule("use", "cp {config.minimap2_index} {output}", output=["o"])
    write("main.oxoflow", f'reference_dir = "refs"\n[workflow]\nname = "t"\n{use}')
    gridflow("run")
    assert words("o") == ["mmi"]
    os.remove("bin/hisat2-build")
    assert ("hisat2_index" in planned(), "star_index" in planned()) == (bool(shutil.which("hisat2-build")), True)
    assert "is not the genome" in problems("reference_fasta=other.fa", level="warning")[0]["message"]


def test_reference_dir_as_a_mere_value_builds_nothing():
    write("refs/genome.fa", GENOME)
    workflow('[config]\nreference_dir = "refs"', rule("use", "wc {config.reference_dir}/genome.fa"))
    assert list(planned()) == ["use"]
    assert "builds no index" in problems(level="warning")[0]["message"]
