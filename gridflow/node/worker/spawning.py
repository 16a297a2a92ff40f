"""`posix_spawn`, which unlike a fork copies nothing of the worker."""

from __future__ import annotations

import os
import signal
import sys

from . import processes

# Python ignores these, and a statement would inherit that.
_DEFAULT_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)
# glibc leaves its own two signals ignored in the child, and `os.posix_spawn` cannot name them.
_OF_LIBC = (32, 33)
_SET_DEFAULT_SIGNALS, _SET_SESSION = 0x04, 0x80
_ROOM_FOR_STRUCTURE = 1024


class Spawner:
    def __init__(self, has_own_session: bool) -> None:
        self.has_own_session = has_own_session
        self._libc = None
        self._last: tuple[object, object] = (None, None)
        try:
            import ctypes
        except ImportError:
            return
        if sys.platform == "linux":
            self._ctypes, self._libc = ctypes, ctypes.CDLL(None)
            self._attributes = ctypes.create_string_buffer(_ROOM_FOR_STRUCTURE)
            bits, signals = 8 * ctypes.sizeof(ctypes.c_ulong), (ctypes.c_ulong * 32)()
            # Those that the job began with ignored stay so, as in a hand-written job.
            for number in (*_DEFAULT_SIGNALS, *(own for own in _OF_LIBC if not processes.is_ignored(own))):
                signals[(number - 1) // bits] |= 1 << (number - 1) % bits
            self._libc.posix_spawnattr_init(self._attributes)
            self._libc.posix_spawnattr_setsigdefault(self._attributes, signals)
            self._libc.posix_spawnattr_setflags(self._attributes, _SET_DEFAULT_SIGNALS | _SET_SESSION * has_own_session)

    def spawn(
        self, argv: list[bytes], shared: dict[bytes, bytes], own: dict[bytes, bytes], copies: list[tuple[int, int]]
    ) -> int:
        """The variables are `shared`, which many calls give, and `own`. Each of `copies` is for `dup2`."""
        if self._libc is None:
            actions = [(os.POSIX_SPAWN_DUP2, *pair) for pair in copies]
            options = {"setsid": self.has_own_session, "setsigdef": _DEFAULT_SIGNALS}
            return os.posix_spawn(argv[0], argv, shared | own, file_actions=actions, **options)  # type: ignore[arg-type]
        if b"\0" in argv[-1]:
            raise ValueError("embedded null byte")
        ctypes, libc = self._ctypes, self._libc
        file_actions, pid = ctypes.create_string_buffer(_ROOM_FOR_STRUCTURE), ctypes.c_int()
        libc.posix_spawn_file_actions_init(file_actions)
        for pair in copies:
            libc.posix_spawn_file_actions_adddup2(file_actions, *pair)
        words, variables = (ctypes.c_char_p * (len(argv) + 1))(*argv), self._variables(shared, own)
        error = libc.posix_spawn(ctypes.byref(pid), argv[0], file_actions, self._attributes, words, variables)
        libc.posix_spawn_file_actions_destroy(file_actions)
        if error:
            raise OSError(error, os.strerror(error), os.fsdecode(argv[0]))
        return int(pid.value)

    def _variables(self, shared: dict[bytes, bytes], own: dict[bytes, bytes]) -> object:
        """The array of the last call serves again, with only its first entries replaced."""
        if self._last[0] != (key := (shared, list(own))):
            pairs = (b"%s=%s" % pair for pair in (own | shared).items())
            self._last = key, (self._ctypes.c_char_p * (len(own | shared) + 1))(*pairs)
        array = self._last[1]
        for place, pair in enumerate(own.items()):
            array[place] = b"%s=%s" % pair  # type: ignore[index]
        return array
