"""The report and "auto" go by a rule's present command, and by no earlier one."""

import json
import sys

import pytest

from gridflow.report import build_report, render_html
from tests.store.earlier_release import run_earlier
from tests.workflow.support import gridflow, invoke, rule, samples, workflow, write

MB = 10**6


def holding(megabytes):
    return f"{sys.executable} -c \"held = b'x' * {megabytes} * 10**6\"; touch {{output}}"


def each(shell, **keys):
    return rule("each", shell, **{"output": ["{sample}.out"], "memory": "auto", **keys})


def group():
    (only,) = build_report(".")["groups"]
    return only


def last_request():
    """In MiB, and `None` for the site's default."""
    jobs = json.loads(invoke("jobs", "--all", "--json").stdout)["jobs"]
    return max(jobs, key=lambda job: job["start_time"])["resources"]["memory"]


@pytest.mark.parametrize("edited", ["shell", "config", "params", "script"])
def test_figures_from_before_a_change_are_left_out(edited):
    def run(megabytes, *names):
        write("hold.sh", holding(megabytes).replace("{output}", "$1"))
        rules = {
            "shell": [each(holding(megabytes))],
            "config": [f"[config]\nsize = {megabytes}", each(holding("{config.size}"))],
            "params": [each(holding("{params.size}"), params={"size": str(megabytes)})],
            "script": [each(None, script="hold.sh {output}")],
        }
        workflow(samples(*names), *rules[edited])
        gridflow("run")

    run(300, "a")
    default = last_request()
    run(1, "a")
    assert last_request() == default
    found = group()
    assert (found["attempts"], found["earlier_attempts"]) == (1, 1)
    assert found["memory"]["used"]["max"] < 100 * MB
    assert "not counted: 1 attempt from before its command changed" in invoke("report").stdout
    run(1, "a", "b")
    assert last_request() < 300
    run(300, "a")
    assert last_request() > 450
    assert group()["memory"]["used"]["min"] > 300 * MB


def test_other_samples_another_secret_and_other_resources_keep_the_figures():
    def run(token, *names, **keys):
        config = '[config]\ntoken = { default = "", sensitive = true }'
        workflow(config, samples(*names), each(f": {{config.token}} {{config.samples_list}}; {holding(300)}", **keys))
        gridflow("run", f"token={token}")

    run("first-token", "a")
    run("second-token", "b", time_limit="1h")
    assert last_request() > 450
    assert (group()["attempts"], group()["earlier_attempts"]) == (2, 0)


def test_a_command_that_has_not_run_yet_has_no_figures():
    for first, second in (("touch {output}", holding(1)), ("false", holding(2))):
        workflow(rule("first", first, output=["x"]), rule("second", second, input=["x"], output=["y"]))
        gridflow("run", status=int(first == "false"))
    found = next(one for one in build_report(".")["groups"] if one["name"] == "second")
    assert (found["attempts"], found["earlier_attempts"], found["request"]) == (0, 1, {})
    assert "second: none yet" in invoke("report").stdout
    assert "from before its command changed" in render_html(".")


def test_both_commands_of_a_transform_count():
    transform = {"split": {"by": "n", "values": ["1", "2"]}, "map": "touch {output}", "combine": {"aggregate": True}}
    workflow(rule("both", output=["all"], transform=transform))
    gridflow("run")
    assert (group()["attempts"], group()["earlier_attempts"]) == (3, 0)


@pytest.mark.parametrize("is_edited", [False, True])
def test_figures_of_the_first_release_count_until_the_command_changes(is_edited):
    workflow(samples("a"), each(holding(300)))
    run_earlier("run")
    default = last_request()
    assert group()["attempts"] == 1
    workflow(samples("a"), each(holding(1 if is_edited else 300)))
    gridflow("run")
    if is_edited:
        assert (last_request(), group()["earlier_attempts"]) == (default, 1)
        return
    workflow(samples("a", "b"), each(holding(300)))
    gridflow("run")
    assert last_request() > 450
    assert (group()["attempts"], group()["earlier_attempts"]) == (2, 0)
    workflow(samples("a"), each(holding(1)))
    gridflow("run")
    assert (last_request(), group()["earlier_attempts"]) == (default, 2)
