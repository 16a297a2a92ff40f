"""From a rule file to instances, commands and links."""

import glob
import json
import os
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gridflow.workflow.read.text import Glob, matches
from tests import testbed
from tests.workflow.support import (
    SAMPLES,
    commands,
    invoke,
    only_error,
    planned,
    problems,
    rule,
    samples,
    workflow,
    write,
)

PAIRS = """
[[pairs]]
pair_id = "P1"
tumor = "T1"
normal = "N"
metadata = { site = "lung" }
[[pairs]]
pair_id = "P2"
experiment = "T2"
control = "N"
metadata = { site = "skin" }
"""


def links(*arguments):
    return {name: instance["depends_on"] for name, instance in planned(*arguments).items()}


def test_placeholders_are_filled():
    shell = "x {input} {input.b} {output[0]} {threads} {memory} {log} {params.p} {config.a} {config.list} {group}"
    files = {"input": {"a": "{sample}.a", "b": "{config.a}/b"}, "output": ["o/{sample}"], "log": "l/{sample}.log"}
    workflow(
        '[config]\nroot = "r"\na = "{config.root}/a"\nlist = [1, true]',
        SAMPLES,
        rule("align", shell, params={"p": "-k {sample}"}, resources={"threads": 3, "memory": "2048M"}, **files),
    )
    assert commands()["align_batch_S1"] == "x S1.a r/a/b r/a/b o/S1 3 2048M l/S1.log -k S1 r/a 1 true batch"


@pytest.mark.parametrize(
    "shell",
    [
        "awk '{print $1}' | awk '{print}'",
        "echo ${HOME} ${x:-y} ${a[0]} {1..3} {a..c} {a,b} {} ${memory}",
        "python <<END\nprint(f'{x}', {y})\nEND",
        'python -c "print({x})" # {y}',
        """echo '{"a": {{b}}}' 5%s""",
    ],
)
def test_other_braces_stay(shell):
    workflow(rule("r", shell))
    assert commands() == {"r": shell}
    assert not problems(level="warning")


def test_effective_resources_are_capped_only_on_this_machine(monkeypatch):
    workflow(rule("r", "{effective_threads} {effective_memory_mb}", threads=64, memory="1T"))
    monkeypatch.setenv("GRIDFLOW_CLUSTER_MAX_THREADS", "3")
    monkeypatch.setenv("GRIDFLOW_CLUSTER_MAX_MEMORY", "2G")
    assert commands() == {"r": "3 2048"}
    assert commands("-b", "slurm") == {"r": "64 1048576"}


def test_legacy_resources_beat_the_table_which_beats_the_defaults():
    workflow(
        '[defaults]\nthreads = 8\nmemory = "8G"',
        rule("a", "{threads} {memory}"),
        rule("b", "{threads} {memory}", resources={"threads": 1, "memory": 4096}),
        rule("c", "{threads} {memory}", threads=2, memory="1G", resources={"threads": 4, "memory": "4G"}),
    )
    assert commands() == {"a": "8 8G", "b": "1 4096", "c": "2 1G"}


def test_values_multiply_samples():
    workflow(SAMPLES, '[[values]]\nname = "k"\nvalues = [21, 31]', rule("r", "{values.k}", output=["{k}/{sample}"]))
    assert commands() == {
        "r_k_21_batch_S1": "21",
        "r_k_21_batch_S2": "21",
        "r_k_31_batch_S1": "31",
        "r_k_31_batch_S2": "31",
    }


def test_pairs_share_the_work_on_a_common_control():
    workflow(
        PAIRS,
        rule("control", "a {control}", output=["{normal}.bam"]),
        rule("call", "c {tumor} {site}", input=["{control}.bam"], output=["{pair_id}.vcf"]),
    )
    assert commands() == {"control_P1": "a N", "call_P1": "c T1 lung", "call_P2": "c T2 skin"}
    assert links()["call_P2"] == ["control_P1"]


def test_patterns_find_samples_and_pairs():
    for path in ("raw/b_R1.fq", "raw/a_1_R1.fq", "raw/a_1_R2.fq", "bam/P/T_vs_N.bam"):
        write(path, "")
    header = 'sample_pattern = "raw/{sample}_R1.fq"\npairs_pattern = "bam/{pair_id}/{experiment}_vs_{control}.bam"'
    workflow(rule("s", "{sample}"), rule("p", "{experiment} {control}"), header=header)
    assert commands() == {"s_auto-discovered_a_1": "a_1", "s_auto-discovered_b": "b", "p_P": "T N"}


def test_a_gather_over_samples_takes_only_its_own_sample():
    scatter = {"variable": "chr", "values_from": "config.chrs", "gather": "join"}
    workflow(
        '[config]\nchrs = "1, 2"',
        SAMPLES,
        rule("join", "cat {input}", output=["{sample}.vcf"]),
        rule("call", "x", output=["{sample}.{chr}.part"], scatter=scatter),
    )
    assert commands()["join_batch_S2"] == "cat S2.1.part S2.2.part"
    assert list(commands())[:3] == ["call_batch_S1_1", "call_batch_S1_2", "join_batch_S1"]


def test_expand_inputs_is_a_product_without_fan_out():
    variables = {"sample": "config.samples_list", "end": ["1", "2"], "whole": "a,b"}
    workflow(
        SAMPLES,
        rule(
            "r", "{input}", input=["first"], expand_inputs=[{"pattern": "{sample}{end}{whole}", "variables": variables}]
        ),
    )
    assert commands() == {"r": "first S11a,b S12a,b S21a,b S22a,b"}


def test_chunks_of_different_samples_and_rules_do_not_collide():
    transform = {"split": {"by": "i", "n": "2"}, "map": "m {output}", "combine": {"shell": "c {chunks}"}}
    workflow(
        SAMPLES,
        rule("a", output=["a.t.gz"], transform=transform),
        rule("b", output=["b.t.gz"], transform=transform),
        rule("s", output=["{sample}.t.gz"], transform=transform),
    )
    found = commands()
    assert found["a_combine"] == "c .oxo-flow/chunks/i/0.t.gz .oxo-flow/chunks/i/1.t.gz"
    assert len({command for command in found.values() if command.startswith("m ")}) == 8


def test_links_by_path_glob_folder_and_name():
    workflow(
        SAMPLES,
        rule("make", "x", output=["qc/{sample}.txt"]),
        rule("tree", "x", output=["index/"]),
        rule("path", "x", input=["./qc//S1.txt", os.path.abspath("qc/S2.txt")]),
        rule("glob", "x {input}", input=["qc/*2.txt"]),
        rule("deep", "x", input=["**/S[1].txt"]),
        rule("shallow", "x", input=["*.txt"]),
        rule("folder", "x", input=["qc/"], output=["qc/report.html"]),
        rule("inside", "x", input=["index/part"]),
        rule("named", "x", depends_on=["make"]),
    )
    both = ["make_batch_S1", "make_batch_S2"]
    found = links()
    assert [found[name] for name in ("path", "folder", "named")] == [both] * 3
    assert [found[name] for name in ("glob", "shallow", "inside")] == [both[1:], [], ["tree"]]
    # Any output may be a folder, and hold a match of such a glob.
    assert sorted(found["deep"]) == ["folder", *both, "tree"]


def test_includes_have_namespaces_and_weaker_config():
    write(
        "lib/qc.oxoflow",
        '[config]\na = "lib"\nb = "lib"\nc = "lib"\n'
        + rule("one", "x")
        + rule("two", "{config.a} {config.b} {config.c}", depends_on=["one"]),
    )
    include = '[[include]]\npath = "lib/qc.oxoflow"\nnamespace = "qc"\nparams = { a = "param", b = "param" }'
    workflow('[config]\na = "host"', include, rule("last", "x", depends_on=["qc::two"]))
    assert commands()["qc::two"] == "host param lib"
    assert links() == {"qc::one": [], "qc::two": ["qc::one"], "last": ["qc::two"]}


@pytest.mark.parametrize(("mode", "expected"), [("fill", "file profile 2"), ("override", "profile profile 4")])
def test_a_profile_fills_gaps_unless_it_overrides(mode, expected):
    write("profiles/p.toml", '[config]\na = "profile"\nb = "profile"\n[defaults]\nthreads = 4')
    tables = '[config]\na = "file"\n[defaults]\nthreads = 2'
    workflow(tables, rule("r", "{config.a} {config.b} {threads}"), header=f'profile_mode = "{mode}"')
    assert commands("--profile", "p") == {"r": expected}
    assert commands("--profile", "p", "a=typed")["r"].startswith("typed ")


def test_a_cluster_block_sets_resources_over_the_site(monkeypatch):
    monkeypatch.delenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER")
    write("gridflow.yml", "cluster:\n  queue: site\n  account: site\n")
    write("profiles/p.toml", '[cluster]\nbackend = "slurm"\npartition = "long"\nwalltime = "auto"\npack = "auto"')
    workflow(
        rule("a", "x", memory="auto"),
        rule("b", "x", resources={"time_limit": "90m", "pack": 5, "partition": "gpu", "gpu": 2}),
    )
    found = {name: one["resources"] for name, one in planned("--profile", "p").items()}
    shared = {"threads": 1, "account": "site"}
    assert found["a"] == {**shared, "memory": "auto", "time_limit": "auto", "partition": "long", "pack": "auto"}
    assert found["b"] == {**shared, "time_limit": "1h30m", "partition": "gpu", "pack": 5, "gpu": 2}


@pytest.mark.parametrize(
    ("when", "holds"),
    [
        ("config.yes", True),
        ("config.no || config.empty || config.zero || config.unset", False),
        ('config.mode == "WGS" && config.depth >= 20', True),
        ("config.depth > 100", False),
        ("config.depth < 100.5 && config.depth != 3 && config.depth <= 30", True),
        ("config.yes || config.no && config.no", True),
        ("(config.yes || config.no) && config.no", False),
        ("!config.no && !!config.yes && config.no == false", True),
        ("config.mode == 'a && b'", False),
        ('file_exists("main.oxoflow") && !file_exists("{config.mode}")', True),
    ],
)
def test_when(when, holds):
    workflow(
        '[config]\nyes = true\nno = "false"\nempty = ""\nzero = 0\nmode = "WGS"\ndepth = 30', rule("r", "x", when=when)
    )
    assert bool(planned()) is holds


def test_rules_with_opposite_conditions_may_share_an_output():
    workflow(
        rule("a", "x {config.only_if_fast}", output=["o"], when="config.fast"),
        rule("b", "x", output=["o"], when="!config.fast"),
        rule("c", "x", input=["o"], depends_on=["a"]),
    )
    assert links() == {"b": [], "c": ["b"]}


@pytest.mark.parametrize(
    ("target", "expected"),
    [("b", 4), ("b_batch_S2", 2), ("b_b", 4), ("S1.b", 2), ("bb", 1)],
)
def test_a_target_brings_what_it_needs(target, expected):
    workflow(
        SAMPLES,
        rule("a", "x", output=["{sample}.a"]),
        rule("b", "x", input=["{sample}.a"], output=["{sample}.b"]),
        rule("bb", "x"),
    )
    assert len(planned("-t", target)) == expected


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("c,a", "a,c"),
        ("first:2", "a,b"),
        ("ready", "b,c"),
        ("ready,a,b", "b"),
        ("@more.csv", "d"),
        ("+@more.csv", "a,b,c,d"),
    ],
)
def test_choosing_samples(choice, expected):
    write("more.csv", "name,samples\ng,d\n")
    for name in "bcd":
        write(f"{name}.fq", "")
    workflow(samples(*"abc"), rule("r", "x", input=["{sample}.fq"]), rule("all", "{config.samples_list}"))
    found = commands("--samples", choice)
    assert found.pop("all") == expected
    assert list(found) == [f"r_g_{name}" for name in expected.split(",")]


def test_samples_can_be_declared_on_the_command_line():
    workflow(rule("r", "x", output=["{sample}"]))
    assert list(planned("--samples", "a,b")) == ["r_samples_a", "r_samples_b"]


def test_a_rule_that_lists_every_sample_waits_for_a_full_run():
    workflow(SAMPLES, rule("r", "x", output=["{sample}.o"]), rule("all", "x", input=["S1.o", "S2.o"]))
    report = json.loads(invoke("dry-run", "--json", "--samples", "S1").stdout)
    assert [one["name"] for one in report["skipped"]] == ["all"]
    assert not report["problems"]


@pytest.mark.parametrize("name", ["a b", "a;b", "$(x)", "a*", "it's", "`x`", "a>b", "#a"])
@pytest.mark.parametrize("shell", ["echo {sample}", "cat {output}", "echo {params.p}", "echo {config.samples_list}"])
def test_a_name_with_shell_syntax_needs_q(name, shell):
    workflow(samples(name), rule("r", shell, output=["{sample}.txt"], params={"p": "{sample}"}))
    assert ":q}" in only_error()


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("a é'\"$`\\*?[]{};&|<>()!#~%", min_size=1, max_size=8).filter(lambda name: name == name.strip()))
def test_q_keeps_any_name_as_text(name):
    shell = "printf '%s\\n' {sample:q} {output:q} {params.p:q} \"$V\""
    workflow(
        samples(name), rule("r", shell, output=["{sample}.o"], params={"p": "<{sample}>"}, envvars={"V": "{sample}"})
    )
    (command,) = commands().values()
    printed = subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == [name, f"{name}.o", f"<{name}>", name]


def test_q_leaves_the_wildcards_of_a_glob_active():
    for path in ("a *b/1.fq", "a *b/2.fq", "a xb/3.fq"):
        write(path, "")
    workflow(samples("a *b"), rule("r", "printf '%s\\n' {input:q}", input=["{sample}/*.fq"]))
    assert subprocess.check_output(["bash", "-c", *commands().values()], text=True) == "a *b/1.fq\na *b/2.fq\n"
    assert not problems(level="warning")


@pytest.mark.parametrize(
    ("name", "output"),
    [("../x", "out/{sample}.txt"), ("..", "out/{sample}/a"), ("/etc/x", "{sample}.txt"), (".", "out/{sample}")],
)
def test_a_sample_cannot_lead_an_output_out_of_its_folder(name, output):
    workflow(samples(name), rule("r", "touch {output:q}", output=[output]))
    assert "out of its folder" in only_error()


def test_a_long_plan_is_one_json_object():
    workflow(samples(*map(str, range(101))), rule("r", "{sample}"))
    assert list(commands().values()) == [str(number) for number in range(101)]


def test_outputs_that_are_globs_link_in_a_large_plan():
    names = [f"s{number}" for number in range(5000)]
    workflow(
        samples(*names),
        rule("a", "x", output=["./qc/{sample}_*.html"]),
        rule("b", "x", input=["qc/{sample}_1.html"]),
    )
    found = links()
    assert all(found[f"b_g_{name}"] == [f"a_g_{name}"] for name in names)


def test_a_dry_run_names_only_the_first_of_a_whole_rule():
    workflow(samples(*"abcdefghijkl"), rule("a", "{sample}"), rule("b", "x", depends_on=["a"]))
    assert "a_g_i, a_g_j and 2 more\n" in invoke("dry-run").stdout
    assert len(links()["b"]) == 12


@pytest.mark.parametrize(
    "pattern", ["d/a*", "d/a_?", "d/a[1_]*", "d/*", "d/.a*", "d/a**", "*/a*", "d/a*/", "e/a*", "d*"]
)
def test_a_glob_finds_what_the_standard_library_does(pattern):
    for name in ("a", "a1", "a_1", "a_12", "ab/c", ".a", "b"):
        write(f"d/{name}", "")
    path = Glob(pattern)
    path.pattern = pattern
    assert matches(path, os.getcwd()) == sorted(glob.glob(pattern, recursive=True))


def test_a_glob_for_each_sample_does_not_list_the_folder_for_each(mocker):
    names = [f"s{number}" for number in range(50)]
    for name in names:
        write(f"raw/{name}_1.fq", "")
    workflow(samples(*names), rule("r", "x", input=["raw/{sample}_*.fq"]))
    spies = mocker.spy(os, "listdir"), mocker.spy(os, "scandir")
    assert not problems(level="warning")
    assert sum(str(call.args[0]).endswith("raw") for spy in spies for call in spy.call_args_list) == 1


def test_graphs():
    workflow(SAMPLES, rule('a "1"', "x", output=["{sample}"]), rule("b", "x", depends_on=['a "1"']))
    assert invoke("graph", "-f", "mermaid").stdout == 'flowchart TD\n  n0["a #34;1#34; (2)"]\n  n1["b"]\n  n0 --> n1\n'
    assert len(json.loads(invoke("graph", "--instances", "--json").stdout)["edges"]) == 2
    if not shutil.which("dot"):
        testbed.missing("graphviz is not installed")
    drawn = json.loads(subprocess.check_output(["dot", "-Tjson"], input=invoke("graph").stdout, text=True))
    assert [node["name"] for node in drawn["objects"]] == ['a "1"', "b"]
    assert len(drawn["edges"]) == 1
