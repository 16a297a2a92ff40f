"""The statements as one list, through cgat-core's `P.run`."""

import os
import shlex

from cgatcore import pipeline  # type: ignore[import-untyped]

from scripts.benchmarks.workers import work

options = work.options()
site = options.pop("site")
# Without `-w n`, Grid Engine's check of DRMAA jobs refuses the request for mem_free, which is only a load value.
block = {"queue_manager": site.removesuffix("-drmaa"), "queue": "main.q", "memory_default": "500M", "options": "-w n"}
pipeline.get_parameters([], defaults={"cluster": block})
# Its DRMAA jobs run in a temporary folder when the working directory is on the root file system.
statements = [f"cd {shlex.quote(os.getcwd())}; {statement}" for statement in work.statements()]
with work.timed():
    if site == "sge-drmaa":
        assert pipeline.start_session(), "cgat-core has no DRMAA session"
    pipeline.run(statements, to_cluster=site != "local", **options)
pipeline.close_session()
