"""Every key of oxo-flow's reference has an effect on the plan, or is named in a warning or an error."""

import copy
from pathlib import Path

import pytest

from gridflow.workflow.plan.planner import make_plan
from gridflow.workflow.read import schema
from gridflow.workflow.read.options import Options
from gridflow.workflow.read.problems import Problems
from gridflow.workflow.run.survey import source_test
from tests.workflow.support import commands, only_error, problems, rule, samples, toml, workflow, write

EFFECT, WARNING, ERROR, NOTHING = "effect", "warning", "error", "nothing to miss"

BASE = {
    "workflow": {"name": "test"},
    "config": {"x": {"default": "1"}, "list": ["p", "q"]},
    "rules": [{"name": "a", "output": ["a.txt"], "shell": "echo {config.x} > {output}"}, {"name": "b", "shell": "ls"}],
}
FILES = {
    "profiles/p.toml": '[cluster]\nbackend = "slurm"\n[config]\nx = "2"',
    "part.oxoflow": rule("c", "ls"),
    "uses.oxoflow": rule("c", "echo {config.y}") + '[config]\ny = "own"',
    "other.oxoflow": rule("d", "ls"),
    "groups.csv": "sample\nS9\n",
    "pairs.csv": "pair_id,experiment\nP9,T9\n",
    **dict.fromkeys(("raw/S1_rep1_R1.fq", "bam/P1/T_vs_N.bam", "s.py", "s.py3", "s.m", "e.yaml", "pixi.toml"), ""),
}

BY_SAMPLE = {"rules.1.shell": "echo {sample} {group}", "sample_groups": [{"name": "g", "samples": ["S1"]}]}
BY_PAIR = {
    "rules.1.shell": "echo {pair_id} {experiment} {control} {experiment_type}",
    "pairs": [{"pair_id": "P", "experiment": "T"}],
}
BY_VALUE = {"rules.1.shell": "echo {v} {w}", "values": [{"name": "v", "values": [1]}]}
INCLUDE = {"include": [{"path": "part.oxoflow"}]}
SCATTER = {"rules.1.scatter": {"variable": "v", "values_from": "config.list"}, "rules.1.output": ["{v}.txt"]}
MAP = {"rules.0.shell": None, "rules.0.transform": {"split": {"by": "v", "glob": "*.csv"}, "map": "ls > {output}"}}
COMBINE = {**MAP, "rules.0.transform.combine": {"aggregate": True}}
LISTED = {"rules.1.expand_inputs": [{"pattern": "{v}.csv", "variables": {"v": ["pairs"]}}]}
GPU = {"rules.0.resources.gpu_spec.count": 1}
PROFILE = {"--profile": "p"}
CONDA = {"rules.1.environment.conda": "e.yaml"}
REFERENCE = {"references": [{"name": "n", "output": "o", "build": "ls {output}"}]}
SCRIPT = {"rules.1.script": "s.m"}

# The key, a value, what becomes of it, and what else the file needs.
KEYS = [
    ("workflow.name", "other", EFFECT),
    *((f"rules.0.resources.{key}", 2, EFFECT) for key in ("tasks", "nodes", "continuations")),
    ("rules.0.resources.warn_before", "2m", EFFECT, {"rules.0.resources.time_limit": "1h"}),
    *((f"workflow.{key}", "text", NOTHING) for key in ("version", "description", "author", "genome_build")),
    ("workflow.min_version", "0.9", NOTHING),
    ("workflow.min_version", "0.15.0", WARNING),
    ("workflow.format_version", "1.0", NOTHING),
    ("workflow.format_version", "2.0", WARNING),
    ("workflow.interpreter_map", {'".m"': "octave"}, EFFECT, SCRIPT),
    ("workflow.interpreter_map", {"m": "octave"}, WARNING, SCRIPT),
    ("workflow.profile_mode", "override", EFFECT, PROFILE),
    ("workflow.sample_groups_file", "groups.csv", EFFECT, BY_SAMPLE),
    ("workflow.sample_pattern", "{sample}.csv", EFFECT, BY_SAMPLE),
    ("workflow.sample_pattern", "raw/S{sample}_rep{replicate}_R1.fq", EFFECT, BY_SAMPLE),
    ("workflow.pairs_file", "pairs.csv", EFFECT, BY_PAIR),
    ("workflow.pairs_pattern", "bam/{pair_id}/{experiment}_vs_{control}.bam", EFFECT, BY_PAIR),
    ("config.x.default", "2", EFFECT),
    ("config.x.help", "text", NOTHING),
    ("config.x.sensitive", True, EFFECT),
    ("config.x.choices", ["2"], ERROR),
    ("config.x.range", "2..3", ERROR),
    ("config.x.must_exist", True, ERROR),
    ("config.x.type", "int", ERROR, {"config.x.default": "one"}),
    ("config.y.required", True, ERROR),
    ("config.y.type", "int", ERROR, {"y=": "one"}),
    ("config.y.range", "2..3", ERROR, {"y=": "1"}),
    ("config.y.must_exist", True, ERROR, {"y=": "absent"}),
    ("config.y.sensitive", True, EFFECT, {"y=": "value", "rules.1.shell": "echo {config.y}"}),
    ("config.y.sensitive", True, WARNING, {"config.y.password": "value"}),
    ("config.reference_dir", "refs", WARNING),
    ("config.samples_list", "S2", EFFECT, {**BY_SAMPLE, "rules.1.shell": "echo {config.samples_list}"}),
    ("config.samples_list", "S1", NOTHING, BY_SAMPLE),
    ("config.samples_g", ["S2"], WARNING, BY_SAMPLE),
    ("config.pairs_list", "Q", WARNING, BY_PAIR),
    ("defaults.threads", 2, EFFECT),
    ("defaults.memory", "2G", EFFECT),
    ("defaults.time_limit", "2h", EFFECT),
    ("defaults.pack", 2, EFFECT),
    ("defaults.environment", {"conda": "e.yaml"}, EFFECT),
    ("defaults.strict", False, EFFECT),
    ("defaults.shell_prelude", "umask 2", EFFECT),
    ("report.template", "report.html", WARNING),
    ("report.format", ["html"], WARNING),
    ("report.sections", ["commands"], WARNING),
    ("citation", {"doi": "10.1/x", "url": "u", "authors": ["A"], "title": "T"}, NOTHING),
    ("reference_db", [{"name": "n", "version": "1", "source": "s", "checksum": "c", "accessed_date": "d"}], WARNING),
    ("ai.enabled", True, WARNING),
    ("cluster.backend", "slurm", WARNING),
    ("cluster.backend", "sge", EFFECT, {**PROFILE, "profiles/p.toml": "", "cluster.backend": "slurm"}),
    *((f"cluster.{key}", "name", EFFECT, PROFILE) for key in ("partition", "account")),
    *((f"cluster.{key}", "2h", EFFECT, PROFILE) for key in ("walltime", "poll_interval")),
    *((f"cluster.{key}", 7, EFFECT, PROFILE) for key in ("max_submitted", "max_array_size")),
    ("cluster.extra_args", ["--nice=1"], EFFECT, PROFILE),
    ("env_groups.e.conda", "other", EFFECT, {"env_groups.e.conda": "one", "rules.0.env_group": "e"}),
    ("references", [{"name": "n", "output": "o", "build": "bwa_index"}], ERROR),
    *((f"references.0.{key}", "pairs.csv", EFFECT, REFERENCE) for key in ("name", "source", "output", "build")),
    ("reference_dir", "refs", EFFECT),
    ("plugins.rules", ["p"], ERROR),
    ("execution_group.0.mode", "sequential", EFFECT, {"execution_group": [{"name": "n", "rules": ["a", "b"]}]}),
    ("execution_group", [{"name": "n", "rules": ["z"]}], ERROR),
    *((f"resource_budget.{key}", 2, EFFECT) for key in ("max_jobs", "max_threads", "max_memory")),
    ("resource_groups.db.max", 1, EFFECT),
    ("resource_groups.db.wait", "fail", WARNING, {"resource_groups.db.max": 1}),
    ("wildcard_constraints.sample", "S.", WARNING),
    ("wildcard_constraints.sample", "T.", EFFECT, BY_SAMPLE),
    ("include.0.path", "other.oxoflow", EFFECT, INCLUDE),
    ("include.0.namespace", "n", EFFECT, INCLUDE),
    ("include.0.params", {"y": 2}, EFFECT, {"include": [{"path": "uses.oxoflow"}]}),
    ("include.0.name", "n", NOTHING, INCLUDE),
    *((f"include.0.{key}", ["z.txt"], WARNING, INCLUDE) for key in ("inputs", "outputs")),
    *((f"include.0.{key}", "text", ERROR, INCLUDE) for key in ("repo", "ref")),
    ("sample_groups.0.name", "h", EFFECT, BY_SAMPLE),
    ("sample_groups.0.samples", ["S2"], EFFECT, BY_SAMPLE),
    ("sample_groups.0.metadata", {"m": 1}, EFFECT, {**BY_SAMPLE, "rules.1.shell": "echo {sample} {m}"}),
    *((f"pairs.0.{key}", "X", EFFECT, BY_PAIR) for key in ("pair_id", "experiment", "control", "experiment_type")),
    *((f"pairs.0.{key}", "X", EFFECT, BY_PAIR) for key in ("normal", "tumor_type")),
    ("pairs.0.tumor", "X", EFFECT, {**BY_PAIR, "pairs": [{"pair_id": "P", "tumor": "T"}]}),
    ("pairs.0.metadata", {"m": 1}, EFFECT, {**BY_PAIR, "rules.1.shell": "echo {pair_id} {m}"}),
    ("values.0.name", "w", EFFECT, BY_VALUE),
    ("values.0.values", [2], EFFECT, BY_VALUE),
    *((f"rules.1.{key}", "s.py", EFFECT) for key in ("name", "shell", "script", "pre_exec", "log")),
    *((f"rules.1.{key}", "ls", EFFECT) for key in ("on_success", "on_failure")),
    *((f"rules.1.{key}", "ls", WARNING, {"rules.1.shell": None}) for key in ("on_success", "on_failure", "log")),
    ("rules.1.input", ["a.txt"], EFFECT),
    ("rules.1.output", {"named": "b.txt"}, EFFECT),
    *((f"rules.1.{key}", {"named": "b.txt"}, EFFECT) for key in ("named_input", "named_output")),
    ("rules.0.named_output", {"named": "b.txt"}, WARNING),
    ("rules.1.interpreter", "octave", EFFECT, SCRIPT),
    ("rules.1.interpreter", "octave", WARNING),
    ("rules.1.params", {"p": 2}, EFFECT, {"rules.1.params": {"p": 1}, "rules.1.shell": "echo {params.p}"}),
    ("rules.1.envvars", {"V": "1"}, EFFECT),
    ("rules.1.when", "config.x == 2", EFFECT),
    ("rules.1.depends_on", ["a"], EFFECT),
    *((f"rules.1.{key}", 2, EFFECT) for key in ("threads", "retries", "priority")),
    ("rules.1.memory", "2G", EFFECT),
    ("rules.1.retry_delay", "7s", EFFECT),
    ("rules.1.target", True, EFFECT),
    ("rules.1.optional", True, EFFECT),
    ("rules.1.required", False, EFFECT),
    ("rules.1.localrule", True, EFFECT, PROFILE),
    ("rules.1.description", "text", NOTHING),
    ("rules.1.tags", ["qc"], NOTHING),
    ("rules.1.rule_metadata", {"assay": "WGS"}, NOTHING),
    ("rules.1.group", "g", WARNING),
    ("rules.1.format_hint", ["bam"], WARNING),
    ("rules.1.resource_hint.input_size", "medium", WARNING),
    ("rules.1.resource_hint.memory_scale", 2.0, WARNING),
    ("rules.1.resource_hint.runtime", "slow", WARNING),
    ("rules.1.resource_hint.io_bound", False, WARNING),
    *((f"rules.1.{key}", "a", WARNING) for key in ("input_function", "cache_key", "pipe")),
    ("rules.1.extends", "a", EFFECT, {"rules.0.threads": 2}),
    ("rules.1.shadow", "full", EFFECT),
    ("rules.1.benchmark", "b.tsv", EFFECT),
    *((f"rules.1.{key}", True, EFFECT) for key in ("scratch", "temporary")),
    *((f"rules.1.{key}", ["b.txt"], EFFECT) for key in ("temp_output", "protected_output")),
    ("rules.1.ancient", ["a.txt"], EFFECT, {"rules.1.input": ["a.txt"]}),
    ("rules.1.checksum", "md5", EFFECT),
    ("rules.1.strict", False, EFFECT),
    ("rules.1.checkpoint", True, ERROR),
    ("rules.1.checkpoint_manifest", "m.toml", WARNING),
    ("rules.1.temporary", False, NOTHING),
    ("rules.1.ancient", [], NOTHING),
    ("rules.1.shadow", "", NOTHING),
    *((f"rules.1.environment.{key}", "e.yaml", EFFECT) for key in ("conda", "mamba", "singularity")),
    ("rules.1.environment.pixi", "pixi.toml", EFFECT),
    ("rules.1.environment.docker", "debian:12", EFFECT),
    ("rules.1.environment.venv", "needs.txt", EFFECT, {"needs.txt": ""}),
    ("rules.1.environment.modules", ["gcc"], EFFECT),
    *((f"rules.1.environment.{key}", "p", EFFECT, CONDA) for key in ("conda_prefix", "mamba_prefix")),
    ("rules.1.environment.venv_requirements", "needs.txt", EFFECT, {"needs.txt": "", "rules.1.environment.venv": "v"}),
    ("rules.1.env_group", "e", EFFECT, {"env_groups.e.conda": "one"}),
    ("rules.1.env_group", "e", WARNING, {"env_groups.e.conda": "one", "rules.1.environment.conda": "two"}),
    ("rules.1.env_group", "absent", ERROR),
    *((f"rules.1.resources.{key}", 2, EFFECT) for key in ("threads", "gpu", "pack")),
    ("rules.1.resources.memory", "2G", EFFECT),
    ("rules.1.resources.time_limit", "2h", EFFECT),
    ("rules.1.resources.partition", "long", EFFECT),
    ("rules.1.resources.disk", "900000T", WARNING),
    ("rules.1.resources.disk", "900000T", WARNING, PROFILE),
    ("rules.1.resources.groups", {"db": 1}, ERROR),
    ("rules.1.resources.groups", {"db": 1}, EFFECT, {"resource_groups.db.max": 1}),
    ("rules.1.resources.account", "lab", EFFECT),
    ("rules.1.resources.extra_args", ["--nice=1"], EFFECT),
    *((f"rules.0.resources.gpu_spec.{key}", 2, EFFECT, GPU) for key in ("count", "memory_gb")),
    ("rules.0.resources.gpu_spec.model", "a100", EFFECT, GPU),
    ("rules.0.resources.gpu_spec.compute_capability", "8.0", WARNING, GPU),
    ("rules.1.scatter.variable", "w", ERROR, SCATTER),
    ("rules.1.scatter.values", [1], WARNING, SCATTER),
    ("rules.1.scatter.values_from", "config.x", EFFECT, SCATTER),
    ("rules.1.scatter.gather", "a", EFFECT, SCATTER),
    ("rules.1.expand_inputs.0.pattern", "{v}.tsv", EFFECT, {**LISTED, "pairs.tsv": ""}),
    ("rules.1.expand_inputs.0.variables", {"v": "groups"}, EFFECT, LISTED),
    ("rules.0.transform.map", "pwd > {output}", EFFECT, MAP),
    ("rules.0.transform.split.by", "w", EFFECT, MAP),
    ("rules.0.transform.split.glob", "p*.csv", EFFECT, MAP),
    ("rules.0.transform.split", {"by": "v", "values": [1]}, EFFECT, MAP),
    ("rules.0.transform.split", {"by": "v", "values_from": "config.list"}, EFFECT, MAP),
    ("rules.0.transform.split", {"by": "v", "n": "3"}, EFFECT, MAP),
    ("rules.0.transform.split.n", 3, WARNING, MAP),
    ("rules.0.transform.cleanup", True, EFFECT, COMBINE),
    ("rules.0.transform.cleanup", True, WARNING, MAP),
    ("rules.0.transform.combine.aggregate", True, EFFECT, MAP),
    ("rules.0.transform.combine.shell", "cat {chunks} > {output}", EFFECT, MAP),
    ("rules.0.transform.combine.shell", "cat {chunks} > {output}", WARNING, COMBINE),
    ("rules.0.transform.combine.method", "json_merge", EFFECT, COMBINE),
    ("rules.0.transform.combine.header", "h", EFFECT, COMBINE),
    ("rules.0.transform.combine.header", "h", WARNING, {**COMBINE, "rules.0.transform.combine.method": "json_merge"}),
]


def outcome(changes):
    """All that a run would go by, and the problems. A change is to a key, a file, `--profile` or `KEY=`."""
    document, files, overrides = copy.deepcopy(BASE), dict(FILES), {}
    for path, value in changes.items():
        if path.endswith("="):
            overrides[path[:-1]] = value
        elif path.endswith((".toml", ".txt", ".tsv")):
            files[path] = value
        elif path != "--profile":
            *parents, key = path.split(".")
            table = document
            for parent in parents:
                table = table[int(parent)] if parent.isdigit() else table.setdefault(parent, {})
            table.pop(key) if value is None else table.update({key: copy.deepcopy(value)})
    files["main.oxoflow"] = "".join(f"{key} = {toml(value)}\n" for key, value in document.items())
    for path, text in files.items():
        write(path, text)
    found = Problems()
    plan = make_plan(Options("main.oxoflow", profile=changes.get("--profile"), overrides=overrides), found, source_test)
    return plan and (plan.name, plan.pools, [facts(instance) for instance in plan.instances]), found.all()


def facts(instance):
    step = instance.step
    hooks = {key: instance.command(pieces) for key, pieces in step.hooks.items()}
    flags = (step.rule.optional, step.rule.required, step.is_temporary, step.makes_chunks, step.rule.checksum)
    return instance.task(), instance.depends_on(), instance.log, hooks, flags, instance.marks, step.shares


@pytest.mark.parametrize("row", KEYS, ids=lambda row: f"{row[0]}-{row[2]}")
def test_a_key_is_never_passed_over_in_silence(row, monkeypatch):
    monkeypatch.delenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER", raising=False)
    key, value, expected, context = (*row, {})[:4]
    before, known = outcome(context)
    after, found = outcome({**context, key: value})
    assert before is not None, known
    new = [problem for problem in found if problem not in known]
    if expected in (EFFECT, NOTHING):
        assert after is not None, found
        assert (after != before) == (expected == EFFECT)
        assert not [problem for problem in new if expected == NOTHING or "ignored" in problem.message]
    else:
        assert {problem.level for problem in new} == {expected}
        assert not any("unknown key" in problem.message for problem in new)


def test_the_table_has_every_key_that_is_known():
    tested = {part for row in KEYS for part in row[0].split(".")}
    tables = [*schema.Table.__subclasses__(), schema.Document]
    known = {key for one in tables for key in (*one.model_fields, *one.descriptive, *one.ignored, *one.unsupported)}
    assert known - tested == set()


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('[workflow]\nname = "part"\nsample_pattern = "raw/{sample}.fq"', "workflow.sample_pattern"),
        ('[workflow]\ninterpreter_map = { ".m" = "octave" }', "workflow.interpreter_map"),
        ('[workflow]\nmin_version = "9.0"', "workflow.min_version"),
        ('[cluster]\nbackend = "slurm"', "cluster"),
        ('[env_groups.e]\nconda = "two"', "env_groups.e"),
    ],
)
def test_what_an_included_file_cannot_set(text, key):
    write("part.oxoflow", f"{text}\n{rule('b', 'ls')}")
    workflow('[env_groups.e]\nconda = "one"\n[[include]]\npath = "part.oxoflow"')
    assert [(one["file"], one["key"]) for one in problems(level="warning")] == [("part.oxoflow", key)]


def test_what_a_profile_cannot_set():
    write("profiles/p.toml", '[workflow]\nname = "p"\npairs_file = "p.csv"\n[report]\nformat = ["html"]')
    workflow(rule("a", "ls"))
    assert {one["key"] for one in problems("--profile", "p", level="warning")} == {"workflow.pairs_file", "report"}


def test_a_table_of_values_may_have_the_keys_of_a_declaration():
    config = '[config.aligner]\ntype = "bwa"\n[config.bowtie]\nsensitive = true\nk = 3\n[config.one]\nsensitive = true'
    workflow(config, rule("a", "echo {config.aligner.type} {config.bowtie.sensitive} {config.one.sensitive}"))
    assert commands() == {"a": "echo bwa true true"}
    assert not problems(level="warning")
    workflow('[config]\nn = { type = "int" }', rule("a", "echo {config.n}"))
    assert "use a whole number" in only_error("n=many")


@pytest.mark.parametrize(
    ("extension", "interpreter"),
    [
        *((".py", "python"), (".py3", "python3"), (".R", "Rscript"), (".r", "Rscript"), (".jl", "julia")),
        *((".sh", "bash"), (".bash", "bash"), (".pl", "perl"), (".rb", "ruby"), (".smk", "snakemake")),
        *((".qmd", "quarto render"), (".Rmd", "quarto render"), (".nextflow", "nextflow run"), (".wdl", "miniwdl run")),
        (".ipynb", "jupyter nbconvert --to notebook --execute"),
    ],
)
def test_interpreters(extension, interpreter):
    Path(f"s{extension}").touch()
    workflow(rule("a", script=f"s{extension}"))
    assert commands() == {"a": f"{interpreter} s{extension}"}


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"shell": "echo '@RG ID:{sample} LB:{library}'"}, "did you mean 'library_id'"),
        ({"shell": 'echo {sample} "{nowhere}"'}, "declare it"),
        ({"shell": "awk '{print \"{sample} {library}\"}' f"}, "did you mean 'library_id'"),
        ({"shell": "cat <<EOF\nit's {sample} {Library_ID}\nEOF"}, "did you mean 'library_id'"),
        ({"shell": "cat <<EOF\ntext\nEOF\necho {nowhere}"}, "declare it"),
        ({"shell": "awk '{print}' f | tee \"{nowhere}\""}, "declare it"),
        ({"shell": "echo '{library_id}'"}, "use {sample}"),
        ({"shell": "echo '{depth}'", "params": {"depth": 3}}, "write {params.depth}"),
        ({"shell": "echo '{genome}'"}, "write {config.genome}"),
        ({"shell": "echo {sample[0]}"}, "[index]"),
        ({"shell": "cat {chunks}"}, "no such value"),
        ({"shell": "echo {sample}", "envvars": {"LB": "{library}"}}, "did you mean 'library_id'"),
        ({"shell": "echo {sample}", "on_failure": "echo '{library}'"}, "did you mean 'library_id'"),
        (
            {"output": "o", "transform": {"split": {"by": "i", "n": 2}, "map": "ls", "combine": {"shell": "ls '{i}'"}}},
            "no such value",
        ),
        ({"shell": "awk '{print}' f; awk 'NR > 1 {next} {n}' f; jq '{name}' f # {todo}"}, None),
        ({"shell": 'python -c \'print(f"{samples}", "{x}".format(x=1))\''}, None),
        ({"shell": "curl -w '%{http_code}' \"${HOME}\" '{{name}}' '{''name}'; git show 'HEAD^{tree}'"}, None),
        ({"shell": "cat > s.tex <<'EOF'\n\\begin{table} {it}\nEOF"}, None),
    ],
)
def test_braces_that_stay_in_a_command(keys, advice):
    metadata = 'metadata = { library_id = "lib7" }'
    workflow('[config]\ngenome = "hg38"', samples("S1") + metadata, rule("a", **keys))
    warnings = [one["message"] for one in problems(level="warning")]
    assert [advice in warning for warning in warnings] == ([True] if advice else [])
