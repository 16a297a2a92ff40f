"""Puts the routes, the guards and the answers to errors together."""

from __future__ import annotations

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from gridflow import __version__
from gridflow.errors import ConfigError
from gridflow.remote.connection import explain
from gridflow.remote.paths import OutsideFolder
from gridflow.remote.shell import RemoteError
from gridflow.web import api_accounts, api_clusters, api_folders, api_runs, api_views, folder_pages, pages
from gridflow.web.context import Server
from gridflow.web.guards import Guard
from gridflow.web.refusals import NotSignedIn, Refusal
from gridflow.web.schemas import Error

MAX_JSON_BYTES = 8 << 20
_STATUSES: dict[type[Exception], int] = {
    ClientDisconnect: 400,
    OutsideFolder: 400,
    ConfigError: 422,
    # The server is well, and it is the cluster that the request depends on which failed.
    RemoteError: 424,
    OSError: 500,
}


def create_app(server: Server) -> FastAPI:
    @asynccontextmanager
    async def following_runs(app: FastAPI) -> AsyncIterator[None]:
        server.runs.follower.start()
        for folder in server.folders.values():
            folder.jobs.begin()
        yield
        server.runs.follower.stop()

    app = FastAPI(
        title="gridflow",
        version=__version__,
        openapi_url="/api/openapi.json",
        # FastAPI's own pages for the schema load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=following_runs,
        max_body_size=MAX_JSON_BYTES,
        responses={"4XX": {"model": Error, "description": "Refused; `detail` says why."}},
    )
    app.state.server = server
    accounts = [] if server.is_personal else [api_accounts]
    for module in (api_runs, api_views, api_folders, api_clusters, pages, folder_pages, *accounts):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (Refusal, HTTPException, RequestValidationError, *_STATUSES):
        app.add_exception_handler(kind, _answer_error)
    own_names = [] if server.is_personal else [socket.gethostname()]
    app.add_middleware(Guard, hosts=[server.config.host, *own_names, *server.config.allowed_hosts])
    return app


def _answer_error(request: Request, error: Exception) -> Response:
    extra: dict[str, Any] = {}
    headers = {"WWW-Authenticate": "Bearer"} if isinstance(error, NotSignedIn) else None
    if isinstance(error, Refusal):
        status, message, extra = error.status, str(error), error.extra
    elif isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, dict(error.headers or {})
    elif isinstance(error, RequestValidationError):
        status, message = 422, explain(error.errors()[:20])
    else:
        status, message = next(code for kind, code in _STATUSES.items() if isinstance(error, kind)), str(error)
    if request.url.path.startswith("/api/"):
        return JSONResponse({"detail": message, **extra}, status, headers)
    if isinstance(error, NotSignedIn):
        return pages.turn_away(request, message)
    return pages.render(request, "error.html", status, message=message)
