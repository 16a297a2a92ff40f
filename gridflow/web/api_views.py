"""Routes that show what a run has done."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response

from gridflow.remote.paths import STATE
from gridflow.web import logs
from gridflow.web.api_runs import FilePath
from gridflow.web.context import TheRun, TheServer
from gridflow.web.folder import image_type, not_fetched_entry
from gridflow.web.graph import rules_of
from gridflow.web.guards import INERT
from gridflow.web.refusals import Conflict
from gridflow.web.schemas import Diagnosis, Instances, Listing, Logs, Preview, RuleStatus, Run, Stream

router = APIRouter(prefix="/api/runs/{run_id}", tags=["Results"])

PAGE = 200
Offset = Annotated[int, Query(ge=0, le=10**9)]
_Limit = Annotated[int, Query(ge=1, le=10_000)]
INERT_HEADERS = {"Content-Security-Policy": INERT}


def also(*media_types: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {} for media_type in media_types}}}


@router.get("/dag-status")
def get_graph(run: TheRun, server: TheServer) -> list[RuleStatus]:
    """Each rule, the rules that it waits for, and the states of its instances."""
    return rules_of(server.runs.folder(run).status())


@router.get("/instances")
def list_instances(
    run: TheRun,
    server: TheServer,
    rule: str = "",
    state: str = "",
    search: Annotated[str, Query(description="Words of the instance's name, or its job id.")] = "",
    offset: Offset = 0,
    limit: _Limit = PAGE,
    urgent_first: Annotated[bool, Query(description="Put failed, then running instances before the rest.")] = False,
) -> Instances:
    """Instances with their job ids and failure causes, optionally of one rule or in one state."""
    return server.runs.folder(run).status().choose(rule, state, search, offset, limit, urgent_first)


@router.get("/logs")
def get_logs(run: TheRun, server: TheServer, instance: str = "") -> Logs:
    """The end of an instance's logs, or of the output of `gridflow run` itself."""
    return server.runs.logs(run).ends(instance)


@router.get("/logs/{stream}", response_class=Response, responses=also("text/plain"))
def download_log(run: TheRun, server: TheServer, stream: Stream, instance: str = "") -> Response:
    """The whole of one log."""
    return logs.download(server.runs.logs(run).whole(instance, stream), instance or run.run_id, stream)


@router.get("/diagnostics")
def get_diagnostics(run: TheRun, server: TheServer, limit: _Limit = PAGE) -> Diagnosis:
    """What went wrong: the server's notes on the run, and its failed instances."""
    failures = (folder := server.runs.folder(run)).failures()
    error = folder.last_words() if run.status == "failed" and not failures else None
    return Diagnosis(notes=run.notes, failures=failures[:limit], error=error)


@router.get("/results")
def list_results(run: TheRun, server: TheServer, offset: Offset = 0, limit: _Limit = PAGE) -> Listing:
    """The files that were not fetched, then the outputs of the instances that completed, last first."""
    return server.runs.results(run).listing(offset, limit)


@router.get("/download", response_class=Response, responses=also("application/octet-stream"))
def download(run: TheRun, server: TheServer, path: FilePath = "") -> Response:
    """A file, or a folder as a tar archive. The path may also be that of an output outside the run's folder."""
    return server.runs.download(run, path)


@router.get("/not-fetched")
def list_only_copies(run: TheRun, server: TheServer, offset: Offset = 0, limit: _Limit = PAGE) -> Listing:
    """Ask the cluster which files it alone has. Deleting the run destroys them."""
    left = list(server.runs.only_copies(run).items())
    return Listing(items=[not_fetched_entry(*one) for one in left[offset : offset + limit]], total=len(left))


@router.get("/files", response_model=Listing, responses=also("application/octet-stream", "image/*"))
def get_file(
    run: TheRun, server: TheServer, path: FilePath = "", offset: Offset = 0, limit: _Limit = PAGE
) -> Listing | FileResponse:
    """List a folder, or download a file."""
    folder = server.runs.folder(run)
    if (found := folder.find(path)).is_dir():
        return folder.listing(path, offset, limit)
    media_type = image_type(found) or "application/octet-stream"
    return FileResponse(found, headers=INERT_HEADERS, media_type=media_type, filename=path.rpartition("/")[2])


@router.get("/preview")
def get_preview(run: TheRun, server: TheServer, path: FilePath) -> Preview:
    """The start of a file, as text or as a table. Gzipped text is unpacked."""
    return server.runs.folder(run).preview(path)


@router.get("/report", response_model=dict[str, Any], responses=also("text/html"))
def get_report(run: TheRun, server: TheServer, format: Literal["json", "html"] = "json") -> Response:
    """What each rule asked for beside what it used, as `gridflow report` gives it."""
    from gridflow.report import build_report, render_html

    if not has_report(run, server):
        raise Conflict("There is no report until jobs have run and, from a cluster, their records have come back.")
    folder = str(server.runs.folder(run).path)
    if format == "html":
        return HTMLResponse(render_html(folder, title=run.name), headers=INERT_HEADERS)
    return JSONResponse(build_report(folder))


def has_report(run: Run, server: TheServer) -> bool:
    return (server.runs.folder(run).path / STATE).is_dir() and not (run.cluster_id and run.is_active)
