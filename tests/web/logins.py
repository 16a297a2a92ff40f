"""A login node of a test's own: a real sshd that lets in an ordinary user, whose scratch disk is small."""

import contextlib
import errno
import os
import pwd
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import psutil

import gridflow
from tests import testbed

USER = "nobody"
DISK_BYTES = 8 << 20
NUMBERS = "".join(f"{number}\n" for number in range(1, 1001))
"""What the first of `two_steps` makes."""
_DISK_FILES = 1000
_SUBMIT_COMMANDS = {"slurm": "sbatch", "sge": "qsub", "htcondor": "condor_submit"}
# The tests' own Python may be in root's home.
_PYTHON = "/usr/bin/python3"
# The mounts exist only for this sshd and what it starts, and go with them.
_START = """
mount --bind passwd /etc/passwd
mount --bind shadow /etc/shadow
mount --bind "$1" lib/packages
mount --bind "$2" lib/gridflow
mount -t tmpfs -o "size=$3,nr_inodes=$4,uid=$5,mode=700" scratch scratch
echo ready
read -r
"""


class LoginNode:
    def __init__(self, folder, scheduler):
        self.folder, self.home = folder, folder / "home"
        self.gate = self.home / "gate"
        """For jobs to wait for. It is made in the end, so that none outlives its test."""
        self._user = pwd.getpwnam(USER)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._write_login()
        self._write_home(scheduler)
        sources = sysconfig.get_path("purelib"), Path(gridflow.__file__).parent
        values = map(str, (*sources, DISK_BYTES, _DISK_FILES, self._user.pw_uid))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._mounts = subprocess.Popen(
            ["unshare", "--mount", "bash", "-ec", _START, "-", *values], cwd=folder, **pipes
        )
        assert self._mounts.stdout.readline() == b"ready\n"
        self.scratch = Path(f"/proc/{self._mounts.pid}/root{folder}/scratch")
        """The small disk, as the test reaches it."""
        self.start()

    @property
    def connection(self):
        return {
            "id": "login",
            "ssh_host": "127.0.0.1",
            "ssh_port": self.port,
            "ssh_user": USER,
            "ssh_key": str(self.folder / "client"),
            "known_hosts": str(self.folder / "known_hosts"),
            "scheduler": "local",
            "remote_dir": str(self.folder / "scratch"),
            "gridflow_path": "~/gridflow-command",
        }

    def start(self):
        sshd = ["/usr/sbin/sshd", "-D", "-f", self.folder / "sshd_config", "-E", self.home / "sshd.log"]
        self._sshd = self._spawn(sshd)
        testbed.until(lambda: self._sshd.poll() is not None or (self.home / "sshd.pid").exists())
        assert self._sshd.poll() is None, (self.home / "sshd.log").read_text()

    def stop(self):
        """New logins fail, and those that there are go on."""
        self._sshd.terminate()
        self._sshd.wait()

    def close(self):
        self.gate.touch()
        self.stop()
        self._mounts.communicate(b"\n")

    def gridflow(self, *arguments, **options):
        """Starts the command as the user would after logging in."""
        script = 'cd && exec ./gridflow-command "$@"'
        return self._spawn(["bash", "-lc", script, "-", *arguments], text=True, **options)

    def fill(self, what="bytes", leaving=0):
        """Use up the disk's bytes or its files, as another user might."""
        (ballast := self.scratch / "ballast").mkdir(exist_ok=True)
        try:
            if what == "files":
                for number in range(_DISK_FILES):
                    (ballast / str(number)).touch()
            with open(ballast / "bytes", "wb", buffering=0) as file:
                while True:
                    file.write(bytes(1 << 16))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        if leaving:
            os.truncate(ballast / "bytes", (ballast / "bytes").stat().st_size - leaving)

    def make_room(self):
        shutil.rmtree(self.scratch / "ballast")

    def processes_in_scratch(self):
        inside = f"{self.folder}/scratch/"
        return [
            one.info for one in psutil.process_iter(["cwd", "cmdline"]) if (one.info["cwd"] or "").startswith(inside)
        ]

    def _spawn(self, command, **options):
        user = ["--setuid", str(self._user.pw_uid), "--setgid", str(self._user.pw_gid)]
        variables = {"HOME": str(self.home), "USER": USER, "LOGNAME": USER, "PATH": os.defpath}
        entry = ["nsenter", "--target", str(self._mounts.pid), "--mount", *user]
        return subprocess.Popen([*entry, *command], env=variables, **options)

    def _write_login(self):
        folder, user = self.folder, self._user
        for name in ("home", "scratch", "lib/packages", "lib/gridflow", "bin"):
            (folder / name).mkdir(parents=True)
        for key in (self.home / "host", folder / "client"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        shutil.copy(folder / "client.pub", folder / "authorized_keys")
        (folder / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {(self.home / 'host.pub').read_text()}")
        others = [line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith(f"{USER}:")]
        account = f"{USER}:x:{user.pw_uid}:{user.pw_gid}::{self.home}:/bin/sh"
        (folder / "passwd").write_text("\n".join([*others, account, ""]))
        # An account with a shell and a home, and with no password: only the test's key lets it in.
        (folder / "shadow").write_text(f"{USER}:*:::::::\n")
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": self.home / "host",
            "PidFile": self.home / "sshd.pid",
            "AuthorizedKeysFile": folder / "authorized_keys",
            "AuthenticationMethods": "publickey",
            "KexAlgorithms": "curve25519-sha256",
            "UsePAM": "no",
            "StrictModes": "no",
            "AllowTcpForwarding": "local",
            "PermitOpen": "127.0.0.1:*",
        }
        (folder / "sshd_config").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))

    def _write_home(self, scheduler):
        """As at a site, there is one scheduler at most, and only a login shell knows of it."""
        folder, foreign = self.folder, {command for name, command in _SUBMIT_COMMANDS.items() if name != scheduler}
        for name in set(os.listdir("/usr/bin")) - foreign:
            (folder / "bin" / name).symlink_to(f"/usr/bin/{name}")
        # The clients that are left must not look for a scheduler that is not the test's.
        variables = dict.fromkeys(("SLURM_CONF", "SGE_ROOT"), os.devnull)
        variables |= testbed.variables(scheduler) if scheduler else {}
        variables |= {"PATH": f"{folder}/bin", "GRIDFLOW_CLUSTER_POLL_INTERVAL": "1s"}
        exports = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        (self.home / ".bash_profile").write_text("".join(exports))
        command = self.home / "gridflow-command"
        command.write_text(
            f'#!/bin/sh\nPYTHONPATH={folder}/lib:{folder}/lib/packages exec {_PYTHON} -P -m gridflow "$@"\n'
        )
        command.chmod(0o755)
        for path in (self.home, *self.home.iterdir()):
            shutil.chown(path, USER)


def two_steps(node):
    """The second waits for the node's gate. Both note their start in the user's home, which is not the small disk."""
    return f"""
[workflow]
name = "two"
[[rules]]
name = "first"
output = ["first.txt"]
shell = "echo first >> {node.home}/starts; seq 1000 > {{output}}"
[[rules]]
name = "second"
input = ["first.txt"]
output = ["second.txt"]
shell = '''
echo waiting
(cd {node.home}; echo "$(id -un) $(printenv SLURM_JOB_ID JOB_ID)" > who; echo second >> starts)
until [ -e {node.gate} ] || [ ! -d {node.home} ]; do sleep 0.1; done
cat {{input}} {{input}} > {{output}}'''
"""


def starts(node):
    return (node.home / "starts").read_text().split() if (node.home / "starts").exists() else []


@contextlib.contextmanager
def login_node(scheduler=None):
    testbed.require("sshd")
    version = subprocess.check_output([_PYTHON, "-c", "import sys; print(sys.version_info[:2])"], text=True)
    if version.strip() != str(sys.version_info[:2]):
        testbed.missing(f"{_PYTHON} cannot load the packages of this Python")
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="gridflow-login.", ignore_cleanup_errors=True) as folder:
        os.chmod(folder, 0o755)
        with contextlib.closing(LoginNode(Path(folder), scheduler)) as node:
            yield node
