"""The pages of the watched folders. None waits long for the disk: it shows what is known, and how old that is."""

import time
from typing import Any, Literal, TypeVar

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, Response

from gridflow.errors import ConfigError
from gridflow.web import graph
from gridflow.web.api_folders import TheChoice
from gridflow.web.api_views import INERT_HEADERS, PAGE, Offset
from gridflow.web.context import AnAdmin, TheFolder, TheServer
from gridflow.web.jobs import Jobs, as_job
from gridflow.web.latest import Latest, Seen
from gridflow.web.pages import FAILURES_SHOWN, render
from gridflow.web.refusals import NotFound
from gridflow.web.watched import WatchedFolder

router = APIRouter(prefix="/folders", include_in_schema=False)

T = TypeVar("T")

_Tab = Literal["jobs", "names", "drivers", "rules", "timeline", "report"]
_PATIENCE = 0.25
_GROUPS_SHOWN = 10
_REPORT_SECONDS = 120


class _Look:
    """One page's readings, which share its patience."""

    def __init__(self) -> None:
        self.trouble = ""
        self.is_unread = False
        self.as_of: float | None = None
        """Set if something is shown that is not recent."""
        self._deadline = time.monotonic() + _PATIENCE

    def at(self, latest: Latest[T]) -> T | None:
        return seen.value if (seen := self.seen(latest)) else None

    def seen(self, latest: Latest[T]) -> Seen[T] | None:
        try:
            seen = latest.by(self._deadline)
        except (OSError, ConfigError) as error:
            self.trouble = str(error)
            return None
        if seen is None:
            self.is_unread = True
        elif seen.is_old:
            self.as_of = min(seen.time, self.as_of or seen.time)
        return seen


@router.get("")
def folders_page(request: Request, server: TheServer, admin: AnAdmin) -> Response:
    looks = [(folder, _Look()) for folder in server.folders.values()]
    return render(request, "folders.html", folders=[(folder, look, look.at(folder.jobs)) for folder, look in looks])


@router.get("/{folder_id}")
def folder_page(
    request: Request, folder: TheFolder, choice: TheChoice, tab: _Tab = "jobs", rule: str = "", offset: Offset = 0
) -> Response:
    look, shown = (
        _Look(),
        dict[str, Any](tab=tab, choice=choice, offset=offset, groups_shown=_GROUPS_SHOWN, is_settled=False),
    )
    if (jobs := look.at(folder.jobs)) and tab == "jobs":
        shown["chosen"] = choice.among(jobs.last_attempts)
    elif tab == "rules" and (run := look.at(folder.rule_run)):
        shown |= {"run": run, "rules": run.rules, "drawing": graph.draw(run.rules), "failures_shown": FAILURES_SHOWN}
        shown |= {"rule": rule, "state": choice.state, "search": choice.search}
        shown["instances"] = run.status.choose(rule, choice.state, choice.search, offset, PAGE, urgent_first=False)
    elif tab == "timeline":
        shown["timeline"] = look.at(folder.timeline)
    elif tab == "report":
        seen = look.seen(folder.report)
        shown["report_time"] = seen and seen.time
        # A large report is not made again and again while it is being read.
        shown["is_settled"] = seen and time.time() - seen.time < _REPORT_SECONDS
    has_rules = not look.trouble and folder.has_rule_run()
    return render(request, "folder.html", folder=folder, look=look, jobs=jobs, has_rules=has_rules, **shown)


@router.get("/{folder_id}/job")
def job_page(request: Request, folder: TheFolder, job: str, attempt: int = 0) -> Response:
    """Unless an attempt is chosen, the page goes along with the retries."""
    look = _Look()
    shown = _job(folder, jobs, job, attempt) if (jobs := look.at(folder.jobs)) else {}
    return render(request, "job.html", folder=folder, look=look, jobs=jobs, wanted=job, **shown)


@router.get("/{folder_id}/report")
def report_frame(folder: TheFolder) -> Response:
    return HTMLResponse(folder.report.last(), headers=INERT_HEADERS)


def _job(folder: WatchedFolder, jobs: Jobs, wanted: str, number: int) -> dict[str, Any]:
    try:
        attempts = jobs.attempts_with(jobs.attempt(wanted))
    except NotFound:
        return {}
    record = next((one for one in attempts if one.attempt == number), attempts[-1])
    return {"attempts": attempts, "last": as_job(attempts[-1]), "record": record, "logs": folder.logs(jobs, record)}
