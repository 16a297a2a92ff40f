"""What the pages of a watched folder cost."""

from __future__ import annotations

from scripts.benchmarks.contenders import worker
from scripts.benchmarks.model import Contender, Measure, Target


def pages(size: int) -> Measure:
    """Two rules really run, locally and on the server's own cores, while one page or search is asked for every 2 s.

    Then a new server reads the folder, and each of 13 pages and searches is asked for five times. The figures are
    those of the slowest answer.
    """
    ours = Contender("gridflow", "gridflow", "local", worker("watching"), size, repeats=1, limit=1800, finishes=False)
    targets = (
        Target("the slowest page or search under 1 s", "page", ours.name, "<", 1),
        Target("the same while they run", "busy_page", ours.name, "<", 1),
    )
    figures = ("page", "busy_page", "first_read", "first_view", "whole_list", "rss")
    return Measure("watch", f"Watching a folder of {size:,} jobs", figures, (ours,), targets)
