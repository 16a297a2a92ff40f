"""A statement's logs and private folder. What one leaves empty serves the next, which spares the disk."""

from __future__ import annotations

import os
import sys

from .offers import Statements

_SUFFIXES = (".out", ".err")
_PRIVATE_FOLDER = 0o40700


class Log:
    """It has a spare's name until the statement is seen to write, or to take its time."""

    def __init__(self, path: str, is_spare: bool) -> None:
        self.path, self.is_spare = path, is_spare
        self.file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)

    def is_empty(self, is_on_network: bool) -> bool:
        if not (self.is_spare and is_on_network and sys.platform == "linux"):
            return not os.fstat(self.file).st_size
        import fcntl
        import termios

        # Only this host writes to a spare, so its own idea of the size will do. `fstat` would ask the server.
        return not os.lseek(self.file, 0, os.SEEK_CUR) and not any(fcntl.ioctl(self.file, termios.FIONREAD, bytes(4)))

    def publish(self, path: str) -> None:
        if self.is_spare:
            os.rename(self.path, path)
            self.path, self.is_spare = path, False

    def discard(self) -> None:
        try:
            os.close(self.file)
            os.unlink(self.path)
        except OSError:
            # The driver removes the empty logs that are left.
            return


class Logs:
    def __init__(self, worker: str, can_reuse: bool) -> None:
        """To reuse a log, the worker must be able to tell that no process of the last statement still has it."""
        self._prefix, self._can_reuse = f"spare.{worker}.{os.getpid()}", can_reuse
        self._spares: dict[Statements, list[Log]] = {}
        self._count = 0

    def take_spares(self, statements: Statements) -> list[Log | None]:
        """A statement is expected to write where the last one did, and there it gets no spare."""
        spares = self._spares.setdefault(statements, [])
        taken: list[Log | None] = []
        for is_chatty in statements.chatty:
            self._count += 1
            try:
                path = f"{statements.about['logs']}/{self._prefix}.{self._count}"
                taken.append(None if is_chatty or not self._can_reuse else spares.pop() if spares else Log(path, True))
            except OSError:
                taken.append(None)
        return taken

    def put_back(self, statements: Statements, logs: list[Log | None]) -> None:
        self._spares[statements] += filter(None, logs)

    def open(self, statements: Statements, position: int, logs: list[Log | None]) -> list[Log]:
        """Fills the gaps, once the statement is the worker's own. Raises `OSError`."""
        for stream, suffix in enumerate(_SUFFIXES):
            logs[stream] = logs[stream] or Log(f"{statements.about['logs']}/{position}{suffix}", False)
        return list(filter(None, logs))

    def publish(self, statements: Statements, position: int, logs: list[Log]) -> None:
        for stream, log in enumerate(logs):
            log.publish(f"{statements.about['logs']}/{position}{_SUFFIXES[stream]}")

    def close(self, statements: Statements, position: int, logs: list[Log], is_in_use: bool) -> None:
        """Raises `OSError` if the output may not have reached the disk."""
        # From the back, so that the next statement has each spare for the same stream.
        while logs:
            stream, log = len(logs) - 1, logs.pop()
            statements.chatty[stream] = is_chatty = not log.is_empty(statements.about["is_on_network"])
            if is_chatty or is_in_use:
                try:
                    log.publish(f"{statements.about['logs']}/{position}{_SUFFIXES[stream]}")
                finally:
                    os.close(log.file)
            elif log.is_spare:
                self._spares.setdefault(statements, []).append(log)
            else:
                log.discard()

    def discard_spares(self, statements: Statements) -> None:
        for log in self._spares.pop(statements, ()):
            log.discard()


class Folders:
    """Each statement's TMPDIR. An empty one is renamed for the next, which costs a tenth of making it anew."""

    def __init__(self) -> None:
        self._empty: list[tuple[str, str]] = []

    def make(self, parent: str, ref: str) -> str:
        path = scratch_folder(parent, ref)
        try:
            if self._empty and self._empty[-1][0] == parent:
                os.rename(self._empty[-1][1], path)
                self._empty.pop()
            else:
                os.mkdir(path, 0o700)
        except OSError:
            # The parent has yet to be made, or a run before a requeue has left the name.
            os.makedirs(parent, exist_ok=True)
            os.mkdir(path := f"{path}.{os.urandom(4).hex()}", 0o700)
        return path

    def take_back(self, path: str, is_in_use: bool) -> None:
        try:
            is_as_new = not is_in_use and os.lstat(path).st_mode == _PRIVATE_FOLDER and not os.listdir(path)
        except OSError:
            is_as_new = False
        if is_as_new:
            self._empty.append((path.rpartition("/")[0], path))
        else:
            remove_tree(path)

    def remove_empty(self) -> None:
        while self._empty:
            remove_tree(self._empty.pop()[1])


def remove_tree(path: str) -> None:
    try:
        os.rmdir(path)
    except OSError:
        import shutil

        shutil.rmtree(path, ignore_errors=True)


def scratch_folder(parent: str, ref: str) -> str:
    return f"{parent}/gridflow.{ref}"


def scratch_parent(parts: list[str], directory: str, variables: dict[bytes, bytes]) -> str:
    """`parts` are those of `cluster_tmpdir`, text and names of variables in turn. Raises `OSError`."""
    if not parts:
        own = os.path.join(directory, os.fsdecode(variables.get(b"TMPDIR") or b"/tmp"))
        return own if os.path.isdir(own) and os.access(own, os.W_OK) else "/tmp"
    words = list(parts)
    for index in range(1, len(parts), 2):
        if not (value := variables.get(os.fsencode(parts[index]))):
            raise OSError(f"cluster_tmpdir names ${parts[index]}, which is not set on {os.uname().nodename}")
        words[index] = os.fsdecode(value)
    return os.path.join(directory, "".join(words))
