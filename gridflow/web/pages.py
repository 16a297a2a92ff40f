"""The pages. They show what the API's own functions return, and change things only through the API."""

from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gridflow import __version__
from gridflow.remote.connection import scheduler_choices
from gridflow.remote.detached import LOG_BYTES
from gridflow.remote.paths import plain
from gridflow.remote.shell import RemoteError
from gridflow.web import api_clusters, api_runs, api_views, display, graph
from gridflow.web.context import Server, TheRun, TheServer, TheUser, server_of
from gridflow.web.jobs import cores_used
from gridflow.web.logs import as_on_a_terminal, without_codes
from gridflow.web.refusals import NotFound
from gridflow.web.schemas import Run

router = APIRouter(include_in_schema=False)

_Tab = Literal["instances", "logs", "results", "files", "report"]
FAILURES_SHOWN = 10
_NAMES_SHOWN = 5

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"version": __version__, "display": display, "graph": graph, "page_size": api_views.PAGE}
_templates.globals |= {"cores_used": cores_used, "log_bytes": LOG_BYTES}
_templates.filters |= {"without_codes": without_codes, "as_on_a_terminal": as_on_a_terminal}
_templates.globals["query"] = lambda **values: "?" + urlencode({key: value for key, value in values.items() if value})


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    user = getattr(request.state, "user", None)
    page = _templates.get_template(template).render(server=server_of(request), user=user, **values)
    # A name or a statement may hold bytes that are not text.
    return HTMLResponse(page.encode(errors="replace"), status)


def turn_away(request: Request, message: str) -> Response:
    """The answer to a page that was asked for without a sign-in. A right `?token=` becomes a cookie."""
    server, token = server_of(request), request.query_params.get("token", "")
    if not server.is_personal:
        return render(request, "login.html", 401)
    if not server.holder(token):
        return render(request, "error.html", 401, message=message)
    response = RedirectResponse(request.url.path, 303)
    server.set_cookie(request, response, token)
    return response


@router.get("/")
def runs_page(request: Request, server: TheServer, user: TheUser, cursor: api_runs.Cursor = None) -> Response:
    if "token" in request.query_params:
        return RedirectResponse("/", 303)
    runs = api_runs.list_runs(server, user, cursor)
    return render(request, "runs.html", runs=runs, cursor=cursor, clusters=server.registry.all())


@router.get("/runs/{run_id}")
def run_page(
    request: Request,
    run: TheRun,
    server: TheServer,
    tab: _Tab = "instances",
    rule: str = "",
    state: str = "",
    search: str = "",
    instance: str = "",
    path: api_runs.FilePath = "",
    offset: api_views.Offset = 0,
) -> Response:
    shown: dict[str, Any] = {"tab": tab, "rule": rule, "state": state, "search": search, "offset": offset, "gone": ""}
    try:
        if tab == "instances":
            shown["instances"] = api_views.list_instances(run, server, rule, state, search, offset, urgent_first=True)
        elif tab == "logs":
            shown |= _logs(run, server, instance)
        elif tab == "results":
            shown["listing"] = api_views.list_results(run, server, offset)
        elif tab == "files":
            shown |= _files(run, server, plain(path), offset)
    except NotFound as error:
        shown["gone"] = str(error)
    rules, folder = api_views.get_graph(run, server), server.runs.folder(run)
    return render(
        request,
        "run.html",
        run=run,
        rules=rules,
        drawing=graph.draw(rules),
        failures=folder.failures(),
        failures_shown=FAILURES_SHOWN,
        error=api_views.get_diagnostics(run, server, 1).error,
        is_of_earlier_attempt=folder.status_is_of_earlier_attempt(),
        values=_config_values(run, server),
        not_fetched=None if run.is_active else folder.only_on_cluster(_NAMES_SHOWN),
        has_leftovers=run.status == "failed" and folder.stopped_for_leftovers(),
        forgotten=server.runs.table.forgotten(run),
        has_report=api_views.has_report(run, server),
        clusters=server.registry.all(),
        profiles=[*folder.profiles(), *server.runs.profiles()],
        **shown,
    )


def _config_values(run: Run, server: Server) -> list[tuple[str, str, str | None]]:
    """Each with the rule file's own value, which it beats."""
    if not run.options.config:
        return []
    declared = server.runs.declared(run, run.options)
    return [(key, value, declared.value_in_file(key)) for key, value in run.options.config.items()]


def _logs(run: Run, server: Server, instance: str) -> dict[str, Any]:
    job = server.runs.folder(run).instance(instance) if instance else None
    try:
        return {"job": job, "logs": server.runs.logs(run).ends(instance), "trouble": None}
    except RemoteError as error:
        return {"job": job, "logs": None, "trouble": str(error)}


def _files(run: Run, server: Server, path: str, offset: int) -> dict[str, Any]:
    folder = server.runs.folder(run)
    parts = [] if path == "." else path.split("/")
    if folder.find(path).is_dir():
        return {"parts": parts, "preview": None, "listing": folder.listing(path, offset, api_views.PAGE)}
    return {"parts": parts, "preview": folder.preview(path)}


@router.get("/clusters")
def clusters_page(request: Request, server: TheServer, user: TheUser) -> Response:
    clusters = api_clusters.list_clusters(server, user)
    return render(request, "clusters.html", clusters=clusters, schedulers=scheduler_choices())


@router.get("/account")
def account_page(request: Request, server: TheServer, user: TheUser) -> Response:
    if server.is_personal:
        raise NotFound("Personal mode has no accounts.")
    return render(request, "account.html", tokens=server.accounts.tokens(user))


@router.get("/docs")
def api_page(request: Request, user: TheUser) -> Response:
    groups: dict[str, list[tuple[str, str, dict[str, Any]]]] = {}
    for path, operations in request.app.openapi()["paths"].items():
        for method, operation in operations.items():
            groups.setdefault(operation["tags"][0], []).append((method.upper(), path, operation))
    return render(request, "api.html", groups=groups, address=str(request.base_url).rstrip("/"))
