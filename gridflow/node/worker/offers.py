"""How a worker comes by statements, and records what it does with them. docs/state.md describes the files."""

from __future__ import annotations

import errno
import marshal
import os
import time

from .processes import read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Statement = tuple[bytes, tuple[str, ...], Any]
    """The command, the declared outputs, and what a warm interpreter needs to make the call instead."""

RESULTS_FORMAT = "gridflow-results 1"
WITHDRAWN = "withdrawn\n"

_LARGEST_BLOCK = 500
_BETWEEN_LOOKS_ON_NETWORK = 2.0
_CLOCK_TICK = 0.01
_COMPARE_CLOCKS_EVERY = 60.0


def load(path: str) -> Any:
    """Raises `OSError`, also for a file that is cut short."""
    with open(path, "rb") as file:
        try:
            return marshal.loads(file.read())
        except (EOFError, ValueError):
            raise OSError(errno.EIO, "it is damaged", path) from None


def offer_name(number: int, token: str, start: int, end: int, giver: str = "driver") -> str:
    """Names sort in the order in which the offers are to be taken."""
    return f"{number:09}.{token}.{start}.{end}.{giver}"


class Statements:
    """One submission, as this worker sees it."""

    def __init__(self, about: dict[str, Any], worker: str, header: str) -> None:
        self.about, self.token, self.work = about, about["token"], about["work"]
        self.threads: int = about["threads"]
        self.memory: int = about["memory"]
        self.gpus: int = about["gpus"]
        self.running = 0
        self.seconds_each: float | None = None
        self.chatty = [True, True]
        """Whether the last statement wrote to stdout, and to stderr."""
        self.unwritten = [f"\n{RESULTS_FORMAT} {header};\n"]
        self.echo: list[str] | None = None
        """Where a driver on this machine gets its own copy of the records."""
        self.stopped: set[int] = set()
        """The positions that such a driver has cancelled, which holds even if the disk has failed."""
        self.has_news = False
        self.variables: dict[bytes, bytes] = about["variables"]
        self.scratch = ""
        self._path = f"{self.work}/results/{worker}"
        self._file = -1
        self._size = 0
        self._loaded: tuple[int, list[Statement]] = (0, about.get("statements", []))
        self._is_intact = True
        self._ahead = 0.0
        self._compared = self._checked = float("-inf")

    def statement(self, position: int) -> Statement:
        first, statements = self._loaded
        if not first <= position < first + len(statements):
            number = position // self.about["per_file"]
            first, statements = self._loaded = number * self.about["per_file"], load(f"{self.work}/statements.{number}")
        return statements[position - first]

    def note(self, words: str) -> None:
        # The semicolon tells a whole record from one that a crash has cut short.
        self.unwritten.append(f"{words};\n")
        if self.echo is not None:
            self.echo.append(f"{self.token} {words}\n")

    def write(self) -> None:
        """Raises `OSError`, and then the records are kept for the next try."""
        if self._file < 0:
            # On a network, a start must be on the server before it happens, or a node's crash would hide it.
            flags = os.O_WRONLY | os.O_CREAT | (os.O_DSYNC if self.about["is_on_network"] else 0)
            self._file = os.open(self._path, flags, 0o600)
            self._size = os.lseek(self._file, 0, os.SEEK_END)
        data, began = os.fsencode("".join(self.unwritten)), time.time()
        # With O_APPEND, NFS would ask for the size each time.
        if os.pwrite(self._file, data, self._size) < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self._path)
        self._size += len(data)
        self.unwritten.clear()
        if self.about["is_on_network"] and began - self._compared > _COMPARE_CLOCKS_EVERY:
            self._ahead, self._compared = os.fstat(self._file).st_mtime - began + _CLOCK_TICK, began

    def by_disk_clock(self, moment: float) -> float:
        return moment + self._ahead

    def begin(self, position: int, words: str, is_again: bool = False) -> bool:
        """Record a start. False if the statement has been withdrawn. Raises `OSError`.

        Whoever withdraws one first renames the folder `intact`, and then reads the results. The worker writes first,
        and then looks for that folder, so at least one sees the other. From then on an exclusive create decides.
        """
        was_intact = self._is_intact and not is_again
        if position not in self.stopped and (was_intact or self._take(position, is_again)):
            self.note(f"{position} run {words}")
            self.write()
            if not was_intact or self._check_intact() or self._take(position, False):
                return True
        self.note(f"{position} withdrawn")
        return False

    def is_asked_to_stop(self, position: int) -> bool:
        if position in self.stopped:
            return True
        is_recent = self.about["is_on_network"] and time.monotonic() - self._checked < _BETWEEN_LOOKS_ON_NETWORK
        try:
            if self._is_intact and (is_recent or self._check_intact()):
                return False
            # NFS may go on saying that a file is missing until its folder is opened.
            os.close(os.open(self.work, os.O_RDONLY))
        except OSError:
            return False
        return os.access(f"{self.work}/{position}.stop", os.F_OK)

    def end_intact(self) -> None:
        self._is_intact = False
        try:
            os.rename(f"{self.work}/intact", f"{self.work}/contested")
        except FileNotFoundError:
            return

    def is_gone(self) -> bool:
        try:
            os.close(os.open(self.work, os.O_RDONLY))
        except OSError as error:
            return error.errno == errno.ENOENT
        return False

    def left_unfinished(self) -> tuple[list[int], range]:
        """What this worker was running, and the block that it held, when its job was killed or requeued."""
        running: dict[int, None] = {}
        held = range(0)
        for line in os.fsdecode(read(self._path)).splitlines():
            if line.endswith(";"):
                first, second, *rest = line[:-1].split(" ")
                if first == "block":
                    held = range(int(second), int(rest[0]))
                elif second == "run":
                    running[int(first)] = None
                    held = range(int(first) + 1, held.stop) if int(first) in held else held
                elif second == "withdrawn" or "conclusive=1" in rest:
                    running.pop(int(first), None)
        return list(running), held

    def ever_started(self) -> set[int]:
        records = (line.split(b" ", 2) for line in read(self._path).splitlines())
        return {int(words[0]) for words in records if words[1:2] == [b"run"]}

    def close(self) -> None:
        if self._file >= 0:
            file, self._file = self._file, -1
            try:
                os.close(file)
            except OSError:
                # Every write has been answered, and the driver may have removed the file since.
                return

    def _check_intact(self) -> bool:
        """The folder is never empty. No cache can answer this question, and the server changes nothing for it."""
        if self._is_intact:
            self._checked = time.monotonic()
            try:
                os.rmdir(f"{self.work}/intact")
            except OSError as error:
                if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                    return True
            self._is_intact = False
        return False

    def _take(self, position: int, is_again: bool) -> bool:
        try:
            os.close(os.open(f"{self.work}/{position}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            return is_again and read(f"{self.work}/{position}") != WITHDRAWN.encode()
        return True


class Offer:
    """A range of a submission's statements. Its Nth block belongs to the worker that makes its Nth link."""

    def __init__(self, name: str, statements: Statements, *, is_shared: bool = True) -> None:
        self.name, self.statements = name, statements
        start, end = map(int, name.split(".")[2:4])
        self.held = range(0) if is_shared else range(start, end)
        self.is_again = False
        """Its statement was running here before the job was requeued."""
        self.has_rivals = False
        self.held_since = self.last_start = 0.0
        self._next, self._end = start if is_shared else end, end
        self._links = 0
        self._block_size = self._rivals = 0

    @property
    def is_taken(self) -> bool:
        """No further block can be claimed."""
        return self._next >= self._end

    def claim_block(self, worker: str, seconds: float, most: int) -> None:
        """About so many seconds of work. Blocks start with one statement and grow, since the next may be slow."""
        each = self.statements.seconds_each
        wanted = min(4 * self._block_size, int(seconds / max(each, 1e-6)), _LARGEST_BLOCK) if each is not None else 1
        while not self.is_taken:
            # Towards the end, each of the workers gets its part of what is left.
            size = max(1, min(wanted, most, (self._end - self._next) // max(4, self._rivals)))
            # A worker that meets an offer anew must not take its own earlier link for the one that it has just made.
            target = f"{self._next + size} {worker}-{os.urandom(4).hex()}"
            try:
                os.symlink(target, self._link(self._links))
            except FileExistsError:
                # NFS can report a link that it has just made as one that existed.
                if os.readlink(self._link(self._links)) != target:
                    self._catch_up()
                    continue
            self.held, self._block_size = range(self._next, self._next + size), size
            self._next, self._links = self._next + size, self._links + 1
            if size > 1:
                self.statements.note(f"block {self.held.start} {self.held.stop}")
            return

    def give_up(self) -> None:
        self.held, self._next = range(0), self._end

    def _catch_up(self) -> None:
        """Finds the last link in a number of looks that grows with the logarithm of the number of workers."""
        last, step, self.has_rivals = self._links, 1, True
        while os.path.lexists(self._link(last + step)):
            last, step = last + step, 2 * step
        while step := step // 2:
            last += step * os.path.lexists(self._link(last + step))
        self._rivals = last + 1 - self._links if self._block_size else 0
        self._next, self._links = int(os.readlink(self._link(last)).split()[0]), last + 1

    def _link(self, number: int) -> str:
        return f"{self.statements.work}/blocks/{self.name.split('.', 2)[2]}.{number}"
