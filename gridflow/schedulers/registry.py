"""Finds schedulers by name: the modules in this folder, then the entry points of installed packages.

A question that the built-in ones can answer never looks at the installed packages, which takes long on a shared disk.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from gridflow.errors import ConfigError, did_you_mean
from gridflow.model.settings import OTHER_BACKENDS, one_of
from gridflow.schedulers.base import Scheduler

GROUP = "gridflow.schedulers"

BUILT_IN = tuple(
    name.removesuffix(".py")
    for name in sorted(os.listdir(os.path.dirname(__file__)))
    if re.fullmatch(r"[a-z]+\.py", name) and name not in ("base.py", "registry.py")
)

_NAME = re.compile(r"[a-z][a-z0-9_-]*")
_RESERVED = (*OTHER_BACKENDS, "auto")
_REQUIRED = ("name", "title", "executor", "submit_command", "job_id_expression", "job_variables")
# The attribute turns a feature on, and the method does its work.
_FEATURES = (
    ("index_variable", "element_id"),
    ("accounting_command", "account"),
    ("drmaa_signature", "native_options"),
    ("directive", "placement"),
)


@dataclass(frozen=True, slots=True)
class Entry:
    """A name that something declares, with its scheduler, or else why it has none."""

    name: str
    origin: str
    scheduler: Scheduler | None = None
    problem: str = ""

    @property
    def complaint(self) -> str:
        return f"the scheduler {self.name!r} from {self.origin} cannot be used: {self.problem}"


def load(name: str) -> Scheduler:
    """The scheduler of this name, which is not an alias. Raises `ConfigError` if it is unknown or broken."""
    if (entry := _entry(name)) is None:
        raise ConfigError(f"there is no scheduler {name!r}{did_you_mean(name, names()) or '; install its plug-in'}")
    if entry.scheduler is None:
        raise ConfigError(f"{entry.complaint}; repair or remove that package")
    return entry.scheduler


def named(name: str) -> tuple[Scheduler, ...]:
    """The schedulers that a name or an alias can mean, in the order of detection. Raises as `load` does."""
    return (name not in BUILT_IN and _by_alias(name)) or (load(name),)


@functools.cache
def built_ins() -> tuple[Scheduler, ...]:
    """Those that work, in the order of detection."""
    return _working(map(_built_in, BUILT_IN))


def plugins() -> tuple[Scheduler, ...]:
    """Those that work, in the order of detection."""
    return _working(map(_plugin, _declared()))


def entries() -> list[Entry]:
    """Everything that is declared, broken or not."""
    return [*map(_built_in, BUILT_IN), *map(_plugin, _declared())]


def names() -> tuple[str, ...]:
    """Every value of `cluster_queue_manager`. A broken plug-in's name is one, so that choosing it tells its fault."""
    aliases = [alias for scheduler in (*built_ins(), *plugins()) for alias in scheduler.aliases]
    return tuple(dict.fromkeys([*BUILT_IN, *_declared(), *aliases, *OTHER_BACKENDS]))


def is_known(name: str) -> bool:
    return name in OTHER_BACKENDS or name in BUILT_IN or bool(_by_alias(name)) or name in _declared()


def parse_name(value: object) -> str:
    """A value of `cluster_queue_manager`."""
    name = str(value).strip().lower()
    return name if is_known(name) else one_of(*names())(name)


def _entry(name: str) -> Entry | None:
    if name in BUILT_IN:
        return _built_in(name)
    return _plugin(name) if name in _declared() else None


def _by_alias(alias: str) -> tuple[Scheduler, ...]:
    found = tuple(scheduler for scheduler in built_ins() if alias in scheduler.aliases)
    if found or alias in _declared():
        return found
    return tuple(scheduler for scheduler in plugins() if alias in scheduler.aliases)


def _working(among: Iterable[Entry]) -> tuple[Scheduler, ...]:
    found = (entry.scheduler for entry in among if entry.scheduler)
    return tuple(sorted(found, key=lambda scheduler: (scheduler.detection_rank, scheduler.name)))


def _built_in(name: str) -> Entry:
    return _imported(name, f"{GROUP}.{name}:SCHEDULER", "gridflow")


def _plugin(name: str) -> Entry:
    (target, package), *rivals = _declared()[name].items()
    if rivals:
        packages = " and ".join(_declared()[name].values())
        return Entry(name, packages, problem="more than one package declares that name")
    if _is_taken(name):
        return Entry(name, package, problem="gridflow itself uses that name")
    entry = _imported(name, target, package)
    for alias in filter(_is_taken, entry.scheduler.aliases if entry.scheduler else ()):
        return Entry(name, package, problem=f"gridflow itself uses its alias {alias!r}")
    return entry


def _is_taken(name: str) -> bool:
    return name in (*BUILT_IN, *_RESERVED) or any(name in scheduler.aliases for scheduler in built_ins())


@functools.cache
def _imported(name: str, target: str, origin: str) -> Entry:
    try:
        found = pkgutil.resolve_name(target)
        if not (isinstance(found, type) and issubclass(found, Scheduler)):
            return Entry(name, origin, problem=f"{target} is not a subclass of {GROUP}.Scheduler")
        if faults := list(_faults(found, name)):
            return Entry(name, origin, problem="; ".join(faults))
        return Entry(name, origin, found())
    except (Exception, SystemExit) as error:  # Another's code can raise anything, and the rest must still work.
        return Entry(name, origin, problem=f"loading {target} raised {type(error).__name__}: {error}")


def _faults(found: type[Scheduler], name: str) -> Iterator[str]:
    def has(member: str) -> bool:
        return getattr(found, member, None) != getattr(Scheduler, member, None)

    if lacking := [*(member for member in _REQUIRED if not has(member)), *sorted(found.__abstractmethods__)]:
        yield f"it lacks {', '.join(lacking)}"
    # Journals record the class's name, and a later process must find the scheduler by it.
    if has("name") and found.name != name:
        yield f"its class has the name {found.name!r}"
    if not isinstance(found.aliases, tuple) or not all(map(_NAME.fullmatch, (name, *found.aliases))):
        yield "its name, and each in the tuple of its aliases, must be lower-case letters, digits, - and _"
    if not isinstance(found.detection_rank, int):
        yield "its detection_rank must be a whole number"
    for member, annotation in Scheduler.__annotations__.items():
        if "re.Pattern" in annotation and has(member) and not isinstance(getattr(found, member), re.Pattern):
            yield f"its {member} must come from re.compile"
    for attribute, method in _FEATURES:
        if has(attribute) and not has(method):
            yield f"it has {attribute} without {method}"


def _declared() -> Mapping[str, Mapping[str, str]]:
    """For each name that other packages declare, every `module:Class` that is given for it, with its package."""
    return _scan(tuple(sys.path))


@functools.lru_cache(maxsize=1)
def _scan(path: tuple[str, ...]) -> Mapping[str, Mapping[str, str]]:
    if not any(map(_may_hold_plugin, path)):
        return {}
    from importlib import metadata

    declared: dict[str, dict[str, str]] = {}
    seen = set()
    for distribution in metadata.distributions():
        # With `entry_points()`, one damaged package would hide all the others.
        with contextlib.suppress(OSError, TypeError, ValueError):
            points = distribution.entry_points.select(group=GROUP)
            # Of two copies of a package, the first on the path is the one that is imported.
            if points and (package := distribution.name) not in seen and package != "gridflow":
                seen.add(package)
                for point in points:
                    target = "".join(point.value.partition("[")[0].split())
                    declared.setdefault(point.name.lower(), {})[target] = f"{package} {distribution.version}"
    return declared


def _may_hold_plugin(folder: str) -> bool:
    """Few sites have a plug-in, and this shows it in a fraction of the time that importing `metadata` takes."""
    try:
        listed = os.listdir(folder or ".")
    except OSError:
        # An archive is left to `metadata`.
        return os.path.isfile(folder)
    for name in listed:
        if name.lower().endswith(("dist-info", "egg-info")) and not re.match(r"gridflow(\.|-\d)", name):
            with contextlib.suppress(OSError), open(os.path.join(folder, name, "entry_points.txt"), "rb") as file:
                if GROUP.encode() in file.read():
                    return True
    return False
