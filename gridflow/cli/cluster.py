"""`gridflow cluster`: scripts to submit by hand, and questions to the scheduler."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import click

from gridflow.backends.batch.commands import asker
from gridflow.cli import Group
from gridflow.cli.rule_files import (
    checked_plan,
    grown_plan,
    json_option,
    parsed_with,
    planning_options,
    print_lines,
    read_options,
    verbose_option,
)
from gridflow.config import load_settings
from gridflow.errors import ConfigError
from gridflow.model import Status
from gridflow.model.settings import OTHER_BACKENDS, Settings, arguments
from gridflow.schedulers import Ask, Inquiry, Reply, Scheduler, registry
from gridflow.workflow.read.backend_names import parse_backend

_VARIABLES = ("GRIDFLOW_CLUSTER_BACKEND", "OXO_FLOW_CLUSTER_BACKEND")
_UNKNOWN = "unknown"
# As in oxo-flow.
_DEFAULT = "slurm"

_backend_option = click.option(
    "-b",
    "--backend",
    metavar="NAME",
    help=f"The scheduler; by default ${_VARIABLES[0]}, ${_VARIABLES[1]}, the site config, then {_DEFAULT}.",
)


def _distinct(ids: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(ids))


@click.group(cls=Group)
def cluster() -> None:
    """Write job scripts, and ask the scheduler about jobs.

    \b
    Example:
      gridflow cluster submit analysis.oxoflow -b sge
    """


@cluster.command()
@planning_options
@_backend_option
@click.option("-q", "--queue", "--partition", "queue", metavar="NAME", help="The queue of rules that name none.")
@click.option("-a", "--account", metavar="NAME", help="The account to charge.")
@click.option("--walltime", metavar="TIME", help="The time limit of rules that set none.")
@click.option(
    "--extra-arg",
    "extra_args",
    multiple=True,
    metavar="ARG",
    callback=parsed_with(arguments),
    help="A further directive, passed on unchecked. Repeatable.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False),
    default="cluster_scripts",
    show_default=True,
    help="The scripts' folder.",
)
@click.option("--with-dependencies", is_flag=True, help="Add submit.sh, which submits the scripts in their order.")
@click.option("--dry-run", is_flag=True, help="Print the scripts, and write nothing.")
@json_option
def submit(
    backend: str | None, output: str, with_dependencies: bool, dry_run: bool, as_json: bool, **flags: Any
) -> None:
    """Write one job script for each instance, and submit nothing. The scripts need no gridflow.

    They write to logs/ in the working directory, and cover every instance, outdated or not. They have no checkpoint,
    retries, warnings, continuations, hooks or packing, and "auto" asks for the site's default. They ignore optional,
    localrule, budgets, resource groups and a file_exists that waits for other rules. They do not leave leftovers out
    of globs, remove temporary files, or write benchmarks or checksums. A script fails if its protected output exists.
    A rule file is refused while a checkpoint rule, or the maker of a split.glob, has yet to run.

    A script holds no sensitive value. It reads config.token from $GRIDFLOW_SECRET_TOKEN, so export that first.

    The scripts have been tested on real Slurm and Grid Engine, but not on real PBS or LSF.

    \b
    Example:
      gridflow cluster submit analysis.oxoflow -q long --extra-arg=--exclusive
    """
    from gridflow.workflow.show.scripts import LOGS, SUBMIT_SCRIPT, Scripts

    settings = {f"cluster_{name}": value for name in ("queue", "account", "walltime") if (value := flags.pop(name))}
    plan, _ = checked_plan(
        read_options(settings=settings, backend=_named_backend(backend) or "auto", for_scripts=True, **flags)
    )
    if (plan := grown_plan(plan)).questions:
        raise ConfigError(
            "a checkpoint rule or a split's glob decides at run time which jobs there are: use gridflow run"
        )
    scheduler = _scheduler(plan.site.settings.queue_manager, plan.site.settings, only_writes=True)
    scripts = Scripts(plan, scheduler, with_dependencies)
    texts = {os.path.join(output, script.name): script.text for script in scripts}
    if with_dependencies:
        texts[os.path.join(output, SUBMIT_SCRIPT)] = scripts.submit_script()
    if not dry_run:
        # The scheduler opens a job's logs before the script can make their folder.
        for folder in (output, os.path.join(plan.directory, LOGS)):
            os.makedirs(folder, exist_ok=True)
        for path, text in texts.items():
            with open(path, "w", encoding="utf-8", opener=lambda name, mode: os.open(name, mode, 0o777)) as file:
                file.write(text)
    if as_json:
        click.echo(json.dumps({"backend": scheduler.name, "written": not dry_run, "scripts": list(texts)}))
    elif dry_run:
        print_lines(f"==> {path} <==\n{text}" for path, text in texts.items())
    else:
        print_lines(texts)
        click.echo(
            f"Cluster: wrote {len(texts):,} script(s) for {scheduler.submit_command}; nothing was submitted", err=True
        )


@cluster.command()
@click.argument("ids", nargs=-1, callback=parsed_with(_distinct))
@_backend_option
@json_option
@verbose_option
def status(ids: Sequence[str], backend: str | None, as_json: bool) -> None:
    """Show all your queued jobs, or these jobs, with accounting's word on those that have ended.

    The exit status is 1 if a job is not known.

    \b
    Example:
      gridflow cluster status 12345 12346
    """
    scheduler, ask = _connect(backend, ids)
    ask = ask if as_json else _announcing(ask)
    found: Mapping[str, Status | None] = _look_up(scheduler, ask, ids) if ids else _queued(scheduler, ask)
    if as_json:
        click.echo(json.dumps({"backend": scheduler.name, "jobs": [_as_json(*pair) for pair in found.items()]}))
    else:
        click.echo(f"Cluster: {len(found)} {'job(s)' if ids else 'queued job(s)'}")
        print_lines(f"  {job}: {_spelled(one)}" for job, one in found.items())
    raise SystemExit(int(None in found.values()))


@cluster.command()
@click.argument("ids", nargs=-1, required=True, callback=parsed_with(_distinct))
@_backend_option
@json_option
@verbose_option
def cancel(ids: Sequence[str], backend: str | None, as_json: bool) -> None:
    """Cancel jobs by id. One that has already ended is no error.

    \b
    Example:
      gridflow cluster cancel 12345
    """
    scheduler, ask = _connect(backend, ids)
    scheduler.cancel(ask, ids)
    click.echo(json.dumps({"cancelled": ids}) if as_json else f"Cluster: asked to cancel {' '.join(ids)}")


@cluster.command()
@click.argument("ids", nargs=-1, required=True, callback=parsed_with(_distinct))
@_backend_option
@json_option
@verbose_option
def logs(ids: Sequence[str], backend: str | None, as_json: bool) -> None:
    """Show the scheduler's record of jobs: state, exit status, host, times and memory.

    \b
    Example:
      gridflow cluster logs 12345
    """
    scheduler, ask = _connect(backend, ids)
    found = _look_up(scheduler, ask, ids)
    records = [_as_json(*pair) for pair in found.items()]
    if as_json:
        click.echo(json.dumps({"backend": scheduler.name, "jobs": records}))
    else:
        lines = ([f"{key}: {value}" for key, value in record.items() if value not in (None, "")] for record in records)
        click.echo("\n\n".join(map("\n".join, lines)))
    raise SystemExit(int(None in found.values()))


def _named_backend(flag: str | None) -> str | None:
    name = flag if flag is not None else next(filter(None, map(os.environ.get, _VARIABLES)), None)
    return None if name is None else _with_scripts(parse_backend(name))


def _with_scripts(name: str) -> str:
    if name in OTHER_BACKENDS:
        raise ConfigError(f"unknown cluster backend '{name}' — expected a batch scheduler, such as {_DEFAULT}")
    return name


def _scheduler(name: str | None, settings: Settings, only_writes: bool = False) -> Scheduler:
    first, *others = registry.named(_DEFAULT if name in (None, "local") else _with_scripts(str(name)))
    if not others:
        return first
    from gridflow.backends.selection import detect

    try:
        found, _ = detect(dataclasses.replace(settings, queue_manager=name))
    except ConfigError:
        # The submit command here is another scheduler's, which is no reason not to write scripts for elsewhere.
        if not only_writes:
            raise
        found = None
    return registry.load(found) if found else first


def _connect(flag: str | None, ids: Sequence[str]) -> tuple[Scheduler, Ask]:
    name, settings = _named_backend(flag), load_settings()
    scheduler = _scheduler(name or settings.queue_manager, settings)
    for job in ids:
        if not scheduler.job_id_pattern.fullmatch(job):
            raise ConfigError(f"{job!r} is not a job id: give ids as {scheduler.title} shows them, with blanks between")
    return scheduler, asker(scheduler, settings)


def _announcing(ask: Ask) -> Ask:
    def announce_and_ask(argv: Sequence[str], stdin: str | None = None) -> Reply:
        click.echo(f"Cluster: Executing '{' '.join(argv)}'...", err=True)
        return ask(argv, stdin)

    return announce_and_ask


def _queued(scheduler: Scheduler, ask: Ask) -> dict[str, Status]:
    """Some schedulers go on listing a job for minutes after its end."""
    return {job: one for job, one in scheduler.statuses(ask, []).items() if not one.state.is_final}


def _look_up(scheduler: Scheduler, ask: Ask, ids: Sequence[str]) -> dict[str, Status | None]:
    """By element. An array's id stands for all of its elements, of which some may have left the queue."""
    known = scheduler.statuses(ask, ids)
    if ended := [job for job in ids if job not in known or known[job].state.is_final]:
        elements: dict[str, list[str]] = {}
        for job in ended:
            elements.setdefault(scheduler.whole_job(job), []).append(job)
        inquiries = [
            Inquiry(job, elements=tuple(one for one in asked if one != job)) for job, asked in elements.items()
        ]
        # Accounting lags: it may still show as live what the queue knows has ended, and an array as one job.
        arrays = set(map(scheduler.whole_job, known)) - known.keys()
        for job, one in scheduler.account(ask, inquiries).items():
            if job not in arrays and (job not in known or (one.state.is_final and known[job].state.is_final)):
                known[job] = one
    by_job: dict[str, dict[str, Status | None]] = {}
    for element, one in known.items():
        whole = scheduler.whole_job(element)
        # People leave out the server, or whatever else follows a job's number.
        for spelling in (whole, *re.findall(r"^\d+\b", whole)):
            by_job.setdefault(spelling, {})[element] = one
    found: dict[str, Status | None] = {}
    for job in ids:
        found |= (job not in known and by_job.get(job)) or {job: known.get(job)}
    return found


def _spelled(status: Status | None) -> str:
    if status is None:
        return f"{_UNKNOWN} (not in the queue, and accounting has no record of it)"
    detail = status.detail if status.detail.lower() != status.state else ""
    exit_status = f"exit status {status.usage.exit_status}" if status.usage.exit_status else ""
    notes = ", ".join(filter(None, (detail, exit_status)))
    return f"{status.state} ({notes})" if notes else status.state


def _as_json(job: str, status: Status | None) -> dict[str, Any]:
    if status is None:
        return {"id": job, "state": _UNKNOWN}
    return {"id": job, "state": status.state, "detail": status.detail, **dataclasses.asdict(status.usage)}
