"""The pipeline that gets killed. It uses only gridflow's public interface, and asks for what it has no note of."""

from __future__ import annotations

import logging
import os
import sys
import threading
from concurrent.futures import as_completed
from pathlib import Path

import gridflow
from scripts.chaos_run.notebook import Answer, Notebook
from scripts.chaos_run.plan import Call, Statement, make_plan


class Driver:
    def __init__(self, life: int) -> None:
        self._life = life
        self._notebook = Notebook(Path.cwd())
        self._answered = set(self._notebook.answers())

    def run_lane(self, calls: list[Call]) -> None:
        for call in calls:
            if missing := [statement for statement in call.statements if statement.number not in self._answered]:
                (self._run_list if call.is_list else self._run_burst)(call, missing)

    def _run_list(self, call: Call, statements: list[Statement]) -> None:
        self._notebook.note_taking(self._life, [statement.number for statement in statements])
        try:
            results = gridflow.run([each.text for each in statements], job_pack=call.pack, job_retries=call.retries)
        except gridflow.JobError as error:
            results = error.results
        self._note(statements, results)

    def _run_burst(self, call: Call, statements: list[Statement]) -> None:
        jobs = {gridflow.submit(each.text, job_pack=call.pack, job_retries=call.retries): each for each in statements}
        for job in as_completed(jobs):
            statement = jobs[job]
            self._notebook.note_taking(self._life, [statement.number])
            try:
                results = [job.result()]
            except gridflow.JobError as error:
                results = error.results
            self._note([statement], results)

    def _note(self, statements: list[Statement], results: list[gridflow.Result]) -> None:
        pairs = zip(statements, results, strict=True)
        self._notebook.note_answers([Answer(s.number, r.state, r.job_id, r.stdout.strip(), r.cause) for s, r in pairs])


def _crash(failure: threading.ExceptHookArgs) -> None:
    logging.critical("the driver crashed", exc_info=failure.exc_value)
    os._exit(1)


def main(seed: int, size: int, life: int) -> None:
    threading.excepthook = _crash
    logging.basicConfig(level=logging.INFO, format=f"%(created).3f life {life} %(levelname)s %(message)s")
    driver = Driver(life)
    lanes = [threading.Thread(target=driver.run_lane, args=(calls,)) for calls in make_plan(seed, size)]
    for lane in lanes:
        lane.start()
    for lane in lanes:
        lane.join()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
