"""Calls to agent.sh, over ssh or on this machine."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files
from typing import IO

from gridflow.remote.connection import Connection

Feed = Callable[[IO[bytes]], object]

ANSWER_SECONDS = 300.0
MAX_ANSWER_BYTES = 512 << 20
_MARKER = b"gridflow-answers\n"
_SSH_FAILED = 255
_USED_BY_ANOTHER = 75
_JUMP_HOST = (
    "If ssh's config names a jump host, log in to that once with ssh:"
    " it takes its user, key and known hosts from that config, and not from the connection."
)
# The first that fits is given: whatever is wrong with a key, ssh ends with "Permission denied".
_ADVICE = {
    "stdio forwarding failed": "The jump host let you in, but could not reach this host: check its name and port.",
    "kex_exchange_identification": _JUMP_HOST,
    "UNKNOWN port 65535": _JUMP_HOST,
    "Host key verification failed": "Connect once with ssh and check the host's key, or set known_hosts.",
    "bad permissions": "ssh ignores a key file that others can read: name the private key, and chmod 600 it.",
    "Load key": "The key file does not hold a private key in OpenSSH's format.",
    "Permission denied": "gridflow needs a key that works without a prompt: one without a passphrase, or in ssh-agent.",
}


class RemoteError(OSError):
    """The other machine did not do what it was asked. The text holds its own words."""


class Unreachable(RemoteError):
    """There was no whole answer: the request may or may not have taken effect."""


class UsedByAnother(RemoteError):
    """The folder there has been used by someone else since this side last did. The request had no effect."""


@dataclass(frozen=True)
class Shell:
    """A bash, and the gridflow command that it can run."""

    name: str
    command: tuple[str, ...]
    gridflow: tuple[str, ...]
    claim: Callable[[], Sequence[str]] = tuple
    """The last attempt and the marks that a folder may have, or nothing if it may have any."""
    faults: Callable[[], Sequence[str]] = tuple
    """What is wrong on this side, which may be why the other cannot be reached."""

    @classmethod
    def here(cls) -> Shell:
        return cls("this server", ("bash", "-s"), (sys.executable, "-P", "-m", "gridflow"))

    @classmethod
    def through(cls, connection: Connection) -> Shell:
        # The account's own shell may be csh or fish, so it is given no value to read: all go to bash's input.
        # It is a login shell because sites set up their scheduler and modules in /etc/profile.
        command = (*connection.ssh_command(), "bash -l -s")
        return cls(connection.ssh_host, command, (connection.gridflow_path,), faults=connection.file_faults)

    def call(self, verb: str, *values: str, feed: Feed | None = None) -> tuple[list[bytes], str]:
        """The fields of the answer, and the end of what was printed as errors."""
        errors: list[str] = []
        with self.stream(verb, values, feed, None if feed else ANSWER_SECONDS, errors) as output:
            answer = output.read(MAX_ANSWER_BYTES + 1)
            if len(answer) > MAX_ANSWER_BYTES:
                raise RemoteError(f"{self.name}: the answer is longer than {MAX_ANSWER_BYTES >> 20} MiB.")
        return answer.split(b"\0")[:-1], "".join(errors)

    @contextmanager
    def stream(
        self, verb: str, values: Sequence[str], feed: Feed | None, seconds: float | None, errors: list[str]
    ) -> Iterator[IO[bytes]]:
        # Errors go to a file: a shared ssh master would hold a pipe open for as long as it lives.
        with tempfile.TemporaryFile() as stderr, ThreadPoolExecutor(1) as feeder:
            process = subprocess.Popen(
                self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, start_new_session=True
            )
            assert process.stdout
            fed = feeder.submit(_write, process, self._script(verb, values), feed)
            timer = threading.Timer(seconds or threading.TIMEOUT_MAX, process.kill)
            timer.daemon = True
            timer.start()
            try:
                has_answered = _MARKER in process.stdout
                if has_answered:
                    yield process.stdout
                process.stdout.read(1 << 20)
                process.wait()
            finally:
                timer.cancel()
                process.kill()
                process.wait()
                process.stdout.close()
            fed.result()
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 4096))
            errors.append(stderr.read().decode(errors="replace").strip())
            if process.returncode == _USED_BY_ANOTHER and not has_answered:
                raise UsedByAnother(f"{self.name}: another copy of this folder has used {values[0]}; try again.")
            if process.returncode or not has_answered:
                raise self._failure(process.returncode, errors[-1])

    def _script(self, verb: str, values: Sequence[str]) -> bytes:
        agent = files(__package__).joinpath("agent.sh").read_text()
        settings = f"gridflow=({shlex.join(self.gridflow)})\nclaim=({shlex.join(self.claim())})\n"
        # The braces make bash read all of it before it runs any, so half a script does nothing.
        return os.fsencode(f"{{\n{settings}{agent}agent {shlex.join([verb, *values])}\nexit\n}}\n")

    def _failure(self, status: int, said: str) -> RemoteError:
        if status < 0:
            return Unreachable(f"{self.name} did not answer in time.")
        if status != _SSH_FAILED:
            return RemoteError(f"{self.name}: {said or f'bash ended with status {status} and no answer.'}")
        advice = self.faults() or [advice for sign, advice in _ADVICE.items() if sign in said][:1]
        return Unreachable(" ".join([f"Cannot reach {self.name}: {said or 'the connection dropped.'}", *advice]))


def _write(process: subprocess.Popen[bytes], script: bytes, feed: Feed | None) -> None:
    assert process.stdin
    # After a broken pipe, the exit status and the errors say what went wrong.
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(script)
        if feed:
            feed(process.stdin)
