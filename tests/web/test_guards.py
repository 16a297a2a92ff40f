"""What the server refuses. Nothing here runs a rule file or reaches a host."""

import gzip
import os
import socket
from itertools import pairwise

import pytest
from pydantic import ValidationError

from gridflow.remote.connection import Connection
from gridflow.web import accounts, app, folder, runs
from tests.web.servers import PASSWORD, one_rule

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def user(team):
    return team.user("user")


@pytest.fixture
def run(user):
    return user.new_run(one_rule("true"), cluster_id="hpc", draft=True)


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret.txt").write_text("private words")
    return tmp_path / "outside/secret.txt"


def test_no_path_in_a_request_leads_out_of_the_run(team, user, run, secret):
    (team.folder(run) / "link.txt").symlink_to(secret)
    (team.folder(run) / "door").symlink_to(secret.parent)
    upward = os.path.relpath(secret, team.folder(run))
    for path in (str(secret), upward, f"a/../{upward}", "link.txt", "door", "door/secret.txt", "a\0b", "x" * 300):
        for route in (f"{run}/files", f"{run}/preview", run.removeprefix("/api")):
            response = user.get(route, params={"path": path, "tab": "files"})
            assert response.status_code == 400, (route, path)
            assert "private words" not in response.text
    assert [entry["name"] for entry in user.ok("GET", f"{run}/files")["items"]] == ["main.oxoflow"]


def test_no_upload_is_written_outside_the_run(team, user, run, secret):
    (team.folder(run) / "link.txt").symlink_to(secret)
    (team.folder(run) / "door").symlink_to(secret.parent)
    for path in (str(secret), os.path.relpath(secret, team.folder(run)), "door/secret.txt", "door/new/file", "."):
        assert user.put(f"{run}/files", params={"path": path}, content=b"x").status_code == 400, path
        new = {"toml_content": "#", "cluster_id": "hpc", "draft": True, "files": {path: "x"}}
        assert path.startswith("door") or user.post("/api/runs", json=new).status_code == 400, path
    user.ok("PUT", f"{run}/files", params={"path": "link.txt"}, content=b"replaces the link")
    assert secret.read_text() == "private words"
    assert os.listdir(secret.parent) == ["secret.txt"]
    assert user.ok("GET", "/api/runs")["total"] == 1


def test_gridflows_own_records_are_neither_served_nor_replaced(user, run):
    for path in (".gridflow/FORMAT", "./.gridflow-launch/on-hpc.json", ".exit-code"):
        assert user.put(f"{run}/files", params={"path": path}, content=b"0").status_code == 422
        assert user.get(f"{run}/files", params={"path": path}).status_code == 404


def test_no_path_in_a_clusters_status_leads_out_of_the_run(team, user, run, secret):
    paths = [str(secret), os.path.relpath(secret, team.folder(run))]
    team.hear(
        run,
        *({"name": path, "rule": "r", "state": "completed", "stdout": path, "outputs": paths} for path in paths),
    )
    assert [user.get(f"{run}/logs", params={"instance": path}).status_code for path in paths] == [400, 400]
    # Such an output is the cluster's file, whatever the server has under that name.
    assert [(item["is_outside"], item["size"]) for item in user.ok("GET", f"{run}/results")["items"]] == [
        (True, None)
    ] * 2
    assert [user.get(f"{run}/download", params={"path": path}).status_code for path in paths] == [424, 424]
    assert [user.get(f"{run}/logs/stdout", params={"instance": path}).status_code for path in paths] == [400, 400]


def test_a_pipe_in_the_folder_is_not_opened(team, user, run):
    os.mkfifo(team.folder(run) / "pipe")
    assert user.get(f"{run}/preview", params={"path": "pipe"}).status_code == 404


def test_the_server_reads_no_file_that_a_clusters_rule_file_names(user, secret, ssh):
    rule_file = f"[workflow]\nname = 'w'\nsample_groups_file = '{secret}'\n[[include]]\npath = '{secret}'\n"
    response = user.post("/api/runs", json={"toml_content": rule_file, "cluster_id": "hpc"})
    assert (response.status_code, "stand-in" in response.text) == (424, True)
    assert user.post("/api/runs", json={"toml_content": rule_file}).status_code == 403


def test_names_logs_and_previews_stay_text(team, user):
    admin = team.user("admin", admin=True)
    admin.ok("POST", "/api/clusters", json={"id": "c", "name": f"'{MARKUP}", "ssh_host": "login.invalid"})
    admin.ok("POST", "/api/tokens", json={"name": MARKUP})
    files = dict.fromkeys((f"{MARKUP}/a.html", "b.csv", "log"), MARKUP)
    run = user.new_run(
        MARKUP, cluster_id="c", draft=True, name=MARKUP, files=files, config={"key": MARKUP}, dry_run=True
    )
    instance = {"name": MARKUP, "rule": MARKUP, "state": "failed", "job_id": MARKUP, "cause": MARKUP, "stderr": "log"}
    team.hear(run, instance, instance | {"state": MARKUP}, log=MARKUP.encode())
    views = [{}, {"rule": MARKUP}, {"tab": "logs"}, {"tab": "logs", "instance": MARKUP}]
    views += [{"tab": "files", "path": path} for path in ("", MARKUP, f"{MARKUP}x", *files)]
    pages = [admin.get(run.removeprefix("/api"), params=view) for view in views]
    for page in [*pages, *(admin.get(path) for path in ("/", "/clusters", "/account"))]:
        assert "<img src=x" not in page.text
        assert "&lt;img src=x" in page.text, page.url
        assert "default-src 'self'" in page.headers["content-security-policy"]


@pytest.mark.parametrize(("name", "media_type"), [("a.html", "application/octet-stream"), ("a.svg", "image/svg+xml")])
def test_a_download_never_runs_as_a_page(user, run, name, media_type):
    user.ok("PUT", f"{run}/files", params={"path": name}, content=b"<script>alert(1)</script>")
    headers = user.get(f"{run}/files", params={"path": name}).headers
    assert headers["content-type"] == media_type
    assert headers["content-disposition"].startswith("attachment")
    assert headers["content-security-policy"].startswith("sandbox; default-src 'none'")
    assert headers["x-content-type-options"] == "nosniff"


def test_a_file_name_stays_a_value_in_the_header(user, run):
    name = 'a"\r\nX-Added: 1é.txt'
    user.ok("PUT", f"{run}/files", params={"path": name}, content=b"text")
    response = user.get(f"{run}/files", params={"path": name})
    assert (response.text, "x-added" in response.headers) == ("text", False)


def test_requests_from_other_sites_are_refused(team, user, run):
    other_port = "http://127.0.0.1:1"
    for headers in (
        {"Origin": "https://other.invalid"},
        {"Origin": other_port},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
    ):
        assert user.delete(run, headers=headers).status_code == 403
        assert user.get(run, headers=headers).status_code == 403
        assert user.post("/api/login", json={"name": "user", "password": PASSWORD}, headers=headers).status_code == 403
    assert user.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}).status_code == 403
    assert user.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}).status_code == 200
    assert user.delete(run, headers={"Origin": team.address, "Sec-Fetch-Site": "same-origin"}).status_code == 204


def test_foreign_host_headers_are_refused(serve):
    client = serve(mode="team", allowed_hosts=["Lab.invalid"]).user("user")
    for host in ("other.invalid", "localhost.other.invalid", "other.invalid@localhost", "localhost/x", "[::1", ""):
        assert client.get("/api/runs", headers={"Host": host}).status_code == 400, host
    for host in ("lab.invalid", "LAB.invalid:443", "localhost:9000", "[::1]:1", socket.gethostname()):
        assert client.get("/api/runs", headers={"Host": host}).status_code == 200, host


@pytest.mark.parametrize(
    "field",
    [
        {"ssh_host": "-oBatchMode=no"},
        {"ssh_host": "a b"},
        {"ssh_host": "a;b"},
        {"ssh_host": "user@host"},
        {"ssh_host": "host\nother"},
        {"ssh_user": "-l"},
        {"ssh_user": "$(id)"},
        {"ssh_port": "22 -v"},
        {"ssh_key": '/a" "/b'},
        {"known_hosts": "/%d/${HOME}"},
        {"known_hosts": "none"},
        {"remote_dir": "a\nb"},
        {"id": "../x"},
        {"scheduler": "slurm; true"},
    ],
)
def test_connection_values_that_ssh_would_read_as_more_are_refused(field):
    with pytest.raises(ValidationError, match=next(iter(field))):
        Connection(**{"id": "c", "ssh_host": "login.invalid", **field})


def test_ssh_is_given_values_only_as_values_and_always_checks_the_host_key(team, ssh):
    admin = team.user("admin", admin=True)
    connection = {"id": "c", "ssh_host": "login.invalid", "ssh_port": 2200, "ssh_user": "lab@campus"}
    connection |= {"ssh_key": "/my keys/id", "known_hosts": "/my hosts", "remote_dir": "-x; `true`"}
    admin.ok("POST", "/api/clusters", json=connection)
    assert not admin.ok("POST", "/api/clusters/c/probe")["ok"]
    (call,) = ssh.calls()
    assert call[-3:] == ["--", "login.invalid", "bash -l -s"]
    options = {value for flag, value in pairwise(call) if flag == "-o"}
    assert options >= {"BatchMode=yes", "StrictHostKeyChecking=yes", "Port=2200", "User=lab@campus"}
    assert options >= {'IdentityFile="/my keys/id"', 'UserKnownHostsFile="/my hosts"'}
    assert "true" not in " ".join(call)


def test_options_cannot_become_flags_of_gridflow(user):
    for options in ({"profile": "--workdir"}, {"profile": "../x"}, {"config": {"--workdir": "/"}}):
        response = user.post("/api/runs", json={"toml_content": "#", "cluster_id": "hpc", "draft": True, **options})
        assert response.status_code == 422


def test_uploads_are_limited(serve, monkeypatch):
    server = serve(mode="team", max_upload="1M", clusters=[{"id": "hpc", "ssh_host": "login.invalid"}])
    user = server.user("user")
    run = user.new_run("#", cluster_id="hpc", draft=True)
    for _ in range(2):
        user.ok("PUT", f"{run}/files", params={"path": "a"}, content=b"x" * 600_000)
    for content in (b"x" * 600_000, iter([b"x" * 100_000] * 6)):
        response = user.put(f"{run}/files", params={"path": "b"}, content=content)
        assert (response.status_code, "1 MiB (max_upload)" in response.text) == (413, True)
    monkeypatch.setattr(runs, "MAX_FILES", 2)
    assert user.put(f"{run}/files", params={"path": "c"}, content=b"x").status_code == 413
    assert sorted(os.listdir(server.folder(run))) == ["a", "main.oxoflow"]


def test_json_is_limited_and_an_upload_may_be_larger(user, run):
    large = b" " * (app.MAX_JSON_BYTES + 1)
    assert user.post("/api/runs", content=large, headers={"Content-Type": "application/json"}).status_code == 413
    assert user.ok("PUT", f"{run}/files", params={"path": "large"}, content=large)["size"] == len(large)
    deep = user.post("/api/runs", content=b"[" * 100_000, headers={"Content-Type": "application/json"})
    assert deep.status_code in (400, 422)


def test_previews_are_limited(team, user, run):
    (team.folder(run) / "reads.gz").write_bytes(gzip.compress(b"ACGT\n" * 10_000_000, 1))
    (team.folder(run) / "wide.tsv").write_text(("\t".join("x" * 150) + "\n") * 600)
    text = user.ok("GET", f"{run}/preview", params={"path": "reads.gz"})
    assert (text["text"][:10], len(text["text"]), text["truncated"]) == ("ACGT\nACGT\n", folder.PREVIEW_BYTES, True)
    table = user.ok("GET", f"{run}/preview", params={"path": "wide.tsv"})
    assert (len(table["rows"]), len(table["rows"][0]), table["truncated"]) == (500, 100, True)


def test_login_attempts_are_limited(team, user, monkeypatch):
    def sign_in(name, password, **headers):
        return team.client().post("/api/login", json={"name": name, "password": password}, headers=headers).status_code

    team.user("other")
    assert [sign_in("user", "wrong") for _ in range(5)] == [401] * 5
    assert sign_in("USER", PASSWORD, **{"X-Forwarded-For": "192.0.2.1"}) == 429
    assert sign_in("other", PASSWORD) == 200
    monkeypatch.setattr(accounts, "ATTEMPTS_PER_ADDRESS", 6)
    assert [sign_in(name, "wrong") for name in ("unknown", "other")] == [401, 429]
    monkeypatch.setattr(accounts, "ATTEMPT_SECONDS", 0)
    assert sign_in("user", PASSWORD) == 200
