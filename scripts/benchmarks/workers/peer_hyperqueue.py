"""The statements as one job of HyperQueue, whose server and worker are threads of this process."""

import os
import time

from hyperqueue import Job  # type: ignore[import-not-found]
from hyperqueue.cluster import LocalCluster, WorkerConfig  # type: ignore[import-not-found]

from scripts.benchmarks.workers import work

options, statements = work.options(), work.statements()
logs = {"stdout": None, "stderr": None} if options["is_tuned"] else {}
os.mkdir("server")
with LocalCluster(os.path.abspath("server"), WorkerConfig(cores=options["slots"])) as cluster:
    job = Job()
    for statement in statements:
        job.program(["bash", "-c", statement], **logs)
    client = cluster.client()
    submitted = client.submit(job)
    if options["is_tuned"]:
        # Its own wait takes whole seconds, and one even for a job that is done.
        for number in range(len(statements)):
            while not os.path.exists(f"{work.OUTPUTS}/{number}"):
                time.sleep(0.01)
    else:
        client.wait_for_jobs([submitted])
