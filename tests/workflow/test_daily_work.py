"""`--force`, `--touch`, `strict`, settings from other places, limits on what runs at once, and failures."""

import os
import subprocess
from pathlib import Path

import pytest

from gridflow.model.settings import Settings
from gridflow.store.folder import StateFolder
from gridflow.store.records import read_records
from tests.workflow.support import (
    commands,
    counted,
    gridflow,
    invoke,
    only_error,
    planned,
    problems,
    ran,
    rule,
    samples,
    status,
    words,
    workflow,
    write,
)


def chain(command="cat {input} > {output}", *names, **keys):
    workflow(
        samples(*(names or "AB")),
        counted("a", "echo {sample} > {output}", mark="a{sample}", output=["a/{sample}"], **keys),
        counted("b", command, mark="b{sample}", input=["a/{sample}"], output=["b/{sample}"]),
        counted("c", "cat {input} > {output}", mark="c{sample}", input=["b/{sample}"], output=["c/{sample}"]),
    )


@pytest.mark.parametrize(("name", "expected"), [("b", "bA bB cA cB"), ("b_g_B", "bB cB"), ("b/A", "bA cA")])
def test_force_runs_it_and_what_follows(name, expected):
    chain("od -An -N8 -tx8 /dev/urandom > {output}")
    gridflow("run")
    ran()
    gridflow("run", "--force", name)
    assert sorted(ran()) == expected.split()
    assert "nothing to do" in gridflow("resume").stdout
    assert "did you mean" in gridflow("run", "--force", "bb", status=2).stderr


def test_a_forced_instance_that_never_got_its_turn_is_still_due():
    workflow(rule("a", "test ! -e stop"), counted("b", "true", depends_on=["a"]))
    gridflow("run")
    write("stop", "")
    gridflow("run", "--force", "a", "--force", "b", status=1)
    assert planned("-t", "b")["b"]["reason"] == "it has not run yet"


@pytest.mark.parametrize("keys", [{}, {"temporary": True}])
def test_touch_accepts_what_is_there_and_starts_nothing(keys):
    chain(**keys)
    gridflow("run")
    ran()
    chain("cat {input} > {output} # the same", "A", "B", "C", **keys)
    os.remove("c/B")
    assert "still to run" in gridflow("run", "--touch").stderr
    assert (ran(), status()["state"]) == ([], "incomplete")
    assert "--touch" in invoke("provenance", "b/A").stdout
    gridflow("run")
    assert sorted(ran()) == ["aC", "bC", "cB", "cC"]
    assert "kept" not in gridflow("run", "--force", "b").stderr


def test_touch_takes_over_the_results_of_another_tool():
    chain(temporary=True)
    for path in ("c/A", "b/A"):
        write(path, "theirs")
    gridflow("run", "--touch")
    gridflow("run")
    assert (sorted(ran()), words("c/A")) == (["aB", "bB", "cB"], ["theirs"])
    gridflow("run", "--force", "b_g_A")
    assert (ran(), words("c/A")) == (["aA", "bA", "cA"], ["A"])


@pytest.mark.parametrize("command", ["seq 1000000 | head -1 > {output}", "echo 1$UNSET > {output}"])
@pytest.mark.parametrize("place", ["rule", "defaults", "flag"])
def test_strict(command, place):
    workflow(rule("a", command, output=["o"]))
    assert "strict = false" in gridflow("run", status=1).stderr
    defaults = "[defaults]\nstrict = false" if place == "defaults" else ""
    keys, flags = {"strict": False} if place == "rule" else {}, ["--no-strict"] * (place == "flag")
    workflow(
        defaults, rule("a", command, output=["o"], **keys), rule("b", "false; touch never", required=False, **keys)
    )
    gridflow("run", *flags)
    assert (words("o"), Path("never").exists()) == (["1"], False)
    workflow(defaults, rule("a", command, output=["o"], strict=True))
    gridflow("run", *flags, status=1)


def test_a_profile_replaces_the_resources_of_one_rule():
    resources = (
        '[resources.a]\nthreads = 3\ngpu = 1\naccount = "lab"\nextra_args = ["--qos=long"]\n[resources.z]\ngpu = 1'
    )
    write("profiles/p.toml", f'[cluster]\nbackend = "slurm"\naccount = "all"\nextra_args = ["--nice=1"]\n{resources}')
    workflow(
        rule("a", "t {threads}", threads=8, memory="2G", resources={"gpu_spec": {"count": 4, "model": "x"}}),
        rule("b", "ls"),
    )
    assert commands("--profile", "p")["a"] == "t 3"
    assert [one["key"] for one in problems("--profile", "p", level="warning")] == ["resources.z"]
    invoke("cluster", "submit", "--profile", "p", "-b", "slurm")
    a, b = (Path(f"cluster_scripts/{name}.sh").read_text() for name in "ab")
    assert all(text in a for text in ("--account=lab", "--qos=long", "--nice=1", "gpu:x:1", "--mem=2G"))
    assert ("--account=all" in b, "--qos" in b) == (True, False)


def test_extends_passes_on_settings():
    workflow(
        samples("A"),
        rule("top", threads=8, memory="32G", params={"x": 1, "y": 1}, log="logs/{sample}", retries=2),
        rule("middle", extends="top", params={"y": 2}, resources={"time_limit": "1h"}),
        rule(
            "a", "{sample} {threads} {memory} {params.x} {params.y} {log}", extends="middle", resources={"threads": 16}
        ),
    )
    assert (commands()["a_g_A"], planned()["a_g_A"]["resources"]["time_limit"]) == ("A 16 32G 1 2 logs/A", "1h")
    assert not problems(level="warning")
    workflow(rule("a", "ls", extends="a"))
    assert "loop" in only_error()


@pytest.mark.parametrize(
    ("tables", "keys", "most"),
    [
        ("[resource_groups]\ndb = { max = 3 }", {"resources": {"groups": {"db": 2}}}, 1),
        ("[resource_budget]\nmax_jobs = 2", {}, 2),
        ("[resource_budget]\nmax_threads = 5", {"threads": 2}, 2),
        ('[resource_budget]\nmax_memory = "100M"', {"memory": "200M"}, 1),
    ],
)
def test_no_more_run_at_once_than_their_pool_holds(tables, keys, most):
    command = "touch in/{sample}; sleep 0.1; ls in | wc -l >> counts; rm in/{sample}"
    os.mkdir("in")
    workflow(tables, samples(*"ABC"), rule("a", command, **keys), rule("b", command.replace("/{", "/b{"), **keys))
    gridflow("run", *["--max-threads", "16"] * ("threads" not in keys))
    assert len(words("counts")) == 6
    assert max(map(int, words("counts"))) <= most


def test_a_sequential_group_runs_in_its_order():
    group = '[[execution_group]]\nname = "g"\nmode = "sequential"\nrules = ["c", "off", "a", "b"]'
    workflow(group, *(counted(name, "true") for name in "abc"), counted("off", "true", when="false"))
    gridflow("run")
    assert ran() == ["c", "a", "b"]


def test_failures_are_grouped_by_cause():
    command = "case {sample} in D) echo 'no licence' >&2; exit 3;; *) cat {sample}.fq 2> {log};; esac"
    workflow(samples("A", "B1", "C", "D"), rule("a", command, log="{sample}.log"))
    summary = gridflow("run", "-k", status=1).stderr.partition("4 failures, by cause:\n")[2].splitlines()
    assert summary[0].startswith("  3 x exit status 1: cat: *.fq: ")
    assert sorted(summary[1].strip().split(", ")) == ["a_g_A", "a_g_B1", "a_g_C"]
    assert summary[2:4] == ["  1 x exit status 3: no licence", "    a_g_D"]


def test_auto_follows_the_size_of_a_samples_own_inputs():
    def run(*names):
        hold = "python3 -c 'import sys; data = open(sys.argv[1], \"rb\").read() * 500' {input[0]}"
        workflow(samples(*names), rule("a", hold, input=["{sample}", "genome"], output=[], memory="auto"))
        gridflow("run")

    for name, size in {"pilot": 60_000, "large": 600_000, "small": 50_000, "genome": 5_000_000}.items():
        write(name, bytes(size))
    run("pilot")
    run("pilot", "large")
    run("pilot", "large", "small")
    records = {record.label: record for record in read_records(StateFolder(".", Settings()))}
    assert records["a_g_large"].resources.memory * 2**20 > records["a_g_large"].usage.max_rss > 300e6
    assert records["a_g_small"].resources.memory < 300


@pytest.fixture
def repository(tmp_path, monkeypatch):
    def git(*arguments):
        words = ["git", "-C", "modules", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
        return subprocess.run(words, check=True, capture_output=True, text=True).stdout.strip()

    monkeypatch.setenv("OXO_FLOW_MODULE_CACHE", str(tmp_path / "cache"))
    write("modules/rules/qc.oxoflow", rule("qc", script="scripts/qc.sh {output}", output=["qc.txt"]))
    for version in ("one", "two"):
        write("modules/scripts/qc.sh", f'echo {version} > "$1"')
        git("init", "-b", "main")
        git("add", ".")
        git("commit", "-m", version)
        git("tag", version)
    git("branch", "old", "one")
    return {"first": git("rev-parse", "one"), "url": Path("modules").absolute().as_uri()}


def test_an_include_from_a_repository(repository):
    def include(ref, path="rules/qc.oxoflow"):
        workflow(f'[[include]]\nrepo = "{repository["url"]}"\nref = "{ref}"\npath = "{path}"', counted("other", "true"))

    for ref, expected in {"one": "one", "main": "two", "old": "one", "two": "two", repository["first"]: "one"}.items():
        include(ref)
        gridflow("run", "--module", "qc")
        assert (words("qc.txt"), ran()) == ([expected], [])
    assert repository["first"] in invoke("provenance", "qc.txt").stdout
    for arguments, message in {
        ("three",): "no such tag",
        ("--help",): "is no tag",
        ("one", "../x"): "leads out",
    }.items():
        include(*arguments)
        assert message in only_error()
    os.rename("modules", "offline")
    include("two")
    assert not problems()


def test_the_contract_of_an_include():
    write("qc.oxoflow", rule("qc", "ls", input=["raw/{sample}"], output=["qc/{sample}.html", "qc/{sample}.tmp"]))
    include = '[[include]]\npath = "qc.oxoflow"\ninputs = ["raw/{sample}"]\noutputs = ["qc/{sample}.html"]'
    get = rule("get", "ls", output=["raw/{sample}"])
    workflow(samples("A"), include, get, rule("use", "ls", input=["qc/{sample}.html"]))
    assert not problems(level="warning")
    workflow(samples("A"), include, get, rule("use", "ls", input=["qc/{sample}.tmp"]))
    assert "not among the outputs" in problems(level="warning")[0]["message"]


def test_two_includes_cannot_each_have_their_value():
    write("inner.oxoflow", "[config]\nk = 0\n" + rule("i", "{config.k}"))
    write("m.oxoflow", '[[include]]\npath = "inner.oxoflow"\n[config]\nk = 1')
    first, second = (f'[[include]]\npath = "m.oxoflow"\nnamespace = "n{k}"\nparams = {{ k = {k} }}' for k in (2, 3))
    workflow(first)
    assert not problems(level="warning")
    workflow(first, second)
    assert "an earlier include sets it too" in problems(level="warning")[0]["message"]
    workflow("[config]\nk = 4", first, second)
    assert not problems(level="warning")


def test_toml_1_1():
    write(
        "main.oxoflow",
        '[workflow]\nname = "t"\n[[rules]]\nname = "a"\nshell = "\\x41 {output}"\noutput = {\n  a = "a",\n}',
    )
    assert commands() == {"a": "A a"}
