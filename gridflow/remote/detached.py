"""A run that goes on without whoever started it. Every step can be repeated, so it can be picked up at any point."""

from __future__ import annotations

import json
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gridflow.remote.connection import Connection
from gridflow.remote.ledger import NotFetched
from gridflow.remote.memory import Memory, is_copy, memory_file, recall, remember
from gridflow.remote.mirror import Mirror
from gridflow.remote.paths import LAUNCH
from gridflow.remote.shell import RemoteError, Shell, Unreachable, UsedByAnother
from gridflow.remote.transfer import RemoteFolder

POLL_SECONDS = 5.0
LONGEST_PAUSE = 120.0
SILENCE_SECONDS = 180.0
"""How long a driver's heartbeat may stand still before it counts as dead."""
OTHER_HOST_SECONDS = 90
"""How long another login node has to end the processes that a run left there."""
LOG_BYTES = 256 << 10
_CANCELLED = 130
_LAST_WORDS = 8192


@dataclass(frozen=True)
class Progress:
    outcome: str | None = None
    """completed, failed, cancelled or interrupted, once the driver has ended."""
    exit_code: int | None = None
    status: dict[str, Any] | None = None
    """What `gridflow status --json` says."""
    log: bytes = b""
    log_size: int = 0


class DetachedRun:
    """The run in `folder`, driven through `connection`, or on this machine if there is none."""

    def __init__(self, folder: Path, connection: Connection | None, run_id: str) -> None:
        self.folder = folder.resolve()
        self.notes: list[str] = []
        self._is_remote = connection is not None
        self._shell = replace(Shell.through(connection), claim=self._claim) if connection else Shell.here()
        self._file = memory_file(self.folder, connection.id if connection else None)
        self._stem = f"{connection.remote_dir.rstrip('/')}/runs/{run_id}" if connection else str(self.folder)
        self.memory = (recalled := recall(self._file)) or Memory(self._stem)
        if not connection:
            self.memory.remote_folder = str(self.folder)
        remote = RemoteFolder(self._shell, self.memory.remote_folder)
        self.mirror = Mirror(self.folder, remote, self.memory.files, self._remember)
        self._beat: bytes | None = None
        self._beat_seen = 0.0
        self._has_marked = False
        if connection and recalled and is_copy(self._file, recalled):
            self._leave("This folder is a copy, or has moved to another disk")
        elif self.memory.notice:
            self.notes.append(self.memory.notice)

    def mark(self) -> None:
        """Leave a new mark in the remote folder, by which any twin of this folder sees that it has been used."""
        if not self._is_remote or self._has_marked:
            return
        self.memory.marks.append(mark := secrets.token_hex(8))
        self._remember()
        try:
            self._call("mark", mark)
        except UsedByAnother:
            self._give_way()
            self.mark()
            return
        except Unreachable:
            raise
        except RemoteError:
            # The disk there may be full, and the send that follows may be what makes room.
            return
        self.memory.marks, self._has_marked = [mark], True
        self._remember()

    def stage(self) -> None:
        self.mark()
        self._sync(self.mirror.push)

    def collect(self, attempt: int) -> None:
        """Bring back the files of an attempt that has ended."""
        self._sync(lambda: self.mirror.pull(attempt))
        self.memory.ended, self.memory.arguments, self.memory.notice = attempt, [], ""
        self._has_marked = False
        self._remember()

    def advance(self, attempt: int, arguments: Sequence[str], cancel: bool = False) -> Progress:
        """Start `gridflow ARGUMENTS` as this attempt unless that has been done, or cancel it; then look at it."""
        try:
            return self._advance(attempt, arguments, cancel)
        except UsedByAnother:
            self._give_way()
            return self._advance(attempt, arguments, cancel)

    def ask(self, *arguments: str) -> Any:
        """The JSON that `gridflow ARGUMENTS` prints in the run's folder."""
        fields, errors = self._shell.call("ask", self.memory.remote_folder, *arguments)
        if (answer := _json(b"".join(fields))) is None:
            raise RemoteError(f"{self._shell.name}: {errors or 'gridflow gave no answer.'}")
        return answer

    def tail(self, path: str) -> bytes:
        """One byte more than `LOG_BYTES` tells that the log is longer."""
        return b"".join(self._call("tail", path, str(LOG_BYTES + 1)))

    def whole(self, path: str) -> Iterator[bytes]:
        """A log in the run's folder."""
        return self._stream("whole", path)

    def send(self, path: str) -> Iterator[bytes]:
        """First `f` and then the file, or `d` and then a tar file of the folder or of the glob's matches."""
        content = self._stream("send", path)
        first = next(content)
        yield first[:1]
        yield first[1:]
        yield from content

    def lines_with(self, path: str, text: str) -> list[bytes]:
        return b"".join(self._call("grep", path, text)).splitlines()

    def remove_remote_copy(self) -> None:
        if self._has_remote_copy():
            self.end_processes()
            self.mirror.remote.remove()

    def may_have_sent_files(self) -> bool:
        return bool(self.memory.files.synced or self.memory.files.sending)

    def end_processes(self) -> None:
        """End what the rules of any attempt have left running. The driver must have ended."""
        self._call("end_processes", str(OTHER_HOST_SECONDS))

    def only_copies(self) -> dict[str, NotFetched]:
        """What removing the remote copy would destroy."""
        return self.mirror.only_copies() if self._has_remote_copy() else {}

    def free_remote_copy(self) -> None:
        """Remove all of it that is here too."""
        if self._has_remote_copy():
            self.end_processes()
            self.mirror.free()

    def leftovers(self, plan_arguments: Sequence[str], remove: bool) -> Any:
        """What `gridflow clean --leftovers` says. The cluster is asked, since only it has every file."""
        self.stage()
        command = ["clean", *plan_arguments, "--leftovers", "--json"]
        found = self.ask(*command)
        if not remove:
            return found
        paths = found.get("paths") if isinstance(found, dict) else None
        if self._is_remote and isinstance(paths, list):
            # Here first: once the checkpoint has forgotten a leftover, a copy that was sent back would be a source.
            self.mirror.discard(map(str, paths))
            self._remember()
        found = self.ask(*command, "--force")
        self._sync(self.mirror.pull)
        return found

    def _advance(self, attempt: int, arguments: Sequence[str], cancel: bool) -> Progress:
        if cancel:
            if self.memory.claimed < attempt:
                # Once it is claimed, someone else's attempt of this number would pass as ours.
                self._call("check")
                self.memory.claimed = attempt
                self._remember()
            self._call("cancel", str(attempt))
        driver, *fields = self._poll(attempt)
        if driver == b"absent" and attempt <= self.memory.ended:
            # It stayed behind in a remote folder that is no longer this one's.
            return Progress("interrupted")
        if driver == b"absent" and self.memory.started < attempt:
            self._start(attempt, arguments)
            driver, *fields = self._poll(attempt)
        if self.memory.started < attempt:
            self.memory.started = attempt
            self._remember()
        progress = self._read(driver, fields, cancel)
        if cancel and progress.outcome == "cancelled":
            # A driver that was only just starting missed the first request, and may have died leaving jobs.
            self._call("cancel", str(attempt))
        if cancel and progress.outcome:
            self.end_processes()
        if progress.outcome in ("failed", "interrupted"):
            # On a full disk, the run's own log cannot say so.
            said = b"".join(self._call("room")).decode(errors="replace").strip()
            self.notes += [said] if said and said not in self.notes else []
        return progress

    def _claim(self) -> list[str]:
        return [str(self.memory.claimed), *self.memory.marks]

    def _has_remote_copy(self) -> bool:
        if not (self._is_remote and self._file.exists()):
            return False
        try:
            self._call("check")
        except UsedByAnother:
            self._give_way()
            return False
        return True

    def _give_way(self) -> None:
        if (saved := recall(self._file)) and not set(saved.marks) <= set(self.memory.marks):
            # It was no copy, and a new remote folder would cut this folder off from its own run.
            raise BlockingIOError(f"Another command in {self.folder} has started a later run: repeat this one.")
        self._leave("Another copy of this folder has used its remote folder")
        self._remember()

    def _leave(self, reason: str) -> None:
        memory = self.memory
        held = ["a run that was not fetched"] * bool(memory.arguments)
        held += [f"{count:,} file(s) that are not here"] if (count := len(memory.files.not_fetched)) else []
        contents = f", with {' and '.join(held)}," if held else ""
        notice = f"{reason}, so it gets a remote folder of its own; {memory.remote_folder}{contents} is left as it is."
        memory.leave_for(f"{self._stem}-{secrets.token_hex(4)}", notice)
        self.mirror.remote = RemoteFolder(self._shell, memory.remote_folder)
        self._has_marked = False
        self.notes.append(notice)

    def _start(self, attempt: int, arguments: Sequence[str]) -> None:
        self.stage()
        self.memory.arguments, self.memory.claimed = self.memory.fingerprint(arguments), attempt
        self._remember()
        try:
            self._call("start", str(attempt), *arguments)
        except RemoteError as error:
            if not isinstance(error, Unreachable):
                self.memory.arguments = []
                self._remember()
            raise

    def _sync(self, copy: Callable[[], list[str]]) -> None:
        # The remote folder's name is on disk before anything is made there.
        self._remember()
        if self._is_remote:
            try:
                self.notes += [note for note in copy() if note not in self.notes]
            finally:
                self._remember()

    def _call(self, verb: str, *values: str) -> list[bytes]:
        return self._shell.call(verb, self.memory.remote_folder, *values)[0]

    def _stream(self, verb: str, path: str) -> Iterator[bytes]:
        with self._shell.stream(verb, [self.memory.remote_folder, path], None, None, []) as output:
            while chunk := output.read(1 << 20):
                yield chunk

    def _poll(self, attempt: int) -> list[bytes]:
        if len(fields := self._call("poll", str(attempt), str(LOG_BYTES + 1))) != 6:
            raise RemoteError(f"{self._shell.name}: the answer about the run is unreadable.")
        return fields

    def _read(self, driver: bytes, fields: list[bytes], cancel: bool) -> Progress:
        code, beat, status_text, log_size, log = fields
        exit_code = int(code) if code.strip().isdigit() else None
        status = found if isinstance(found := _json(status_text), dict) else None
        state = status and status.get("state")
        if exit_code == 0:
            outcome = "completed"
        elif exit_code is not None:
            outcome = "cancelled" if cancel else _outcome_of_failure(exit_code, state)
        elif (self._is_silent(beat) or driver == b"gone") and state != "running":
            outcome = "cancelled" if cancel else "interrupted"
        else:
            outcome = None
        return Progress(outcome, exit_code, status, log, int(log_size) if log_size.isdigit() else 0)

    def _is_silent(self, beat: bytes) -> bool:
        """From another login node, only a counter that stands still shows that the driver is gone."""
        if beat != self._beat:
            self._beat, self._beat_seen = beat, time.monotonic()
        return time.monotonic() - self._beat_seen > SILENCE_SECONDS

    def _remember(self) -> None:
        self._file.parent.mkdir(exist_ok=True)
        self.memory.home, self.memory.inode = str(self.folder), self._file.parent.stat().st_ino
        remember(self._file, self.memory)


def remove_folder(folder: Path) -> None:
    """Delete a run's folder on this machine, read-only parts too. Raises `RemoteError` if anything stays."""
    RemoteFolder(Shell.here(), str(folder)).remove()


def log_of_attempt(attempt: int) -> str:
    return f"{LAUNCH}/{attempt}/log"


def tells_of_leftovers(log: str) -> bool:
    return "leftover" in log[-_LAST_WORDS:]


def pause_after(failures: int) -> float:
    """The wait before the next poll. Login nodes ban an address that keeps failing to connect."""
    return min(POLL_SECONDS * 2.0 ** min(max(failures - 1, 0), 10), LONGEST_PAUSE)


def _outcome_of_failure(exit_code: int, state: Any) -> str:
    if exit_code == _CANCELLED or (exit_code == 1 and state == "cancelled"):
        return "cancelled"
    return "interrupted" if exit_code > 128 else "failed"


def _json(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
