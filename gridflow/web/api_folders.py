"""Routes for the folders that the server watches."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query
from fastapi.responses import HTMLResponse, Response

from gridflow.store.listing import as_data
from gridflow.web import logs
from gridflow.web.api_views import INERT_HEADERS, Offset, also
from gridflow.web.context import AnAdmin, TheFolder, TheServer
from gridflow.web.jobs import Choice
from gridflow.web.refusals import NotFound
from gridflow.web.schemas import Attempts, Cancelled, Folder, Folders, Logs, Stream

router = APIRouter(prefix="/api/folders", tags=["Folders"])

TheChoice = Annotated[Choice, Depends()]
_Job = Annotated[str, Query(description="A job's `ref`, key, id or name. The latest that has it is meant.")]


@router.get("")
def list_folders(server: TheServer, admin: AnAdmin) -> Folders:
    """The folders of `--watch`."""
    return Folders(items=[Folder(id=folder.id, path=str(folder.path)) for folder in server.folders.values()])


@router.get("/{folder_id}/jobs")
def list_jobs(
    folder: TheFolder, choice: TheChoice, offset: Offset = 0, limit: Annotated[int | None, Query(ge=1)] = None
) -> Attempts:
    """Each attempt, as `gridflow jobs --json` gives it. `search` looks in names, ids and statements."""
    jobs = folder.jobs.now()
    chosen = choice.among(jobs.attempts)
    shown = chosen[offset : limit and offset + limit]
    return Attempts(items=[as_data(record, jobs.drivers[record.driver]) for record in shown], total=len(chosen))


@router.get("/{folder_id}/logs")
def get_job_logs(folder: TheFolder, job: _Job) -> Logs:
    """The end of a job's logs."""
    jobs = folder.jobs.now()
    return folder.logs(jobs, jobs.attempt(job))


@router.get("/{folder_id}/logs/{stream}", response_class=Response, responses=also("text/plain"))
def download_job_log(folder: TheFolder, stream: Stream, job: _Job) -> Response:
    """The whole of one log."""
    jobs = folder.jobs.now()
    files, _ = folder.log_files(jobs, record := jobs.attempt(job))
    if not files.get(stream):
        raise NotFound("There is no such log.")
    return logs.download(logs.whole(files[stream]), record.label, stream)


@router.post("/{folder_id}/cancel")
def cancel_jobs(
    folder: TheFolder, job: Annotated[str | None, Query(description="Without it, all are cancelled.")] = None
) -> Cancelled:
    """Stop a job and its retries, as `gridflow cancel` does."""
    return folder.cancel(job)


@router.get("/{folder_id}/report", response_class=HTMLResponse)
def get_folder_report(folder: TheFolder) -> Response:
    """The page that `gridflow report` makes."""
    return HTMLResponse(folder.report.now(), headers=INERT_HEADERS)
