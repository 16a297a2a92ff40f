"""Floors with no scheduler: the least that plain Python needs for the same job."""

import json
import subprocess
import sys
import time

from scripts.benchmarks.workers import work


def run() -> None:
    with work.timed():
        for statement in work.statements():
            subprocess.run(["bash", "-c", statement], check=True)


def calls() -> None:
    statements = work.statements()
    began = time.perf_counter()
    for statement in statements:
        subprocess.run(["bash", "-c", statement], check=True)
    work.report(each_call=(time.perf_counter() - began) / len(statements))


def hold() -> None:
    from concurrent.futures import Future

    began = time.process_time()
    held: dict[Future[None], str] = {Future(): statement for statement in work.statements()}
    work.report(cpu=time.process_time() - began, held=len(held))


def plan() -> None:
    instances = [{"name": f"rule_{n}", "command": text, "depends_on": []} for n, text in enumerate(work.statements())]
    sys.stdout.write(json.dumps({"instances": instances}))


{"run": run, "calls": calls, "hold": hold, "plan": plan}[work.options()["job"]]()
