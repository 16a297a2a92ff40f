"""A browser sends no file modes, so an uploaded program is known by how it begins."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from pathlib import Path

from gridflow.remote.paths import replacing

# A GTF file may begin with `#!genome-build`, and is data.
_SCRIPT = re.compile(rb"#![ \t]*/")
_PROGRAM = b"\x7fELF"
_LONGEST_LINE = 4096


def make_runnable(file: Path) -> None:
    """The kernel runs no script with a BOM, or with CRLF after `#!`."""
    with open(file, "rb") as content:
        first = content.readline(_LONGEST_LINE)
        is_script = bool(_SCRIPT.match(line := first.removeprefix(BOM_UTF8)))
        if is_script and (line != first or line.endswith(b"\r\n")):
            with replacing(file) as clean:
                clean.write(line.replace(b"\r\n", b"\n"))
                clean.writelines(one.replace(b"\r\n", b"\n") for one in content)
    if is_script or first.startswith(_PROGRAM):
        mode = file.stat().st_mode
        file.chmod(mode | (mode & 0o444) >> 2)
