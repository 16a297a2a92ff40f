"""Undoes those options in the files of defaults, sge_request and sge_qstat, that would change what a command does."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from gridflow.errors import Refused, Unanswered
from gridflow.schedulers import _sge_request as request
from gridflow.schedulers._extras import values
from gridflow.schedulers.base import Option, group_arguments

_DEBIAN_DEFAULTS = "/etc/default/gridengine"
_DEBIAN_ROOT = "/var/lib/gridengine"
_CHANGES_THE_SUBMISSION = re.compile(r"-tc? .*|-verify|-w [vp]|-now y(es)?", re.IGNORECASE)
_WAITS = re.compile(r"-sync y(es)?", re.IGNORECASE)
# Each shows every job, and takes the place of a default of the same flag.
_WIDEST = {"-g": "d", "-q": "*", "-l": "qname=*"}


def variables(given: Mapping[str, str]) -> Mapping[str, str]:
    """What Debian's wrappers give to qsub and qstat, and nothing gives to the DRMAA library."""
    if given.get("SGE_ROOT"):
        return {}
    defaults = {"SGE_ROOT": _DEBIAN_ROOT} if os.path.isdir(_DEBIAN_ROOT) else {}
    with contextlib.suppress(OSError), open(_DEBIAN_DEFAULTS, errors="replace") as file:
        plain_value = r"""^(?:export +)?(SGE_(?:ROOT|CELL|QMASTER_PORT))=["']?([\w./-]+)["']?\s*$"""
        defaults.update(re.findall(plain_value, file.read(), re.M))
    return defaults


def for_qsub(directory: str, asked: Sequence[Option]) -> list[Option]:
    """What must come before all other options. Only -clear undoes -t or -verify, so the other defaults follow it."""
    defaults: list[Option] = []
    for path, options in _files("sge_request", directory):
        if any(_WAITS.fullmatch(" ".join(option)) for option in options):
            # Not even -clear undoes it, and a qsub that is killed while it waits stays registered with the qmaster.
            raise Refused(f'"-sync y" in {path} makes qsub wait until its job has ended: remove it, or install DRMAA')
        for option in (*options, ("-hard",)):
            defaults = [] if option == ("-clear",) else [*defaults, option]
    kept = [option for option in defaults if not _CHANGES_THE_SUBMISSION.fullmatch(" ".join(option))]
    if kept == defaults:
        return []
    # On one command line, queues would add up, and the first -b would count.
    replaced = {"-b", "-q"} if values(request.hard(asked), "-q") else {"-b"}
    return [("-clear",), *(option for option in kept if option[0] not in replaced)]


def for_qstat() -> list[Option]:
    """What makes qstat list all of the user's jobs."""
    widening: dict[str, Option] = {}
    for path, options in _files("sge_qstat"):
        for flag, *_ in options:
            if flag in ("-j", "-qs"):
                raise Unanswered(f'"{flag}" in {path} keeps qstat from listing every job: remove it')
            if flag in _WIDEST:
                widening[flag] = (flag, _WIDEST[flag])
    return list(widening.values())


def hide_queues() -> bool:
    flags = {option[0] for _, options in _files("sge_qstat") for option in options}
    return not flags.isdisjoint(("-ne", "-pe", "-U", "-j", "-qs", *_WIDEST))


def _files(name: str, *folders: str) -> Iterator[tuple[str, list[Option]]]:
    """The site's file, the user's, and those of the folders, from the weakest to the strongest."""
    known = {**variables(os.environ), **os.environ}
    site = os.path.join(known.get("SGE_ROOT", "/"), known.get("SGE_CELL", "default"), "common", name)
    # Grid Engine does not heed $HOME.
    own = (os.path.join(folder, f".{name}") for folder in (pwd.getpwuid(os.getuid()).pw_dir, *folders))
    for path in dict.fromkeys((site, *own)):
        try:
            with open(path, errors="surrogateescape") as file:
                arguments = shlex.split("".join(line for line in file if not line.lstrip().startswith("#")))
        except (OSError, ValueError):
            continue
        yield path, group_arguments(arguments)
