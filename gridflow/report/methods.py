"""The methods part of the page: the commands, environments and config that made a folder's results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gridflow.config import load_settings
from gridflow.report import wording
from gridflow.report.svg import Markup, tag
from gridflow.store.folder import StateFolder
from gridflow.workflow.run.checkpoint import SKIPPED, read_checkpoint
from gridflow.workflow.run.provenance import Line, read_provenance
from gridflow.workflow.show.provenance import spelled_table, spelled_time

_COMMANDS_OF_A_RULE = 100


def methods(directory: str) -> list[Markup]:
    """Nothing, unless a rule file has run there."""
    folder = StateFolder(directory, load_settings()).path
    checkpoint, log = read_checkpoint(folder), read_provenance(folder)
    standing = (one for one in checkpoint.records.values() if one.get("state") != SKIPPED and "dropped" not in one)
    serials = {record["done"]["serial"] for record in standing if "done" in record}
    by_step: dict[str, list[Line]] = defaultdict(list)
    for job in {job["serial"]: job for job in log.jobs if job["serial"] in serials}.values():
        by_step[job["step"]].append(job)
    if not by_step:
        return []
    introduction = "The jobs behind the results that stand now, as they ran."
    parts = (part for step, jobs in by_step.items() for part in _rule(log.shared.get(step, {}), jobs))
    return [tag("section", tag("h2", "Methods"), tag("p", introduction), parts, class_="methods")]


def _rule(step: Line, jobs: Sequence[Line]) -> Iterator[Markup]:
    """A rule whose instances ran with different config has a part for each."""
    ended = spelled_time(max(job.get("end_time", 0) for job in jobs))
    yield tag("h3", step.get("rule", ""))
    yield tag("p", f"{wording.counted(len(jobs), 'job')}, the last of which ended at {ended}.")
    facts = {
        "Workflow": step.get("workflow"),
        "From": step.get("origin"),
        "Environment": spelled_table(step.get("environment", {})) or "none declared",
        "Config": spelled_table(step.get("config", {})),
        "Params": spelled_table(step.get("params", {})),
        "gridflow": step.get("gridflow"),
    }
    yield tag("dl", (part for name, value in facts.items() if value for part in (tag("dt", name), tag("dd", value))))
    yield tag("pre", jobs[0]["command"].strip())
    if recipe := step.get("environment", {}).get("file"):
        yield tag("details", tag("summary", "The environment's file"), tag("pre", recipe))
    if others := jobs[1:_COMMANDS_OF_A_RULE]:
        title = (
            f"The commands of {len(others):,} of the other {len(jobs) - 1:,}"
            if len(jobs) > _COMMANDS_OF_A_RULE
            else "The other commands"
        )
        commands = (tag("pre", f"# {job['instance']}\n{job['command'].strip()}") for job in others)
        yield tag("details", tag("summary", title), commands)
