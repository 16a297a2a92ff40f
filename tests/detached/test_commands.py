"""`--detach`, `--after` and `wait`. What `wait` gives is compared with the same command in the foreground."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gridflow
from tests.detached.helpers import carriers, has_gone, keys_of, kill_carrier, listed
from tests.programs import AWAIT_GATE, await_starts, command, gated, go, on, quick, started, still_running
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

RULES = f"""
[workflow]
name = "two"

[[rules]]
name = "first"
output = ["a.txt"]
shell = "echo first $$ >> starts; {AWAIT_GATE} until-go; echo a > {{output}}"

[[rules]]
name = "second"
input = ["a.txt"]
output = ["b.txt"]
shell = "echo second $$ >> starts; cat {{input}} > {{output}}; exit $STATUS"
"""


def detach(*words):
    return command(*words, "--detach").stdout.strip()


@pytest.mark.parametrize(("last", "status"), [("echo b; echo note >&2", 0), ("echo b; echo oh >&2; exit 3", 1)])
def test_wait_prints_and_exits_as_the_foreground_command(last, status):
    Path("list").write_text(f"echo a\n\n{last}\n")
    front = command("exec", "-f", "list", status=status)
    key = detach("exec", "-f", "list")
    back = command("wait", key, status=status)
    assert back.stdout == front.stdout == "a\nb\n"
    assert back.stderr.splitlines()[0] == front.stderr.splitlines()[0]
    results = json.loads(command("wait", "--json", "list", status=status).stdout)["results"]
    assert [(one["line"], one["exit_status"]) for one in results] == [(1, 0), (3, 3 * status)]
    assert gridflow.attach(f"{key}.0").result().stdout == "a\n"
    with pytest.raises(gridflow.ConfigError, match="stands for 2 jobs"):
        gridflow.attach(key)


@on("local", "slurm")
def test_a_chain_from_the_shell_has_one_carrier_and_two_waiters_double_nothing(site):
    key = detach("exec", gated("0"))
    for name in "123":
        key = detach("exec", "--after", key, quick(name))
    assert listed()[-1]["cause"].startswith("waiting for gf-")
    await_starts(1)
    kill_carrier()
    argv = [sys.executable, "-m", "gridflow", "wait", key]
    waiters = [subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    go()
    assert [(one.communicate()[0], one.returncode) for one in waiters] == [("3\n", 0)] * 2
    assert Path("starts").read_text().split()[::2] == list("0123")


def test_wait_without_a_key_reports_each_failure_once():
    key = detach("exec", "exit 5")
    until(lambda: listed()[0]["state"] == "failed")
    assert "exit status 5" in command("wait", status=1).stderr
    assert "Nothing to wait for" in command("wait").stderr
    assert "which ended as failed" in command("exec", "--after", key, "touch never", status=1).stderr
    assert not Path("never").exists()


@pytest.mark.parametrize(
    "words",
    [
        ("wait", "gf-0123456789"),
        ("wait", ""),
        ("exec", "--after", "", "touch never"),
        ("exec", "--after", "nothing", "--detach", "touch never"),
        ("exec", "--detach", "--memory", "2GB", "touch never"),
        ("run", "--detach", "missing.oxoflow"),
    ],
)
def test_bad_input_starts_nothing(words):
    assert not command(*words, status=2).stdout and not listed()


def test_ctrl_c_ends_only_the_waiting():
    key = detach("exec", gated("a"))
    await_starts(1)
    kill_carrier()
    waiter = subprocess.Popen([sys.executable, "-m", "gridflow", "wait"], stderr=subprocess.PIPE, text=True)
    carriers()
    waiter.send_signal(signal.SIGINT)
    assert "The jobs go on" in waiter.communicate()[1] and waiter.returncode == 130
    go()
    assert command("wait", key).stdout == command("logs", key).stdout == "a\n" and started() == ["a"]


@pytest.mark.parametrize("is_carried", [True, False])
def test_cancel_takes_a_key_and_leaves_detached_jobs_otherwise(is_carried):
    first = detach("exec", gated("first"))
    second, third = (detach("exec", "--after", first, quick(name)) for name in ("second", "third"))
    await_starts(1)
    carriers() if is_carried else kill_carrier()
    assert command("cancel").stdout == "Left 3 detached jobs: name them, or use --all.\n"
    assert command("cancel", second).stdout == f"Cancelled 1 job: {second}\n"
    assert still_running() == ["first"]
    assert json.loads(command("cancel", "--all", "--json").stdout)["cancelled"] == [first, third]
    assert not still_running() and {job["state"] for job in listed()} == {"cancelled"}
    command("wait", status=1)
    assert started() == ["first"]


def test_cancel_reaches_a_driver_that_has_submitted_nothing(program):
    first = detach("exec", gated("first"))
    waiter = program(f"""
        second = gridflow.submit("{quick("second")}", job_after=gridflow.attach("{first}"), job_name="second")
        second.detach()
        second.exception()
        print(second.outcome.state)
    """)
    until(lambda: any(job["key"] not in ("", None, first) for job in listed()))
    assert command("cancel", "second").stdout.startswith("Cancelled 1 job")
    assert keys_of(waiter) == ["cancelled"] and still_running() == ["first"]
    go()
    assert command("wait", first).stdout == "first\n" and started() == ["first"]


@on("local", "slurm")
@pytest.mark.parametrize("status", [0, 1])
def test_a_detached_run_is_taken_over_and_exits_as_in_the_foreground(site, monkeypatch, status):
    Path("two.oxoflow").write_text(RULES)
    monkeypatch.setenv("STATUS", str(status))
    key = detach("run", "two.oxoflow", "--backend", site.scheduler)
    monkeypatch.delenv("STATUS")
    await_starts(1)
    assert "another run is already using" in command("run", "--detach", status=1).stderr
    kill_carrier()
    assert "`gridflow wait` takes over" in command("jobs").stdout
    go()
    waited = command("wait", key, status=status)
    assert waited.stdout.startswith("two failed" if status else "two completed")
    assert started() == ["first", "second"] and Path("b.txt").exists() == (not status)
    assert gridflow.attach(key).outcome.state == ("failed" if status else "completed")


def test_a_rerun_that_is_taken_over_repeats_nothing(monkeypatch):
    monkeypatch.setenv("STATUS", "0")
    Path("two.oxoflow").write_text(RULES.replace("cat {input}", f"{AWAIT_GATE} until-later; cat {{input}}"))
    go(), go("later")
    command("run")
    Path("later").unlink()
    key = detach("run", "--rerun")
    await_starts(4)
    kill_carrier()
    go("later")
    command("wait", key)
    assert started() == ["first", "first", "second", "second"]


@pytest.mark.parametrize("is_carried", [True, False])
def test_a_cancelled_run_is_not_started_again(is_carried):
    Path("two.oxoflow").write_text(RULES)
    key = detach("run")
    await_starts(1)
    (pid,) = carriers()
    if not is_carried:
        kill_carrier()
    assert key in command("cancel").stdout
    until(lambda: has_gone(pid) and not still_running())
    command("wait", key, status=1)
    assert gridflow.attach(key).outcome.state == "cancelled" and started() == ["first"]


def test_a_healthy_hand_over_shows_no_death_and_loses_no_attempt():
    Path("list").write_text("true\n" * 40 + gated("last"))
    key = detach("exec", "-f", "list")
    assert "died" not in command("jobs").stdout
    go()
    assert not command("wait", key).stderr
    assert [job["state"] for job in listed()] == ["completed"] * 41


def test_a_run_that_another_has_followed_is_not_started_again(monkeypatch):
    monkeypatch.setenv("STATUS", "0")
    Path("two.oxoflow").write_text(RULES)
    detach("run")
    await_starts(1)
    kill_carrier()
    go()
    command("run")
    command("clean", "--force")
    assert "used by another run" in command("wait", status=1).stderr and not Path("b.txt").exists()
