"""schemathesis against the OpenAPI schema, on a server that can execute nothing and whose `ssh` reaches nothing."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.web.servers import one_rule

CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance"


def fuzz(address, *arguments):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{address}/api/openapi.json", *arguments]
    command += ["--header", "Authorization: Bearer any", "--checks", CHECKS, "--phases", "coverage,fuzzing"]
    command += ["--max-examples", "8", "--seed", "1", "--no-shrink", "--suppress-health-check", "all"]
    result = subprocess.run([*command, "--request-timeout", "120"], capture_output=True, text=True)
    print(result.stdout, result.stderr)
    assert result.returncode == 0


@pytest.mark.timeout(900)
def test_no_request_causes_a_server_error(team, ssh, monkeypatch):
    admin = team.user("admin", admin=True)
    # Otherwise it would revoke its own token, and get no further than the sign-in from then on.
    holder = team.server.accounts.named("admin")
    monkeypatch.setattr(team.server.accounts, "holder", lambda _: holder)
    run = admin.new_run(one_rule("true"), cluster_id="hpc", draft=True, files={"a.csv": "a,b"})
    team.hear(run, {"name": "only", "rule": "only", "state": "completed", "outputs": ["a.csv"]})
    Path("schemathesis.toml").write_text(
        f"[parameters]\n'path.run_id' = '{team.folder(run).name}'\n'path.cluster_id' = 'hpc'\n"
    )
    fuzz(team.address, "--exclude-method", "DELETE")
    assert ssh.calls()
    assert {run["attempt"] for run in admin.ok("GET", "/api/runs?limit=500")["items"]} == {0}
    fuzz(team.address, "--include-method", "DELETE")
    assert admin.get(run).status_code == 404
