"""A run's folder on the server: its files, and the last that was heard of its progress."""

from __future__ import annotations

import csv
import gzip
import heapq
import io
import os
import posixpath
import zlib
from collections.abc import Iterable, Iterator, Mapping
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
from gridflow.remote.paths import (
    BOOKKEEPING,
    LAUNCH,
    STATE,
    OutsideFolder,
    folders_above,
    plain,
    readable,
    replacing,
    writable,
)
from gridflow.web.logs import end_of, whole, without_codes
from gridflow.web.refusals import Conflict, Invalid, NotFound
from gridflow.web.rule_log import lines_with
from gridflow.web.schemas import FileEntry, Instance, Listing, Preview, WorkflowStatus
from gridflow.workflow.run.checkpoint import read_header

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
_LAST_LINES, _LAST_WORDS = 5, 2000
_DELIMITERS = {".tsv": "\t", ".csv": ","}


class RunFolder:
    def __init__(self, path: Path, cluster_id: str | None = None) -> None:
        self.path = path
        self._memory = memory_file(path, cluster_id)
        self._status = path / LAUNCH / "status.json"
        self._log = path / LAUNCH / "driver.log"
        self._whole_log = path / LAUNCH / "whole-driver.log"
        self._earlier_runs = path / LAUNCH / "earlier-runs"

    def begin_attempt(self) -> None:
        """The status stays until the attempt has a plan of its own, so a note is made of whose it is."""
        runs = {self.status().run}
        with suppress(ConfigError):
            runs.add(read_header(str(self.path / STATE)).get("run"))
        self._earlier_runs.parent.mkdir(exist_ok=True)
        _save_if_new(self._earlier_runs, "\n".join(map(str, filter(None, runs))).encode())
        self._log.unlink(missing_ok=True)
        self._whole_log.unlink(missing_ok=True)

    def status_is_of_earlier_attempt(self) -> bool:
        return self.status().run in read_log(str(self._earlier_runs)).split()

    def failures(self) -> list[Instance]:
        """Of the last attempt."""
        return [] if self.status_is_of_earlier_attempt() else self.status().failures()

    def last_words(self) -> str:
        """Why `gridflow run` failed, where no instance did."""
        lines = without_codes(self.driver_log().decode(errors="replace")).strip().splitlines()
        errors = [number for number, line in enumerate(lines) if line.startswith("Error: ")]
        return "\n".join(lines[errors[0] :] if errors else lines[-_LAST_LINES:]).removeprefix("Error: ")[:_LAST_WORDS]

    def save_whole_log(self, content: Iterable[bytes]) -> None:
        with replacing(self._whole_log) as file:
            file.writelines(content)

    def fetched_driver_log(self) -> Iterator[bytes]:
        if not self._whole_log.exists() and len(self.driver_log()) >= LOG_BYTES:
            raise NotFound("Only the end of this log was fetched from the cluster.")
        return whole(self._whole_log if self._whole_log.exists() else self._log)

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

    def stopped_for_leftovers(self) -> bool:
        return tells_of_leftovers(self.driver_log().decode(errors="replace"))

    def instance(self, name: str) -> Instance:
        for instance in self.status().instances:
            if instance.name == name:
                return instance
        raise NotFound(f"The run has no instance {name[:200]!r}.")

    def driver_log(self) -> bytes:
        return end_of(self._log)

    def tail(self, path: str) -> bytes:
        return end_of(readable(self.path, path))

    def whole(self, path: str) -> Iterator[bytes]:
        return whole(readable(self.path, path))

    def lines_with(self, path: str, text: str) -> list[bytes]:
        return lines_with(readable(self.path, path), text)

    def profiles(self) -> list[str]:
        return sorted(file.stem for kind in ("toml", "oxoflow") for file in self.path.glob(f"profiles/*.{kind}"))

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

    def remove(self, path: str) -> int:
        """Returns the file's size. The folders that this leaves empty go too, since a glob would match them."""
        self.find(path)
        size = (file := self.upload_path(path)).lstat().st_size
        file.unlink()
        with suppress(OSError):
            for folder in folders_above(plain(path)):
                (self.path / folder).rmdir()
        return size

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
                shown = printable(plain(path))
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
        name=posixpath.basename(printable(path)),
        path=printable(path),
        is_folder=False,
        size=left.there.size,
        modified=left.there.modified / SECOND,
        not_fetched=REASONS[left.reason],
    )


def printable(path: str) -> str:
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
