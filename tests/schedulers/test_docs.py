"""The table of resources in docs/schedulers.md is true, and the example in docs/developers/plug-ins.md works."""

import dataclasses
import re
import shutil
import subprocess
import sys

import pytest

from gridflow import schedulers
from gridflow.backends.kubernetes import manifest
from gridflow.model import Request
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers import load
from gridflow.schedulers.base import flatten
from gridflow.schedulers.registry import BUILT_IN
from gridflow.store.submission import Submission
from tests import plugin
from tests.manual import examples, follow
from tests.schedulers.replies import CHECKOUT, TOKEN

PAGE = (CHECKOUT / "docs/schedulers.md").read_text()
PLUG_INS = "docs/developers/plug-ins.md"
SETTINGS = Settings(parallel_environment="smp", gpu_memory_constraint="gpu{gb}gb", kubernetes_image="debian:12")
REQUESTS = {
    "4 threads": {"threads": 4},
    "8G in all": {"memory": 8192},
    "30 hours": {"walltime": 30 * 3600},
    "2 GPUs": {"gpus": 2},
    "of model a100": {"gpu_model": "a100"},
    "with 40 GB each": {"gpu_memory": 40},
    "queue long": {"queue": "long"},
    "account lab": {"account": "lab"},
}
COLUMNS = {load(name).title: name for name in BUILT_IN} | {"Kubernetes": "kubernetes"}


def table():
    cells = {}
    for page in (PAGE, (CHECKOUT / "docs/htcondor.md").read_text()):
        lines = re.search(r"^\| Request \|.*?\n\n", page, re.MULTILINE | re.DOTALL)[0].strip().splitlines()
        header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
        for request, *row in rows:
            cells.setdefault(request, {}).update(zip(header[1:], row, strict=True))
    return cells


def sent(name, resources):
    if name != "kubernetes":
        return " ".join(flatten(load(name).options("align", resources, SETTINGS)))
    batch = Submission("/data/.gridflow/driver", TOKEN, name, "align", resources, size=1, elements=1)
    return str(manifest.job(batch, Request("/data", (), resources, SETTINGS))).replace("'", "")


def words(text):
    return set(re.findall(r"\w+", text))


def test_the_table_has_every_resource_and_every_scheduler():
    assert list(table()) == list(REQUESTS)
    elsewhere = {"extra", "tasks", "nodes"}
    assert {name for request in REQUESTS.values() for name in request} == set(Resources.__slots__) - elsewhere
    assert all(row.keys() == COLUMNS.keys() for row in table().values())


@pytest.mark.parametrize(("title", "name"), COLUMNS.items())
def test_each_cell_is_what_its_row_adds_to_the_job(title, name):
    resources = Resources()
    for request, row in table().items():
        before = sent(name, resources)
        resources = dataclasses.replace(resources, **REQUESTS[request])
        after, cell = sent(name, resources), row[title]
        assert (cell == "\N{EN DASH}") == (after == before), request
        fragments = re.findall(r"`(.+?)`", cell)
        assert fragments or after == before
        assert all(fragment in after and fragment not in before for fragment in fragments), (request, after)
        if name != "kubernetes":
            assert words(after) - words(before) <= words(cell), request


@pytest.mark.parametrize(("site", "page"), [("slurm", "schedulers"), ("htcondor", "htcondor")], indirect=["site"])
def test_the_examples_that_need_their_scheduler(site, page):
    assert follow(f"docs/{page}.md", site)


SPOOL_COMMANDS = {
    "spool-add": """
        a=1
        while getopts t:a:n:c: flag; do declare "$flag=$OPTARG"; done
        for ((index = 1; index <= a; index++)); do
            entry=$SPOOL/$$; ((a == 1)) || entry+=.$index
            echo "${entry##*/} $t" > "$entry"
            (env -i SPOOL_JOB=$$ SPOOL_INDEX=$index /bin/bash "${!OPTIND}"; rm "$entry") &> /dev/null &
        done
        echo "added job $$"
    """,
    "spool-list": 'cat "$SPOOL"/* 2> /dev/null; exit 0',
}
PIPELINE = """
import gridflow
print(gridflow.__file__, type(gridflow.get_executor()).__name__)
for result in gridflow.run(["echo one $SPOOL_INDEX", "echo two $SPOOL_INDEX"]):
    print(result.executor, result.job_id.partition(".")[2], result.stdout, end="")
try:
    gridflow.run("exit 3")
except gridflow.JobError as error:
    print(error.results[0].state, error.results[0].exit_status)
"""


@pytest.fixture
def spool(tmp_path, monkeypatch, commands):
    (tmp_path / "spool").mkdir()
    for command, script in SPOOL_COMMANDS.items():
        commands.add(command, f"SPOOL={tmp_path}/spool\n{script}")
    monkeypatch.setenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER", "spool")
    monkeypatch.setenv("GRIDFLOW_CLUSTER_FALLBACK", "error")


def pipeline():
    done = subprocess.run([sys.executable, "-c", PIPELINE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_example_plugin_installs_and_runs(spool, tmp_path, monkeypatch, write, cli):
    [project], [module] = (examples(PLUG_INS, language) for language in ("toml", "python"))
    # The default build backend would have to be downloaded.
    offline = "".join((plugin.TINY / "pyproject.toml").read_text().partition("[build-system]")[1:])
    write("project/pyproject.toml", f"{project}\n{offline}")
    write("project/gridflow_spool.py", module)
    shutil.copytree(plugin.TINY / "build_backend", "project/build_backend")
    plugin.activate(plugin.install(tmp_path / "project", tmp_path / "installed"), monkeypatch)

    first, *results = pipeline()
    assert (first.split()[1], results) == (
        "SpoolExecutor",
        ["SpoolExecutor  one 1", "SpoolExecutor  two 1", "failed 3"],
    )
    assert "through SpoolExecutor" in " ".join(cli("doctor", "--submit").stdout.split())
    write("a.oxoflow", '[workflow]\nname = "a"\n[[rules]]\nname = "r"\nshell = "true"\n')
    assert "Spool has no job scripts" in cli("cluster", "submit", "a.oxoflow", status=2).stderr


def test_the_first_releases_example_still_works_as_a_file_in_the_package(spool, tmp_path, monkeypatch):
    package = tmp_path / "copy/gridflow"
    shutil.copytree(CHECKOUT / "gridflow", package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(CHECKOUT / "tests/schedulers/released_spool.txt", package / "schedulers/spool.py")
    (package / "schedulers/broken.py").write_text("raise RuntimeError")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))
    assert pipeline() == [
        f"{package}/__init__.py SpoolExecutor",
        "SpoolExecutor 1 one 1",
        "SpoolExecutor 2 two 2",
        "failed 3",
    ]


def test_the_page_names_the_interface():
    def quoted(heading, column):
        rows = (CHECKOUT / PLUG_INS).read_text().partition(heading)[2].partition("\n\n")[0].splitlines()[2:]
        return {name for row in rows for name in re.findall(r"`(\w+)`", row.split("|")[column])}

    assert quoted("| Names in", 1) == set(schedulers.__all__)
    rarer = set(re.findall(r"`(\w+)`", "".join(re.findall(r"^    \S.*", schedulers.__doc__, re.MULTILINE))))
    assert {"element_id", "aliases"} < quoted("| For | Define", 2) | rarer <= set(vars(schedulers.Scheduler))
