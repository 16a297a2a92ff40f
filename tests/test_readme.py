"""A newcomer's first steps. With `INSTALLED_IN`, they run on the gridflow of that virtual environment."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.manual import ROOT, examples, follow

PREFIX = Path(os.environ.get("INSTALLED_IN", sys.prefix))
CONF = PREFIX / "share/gridflow/conf" if "INSTALLED_IN" in os.environ else ROOT / "conf"


@pytest.fixture(autouse=True)
def on_path(isolated, monkeypatch):
    monkeypatch.setenv("PATH", f"{PREFIX}/bin:{os.environ['PATH']}")


def say(*argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def jobs():
    return json.loads(say("gridflow", "jobs", "--all", "--json"))["jobs"]


# The stand-in for LSF needs no root, and makes the job go through the packaged wrapper.
@pytest.mark.parametrize("site", ["local", "lsf", "slurm", "sge-drmaa"], indirect=True)
def test_the_readme(site):
    assert follow("README.md", site)[0].split() == [str(10**6 - 9**6)]
    assert {job["executor"] for job in jobs()} == {site.executor}


@pytest.mark.parametrize("site", ["local", "slurm", "sge", "sge-drmaa"], indirect=True)
def test_the_tutorial(site):
    follow("docs/tutorial.md", site)

    ran = [job for job in jobs() if job["name"] != "gridflow-doctor"]
    assert {job["executor"] for job in ran} == {site.executor}
    assert {name: [job["state"] for job in ran if job["name"] == name] for name in ("brain", "fetch", "slow")} == {
        "brain": ["failed", "completed"],
        "fetch": ["failed", "completed"],
        "slow": ["completed"],
    }
    assert "slow" in Path("report.html").read_text()


def test_the_tutorial_starts_with_no_scheduler_installed(monkeypatch, tmp_path_factory):
    programs = tmp_path_factory.mktemp("no-scheduler")
    for name in os.listdir("/usr/bin"):
        if not re.match("sbatch|squeue|sinfo|qsub|qstat|qconf|bsub|condor_", name):
            (programs / name).symlink_to(f"/usr/bin/{name}")
    monkeypatch.setenv("PATH", f"{PREFIX}/bin:{programs}")
    for name in ("GRIDFLOW_CLUSTER_QUEUE_MANAGER", "SLURM_CONF", "SGE_ROOT", "CONDOR_CONFIG", "KUBECONFIG"):
        monkeypatch.delenv(name)
    Path("gridflow.yml").write_text(*examples("docs/tutorial.md", "yaml"))
    _install, check, first_job, *_ = examples("docs/tutorial.md", "sh")

    assert "detected: none" in say("bash", "-c", check) and "Hello from" in say("bash", "-c", first_job)


@pytest.mark.parametrize("site", ["local", "slurm", "sge-drmaa"], indirect=True)
def test_a_rule_file(site):
    Path("count.oxoflow").write_text(*examples("docs/recipes.md", "toml"))
    shutil.copytree(ROOT / "examples/alignment/profiles", "profiles")
    say("gridflow", "run", "count.oxoflow", *([] if site == "local" else ["--profile", site.scheduler]))

    assert Path("reads/S2.txt").read_text().endswith("\n1000\n")
    assert [job["executor"] for job in jobs()] == [site.executor] * 2


def test_the_demo():
    rows = [line.split() for line in say("python", ROOT / "examples/pipeline.py").splitlines() if "GC" in line]

    assert [round(float(row[-1]), 2) for row in rows] == [0.35, 0.45, 0.55, 0.65]


def test_an_example_from_conf(monkeypatch):
    monkeypatch.delenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER")
    (folder := Path.home() / ".config/gridflow").mkdir(parents=True)
    shutil.copy(CONF / "local.yml", folder)

    assert "local.yml" in say("gridflow", "doctor")
    assert sorted(os.listdir(CONF)) == sorted(os.listdir(ROOT / "conf"))


def test_the_server_has_its_templates_and_styles():
    with subprocess.Popen(["gridflow", "serve", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stdout if (found := re.search(r"http://\S+token=\S+", line)))
            with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as client:
                page = client.get(url)
                style = client.get(page.url.join("/static/base.css"))
        finally:
            server.terminate()

    assert "Runs" in page.text and style.status_code == 200
