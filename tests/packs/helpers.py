import sys
from pathlib import Path

import psutil

from gridflow.call import launch, make_tasks


def submit_together(statements, **options):
    return launch.launch(make_tasks(statements, {}, options, "test"))


def most_at_once(results, weigh=lambda result: 1):
    """In any one allocation."""
    return max(
        sum(weigh(b) for b in results if b.job_id == a.job_id and b.start_time <= a.start_time < b.end_time)
        for a in results
    )


def hog(mebibytes, seconds):
    return f"{sys.executable} -S -c 'import time; x = b\"x\" * ({mebibytes} << 20); time.sleep({seconds})'"


def worker_of(name):
    """Of a statement or a call that has noted its start."""
    starts = dict(line.split() for line in Path("starts").read_text().splitlines())
    return next(one for one in psutil.Process(int(starts[name])).parents() if "worker.main" in " ".join(one.cmdline()))
