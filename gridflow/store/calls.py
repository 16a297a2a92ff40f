"""The stored calls of Python functions, and their values. Under `StateFolder.calls` lie:

    DRIVER/N            a call: one line that lists its parts, where to import from, its plain arguments, and the
                        small parts
    DRIVER/N.shared.I   a large part. The calls that have the same one have hard links to one file.
    DRIVER/N.after.I    the value of a job among its arguments, as a hard link
    DRIVER/N.attempts   the attempts that have started it, by which their values are found
    DRIVER/N.kept       says that it is detached
    values/REF          what an attempt returned; or REF.error, with what it raised
    values/REF.left     those of its arguments that were the names of files when it had returned
    runner-DIGEST.py    the programs that make one call, and many

A small packed call has no file, and a small value that a worker brings is in the journal instead.

The disk counts the links, so any process can remove a call without knowing of the others.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import os
import pickle
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import IO, NamedTuple

from gridflow.model import Result, Task
from gridflow.model.rereading import reread
from gridflow.model.settings import Settings
from gridflow.store.disks import refresh
from gridflow.store.driver import owner_of
from gridflow.store.files import file_status, fresh_listing, make_folder, read_text, remove_file
from gridflow.store.folder import StateFolder
from gridflow.store.journal import read_journal
from gridflow.store.liveness import is_alive

CALL_FORMAT, VALUE_FORMAT = b"gridflow-call 1", b"gridflow-value 1"
OF_FUNCTION, OF_STATEMENT = "f", "s"
"""What a job among the arguments is replaced by: its value, or its `Result`."""
LARGE = 256 * 1024
"""A part of this many bytes has a file of its own."""
SMALL = 8 * 1024
"""A packed call of at most this many bytes goes with the statements of its pack."""

_BLOCK = 256 * 1024


class Part(NamedTuple):
    """One or more of a call's pickles."""

    pieces: Sequence[bytes | memoryview]
    size: int
    digest: bytes
    """The same from run to run, since it leaves out `class_ids`."""
    class_ids: tuple[bytes, ...]


class CallWriter:
    """Stores one driver's calls."""

    def __init__(self, folder: StateFolder, driver: str, runner: bytes, warm_runner: bytes) -> None:
        self._home = f"{folder.calls}/{driver}"
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._last: tuple[tuple[object, str, bytes], bytes, bytes] = (None, "", b""), b"", b""
        self._links: dict[tuple[bytes, tuple[bytes, ...]], list[str]] = {}
        """By content: where a large part was put. Any of these may have been removed since."""
        self._last_of_size: dict[int, tuple[bytes, tuple[bytes, ...]]] = {}
        programs = {
            f"{folder.calls}/runner-{hashlib.sha256(one).hexdigest()[:16]}.py": one for one in (runner, warm_runner)
        }
        self.runner, self.warm_runner = programs
        try:
            for path in (folder.calls, f"{folder.calls}/values", self._home):
                make_folder(path)
            for path, program in programs.items():
                if not file_status(path):
                    write_bytes(path, program)
        except OSError as error:
            raise folder.unwritable(error) from None

    def write(
        self, python: str, kinds: str, imports: bytes, plain: bytes, parts: Sequence[Part], may_keep: bool
    ) -> tuple[str, tuple[bytes, ...] | None]:
        """Returns the call's path. With `may_keep`, a small call is not written, and its content comes second."""
        call, (known, head, body) = f"{self._home}/{next(self._numbers)}", self._last
        # The calls of a map differ only in their plain arguments, and share the rest in memory.
        if known[0] is not parts or known[1:] != (kinds, imports):
            sizes = (str(part.size) if part.size < LARGE else "" for part in parts)
            head = b"\t".join([CALL_FORMAT, *(text.encode() for text in (python, kinds, *sizes))]) + b"\n" + imports
            body = b"".join(piece for part in parts if part.size < LARGE for piece in part.pieces)
            self._last = (parts if len(parts) == 1 and body else None, kinds, imports), head, body
        pieces = head, pickle.dumps(plain), body
        if may_keep and not kinds and len(head) + len(plain) + sum(part.size for part in parts) <= SMALL:
            return call, pieces
        try:
            _write(call, pieces)
            for number, part in enumerate(parts):
                if part.size >= LARGE:
                    self._share(part, f"{call}.shared.{number}")
        except BaseException:
            _remove_files(call)
            raise
        return call, None

    def known_digest(self, pieces: Sequence[bytes | memoryview], size: int) -> bytes | None:
        """To compare a large part with the last of its size is several times as fast as to take its digest."""
        with self._lock:
            content = self._last_of_size.get(size)
            if content and (path := self._existing_link(content)):
                with contextlib.suppress(OSError):
                    return content[0] if _holds(path, pieces) else None
        return None

    def _share(self, part: Part, path: str) -> None:
        with self._lock:
            content = self._last_of_size[part.size] = part.digest, part.class_ids
            try:
                os.link(self._existing_link(content) or "", path)
            except OSError:
                # It is the first, or the file has all the links that it can have, which on some disks is one.
                _write(path, part.pieces)
            self._links.setdefault(content, []).append(path)

    def _existing_link(self, content: tuple[bytes, tuple[bytes, ...]]) -> str | None:
        links = self._links.get(content, [])
        while links and not file_status(links[-1]):
            links.pop()
        return links[-1] if links else None


def write_file(task: Task) -> None:
    """For a call that is to be made by anything but a worker of this driver's."""
    if task.call and task.warm_call and (data := task.warm_call.data) and not file_status(task.call):
        write_bytes(task.call, b"".join(data))


def value_path(folder: StateFolder, ref: str) -> str:
    return f"{folder.calls}/values/{ref}"


def wait_for(path: str, seconds: float) -> bool:
    """A file that a job wrote can take a while to show on another host."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while not file_status(path):
        refresh(os.path.dirname(path))
        if file_status(path) or time.monotonic() >= deadline:
            return file_status(path) is not None
        time.sleep(pause)
        pause = min(2 * pause, 1.0)
    return True


def has_value(folder: StateFolder, ref: str) -> bool:
    return wait_for(value_path(folder, ref), 0)


def files_left(folder: StateFolder, ref: str) -> list[str]:
    return (read_text(f"{value_path(folder, ref)}.left") or "").splitlines()


def folder_of(result: Result) -> StateFolder:
    """Where a job that has run has its records, which need not be where the jobs after it have theirs."""
    state = str(result._log).rsplit("/", 5)[0]
    return StateFolder(os.path.dirname(state), Settings(), path=state)


def write_whole(path: str, write: Callable[[IO[bytes]], object]) -> None:
    draft = f"{path}.{os.urandom(4).hex()}.draft"
    try:
        with open(draft, "xb", opener=_private) as file:
            write(file)
        os.rename(draft, path)
    except BaseException:
        remove_file(draft)
        raise


def write_bytes(path: str, content: bytes) -> None:
    write_whole(path, lambda file: file.write(content))


def write_value(path: str, value: object, dump: Callable[[object, IO[bytes]], object]) -> None:
    write_whole(path, lambda file: (file.write(VALUE_FORMAT + b" \n"), dump(value, file)))


def passed_path(call: str, index: int) -> str:
    return f"{call}.after.{index}"


def link_value(source: str, path: str) -> None:
    try:
        os.link(source, path)
    except FileExistsError:
        pass
    except OSError:
        # Some disks link no file into another folder.
        with open(source, "rb") as value:
            write_whole(path, lambda file: shutil.copyfileobj(value, file))


def pass_values(folder: StateFolder, call: str, results: Sequence[Result]) -> None:
    """Before each submission of a call that came after other jobs: give it their values, in their order."""
    for index, (kind, result) in enumerate(zip(_first_line(call)[2], results, strict=False)):
        if file_status(path := passed_path(call, index)):
            continue
        if kind == OF_STATEMENT:
            write_value(path, result, pickle.dump)
        elif wait_for(source := value_path(folder_of(result), str(result._ref)), folder.settings.latency_wait):
            link_value(source, path)
        else:
            raise OSError(f"the value of job {result.job_id}, which is among its arguments, is missing from {source}")


def keep(folder: StateFolder, call: str) -> None:
    """The call is being detached: its files and its value must outlive this process, and its collection."""
    with contextlib.suppress(FileExistsError):
        _write(f"{call}.kept", ())


def remove_call(folder: StateFolder, call: str, result: Result | None = None) -> None:
    """A detached call has ended. Its value stays: that of `result`, or else of the attempt that started last."""
    _remove_files(call)
    refs = _attempts(call)
    last = result._ref if result else refs[-1] if refs else None
    _remove_values(folder, (ref for ref in refs if ref != last))
    remove_file(f"{value_path(folder, str(last))}.draft")
    _forget(call)


def remove_value(folder: StateFolder, result: Result) -> None:
    """A detached call's result is being pruned."""
    _remove_values(folder, filter(None, [result._ref]))


def remove_arguments(call: str) -> None:
    """The call has ended, and its value has yet to be collected."""
    _remove_files(call)


def remove_all(folder: StateFolder, call: str) -> None:
    # The call goes first: a job that is still running then removes its own value.
    _remove_files(call)
    _remove_values(folder, _attempts(call))
    _forget(call)


def prune(folder: StateFolder, in_use: Callable[[], Collection[str]]) -> None:
    """Remove what dead drivers have left. `in_use` gives the calls of the attempts that can still be adopted."""
    journal_of = functools.cache(lambda driver: read_journal(folder.home(driver)))

    def is_detached(driver: str, ref: str) -> bool:
        """An attempt may have been adopted, and detached with the call of its heir."""
        heir = owner_of(folder, driver, ref)
        return heir != driver and ref in journal_of(heir) and bool(journal_of(heir)[ref].detached)

    needed: Collection[str] | None = None
    for driver in fresh_listing(folder.calls):
        if driver == "values" or driver.startswith("runner-") or not _is_gone(folder, driver):
            continue
        home, needed = f"{folder.calls}/{driver}", in_use() if needed is None else needed
        numbers: dict[str, list[str]] = {}
        for name in fresh_listing(home):
            numbers.setdefault(name.partition(".")[0], []).append(name)
        for number, names in numbers.items():
            if f"{number}.kept" in names or f"{driver}/{number}" in needed:
                continue
            _remove_values(folder, (ref for ref in _attempts(f"{home}/{number}") if not is_detached(driver, ref)))
            for name in names:
                remove_file(f"{home}/{name}")
        with contextlib.suppress(OSError):
            os.rmdir(home)


def _is_gone(folder: StateFolder, driver: str) -> bool:
    """A driver on another host that has no job in the queue shows no sign of life, though its calls may be waiting."""
    if (verdict := is_alive(folder, driver)) is not None:
        return not verdict
    found = file_status(f"{folder.calls}/{driver}")
    is_old = found is not None and time.time() - found.st_mtime > folder.settings.reattach_expiry
    return is_old and not file_status(f"{folder.open}/{driver}")


def _first_line(call: str) -> list[str]:
    """The format, the Python, the kinds of its jobs, and the size of each part that is not shared."""
    with reread(open, call, "rb") as file:
        return file.readline().decode().rstrip("\n").split("\t")


def _attempts(call: str) -> list[str]:
    if (text := read_text(f"{call}.attempts")) is None:
        refresh(os.path.dirname(call))
        text = read_text(f"{call}.attempts")
    return [os.path.basename(ref) for ref in (text or "").split()]


def _remove_files(call: str) -> None:
    with contextlib.suppress(OSError, ValueError):
        _, _, kinds, *sizes = _first_line(call)
        for path in (f"{call}.shared.{number}" for number, size in enumerate(sizes) if not size):
            remove_file(path)
        for index in range(len(kinds)):
            remove_file(passed_path(call, index))
    remove_file(call)


def _remove_values(folder: StateFolder, refs: Iterable[str]) -> None:
    for ref, suffix in itertools.product(refs, ("", ".error", ".draft", ".left")):
        remove_file(value_path(folder, ref) + suffix)


def _forget(call: str) -> None:
    remove_file(f"{call}.attempts")
    remove_file(f"{call}.kept")


def _write(path: str, pieces: Iterable[bytes | memoryview]) -> None:
    with open(path, "xb", opener=_private) as file:
        file.writelines(pieces)


def _holds(path: str, pieces: Iterable[bytes | memoryview]) -> bool:
    block = bytearray(_BLOCK)
    with open(path, "rb") as file:
        for piece in (memoryview(one) for one in pieces):
            for start in range(0, len(piece), _BLOCK):
                expected = piece[start : start + _BLOCK]
                # A bytearray compares with memcmp, and a memoryview item by item.
                found = block if len(expected) == _BLOCK else bytearray(len(expected))
                if file.readinto(found) != len(expected) or found != expected:
                    return False
    return True


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
