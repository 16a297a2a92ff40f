"""The options of `bsub` that ask for resources: gridflow's own, joined with a user's extra options."""

from __future__ import annotations

import math
import re

from gridflow.errors import ConfigError
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers._extras import not_given, padded_tasks, read_options, values
from gridflow.schedulers.base import Option, tasks_per_node

_KIB_PER_UNIT = {"kb": 1, "mb": 1024, "gb": 1024**2, "tb": 1024**3}


def extra_options(resources: Resources) -> list[Option]:
    return read_options(resources.extra, r"-[nMW](?=\d)|-[RqP]")


def options(resources: Resources, settings: Settings) -> list[Option]:
    """All but the name, with the extra options last."""
    extra = extra_options(resources)
    given = " ".join(values(extra, "-R"))
    # A compound requirement, such as 1*{...} + 4*{...}, counts its own slots.
    own: list[Option] = (
        [] if re.search(r"\*\s*\{", given) else [("-n", str(resources.threads * padded_tasks(resources)))]
    )
    if resources.memory:
        own.append(("-M", amount(memory_limit(resources.memory, resources, settings), settings.lsf_unit)))
    if resources.walltime:
        hours, minutes = divmod(math.ceil(resources.walltime / 60), 60)
        own.append(("-W", f"{hours}:{minutes:02}"))
    if resources.gpus and not settings.gpu_resource and not _reserves(given, "ngpus_physical"):
        own.append(("-gpu", f"num={resources.gpus}"))
        extra = [_with_count(option, resources.gpus) for option in extra]
    if resources.queue:
        own.append(("-q", resources.queue))
    if resources.account:
        own.append(("-P", resources.account))
    # LSF's priorities start at 1: there is no way to ask for less than the default with a negative number.
    if settings.priority and settings.priority > 0:
        own.append(("-sp", str(settings.priority)))
    own = not_given(own, extra)
    if requirement := _requirement(resources, settings, given):
        own.insert(len(values(own, "-n")), ("-R", requirement))
    return own + extra


def slots(resources: Resources) -> int:
    """The fewest slots that the job can get."""
    given = re.match(r"[1-9]\d*", ["", *values(extra_options(resources), "-n")][-1])
    return int(given[0]) if given else resources.threads * padded_tasks(resources)


def memory_limit(memory: int, resources: Resources, settings: Settings) -> int:
    # Sites count the limit for a process, a host or the whole job, and only the last is enough for each.
    memory *= padded_tasks(resources)
    return math.ceil(memory / slots(resources)) if settings.lsf_limit_per_slot else memory


def amount(mib: int, unit: str | None) -> str:
    """With a suffix, which means the same at every site, unless the site's own unit is set."""
    return f"{mib}MB" if unit is None else str(math.ceil(mib * 1024 / _KIB_PER_UNIT[unit]))


def _requirement(resources: Resources, settings: Settings, given: str) -> str:
    """LSF merges several -R, but refuses a second span, and a resource that is reserved twice."""
    usage = {}
    if resources.memory:
        # Where limits count KB, which is LSF's default, reservations count MB.
        unit = "mb" if settings.lsf_unit == "kb" else settings.lsf_unit
        per_slot = amount(math.ceil(resources.memory * padded_tasks(resources) / slots(resources)), unit)
        if settings.memory_per_slot:
            usage["mem"] = per_slot
        elif resources.tasks > 1 and not resources.nodes:
            # Otherwise it counts for each host, whatever the tasks that the host gets. LSF's tasks are slots.
            usage["mem"] = f"{per_slot}/task"
        else:
            usage["mem"] = amount(resources.memory * tasks_per_node(resources), unit)
    if resources.gpus and settings.gpu_resource:
        usage[settings.gpu_resource] = str(resources.gpus)
    reserved = ":".join(f"{name}={value}" for name, value in usage.items() if not _reserves(given, name))
    if "{" not in given:
        span = "" if re.search(r"\bspan\s*\[", given) else _span(resources)
        return f"rusage[{reserved}] {span}".strip() if reserved else span
    if reserved:
        raise ConfigError(
            f'LSF takes no second -R beside "{given}", so the job would go without rusage[{reserved}]: '
            "put that inside the braces"
        )
    return ""


def _span(resources: Resources) -> str:
    if resources.tasks == 1 or resources.nodes == 1:
        return "span[hosts=1]"
    if resources.nodes:
        return f"span[ptile={resources.threads * tasks_per_node(resources)}]"
    return f"span[block={resources.threads}]" if resources.threads > 1 else ""


def _reserves(requirement: str, resource: str) -> bool:
    return re.search(rf"\brusage\s*\[[^]]*\b{re.escape(resource)}\s*=", requirement) is not None


def _with_count(option: Option, gpus: int) -> Option:
    """Only the last -gpu counts, and one without a number asks for the site's default."""
    if option[0] != "-gpu" or len(option) != 2 or re.search(r"\bnum=", option[1]):
        return option
    return ("-gpu", f"num={gpus}" if option[1] == "-" else f"num={gpus}:{option[1]}")
