"""The README's examples. With `INSTALLED_IN`, they run on the gridflow of that virtual environment."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.manual import ROOT, examples

PREFIX = Path(os.environ.get("INSTALLED_IN", sys.prefix))
CONF = PREFIX / "share/gridflow/conf" if "INSTALLED_IN" in os.environ else ROOT / "conf"


@pytest.fixture(autouse=True)
def on_path(isolated, monkeypatch):
    monkeypatch.setenv("PATH", f"{PREFIX}/bin:{os.environ['PATH']}")


def say(*argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


# The stand-in for LSF needs no root, and makes the job go through the packaged wrapper.
@pytest.mark.parametrize("site", ["local", "lsf", "slurm", "sge-drmaa"], indirect=True)
def test_python(site):
    (code,) = examples("README.md", "python")

    assert say("python", "-c", code).split()[0] == str(10**6 - 9**6)


def test_rule_file():
    Path("count.oxoflow").write_text(*examples("README.md", "toml"))
    say("bash", "-e", "-c", *examples("README.md", "sh"))
    say("gridflow", "report", "--html", "report.html")

    assert Path("all.txt").read_text() == "1000\n1000\n" and "simulate" in Path("report.html").read_text()


@pytest.mark.parametrize("site", ["slurm", "sge-drmaa"], indirect=True)
def test_rule_file_on_a_cluster(site):
    Path("count.oxoflow").write_text(*examples("README.md", "toml"))
    shutil.copytree(ROOT / "examples/alignment/profiles", "profiles")
    (commands,) = examples("README.md", "sh")
    say("bash", "-e", "-c", commands.replace("count.oxoflow", f"count.oxoflow --profile {site.scheduler}"))

    jobs = json.loads(say("gridflow", "jobs", "--all", "--json"))["jobs"]
    assert Path("all.txt").read_text() == "1000\n1000\n"
    assert [job["executor"] for job in jobs] == [site.executor] * 5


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
