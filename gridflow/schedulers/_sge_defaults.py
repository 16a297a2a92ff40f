"""Undoes those options in the files of defaults, sge_request and sge_qstat, that would change what a command does."""

from __future__ import annotations

import os
import pwd
import re
import shlex
from collections.abc import Iterator, Sequence

from gridflow.errors import Refused, Unanswered
from gridflow.schedulers import _sge_request as request
from gridflow.schedulers._extras import values
from gridflow.schedulers.base import Option, group_arguments

_CHANGES_THE_SUBMISSION = re.compile(r"-tc? .*|-verify|-w [vp]|-now y(es)?", re.IGNORECASE)
_WAITS = re.compile(r"-sync y(es)?", re.IGNORECASE)
# Each shows every job, and takes the place of a default of the same flag.
_WIDEST = {"-g": "d", "-q": "*", "-l": "qname=*"}


def for_qsub(cell: str, directory: str, asked: Sequence[Option]) -> list[Option]:
    """What must come before all other options. Only -clear undoes -t or -verify, so the other defaults follow it."""
    defaults: list[Option] = []
    for path, options in _files(cell, "sge_request", directory):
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


def for_qstat(cell: str) -> list[Option]:
    """What makes qstat list all of the user's jobs."""
    widening: dict[str, Option] = {}
    for path, options in _files(cell, "sge_qstat"):
        for flag, *_ in options:
            if flag in ("-j", "-qs"):
                raise Unanswered(f'"{flag}" in {path} keeps qstat from listing every job: remove it')
            if flag in _WIDEST:
                widening[flag] = (flag, _WIDEST[flag])
    return list(widening.values())


def hide_queues(cell: str) -> bool:
    flags = {option[0] for _, options in _files(cell, "sge_qstat") for option in options}
    return not flags.isdisjoint(("-ne", "-pe", "-U", "-j", "-qs", *_WIDEST))


def _files(cell: str, name: str, *folders: str) -> Iterator[tuple[str, list[Option]]]:
    """The site's file, the user's, and those of the folders, from the weakest to the strongest."""
    site = os.path.join(cell, "common", name)
    # Grid Engine does not heed $HOME.
    own = (os.path.join(folder, f".{name}") for folder in (pwd.getpwuid(os.getuid()).pw_dir, *folders))
    for path in dict.fromkeys((site, *own)):
        try:
            with open(path, errors="surrogateescape") as file:
                arguments = shlex.split("".join(line for line in file if not line.lstrip().startswith("#")))
        except (OSError, ValueError):
            continue
        yield path, group_arguments(arguments)
