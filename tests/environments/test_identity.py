"""An upgrade neither repeats finished rules nor doubles live jobs, though the commands have changed."""

import json
import os
import subprocess
import sys
from pathlib import Path

from gridflow.environments import Files, conda_on_path, parse_environment
from gridflow.model import Request
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from tests.programs import Program, await_ids, await_starts, gated, go, quick, started, still_running
from tests.store.earlier_release import first_release, start_earlier
from tests.workflow.support import rule, workflow

SPECS = [
    *({"conda": "qc"}, {"mamba": "./qc"}, {"micromamba": "e.yaml"}, {"pixi": "pixi.toml"}, {"modules": "a b/1"}),
    *({"venv": "tools"}, {"venv": "r.txt"}, {"apptainer": "x.sif"}, {"singularity": "docker://debian:12"}),
    {"docker": "debian:12"},
]
# Both versions run this, each with its own classes and its own `text`.
DESCRIBE = """
environments = [parse_environment(spec, ".") for spec in SPECS] + [conda_on_path("./qc")]
requests = [
    Request(os.getcwd(), ()),
    Request(os.getcwd(), (), Resources(gpus=1), Settings(container_binds=("/site", "/a,b:/mnt:ro")), pipefail=False),
]
paths, outputs = ["in", "/ref/genome", "/site/index", "/usr/bin", "/results/old"], ["out", "/results/new"]
described = [repr(one) for one in environments] + [
    text(one, statement, request, paths, outputs)
    for one in environments for request in requests for statement in ("ls", "echo 'a' | cat", "x" * 40_000)
]
"""
THEN = f"""
import json, os
from gridflow.environments import conda_on_path, parse_environment
from gridflow.model import Request
from gridflow.resources import Resources
from gridflow.settings import Settings
SPECS, text = {SPECS}, lambda one, *arguments: one.wrap(*arguments)
{DESCRIBE}
print(json.dumps(described))
"""


def test_a_rules_record_and_a_tasks_identity_are_the_first_releases():
    os.mkdir("qc")
    for name in ("e.yaml", "pixi.toml", "r.txt", "x.sif"):
        Path(name).write_text("# text\n")
    with first_release():
        then = json.loads(subprocess.check_output([sys.executable, "-c", THEN]))
    now = {one.__name__: one for one in (os, conda_on_path, parse_environment, Request, Resources, Settings)}
    now["text"] = lambda one, statement, request, *files: one.identity(statement, request, Files(*files))
    exec(DESCRIBE, now := now | {"SPECS": SPECS})
    assert now["described"] == then


def test_a_live_job_of_the_first_release_is_adopted(make):
    code = f"show(gridflow.run({gated('a')!r}, job_environment={make('venv')}))"
    with first_release():
        earlier = Program(code)
    await_starts(1)
    await_ids(1)
    earlier.kill()
    later = Program(code)
    later.await_words("adopted from")
    go()
    assert (later.outputs(), started()) == (["a"], ["a"])


def test_a_finished_rule_stays_finished_and_a_live_one_is_adopted(make):
    spec = make("venv")
    workflow(
        rule("early", f"{quick('early')} > {{output}}", output=["early"], environment=spec),
        rule("slow", f"{gated('slow')} > {{output}}", input=["early"], output=["slow"], environment=spec),
    )
    earlier = start_earlier("run")
    await_starts(2)
    await_ids(2)
    earlier.kill()
    earlier.wait()
    later = Program("from gridflow.cli import main; main(['run'], standalone_mode=False)", script=None)
    later.await_words("adopted from")
    assert still_running() == ["slow"]
    go()
    later.process.communicate(timeout=240)
    assert (later.process.returncode, Path("slow").read_text(), started()) == (0, "slow\n", ["early", "slow"])
