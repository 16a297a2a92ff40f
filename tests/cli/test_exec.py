import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from gridflow.cli import execute, main
from gridflow.model.resources import Resources
from tests.testbed import until


def invoke(*arguments, stdin=None):
    return CliRunner().invoke(main, ["exec", *arguments], input=stdin)


def listed(content):
    Path("s.txt").write_bytes(content)
    done = invoke("-f", "s.txt", "--dry-run", "--json")
    assert done.exit_code == 0, done.output
    return [(item["line"], item["statement"]) for item in json.loads(done.stdout)["results"]]


@pytest.fixture
def tasks_of(mocker):
    run_tasks = mocker.patch("gridflow.call.launch.run_tasks", return_value=[])

    def parse(*arguments, stdin=None):
        done = invoke(*arguments, stdin=stdin)
        assert done.exit_code == 0, done.output
        return run_tasks.call_args.args[0]

    return parse


def test_a_statement_runs_as_typed_and_its_streams_are_passed_on(cli):
    done = cli("exec", "printf '%s\\t\\377' 100% # comment\ncat >&2 <<END\n%(note)s\nEND")
    assert done.stdout == "100%\t\udcff"
    assert "%(note)s\n" in done.stderr


def test_a_failure_stops_no_other_and_gives_status_1(cli):
    Path("gridflow.yml").write_text("ignore_errors: true\n")
    done = cli("exec", "-f", "-", stdin=b"sleep 0.3; echo a\necho b; echo $((6 * 7))! >&2; exit 3\necho c\n", status=1)
    assert done.stdout == "a\nb\nc\n"
    assert "1 of 3 statements failed" in done.stderr
    assert "exit status 3" in done.stderr
    assert done.stderr.count("42!") == 1


def test_json_has_every_result_after_a_failure(cli):
    done = cli("exec", "-f", "-", "--json", stdin=b"# two jobs\necho a\n\nfalse | true\n", status=1)
    first, second = json.loads(done.stdout)["results"]
    assert (first["line"], first["state"], Path(first["stdout_path"]).read_text()) == (2, "completed", "a\n")
    assert (second["line"], second["state"], second["exit_status"], second["stdout_path"]) == (4, "failed", 1, None)


def test_retries(cli, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_RETRY_DELAY", "0")
    done = cli("exec", "--retries", "1", "--json", "[ -e tried ] || { touch tried; exit 9; }")
    assert [attempt["state"] for attempt in json.loads(done.stdout)["results"][0]["attempts"]] == [
        "failed",
        "completed",
    ]


def test_ctrl_c_cancels_the_job():
    statement = "echo $$ > pid.new; mv pid.new pid; exec sleep 300"
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen([sys.executable, "-m", "gridflow", "exec", statement], preexec_fn=restore) as driver:
        until(Path("pid").exists)
        driver.send_signal(signal.SIGINT)
        assert driver.wait() == 130
    until(lambda: not os.path.exists(f"/proc/{Path('pid').read_text().strip()}/cwd"))


@pytest.mark.parametrize("site", ["slurm", "sge-drmaa"], indirect=True)
def test_a_file_is_packed_on_a_scheduler(cli, site):
    Path("s.txt").write_text("".join(f"echo {n} > out{n}\n" for n in range(6)))
    done = cli("exec", "-f", "s.txt", "--pack", "3", "--time", "2m", "--json")
    results = json.loads(done.stdout)["results"]
    assert {result["executor"] for result in results} == {site.executor}
    assert len({result["job_id"] for result in results}) <= 2
    assert [Path(f"out{n}").read_text() for n in range(6)] == [f"{n}\n" for n in range(6)]


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_auto_memory_learns_from_the_last_command(cli, site, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_MEMORY_DEFAULT", "1G")
    first, second = (int(cli("exec", "-m", "auto", "echo $SLURM_MEM_PER_NODE").stdout) for _ in range(2))
    assert first == 1024
    assert 128 < second < 512


def test_each_flag_reaches_the_request(tasks_of, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_OPTIONS", "--comment='of the site'")
    flags = "-t 4 -m 6G --time 1h30m --gpus 2 --gpu-model a100 -q long -a lab --extra-arg --exclusive --name n -r 3"
    flags += " --pack 20 -b sge --max-submitted 7 --ignore-pipe-errors -e modules=a,b"
    (task,) = tasks_of("true", *flags.split())
    request = task.request
    extra = ("--comment=of the site", "--exclusive")
    assert request.resources == Resources(4, 6144, 5400, 2, "a100", None, "long", "lab", extra)
    assert (request.name, request.retries, request.pack, request.pipefail) == ("n", 3, 20, False)
    assert (request.settings.queue_manager, request.settings.max_submitted) == ("sge", 7)
    assert "gridflow_modules=(a b)" in task.command


def test_auto_is_a_value_of_three_flags(tasks_of):
    (task,) = tasks_of("true", "--memory", "auto", "--time", "Auto", "--pack", "auto")
    assert (task.request.auto_memory, task.request.auto_time, task.request.pack) == (True, True, "auto")


def test_a_flag_that_is_absent_leaves_the_config_alone(tasks_of):
    Path("gridflow.yml").write_text("ignore_pipe_errors: true\njob_threads: 2\n")
    (task,) = tasks_of("true")
    assert (task.request.pipefail, task.request.resources.threads) == (False, 2)


def test_history_is_kept_under_the_files_or_the_programs_name(tasks_of):
    Path("align.txt").write_text("bwa\n")
    assert tasks_of("-f", "./align.txt")[0].request.kind == "align.txt"
    assert tasks_of("LC_ALL=C /usr/bin/sort x")[0].request.kind == "sort"
    assert tasks_of("(true)")[0].request.kind == "exec"


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_a_file_is_read_as_users_save_it(start, newline):
    lines = [
        b"#!/bin/bash",
        b"  echo a # b",
        b" \t",
        b"  # no \\",
        b"echo \\",
        b"  c",
        "echo é\\\\".encode(),
        b"echo d",
    ]
    assert listed(start + newline.join(lines)) == [
        (2, "echo a # b"),
        (5, "echo \\\n  c"),
        (7, "echo é\\\\"),
        (8, "echo d"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("true\n".encode("utf-16"), "line 1, is not UTF-8"),
        ("true\n".encode("utf-16-le"), "line 1, is not UTF-8"),
        ("touch ran\necho é\n".encode("latin-1"), "line 2, is not UTF-8"),
        (b"touch ran\necho \\\n", "ends in a backslash"),
        (b"# nothing\n\n", "holds no statements"),
        (b"touch ran\n" * 4, "more than 3 statements"),
        (b"#" * 101, "larger than"),
    ],
)
def test_a_bad_file_runs_nothing(content, message, monkeypatch):
    monkeypatch.setattr(execute, "_MAX_STATEMENTS", 3)
    monkeypatch.setattr(execute, "_MAX_BYTES", 100)
    Path("s.txt").write_bytes(content)
    done = invoke("-f", "s.txt")
    assert done.exit_code == 2
    assert "s.txt" in done.stderr
    assert message in done.stderr
    assert os.listdir() == ["s.txt"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either a statement or --file"),
        ([" "], "either a statement or --file"),
        (["true", "-f", "s.txt"], "either a statement or --file"),
        (["gzip", "a"], "in quotes"),
        (["s.txt"], "use --file s.txt"),
        (["-f", "absent"], "No such file"),
        (["true", "-m", "2GB"], 'use "2G"'),
        (["true", "--time", "10:30"], "'--time': \"10:30\" is ambiguous"),
        (["true", "--pack", "0"], 'or "auto"'),
        (["true", "-t", "0"], "--threads"),
        (["true", "-b", "slurn"], "did you mean 'slurm'"),
        (["true", "-q", "a\nb"], "one line"),
        (["true", "-e", "env.yaml"], "KIND=VALUE"),
        (["true", "-e", "conda=a", "-e", "venv=b"], "give one"),
        (["true", "-e", "condo=a"], "did you mean 'conda'"),
        (["true", "-e", "conda=absent.yaml"], "absent.yaml does not exist"),
        (["true", "-e", "venv=absent"], "absent/bin/activate does not exist"),
    ],
)
def test_bad_input_gives_status_2(arguments, message):
    Path("s.txt").write_text("true\n")
    done = invoke(*arguments)
    assert done.exit_code == 2
    assert message in done.stderr
    assert os.listdir() == ["s.txt"]


def test_a_dry_run_only_lists():
    assert invoke("--dry-run", "touch ran").stdout == "touch ran\n"
    assert os.listdir() == []
