"""Routes for signing in, tokens, users and the server's settings. Personal mode has none of them."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response

from gridflow.web.context import AnAdmin, TheServer, TheUser
from gridflow.web.refusals import Forbidden, NotSignedIn
from gridflow.web.schemas import Credentials, NewToken, NewUser, PasswordChange, ServerSettings, Token, User

router = APIRouter(prefix="/api", tags=["Accounts"])


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


@router.post("/login")
def sign_in(credentials: Credentials, server: TheServer, request: Request, response: Response) -> User:
    """Check a password and set the browser's cookie."""
    user = server.accounts.check_password(credentials.name, credentials.password, _address(request))
    server.set_cookie(request, response, server.accounts.issue(user).token or "")
    return user


@router.post("/logout", status_code=204)
def sign_out(server: TheServer, user: TheUser, request: Request, response: Response) -> None:
    """End the browser's sign-in."""
    server.accounts.sign_out(request.cookies.get(server.cookie, ""))
    response.delete_cookie(server.cookie)


@router.get("/me")
def get_me(user: TheUser) -> User:
    """Who the cookie or token stands for."""
    return user


@router.post("/me/password", status_code=204)
def change_password(change: PasswordChange, server: TheServer, user: TheUser, request: Request) -> None:
    """Change your password, which signs you out of every browser."""
    try:
        server.accounts.check_password(user.name, change.current, _address(request))
    except NotSignedIn:
        raise Forbidden("The current password is wrong.") from None
    server.accounts.set_password(user, change.new)


@router.get("/tokens")
def list_tokens(server: TheServer, user: TheUser) -> list[Token]:
    """Your API tokens."""
    return server.accounts.tokens(user)


@router.post("/tokens", status_code=201)
def create_token(new: NewToken, server: TheServer, user: TheUser) -> Token:
    """Make an API token, which may do all that you may."""
    return server.accounts.issue(user, new.name)


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(token_id: Annotated[int, Path(ge=1, le=10**15)], server: TheServer, user: TheUser) -> None:
    """Revoke one of your API tokens."""
    server.accounts.revoke(user, token_id)


@router.get("/users")
def list_users(server: TheServer, admin: AnAdmin) -> list[User]:
    """Every account. Admins only."""
    return server.accounts.users()


@router.post("/users", status_code=201)
def add_user(new: NewUser, server: TheServer, admin: AnAdmin) -> User:
    """Add an account. Admins only."""
    return server.accounts.add(new)


@router.delete("/users/{name}", status_code=204)
def remove_user(name: str, server: TheServer, admin: AnAdmin) -> None:
    """Remove an account and its tokens. Its runs stay, for admins to see. Admins only."""
    server.accounts.remove(server.accounts.named(name))


@router.get("/settings")
def get_settings(server: TheServer, user: TheUser) -> ServerSettings:
    """Whether runs may use the server itself."""
    return ServerSettings(allow_local_runs=server.runs.allows_local_runs())


@router.put("/settings")
def change_settings(settings: ServerSettings, server: TheServer, admin: AnAdmin) -> ServerSettings:
    """Allow or forbid runs on the server itself, which give every user the server's own account. Admins only."""
    server.runs.allow_local_runs(settings.allow_local_runs)
    return settings
