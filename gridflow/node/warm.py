"""A warm interpreter: makes one call after another, as `worker/interpreter.py` sends them.

The node runs a copy of this file that has `call.py` before it, and keeps to the same syntax.
"""

import atexit
import fcntl
import io
import marshal
import os
import resource
import signal
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

if __name__ != "__main__":
    from gridflow.node.call import _begin, _Call, _make, _note_attempt, _private, _store

_REQUESTS, _REPLIES, _LIFELINE = 61, 62, 63
_SMALL_VALUE = 1024
# What a call may leave in the interpreter, in KiB, if a tenth of its request is less.
_MOST_LEFT_BEHIND = 64 * 1024
_PEAK_WORTH_FORGETTING = 4 * 1024


class _TooLarge(Exception):
    pass


class _SmallFile(io.BytesIO):
    def write(self, piece: "Any") -> int:
        if self.tell() + memoryview(piece).nbytes > _SMALL_VALUE:
            raise _TooLarge
        return super().write(piece)


class _Interpreter:
    """Each call finds the directory, the variables and the streams as a new process would. Modules stay as they are."""

    def __init__(self) -> None:
        self._pid, self._directory, self._variables = os.getpid(), os.getcwd(), dict(os.environb)
        self._umask, self._path, self._streams = os.umask(0), list(sys.path), (sys.stdin, sys.stdout, sys.stderr)
        self._nothing = os.open(os.devnull, os.O_RDWR)
        self._logs = [("", -1), ("", -1)]
        self._flush_c = _c_flusher()
        self._stamps: dict[str, object] = {}
        self._modules = self._first_size = self._peak = 0
        self._token = ""
        self._value: bytes | None = None
        for descriptor in (_REQUESTS, _REPLIES, _LIFELINE):
            os.set_inheritable(descriptor, False)

    def serve(self) -> int:
        with open(_REQUESTS, "rb") as requests:
            _end_with_worker(requests.read(1) == b"1")
            while True:
                size = int.from_bytes(requests.read(4), "big")
                if not size:
                    return 0
                reply = self._answer(*marshal.loads(requests.read(size)))
                # The function has forked, and this is its child.
                if os.getpid() != self._pid:
                    return 0
                data = marshal.dumps(reply, 4)
                os.write(_REPLIES, len(data).to_bytes(4, "big") + data)
                if reply["is_stale"] or reply["is_last"]:
                    return 0

    def _answer(self, ref: str, tmp: str, logs: "list[str]", memory: int, stored: "Any") -> "dict[str, Any]":
        path, pieces, names = stored
        token, _, position = ref.partition(".")
        if token != self._token and any(_stamp(file) != stamp for file, stamp in self._stamps.items()):
            return {"is_stale": True}
        self._token, self._value, began, before = token, None, time.time(), _usage()
        self._set_scene(ref, tmp, logs, position)
        call, value_path = _Call(path, pieces and b"".join(pieces)), f"{path.rsplit('/', 2)[0]}/values/{ref}"
        status = _make(call, value_path, lambda file, thing: self._store(call, value_path, file, thing, names))
        if os.getpid() != self._pid:
            return {}
        self._flush()
        signal.alarm(0)
        own, children = _usage()
        # A wrapper that is dropped would close the stream under it.
        streams = (sys.stdin, sys.stdout, sys.stderr)
        is_last = streams != self._streams or any(stream.closed for stream in streams)
        is_last = is_last or _has_left_work() or self._has_grown(own.ru_maxrss, memory)
        if not is_last:
            self._note_modules(began)
            os.dup2(self._nothing, 1)
            os.dup2(self._nothing, 2)
        cpu = [own[kind] + children[kind] - before[0][kind] - before[1][kind] for kind in (0, 1)]
        peak = own.ru_maxrss + children.ru_maxrss * (children.ru_maxrss > before[1].ru_maxrss)
        return {"is_stale": False, "is_last": is_last, "status": status, "value": self._value, "cpu": cpu, "rss": peak}

    def _set_scene(self, ref: str, tmp: str, logs: "list[str]", position: str) -> None:
        os.chdir(self._directory)
        os.umask(self._umask)
        sys.path[:], sys.argv[1:] = self._path, []
        # Comparing the undecoded entries takes a fiftieth of the time of reading them.
        if getattr(os.environb, "_data", None) != self._variables:
            os.environb.clear()
            os.environb.update(self._variables)
            time.tzset()
        for name, value in ((b"GRIDFLOW_ATTEMPT", ref), (b"TMPDIR", tmp)):
            self._variables[name] = os.environb[name] = os.fsencode(value)
        if "tempfile" in sys.modules:
            vars(sys.modules["tempfile"])["tempdir"] = None
        for stream, path in enumerate(logs):
            if self._logs[stream][0] != path:
                self._open_log(stream, path, position)
            os.dup2(self._logs[stream][1], 1 + stream)

    def _open_log(self, stream: int, path: str, position: str) -> None:
        if self._logs[stream][0]:
            os.close(self._logs[stream][1])
        try:
            self._logs[stream] = path, os.open(path, os.O_WRONLY | os.O_APPEND)
        except FileNotFoundError:
            # The worker has given it its own name meanwhile.
            own = f"{os.path.dirname(path)}/{position}.{('out', 'err')[stream]}"
            self._logs[stream] = own, os.open(own, os.O_WRONLY | os.O_APPEND)

    def _store(self, call: _Call, value_path: str, path: str, thing: object, names: "list[str]") -> None:
        left = [name for name in names if path == value_path and os.path.exists(os.path.join(self._directory, name))]
        if path == value_path and not left:
            try:
                with _SmallFile() as file:
                    file.write(call.header)
                    call.dump(thing, file)
                    self._value = file.getvalue()
                return
            except _TooLarge:
                pass
        _note_attempt(call, value_path)
        _store(call, value_path, path, thing)
        if left:
            with open(f"{value_path}.left", "wb", opener=_private) as listing:
                listing.write(os.fsencode("".join(f"{name}\n" for name in left)))

    def _flush(self) -> None:
        for stream in (sys.stdout, sys.stderr, *self._streams[1:]):
            if not getattr(stream, "closed", True):
                stream.flush()
        self._flush_c()

    def _has_grown(self, peak: int, memory: int) -> bool:
        """Whether the next call would be charged for too much of what others have left. Also starts a new peak."""
        if peak <= self._peak or sys.platform != "linux":
            return False
        with open("/proc/self/statm") as file:
            size = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 1024
        self._first_size, self._peak = self._first_size or size, peak
        if peak > size + _PEAK_WORTH_FORGETTING:
            try:
                with open("/proc/self/clear_refs", "w") as file:
                    file.write("5")
            except OSError:
                return True
            self._peak = size
        return size - self._first_size > max(_MOST_LEFT_BEHIND, memory * 1024 // 10)

    def _note_modules(self, began: float) -> None:
        """Those of the user's own, which may be edited before the next pack."""
        if len(sys.modules) == self._modules:
            return
        self._modules, installed = len(sys.modules), (f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")
        for module in list(sys.modules.values()):
            file = vars(module).get("__file__") if isinstance(module, type(sys)) else None
            if isinstance(file, str) and file not in self._stamps and not file.startswith(installed):
                stamp = _stamp(file)
                # It may have been edited since it was imported.
                self._stamps[file] = object() if stamp and stamp[0] > began else stamp


def _usage() -> "tuple[Any, Any]":
    return resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)


def _stamp(path: str) -> "tuple[float, int] | None":
    try:
        # NFS asks its server about a file that is opened.
        with open(path, "rb") as file:
            found = os.fstat(file.fileno())
    except OSError:
        return None
    return found.st_ctime, found.st_size


def _has_left_work() -> bool:
    """A thread or a child that is still running. Such a call ends as a program does, with its interpreter."""
    threading = sys.modules.get("threading")
    if threading and threading.active_count() > 1 and sum(not one.daemon for one in threading.enumerate()) > 1:
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):
        return False
    return True


def _c_flusher() -> "Callable[[], object]":
    """What an extension has printed must not come out in the next call's log."""
    try:
        import ctypes
    except ImportError:
        return tuple
    flush = ctypes.CDLL(None).fflush
    return lambda: flush(None)


def _end_with_worker(has_own_group: bool) -> None:
    """The kernel kills this process when that pipe ends. Nobody would know of its call, which is then sent again."""
    pid = os.getpid()
    # On the driver's machine it has a process group of its own, with whatever a call forks.
    fcntl.fcntl(_LIFELINE, fcntl.F_SETOWN, -os.getpgid(0) if has_own_group else pid)
    atexit.register(lambda: os.getpid() == pid and fcntl.fcntl(_LIFELINE, fcntl.F_SETFL, 0))
    if sys.platform == "linux":
        fcntl.fcntl(_LIFELINE, fcntl.F_SETSIG, 9)
    fcntl.fcntl(_LIFELINE, fcntl.F_SETFL, os.O_ASYNC)


if __name__ == "__main__":
    _begin()
    sys.exit(_Interpreter().serve())
