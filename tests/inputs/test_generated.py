"""Generated statements, with bash as the judge."""

import contextlib
import os
import random
import shutil
from pathlib import Path

import pytest

from gridflow.inputs import Files, named, written
from gridflow.inputs.disk import Disk
from gridflow.inputs.shapes import uses_of
from gridflow.inputs.shell import follow
from gridflow.model import Task
from tests.inputs.helpers import Orphan, bash, fill, task, tick

WORDS = [
    *("a.txt", "b.txt", "'my file'", "d/x.txt", "./d//e/y.txt", "link", "deep/y.txt", "deep/../x.txt", "later", "d"),
    *("*.txt", "s?.fq", "d/*", "*/e/*", "[ab].txt", "{a,b}.txt", "s{1..3}.fq", "d/{x,e/*}.txt", "x.txt", "../a.txt"),
    *("$IN", '"$DIR"/x.txt', "${IN%.txt}.txt", "${IN/a/b}", "${NO:-later}", "$PWD/b.txt", "~/h.txt", "$v", '"$v"'),
    *("$(cat list)", "`dirname d/x`/x.txt", "out", "<(cat b.txt)", "."),
]
READERS = [
    *("cat W", "cat W W", "cat < W", "wc -c W", "sort W | head -n 9", "show W", "show --k=W", "show -IW", "show W,W"),
    *("grep -rh --exclude-dir=.gridflow . W", "ls -dL W", "[ -e W ] && echo yes", "awk 1 W", "echo W", "sed -n p W"),
    *("echo W | xargs cat", "env X=W bash -c 'cat $X'", "v=W", "cd d", "cd deep", "for v in W W; do cat $v; done"),
]
WRITERS = [
    *("prog W > out", "prog W out", "prog -i W -o out", "cp W out", "cat W | tee out", "echo 0 >> log"),
    *("echo 0 > b.txt", "ln -sf W out", "rm -f out", "mkdir -p n && cp W n && cat n/*"),
]
JOINS = [
    *("S; S", "S && S", "S || S", "(S); S", "{ S; } | cat", "if S; then S; else S; fi", 'echo "$(S)"', "S\nS"),
    *("for i in 1 2; do S; done", "while S; do S; break; done", "case $IN in b*) S;; *) S;; esac", "bash -c Q"),
]
TARGETS = [
    "a.txt",
    "b.txt",
    "my file",
    "d/x.txt",
    "d/e/y.txt",
    "s1.fq",
    "s3.fq",
    "later",
    "home/h.txt",
    "d/new",
    "list",
]


def statement(rng, commands, depth=2):
    form = rng.choice(JOINS if depth and rng.random() < 0.7 else commands)
    makers = {
        "W": lambda: rng.choice(WORDS),
        "S": lambda: statement(rng, commands, depth - 1),
        "Q": lambda: "'{}'".format(statement(rng, commands, depth - 1).replace("'", "'\\''")),
    }
    return "".join(makers[letter]() if letter in makers else letter for letter in form)


def change(rng):
    path, kind = Path(rng.choice(TARGETS)), rng.choice(["edit", "edit", "edit", "disguise", "remove", "retarget"])
    if kind == "retarget":
        path, target = rng.choice([("link", "b.txt"), ("deep", "home")])
        os.remove(path)
        os.symlink(target, path)
    elif kind == "remove":
        path.unlink(missing_ok=True)
    elif kind == "disguise" and path.exists():
        old = path.stat()
        path.write_text("z" * old.st_size)
        os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    else:
        path.write_text("b.txt\n")
    return f"{kind} {path}"


@contextlib.contextmanager
def new_folder():
    os.makedirs("up/work")
    fill("up/work")
    with contextlib.chdir("up/work"):
        yield
    shutil.rmtree("up")


def history(seed):
    """Whether the statement's output changed, and whether it may be adopted before and after a change."""
    rng = random.Random(seed)
    only_reads = seed % 2
    with new_folder():
        job = task(f"set +e; v=a.txt; {statement(rng, READERS if only_reads else READERS + WRITERS)}")
        orphan = Orphan(job)
        was_adoptable = orphan.change() is None
        what = [change(random.Random(f"{seed} {turn}")) for turn in range(2)]
        verdicts = [
            orphan.change(),
            *([orphan.change(is_running=True)] if only_reads and "show" not in job.statement else []),
        ]
    with new_folder():
        for turn in range(2):
            change(random.Random(f"{seed} {turn}"))
        tick()
        differs = bash(job) != orphan.result
    assert not differs or all(verdicts), (seed, job.statement, what, orphan.snapshot)
    return differs, was_adoptable, verdicts[0] is None


@pytest.mark.parametrize("first", range(0, 180, 60))
def test_whatever_changes_the_output_is_seen(first):
    differed, adoptable, adopted = map(sum, zip(*map(history, range(first, first + 60)), strict=True))
    assert differed >= 5
    assert adoptable >= 30
    assert adopted >= 10


def test_statements_of_one_shape_are_read_as_each_would_be_alone():
    rng, request = random.Random(0), task("", X1="a1").request
    forms = [
        *("cat aN > aN", "prog sN.fq oN; cat oN", "prog > dN/x; rm -r dN", "mdNsum -c aN", "prog N> aN", "cat $XN aN"),
        *("cat sN*.fq > sN.fq", "cat s{N..N}", "cd dN; cat aN", "progN -o aN aN", "cat $X1 > aN", "gzip aN; cat aN.gz"),
        *(
            "[ -e a ] && exit N; prog > aN",
            "awk '{print $N}' {aN,b}",
            "cp aN dN; cat dN",
            "for i in N N; do cat a$i; done",
        ),
    ]
    os.mkdir("d1")
    for form in forms * 60:
        text, declared = ("".join(rng.choice("0125") if c == "N" else c for c in one) for one in (form, "aN"))
        job = Task(text, text, request, outputs=(declared,) * rng.randrange(2))
        shared, alone = uses_of(job), follow(job, Disk())
        assert [getattr(shared, name) for name in shared.__slots__] == [
            getattr(alone, name) for name in alone.__slots__
        ], text


def test_any_text_gets_an_answer():
    rng = random.Random(0)
    fill(".")
    bits = [
        *" \n;&|()<>{}[]$`'\"\\*?~=#!,-/.%:\1é\udc80\ud800",
        *(
            "$(",
            "${",
            "((",
            "))",
            "<<",
            "<<E\n",
            "..",
            "[[ ",
            " ]]",
            "a.txt",
            "d",
            "1",
            "x",
            " ",
            " ",
            " ",
            "-o ",
            "-c ",
        ),
        *(
            f"{word} "
            for word in ("if", "then", "fi", "for", "in", "do", "done", "case", "esac", "while", "cd", "bash")
        ),
        *(f"{word} " for word in ("cat", "cp", "ln", "export", "env", "find", "seq", "basename", "trap", "source")),
    ]
    for _ in range(4000):
        # No absolute paths, since the machine's own folders may change meanwhile.
        job = task("".join(rng.choices(bits, k=rng.randint(1, 9))).replace("/", "d/").replace("..", "1..2"))
        snapshot = Files().snapshot(job)
        assert Files().why_changed(os.getcwd(), snapshot, None) is None or "doubt" in snapshot, job.statement
        assert all(path.startswith("/") for path in named(job) + written(job))
