"""Where DRMAA libraries are, and the environment that they need."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping, Sequence

from gridflow.backends.batch.commands import client_environment
from gridflow.node.variables import sent_by_library
from gridflow.schedulers import Scheduler

# Debian keeps each scheduler's library in a folder of its own, which the loader does not search.
_FOLDERS = ("/usr/local/lib", "/usr/local/lib64", "/usr/lib", "/usr/lib64", "/usr/lib/*-gnu", "/usr/lib/*-drmaa/lib")
_NEEDED = re.compile(r"PATH|HOME|USER|LOGNAME|SHELL|TZ|LANG|LC_ALL|LD_LIBRARY_PATH|PYTHONHOME|KRB5\w+|DRMAA_\w+")
# A library that pulls in jemalloc needs more static TLS than a running process has to spare. It must load even to
# say that it is another scheduler's.
_TUNABLES = "glibc.rtld.optional_static_tls=4096"


def candidates(schedulers: Sequence[Scheduler], variables: Mapping[str, str]) -> list[str]:
    """The libraries to try, in order. One that the user names is the only one."""
    if named := variables.get("DRMAA_LIBRARY_PATH"):
        return [os.path.abspath(named) if os.sep in named else named]
    patterns = [glob.escape(folder) for folder in variables.get("LD_LIBRARY_PATH", "").split(":") if folder]
    patterns += [folder for scheduler in schedulers for folder in scheduler.drmaa_folders(variables)]
    found = (path for folder in (*patterns, *_FOLDERS) for path in sorted(glob.glob(f"{folder}/libdrmaa.so*")))
    return list(dict.fromkeys(os.path.realpath(path) for path in found if os.path.isfile(path)))


def environment(library: str, schedulers: Sequence[Scheduler], variables: Mapping[str, str]) -> dict[str, str]:
    """For a library that may be any of these schedulers'."""
    kept = {name: value for name, value in variables.items() if _NEEDED.fullmatch(name)}
    for scheduler in schedulers:
        own, wanted = client_environment(scheduler, variables), (scheduler.drmaa_variables, scheduler.address_variables)
        kept |= scheduler.drmaa_defaults(variables)
        kept |= {name: value for name, value in own.items() if any(one and one.fullmatch(name) for one in wanted)}
    kept |= {"DRMAA_LIBRARY_PATH": library, "GLIBC_TUNABLES": _TUNABLES}
    return kept | sent_by_library(kept)
