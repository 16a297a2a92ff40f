"""Modes, accounts, and who sees what."""

import json
import re
import sqlite3
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner

from gridflow.cli import main
from tests.web.servers import PASSWORD, Client, one_rule

CONNECTION = {"id": "c", "ssh_host": "login.invalid", "ssh_key": "/keys/lab"}


def gridflow(*arguments, **keywords):
    return CliRunner().invoke(main, arguments, catch_exceptions=False, **keywords)


def test_personal_mode_needs_the_token_that_it_prints(command):
    server = command()
    assert server.address.startswith("http://127.0.0.1:")
    with Client(server.address) as browser:
        for path in ("/", "/?token=wrong", "/?token=é", "/api/runs", f"/api/runs?token={server.token}"):
            assert browser.get(path).status_code == 401, path
        page = browser.get(server.link, follow_redirects=True)
        assert (page.status_code, str(page.url)) == (200, server.address)
        assert "httponly" in page.history[0].headers["set-cookie"].lower()
        assert browser.ok("GET", "/api/runs") == {"items": [], "next_cursor": None, "total": 0}
        assert browser.post("/api/login", json={"name": "a", "password": "b"}).status_code == 404
    assert "Another server is using" in gridflow("serve", "--port", "0").output


def test_https_makes_the_cookie_secure(command):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem"
    names = "-subj /CN=gridflow -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), *names.split()], check=True, capture_output=True)
    Path("server.toml").write_text("tls_certificate = 'key.pem'")
    assert "a certificate and its key" in gridflow("serve", "--config", "server.toml", "--port", "0").output
    Path("server.toml").write_text("tls_certificate = 'certificate.pem'\ntls_key = 'key.pem'")
    trust = ssl.create_default_context(cafile="certificate.pem")
    response = httpx.get(command("--config", "server.toml").link, verify=trust, timeout=120, trust_env=False)
    assert (response.url.scheme, "; Secure" in response.headers["set-cookie"]) == ("https", True)


@pytest.mark.parametrize(("proxies", "is_believed"), [([], False), (["127.0.0.1"], True)])
def test_only_a_trusted_proxy_is_believed(command, proxies, is_believed):
    Path("server.toml").write_text(f"trusted_proxies = {proxies}")
    server = command("--config", "server.toml")
    with Client(server.address) as proxy:
        response = proxy.get(server.link, headers={"X-Forwarded-Proto": "https"})
    assert ("; Secure" in response.headers["set-cookie"]) == is_believed


def test_the_databases_are_private(serve, tmp_path):
    serve()
    assert [path.stat().st_mode & 0o077 for path in (tmp_path / "data", *tmp_path.glob("data/*.db"))] == [0, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--host", "0.0.0.0"], "only on loopback"),
        (["--mode", "team"], "gridflow users add NAME --admin"),
        (["--config", "absent.toml"], "absent.toml: No such file"),
    ],
)
def test_serve_refuses_to_start(arguments, message):
    result = gridflow("serve", *arguments)
    assert (result.exit_code, message in result.output) == (2, True)


def test_a_newer_database_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert gridflow("users", "list").exit_code == 0
    sqlite3.connect(tmp_path / "gridflow/server.db").execute("PRAGMA user_version = 99").connection.close()
    result = gridflow("users", "list")
    assert (result.exit_code, "newer gridflow" in result.output) == (2, True)


def test_without_the_web_extra_remote_runs_load_and_serve_says_what_to_install():
    script = """
import sys
sys.modules.update(dict.fromkeys(["fastapi", "starlette", "uvicorn", "jinja2", "argon2"]))
import gridflow.remote.terminal
from gridflow.cli import main
main(["serve"])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, 'pip install ".[web]"' in result.stderr) == (1, True)


def test_the_users_command(serve, tmp_path, monkeypatch):
    (tmp_path / "server.toml").write_text('data_dir = "data"')
    monkeypatch.setenv("GRIDFLOW_SERVER_CONFIG", "server.toml")
    assert gridflow("users", "add", "admin", "--admin", input=f"{PASSWORD}\n{PASSWORD}\n").exit_code == 0
    assert gridflow("users", "add", "user", "--password-stdin", input=f"{PASSWORD}\r\n").exit_code == 0
    for arguments, typed, message in [
        (["add", "ADMIN", "--password-stdin"], PASSWORD, "already a user"),
        (["add", "new", "--password-stdin"], "short", "at least 10"),
        (["add", "a b", "--password-stdin"], PASSWORD, "name: use letters"),
        (["remove", "admin"], "", "only admin"),
        (["token", "nobody"], "", "no user"),
    ]:
        result = gridflow("users", *arguments, input=typed)
        assert (result.exit_code, message in result.output) == (2, True), arguments
    server = serve(mode="team")
    client = server.client(token := gridflow("users", "token", "user").output.strip())
    assert client.ok("GET", "/api/me")["name"] == "user"
    gridflow("users", "password", "user", "--password-stdin", input="another password")
    server.client().ok("POST", "/api/login", json={"name": "user", "password": "another password"})
    stored = (tmp_path / "data/server.db").read_bytes()
    assert b"$argon2id$" in stored and PASSWORD.encode() not in stored and token.encode() not in stored
    gridflow("users", "remove", "user")
    assert client.get("/api/me").status_code == 401
    assert json.loads(gridflow("users", "list", "--json").output) == [{"id": 1, "name": "admin", "admin": True}]


def operations(client):
    paths = client.ok("GET", "/api/openapi.json")["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods]


def test_every_route_needs_a_sign_in(team):
    stranger = team.client(team.server.personal_token)
    pages = [("GET", path) for path in ("/", "/runs/1", "/clusters", "/account", "/docs", "/folders")]
    pages += [("GET", f"/folders/1{page}") for page in ("", "/job", "/report")]
    for method, path in {*operations(stranger), *pages} - {("POST", "/api/login")}:
        assert stranger.request(method, re.sub("{.*?}", "1", path)).status_code == 401, path


def test_only_its_owner_and_admins_see_a_run(team):
    owner, other, admin = team.user("owner"), team.user("other"), team.user("admin", admin=True)
    run = owner.new_run(one_rule("true"), cluster_id="hpc", draft=True)
    routes = [(method, path) for method, path in operations(other) if "{run_id}" in path]
    assert len(routes) > 15
    for method, path in [*routes, ("GET", "/runs/{run_id}")]:
        address = path.format(run_id=run.rpartition("/")[2], stream="stdout")
        assert other.request(method, address, params={"path": "main.oxoflow"}).status_code == 404, path
    assert [client.ok("GET", "/api/runs")["total"] for client in (owner, other, admin)] == [1, 0, 1]
    assert admin.ok("GET", run)["owner"] == "owner"
    admin.ok("DELETE", "/api/users/owner")
    assert team.user("owner").get(run).status_code == 404


def test_only_admins_change_connections_users_and_settings(team):
    user, admin = team.user("user"), team.user("admin", admin=True)
    admin.ok("POST", "/api/clusters", json=CONNECTION)
    for method, path, body in [
        ("POST", "/api/clusters", CONNECTION),
        ("DELETE", "/api/clusters/c", None),
        ("GET", "/api/users", None),
        ("POST", "/api/users", {"name": "new", "password": PASSWORD, "admin": True}),
        ("DELETE", "/api/users/admin", None),
        ("PUT", "/api/settings", {"allow_local_runs": True}),
    ]:
        assert user.request(method, path, json=body).status_code == 403, path
    for path in ("/api/clusters", "/clusters"):
        assert ["/keys/lab" in client.get(path).text for client in (user, admin)] == [False, True]
    assert admin.post("/api/clusters", json=CONNECTION | {"id": "hpc"}).status_code == 409
    assert admin.delete("/api/clusters/hpc").status_code == 409
    admin.ok("DELETE", "/api/clusters/c")
    assert [cluster["id"] for cluster in user.ok("GET", "/api/clusters")] == ["hpc"]


@pytest.mark.parametrize("mode", ["team", "hpc"])
def test_running_on_the_server_is_off_until_an_admin_allows_it(serve, mode):
    server = serve(mode=mode)
    user, admin = server.user("user"), server.user("admin", admin=True)
    assert user.post("/api/runs", json={"toml_content": one_rule("true")}).status_code == 403
    admin.ok("PUT", "/api/settings", json={"allow_local_runs": True})
    run = user.new_run(one_rule("true"), draft=True)
    admin.ok("PUT", "/api/settings", json={"allow_local_runs": False})
    assert {user.post(f"{run}/{action}").status_code for action in ("start", "resume", "validate")} == {403}


def test_the_config_file_can_keep_admins_from_allowing_it(team):
    assert team.user("admin", admin=True).put("/api/settings", json={"allow_local_runs": True}).status_code == 409


def test_sign_ins_and_tokens_end(team, monkeypatch):
    script, other = team.user("user"), team.user("other")

    def signed_in(password=PASSWORD):
        (browser := team.client()).ok("POST", "/api/login", json={"name": "user", "password": password})
        return team.client(browser.cookies[team.server.cookie]), browser

    copy, browser = signed_in()
    browser.ok("POST", "/api/logout")
    assert copy.get("/api/me").status_code == 401
    _, browser = signed_in()
    assert script.post("/api/me/password", json={"current": "wrong", "new": "another password"}).status_code == 403
    script.ok("POST", "/api/me/password", json={"current": PASSWORD, "new": "another password"})
    assert browser.get("/api/me").status_code == 401
    monkeypatch.setattr("gridflow.web.accounts.SESSION_SECONDS", -1)
    assert team.client(team.server.accounts.issue(team.server.accounts.named("user")).token).get("/").status_code == 401
    (token,) = script.ok("GET", "/api/tokens")
    assert token["token"] is None
    assert other.delete(f"/api/tokens/{token['id']}").status_code == 404
    script.ok("DELETE", f"/api/tokens/{token['id']}")
    assert script.get("/api/me").status_code == 401
