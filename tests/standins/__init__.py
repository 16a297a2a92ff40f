"""Stand-ins for the commands of Torque, PBS Pro and LSF, which cannot be installed for the tests.

A small server runs the jobs and enforces their limits; each command is a client that hands it its arguments.
"""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

COMMANDS = {
    "torque": ("qsub", "qstat", "qselect", "qdel", "qrerun", "qrls", "tracejob"),
    "pbspro": ("qsub", "qstat", "qselect", "qdel", "qrerun", "qrls", "tracejob"),
    "lsf": ("bsub", "bjobs", "bkill", "brequeue", "bresume", "bhist", "bacct", "bqueues", "bparams"),
}
_HERE = Path(__file__).parent


@contextlib.contextmanager
def running(name, folder: Path):
    """Yield the variables under which jobs go to a stand-in of this scheduler."""
    (folder / "bin").mkdir(parents=True)
    client = folder / "bin" / "standin"
    client.write_text(f"#!{os.path.realpath(sys.executable)} -IS\n{(_HERE / 'client.py').read_text()}")
    client.chmod(0o755)
    for command in COMMANDS[name]:
        (folder / "bin" / command).symlink_to("standin")
    argv = [sys.executable, "-S", "-m", "tests.standins.server", name, str(folder)]
    with subprocess.Popen(argv, cwd=_HERE.parent.parent, stdout=subprocess.PIPE, start_new_session=True) as server:
        try:
            assert server.stdout.readline() == b"ready\n"
            yield {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
        finally:
            server.terminate()
    assert not (folder / "crashed").exists(), "a command would have crashed the real server"


def configure(**changes):
    """Change the `cluster.Site` of the stand-in that is on PATH."""
    subprocess.run(["standin", "configure", json.dumps(changes)], check=True)


def calls(command):
    """The arguments of each call of a command so far."""
    everything = json.loads(subprocess.run(["standin", "calls"], check=True, capture_output=True).stdout)
    return [argv[1:] for argv in everything if argv[0] == command]
