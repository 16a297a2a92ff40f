"""From a tame workflow to its rule file, and the sheets, scripts and environments around that."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from typing import Any

from scripts.rule_oracle import paths
from scripts.rule_oracle.workflow import Rule, Use, Workflow

WORDS: dict[Use, str] = {
    "config": "{config.word}",
    "list": "{config.words}",
    "argument": "{config.argument}",
    "profile": "{config.profiled}",
    "include": "{config.passed}",
    "params": "{params.word}",
    "envvars": "$EXPORTED",
    "prelude": "$PRELUDE",
    "venv": "$VENV",
    "modules": "$MODULE",
    "threads": "{threads}",
    "resources": "{threads}",
    "memory": "{memory}",
    "metadata": "{tissue}",
    "samples_list": "{config.samples_list}",
    "pairs_list": "{config.pairs_list}",
}
"""What a command writes into its output's first line for each thing that it uses."""

ERRATIC = "luck-"
"""`work` adds a number of its own to a header that ends in this."""
REPOSITORY = "@repository@"
"""Stands for the path of the git repository, which differs between the folders of a history."""
PART = "lib/part.oxoflow"

_LIMITS = {
    "none": {},
    "jobs": {"resource_budget": {"max_jobs": 1}},
    "threads": {"resource_budget": {"max_threads": 2}},
    "group": {"resource_groups": {"licence": {"max": 1}}},
}
_INHERITED = ("params", "environment", "threads", "memory", "resources", "retries", "strict")
_LISTS = {"sample": "config.samples_list", "pair": "config.pairs_list", "scatter": "config.pieces"}
_WILDCARDS = {"sample": "sample", "pair": "pair_id", "scatter": "piece"}


def arguments(workflow: Workflow) -> list[str]:
    """What every command on this workflow is given."""
    uses = _uses(workflow)
    profile = ["--profile", "site"] if uses & {"profile", "resources"} else []
    return ["main.oxoflow", *profile, *([f"argument={workflow.value('argument')}"] if "argument" in uses else [])]


def files(workflow: Workflow) -> dict[str, str]:
    rules = [rule for rule in workflow.rules if not rule.is_dropped]
    main: dict[str, Any] = {"workflow": {"name": "generated"}, "config": _config(workflow)}
    made = _list_samples(workflow, main) | _list_pairs(workflow, main) | dict(_helpers(workflow))
    main["values"] = [{"name": "value", "values": workflow.values}]
    if "prelude" in _uses(workflow):
        main["defaults"] = {"shell_prelude": f"PRELUDE={workflow.value('prelude')}"}
    if workflow.barred:
        main["wildcard_constraints"] = {"sample": f"(?!{'|'.join(workflow.barred)}).+"}
    if included := part(workflow):
        passed = {"passed": workflow.value("include")}
        origin = {"repo": REPOSITORY, "ref": version(included)} if workflow.has_repository else {}
        main["include"] = [{"path": PART, "namespace": "lib", "params": passed} | origin]
        made |= {} if origin else {PART: included}
    main["references"] = [_reference(workflow, rule) for rule in rules if rule.is_reference]
    # Without a reference of its own, the file would have eight, which need their programs.
    if any(rule.is_reference and rule.reads[0].form == "config" for rule in rules):
        main["config"]["reference_dir"] = "in"
    own = [table for rule in rules if not (rule.is_included or rule.is_reference) for table in _tables(workflow, rule)]
    sequenced = {name for rule in rules if rule.is_sequenced for name in _names(rule)}
    main["execution_group"] = [
        {"name": f"{earlier} then {table['name']}", "rules": [earlier, table["name"]], "mode": "sequential"}
        for table in own
        if table["name"] in sequenced
        for earlier in table.pop("depends_on", ())
    ]
    main |= _LIMITS[workflow.limit] | {"rules": own}
    return made | {"main.oxoflow": _document(main, workflow.has_long_tables)}


def part(workflow: Workflow) -> str:
    """The included file, if there is one."""
    rules = [rule for rule in workflow.rules if rule.is_included and not rule.is_dropped]
    tables = [table for rule in rules for table in _tables(workflow, rule)]
    return _document({"rules": tables}, workflow.has_long_tables)


def version(text: str) -> str:
    """The tag of the commit that holds this included file."""
    return f"v{hashlib.sha256(text.encode()).hexdigest()[:10]}"


def takes_licence(rule: Rule) -> bool:
    """Some rules do not, so that a run has others to start meanwhile."""
    return rule.key != 2 and not rule.is_reference


def header(rule: Rule) -> str:
    twin = ["twin"] if rule.when == "twin" and not rule.is_on else []
    pair = ["{experiment}", "{control}"] if rule.fan == "pair" else []
    words = (WORDS[use] for use in rule.uses if use in WORDS)
    return " ".join([paths.tag(rule), "command" + "x" * rule.edits, *twin, *pair, *words, *[ERRATIC] * rule.is_erratic])


def findings(workflow: Workflow) -> str:
    # In the last group, the found samples end the list of samples, however that list is put together.
    group = {} if workflow.listing == "pattern" else {"group": [*workflow.groups][-1]}
    pairs = [_pair(workflow, pair) for pair in workflow.found_pairs if workflow.has_pairs]
    return _document({"reentry": group | {"sample": workflow.found_samples, "pairs": pairs}})


def _uses(workflow: Workflow) -> set[Use]:
    return {use for rule in workflow.rules for use in rule.uses}


def _config(workflow: Workflow) -> dict[str, Any]:
    switches = {f"on{rule.key}": rule.is_on for rule in workflow.rules if rule.when in ("config", "twin")}
    words = {"word": workflow.value("config"), "words": ["a", workflow.value("list")], "argument": "unset"}
    return words | {"pieces": workflow.values} | switches


def _pair(workflow: Workflow, pair: str) -> dict[str, str]:
    return {"pair_id": pair, "experiment": f"T{pair}", "control": workflow.control}


def _list_samples(workflow: Workflow, main: dict[str, Any]) -> dict[str, str]:
    workflow = workflow.but(samples=workflow.samples + workflow.barred)
    tissue, groups = workflow.value("metadata"), workflow.groups.items()
    if workflow.listing == "sheet":
        main["workflow"]["sample_groups_file"] = "samples.csv"
        rows = [
            (number, {"group": group, "sample": sample, "tissue": tissue} | cells)
            for group, members in groups
            for sample in members
            for number, cells in enumerate(workflow.rows(sample))
        ]
        # The rows of a sample lie apart, as they do when a lane is added later.
        lines = [rows[0][1], *(cells.values() for _, cells in sorted(rows, key=lambda row: row[0]))]
        return {"samples.csv": "".join(",".join(line) + "\n" for line in lines)}
    if workflow.listing == "pattern":
        main["workflow"]["sample_pattern"] = "raw/{sample}.fq"
        return {f"raw/{sample}.fq": "" for sample in workflow.samples}
    main["sample_groups"] = [
        {"name": name, "samples": samples, "metadata": {"tissue": tissue}} for name, samples in groups
    ]
    return {}


def _list_pairs(workflow: Workflow, main: dict[str, Any]) -> dict[str, str]:
    pairs = [_pair(workflow, pair) for pair in workflow.pairs if workflow.has_pairs]
    if pairs and workflow.listing == "sheet":
        main["workflow"]["pairs_file"] = "pairs.csv"
        return {"pairs.csv": "".join(",".join(row) + "\n" for row in (pairs[0], *(pair.values() for pair in pairs)))}
    main["pairs"] = pairs
    return {}


def _helpers(workflow: Workflow) -> Iterator[tuple[str, str]]:
    uses, value = _uses(workflow), workflow.value
    if "script" in uses:
        yield "scripts/sign.sh", f'echo {value("script")} >> "$1"\n'
    if "venv" in uses:
        yield (
            f"envs/{value('venv')}/bin/activate",
            f"export VENV={value('venv')} VIRTUAL_ENV=$PWD/envs/{value('venv')}\n",
        )
        yield f"envs/{value('venv')}/bin/python", "#!/bin/sh\n"
        yield f"envs/{value('venv')}/pyvenv.cfg", "home = /usr/bin\n"
    if uses & {"profile", "resources"}:
        rules = [rule for rule in workflow.rules if "resources" in rule.uses and not rule.is_dropped]
        threads = {
            f'resources."{name}"': {"threads": int(value("resources"))} for rule in rules for name in _names(rule)
        }
        yield "profiles/site.toml", _document({"config": {"profiled": value("profile")}} | threads)
    if workflow.has_checkpoint:
        yield paths.FINDINGS, findings(workflow)
    yield from ((f"flags/on{rule.key}", "") for rule in workflow.rules if rule.when == "file" and rule.is_on)


def _tables(workflow: Workflow, rule: Rule) -> list[dict[str, Any]]:
    tables = [_table(workflow, each) for each in _twins(rule)]
    if not rule.has_base:
        return tables
    base = {"name": f"base{rule.key}"} | {key: value for key, value in tables[0].items() if key in _INHERITED}
    own = [{key: value for key, value in table.items() if key not in _INHERITED} for table in tables]
    return [base, *(table | {"extends": base["name"]} for table in own)]


def _twins(rule: Rule) -> list[Rule]:
    return [rule.but(is_on=is_on) for is_on in (True, False)] if rule.when == "twin" else [rule]


def _names(rule: Rule) -> list[str]:
    return [each.full_name for each in _twins(rule)]


def _reference(workflow: Workflow, rule: Rule) -> dict[str, str]:
    source = paths.read_path(workflow, rule, rule.reads[0]).replace(paths.GENOME, "{config.reference_fasta}")
    files = {"source": source, "output": paths.outputs(rule)[0]}
    return {"name": rule.name, **files, "build": f"show {{source}} | {_work(rule)} {{output}}"}


def _table(workflow: Workflow, rule: Rule) -> dict[str, Any]:
    table = {"name": rule.full_name.removeprefix(rule.prefix), "output": paths.outputs(rule)}
    words = _add_reads(workflow, rule, table)
    if rule.has_names:
        table["output"] = {f"made{index}": path for index, path in enumerate(table["output"])}
    # The shell would expand a glob output before it is made, so the tool gets the part before the star.
    target = paths.outputs(rule)[0].partition("*")[0] if rule.makes == "glob" else "{output}"
    table["shell"] = f"{_show(rule, words)} | {_work(rule)} {target}"
    if rule.has_log:
        table["log"] = f"logs/{paths.tag(rule)}.log"
        table["shell"] += " 2> {log}" if rule.key % 2 else ""
    table["shell"] += "".join(f"; echo side >> {path}" for path in paths.extras(rule))
    table["shell"] += "" if rule.isolation == "none" else f"; : > {paths.LITTER}"
    if rule.makes == "findings":
        table |= {"input": [paths.FINDINGS], "checkpoint": True, "checkpoint_manifest": table["output"][1]}
        table["shell"] += " && cat {input} >> {output[1]}"
    if rule.makes == "transform":
        del table["shell"]
        table["transform"] = _transform(workflow, rule, words)
    if rule.fan == "scatter":
        gathers = [other.name for other in workflow.rules if (rule.key, "gather") in _reads(other)]
        gather = {"gather": gathers[0]} if gathers else {}
        table["scatter"] = {"variable": "piece", "values_from": "config.pieces"} | gather
    flags = {"optional": rule.is_optional, "target": rule.is_target, "retries": rule.retries}
    table |= {key: value for key, value in flags.items() if value} | ({} if rule.is_required else {"required": False})
    table |= {} if rule.is_strict else {"strict": False}
    return table | _marks(rule) | _resources(workflow, rule) | _condition(workflow, rule) | _settings(workflow, rule)


def _marks(rule: Rule) -> dict[str, Any]:
    keys = {
        "temporary": rule.temporary == "all",
        "temp_output": rule.temporary != "all" and paths.temporary(rule),
        "protected_output": paths.protected(rule),
        "ancient": rule.has_ancient_input and [paths.ANCIENT],
        "checksum": rule.checksum,
        "benchmark": rule.has_benchmark and paths.benchmark(rule),
        "scratch": rule.isolation == "scratch",
        "shadow": rule.isolation not in ("none", "scratch") and rule.isolation,
    }
    return {key: value for key, value in keys.items() if value}


def _resources(workflow: Workflow, rule: Rule) -> dict[str, Any]:
    keys = {
        "pack": rule.pack,
        "memory": rule.has_auto_memory and "auto",
        # The profile replaces it.
        "threads": "resources" in rule.uses and 3,
        "groups": workflow.limit == "group" and takes_licence(rule) and {"licence": 1},
    }
    resources = {key: value for key, value in keys.items() if value}
    return {"resources": resources} if resources else {}


def _reads(rule: Rule) -> list[tuple[int | None, str]]:
    return [(read.of, read.form) for read in rule.reads]


def _add_reads(workflow: Workflow, rule: Rule, table: dict[str, Any]) -> list[str]:
    """Declare the inputs in the table, and return the words by which the command takes them."""
    named: dict[str, str] = {}
    words = []
    entries = [(read, path) for read in rule.reads for path in paths.read_paths(workflow, rule, read)]
    undeclared = []
    for index, (read, path) in enumerate(entries):
        producer = workflow.rule(read.of)
        if read.form == "expand":
            pattern = path.replace(f"{{{_WILDCARDS[producer.fan]}}}", "{each}")
            table.setdefault("expand_inputs", []).append(
                {"pattern": pattern, "variables": {"each": _LISTS[producer.fan]}}
            )
        elif read.form in ("after", "hidden"):
            table.setdefault("depends_on", []).append(producer.full_name)
            undeclared += [path] if read.form == "hidden" else []
        elif read.form == "config":
            undeclared.append(f"{{config.{producer.name}}}")
        elif read.form != "gather":
            named[f"read{index}"] = path
            position = f".read{index}" if rule.has_names else f"[{len(named) - 1}]"
            words.append(path if read.form == "literal" else f"{{input{position}}}")
    named |= {"old": paths.ANCIENT} if rule.has_ancient_input else {}
    if named:
        table["input"] = named if rule.has_names else [*named.values()]
    forms = {read.form for read in rule.reads}
    if forms & {"expand", "gather"} or (named and not (rule.has_names or rule.is_indexed or "literal" in forms)):
        words = ["{input}"]
    return words + undeclared


def _show(rule: Rule, words: list[str]) -> str:
    return " ".join(["show", *["--lenient"] * rule.is_lenient, *words, *["$UNSET"] * (not rule.is_strict)])


def _work(rule: Rule, piece: str = "") -> str:
    tag, text = (f"{paths.tag(rule)}+{piece}", f"{header(rule)} {piece}") if piece else (paths.tag(rule), header(rule))
    return f'work {tag} {rule.makes} {rule.writes} {rule.keeps} "{text}"'


def _transform(workflow: Workflow, rule: Rule, words: list[str]) -> dict[str, Any]:
    by = f"chunk{rule.key}"
    if rule.split == "glob":
        split, words = {"glob": paths.read_path(workflow, rule, rule.reads[0])}, [f"{{{by}}}"]
    else:
        split = {"n": len(workflow.values)} if rule.split == "n" else {"values": workflow.values}
    return {
        "split": {"by": by} | split,
        "map": f"{_show(rule, words)} | {_work(rule, f'{{{by}}}')} {{output}}",
        "combine": {"aggregate": True} if rule.aggregates else {"shell": f"cat {{chunks}} | {_work(rule)} {{output}}"},
        "cleanup": rule.cleans_up,
    }


def _condition(workflow: Workflow, rule: Rule) -> dict[str, str]:
    if rule.when == "made":
        return {"when": f'file_exists("{paths.outputs(workflow.rule(rule.reads[0].of))[0]}")'}
    conditions = {
        "config": f"config.on{rule.key}",
        "twin": f"{'' if rule.is_on else '!'}config.on{rule.key}",
        "file": f'file_exists("flags/on{rule.key}")',
        "wildcard": f'"{{sample}}" {"!=" if rule.is_on else "=="} "S2"',
        "metadata": f"{{depth}} {'>' if rule.is_on else '<='} 30",
    }
    return {"when": conditions[rule.when]} if rule.when in conditions else {}


def _settings(workflow: Workflow, rule: Rule) -> dict[str, Any]:
    value = workflow.value
    keys = {
        "params": ("params", {"word": value("params")}),
        "envvars": ("envvars", {"EXPORTED": value("envvars")}),
        "pre_exec": ("pre_exec", f"echo {value('pre_exec')} > $CONTROL/before.{paths.tag(rule)}"),
        "script": ("script", f"scripts/sign.sh {paths.outputs(rule)[0]}"),
        "venv": ("environment", {"venv": f"envs/{value('venv')}"}),
        "modules": ("environment", {"modules": [value("modules")]}),
        "threads": ("threads", int(value("threads"))),
        "memory": ("memory", value("memory")),
    }
    return dict(keys[use] for use in rule.uses if use in keys)


def _document(tables: dict[str, Any], is_long: bool = False) -> str:
    lines = []
    for name, tables_or_one in tables.items():
        is_list = isinstance(tables_or_one, list)
        for table in tables_or_one if is_list else [tables_or_one]:
            pairs = (f"{key} = {_toml(value, is_long)}" for key, value in table.items())
            lines += [f"[[{name}]]" if is_list else f"[{name}]", *pairs, ""]
    return "\n".join(lines)


def _toml(value: Any, is_long: bool = False) -> str:
    if isinstance(value, dict) and is_long:
        return "{\n" + "".join(f"  {key} = {_toml(inner, is_long)},  # a note\n" for key, inner in value.items()) + "}"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(inner)}" for key, inner in value.items()) + " }"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list | tuple) else json.dumps(value)
