"""Routes that make, change and list runs."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request
from starlette.concurrency import run_in_threadpool

from gridflow.web.context import TheRun, TheServer, TheUser
from gridflow.web.refusals import Conflict
from gridflow.web.schemas import FileEntry, Leftovers, NewRun, Run, RunOptions, Runs, Uploads, Validation

router = APIRouter(prefix="/api", tags=["Runs"])

Cursor = Annotated[int | None, Query(ge=1, le=10**15, description="The `next_cursor` of the page before.")]
FilePath = Annotated[str, Query(max_length=2048, description="A path inside the run's folder.")]
_BYTES = {"requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}}


@router.get("/runs")
def list_runs(
    server: TheServer, user: TheUser, cursor: Cursor = None, limit: Annotated[int, Query(ge=1, le=500)] = 50
) -> Runs:
    """Your runs, newest first. An admin sees everyone's."""
    return server.runs.table.page(user, cursor, limit)


@router.post("/runs", status_code=201)
def create_run(new: NewRun, server: TheServer, user: TheUser) -> Run:
    """Check a rule file and start it, or keep it as a draft. If it is refused, no run is made."""
    return server.runs.create(new, user)


@router.get("/runs/{run_id}")
@router.get("/runs/{run_id}/status")
def get_run(run: TheRun) -> Run:
    """The run's status, and the number of its instances in each state."""
    return run


@router.delete("/runs/{run_id}", status_code=204)
def delete_run(run: TheRun, server: TheServer, force: bool = False) -> None:
    """Delete the run's files, here and on the cluster. `force` forgets a run whose cluster no longer answers."""
    server.runs.delete(run, force)


@router.delete("/runs/{run_id}/draft", status_code=204)
def discard_draft(run: TheRun, server: TheServer) -> None:
    """Delete the run only if it has never been started. An upload or a start that is under way is stopped."""
    server.runs.discard(run)


# The run's own limit applies instead of the one for JSON.
@router.put("/runs/{run_id}/files", openapi_extra=_BYTES, max_body_size=1 << 60)
async def upload_file(
    request: Request,
    run: TheRun,
    server: TheServer,
    path: FilePath,
    content_length: Annotated[int, Header(include_in_schema=False)] = 0,
) -> FileEntry:
    """Save the request's body as a file of a run that is not going. The rule file is `main.oxoflow`."""
    with server.runs.uploading(run, path, content_length) as write:
        async for chunk in request.stream():
            await run_in_threadpool(write, chunk)
    return server.runs.folder(run).entries([path])[0]


@router.delete("/runs/{run_id}/files", status_code=204)
def remove_file(run: TheRun, server: TheServer, path: FilePath) -> None:
    """Remove one file of a run that is not going. The cluster's copy goes at the next start."""
    server.runs.remove_file(run, path)


@router.get("/runs/{run_id}/uploads")
def list_uploads(run: TheRun, server: TheServer) -> Uploads:
    """Those of the run's files that were uploaded."""
    return Uploads(paths=server.runs.uploads(run))


@router.put("/runs/{run_id}/options")
def set_options(run: TheRun, server: TheServer, options: RunOptions) -> Run:
    """Replace the options of a run that is not going. They count from its next start. `dry_run` stays."""
    return server.runs.set_options(run, options)


@router.post("/runs/{run_id}/validate")
def validate_run(run: TheRun, server: TheServer, options: RunOptions | None = None) -> Validation:
    """Check the rule file on the machine that would run it."""
    return server.runs.validate(run, options)


@router.post("/runs/{run_id}/start")
def start_run(run: TheRun, server: TheServer, options: RunOptions | None = None) -> Run:
    """Start a draft. Options, if given, replace the run's."""
    if run.status != "draft":
        raise Conflict("The run has been started before; resume it instead.")
    return server.runs.start(run, options)


@router.post("/runs/{run_id}/resume")
def resume_run(run: TheRun, server: TheServer, options: RunOptions | None = None) -> Run:
    """Run what is missing, failed or outdated. Options, if given, replace the run's."""
    return server.runs.start(run, options)


for _alias in ("retry", "resume-checkpoint"):
    router.post(f"/runs/{{run_id}}/{_alias}", description="The same as `resume`.")(resume_run)


@router.post("/runs/{run_id}/cancel")
def cancel_run(run: TheRun, server: TheServer) -> Run:
    """Stop the run and its jobs. Its status is `cancelling` until they have left the queue."""
    return server.runs.cancel(run)


@router.post("/runs/{run_id}/clean", status_code=204)
def clean_run(run: TheRun, server: TheServer) -> None:
    """Delete the cluster's copy of the run's folder, and keep the server's. Files that were not fetched stay there."""
    server.runs.clean(run)


@router.get("/runs/{run_id}/leftovers")
def list_leftovers(run: TheRun, server: TheServer) -> Leftovers:
    """The files of instances that the rule file no longer has, as `gridflow clean --leftovers` lists them."""
    return server.runs.leftovers(run, remove=False)


@router.delete("/runs/{run_id}/leftovers")
def remove_leftovers(run: TheRun, server: TheServer) -> Leftovers:
    """Remove those files, here and on the cluster."""
    return server.runs.leftovers(run, remove=True)


@router.get("/profiles")
def list_profiles(server: TheServer, user: TheUser) -> list[str]:
    """The profiles that the server offers to every run."""
    return server.runs.profiles()
