"""Answers the stand-in commands, one at a time, and moves the jobs on in between."""

import contextlib
import json
import marshal
import os
import select
import signal
import socket
import sys
import traceback

from tests.standins.cluster import Call, Exit
from tests.standins.lsf import LSF
from tests.standins.pbspro import PBSPro
from tests.standins.torque import Torque

_TICK = 0.1


def answer(cluster, calls, call):
    match call.command, call.arguments:
        case "standin", ["configure", changes]:
            for name, value in json.loads(changes).items():
                setattr(cluster.site, name, value)
            return 0, "", ""
        case "standin", ["calls"]:
            return 0, json.dumps(calls), ""
    calls.append([call.command, *call.arguments])
    try:
        status, stdout, stderr = getattr(cluster, call.command)(call)
    except Exit as early:
        status, stdout, stderr = early.args
    except Exception:
        return 99, "", traceback.format_exc()
    return status, stdout, cluster.site.notice + stderr


def serve(cluster):
    parent, calls, stopping = os.getppid(), [], []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    # Jobs would inherit it if it were ignored, as it is in a shell's background jobs.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
        listener.listen(256)
        print("ready", flush=True)
        while not stopping and os.getppid() == parent:
            if select.select([listener], [], [], _TICK)[0]:
                # A client may be killed half-way.
                with listener.accept()[0] as connection, contextlib.suppress(OSError, EOFError):
                    call = Call(*marshal.loads(connection.makefile("rb").read()))
                    connection.sendall(marshal.dumps(answer(cluster, calls, call)))
            cluster.advance()


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    cluster = {"torque": Torque, "pbspro": PBSPro, "lsf": LSF}[sys.argv[1]]()
    try:
        serve(cluster)
    finally:
        cluster.shut_down()
    if cluster.has_crashed:
        open("crashed", "w").close()
