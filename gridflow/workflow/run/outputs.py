"""Removing what an unfinished job wrote, and nothing that gridflow's jobs did not make."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import shlex
import shutil
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence

from gridflow.errors import Replaced
from gridflow.model.rereading import if_readable, reread
from gridflow.workflow.plan.model import Instance, Plan, plain_paths
from gridflow.workflow.read.text import parents, path_key
from gridflow.workflow.run.checkpoint import InstanceRecord

logger = logging.getLogger(__name__)

FAILED_SUFFIX = ".oxo-failed"


class Outputs:
    def __init__(self, plan: Plan, confirm: Callable[[], None]) -> None:
        self._confirm = confirm
        self._plan = plan
        self._directory = plan.directory

    def sort_by_maker(self, instance: Instance, record: InstanceRecord) -> tuple[list[str], dict[str, list[int]]]:
        """The outputs that are the job's own to remove, and the size and time of files that someone else put there."""
        own, foreign = [], {}
        for path in plain_paths(instance.outputs):
            full_path = os.path.join(self._directory, path)
            if path_key(path, self._directory) in self.shared_folders:
                continue
            # What seems absent is the job's to remove, so `lexists`, which hides a failed read, will not do.
            if not (found := if_readable(os.lstat, full_path)):
                own.append(path)
            elif stat.S_ISDIR(found.st_mode):
                # People may have put their own files into a folder that was there before.
                continue
            elif path in record.get("made", ()):
                own.append(path)
            elif os.path.isfile(full_path):
                foreign[path] = _size_and_time(full_path)
        return own, foreign

    def discard(self, own: Iterable[str], foreign: Mapping[str, list[int]]) -> None:
        try:
            for path in own:
                remove(os.path.join(self._directory, path), self._confirm)
            for path, before in foreign.items():
                full_path = os.path.join(self._directory, path)
                if os.path.isfile(full_path) and _size_and_time(full_path) != before:
                    self._confirm()
                    os.replace(full_path, full_path + FAILED_SUFFIX)
        except Replaced:
            raise
        except OSError as error:
            logger.warning("an unfinished output stays, though it will not be trusted: %s", error)

    def remove_chunks(self, paths: Iterable[str]) -> None:
        folders: dict[str, None] = {}
        for path in paths:
            self.discard([path], {})
            folders.update(dict.fromkeys(parents(path) if path.startswith(".oxo-flow/") else ()))
        for folder in sorted(folders, reverse=True):
            self._confirm()
            with contextlib.suppress(OSError):
                os.rmdir(os.path.join(self._directory, folder))

    @functools.cached_property
    def shared_folders(self) -> set[str]:
        """Those that hold other outputs or logs, or the working directory itself."""
        logs = (path_key(instance.log, self._directory) for instance in self._plan.instances if instance.log)
        inner = (*self._plan.producers, *logs, f"{self._directory}/x")
        return {".", "..", "/"}.union(folder for key in inner for folder in parents(key))


def removal_command(own: Sequence[str]) -> str:
    """Makes each try, a retry too, start without what an earlier one wrote.

    The job does this itself, because only the engine knows whether a task is started or adopted.
    """
    tests = " || ".join(f"-e {word} || -L {word}" for word in map(shlex.quote, own))
    return f"if [[ {tests} ]]; then rm -rf -- {shlex.join(own)}; fi; " if own else ""


def setting_aside_command(foreign: Mapping[str, list[int]]) -> str:
    """The same for a file from elsewhere that an earlier try has changed. BusyBox's `stat` has only whole seconds."""
    return "".join(
        f"if [[ -f {word} && $(stat -Lc '%s %Y' -- {word}) != '{size} {modified // 10**9}' ]]; "
        f"then mv -f -- {word} {word}{FAILED_SUFFIX}; fi; "
        for word, (size, modified) in zip(map(shlex.quote, foreign), foreign.values(), strict=True)
    )


def remove(path: str, confirm: Callable[[], None]) -> None:
    confirm()
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)


def _size_and_time(path: str) -> list[int]:
    status = reread(os.stat, path)
    return [status.st_size, status.st_mtime_ns]
