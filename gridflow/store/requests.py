"""How `gridflow cancel` reaches a live driver on any host: a file in its inbox."""

from __future__ import annotations

import contextlib
import errno
import json
import os
from collections.abc import Iterator

from gridflow.store.files import read_text, remove_file, replace_file
from gridflow.store.folder import FORMAT


def send_cancel_request(home: str, refs: list[str] | None) -> None:
    """`None` stands for all that the driver has been asked to run, submitted or not."""
    path = f"{home}/inbox/{os.urandom(6).hex()}.cancel"
    try:
        _write_request(path, refs)
    except OSError as error:
        if refs is not None or error.errno not in (errno.ENOSPC, errno.EDQUOT) or not os.path.exists(_spare(home)):
            raise
        os.rename(_spare(home), path)


@contextlib.contextmanager
def spare_cancel_request(home: str) -> Iterator[None]:
    """Keep one ready that a rename sends, so that a run which has filled its disk can still be cancelled."""
    _write_request(_spare(home), None)
    try:
        yield
    finally:
        remove_file(_spare(home))


def _spare(home: str) -> str:
    return f"{home}/inbox/spare.draft"


def _write_request(path: str, refs: list[str] | None) -> None:
    replace_file(path, json.dumps({"format": FORMAT, "refs": refs}))


def is_cancel_request(name: str) -> bool:
    return name.endswith(".cancel")


def take_cancel_request(path: str) -> list[str] | None:
    text = read_text(path)
    remove_file(path)
    try:
        refs: list[str] | None = json.loads(text or "")["refs"]
    except (ValueError, KeyError, TypeError):
        return []
    return refs
