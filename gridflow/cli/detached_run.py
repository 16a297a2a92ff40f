"""`gridflow run --detach`. Its carrier is the command itself, which adopts its own jobs when it is started again."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Sequence

from gridflow.call import attach, launch
from gridflow.cli import main
from gridflow.cli.results import print_key, print_logs
from gridflow.engine import carriers
from gridflow.model import Result, State
from gridflow.store.detached import Detached
from gridflow.store.files import read_text, replace_file
from gridflow.store.folder import StateFolder
from gridflow.workflow.plan.model import Plan
from gridflow.workflow.run.checkpoint import InstanceRecord, read_header
from gridflow.workflow.show.progress import PlainProgress

_BEGUN = "begun"


def start(plan: Plan, words: Sequence[str], as_json: bool) -> int:
    """Returns the exit status, once the run has passed its checks or has failed them."""
    os.makedirs(plan.directory, exist_ok=True)
    folder, options = StateFolder(plan.directory, plan.site.settings), plan.site.options
    folder.create()
    detached = Detached(folder)
    detached.create(None)
    detached.publish(
        [{"label": plan.name, "statement": f"gridflow run {options.file}"}],
        {"words": words, "variables": dict(os.environ), "directory": os.getcwd(), "script": options.script},
        is_run=True,
        **carriers.origin(),
    )
    try:
        carrier = carriers.start_now(detached)
        while carrier.poll() is None and not detached.has_noted(_BEGUN):
            time.sleep(0.05)
        (job,) = attach.follow(detached, [0])
        while not (job.done() or detached.has_noted(_BEGUN)):
            job._wait(0.05)
    except BaseException:
        detached.ask_to_cancel([0])
        raise
    if detached.has_noted(_BEGUN):
        print_key(detached.key, as_json)
        return 0
    result = launch.outcome(job)
    print_logs(result)
    return result.exit_status or 0


def carry(detached: Detached) -> None:
    """Be the command, with the variables, the directory and the arguments that it had."""
    former, work = detached.owners(), detached.work()
    if work is None or detached.is_carried(former) is not False:
        return
    detached.check_place()
    os.environ.clear()
    os.environ.update(work["variables"])
    os.chdir(work["directory"])
    with launch.supervise(detached.folder, tuple) as driver:
        if not detached.take(former, driver.name):
            return
        if not detached.ended() and _has_been_followed(detached):
            detached.give_up([0], "its driver died, and the folder has since been used by another run")
        elif not detached.ended():
            result = _run(detached, work["words"], work["script"])
            driver.confirm()
            detached.save_result(0, result, is_error=result.state is not State.COMPLETED)
        detached.finish()


def _has_been_followed(detached: Detached) -> bool:
    """To start it again would then undo what the user has done since."""
    own = read_text(f"{detached.home}/{_BEGUN}")
    return own is not None and own != read_header(detached.folder.path).get("run")


class _View(PlainProgress):
    def __init__(self, detached: Detached) -> None:
        super().__init__()
        self._detached = detached

    def begin(self, records: Iterable[InstanceRecord]) -> None:
        super().begin(records)
        replace_file(f"{self._detached.home}/{_BEGUN}", read_header(self._detached.folder.path)["run"])
        # A request to cancel may have come before the run was listening.
        if self._detached.to_cancel():
            self._detached.ask_to_cancel([0])


def _run(detached: Detached, words: Sequence[str], script: str) -> Result:
    began, status, log = time.time(), 1, f"{detached.home}/0"
    for stream, suffix in ((sys.stdout, "out"), (sys.stderr, "err")):
        with open(f"{log}.{suffix}", "ab") as file:
            os.dup2(file.fileno(), stream.fileno())
    if detached.to_cancel():
        launch.cancel_orphans(detached.folder.directory, detached.folder.settings, script=script)
        print("The run was cancelled.", file=sys.stderr)
    else:
        # Once the run has begun, the checkpoint knows what `--rerun` has still to do.
        words = [word for word in words if word != "--rerun" or not detached.has_noted(_BEGUN)]
        try:
            main(["run", *words], prog_name="gridflow", obj=_View(detached))
        except SystemExit as ending:
            status = int(ending.code or 0)
    sys.stdout.flush()
    now = time.time()
    return Result(
        detached.about["jobs"][0]["statement"],
        detached.key,
        "",
        State.COMPLETED if not status else State.CANCELLED if detached.to_cancel() else State.FAILED,
        *(status, os.uname().nodename, detached.about["time"], began, now, now - began),
        _log=log,
    )
