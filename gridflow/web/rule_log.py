"""The log that a rule's command writes itself, as the checkpoint names it."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gridflow.model.resources import MIB
from gridflow.workflow.run.checkpoint import Checkpoint, InstanceRecord

NOT_MASKED = "its sensitive values are not masked yet"
_BLOCK = 1 << 16


def recorded(checkpoint_lines_with: Callable[[str], list[bytes]], name: str) -> InstanceRecord:
    """Only the instance's own lines are read, since the page asks every few seconds and may be far from the file."""
    checkpoint = Checkpoint()
    for line in checkpoint_lines_with(f'"name":{json.dumps(name)}'):
        # The last line may be half written.
        with suppress(ValueError, RecursionError, AttributeError, TypeError, IndexError):
            checkpoint.update(json.loads(line))
    return checkpoint.records.get(name, {})


def lines_with(file: Path, text: str) -> list[bytes]:
    if not file.is_file():
        return []
    wanted = text.encode()
    # After each read, this thread waits for its turn behind those that are parsing a large folder.
    with open(file, "rb", buffering=8 * MIB) as lines:
        blocks = iter(lambda: lines.read(_BLOCK) + lines.readline(), b"")
        return [line for block in blocks if wanted in block for line in block.splitlines(True) if wanted in line]
