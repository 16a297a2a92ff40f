"""The driver's durable notes: which results it is about to take, and which it was handed."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Answer:
    number: int
    state: str
    job_id: str | None
    run: str
    """The statement's output or the function's value, which names the run that made it."""
    cause: str = ""
    attempt: str = ""


class Notebook:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "notebook"
        self._path.touch()

    def note_taking(self, life: int, numbers: Sequence[int]) -> None:
        self._append({"life": life, "taking": numbers})

    def note_answers(self, answers: Sequence[Answer]) -> None:
        self._append({"answers": [asdict(answer) for answer in answers]})

    def answers(self) -> dict[int, Answer]:
        return {fields["number"]: Answer(**fields) for note in self._notes() for fields in note.get("answers", ())}

    def open_calls(self, life: int) -> list[list[int]]:
        """The calls that one life of the driver began, and whose results it did not note."""
        answered = self.answers()
        calls = (note["taking"] for note in self._notes() if note.get("life") == life)
        return [numbers for numbers in calls if not any(number in answered for number in numbers)]

    def _append(self, note: dict[str, Any]) -> None:
        # One write for each note, led by a newline, so that a note torn by a kill does not spoil the next.
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_DSYNC)
        try:
            os.write(descriptor, f"\n{json.dumps(note)}".encode())
        finally:
            os.close(descriptor)

    def _notes(self) -> Iterator[dict[str, Any]]:
        for line in self._path.read_text().splitlines():
            with contextlib.suppress(json.JSONDecodeError):
                yield json.loads(line)
