"""Refuses requests that another site makes through the user's browser, and keeps answers from running as pages."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import quote, urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
INERT = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"
"""The policy for what a run has made: it may be drawn, but runs no script and fetches nothing."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self';"
    " frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def attachment(name: str) -> dict[str, str]:
    """The headers of a download."""
    spelled = quote(name, safe="", errors="replace")
    return {"Content-Security-Policy": INERT, "Content-Disposition": f"attachment; filename*=utf-8''{spelled}"}


class Guard:
    def __init__(self, app: ASGIApp, hosts: Iterable[str]) -> None:
        self._app = app
        self._hosts = {host.lower().strip("[]") for host in (*LOOPBACK_NAMES, *hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                # Back would show a stored page to whoever uses the browser next.
                headers["Cache-Control"] = "no-cache" if scope["path"].startswith("/static/") else "no-store"
            await send(message)

        objection = self._objection(scope) if scope["type"] == "http" else None
        await (objection or self._app)(scope, receive, send_guarded)

    def _objection(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if _host_name(host) not in self._hosts:
            return JSONResponse({"detail": "This host name is not among the server's allowed_hosts."}, 400)
        # Browsers count another port of this machine as the same site, and on a login node it is someone else's.
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        is_foreign |= "origin" in headers and headers["origin"].lower().partition("://")[2] != host
        is_link = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        if is_foreign and not (is_link and not scope["path"].startswith("/api/")):
            return JSONResponse({"detail": "Requests from other sites are refused."}, 403)
        return None


def _host_name(header: str) -> str | None:
    try:
        parts = urlsplit(f"//{header}")
        return parts.hostname if parts.netloc == header and "@" not in header else None
    except ValueError:
        return None
