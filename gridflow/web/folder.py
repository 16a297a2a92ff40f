"""A run's folder on the server: its files, and the last that was heard of its progress."""

from __future__ import annotations

import csv
import gzip
import heapq
import io
import os
import posixpath
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from gridflow.errors import ConfigError
from gridflow.model import read_log
from gridflow.remote.detached import LOG_BYTES, Progress, tells_of_leftovers
from gridflow.remote.entries import SECOND
from gridflow.remote.ledger import REASONS, NotFetched
from gridflow.remote.memory import memory_file, recall
from gridflow.remote.paths import BOOKKEEPING, LAUNCH, OutsideFolder, plain, readable, replacing, writable
from gridflow.web.refusals import Conflict, Invalid, NotFound
from gridflow.web.schemas import FileEntry, Instance, Listing, Preview, WorkflowStatus

RULE_FILE = "main.oxoflow"
PREVIEW_BYTES = 256 << 10
PREVIEW_ROWS = 500
PREVIEW_COLUMNS = 100
IMAGE_BYTES = 20 << 20
IMAGES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".svg": "image/svg+xml",
}
_DELIMITERS = {".tsv": "\t", ".csv": ","}


class RunFolder:
    def __init__(self, path: Path, cluster_id: str | None = None) -> None:
        self.path = path
        self._memory = memory_file(path, cluster_id)
        self._status = path / LAUNCH / "status.json"
        self._log = path / LAUNCH / "driver.log"

    def save_progress(self, progress: Progress) -> None:
        # A status that this version cannot read must not keep the run from being followed to its end.
        with suppress(ValidationError):
            _save_if_new(self._status, WorkflowStatus.model_validate(progress.status).model_dump_json().encode())
        _save_if_new(self._log, progress.log)

    def status(self) -> WorkflowStatus:
        try:
            found = self._status.stat()
        except FileNotFoundError:
            return WorkflowStatus()
        return _read_status(self._status, found.st_ino, found.st_mtime_ns)

    def not_fetched(self) -> Mapping[str, NotFetched]:
        """The files that only the cluster had when it was last looked at."""
        try:
            found = self._memory.stat()
            return _read_not_fetched(self._memory, found.st_ino, found.st_mtime_ns, found.st_size)
        except (FileNotFoundError, ConfigError):
            return {}

    def only_on_cluster(self, limit: int) -> Listing:
        left = self.not_fetched()
        return Listing(items=[not_fetched_entry(*one) for one in islice(left.items(), limit)], total=len(left))

    def results(self, offset: int, limit: int) -> Listing:
        """What was not fetched comes first, and hides any older file of its name."""
        left = self.not_fetched()
        instances = reversed(self.status().instances)
        outputs = [path for item in instances if item.state == "completed" for path in item.outputs if path not in left]
        shown = [*left, *outputs][offset : offset + limit]
        items = [not_fetched_entry(path, left[path]) for path in shown if path in left]
        items += self.entries(path for path in shown if path not in left)
        return Listing(items=items, total=len(left) + len(outputs))

    def stopped_for_leftovers(self) -> bool:
        return tells_of_leftovers(self.driver_log())

    def instance(self, name: str) -> Instance:
        for instance in self.status().instances:
            if instance.name == name:
                return instance
        raise NotFound(f"The run has no instance {name[:200]!r}.")

    def driver_log(self) -> str:
        return read_log(str(self._log))

    def tail(self, path: str) -> str:
        found = readable(self.path, path)
        return read_log(str(found), LOG_BYTES) if found.is_file() else ""

    def lines_with(self, path: str, text: str) -> list[bytes]:
        if not (found := readable(self.path, path)).is_file():
            return []
        wanted = text.encode()
        with open(found, "rb") as lines:
            return [line for line in lines if wanted in line]

    def upload_path(self, path: str) -> Path:
        if plain(path).split("/")[0] in BOOKKEEPING:
            raise Invalid(f"{path!r} is kept for gridflow's own records.")
        try:
            target = writable(self.path, path)
        except (FileExistsError, NotADirectoryError):
            raise Conflict(f"A part of {path!r} is a file, not a folder.") from None
        if target.is_dir():
            raise Conflict(f"{path!r} is a folder.")
        return target

    def find(self, path: str) -> Path:
        """A file or folder that the user may read."""
        found = readable(self.path, path)
        is_hidden = found.relative_to(self.path.resolve()).as_posix().split("/")[0] in BOOKKEEPING
        if is_hidden or not (os.path.isfile(found) or os.path.isdir(found)):
            if left := self.not_fetched().get(plain(path)):
                raise NotFound(f"{path[:200]!r} is only on the cluster: {REASONS[left.reason]}.")
            raise NotFound(f"The run has no file {path[:200]!r}.")
        return found

    def listing(self, path: str, offset: int, limit: int) -> Listing:
        with os.scandir(self.find(path)) as scan:
            names = [(not os.path.isdir(entry), entry.name) for entry in scan if entry.name not in BOOKKEEPING]
        shown = heapq.nsmallest(offset + limit, names)[offset:]
        return Listing(items=self.entries(posixpath.join(path, name) for _, name in shown), total=len(names))

    def entries(self, paths: Iterable[str]) -> list[FileEntry]:
        """Those of the paths that exist and stay inside the folder."""
        entries = []
        for path in paths:
            with suppress(NotFound, OutsideFolder):
                found = self.find(path)
                shown = _printable(plain(path))
                size = None if found.is_dir() else found.stat().st_size
                name, modified = posixpath.basename(shown), found.stat().st_mtime
                entries.append(FileEntry(name=name, path=shown, is_folder=size is None, size=size, modified=modified))
        return entries

    def preview(self, path: str) -> Preview:
        if (file := self.find(path)).is_dir():
            raise Invalid(f"{path!r} is a folder.")
        preview = Preview(path=plain(path), size=file.stat().st_size, kind="binary")
        if image_type(file):
            preview.kind = "image"
        elif (head := _head(file)) is not None and b"\0" not in head:
            preview.kind, preview.truncated = "text", len(head) > PREVIEW_BYTES
            preview.text = head[:PREVIEW_BYTES].decode("utf-8-sig", errors="replace")
            if delimiter := _DELIMITERS.get(Path(file.name.lower().removesuffix(".gz")).suffix):
                _tabulate(preview, delimiter)
        return preview


def not_fetched_entry(path: str, left: NotFetched) -> FileEntry:
    return FileEntry(
        name=posixpath.basename(_printable(path)),
        path=_printable(path),
        is_folder=False,
        size=left.there.size,
        modified=left.there.modified / SECOND,
        not_fetched=REASONS[left.reason],
    )


def _printable(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def image_type(file: Path) -> str | None:
    return IMAGES.get(file.suffix.lower()) if file.stat().st_size <= IMAGE_BYTES else None


def _head(file: Path) -> bytes | None:
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else open(file, "rb") as content:
            return content.read(PREVIEW_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return None


def _tabulate(preview: Preview, delimiter: str) -> None:
    text = preview.text.rpartition("\n")[0] if preview.truncated else preview.text
    # In a TSV file a quote is an ordinary character, as in FASTQ qualities.
    quoting: Literal[0, 3] = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    with suppress(csv.Error):
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, quoting=quoting)
        if rows := list(islice(filter(None, reader), PREVIEW_ROWS + 1)):
            preview.kind, preview.rows = "table", [row[:PREVIEW_COLUMNS] for row in rows[:PREVIEW_ROWS]]
            preview.truncated |= preview.rows != rows


def _save_if_new(file: Path, content: bytes) -> None:
    if not file.exists() or file.read_bytes() != content:
        with replacing(file) as new:
            new.write(content)


@lru_cache(maxsize=8)
def _read_not_fetched(file: Path, *version: int) -> Mapping[str, NotFetched]:
    return memory.files.not_fetched if (memory := recall(file)) else {}


@lru_cache(maxsize=8)
def _read_status(file: Path, *version: int) -> WorkflowStatus:
    return WorkflowStatus.model_validate_json(file.read_bytes())
