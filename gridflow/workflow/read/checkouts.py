"""The files of a git repository at one tag, branch or commit, fetched once and then kept."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from gridflow.errors import ConfigError
from gridflow.workflow.read.text import file_name

_SECONDS_FOR_GIT = 600
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")


def check_out(repo: str, ref: str, start: str) -> tuple[str, str]:
    """The folder with the files, and the repository's address with the commit. `start` is for a relative path."""
    shown = _CREDENTIALS.sub("", repo)
    if ref.startswith("-"):
        raise ConfigError(f'"{ref}" is no tag, branch or commit')
    if os.path.isdir(local := os.path.join(start, os.path.expanduser(repo))):
        repo = os.path.abspath(local)
    folder = _cache() / _entry(_CREDENTIALS.sub("", repo), ref)
    try:
        if not folder.is_dir():
            _fetch(repo, ref, folder)
        return str(folder), f"{shown}@{(folder / '.git/HEAD').read_text().strip()}"
    except (OSError, subprocess.TimeoutExpired, ConfigError) as error:
        raise ConfigError(f"cannot fetch {ref} of {shown}: {_CREDENTIALS.sub('', str(error))}") from None


def _cache() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gridflow/modules")
    return Path(os.environ.get("OXO_FLOW_MODULE_CACHE") or usual).absolute()


def _entry(repo: str, ref: str) -> str:
    """Two addresses, or two refs, can have one safe name."""
    digest = hashlib.sha256(os.fsencode(f"{repo}\0{ref}")).hexdigest()[:12]
    return f"{file_name(os.path.basename(repo.rstrip('/')))[:60]}-{digest}@{file_name(ref)[:60]}"


def _fetch(repo: str, ref: str, folder: Path) -> None:
    """The folder appears whole or not at all, also when two runs fetch at once."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".draft-") as parent:
        draft = f"{parent}/checkout"
        _git("clone", "--quiet", "--no-checkout", "--", repo, draft)
        commits = (_commit(draft, name) for name in (ref, f"origin/{ref}"))
        if not (commit := next(filter(None, commits), None)):
            raise ConfigError("the repository has no such tag, branch or commit")
        _git("-C", draft, "checkout", "--quiet", "--detach", commit)
        _git("-C", draft, "remote", "remove", "origin")
        try:
            os.rename(draft, folder)
        except OSError:
            if not folder.is_dir():
                raise


def _commit(checkout: str, name: str) -> str | None:
    try:
        return _git("-C", checkout, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
    except ConfigError:
        return None


def _git(*arguments: str) -> str:
    # Inside a hook of git, these would lead every command to the caller's own repository.
    variables = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    done = subprocess.run(
        ["git", "-c", "protocol.ext.allow=never", *arguments],
        env=variables | {"GIT_TERMINAL_PROMPT": "0"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_SECONDS_FOR_GIT,
        check=False,
    )
    if done.returncode:
        raise ConfigError(done.stderr.strip().partition("\n")[0])
    return done.stdout.strip()
