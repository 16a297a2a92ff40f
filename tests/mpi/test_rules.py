"""`tasks`, `nodes` and `{launch}` in rule files."""

import os
import subprocess
from pathlib import Path

from tests.programs import on
from tests.workflow.support import (
    commands,
    gridflow,
    invoke,
    only_error,
    planned,
    problems,
    profile,
    rule,
    words,
    workflow,
    write,
)


def ranks(**resources):
    return rule("a", "{launch} printenv GRIDFLOW_RANK | sort > {output}", output=["a.txt"], resources=resources)


@on("slurm")
def test_a_rule_runs_again_for_other_tasks_but_not_for_another_launcher(site):
    workflow(ranks(tasks=2))
    gridflow("run")
    assert words("a.txt") == ["0", "1"]
    on_slurm = profile(site, 'launcher = "srun"')
    assert not planned(*on_slurm)["a"]["will_run"]

    workflow(ranks(tasks=2, nodes=2))
    assert not planned(*on_slurm)["a"]["will_run"]
    assert "cannot have 2 nodes" in gridflow("run", "--rerun", status=2).stderr

    workflow(ranks(tasks=3, nodes=2))
    assert planned(*on_slurm)["a"]["resources"].items() >= {"tasks": 3, "nodes": 2}.items()
    gridflow("run", *profile(site))
    assert words("a.txt") == ["0", "1", "2"]


def test_a_rule_files_own_launch_wins():
    write("samples.csv", "sample,launch\nS1,2019\n")
    workflow(rule("a", "echo {sample} {launch}"), header='sample_groups_file = "samples.csv"')
    assert list(commands().values()) == ["echo S1 2019"]
    workflow('[[values]]\nname = "launch"\nvalues = ["x"]', rule("a", "echo {launch}"))
    assert list(commands().values()) == ["echo x"]
    workflow('[config]\nlaunch = "y"', rule("a", "echo {config.launch} {launch}"))
    assert commands() == {"a": "echo y {launch}"} and "{config.launch}" in problems(level="warning")[0]["message"]
    workflow(rule("a", "{launch} echo ${launch}"))
    assert commands() == {"a": "$GRIDFLOW_LAUNCH echo ${launch}"} and not problems(level="warning")


def test_more_nodes_than_tasks():
    workflow(ranks(tasks=2, nodes=3))
    assert "ask for fewer nodes" in only_error()


@on("slurm")
def test_a_script_that_stands_alone(site, built_with):
    # As with retries, a script has no use for the last two.
    resources = {"nodes": 2, "time_limit": "5m", "warn_before": "1m", "continuations": 2}
    workflow(rule("a", f"{{launch}} {built_with('openmpi')} | sort > a.txt", resources=resources))
    invoke("cluster", "submit", "-b", "slurm")
    assert "--signal" not in Path("cluster_scripts/a.sh").read_text()

    subprocess.run(["sbatch", "--wait", "--quiet", "cluster_scripts/a.sh"], check=True)
    assert Path("a.txt").read_text() == f"0 2 {os.uname().nodename} 1\n1 2 node2 1\n"


def test_scripts_are_refused_as_jobs_are():
    workflow(ranks(nodes=2))
    refused = gridflow("cluster", "submit", "-b", "slurm", "--extra-arg=--ntasks=1", status=2)
    assert 'rule "a": the option "--ntasks=1"' in refused.stderr
    assert "cluster_parallel_environment" in gridflow("cluster", "submit", "-b", "sge", status=2).stderr
