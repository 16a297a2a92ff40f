"""What gridflow finds at a site, and why. No failure of one check keeps the others from being made."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import fields, replace

from gridflow import __version__
from gridflow.backends import selection
from gridflow.backends.batch.commands import asker
from gridflow.call import current_variables, resources_for
from gridflow.config import load_settings, setting_sources
from gridflow.doctor.disks import check_sharing, check_speed, describe_disk
from gridflow.doctor.findings import Finding, guarded, note, ok, problem
from gridflow.doctor.secrets import redact
from gridflow.doctor.trials import trials
from gridflow.errors import Unanswered
from gridflow.model import Request
from gridflow.model.resources import format_memory, format_walltime
from gridflow.model.settings import OTHER_BACKENDS, Settings
from gridflow.node.launch import check_launcher
from gridflow.schedulers import Ask, Inquiry, Queue, Scheduler, registry
from gridflow.store.folder import StateFolder

__all__ = ["Finding", "examine"]

_TOOLS = ("conda", "mamba", "micromamba", "pixi", "apptainer", "singularity", "docker", "modulecmd")
_MOST_QUEUES = 20
_MEBIBYTE_SETTINGS = ("memory_default", "retry_max_memory", "max_memory")
_TIME_SETTINGS = ("walltime", "retry_max_time", "pack_time")
# Someone is watching, and a scheduler that does not answer is a finding in itself.
_LONGEST_COMMAND = 20.0


def examine(submit_wait: float | None = None) -> Iterator[tuple[str, Finding]]:
    """Each finding, with its section, as it is made. With `submit_wait`, trial jobs get that long to finish."""
    for section, finding in _findings(submit_wait):
        yield section, replace(finding, text=redact(finding.text))


def _findings(submit_wait: float | None) -> Iterator[tuple[str, Finding]]:
    def section(title: str, findings: Iterator[Finding]) -> Iterator[tuple[str, Finding]]:
        return ((title, finding) for finding in guarded(title.lower(), findings))

    yield from section("Machine", _machine())
    try:
        settings, sources = load_settings(), setting_sources()
    except (ValueError, OSError) as error:
        yield "Settings", problem("config", f"{error}\nThe rest was checked with the default settings.")
        # Without the site's queue and account, a job could go where the user does not want it.
        settings, submit_wait = Settings(), None
    else:
        yield from section("Settings", _settings(settings, sources))
    yield from section("Folders", _folders(settings))
    settings = replace(settings, command_timeout=min(settings.command_timeout, _LONGEST_COMMAND))
    yield from section("Scheduler", _site(settings))
    if submit_wait is not None:
        yield from section("Trial jobs", trials(settings, submit_wait))


def _machine() -> Iterator[Finding]:
    yield ok("gridflow", __version__)
    yield ok("python", platform.python_version())
    yield ok("system", platform.platform())
    yield ok("bash", bash) if (bash := shutil.which("bash")) else problem("bash", "not on PATH; every job needs it")
    yield ok("environment tools", ", ".join(filter(shutil.which, _TOOLS)) or "none on PATH")


def _settings(settings: Settings, sources: dict[str, str]) -> Iterator[Finding]:
    defaults = []
    for setting in fields(Settings):
        key, value = f"cluster_{setting.name}", getattr(settings, setting.name)
        if key in sources or value != setting.default:
            # Only cluster_tmpdir can be set by another key than its own.
            yield ok(key, f"{_spell(setting.name, value)} (from {sources.get(key, 'the parameter tmpdir')})")
        elif value not in (None, ()):
            defaults.append(f"{setting.name}={_spell(setting.name, value)}")
    yield ok("defaults", ", ".join(defaults))


def _spell(name: str, value: object) -> str:
    if isinstance(value, tuple):
        return shlex.join(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        if name in _MEBIBYTE_SETTINGS:
            return format_memory(int(value))
        is_time = name in _TIME_SETTINGS or (isinstance(value, float) and name != "retry_factor")
        if is_time:
            return f"{value:g}s" if value % 1 else format_walltime(int(value))
    return value if isinstance(value, str) else str(value).lower()


def _folders(settings: Settings) -> Iterator[Finding]:
    directory = os.getcwd()
    yield ok("working directory", f"{directory} ({describe_disk(directory)})")
    folder = StateFolder(directory, settings)
    nearest = folder.path
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK | os.X_OK):
        yield problem("state folder", f"cannot write to {nearest}: work elsewhere, or set cluster_state_dir")
    else:
        yield ok(
            "state folder",
            f"{folder.path} ({'' if folder.check_format() else 'not made yet; '}{describe_disk(nearest)})",
        )
        yield from check_speed(nearest)


def _site(settings: Settings) -> Iterator[Finding]:
    yield from guarded("plug-in", _plugins())
    name, why = selection.detect(settings)
    yield ok("detected", f"{name}, since {why}") if name else note("detected", f"none, since {why}")
    if name and name not in OTHER_BACKENDS:
        scheduler = registry.load(name)
        ask = asker(scheduler, settings)
        yield from guarded("shared disk", check_sharing(os.getcwd(), StateFolder(os.getcwd(), settings).path))
        if scheduler.version_command:
            yield from guarded("version", _version(scheduler, ask))
        yield from guarded("controller", _controller(scheduler, ask))
        yield from guarded("accounting", _accounting(scheduler, ask))
        yield from guarded("drmaa", _drmaa(scheduler, settings))
    elif name == "kubernetes":
        yield from guarded("controller", _kubernetes(settings))
    yield from guarded("executor", _executor(settings))
    yield from guarded("launcher", _launcher(settings, name or "local"))


def _plugins() -> Iterator[Finding]:
    for entry in registry.entries():
        if entry.problem:
            yield note("plug-in", entry.complaint)
        elif entry.name not in registry.BUILT_IN:
            yield ok("plug-in", f"{entry.name}, from {entry.origin}")


def _version(scheduler: Scheduler, ask: Ask) -> Iterator[Finding]:
    reply = ask(scheduler.version_command)
    first_line = (reply.stdout.strip() or reply.stderr.strip()).partition("\n")[0]
    yield (note if reply.status else ok)("version", f"{first_line} ({shutil.which(scheduler.submit_command)})")


def _controller(scheduler: Scheduler, ask: Ask) -> Iterator[Finding]:
    try:
        yield ok("controller", f"answers, and lists {len(scheduler.statuses(ask, [])):,} of your jobs")
    except Unanswered as error:
        yield problem(
            "controller", f"{error}\nTo run jobs on this machine instead, set cluster_queue_manager to local."
        )
        return
    try:
        queues = list(dict.fromkeys(map(_describe_queue, scheduler.queues(ask))))
    except Unanswered as error:
        yield note("queues", f"{error}\nRequests will be submitted without a check against the queues' limits.")
        return
    if queues:
        more = [f"and {len(queues) - _MOST_QUEUES} more"] if len(queues) > _MOST_QUEUES else []
        yield ok("queues", "\n".join(queues[:_MOST_QUEUES] + more))


def _describe_queue(queue: Queue) -> str:
    limits = [
        queue.is_default and "the default",
        (queue.nodes or 0) > 1 and f"{queue.nodes} nodes",
        queue.threads and f"{queue.threads} threads",
        queue.memory and format_memory(queue.memory),
        queue.gpus and f"{queue.gpus} GPUs",
        queue.walltime and format_walltime(queue.walltime),
    ]
    return f"{queue.name}: {', '.join(map(str, filter(None, limits))) or 'no known limits'}"


def _accounting(scheduler: Scheduler, ask: Ask) -> Iterator[Finding]:
    consequence = "Jobs need none, but one that is killed may be reported as lost."
    if not scheduler.accounting_command:
        yield note("accounting", f"{scheduler.title} has none.\n{consequence}")
        return
    try:
        # Any id will do: that there is no such job is an answer too.
        scheduler.account(ask, [Inquiry("1")])
    except Unanswered as error:
        yield note("accounting", f"{error}\n{consequence}")
    else:
        yield ok("accounting", f"{scheduler.accounting_command} answers")


def _drmaa(scheduler: Scheduler, settings: Settings) -> Iterator[Finding]:
    is_usable, words = selection.drmaa_status(scheduler.name, settings)
    yield ok("drmaa", words) if is_usable else note("drmaa", f"not used, since {words}")


def _kubernetes(settings: Settings) -> Iterator[Finding]:
    from gridflow.backends.kubernetes.cluster import describe_cluster

    yield ok("controller", describe_cluster(settings))


def _launcher(settings: Settings, backend: str) -> Iterator[Finding]:
    check_launcher(Request(os.getcwd(), (), settings=settings), backend)
    if program := shutil.which(settings.launcher.split()[0] if settings.launcher else "mpiexec"):
        yield ok("launcher", program)
    elif settings.launcher:
        yield note("launcher", f"{settings.launcher.split()[0]} is not on PATH here, and jobs will need it")


def _executor(settings: Settings) -> Iterator[Finding]:
    request = Request(os.getcwd(), current_variables(), resources_for(settings), settings)
    yield ok("executor", selection.choose(request).executor)
