"""The pipeline that gets killed. It uses only gridflow's public interface, and asks for what it has no note of."""

from __future__ import annotations

import logging
import os
import sys
import threading
from concurrent.futures import as_completed
from dataclasses import replace
from pathlib import Path
from typing import Any

import gridflow
from scripts.chaos_run.function import PlannedFailure, work
from scripts.chaos_run.notebook import Answer, Notebook
from scripts.chaos_run.plan import Call, Statement, make_plan


class Driver:
    def __init__(self, life: int) -> None:
        self._life = life
        self._notebook = Notebook(Path.cwd())
        self._answered = set(self._notebook.answers())

    def run_lane(self, calls: list[Call]) -> None:
        for call in calls:
            missing = [statement for statement in call.statements if statement.number not in self._answered]
            options: dict[str, Any] = {"job_pack": call.way.pack, "job_retries": call.retries}
            if call.way.pack_threads:
                options["cluster_pack_threads"] = call.way.pack_threads
            match call.way.style if missing else None:
                case "list":
                    self._run_list(missing, options)
                case "chain":
                    for each in missing:
                        self._run_list([each], options | {"job_threads": each.threads})
                case "burst":
                    self._run_burst(missing, options)
                case "functions":
                    self._run_functions(missing, options)

    def _run_list(self, statements: list[Statement], options: dict[str, Any]) -> None:
        self._notebook.note_taking(self._life, [statement.number for statement in statements])
        try:
            results = gridflow.run([each.text for each in statements], **options)
        except gridflow.JobError as error:
            results = error.results
        self._notebook.note_answers([_answer(*pair) for pair in zip(statements, results, strict=True)])

    def _run_burst(self, statements: list[Statement], options: dict[str, Any]) -> None:
        jobs = {gridflow.submit(each.text, job_threads=each.threads, **options): each for each in statements}
        for job in as_completed(jobs):
            self._notebook.note_taking(self._life, [jobs[job].number])
            try:
                result = job.result()
            except gridflow.JobError as error:
                [result] = error.results
            self._notebook.note_answers([_answer(jobs[job], result)])

    def _run_functions(self, statements: list[Statement], options: dict[str, Any]) -> None:
        with gridflow.JobPoolExecutor(**options) as pool:
            jobs = {pool.submit(work, each.number, each.seconds, each.manner): each for each in statements}
            for job in as_completed(jobs):
                self._notebook.note_taking(self._life, [jobs[job].number])
                try:
                    value = job.result()
                except (gridflow.JobError, PlannedFailure):
                    value = ""
                self._notebook.note_answers([replace(_answer(jobs[job], job.outcome), run=value)])


def _answer(statement: Statement, result: gridflow.Result) -> Answer:
    # The logs are named after the attempt.
    attempt = ".".join(Path(result.stdout_path).with_suffix("").parts[-2:]) if result.stdout_path else ""
    return Answer(statement.number, result.state, result.job_id, result.stdout.strip(), result.cause, attempt)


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
