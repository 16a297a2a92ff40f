"""How `gridflow cancel` reaches a live driver on any host: a file in its inbox."""

from __future__ import annotations

import json
import os

from gridflow.store.files import read_text, remove_file, replace_file
from gridflow.store.folder import FORMAT


def send_cancel_request(home: str, refs: list[str] | None) -> None:
    """`None` stands for all that the driver has been asked to run, submitted or not."""
    replace_file(f"{home}/inbox/{os.urandom(6).hex()}.cancel", json.dumps({"format": FORMAT, "refs": refs}))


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
