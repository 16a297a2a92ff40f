"""Runs a statement in real bash, between a snapshot and the question whether it may be adopted."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from gridflow.inputs import Files
from gridflow.model import Request, Task

FILES = {
    "a.txt": "1\n",
    "b.txt": "2\n",
    "my file": "3\n",
    "d/x.txt": "4\n",
    "d/e/y.txt": "5\n",
    "s1.fq": "6\n",
    "s2.fq": "7\n",
    "list": "a.txt\n",
    "home/h.txt": "8\n",
    "run.sh": "#!/bin/sh\necho 9\n",
    # Prints every file that it is given, however the argument names it.
    "bin/show": '#!/bin/bash\nIFS=,\nfor w; do w=${w#-I}; for f in ${w#*=}; do [ ! -e "$f" ] || '
    'find -L "$f" -name .gridflow -prune -o -type f -exec cat {} +; done; done\n',
    "bin/prog": '#!/bin/bash\n[ "$1" != -i ] || set -- "$2" "$4"\ncat "$1" > "${2:-/dev/stdout}"\n',
}


def fill(folder):
    for name, text in FILES.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    os.symlink("a.txt", f"{folder}/link")
    os.symlink("d/e", f"{folder}/deep")
    os.mkdir(f"{folder}/.gridflow")


def task(statement, inputs=(), outputs=(), **variables):
    here = os.getcwd()
    given = {"PATH": f"{here}/bin:/usr/bin:/bin", "HOME": f"{here}/home", "IN": "a.txt", "DIR": "d", **variables}
    return Task(statement, statement, Request(here, tuple(given.items())), inputs=inputs, outputs=outputs)


def bash(task):
    command = ["bash", "--norc", "-c", f"set -eu -o pipefail; {task.command}"]
    done = subprocess.run(command, env=dict(task.request.variables), capture_output=True, stdin=subprocess.DEVNULL)
    return done.returncode, done.stdout


def tick():
    """The file system's time, once its clock has moved on from it."""
    with tempfile.TemporaryFile() as file:
        now = os.fstat(file.fileno()).st_mtime
        while os.fstat(file.fileno()).st_mtime <= now:
            os.utime(file.fileno())
    return now


class Orphan:
    def __init__(self, task):
        self.task = task
        self.snapshot = json.loads(json.dumps(Files().snapshot(task)))
        tick()
        self.result = bash(task)
        Path(".gridflow/record").write_text("exit")
        self.ended = tick()

    def change(self, is_running=False):
        return Files().why_changed(self.task.request.directory, self.snapshot, None if is_running else self.ended)
