"""The lock that keeps two runs out of one working directory. It only names a driver; the store does the rest.

The lock is a link to its driver's counter. The first release, which reads through the link, thus sees it beat too.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import time
from collections.abc import Callable, Iterator

from gridflow.call import launch
from gridflow.errors import Replaced
from gridflow.model.settings import Settings
from gridflow.store.driver import Driver
from gridflow.store.files import file_status, make_folder, read_link, remove_file
from gridflow.store.folder import StateFolder
from gridflow.workflow.run.checkpoint import read_checkpoint, read_header
from gridflow.workflow.run.holders import FirstReleaseHolder, Holder, process_of, read_holder, seems_alive

_NAME = "run.lock"


class RunLock:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._folder = driver.folder
        self._links: dict[str, str] = {}

    def confirm(self) -> None:
        """Raises `Replaced` unless this run still has the working directory. Call it before changing a file."""
        self.driver.confirm()
        for path, target in self._links.items():
            if _is_lost(path, target):
                # So that the engine stops too, and leaves its jobs to be adopted.
                self.driver.is_replaced = True
                raise Replaced(
                    f"another run has taken over {self._folder.directory}, or {path} was removed: "
                    "this run changes nothing more, so start it again if you still need it"
                )

    def take(self, place: StateFolder) -> None:
        path = f"{place.path}/{_NAME}"
        counter = os.path.realpath(f"{self._folder.open}/{self.driver.name}")
        target = os.path.relpath(counter, os.path.realpath(place.path))
        self._link(path, target)
        self._links[path] = target

    def release(self) -> None:
        with contextlib.suppress(Replaced):
            self.confirm()
            for path in reversed(self._links):
                remove_file(path)

    def _link(self, path: str, target: str) -> None:
        while True:
            make_folder(os.path.dirname(path))
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                os.symlink(target, path)
                return
            holder = read_holder(path, self._folder.settings)
            # NFS can report a link that it has just made as one that existed.
            if holder and (holder.key == target or self._take_over(path, target, holder)):
                return

    def _take_over(self, path: str, target: str, holder: Holder) -> bool:
        """Of the runs that find one holder dead, the one that locks its succession replaces it."""
        if not holder.is_dead():
            raise _busy(self._folder, holder)
        self._refuse_unknown_attempts(path, holder)
        succession = f"{os.path.dirname(path)}/{_NAME}.{hashlib.sha256(os.fsencode(holder.key)).hexdigest()[:16]}"
        self._link(succession, target)
        if read_holder(path, self._folder.settings) != holder:
            remove_file(succession)
            return False
        self.confirm()
        os.replace(succession, path)
        if isinstance(holder, FirstReleaseHolder):
            holder.remove_claim()
        return True

    def _refuse_unknown_attempts(self, path: str, holder: Holder) -> None:
        """This run's checkpoint does not know them, and so would take what they have half written for finished."""
        state = holder.folder.path
        if state != os.path.realpath(self._folder.path) and read_checkpoint(state).open_attempts():
            raise BlockingIOError(
                f"an interrupted run in {self._folder.directory} has unfinished jobs, and its records are in {state}: "
                f"finish it with the state_dir that it had, or stop its jobs and remove their outputs and {path}"
            )


@contextlib.contextmanager
def hold(folder: StateFolder, on_cancel: Callable[[], object]) -> Iterator[RunLock]:
    """Be the working directory's only run. `on_cancel` is called from another thread, and must not block."""
    shared = _shared_by_first_release(folder)
    if shared and (holder := read_holder(f"{shared.path}/{_NAME}", folder.settings)) and not holder.is_dead():
        raise _busy(folder, holder)
    default = _default_beside(folder)
    with launch.supervise(folder, on_cancel) as driver:
        lock = RunLock(driver)
        try:
            lock.take(folder)
            if default:
                _take_default(lock, default)
            yield lock
        finally:
            lock.release()
            if default:
                with contextlib.suppress(OSError):
                    os.rmdir(default.path)


def is_running(folder: str) -> bool:
    """Whether a run seems to hold the state folder. Does not wait."""
    holder = read_holder(f"{folder}/{_NAME}", Settings())
    return holder is not None and seems_alive(holder)


def request_cancel(folder: StateFolder, wait: float) -> bool:
    """Ask the working directory's run to cancel, and wait for it to end. False if no run is alive."""
    for place in filter(None, (folder, _default_beside(folder), _shared_by_first_release(folder))):
        path = f"{place.path}/{_NAME}"
        holder = read_holder(path, folder.settings) if os.access(place.path, os.X_OK) else None
        if holder and not holder.is_dead():
            holder.ask_to_cancel()
            deadline = time.monotonic() + wait
            while read_holder(path, folder.settings) == holder and holder.is_alive() is not False:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"the run ({process_of(holder)}) was asked to cancel, but has not ended")
                time.sleep(0.1)
            return True
    return False


def _default_beside(folder: StateFolder) -> StateFolder | None:
    """Runs that differ in `state_dir` meet at the default state folder, so each takes a lock there too."""
    default = StateFolder(folder.directory, Settings())
    return None if os.path.realpath(default.path) == os.path.realpath(folder.path) else default


def _shared_by_first_release(folder: StateFolder) -> StateFolder | None:
    """The folder of which `folder` is now a part, if the first release's run in it is this working directory's."""
    root = os.path.dirname(folder.path)
    if file_status(f"{root}/{_NAME}") and (directory := read_header(root).get("directory")):
        is_ours = os.path.realpath(os.path.normpath(f"{root}/{directory}")) == os.path.realpath(folder.directory)
        return StateFolder(folder.directory, folder.settings, path=root) if is_ours else None
    return None


def _busy(folder: StateFolder, holder: Holder) -> BlockingIOError:
    return BlockingIOError(
        f"another run is already using {folder.directory} ({process_of(holder)} holds the lock): "
        "wait for it, or stop it with `gridflow cancel`"
    )


def _take_default(lock: RunLock, default: StateFolder) -> None:
    try:
        lock.take(default)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        # A directory that this user can only read holds no output of this run.
        if os.access(default.directory, os.W_OK, effective_ids=True):
            raise default.unwritable(error) from None


def _is_lost(path: str, target: str) -> bool:
    try:
        return read_link(path) != target
    except OSError as error:
        # A disk that does not answer for a moment is no reason to give up days of work.
        return error.errno == errno.EINVAL
