"""A remote run leaves what a run here would. These are real runs, through the testbed's sshd."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from gridflow.remote import run_remote
from gridflow.workflow.run.stamps import LARGEST_HASHED
from tests.web.servers import GRIDFLOW, gathering, one_rule, starts
from tests.web.twins import results, write

CHUNKS = """
[workflow]
name = "chunks"
[config]
lines = 20
[[rules]]
name = "split"
output = ["chunks"]
shell = "rm -rf chunks; mkdir chunks; seq 100 | split -l {config.lines} - chunks/part_"
[[rules]]
name = "merge"
input = ["chunks"]
output = ["total.txt"]
shell = "cat chunks/* | wc -l > {output}"
"""
SIZED = one_rule("head -c {config.size} /dev/zero > {output}") + "[config]\nsize = 1\n"
PROJECT = Path("project")


@pytest.fixture
def terminal(login_node, terminal_to):
    start = terminal_to(login_node)

    def run(*arguments):
        with start(*arguments) as process:
            printed = process.stdout.read()
        assert process.returncode == 0, printed
        return printed

    return run


@pytest.fixture
def api(serve, login_node):
    return serve(clusters=[login_node]).owner()


@pytest.fixture
def copy_there(login_node):
    return lambda: next(Path(login_node["remote_dir"], "runs").iterdir())


def resume(api, run, **config):
    api.ok("POST", f"{run}/resume", **({"json": {"config": config}} if config else {}))
    return api.ended(run)


def here(*arguments):
    subprocess.run([GRIDFLOW, *arguments], cwd=PROJECT, check=True, capture_output=True)


def test_parts_that_a_rule_deleted_are_never_merged_in_again(terminal, copy_there):
    write(PROJECT, "main.oxoflow", CHUNKS)
    for lines, parts in [(20, 5), (50, 2), (50, 2)]:
        printed = terminal(f"lines={lines}")
        found = results(PROJECT)
        assert (found["total.txt"], len(found) - 2, found) == ("100\n", parts, results(copy_there()))
    assert "0 of 2 instances to run" in printed
    here("run", "main.oxoflow", "lines=100")
    assert "0 of 2 instances to run" in terminal("lines=100")
    assert sorted(results(copy_there())) == ["chunks/part_aa", "main.oxoflow", "total.txt"]
    shutil.rmtree(copy_there())
    terminal("lines=50")
    assert results(PROJECT) == found


def test_the_server_forgets_deleted_parts_too(api):
    api.ended(run := api.new_run(CHUNKS, cluster_id="testbed"))
    for _ in range(2):
        assert resume(api, run, lines="50")["notes"] == []
        assert api.get(f"{run}/files?path=total.txt").text == "100\n"
        assert api.ok("GET", f"{run}/files?path=chunks")["total"] == 2


@pytest.mark.parametrize("outputs", [["chunks/{n}.txt", "all.txt"], ["all.txt"]])
def test_chunks_that_a_later_run_cleans_up_go_here_too(login_node, terminal_to, copy_there, outputs):
    start = terminal_to(login_node)
    rule_file = f"""
        [workflow]
        name = "transform"
        [config]
        check = "false"
        [[rules]]
        name = "numbers"
        output = {outputs}
        [rules.transform]
        split = {{ by = "n", values = ["1", "2"] }}
        map = "echo {{n}} > {{output}}"
        combine = {{ shell = "{{config.check}}; cat {{input}} > {{output}}" }}
        cleanup = true
    """
    write(PROJECT, "main.oxoflow", rule_file)
    for check, status, files in [("false", 1, 3), ("true", 0, 2)]:
        with start(f"check={check}") as process:
            printed = process.stdout.read()
        assert (process.returncode, len(results(PROJECT))) == (status, files), printed
        assert results(PROJECT) == results(copy_there())


def test_the_terminal_says_what_was_not_fetched_and_fetches_it_later(terminal, room, capsys):
    write(PROJECT, "main.oxoflow", SIZED)
    terminal()
    room(500_000)
    assert run_remote("hpc", "project/main.oxoflow", ["size=1000000", "--json"]) == 1
    printed = capsys.readouterr()
    assert (json.loads(printed.out)["not_fetched"], (PROJECT / "out.txt").exists()) == (["out.txt"], False)
    assert "1 file(s) not fetched" in printed.err
    assert "0 of 1 instances to run" in terminal("size=1000000")
    assert (PROJECT / "out.txt").stat().st_size == 1_000_000


def test_the_server_offers_no_old_result_and_keeps_the_only_copy(serve, api, login_node, room, copy_there):
    api.ended(run := api.new_run(SIZED, cluster_id="testbed"))
    room(500_000)
    assert "no room for them: 'out.txt'" in resume(api, run, size="1000000")["notes"][0]
    job = api.ok("GET", f"{run}/instances")["items"][0]["job_id"]
    api.ok("POST", f"{run}/clean")
    assert [path.name for path in copy_there().iterdir()] == ["out.txt"]

    api = serve(clusters=[login_node]).owner()
    for route in ("results", "not-fetched"):
        (item,) = api.ok("GET", f"{run}/{route}")["items"]
        assert (item["path"], item["size"], item["not_fetched"]) == ("out.txt", 1_000_000, "the disk here has no room")
    refusal = api.get(f"{run}/files?path=out.txt")
    assert (refusal.status_code, "only on the cluster" in refusal.text) == (404, True)
    room(5_000_000)
    assert resume(api, run)["notes"] == []
    assert api.ok("GET", f"{run}/instances")["items"][0]["job_id"] == job
    assert len(api.get(f"{run}/files?path=out.txt").content) == 1_000_000
    assert api.ok("GET", f"{run}/results")["items"][0]["not_fetched"] is None


def reading_folders_and_a_large_file(gate):
    return f"""
        [workflow]
        name = "freed"
        [[rules]]
        name = "make"
        output = ["made", "large.bin"]
        shell = '''echo make >> {gate}.starts; truncate -s {LARGEST_HASHED + 1} large.bin
        mkdir -p made/empty; seq 3 > made/a; ln -s a made/link'''
        [[rules]]
        name = "folders"
        input = ["made", "given"]
        output = ["folders.txt"]
        shell = "echo folders >> {gate}.starts; ls -R {{input}} > {{output}}"
        [[rules]]
        name = "large"
        input = ["large.bin", "source.bin"]
        output = ["large.txt"]
        shell = "echo large >> {gate}.starts; wc -c {{input}} > {{output}}"
    """


def test_after_freeing_a_resume_has_nothing_to_do(api, gate, copy_there):
    files = {"given/a.txt": "a"}
    run = api.new_run(reading_folders_and_a_large_file(gate), cluster_id="testbed", files=files, draft=True)
    api.ok("PUT", f"{run}/files?path=source.bin", content=bytes(LARGEST_HASHED + 1))
    api.ok("POST", f"{run}/start")
    assert api.ended(run)["status"] == "completed"
    there = copy_there()
    api.ok("POST", f"{run}/clean")
    assert not there.exists()
    assert (resume(api, run)["status"], sorted(starts(gate))) == ("completed", ["folders", "large", "make"])
    assert "nothing to do" in api.ok("GET", f"{run}/logs")["stdout"]
    assert (there / "made/empty").is_dir() and (there / "made/link").is_symlink()


def test_after_the_clusters_copy_is_deleted_the_terminal_has_nothing_to_do(terminal, gate, copy_there):
    write(PROJECT, "main.oxoflow", reading_folders_and_a_large_file(gate))
    write(PROJECT, "given/a.txt", "a")
    (PROJECT / "source.bin").write_bytes(bytes(LARGEST_HASHED + 1))
    terminal()
    shutil.rmtree(copy_there())
    assert "nothing to do" in terminal()
    here("run", "main.oxoflow")
    assert sorted(starts(gate)) == ["folders", "large", "make"]


def test_leftovers_that_are_removed_here_go_from_the_cluster(terminal, copy_there):
    write(PROJECT, "main.oxoflow", gathering("a", "b"))
    terminal()
    write(PROJECT, "main.oxoflow", gathering("a"))
    here("clean", "main.oxoflow", "--leftovers", "--force")
    terminal()
    assert ((PROJECT / "all.txt").read_text(), (copy_there() / "each/b").exists()) == ("a\n", False)


def test_a_leftover_that_was_never_fetched_is_removed_by_the_command_that_the_run_names(
    terminal, room, copy_there, capsys
):
    def clean(*arguments):
        command = [GRIDFLOW, "clean", "project/main.oxoflow", *arguments]
        return subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    named = ("--leftovers", "--remote", "hpc")
    write(PROJECT, "main.oxoflow", gathering("a", "b").replace("echo b", "seq 200000"))
    for arguments, words in [(named, "never been run on hpc"), (named[1:], "only with --leftovers")]:
        refusal = clean(*arguments)
        assert (refusal.returncode, words in refusal.stdout) == (2, True)
    room(500_000)
    assert run_remote("hpc", "project/main.oxoflow", []) == 1
    assert "gridflow clean" not in capsys.readouterr().err
    write(PROJECT, "main.oxoflow", gathering("a"))
    assert run_remote("hpc", "project/main.oxoflow", []) != 0
    assert f"`gridflow clean project/main.oxoflow {' '.join(named)}`" in capsys.readouterr().err

    leftover = "each/b/name.txt"
    assert leftover in json.loads(clean(*named, "--json", "--force", "--dry-run").stdout)["paths"]
    assert ((PROJECT / leftover).exists(), (copy_there() / leftover).exists()) == (False, True)
    assert f"removed {leftover}" in clean(*named, "--force").stdout
    terminal()
    assert ((PROJECT / "all.txt").read_text(), results(PROJECT)) == ("a\n", results(copy_there()))
    assert not (PROJECT / "each/b").exists()


@pytest.mark.parametrize("cluster_id", ["testbed", None])
def test_the_server_lists_and_removes_leftovers(api, copy_there, cluster_id):
    api.ended(run := api.new_run(gathering("a", "b"), cluster_id=cluster_id))
    api.ok("PUT", f"{run}/files?path=main.oxoflow", content=gathering("a"))
    assert resume(api, run)["status"] == "failed"
    assert "Remove leftovers" in api.get(run.removeprefix("/api")).text
    for method, folders in [("GET", ["a", "b"]), ("DELETE", ["a"])]:
        assert "each/b/name.txt" in api.ok(method, f"{run}/leftovers")["paths"]
        assert [item["name"] for item in api.ok("GET", f"{run}/files?path=each")["items"]] == folders
    assert not (cluster_id and (copy_there() / "each/b").exists())
    assert resume(api, run)["status"] == "completed"
    assert api.get(f"{run}/files?path=all.txt").text == "a\n"
