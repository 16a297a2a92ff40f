"""The process that holds a DRMAA session. It answers one line of JSON with another, and imports none of gridflow."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import sys
import threading
import time
from typing import Any

_ID_BYTES = 128
_NO_USAGE = "code 24:"
_SECONDS_TO_CLOSE = 3


class Library:
    def load(self, path: list[str]) -> str:
        """What the library calls its system."""
        sys.path[:] = path
        import drmaa

        self._drmaa = drmaa
        return str(drmaa.Session.drmsInfo)

    def open(self) -> None:
        self._drmaa.Session.initialize()

    def close(self) -> None:
        self._drmaa.Session.exit()

    def submit(self, name: str, command: list[str], directory: str, log: str, native: str, count: int, cwd: str) -> str:
        """The id of the job, or of its first element."""
        session = self._drmaa.Session
        # Site defaults such as .sge_request are looked for in the directory that a job is submitted from.
        with contextlib.chdir(cwd if os.path.isdir(cwd) else "/"), session.createJobTemplate() as template:
            template.jobName = name
            template.remoteCommand = os.fsencode(command[0])
            template.args = [os.fsencode(argument) for argument in command[1:]]
            template.workingDirectory = os.fsencode(directory)
            template.outputPath = os.fsencode(f":{log}")
            template.joinFiles = True
            template.nativeSpecification = os.fsencode(native)
            return str(session.runJob(template) if count == 1 else session.runBulkJobs(template, 1, count, 1)[0])

    def reap(self) -> dict[str, dict[str, str] | None]:
        """The usage of each job that has ended since the last call; `None` for one that has none."""
        drmaa = self._drmaa
        endings: dict[str, dict[str, str] | None] = {}
        while True:
            # Session.wait would lose the id of a job without usage, along with the news that it has ended.
            job, status = ctypes.create_string_buffer(_ID_BYTES), ctypes.c_int()
            usage = ctypes.pointer(ctypes.POINTER(drmaa.wrappers.drmaa_attr_values_t)())
            arguments = (drmaa.Session.JOB_IDS_SESSION_ANY, job, _ID_BYTES, ctypes.byref(status), 0, usage)
            try:
                drmaa.helpers.c(drmaa.wrappers.drmaa_wait, *arguments)
            except Exception as error:
                if not (str(error).startswith(_NO_USAGE) and job.value):
                    return endings
                endings[job.value.decode()] = None
            else:
                endings[job.value.decode()] = drmaa.helpers.adapt_rusage(usage)

    def states(self, ids: list[str]) -> list[str | None]:
        """`None` for a job that the scheduler does not know."""
        states: list[str | None] = [None] * len(ids)
        for position, job in enumerate(ids):
            with contextlib.suppress(self._drmaa.InvalidJobException):
                states[position] = self._drmaa.Session.jobStatus(job)
        return states

    def terminate(self, ids: list[str]) -> None:
        for job in ids:
            try:
                self._drmaa.Session.control(job, "terminate")
            except self._drmaa.DrmaaException:
                # Libraries disagree on which error means that the job has already ended.
                if self.states([job])[0] not in (None, "done", "failed"):
                    raise


def _end_with_parent() -> None:
    """The main thread may be stuck inside the library when the parent goes."""
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    hang_up.poll()
    time.sleep(_SECONDS_TO_CLOSE)
    os._exit(0)


def main() -> None:
    # Some libraries copy this environment into jobs, and some print.
    os.environ.pop("GLIBC_TUNABLES", None)
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    library = Library()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            reply: dict[str, Any] = {"value": getattr(library, method)(**arguments)}
        except Exception as error:
            reply = {"error": type(error).__name__, "words": " ".join(str(error).split())}
        print(json.dumps(reply), file=replies, flush=True)
    # Closing a session leaves its jobs running.
    with contextlib.suppress(Exception):
        library.close()
    os._exit(0)


if __name__ == "__main__":
    main()
