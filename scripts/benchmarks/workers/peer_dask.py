"""Trivial functions through dask-jobqueue: a Slurm job for each worker, and every port on loopback."""

import sys

import dask  # type: ignore[import-not-found,unused-ignore]
from dask_jobqueue import SLURMCluster  # type: ignore[import-not-found]
from distributed import Client  # type: ignore[import-not-found]

from scripts.benchmarks.workers import work
from scripts.benchmarks.workers.squares import check, square

_LOOPBACK = "127.0.0.1"

options = work.options()
if options["is_tuned"]:
    dask.config.set({"distributed.scheduler.worker-saturation": "inf", "distributed.scheduler.work-stealing": False})
cluster = SLURMCluster(
    cores=1,
    memory="2GB",
    nanny=not options["is_tuned"],
    # Without a dashboard, the scheduler and each worker still answer HTTP, by default on every address.
    scheduler_options={"host": _LOOPBACK, "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
    worker_extra_args=["--host", _LOOPBACK, "--no-dashboard", "--dashboard-address", f"{_LOOPBACK}:0"],
    # As the job's own process, a worker that ignores SIGTERM is still killed, and cannot slow the next trial.
    python=f"exec {sys.executable}",
    local_directory="dask",
    n_workers=options["workers"],
)
with cluster, Client(cluster) as client:
    check(client.gather(client.map(square, range(options["calls"]))), options["calls"])
