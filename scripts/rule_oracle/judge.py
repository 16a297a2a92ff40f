"""The checks on one run. Each yields the faults that it finds."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from scripts.oracle.judge import Fault
from scripts.rule_oracle import paths, render
from scripts.rule_oracle.commands import Reply
from scripts.rule_oracle.model import Files, Instance, Model


def compare(kind: str, outputs: Iterable[str], expected: Files, found: Files) -> Iterator[Fault]:
    declared = list(outputs)
    for file in sorted(expected.keys() | found.keys()):
        if expected.get(file) != found.get(file) and any(paths.covers(output, file) for output in declared):
            yield Fault(kind, f"{file} {_describe(found.get(file), expected.get(file))}")
            return


def without_luck(files: Files) -> Files:
    """So that the files of two folders can be compared."""
    return {file: re.sub(rf"{render.ERRATIC}\d+", render.ERRATIC, text) for file, text in files.items()}


def compare_with_model(kind: str, wanted: Collection[Instance], found: Files) -> Iterator[Fault]:
    """The files of a skipped instance are leftovers, and may stay. Those of a failed or blocked one may not."""
    outputs = [output for instance in wanted if instance.state != "skipped" for output in instance.products]
    return compare(kind, outputs, {file: text for each in wanted for file, text in each.files.items()}, found)


def outputs_in(reply: Reply, *states: str) -> set[str]:
    instances = reply.data.get("instances", ())
    return {output.rstrip("/") for each in instances if each["state"] in states for output in each["outputs"]}


def check_forecast(forecast: Reply, started: set[str], is_complete: bool) -> Iterator[Fault]:
    """`is_complete` says that nothing kept the run from starting all that was due."""
    if "instances" not in forecast.data:
        if started:
            yield Fault("dry-run was wrong", f"it gave no plan, but {min(started)} ran: {forecast.message[-300:]}")
        return
    due = {tag: each for each in forecast.data["instances"] if each["will_run"] and (tag := _tag(each))}
    if (surprises := started - due.keys()) and not forecast.data.get("reentry"):
        yield Fault("dry-run was wrong", f"{min(surprises)} ran, and was not announced")
    if is_complete and (idle := [tag for tag, each in due.items() if not each.get("may_run") and tag not in started]):
        yield Fault("dry-run was wrong", f"{idle[0]} was certain to run ({due[idle[0]].get('reason')}), and did not")


def check_leftover_stop(reply: Reply, model: Model, present: Iterable[str]) -> Iterator[Fault]:
    """The message must name a file or empty folder that no instance makes, and that a command cannot be kept from."""
    live = [instance for instance in model.instances if instance.state != "skipped"]
    exposed = {
        path
        for instance in live
        for read in instance.rule.reads
        if read.form in ("plain", "inside", "literal", "folder", "hidden", "config")
        for path in instance.gather(paths.read_path(model.workflow, instance.rule, read))
    } | {path for instance in live for need in instance.needs if need.state == "skipped" for path in need.outputs}
    named = [word.rstrip("./") for word in re.findall(r"out/[\w./*-]+", reply.message)]
    stale = [file for file in present if not any(each.owns(file) or each.rule.folder == file for each in live)]
    if not any(
        paths.covers(path, file) for file in stale for path in exposed if any(paths.covers(n, file) for n in named)
    ):
        yield Fault("stopped for no leftover", reply.message[-400:])


def kept_files_in(stop: Reply) -> list[str]:
    advice = (line for line in stop.message.splitlines() if "would read the leftover" in line)
    return sorted({file for line in advice for file in re.findall(r"out/[\w./-]*?\.oxo-kept\d*", line)})


def check_kept(before: Files, after: Files, model: Model, started: Collection[str]) -> Iterator[Fault]:
    """No run deletes the file of an instance that is gone."""
    live = [instance for instance in model.instances if instance.state != "skipped" or instance.tag in started]
    for file in sorted(before.keys() - after.keys()):
        if not any(instance.owns(file) for instance in live) and before[file] not in after.values():
            yield Fault("deleted unasked", file)
            return


def check_nothing_lost(sources: Files, by_hand: Iterable[str], contents: Files) -> Iterator[Fault]:
    if changed := sorted(file for file, text in sources.items() if contents.get(file) != text):
        yield Fault("a person's file was lost", f"the source {changed[0]} is changed or gone")
    if lost := [text for text in by_hand if text not in contents.values()]:
        yield Fault("a person's file was lost", f"no file holds {lost[0]!r}")


def check_side_effects(wanted: Collection[Instance], contents: Files, by_hand: Collection[str]) -> Iterator[Fault]:
    """`by_hand` has the tags whose files may come from no job, which then has no benchmark."""
    if paths.LITTER in contents:
        yield Fault("wrong file", f"{paths.LITTER} has left the folder of its job")
    for each in wanted:
        if each.state == "completed" and each.rule.has_benchmark and each.tag not in by_hand:
            lines = contents.get(file := each.fill(paths.benchmark(each.rule)), "").splitlines()
            if len(lines) != 2 or lines[0] != "wall_time_secs\tmax_memory_mb\tcpu_seconds\tretries":
                yield Fault("wrong file", f"the benchmark {file} holds {lines}")


def check_limit(model: Model, together: Iterable[set[str]]) -> Iterator[Fault]:
    workflow, rules = model.workflow, {each.tag: each.rule for each in model.instances}
    for tags in together:
        running = [rules[owner] for tag in tags if (owner := tag.partition("+")[0]) in rules]
        threads = [
            max((int(workflow.value(use)) for use in {"threads", "resources"} & {*rule.uses}), default=1)
            for rule in running
        ]
        is_over = {
            "jobs": len(running) > 1,
            "threads": sum(threads) > 2,
            "group": sum(map(render.takes_licence, running)) > 1,
        }
        if is_over.get(workflow.limit):
            yield Fault("a limit was exceeded", f"{sorted(tags)} ran together, under a limit by {workflow.limit}")


def _tag(instance: dict[str, Any]) -> str | None:
    """None for an aggregate, and for the entry that stands for the chunks of a glob that is not yet resolved."""
    found = re.search(r"\bwork ([^\s*]+) ", instance.get("command") or "")
    return found[1] if found else None


def _describe(found: str | None, expected: str | None) -> str:
    if found is None or expected is None:
        return "is missing" if found is None else f"should not exist, and holds {found[:80]!r}"
    lines = zip([*found.splitlines(), "<end>"], [*expected.splitlines(), "<end>"], strict=False)
    wrong, right = next((pair for pair in lines if pair[0] != pair[1]), (found, expected))
    return f"has {wrong!r} in place of {right!r}"
