"""A sensitive value reaches the command exactly, and nothing that gridflow writes or shows."""

import os
import subprocess
from pathlib import Path

import pytest

from gridflow.workflow.plan.planner import make_plan
from gridflow.workflow.read.options import Options
from gridflow.workflow.read.problems import Problems
from gridflow.workflow.run.survey import source_test
from tests.environments.conftest import real  # noqa: F401
from tests.workflow.support import (
    commands,
    counted,
    gridflow,
    invoke,
    only_error,
    problems,
    profile,
    ran,
    rule,
    workflow,
    write,
)

DECLARED = '[config]\ntoken = { default = "the-default", sensitive = true }'
PLAIN = "s3cr3t-value"
AWKWARD = "/s3cr3t 'a' \"b\" $HOME `c` \\n \\ & * [d] {e} é #"
QUOTINGS = [
    "printf '%s\\n' {config.token}",
    "printf '%s\\n' {config.token:q}",
    "printf '%s\\n' '{config.token}'",
    "printf '%s\\n' \"{config.token}\"",
    "printf '%s\\n' \"$(printf %s '{config.token}')\" # it's {config.token}",
    "printf '%s\\n' \"$INNER\"",
    "printf '%s\\n' {params.inner:q}",
    "cat <<EOF\n{config.token}\nEOF",
    "cat <<'EOF'\n{config.token}\nEOF",
    "cat <<EOF\n$(printf %s '{config.token}')\nEOF",
]
IN_EVERY_WAY = {
    "shell": "{\n" + "\n".join(QUOTINGS) + "\n} > {output}",
    "output": "got",
    "envvars": {"INNER": "{config.token}"},
    "params": {"inner": "{config.token}"},
}


def files_with(text, *but):
    paths = (path for path in Path().rglob("*") if path.is_file() and str(path) not in but)
    return [str(path) for path in paths if text.encode() in path.read_bytes()]


def only_instance(value):
    (instance,) = make_plan(Options("main.oxoflow", overrides={"token": value}), Problems(), source_test).instances
    return instance


@pytest.mark.parametrize("value", [PLAIN, AWKWARD, "first line\nsecond line", "x"])
@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_the_command_gets_exactly_the_value(value, shell):
    workflow(DECLARED, rule("a", **{**IN_EVERY_WAY, "shell": IN_EVERY_WAY["shell"] + "; cat got; cat got >&2; exit 3"}))
    task = only_instance(value).task()
    done = subprocess.run([shell, "-euc", task.command], env=dict(task.request.variables), capture_output=True)
    assert Path("got").read_text() == f"{value}\n" * len(QUOTINGS)
    shown = "x\n" if value == "x" else "***\n" * len(value.splitlines())
    assert (done.returncode, done.stdout.decode(), done.stderr.decode()) == (3, *[shown * len(QUOTINGS)] * 2)


@pytest.mark.parametrize("site", ["local", "slurm", "kubernetes"], indirect=True)
def test_the_value_is_nowhere_but_in_the_outputs(site):
    workflow(
        DECLARED,
        rule("a", **IN_EVERY_WAY, on_success="echo {config.token}; echo {config.token} > hooked; false"),
        rule("b", "cat {input}; env", input="got", log="b.log"),
        rule("c", "echo is {config.token} | tee {log} >&2; exit 1", log="c.log", depends_on="a"),
    )
    arguments = (f"token={AWKWARD}", *(() if site == "local" else profile(site)))
    done = gridflow("run", "-k", "-v", *arguments, status=1)
    assert Path("got").read_text() == f"{AWKWARD}\n" * len(QUOTINGS)
    assert Path("hooked").read_text() == f"{AWKWARD}\n"
    assert Path("c.log").read_text() == "is ***\n"
    assert Path("b.log").read_text().startswith("***\n")
    shown = [done.stdout, done.stderr, invoke("logs", "c").output, invoke("jobs", "--json").output]
    shown += [invoke("dry-run", "--rerun", *form, *arguments).output for form in ((), ("--json",))]
    assert "is ***" in shown[1] and "is ***" in shown[2]
    assert not [text for text in shown if "s3cr3t" in text]
    assert files_with("s3cr3t", "got", "hooked") == []


def test_the_value_reaches_every_environment(real):  # noqa: F811
    workflow(DECLARED, rule("a", **{**IN_EVERY_WAY, "shell": IN_EVERY_WAY["shell"] + "; cat got"}, environment=real))
    gridflow("run", f"token={AWKWARD}")
    assert Path("got").read_text() == f"{AWKWARD}\n" * len(QUOTINGS)
    assert files_with("s3cr3t", "got") == []


def test_the_log_of_a_job_that_was_killed_is_masked():
    workflow(DECLARED, rule("a", "echo {config.token} | tee {log}; kill -KILL $$", log="a.log"))
    done = gridflow("run", f"token={PLAIN}", status=1)
    assert Path("a.log").read_text() == "***\n"
    assert PLAIN not in done.stderr
    assert files_with(PLAIN) == []


def test_a_process_that_is_left_running_does_not_hold_the_job():
    os.mkfifo("gate")
    workflow(DECLARED, rule("a", "cat gate & echo {config.token}"))
    task = only_instance(PLAIN).task()
    with open("out", "w") as out:
        subprocess.run(["bash", "-euc", task.command], env=dict(task.request.variables), stdout=out, check=True)
    Path("gate").write_text("")
    assert Path("out").read_text() == "***\n"


def test_docker_is_told_the_name_and_not_the_value():
    workflow(DECLARED, rule("a", "echo {config.token}", environment={"docker": "debian:12"}))
    command = only_instance(AWKWARD).task().command
    assert "-e GRIDFLOW_SECRET_TOKEN" in command
    assert "s3cr3t" not in command


def test_resume_asks_again_and_a_change_runs_again():
    workflow(DECLARED + '\nn = "1"', counted("a", "echo {config.token} {config.n} > {output}", output="got"))
    gridflow("run", f"token={PLAIN}", "n=2")
    assert ran() == ["a"]
    assert "pass token=VALUE again" in gridflow("resume", status=2).stderr
    gridflow("resume", f"token={PLAIN}")
    assert ran() == []
    gridflow("resume", ".", "token=another")
    assert (ran(), Path("got").read_text()) == (["a"], "another 2\n")
    gridflow("run")
    gridflow("resume")
    assert (ran(), Path("got").read_text()) == (["a"], "the-default 1\n")


@pytest.mark.parametrize(
    ("value", "shell", "is_same"),
    [(PLAIN, "echo {config.token}", True), ("a b", "echo '{config.token}'", True), ("a b", "ls {config.token}", False)],
)
def test_declaring_it_outdates_only_a_command_that_changes(value, shell, is_same):
    signatures = []
    for config in ("", DECLARED):
        workflow(config, rule("a", shell))
        step = only_instance(value).step
        signatures.append((step.definition, step.config))
    assert (signatures[0] == signatures[1]) == is_same


@pytest.mark.parametrize("check", ['choices = ["yes"]', 'type = "bool"', 'type = "int"', "must_exist = true"])
@pytest.mark.parametrize("value", [AWKWARD, "s3c"])
def test_a_refused_value_is_not_shown(check, value):
    workflow(f"[config]\ntoken = {{ sensitive = true, {check} }}", rule("a", "echo {config.token}"))
    assert "s3c" not in only_error(f"token={value}")


def test_a_line_that_is_not_toml_is_not_shown():
    workflow(f'[config]\ntoken = {{ default = "{PLAIN}" sensitive = true }}')
    assert PLAIN not in only_error()


@pytest.mark.parametrize(
    "keys",
    [
        {"output": "{config.token}.txt"},
        {"environment": {"conda": "{config.token}"}},
        {"scatter": {"variable": "v", "values_from": "config.token"}},
    ],
)
def test_a_use_that_cannot_be_hidden_draws_a_warning(keys):
    workflow(DECLARED, rule("a", "ls", when='config.token != ""', **keys))
    assert ["cannot be hidden" in one["message"] for one in problems(level="warning")] == [True]


def test_a_value_within_another_and_a_declaration_in_an_include():
    write("part.oxoflow", f"{DECLARED}\n{rule('a', 'curl {config.url}')}")
    workflow(f'[config]\ntoken = "{PLAIN}"\nurl = "host/{{config.token}}"\n[[include]]\npath = "part.oxoflow"')
    assert commands() == {"a": "curl host/***"}


def test_a_script_that_stands_alone_reads_a_variable():
    workflow(DECLARED, rule("a", "echo {config.token} | tee {output}", output="got"))
    invoke("cluster", "submit", "-b", "slurm", f"token={PLAIN}")
    assert files_with(PLAIN) == []
    script = ["bash", "cluster_scripts/a.sh"]
    assert "GRIDFLOW_SECRET_TOKEN: export it" in subprocess.run(script, capture_output=True, text=True).stderr
    done = subprocess.run(script, capture_output=True, text=True, env={**os.environ, "GRIDFLOW_SECRET_TOKEN": PLAIN})
    assert (done.stdout, Path("got").read_text()) == ("***\n", f"{PLAIN}\n")


def test_an_error_in_a_manifest_does_not_show_it():
    shell = "printf '[reentry]\\n%s = 1\\n' {config.token} > {output}"
    workflow(DECLARED, rule("r", shell, output=["m"], checkpoint=True, checkpoint_manifest="m"))
    said = gridflow("run", f"token={PLAIN}", status=1).stderr
    assert ("***" in said, PLAIN in said + Path(".gridflow/checkpoint.jsonl").read_text()) == (True, False)
