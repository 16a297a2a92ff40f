"""Where DRMAA libraries are, and the environment that they need."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Mapping

# Debian keeps each scheduler's library in a folder of its own, which the loader does not search.
_FOLDERS = ("/usr/local/lib", "/usr/local/lib64", "/usr/lib", "/usr/lib64", "/usr/lib/*-gnu", "/usr/lib/*-drmaa/lib")
_DEBIAN_DEFAULTS = "/etc/default/gridengine"
_DEBIAN_ROOT = "/var/lib/gridengine"
_NEEDED = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TZ|LANG|LC_ALL|LD_LIBRARY_PATH|PYTHONHOME|KRB5\w+"
    r"|(SGE|SLURM|PBS|LSF|LSB|DRMAA)_\w+"
)
# Debian's Grid Engine library pulls in jemalloc, which needs more static TLS than a running process has to spare.
_TUNABLES = "glibc.rtld.optional_static_tls=4096"


def candidates(variables: Mapping[str, str]) -> list[str]:
    """The libraries to try, in order. One that the user names is the only one."""
    if named := variables.get("DRMAA_LIBRARY_PATH"):
        return [os.path.abspath(named) if os.sep in named else named]
    patterns = [glob.escape(folder) for folder in variables.get("LD_LIBRARY_PATH", "").split(":") if folder]
    if root := variables.get("SGE_ROOT"):
        patterns += [f"{glob.escape(root)}/lib/{glob.escape(variables.get('SGE_ARCH', '')) or '*'}"]
    found = (path for folder in (*patterns, *_FOLDERS) for path in sorted(glob.glob(f"{folder}/libdrmaa.so*")))
    return list(dict.fromkeys(os.path.realpath(path) for path in found if os.path.isfile(path)))


def environment(library: str, variables: Mapping[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in variables.items() if _NEEDED.fullmatch(name)}
    defaults = {} if kept.get("SGE_ROOT") else _debian_defaults()
    return defaults | kept | {"DRMAA_LIBRARY_PATH": library, "GLIBC_TUNABLES": _TUNABLES}


def _debian_defaults() -> dict[str, str]:
    """What Debian's wrappers give to qsub and qstat, and nothing gives to the library."""
    defaults = {"SGE_ROOT": _DEBIAN_ROOT} if os.path.isdir(_DEBIAN_ROOT) else {}
    with contextlib.suppress(OSError), open(_DEBIAN_DEFAULTS, errors="replace") as file:
        plain_value = r"""^(?:export +)?(SGE_(?:ROOT|CELL|QMASTER_PORT))=["']?([\w./-]+)["']?\s*$"""
        defaults.update(re.findall(plain_value, file.read(), re.M))
    return defaults
