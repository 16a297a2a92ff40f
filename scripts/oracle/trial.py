"""A history beside its reference: the same program, undisturbed, on the final inputs, with bash in gridflow's place."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from scripts.oracle.detached import IN_FOREGROUND, DetachedHarness
from scripts.oracle.harness import Harness
from scripts.oracle.history import History
from scripts.oracle.judge import Ending, Fault, compare
from scripts.oracle.processes import Site
from scripts.oracle.project import Project
from scripts.oracle.shrink import shrink

REFERENCE = Path(__file__).with_name("reference")


class Trial(NamedTuple):
    history: History
    faults: list[Fault]
    deeds: Counter[str]
    folder: Path
    """Removed if there is no fault."""


def try_history(site: Site, history: History) -> Trial:
    folder = Path(tempfile.mkdtemp(dir=site.scratch))
    harness = (DetachedHarness if history.detached else Harness)(site, folder, history)
    try:
        ending = harness.play()
        arguments = IN_FOREGROUND if history.detached else None
        differences = []
        if ending:
            differences += compare(ending, reference(site, harness.project, folder / "reference", arguments))
    except Exception:
        # One history must not cost a long run the outcome of all the others.
        differences = [Fault("error in the oracle", traceback.format_exc())]
    if faults := differences + harness.faults:
        (folder / "history.json").write_text(str(history))
    else:
        shutil.rmtree(folder)
    return Trial(history, faults, harness.deeds, folder)


def make_small(site: Site, failed: Trial) -> Trial:
    """A trial that shows the same kind of fault, with as little in its history as could be found."""
    smallest = failed

    def still_fails(history: History) -> bool:
        nonlocal smallest
        trial = try_history(site, history)
        if any(fault.kind == failed.faults[0].kind for fault in trial.faults):
            smallest = trial
        return smallest is trial

    shrink(failed.history, still_fails)
    return smallest


def reference(site: Site, disturbed: Project, root: Path, arguments: list[str] | None = None) -> Ending:
    project = Project(root, disturbed.program)
    project.lift_time_limit()
    for edit in disturbed.edits:
        project.edit(edit)
    variables = replace(site, source=REFERENCE, testbed=None).variables(root) | project.variables | {"SSH_TTY": "1"}
    command = [sys.executable, *(arguments or project.arguments)]
    printed = subprocess.check_output(command, cwd=project.folder, env=variables, stdin=subprocess.DEVNULL, text=True)
    return Ending("" if project.program.kind == "rules" else printed, project.contents())
