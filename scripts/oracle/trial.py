"""A history beside its reference: the same program, undisturbed, in a fresh folder with the final inputs."""

from __future__ import annotations

import dataclasses
import functools
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from scripts.oracle.harness import Harness
from scripts.oracle.history import Edit, History, Program
from scripts.oracle.judge import Ending, Fault, compare
from scripts.oracle.processes import Site


class Trial(NamedTuple):
    history: History
    faults: list[Fault]
    deeds: Counter[str]
    folder: Path
    """Removed if there is no fault."""


def try_history(site: Site, history: History) -> Trial:
    harness = Harness(site, folder := Path(tempfile.mkdtemp(dir=site.scratch)), history)
    faults = harness.faults
    if ending := harness.play():
        # Where a job runs must not matter, and this machine is quicker than any queue.
        here = dataclasses.replace(site, testbed=None)
        expected, trouble = _reference(here, history.program, tuple(harness.project.edits))
        faults = [*(compare(ending, expected) if expected else ()), *faults, *trouble]
    if not faults:
        shutil.rmtree(folder)
    return Trial(history, faults, harness.deeds, folder)


@functools.lru_cache(maxsize=256)
def _reference(site: Site, program: Program, edits: tuple[Edit, ...]) -> tuple[Ending | None, list[Fault]]:
    harness = Harness(site, folder := Path(tempfile.mkdtemp(dir=site.scratch)), History(program=program))
    for edit in edits:
        harness.project.edit(edit)
    ending = harness.play()
    if not harness.faults:
        shutil.rmtree(folder)
    return ending, [Fault(f"undisturbed: {kind}", detail) for kind, detail in harness.faults]
