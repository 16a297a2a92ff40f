"""The place, the layout and the version of `.gridflow/`. docs/state.md describes them."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import pwd
import stat

from gridflow.errors import ConfigError
from gridflow.model.rereading import reread
from gridflow.model.settings import Settings
from gridflow.store.files import is_folder, make_folder, read_text, replace_file

FORMAT = 1
DEFAULT_NAME = ".gridflow"

_FOLDERS = ("cache", "drivers", "history", "open", "unfinished")
_OTHER_ENTRIES = (
    *(
        "FORMAT",
        "checkpoint.jsonl*",
        "environments/*-*",
        "provenance.jsonl",
        "pruned",
        "run.cancel",
        "run.lock*",
        "run.owner",
    ),
    *("gridflow-calls", "gridflow-detached"),
)
_PARTS = f"gridflow-{'[0-9a-f]' * 4}*"


class StateFolder:
    """The records of one working directory."""

    def __init__(self, directory: str | os.PathLike[str], settings: Settings, *, path: str | None = None) -> None:
        """`path` is for a folder that has been found already, whatever `state_dir` says."""
        self.directory = os.path.abspath(directory)
        self.settings = settings
        state_dir = os.path.expanduser(settings.state_dir)
        self._root = os.path.abspath(os.path.join(self.directory, state_dir))
        self.path = path or _locate(self.directory, self._root, os.path.isabs(state_dir))
        self.cache = f"{self.path}/cache"
        self.calls = f"{self.path}/gridflow-calls"
        self.detached = f"{self.path}/gridflow-detached"
        self.drivers = f"{self.path}/drivers"
        self.history = f"{self.path}/history"
        self.open = f"{self.path}/open"
        self.unfinished = f"{self.path}/unfinished"

    def home(self, driver: str) -> str:
        return f"{self.drivers}/{driver}"

    def check_format(self) -> bool:
        """Whether the folder exists. Raises `ConfigError` if it is not one that this release can read."""
        try:
            found = read_text(f"{self.path}/FORMAT")
        except PermissionError as error:
            raise self._foreign() or error from None
        if found and found.strip() != str(FORMAT):
            raise ConfigError(
                f"{self.path} has format {found.strip()[:20]!r}, and this gridflow reads format {FORMAT}: "
                "upgrade gridflow, or choose another folder with cluster_state_dir"
            )
        return bool(found)

    def create(self) -> None:
        """The folders are private, because they hold the caller's statements and variables."""
        # A folder that the user named may hold their own files too, whose modes and place in git are theirs to choose.
        is_ours_alone = self.path != self._root or os.path.basename(self.path) == DEFAULT_NAME
        try:
            is_marked = self.check_format()
            if self.path != self._root:
                make_folder(os.path.dirname(self.path))
            make_folder(self.path)
            if not _is_mine(self.path if is_ours_alone or not is_folder(self.drivers) else self.drivers):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            if is_ours_alone:
                make_private(self.path)
            if not is_marked:
                replace_file(f"{self.path}/FORMAT", f"{FORMAT}\n")
            hide_from_git(self.path, everything=is_ours_alone)
            for name in _FOLDERS:
                make_folder(f"{self.path}/{name}")
                make_private(f"{self.path}/{name}")
        except OSError as error:
            raise self.unwritable(error) from None

    def unwritable(self, error: OSError) -> OSError:
        if isinstance(error, PermissionError) and (foreign := self._foreign()):
            return foreign
        advice = "make room, or name a folder that the nodes share in cluster_state_dir"
        return OSError(error.errno, f"cannot write to the state folder {self.path} ({error.strerror}): {advice}")

    def _foreign(self) -> PermissionError | None:
        """The error for a folder that is another user's."""
        candidates = (self.drivers, self.path, *([self._root] if self._root != self.directory else []))
        existing = next(filter(os.path.exists, candidates), None)
        if existing is None or (owner := os.stat(existing).st_uid) == os.geteuid():
            return None
        try:
            name = pwd.getpwuid(owner).pw_name
        except KeyError:
            name = f"number {owner}"
        advice = "work in a folder of your own"
        if existing == self._root and not _is_inside(existing, self.directory):
            advice = "name a folder of your own in cluster_state_dir"
        shown = self.path if existing == self.drivers else existing
        error = PermissionError(f"the state folder {shown} belongs to the user {name}, and is private: {advice}")
        error.errno = errno.EACCES
        return error


def make_private(path: str) -> None:
    if (mode := stat.S_IMODE(reread(os.stat, path).st_mode)) & 0o077:
        # Some disks have no modes, and refuse even the owner.
        with contextlib.suppress(PermissionError):
            os.chmod(path, mode & ~0o077)


def hide_from_git(path: str, *, everything: bool) -> None:
    present = read_text(f"{path}/.gitignore")
    names = (*_FOLDERS, *_OTHER_ENTRIES, _PARTS, *([".gitignore"] if present is None else []))
    wanted = ["*"] if everything else [f"/{name}" for name in names]
    if missing := [line for line in wanted if line not in (present or "").splitlines()]:
        with open(f"{path}/.gitignore", "a") as file:
            file.write("\n" * bool(present) + "".join(f"{line}\n" for line in ("# gridflow's state", *missing)))


def _is_mine(folder: str) -> bool:
    if (owner := reread(os.stat, folder).st_uid) == os.geteuid():
        return True
    import tempfile

    # A disk may store this user's files under another id, as NFS does for root.
    with tempfile.TemporaryFile(dir=folder) as probe:
        return os.fstat(probe.fileno()).st_uid == owner


def _locate(directory: str, root: str, is_absolute: bool) -> str:
    """Within the working directory, records move with it. Elsewhere, other directories may name the same `root`."""
    is_default = root == os.path.join(directory, DEFAULT_NAME)
    if is_default and not is_absolute and not os.path.islink(root):
        return root
    real_directory, real_root = os.path.realpath(directory), os.path.realpath(root)
    if not is_absolute and _is_inside(real_root, real_directory):
        is_apart = not _is_marked(root) and (real_root == real_directory or _is_users(root))
        return f"{root}/{DEFAULT_NAME}" if is_apart else root
    part = f"{root}/gridflow-{hashlib.sha256(os.fsencode(real_directory)).hexdigest()[:16]}"
    try:
        # A file in its place says that the directory has `root` to itself.
        return part if stat.S_ISDIR(reread(os.stat, part).st_mode) else root
    except (FileNotFoundError, NotADirectoryError):
        pass
    except PermissionError:
        return part
    moves_along = is_default or os.path.dirname(real_root) == real_directory
    if not _is_marked(root):
        return root if moves_along and not _is_users(root) else part
    from gridflow.store.partition import take_share

    return take_share(root, part, real_directory, moves_along)


def _is_users(root: str) -> bool:
    """A folder that the user made is not taken over: pruning would remove their files from its `cache`, say."""
    try:
        names = reread(os.listdir, root)
        is_open = reread(os.stat, root).st_mode & 0o077 and os.path.basename(root) != DEFAULT_NAME
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False
    has_other_files = any(not name.startswith(("FORMAT.", "environments")) for name in names)
    return bool(is_open or has_other_files) and "FORMAT" not in names


def _is_marked(root: str) -> bool:
    try:
        return bool(read_text(f"{root}/FORMAT"))
    except PermissionError:
        return False


def _is_inside(path: str, directory: str) -> bool:
    return os.path.commonpath([path, directory]) == directory
