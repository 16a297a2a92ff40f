"""Puts a driver on another host, or makes one of its reads fail. The order comes by `-X`, which no job inherits."""

import builtins
import errno
import io
import os
import re
import sys
import time

STALL_SECONDS = 1.5


def move_to(host):
    import socket

    system, _, *rest = os.uname()
    os.uname = lambda: os.uname_result((system, host, *rest))
    socket.gethostname = lambda: host


def spoil_a_read(life, trouble, number):
    """Reads are counted by kind of path, or nearly every fault would fall on the file that is polled most."""
    state, events = os.path.abspath(".gridflow"), os.path.abspath("../control/events")
    real_open, kinds = builtins.open, {}

    def meet(operation, path):
        if len(kinds) >= number or not isinstance(path, str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(path))
        kind = operation + ":" + re.sub(r"[0-9a-f]*[0-9][0-9a-f]*", "N", path.removeprefix(state))
        if not path.startswith(state) or kind in kinds:
            return
        kinds[kind] = None
        if len(kinds) == number:
            with real_open(events, "a") as log:
                log.write(f"{trouble} {life} {kind} {os.getpid()}\n")
            if trouble != "stall":
                raise OSError(getattr(errno, trouble), os.strerror(getattr(errno, trouble)), path)
            time.sleep(STALL_SECONDS)

    def wrap(real, is_read=lambda *_, **__: True):
        def spoiled(*arguments, **keywords):
            if arguments and is_read(*arguments[1:], **keywords):
                meet(real.__name__, arguments[0])
            return real(*arguments, **keywords)

        return spoiled

    builtins.open = io.open = wrap(real_open, lambda mode="r", *_, **__: "r" in mode)
    os.open = wrap(os.open, lambda flags, *_, **__: flags & os.O_ACCMODE == os.O_RDONLY)
    for name in ("listdir", "scandir", "stat", "lstat", "readlink"):
        setattr(os, name, wrap(getattr(os, name)))


if host := sys._xoptions.get("oracle_host"):
    move_to(host)
if order := sys._xoptions.get("oracle_read"):
    life, trouble, number = order.split(",")
    spoil_a_read(life, trouble, int(number))
