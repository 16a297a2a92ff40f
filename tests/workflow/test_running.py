"""Running, failing and running again, on this machine."""

import json
import os
import pty
import shutil
from pathlib import Path

import pytest

from tests.workflow.support import (
    SAMPLES,
    counted,
    gridflow,
    invoke,
    planned,
    ran,
    rule,
    samples,
    states,
    status,
    workflow,
    write,
)

CHECKPOINT = Path(".gridflow/checkpoint.jsonl")


def until_exists(path):
    return f"for _ in $(seq 1200); do [ -e {path} ] && break; sleep 0.1; done; [ -e {path} ]"


def chain(first="cat {input} > {output}", word="one", **keys):
    workflow(
        f'[config]\nword = "{word}"\nunused = "{word}"',
        counted("a", first, input=["source"], output=["out/a"], **keys),
        counted("b", "cat {input} > {output}; echo {config.word} >> {output}", input=["out/a"], output=["out/b"]),
        counted("c", "true", depends_on=["b"]),
    )


@pytest.fixture
def finished():
    write("source", "data\n")
    chain()
    gridflow("run")
    assert ran() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("change", "reason", "expected"),
    [
        (lambda: None, "it is up to date", ""),
        (lambda: os.utime("source", (5, 5)), "it is up to date", ""),
        (lambda: chain(threads=2, memory="1G", description="new"), "it is up to date", ""),
        (lambda: write("source", "DATA\n"), "input source changed", "abc"),
        (lambda: write("out/a", "edited\n"), "input out/a changed", "bc"),
        (lambda: chain("cat < {input} > {output}"), "its rule changed", "a"),
        (lambda: chain(word="two"), "config.word changed", "bc"),
        (lambda: os.unlink("out/b"), "output out/b is missing", "bc"),
    ],
)
def test_a_second_run_does_only_what_is_outdated(finished, change, reason, expected):
    change()
    assert planned()[expected[:1] or "a"]["reason"] == reason
    gridflow("run")
    assert ran() == list(expected)
    assert not any(instance["will_run"] for instance in planned().values())


def test_what_follows_a_target_is_outdated_later(finished):
    write("source", "more\n")
    gridflow("run", "-t", "a")
    assert ran() == ["a"]
    gridflow("run")
    assert ran() == ["b", "c"]


def test_a_copied_folder_is_up_to_date(finished):
    shutil.copytree(".", "../copy-of-" + Path.cwd().name, symlinks=True)
    os.chdir("../copy-of-" + Path.cwd().name)
    assert status()["counts"] == {"completed": 3}
    assert "nothing to do" in gridflow("resume").stdout


def test_a_new_sample_runs_only_itself_and_the_summary():
    listed = [{"pattern": "{sample}.o", "variables": {"sample": "config.samples_list"}}]
    rules = (
        counted("each", "touch {output}", mark="{sample}", output=["{sample}.o"]),
        counted("listed", "true", expand_inputs=listed),
        counted("globbed", "true", input=["*.o"]),
    )
    for names, expected in (("a", "a"), ("ab", "b")):
        workflow(samples(*names), *rules)
        gridflow("run")
        assert sorted(ran()) == [expected, "globbed", "listed"]


def test_a_folder_of_inputs_and_a_script_are_watched():
    write("raw/deep/a", "")
    write("count.sh", "echo r >> ran; ls -R raw > raw/listing")
    workflow(rule("r", script="count.sh", input=["raw/"], output=["raw/listing"]))
    gridflow("run")
    assert not planned()["r"]["will_run"]
    write("raw/deep/b", "")
    assert planned()["r"]["reason"] == "input raw/ changed"
    gridflow("run")
    write("count.sh", "true")
    assert planned()["r"]["reason"] == "input count.sh changed"


def test_outputs_from_before_gridflow_count_if_they_are_newer():
    chain()
    for age, path in enumerate(("out/b", "source", "out/a")):
        write(path, "old\n")
        os.utime(path, (age, age))
    gridflow("run")
    assert ran() == ["b", "c"]


def test_a_failure_stops_the_run_and_its_outputs_are_not_trusted():
    workflow(
        rule("slow", f"touch {{output}}; {until_exists('never')}", output=["slow.out"]),
        rule("bad", f"{until_exists('slow.out')}; touch {{output}}; echo broken >&2; exit 3", output=["bad.out"]),
        counted("queued", "true"),
        counted("after", "true", input=["bad.out"]),
    )
    assert "broken" in gridflow("run", "-j", "2", status=1).stderr
    assert states() == {"slow": "incomplete", "bad": "failed", "queued": "waiting", "after": "blocked"}
    assert not ran()
    assert not list(Path().glob("*.out"))
    bad = status()["instances"][1]
    assert (bad["exit_status"], Path(bad["stderr"]).read_text()) == (3, "broken\n")
    assert "exit status 3" in invoke("status", "--check", "--timing", status=1).stdout


def test_keep_going_and_resume():
    write("sub/profiles/p.toml", '[config]\nextra = "profile"')
    workflow(
        counted("bad", "[ -e fixed ]; echo {config.word} {config.extra} > {output}", output=["o"]),
        counted("other", "true"),
        counted("after", "true", input=["o"]),
        path="sub/w.oxoflow",
    )
    arguments = ("sub/w.oxoflow", "-d", ".", "-k", "-j", "1", "--profile", "p", "word=typed", "--json")
    assert json.loads(gridflow("run", *arguments, status=1).stdout)["counts"] == {
        "failed": 1,
        "completed": 1,
        "blocked": 1,
    }
    write("fixed", "")
    gridflow("resume", ".gridflow/checkpoint.json")
    assert ran() == ["bad", "other", "bad", "after"]
    assert Path("o").read_text() == "typed profile\n"


def test_a_rule_that_is_not_required_only_blocks_its_followers():
    workflow(rule("qc", "false", required=False), rule("after", "true", depends_on=["qc"]), rule("other", "sleep 0.3"))
    gridflow("run")
    assert states() == {"qc": "failed", "after": "blocked", "other": "completed"}


@pytest.mark.parametrize("shell", ["true", "false | cat > {output}"])
def test_an_old_output_does_not_hide_a_failure(shell, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_LATENCY_WAIT", "0")
    workflow(rule("r", "touch {output}", output=["o"]))
    gridflow("run")
    workflow(rule("r", shell, output=["o"]))
    gridflow("run", status=1)
    assert not os.path.exists("o")


def test_a_failure_loses_no_file_that_was_there_before():
    for path in ("kept", "changed", "folder/input"):
        write(path, "mine")
    workflow(rule("r", "echo more >> changed; false", input=["folder/input"], output=["kept", "changed", "folder"]))
    gridflow("run", "--rerun", status=1)
    assert [Path(path).read_text() for path in ("kept.oxo-kept", "changed.oxo-kept", "folder/input")] == ["mine"] * 3
    assert not os.path.exists("changed")


def test_a_retry_starts_without_what_the_last_try_wrote():
    shell = "mkdir {output[1]}; echo line >> {output[0]}; [ $(wc -l < ran) = 3 ]"
    workflow(counted("r", shell, output=["o", "d/"], retries=2, retry_delay="0s", on_failure="touch hooked"))
    gridflow("run")
    assert Path("o").read_text() == "line\n"
    assert not os.path.exists("hooked")


def test_an_instance_does_not_wait_for_the_other_instances_of_the_rule_before():
    workflow(
        SAMPLES,
        rule("a", f"[ {{sample}} = S1 ] || {{ {until_exists('S1.b')}; }}; touch {{output}}", output=["{sample}.a"]),
        rule("b", "touch {output}", input=["{sample}.a"], output=["{sample}.b"]),
    )
    assert "4 completed" in gridflow("run", "-j", "2").stdout


@pytest.mark.parametrize("limit", [("-j", "1"), ("--max-threads", "1"), ("--max-memory", "150")])
def test_limits_and_priority(limit):
    shell = "mkdir busy; sleep 0.1; rmdir busy"
    workflow(*(counted(f"p{n}", shell, priority=10 * n, memory="100M") for n in (1, 3, 2)))
    gridflow("run", *limit)
    assert ran() == ["p3", "p2", "p1"]


def test_hooks_logs_and_variables():
    workflow(
        '[defaults]\nshell_prelude = "greet() { echo hello $WHO; }"',
        rule(
            "good",
            "greet; cat made",
            pre_exec="echo pre > made; cd /",
            envvars={"WHO": "a b"},
            log="l/good.log",
            on_success="echo {log} > yes; false",
        ),
        rule("bad", "echo why > {log}; false", log="m/bad.log", depends_on=["good"], on_failure="touch no"),
    )
    said = gridflow("run", status=1).stderr
    assert Path("l/good.log").read_text() == "hello a b\npre\n"
    assert Path("yes").read_text() == "l/good.log\n"
    assert os.path.exists("no")
    assert "end of m/bad.log:\n    why" in said
    assert states()["good"] == "completed"


def test_optional_rules_and_late_conditions():
    workflow(
        counted("probe", "touch flag"),
        counted("seen", "true", depends_on=["probe"], when='file_exists("flag")'),
        counted("unseen", "true", depends_on=["probe"], when='!file_exists("flag")'),
        counted("maybe", "true", input=["absent"], optional=True),
        rule("all", depends_on=["seen", "unseen", "maybe"]),
    )
    gridflow("run")
    assert ran() == ["probe", "seen"]
    assert status()["counts"] == {"completed": 3, "skipped": 2}
    assert "nothing to do" in gridflow("run").stdout


def test_chunks_are_cleaned_up_and_made_again_only_when_needed():
    def with_header(header):
        combine = {"aggregate": True, "header": header}
        shell = "echo m >> ran; echo {i} > {output}"
        workflow(
            rule(
                "t",
                output=["o"],
                transform={"split": {"by": "i", "n": 2}, "map": shell, "combine": combine, "cleanup": True},
            )
        )
        gridflow("run")
        assert Path("o").read_text() == f"{header}\n0\n1\n"
        assert not os.path.exists(".oxo-flow")
        return len(ran())

    assert [with_header(header) for header in ("it's", "it's", "other")] == [2, 0, 2]


def test_json_chunks_are_merged():
    write("parts/a", "")
    write("parts/b", "")
    combine = {"aggregate": True, "method": "json_merge"}
    transform = {"split": {"by": "f", "glob": "parts/*"}, "map": """echo '{"{f}": 1}' > {output}""", "combine": combine}
    workflow(rule("t", output=["o.json"], transform=transform))
    gridflow("run")
    assert json.loads(Path("o.json").read_text()) == {"parts/a": 1, "parts/b": 1}


def test_too_little_disk_only_warns_and_a_time_limit_holds():
    workflow(rule("r", "sleep 100", resources={"disk": "900T"}))
    assert "900T of disk" in gridflow("run", "--timeout", "1", status=1).stderr
    assert states() == {"r": "timeout"}


def test_a_torn_checkpoint_is_read_and_a_newer_one_refused(finished):
    lines = CHECKPOINT.read_text().splitlines(keepends=True)
    last = max(index for index, line in enumerate(lines) if '"serial"' in line)
    CHECKPOINT.write_text("".join(lines[:last]) + lines[last][:30])
    assert status()["state"] == "interrupted"
    gridflow("run")
    assert ran() == ["c"]
    CHECKPOINT.write_text('{"format": 3}\n')
    assert "upgrade gridflow" in gridflow("run", status=2).stderr


def test_the_checkpoint_grows_with_the_instances_and_not_with_the_runs():
    sizes = []
    for count in (10, 100, 100):
        names = [f"{n:03}" for n in range(count)]
        workflow(samples(*names), rule("a", ": {sample}"), rule("b", ": {sample}", depends_on=["a"]))
        gridflow("run", "--rerun")
        # How often a job is seen to change its state depends on the machine's load.
        lines = CHECKPOINT.read_text().splitlines()
        sizes.append(sum(len(line) for line in lines if '"job_id"' not in line or '"done"' in line))
    assert sizes[1] < 12 * sizes[0]
    assert sizes[2] < 1.3 * sizes[1]


def test_clean_removes_outputs_and_nothing_else(tmp_path):
    for path in ("w/source", "w/data/input", "w/out/a", "w/out/b", "w/out/mine", "outside"):
        write(path, "")
    os.chdir("w")
    workflow(
        rule("a", "x", input=["source", "data/input"], output=["out/a", "data", "../outside"]),
        rule("b", "x", input=["out/a"], output=["out/b"]),
    )
    assert "would remove out/a" in invoke("clean").stdout
    assert json.loads(invoke("clean", "--force", "--json").stdout)["paths"] == ["out/a", "out/b"]
    assert os.listdir("out") == ["mine"]
    assert all(map(os.path.exists, ("source", "data/input", "../outside")))


def test_clean_keeps_a_folder_with_a_script_and_removes_one_that_a_rule_filled():
    for path in ("tools/make.sh", "index/part"):
        write(path, "")
    workflow(rule("a", script="tools/make.sh", output=["tools", "index"]), rule("b", "x", input=["index/part"]))
    assert json.loads(invoke("clean", "--json").stdout)["paths"] == ["index"]


def test_a_terminal_gets_a_table_of_rules(start, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    workflow(SAMPLES, rule("[align]", "sleep 0.3 # {sample}"))
    ours, theirs = pty.openpty()
    process = start("run", stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):
        while True:
            shown += terminal.read(4096)
    assert process.wait() == 0
    assert all(word in shown for word in (b"[align]", b"0/2", b"2/2", b"running"))
    assert b"batch_S1" not in shown
