"""Stands in for Docker's client and engine. The container is a session on this machine, and nothing is mounted.

As with the real ones, only its first process is signalled, its end kills the others, it has only the variables that
are passed, and its stdin ends with the client. The image's entry point is a tool that prints its usage and exits 0.
"""

import os
import signal
import subprocess
import sys
import threading
from itertools import pairwise
from pathlib import Path

records, subcommand, arguments = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]


def run():
    command = arguments[arguments.index("sh") :]
    options = list(pairwise(arguments[: -len(command)]))
    if ("--entrypoint", "") not in options:
        print("usage: tool [options]")
        return 0
    variables = {name: os.environ[name] for flag, name in options if flag == "-e" and name in os.environ}
    variables |= {"PATH": os.environ.get("IMAGE_PATH", "/usr/bin:/bin"), "INSIDE": "yes"}
    # As the engine does, it attaches before the container starts.
    stdin, attached = os.pipe()
    if "--interactive" in arguments:
        os.write(attached, os.read(0, 100))
    else:
        os.close(attached)
    has_started = threading.Event()

    def pass_on(number, _):
        threading.Thread(target=lambda: has_started.wait() and os.kill(first.pid, number), daemon=True).start()

    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, pass_on)
    record = records / dict(options)["--name"]
    # The shell notes its own id, so that the note is there before the statement starts.
    noting = ["/bin/sh", "-c", 'echo $$ > "$0"; exec "$@"', record]
    first = subprocess.Popen([*noting, *command], env=variables, stdin=stdin, start_new_session=True)
    has_started.set()
    os.waitid(os.P_PID, first.pid, os.WEXITED | os.WNOWAIT)
    record.unlink()
    os.killpg(first.pid, signal.SIGKILL)
    return first.wait()


def send(name):
    try:
        os.kill(int((records / arguments[-1]).read_text()), signal.Signals[f"SIG{name}"])
    except (FileNotFoundError, ProcessLookupError):
        return 1
    return 0


(records / subcommand).write_text("\0".join(arguments))
os._exit(run() if subcommand == "run" else send(arguments[1]) if subcommand == "kill" else 0)
