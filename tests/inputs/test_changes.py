"""Examples of each way to name a file."""

import errno
import os
from dataclasses import replace
from pathlib import Path

import pytest

from gridflow.inputs import Files
from gridflow.inputs.disk import MOST_FILES
from tests.inputs.helpers import Orphan, bash, fill, task


@pytest.fixture(autouse=True)
def files(isolated):
    fill(".")


def edit(path):
    return f"echo new >> '{path}'"


SURELY_READ = [
    ("cat deep/../x.txt", "ln -sfn home deep"),
    ("X=later bash -c 'cat $X' || true", edit("later")),
    ("for i in $(seq 2); do cat s$i.fq; done", edit("s2.fq")),
    ("for f in *.fq; do cat $f; done", edit("s1.fq")),
    ("cat a.txt", edit("a.txt")),
    ("cat a.txt", "cp -p a.txt t; echo 0 > a.txt; touch -r t a.txt"),
    ("cat a.txt", "rm a.txt"),
    ("wc -l <a.txt", edit("a.txt")),
    ("cat 'my file'", edit("my file")),
    ("cat my\\ file", edit("my file")),
    ("cat \"a\".t'x't", edit("a.txt")),
    ("grep -r . d", edit("d/e/y.txt")),
    ("ls d", "touch d/new"),
    ("ls", "touch new"),
    ("find -name '*.new'", "touch d/z.new"),
    ("cat *.fq", edit("s2.fq")),
    ("cat *.fq", edit("s3.fq")),
    ("cat s[^1].fq", "rm s2.fq"),
    ("cat */*/y.txt", edit("d/e/y.txt")),
    ("cat {a,b}.txt", edit("b.txt")),
    ("cat s{1..2}.fq", edit("s2.fq")),
    ("cat link", edit("a.txt")),
    ("cat link", "ln -sf b.txt link"),
    ("cat deep/../x.txt", edit("d/x.txt")),
    ("cat $IN", edit("a.txt")),
    ('cat "${DIR}/x.txt"', edit("d/x.txt")),
    ("cat $PWD/a.txt", edit("a.txt")),
    ("cat $(pwd)/a.txt", edit("a.txt")),
    ("cat ${NONE:-b.txt}", edit("b.txt")),
    ("f=s1.bam; cat ${f%.bam}.fq", edit("s1.fq")),
    ("f='a.txt b.txt'; cat $f", edit("b.txt")),
    ("f=x/s1.bam; cat $(basename $f .bam).fq", edit("s1.fq")),
    ("for s in s1 s2; do cat $s.fq; done", edit("s2.fq")),
    ("cat ~/h.txt", edit("home/h.txt")),
    ("bash -c 'cat a.txt'", edit("a.txt")),
    ("X=d sh -c 'cd $X; cat $1' - x.txt", edit("d/x.txt")),
    ("timeout 60 bash -ec \"cat '$IN'\"", edit("a.txt")),
    ("cat <(sort a.txt)", edit("a.txt")),
    ('echo "$(cat a.txt)"', edit("a.txt")),
    ("echo `cat a.txt`", edit("a.txt")),
    ("echo $(( $(cat a.txt) + 1 ))", "echo 5 > a.txt"),
    ("cat <<E\n$(cat a.txt)\nE", edit("a.txt")),
    ("(cd d && cat x.txt); cat a.txt", edit("d/x.txt")),
    ("(cd d && cat x.txt); cat a.txt", edit("a.txt")),
    ("cd d; cd e; cd -; cat x.txt", edit("d/x.txt")),
    ("pushd d; popd; cat a.txt", edit("a.txt")),
    ("./run.sh", edit("run.sh").replace("new", "echo new")),
    ("bash run.sh", edit("run.sh").replace("new", "echo new")),
    ("prog a.txt", "echo echo new >> bin/prog"),
    ("cat later || true", edit("later")),
    ("if [ -e later ]; then echo yes; fi", edit("later")),
    ("[[ -e later && -e a.txt ]] || echo no", edit("later")),
    ("case $IN in *.txt) cat b.txt;; *) ;; esac", edit("b.txt")),
    ("while read -r l; do echo $l; done < a.txt", edit("a.txt")),
    ("grep -o . a.txt", edit("a.txt")),
    ("cp a.txt c; cat c", edit("a.txt")),
]
MAYBE_READ = [
    ("show --k=[ab].txt", edit("b.txt")),
    ("prog -i a.txt -o d || true; show d", edit("d/x.txt")),
    ("ln -sf ../a.txt d/l; cat d/l", edit("a.txt")),
    ("show -Is?.fq", edit("s3.fq")),
    ("echo *.fq", "touch s3.fq"),
    ("show a.txt", edit("a.txt")),
    ("show d", edit("d/e/y.txt")),
    ("show d", edit("d/e/new")),
    ("show .", edit("d/x.txt")),
    ("show --ref=a.txt", edit("a.txt")),
    ("show -Ia.txt", edit("a.txt")),
    ("show 'key=my file'", edit("my file")),
    ("show a.txt,b.txt", edit("b.txt")),
    ("show 'k=*.fq'", edit("s3.fq")),
    ("""awk 'BEGIN { while ((getline l < "my file") > 0) print l }'""", edit("my file")),
    ("""awk 'BEGIN { system("cat $DIR/x.txt") }'""", edit("d/x.txt")),
    ("""awk 'BEGIN { while ((getline l < ENVIRON["IN"]) > 0) print l }'""", edit("a.txt")),
    ("""python3 -Sc "print(open('a.txt').read())" """, edit("a.txt")),
    ("python3 -S - <<'E'\nprint(open('a.txt').read())\nE", edit("a.txt")),
    ("false && echo > a.txt; cat a.txt", edit("a.txt")),
]
CANNOT_TELL = [
    "cat $((1 + 1))",
    "set -- a.txt; cat ${1:-b.txt}",
    "echo 'cat $IN' > s; bash s",
    "source run.sh; cat $IN",
    """awk '{ system("cat " $1) }' list""",
    "awk '{ getline l < $1; print l }' list",
    "eval cat a.txt",
    "cat $(cat list)",
    "xargs cat < list",
    "while read f; do cat $f; done < list",
    "echo cat a.txt | bash",
    "f() { cat $1; }; f a.txt",
    "cd $(echo d); cat x.txt",
    "for ((i = 1; i < 3; i++)); do cat s$i.fq; done",
    "f=a.txt; if [ -e b.txt ]; then f=b.txt; fi; cat $f",
    "shopt -s globstar; cat **/y.txt",
    """python3 -Sc "print(open('a' + '.txt').read())" """,
    "cat 'a.txt",
]
ORDINARY = [
    "rm -f b.txt; prog a.txt b.txt",
    "cp -r d n; cat n/x.txt",
    "mkdir n; prog a.txt n/x; show n",
    'x=$(cat a.txt); [ "$x" = 1 ]',
    "source run.sh; prog a.txt out",
    "prog a.txt > x.tmp; cat x.tmp; rm *.tmp",
    "wc -l a.txt > a.count",
    "prog -i a.txt -o out",
    "prog -i a.txt -o b.txt",
    "prog a.txt out",
    "prog a.txt out; cat out",
    "mkdir -p d && prog a.txt > d/x",
    "mkdir -p n/m && cd n/m && prog ../../a.txt out",
    "sleep 0; echo hi >> log",
    "echo hi >> b.txt",
    "sort a.txt > b.txt; cat b.txt",
    "true && sort a.txt > b.txt && cat b.txt",
    "cat *.txt > all.txt",
    "show d | wc -l > d/all",
    "show . | wc -l > out",
    "show . >/dev/null; prog a.txt out",
    "ls > listing",
    "gzip a.txt",
    "gzip *.fq",
    "prog a.txt t && mv t b.txt",
    "cp a.txt b.txt",
    "cp a.txt d",
    "cat a.txt | tee b.txt | cut -d . -f 1 2> err",
    "awk -F / '{ print $1 \".\" $2 * 2 }' a.txt > out; touch started",
    "for f in *.fq; do prog $f ${f%.fq}.bam; done",
    "t=$(mktemp); prog a.txt $t; cat $t; rm $t",
    "n=$(wc -l < a.txt); head -n $n b.txt; echo $(date) $RANDOM",
    "show --threads $(nproc) a.txt",
    "i=0; while [ $i -lt 2 ]; do i=$((i + 1)); done; cat a.txt",
    "[ -e out ] || prog a.txt > out",
    "tar cf b.txt d",
]


@pytest.mark.parametrize(("statement", "change"), SURELY_READ + MAYBE_READ)
def test_a_change_is_seen(statement, change):
    orphan = Orphan(task(statement))
    assert orphan.result[0] == 0
    assert orphan.change() is None
    bash(task(change))
    assert bash(orphan.task) != orphan.result
    for is_running in (False, True):
        assert orphan.change(is_running).is_certain == ((statement, change) in SURELY_READ)


@pytest.mark.parametrize("statement", CANNOT_TELL)
def test_what_cannot_be_followed_is_run_again(statement):
    change = Orphan(task(statement)).change()
    assert "cannot tell" in change.reason
    assert not change.is_certain


@pytest.mark.parametrize("statement", ORDINARY)
def test_a_statements_own_outputs_are_no_change(statement):
    orphan = Orphan(task(statement))
    assert orphan.result[0] == 0
    assert orphan.change() is None
    assert orphan.change(is_running=True) is None


def test_a_declared_input_counts_though_the_statement_does_not_name_it():
    orphan = Orphan(task("true", inputs=("d",)))
    Path("d/e/y.txt").write_text("new")
    assert orphan.change() == ("d has changed since it was submitted", True)


def test_a_file_that_appears_after_the_end_is_not_the_statements_own():
    orphan = Orphan(task("show later"))
    Path("later").touch()
    assert orphan.change() == ("later has appeared since it was submitted", False)


def test_an_old_file_that_a_program_overwrites_is_its_own_only_if_declared():
    assert Orphan(task("prog a.txt b.txt")).change() == ("b.txt has changed since it was submitted", False)
    assert Orphan(task("prog a.txt b.txt", outputs=("b.txt",))).change() is None


@pytest.mark.parametrize("statement", ["sed -i s/1/11/ a.txt", "sort -o a.txt a.txt", "sort a.txt > t; mv t a.txt"])
def test_a_file_rewritten_in_place_is_the_statements_own_once_it_has_ended(statement):
    orphan = Orphan(task(statement))
    assert orphan.change() is None
    assert not orphan.change(is_running=True).is_certain
    Path("a.txt").write_text("new")
    assert orphan.change()


def test_a_consumed_input_that_is_back_has_changed():
    orphan = Orphan(task("gzip a.txt"))
    Path("a.txt").write_text("new")
    assert orphan.change().is_certain


def test_a_folder_with_a_link_to_itself_has_an_end():
    os.symlink("..", "d/e/up")
    assert Orphan(task("ls d")).change() is None


def test_a_file_that_the_statement_overwrites_after_reading_its_folder_still_counts():
    snapshot = Files().snapshot(task("show d; sleep 60; echo > d/x.txt"))
    Path("d/x.txt").write_text("new")
    assert Files().why_changed(os.getcwd(), snapshot, None)


def test_a_large_folder_or_glob_is_not_judged():
    for number in range(MOST_FILES + 1):
        Path(f"d/{number}").touch()
    for statement in ("ls d", "ls d/*"):
        change = Orphan(task(statement)).change()
        assert "more than 2,000 files" in change.reason
        assert not change.is_certain


@pytest.mark.parametrize(
    "statement",
    ["cat {1..999}{1..999}", "cat " + "$(" * 99 + ")" * 99, "x=a; " + "x=$x$x; " * 99, "cat " + "a " * 200_000],
    ids=["braces", "depth", "doubling", "length"],
)
def test_a_huge_statement_is_not_judged(statement):
    assert "cannot tell" in Files().why_changed(os.getcwd(), Files().snapshot(task(statement)), None).reason


def test_a_failed_look_is_not_taken_for_a_missing_file(monkeypatch):
    def fail(path):
        raise OSError(errno.ESTALE, "Stale file handle", path)

    job = task("show later")
    before = Files().snapshot(job)
    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", fail)
        during, change = Files().snapshot(job), Files().why_changed(os.getcwd(), before, None)
    assert "Stale file handle" in change.reason
    assert "Stale file handle" in Files().why_changed(os.getcwd(), during, None).reason


def test_many_similar_statements_share_their_looks(monkeypatch):
    looks, lstat, files, first = [], os.lstat, Files(), task("")
    monkeypatch.setattr(os, "lstat", lambda path: looks.append(path) or lstat(path))
    assert files.snapshot(task("echo hi")) == {}
    assert not looks
    Path("1999").touch()
    snapshots = [files.snapshot(replace(first, statement=f"prog {n} a.txt > {n}.out")) for n in range(2000)]
    assert len(looks) < 300
    assert [n for n, snapshot in enumerate(snapshots) if snapshot["named"][str(n)]] == [1999]
