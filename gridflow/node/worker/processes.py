"""What the kernel says of the worker's processes."""

from __future__ import annotations

import os
import signal

ATTEMPT_VARIABLE = "GRIDFLOW_ATTEMPT"
"""Marks the processes of one attempt, so that they can be found even after their parent has died."""

_MARK = f"\0{ATTEMPT_VARIABLE}=".encode()
_SET_CHILD_SUBREAPER = 36
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


def read(path: str) -> bytes:
    """Empty for a file that is missing or forbidden, as those of a process are once it has ended."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, ProcessLookupError, PermissionError):
        return b""


def listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError, ProcessLookupError):
        return []


def all_pids() -> list[int]:
    return [int(name) for name in listing("/proc") if name.isdigit()]


def attempt_of(pid: int) -> str:
    return (b"\0" + read(f"/proc/{pid}/environ")).partition(_MARK)[2].partition(b"\0")[0].decode(errors="replace")


def of_attempts(refs: set[str]) -> list[int]:
    """Reads the environment of every process on the node."""
    return [pid for pid in all_pids() if attempt_of(pid) in refs]


def with_descendants(roots: list[int]) -> list[int]:
    children = _children if _LISTS_CHILDREN else _children_in_table().get
    found = list(roots)
    for pid in found:
        found += children(pid) or ()
    return list(dict.fromkeys(found))


def _children(pid: int) -> list[int]:
    lists = (read(f"/proc/{pid}/task/{thread}/children") for thread in listing(f"/proc/{pid}/task"))
    return [int(child) for text in lists for child in text.split()]


def _children_in_table() -> dict[int, list[int]]:
    table: dict[int, list[int]] = {}
    for pid in all_pids():
        if fields := read(f"/proc/{pid}/stat").rpartition(b")")[2].split():
            table.setdefault(int(fields[1]), []).append(pid)
    return table


def _field(status: bytes, name: bytes) -> bytes:
    return b"".join(status.partition(b"\n" + name + b":")[2].split(None, 1)[:1])


def is_alive(pid: int) -> bool:
    return _field(read(f"/proc/{pid}/status"), b"State") not in (b"", b"Z")


def memory_of(pids: list[int]) -> list[int]:
    """In KiB, the sums of what they hold, of their peaks, and of their peaks of address space."""
    statuses = [read(f"/proc/{pid}/status") for pid in pids]
    return [sum(int(_field(status, name) or 0) for status in statuses) for name in (b"VmRSS", b"VmHWM", b"VmPeak")]


def unreclaimable_memory_of(pids: list[int]) -> int:
    """In KiB. A page that processes share counts once, and a mapped file not at all. Slow for a large process."""
    total = 0
    for pid in pids:
        maps, status = read(f"/proc/{pid}/smaps_rollup"), read(f"/proc/{pid}/status")
        parts = [_field(maps, b"Pss_Anon"), _field(maps, b"Pss_Shmem")]
        # Before Linux 5.3, each of these two is too large in its own way.
        bounds = [int(one) for one in (_field(maps, b"Pss"), _field(status, b"RssAnon")) if one]
        total += sum(map(int, parts)) if all(parts) else min(bounds, default=0)
    return total


def _is_srun(pid: int) -> bool:
    return read(f"/proc/{pid}/comm") == b"srun\n"


def with_srun_tasks(pids: list[int], ref: str) -> list[int]:
    """Slurm's daemon starts the tasks of an `srun`, so only their environment ties them to the attempt."""
    if not any(map(_is_srun, pids)):
        return pids
    return with_descendants(pids + of_attempts({ref}))


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        try:
            # srun answers TERM by killing its tasks at once. They are among these processes, and it ends when they do.
            if number == signal.SIGKILL or pid < 0 or not _is_srun(pid):
                os.kill(pid, number)
        except OSError:
            continue


def is_ignored(number: int) -> bool:
    """By this process. `signal.getsignal` does not know glibc's own signals."""
    return _has_signal(read("/proc/self/status"), b"SigIgn", number)


def _has_signal(status: bytes, name: bytes, number: int) -> bool:
    return bool(int(_field(status, name) or b"0", 16) >> (number - 1) & 1)


def topmost_handlers(pid: int, number: int) -> list[int]:
    """A shell that traps a signal passes it on for itself."""
    if _has_signal(read(f"/proc/{pid}/status"), b"SigCgt", number):
        return [pid]
    children = _children(pid) if _LISTS_CHILDREN else _children_in_table().get(pid, [])
    return [one for child in children for one in topmost_handlers(child, number)]


class Strays:
    """The processes whose parents have died. Where the kernel allows it, they become the worker's own children."""

    def __init__(self) -> None:
        self.are_children = _LISTS_CHILDREN and _become_subreaper()
        self._list = os.open("/proc/thread-self/children", os.O_RDONLY) if self.are_children else -1
        self._attempts: dict[int, str] = {}
        self.spawned: set[int] = set()
        """The children that the worker has started itself, and has not yet reaped."""
        self.seen: frozenset[int] = frozenset()

    def look(self) -> frozenset[int]:
        """Elsewhere, any process may be one."""
        if self.are_children:
            text = b""
            while piece := os.pread(self._list, 1 << 16, len(text)):
                text += piece
            self.seen = frozenset(map(int, text.split())) - self.spawned
        else:
            self.seen = frozenset(all_pids()) - self.spawned
        return self.seen

    def of(self, ref: str, known: set[int]) -> list[int]:
        """`known` are the attempt's processes as last seen, since a process can clear its environment."""
        before = self._attempts
        self._attempts = {pid: before.get(pid) or attempt_of(pid) for pid in self.look()}
        return [pid for pid, its_ref in self._attempts.items() if (its_ref == ref or pid in known) and is_alive(pid)]


def _become_subreaper() -> bool:
    try:
        import ctypes
    except ImportError:
        return False
    return bool(ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0)


class MemoryGroup:
    """The cgroup that limits the worker's memory. One without a limit is a daemon's, and counts the kills of others."""

    def __init__(self) -> None:
        self.limit = 0
        """MiB."""
        self._counts = -1
        lines = (line.split(":", 2) for line in os.fsdecode(read("/proc/self/cgroup")).splitlines())
        own = {name: path for _, names, path in lines for name in names.split(",")}
        if "memory" in own:
            root, path, counts, limit = "/sys/fs/cgroup/memory", own["memory"], "oom_control", "limit_in_bytes"
        else:
            root, path, counts, limit = "/sys/fs/cgroup", own.get("", "/"), "events", "max"
        parts = path.rstrip("/").split("/")
        prefixes = [f"{root}{'/'.join(parts[:depth])}/memory." for depth in range(len(parts), 0, -1)]
        # No limit reads "max", or in version 1 as a number of 19 digits.
        texts = (read(prefix + limit).strip() for prefix in prefixes)
        if limits := [int(text) for text in texts if text.isdigit() and len(text) < 19]:
            self.limit = min(limits) >> 20
            if nearest := next((prefix + counts for prefix in prefixes if os.access(prefix + counts, os.R_OK)), None):
                self._counts = os.open(nearest, os.O_RDONLY)

    def count_kills(self) -> int:
        if self._counts < 0:
            return 0
        return int(os.pread(self._counts, 4096, 0).partition(b"oom_kill ")[2].partition(b"\n")[0] or 0)
