"""The paths that a statement makes, and those that it may read."""

import os

import pytest

from gridflow.inputs import Files, named, paths_in, promised, written
from tests.inputs.helpers import fill, task


@pytest.fixture(autouse=True)
def files(isolated):
    fill(".")


def here(paths):
    assert all(map(os.path.isabs, paths))
    return " ".join(sorted(map(os.path.relpath, paths)))


@pytest.mark.parametrize(
    ("statement", "products"),
    [
        ("prog a.txt > x 2> err", "x"),
        ("prog a.txt >| x; prog &> y; prog 1>z 2>&1", "x y z"),
        ("prog >> x; prog &>> y; prog > /dev/null; prog >&2; prog > /dev/shm/x", ""),
        ("prog | tee x y | tee -a z", "x y"),
        ("prog -o x --output y --output=z; prog -o -", "x y z"),
        ("set -o pipefail; grep -o x a.txt; unzip -o a.zip; find . -name a -o b", ""),
        ("sort -o a.txt a.txt", "a.txt"),
        ("mkdir -p n && cd n && prog > $IN", "n/a.txt"),
        ("for s in x y; do prog > $s.out; done", "x.out y.out"),
        ("bash -c 'prog > x'", "x"),
        ("prog > x; mv x y", "y"),
        ("cp a.txt x; cp a.txt d; ln -s a.txt y", "x"),
        ("prog > x; gzip x; bgzip -@ 4 -k y; gzip -r d", "x.gz y.gz"),
        ("picard I=a.txt O=x OUTPUT=y; gatk -O z.vcf; samtools sort -O bam", "x y z.vcf"),
        ("prog > n/x; prog > y; rm -r n", "y"),
        ("prog > x.tmp; prog > y; rm *.tmp", "y"),
        ("prog > x; rm $(cat list)", ""),
        ("rm -f x; prog > x", "x"),
        ("if prog; then prog > x; fi; prog || prog > y; [ -e a.txt ] && prog > z", ""),
        ("[ -e done ] && exit 0; prog > x", ""),
        ("prog > $(date).x; prog > $TMPDIR/x", ""),
    ],
)
def test_written(statement, products):
    assert here(written(task(statement))) == products


def test_a_prefix_or_a_number_after_an_option_promises_no_file():
    assert here(promised(task("prog -o a -o 5 -o x > y", outputs=("z",)))) == "x y"


def test_declared_outputs_are_written_whatever_the_statement():
    assert here(written(task("eval 'x", outputs=("x", "d/../y")))) == "x y"


@pytest.mark.parametrize(
    ("statement", "paths"),
    [
        ("echo hi", ""),
        ("cat a.txt later > b.txt 2>> log", "a.txt later"),
        ("cat *.fq link", "a.txt link s1.fq s2.fq"),
        ("cat *.txt > b.txt", "a.txt"),
        ("cat deep/y.txt; ls d", "d d/e/y.txt deep/y.txt"),
        ("sort a.txt > b.txt; cat b.txt", "a.txt"),
        ("sort a.txt -o b.txt; cat b.txt", "a.txt"),
        ("sed -i p a.txt", "a.txt p"),
        ("echo a.txt > names; ./run.sh names", "a.txt run.sh"),
    ],
)
def test_named(statement, paths):
    assert here(named(task(statement))) == paths
    assert here(paths_in(os.getcwd(), Files().snapshot(task(statement)))) == paths


def test_a_path_that_is_known_in_part_stands_for_all_that_it_could_be():
    assert here(named(task("for s in $(prog); do cat $s.fq; done"))) == "s1.fq s2.fq"
    assert here(named(task("prog --in=$(prog)1.fq; cat $(prog)"))) == "s1.fq"


def test_a_declared_input_is_named_and_a_declared_output_is_not():
    assert here(named(task("prog b.txt", inputs=("a.txt",), outputs=("b.txt",)))) == "a.txt"


def test_a_product_is_known_by_where_its_links_lead():
    assert here(written(task("prog > deep/x; prog > deep/z; prog > link; prog > deep/../y"))) == "a.txt d/e/x d/e/z d/y"
