"""A history, played here and perhaps remotely or on Slurm, by one of the workers of a long run."""

from __future__ import annotations

import shutil
import tempfile
import threading
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from scripts.oracle.judge import Fault
from scripts.oracle.shrink import simpler_forms
from scripts.rig.testbed import Testbed
from scripts.rule_oracle import judge
from scripts.rule_oracle.cluster import Login
from scripts.rule_oracle.commands import Gridflow
from scripts.rule_oracle.history import History
from scripts.rule_oracle.player import Player

_MOST_TRIES = 250


class Trial(NamedTuple):
    history: History
    faults: list[Fault]
    deeds: Counter[str]
    folder: Path
    """Removed if there is no fault."""


class Bench(ExitStack):
    """Gives each thread a gridflow and a login of its own, and ends them on exit."""

    def __init__(
        self, source: Path, scratch: Path, testbed: Testbed | None = None, slurm: Testbed | None = None
    ) -> None:
        """`testbed` is for remote histories."""
        super().__init__()
        self._source, self._scratch, self._testbed, self._slurm = source, scratch, testbed, slurm
        self._own = threading.local()

    def try_history(self, history: History) -> Trial:
        gridflow, login = self._tools()
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        deeds: Counter[str] = Counter()
        try:
            faults = (local := Player(gridflow, folder / "local", history)).play()
            deeds += local.deeds
            for place in ["remote"] * history.is_remote + ["slurm"] * bool(history.slurm):
                if faults:
                    break
                tools = (login, None) if place == "remote" else (None, self._slurm)
                faults = (other := Player(gridflow, folder / place, history, *tools)).play()
                deeds += other.deeds
                # Which jobs a failure cancels is chance, and with it whether a person's file is still current.
                if not faults and not any(round_.mishap for round_ in history.rounds):
                    faults = list(judge.compare(f"{place} differs from local", ["out"], local.final, other.final))
        except Exception:
            # One history must not cost a long run the outcome of all the others.
            faults = [Fault("error in the oracle", traceback.format_exc())]
        if faults:
            (folder / "history.json").write_text(str(history))
        else:
            shutil.rmtree(folder)
        return Trial(history, faults, deeds, folder)

    def make_small(self, failed: Trial) -> Trial:
        """A trial that shows the same kind of fault, with as little in its history as could be found."""
        smallest, tried, position = failed, {failed.history}, 0
        while len(tried) <= _MOST_TRIES:
            forms = list(simpler_forms(smallest.history))
            # After a cut it goes on from the same place, since the cuts before that have just failed.
            order = (*range(position, len(forms)), *range(min(position, len(forms))))
            untried = (index for index in order if forms[index] not in tried and forms[index].workflow.rules)
            if (position := next(untried, None)) is None:
                break
            tried.add(forms[position])
            trial = self.try_history(forms[position])
            if trial.faults and trial.faults[0].kind == failed.faults[0].kind:
                smallest, trial = trial, smallest
            if trial is not failed:
                shutil.rmtree(trial.folder, ignore_errors=True)
        return smallest

    def _tools(self) -> tuple[Gridflow, Login | None]:
        if not hasattr(self._own, "tools"):
            folder = Path(tempfile.mkdtemp(dir=self._scratch, prefix="w"))
            self.callback((gridflow := Gridflow(self._source, folder)).close)
            if login := self._testbed and Login(self._testbed, folder):
                self.callback(login.close)
            self._own.tools = gridflow, login
        return self._own.tools
