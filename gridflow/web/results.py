"""The outputs of a run: listing them, and downloading a file or a whole folder."""

from __future__ import annotations

import glob
import io
import os
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from fastapi.responses import FileResponse, Response, StreamingResponse

from gridflow.remote.paths import BOOKKEEPING, OutsideFolder, plain, readable
from gridflow.web.folder import RunFolder, not_fetched_entry, printable
from gridflow.web.follower import RunFollower
from gridflow.web.guards import attachment
from gridflow.web.logs import chunks
from gridflow.web.refusals import Conflict, NotFound
from gridflow.web.schemas import FileEntry, Listing, Run
from gridflow.workflow.read.text import GLOB_PART

_BYTES = "application/octet-stream"


class Results:
    """An output outside the run's folder stays where its rule made it, and is read there."""

    def __init__(self, run: Run, follower: RunFollower) -> None:
        self._run, self._follower = run, follower
        self._folder = RunFolder(follower.folder(run), run.cluster_id)

    def listing(self, offset: int, limit: int) -> Listing:
        """What was not fetched comes first, and hides any older file of its name."""
        left = self._folder.not_fetched()
        paths = list(dict.fromkeys(chain(left, self._outputs())))
        items = []
        for path in paths[offset : offset + limit]:
            if path in left:
                items.append(not_fetched_entry(path, left[path]))
            else:
                items += self._outside_entry(path) if self._is_outside(path) else self._folder.entries([path])
        return Listing(items=items, total=len(paths))

    def is_outside_output(self, path: str) -> bool:
        return self._is_outside(path) and path in self._outputs()

    def download(self, path: str) -> Response:
        """Only for a path inside the folder."""
        found = self._folder.find(path)
        below = "" if plain(path) == "." else f"{plain(path)}/"
        if left := [one for one in self._folder.not_fetched() if one.startswith(below)]:
            raise Conflict(
                f"The archive would lack {len(left):,} file(s) that only the cluster has, such as {printable(left[0])}."
            )
        return _download(found, posixpath.basename(plain(path)) if below else self._run.run_id)

    def download_outside(self, path: str) -> Response:
        name = posixpath.basename(path)
        if not self._run.cluster_id:
            return _download(self._folder.path / path, name)
        content = self._follower.detached(self._run).send(path)
        name += {b"f": "", b"d": ".tar"}[next(content)]
        return StreamingResponse(content, headers=attachment(name), media_type=_BYTES)

    def _outputs(self) -> Iterator[str]:
        for instance in reversed(self._folder.status().instances):
            for path in instance.outputs if instance.state == "completed" else ():
                yield from self._matches(path) if GLOB_PART.search(path) else [path]

    def _matches(self, pattern: str) -> list[str]:
        # The status does not say whether a `*` is part of a name.
        if (self._run.cluster_id and self._is_outside(pattern)) or os.path.lexists(self._folder.path / pattern):
            return [pattern]
        return sorted(glob.glob(pattern, root_dir=self._folder.path, recursive=True))

    def _is_outside(self, path: str) -> bool:
        try:
            readable(self._folder.path, path)
        except OutsideFolder:
            return True
        return False

    def _outside_entry(self, path: str) -> list[FileEntry]:
        entry = FileEntry(
            name=posixpath.basename(printable(path)),
            path=printable(path),
            is_folder=False,
            size=None,
            modified=self._run.ended or self._run.created,
            is_outside=True,
        )
        if self._run.cluster_id:
            return [entry]
        with suppress(OSError):
            status = (found := self._folder.path / path).stat()
            entry.is_folder, entry.modified = found.is_dir(), status.st_mtime
            entry.size = None if entry.is_folder else status.st_size
            return [entry]
        return []


def _download(found: Path, name: str) -> Response:
    if found.is_dir():
        return StreamingResponse(_archive(found.resolve(), name), headers=attachment(f"{name}.tar"), media_type=_BYTES)
    if not found.is_file():
        raise NotFound(f"{name[:200]!r} is gone, or is no ordinary file.")
    return FileResponse(found, headers=attachment(name), media_type=_BYTES)


def _archive(folder: Path, name: str) -> Iterator[bytes]:
    """A tar file, made as it is sent. Links stay links. An error cuts it short, which the browser reports."""
    with tarfile.open(fileobj=io.BytesIO(), mode="w") as headers:
        pending = [(folder, name)]
        while pending:
            path, inside = pending.pop()
            # A socket has none.
            if not (header := headers.gettarinfo(path, inside)):
                continue
            yield header.tobuf()
            if header.isdir():
                names = sorted(set(os.listdir(path)) - set(BOOKKEEPING), reverse=True)
                pending += [(path / one, f"{inside}/{one}") for one in names]
            elif header.isreg():
                yield from _content(path, header.size)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _content(path: Path, size: int) -> Iterator[bytes]:
    sent = 0
    with open(path, "rb") as file:
        for chunk in chunks(file):
            sent += len(chunk)
            yield chunk
    if sent != size:
        raise OSError(f"{path} changed while it was being archived.")
    yield bytes(-size % tarfile.BLOCKSIZE)
