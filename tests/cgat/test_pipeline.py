"""The ruffus pipeline of docs/cgat-core.md, with each way to move it."""

import subprocess
from pathlib import Path

import pytest

from gridflow.model.settings import Settings
from gridflow.store.folder import StateFolder
from gridflow.store.records import read_records
from tests.manual import blocks, left_to

EXAMPLES = dict(blocks("docs/cgat-core.md"))
[RECIPE] = left_to(__file__, "docs/recipes.md")
TEXTS = {"a": "the cat sat on the mat", "b": "the cat ran", "c": "a cat is the end", "d": "ran"}
TOP = "the\t4\ncat\t3\nran\t2\nend\t1\nmat\t1\nsat\t1\n"
MAIN = "sys.exit(P.main(sys.argv))"
# P.main forks its pool. Earlier versions of cgat-core ran ruffus in these two ways.
POOLS = {
    "forks": MAIN,
    "threads": "import ruffus; ruffus.pipeline_run(multithread=4)",
    "greenlets": "import ruffus; ruffus.pipeline_run(multiprocess=4, pool_manager='gevent')",
}
MOVES = {"command": "", "patch": "gridflow.patch_cgatcore()", "swap": "P.run = gridflow.run"}


def run_pipeline(*arguments, script=EXAMPLES["python"], move="swap"):
    if MOVES[move]:
        script = script.replace("PARAMS =", f"import gridflow\n{MOVES[move]}\nPARAMS =")
    command = ["python", "pipeline.py", "make", "summarise"] if MOVES[move] else RECIPE.split()
    for name, text in TEXTS.items():
        Path(f"{name}.txt").write_text(f"{text}\n")
    Path("pipeline.yml").write_text(EXAMPLES["yaml"])
    Path("pipeline.py").write_text(script)
    return subprocess.run([*command, "--multiprocess=4", *arguments], capture_output=True, text=True)


def records():
    return list(read_records(StateFolder(".", Settings())))


@pytest.fixture(autouse=True)
def no_session_of_cgat_cores_own(site, monkeypatch):
    """Debian's Grid Engine library does not load into Python, and cgat-core stops if it is told to try."""
    monkeypatch.delenv("DRMAA_LIBRARY_PATH", raising=False)


@pytest.mark.parametrize(
    ("pool", "move"), [*((pool, "swap") for pool in POOLS), ("forks", "command"), ("greenlets", "patch")]
)
@pytest.mark.parametrize("site", ["slurm", "sge", "sge-drmaa"], indirect=True)
def test_on_the_cluster(site, pool, move):
    ended = run_pipeline(script=EXAMPLES["python"].replace(MAIN, POOLS[pool]), move=move)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert Path("summary/top.tsv").read_text() == TOP
    asked = {record.label: (record.resources.threads, record.resources.memory) for record in records()}
    assert asked == {f"{name}.counts": (1, 200) for name in TEXTS} | {"top.tsv": (2, 400)}
    assert [record.executor for record in records()] == [site.executor] * 5


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
@pytest.mark.parametrize("move", ["command", "swap"])
def test_local_keeps_jobs_off_the_cluster(site, move):
    ended = run_pipeline("--local", move=move)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert Path("summary/top.tsv").read_text() == TOP
    assert [record.executor for record in records()] == ["LocalExecutor"] * 5


@pytest.mark.parametrize("site", ["local"], indirect=True)
@pytest.mark.parametrize("move", ["command", "swap"])
def test_a_failure_stops_the_pipeline_with_the_jobs_words(site, move):
    ended = run_pipeline(script=EXAMPLES["python"].replace("| uniq -c", "| uniq --no-such-flag"), move=move)
    assert ended.returncode != 0
    assert "unrecognized option '--no-such-flag'" in ended.stdout + ended.stderr
    assert not Path("summary/top.tsv").exists()
