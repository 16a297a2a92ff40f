"""What routes depend on: the server's parts, who is asking, and about which run or folder."""

from __future__ import annotations

import getpass
import hashlib
import secrets
from typing import Annotated

from fastapi import Depends, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from gridflow.remote.registry import Registry
from gridflow.remote.server_config import ServerConfig
from gridflow.web.accounts import SESSION_SECONDS, Accounts
from gridflow.web.database import open_database
from gridflow.web.refusals import Forbidden, NotFound, NotSignedIn
from gridflow.web.runs import RunService
from gridflow.web.schemas import Run, User
from gridflow.web.watched import WatchedFolder


class Server:
    def __init__(self, config: ServerConfig) -> None:
        database = open_database(config)
        self.config = config
        self.is_personal = config.mode == "personal"
        self.registry = Registry(config)
        self.accounts = Accounts(database)
        self.runs = RunService(config, database, self.registry)
        self.folders = {folder.id: folder for folder in map(WatchedFolder, config.watch)}
        # It is kept, so that open pages outlive a restart.
        database.change("INSERT OR IGNORE INTO settings VALUES ('personal_token', ?)", secrets.token_urlsafe(32))
        self.personal_token: str = database.rows("SELECT value FROM settings WHERE key = 'personal_token'")[0][0]
        # Browsers share cookies between ports, so each server needs a name of its own.
        self.cookie = f"gridflow-{hashlib.sha256(self.personal_token.encode()).hexdigest()[:8]}"

    def holder(self, secret: str) -> User | None:
        if not self.is_personal:
            return self.accounts.holder(secret)
        is_right = secrets.compare_digest(secret.encode(), self.personal_token.encode())
        return User(id=0, name=getpass.getuser(), admin=True) if is_right else None

    def set_cookie(self, request: Request, response: Response, secret: str) -> None:
        is_secure = request.url.scheme == "https"
        response.set_cookie(self.cookie, secret, SESSION_SECONDS, secure=is_secure, httponly=True, samesite="lax")


def server_of(request: Request) -> Server:
    server: Server = request.app.state.server
    return server


TheServer = Annotated[Server, Depends(server_of)]
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _user(request: Request, server: TheServer, bearer: _Bearer) -> User:
    if user := server.holder(bearer.credentials if bearer else request.cookies.get(server.cookie, "")):
        request.state.user = user
        return user
    if server.is_personal:
        raise NotSignedIn("Open the address that `gridflow serve` printed, with its token.")
    raise NotSignedIn("Sign in, or send an API token as `Authorization: Bearer TOKEN`.")


TheUser = Annotated[User, Depends(_user)]


def _admin(user: TheUser) -> User:
    if not user.admin:
        raise Forbidden("Only an admin may do this.")
    return user


def _run(run_id: str, server: TheServer, user: TheUser) -> Run:
    return server.runs.get(run_id, user)


AnAdmin = Annotated[User, Depends(_admin)]
TheRun = Annotated[Run, Depends(_run)]


def _folder(folder_id: str, server: TheServer, admin: AnAdmin) -> WatchedFolder:
    if folder_id not in server.folders:
        raise NotFound("The server watches no such folder.")
    return server.folders[folder_id]


TheFolder = Annotated[WatchedFolder, Depends(_folder)]
