"""Today's server opens the first release's databases, and follows the runs that it started."""

import contextlib

import pytest

from tests.programs import on
from tests.store.earlier_release import first_release
from tests.testbed import until
from tests.web import servers

CREDENTIALS = {"name": "ada", "password": servers.PASSWORD}


def without_added_keys(new, old):
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_added_keys(value, old[key]) for key, value in new.items() if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_added_keys, new, old))
    return new


@pytest.fixture
def serve(write, monkeypatch, tmp_path):
    config = write("server.toml", 'mode = "team"\ndata_dir = "data"\n')
    monkeypatch.setenv("GRIDFLOW_SERVER_CONFIG", str(config))

    @contextlib.contextmanager
    def serve():
        server = servers.Command()
        try:
            with servers.Client(server.address) as client:
                yield client
        finally:
            server.kill()

    yield serve
    (tmp_path / "gate").touch()


@on("local", "slurm")
def test_accounts_connections_and_runs(site, serve, cli, tmp_path):
    gate = tmp_path / "gate"
    profile = {"profile": "here", "files": {"profiles/here.toml": f"[cluster]\nbackend = '{site}'\n"}}
    with first_release():
        cli("users", "add", "ada", "--admin", "--password-stdin", stdin=servers.PASSWORD.encode())
    with first_release(), serve() as old:
        old.ok("POST", "/api/login", json=CREDENTIALS)
        token = old.ok("POST", "/api/tokens", json={"name": "laptop"})["token"]
        old.ok("POST", "/api/users", json=CREDENTIALS | {"name": "bob"})
        old.ok("PUT", "/api/settings", json={"allow_local_runs": True})
        old.ok("POST", "/api/clusters", json={"id": "hpc", "ssh_host": "login.invalid", "scheduler": "pbs"})
        done, failed = (old.new_run(servers.one_rule(s), **profile) for s in ("echo a > {output}", "echo why; exit 3"))
        draft = old.new_run(servers.one_rule("echo b > {output}"), draft=True, **profile)
        live = old.new_run(servers.gated(gate), **profile)
        assert [old.ended(run)["status"] for run in (done, failed)] == ["completed", "failed"]
        until(lambda: servers.starts(gate))
        views = [f"{run}{view}" for run in (done, failed) for view in ("", "/instances", "/logs", "/results")]
        paths = ["/api/me", "/api/tokens", "/api/users", "/api/settings", "/api/clusters", draft, *views]
        before = {path: old.ok("GET", path) for path in paths}

    with serve() as new:
        new.cookies = old.cookies
        assert without_added_keys({path: new.ok("GET", path) for path in paths}, before) == before
        new.cookies.clear()
        assert new.get("/api/me").status_code == 401
        assert new.ok("GET", "/api/me", headers={"Authorization": f"Bearer {token}"})["name"] == "ada"
        new.ok("POST", "/api/login", json=CREDENTIALS)
        assert new.get(f"{done}/report").is_success
        assert new.ok("GET", live)["status"] == "running"

        gate.touch()
        new.ok("POST", f"{draft}/start")
        for run, path, text in (
            (live, "second.txt", "one\none\n"),
            (draft, "out.txt", "b\n"),
            (done, "out.txt", "a\n"),
        ):
            assert new.ended(run)["status"] == "completed"
            assert new.get(f"{run}/files", params={"path": path}).text == text
        assert servers.starts(gate) == ["first", "second"]
        new.ok("POST", f"{failed}/resume")
        assert new.ended(failed)["attempt"] == 2
