"""The statements as one job of HyperQueue, whose server and worker are threads of this process."""

import os
from pathlib import Path

from hyperqueue import Job  # type: ignore[import-not-found]
from hyperqueue.cluster import LocalCluster, WorkerConfig  # type: ignore[import-not-found]

from scripts.benchmarks.workers import work

options = work.options()
logs = {} if options["keeps_logs"] else {"stdout": None, "stderr": None}
os.mkdir("server")
with LocalCluster(Path("server").resolve(), WorkerConfig(cores=options["slots"])) as cluster:
    job = Job()
    for statement in work.statements():
        job.program(["bash", "-c", statement], **logs)
    client = cluster.client()
    client.wait_for_jobs([client.submit(job)])
