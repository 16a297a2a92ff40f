"""What a run shows as it goes: a live table of rules on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from gridflow.workflow.run.checkpoint import InstanceRecord

if TYPE_CHECKING:
    from rich.table import Table

_OPEN_STATES = ("waiting", "pending", "running")
_NOT_FAILURES = (*_OPEN_STATES, "completed", "skipped", "blocked", "incomplete")
_REDRAW_INTERVAL = 0.2
_COLUMNS = {"running": "cyan", "pending": "yellow", "waiting": "dim", "failed": "red"}


class PlainProgress:
    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._total = self._ended = 0
        self._lines: list[str] = []
        self._announced: dict[str, str] = {}

    def begin(self, records: Iterable[InstanceRecord]) -> None:
        """Is called again when the plan has grown."""
        self._counts.clear()
        self._total = self._ended
        for record in records:
            self._counts[record["rule"]][_column(record["state"])] += 1
            self._total += record["state"] in _OPEN_STATES

    def changed(self, record: InstanceRecord, before: str) -> None:
        counts = self._counts[record["rule"]]
        counts[_column(before)] -= 1
        counts[_column(record["state"])] += 1
        self._ended += record["state"] not in _OPEN_STATES
        self._total += before not in _OPEN_STATES
        self._announce(record, before)

    def say(self, text: str) -> None:
        self._lines.append(text)

    def show(self) -> None:
        if self._lines:
            lines, self._lines = self._lines, []
            self._write("\n".join(lines))

    def close(self) -> None:
        self.show()

    def _announce(self, record: InstanceRecord, before: str) -> None:
        name, state, job = record["name"], record["state"], record.get("job_id")
        if before == "waiting" and state not in _OPEN_STATES:
            notes = record.get("cause") or "with no job"
            self.say(f"[{self._ended}/{self._total}] {name}: {state} ({notes})")
        elif state not in _OPEN_STATES:
            self._announced.pop(name, None)
            took = None if record.get("wall_t") is None else f"{record['wall_t']:.1f} s"
            notes = ", ".join(filter(None, (job and f"job {job}", took, record.get("cause"))))
            self.say(f"[{self._ended}/{self._total}] {name}: {state}" + (f" ({notes})" if notes else ""))
        elif job and state != "waiting" and self._announced.get(name) != job:
            self._announced[name] = job
            self.say(f"{name}: submitted as job {job}")

    def _write(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


class TableProgress(PlainProgress):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        super().__init__()
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
        self._next_drawing = 0.0

    def begin(self, records: Iterable[InstanceRecord]) -> None:
        super().begin(records)
        self._live.start()
        # A signal may end the process at any time, and would leave the cursor hidden.
        self._console.show_cursor()

    def show(self) -> None:
        super().show()
        if time.monotonic() > self._next_drawing:
            self._live.update(self._table(), refresh=True)
            self._next_drawing = time.monotonic() + _REDRAW_INTERVAL

    def close(self) -> None:
        self._next_drawing = 0.0
        self.show()
        self._live.stop()

    def _announce(self, record: InstanceRecord, before: str) -> None:
        pass

    def _write(self, text: str) -> None:
        self._console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def _table(self) -> Table:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        table = Table("rule", "", "done", *_COLUMNS, box=None)
        room = max(3, self._console.height - 4)
        busy = sorted(self._counts, key=lambda rule: _urgency(self._counts[rule]))
        shown = set(busy[:room])
        for rule, counts in self._counts.items():
            if rule in shown:
                done, total = counts["completed"] + counts["skipped"], counts.total()
                cells = (Text(str(counts[state] or ""), style) for state, style in _COLUMNS.items())
                table.add_row(Text(rule), ProgressBar(total, done, width=20), f"{done}/{total}", *cells)
        if len(busy) > room:
            table.add_row(f"and {len(busy) - room} more")
        return table


def open_view(is_verbose: bool) -> PlainProgress:
    return TableProgress() if sys.stderr.isatty() and not is_verbose else PlainProgress()


def summary(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count) or "no instances"


def _column(state: str) -> str:
    return state if state in _NOT_FAILURES else "failed"


def _urgency(counts: Counter[str]) -> list[bool]:
    return [not counts[state] for state in ("failed", "running", "pending", "waiting")]
