"""Private temporary folders for the statements of one submission."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import tempfile
from collections import deque

from gridflow.model import Request


class Scratch:
    """A folder that was left empty is renamed for the next statement, which costs a tenth of making it anew."""

    def __init__(self, parent: str, token: str, size: int = 0) -> None:
        self.parent = parent
        self._prefix = f"{parent}/gridflow.{token}."
        self._spares: deque[str] = deque()
        self._to_come = size

    def make(self, position: int) -> str:
        path = f"{self._prefix}{position}"
        self._to_come -= 1
        try:
            os.rename(self._spares.pop(), path)
        except (IndexError, OSError):
            os.mkdir(path, 0o700)
        return path

    def remove(self, position: int) -> None:
        path = f"{self._prefix}{position}"
        with contextlib.suppress(OSError):
            if self._to_come > len(self._spares) and os.lstat(path).st_mode == 0o40700 and not os.listdir(path):
                os.rename(path, spare := f"{path}.spare")
                self._spares.append(spare)
                return
        shutil.rmtree(path, ignore_errors=True)

    def remove_spares(self) -> None:
        while self._spares:
            shutil.rmtree(self._spares.pop(), ignore_errors=True)

    def remove_all(self) -> None:
        """For a submission whose driver died."""
        for path in glob.glob(f"{glob.escape(self._prefix)}*"):
            shutil.rmtree(path, ignore_errors=True)


def scratch_parent(request: Request, variables: dict[str, str]) -> str:
    """`cluster_tmpdir` may name a variable that only the cluster's nodes have."""
    from string import Template

    with contextlib.suppress(KeyError, ValueError, OSError):
        if request.settings.tmpdir:
            parent = os.path.join(request.directory, Template(request.settings.tmpdir).substitute(variables))
            os.makedirs(parent, exist_ok=True)
            return parent
    own = variables.get("TMPDIR")
    return os.path.join(request.directory, own) if own and os.access(own, os.W_OK) else tempfile.gettempdir()
