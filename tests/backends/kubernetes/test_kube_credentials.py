"""Credentials change under a driver that is submitting, polling and cancelling."""

import base64
import json
import os
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from kubernetes.config import incluster_config

import gridflow
from gridflow.backends.kubernetes.cluster import Cluster, Rejected, current_location
from gridflow.errors import Unanswered
from gridflow.model.settings import Settings
from tests.backends.kubernetes.test_kube_faults import start
from tests.backends.kubernetes.test_kube_jobs import HOLD, is_clean
from tests.testbed import until


def write_kubeconfig(server, authority, user):
    config = {
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": server, "certificate-authority": authority}}],
        "users": [{"name": "c", "user": user}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
    }
    Path("kubeconfig.new").write_text(json.dumps(config))
    os.rename("kubeconfig.new", "kubeconfig")


def certify(name):
    request = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={name}"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    return Path(f"{name}.crt").read_text(), Path(f"{name}.key").read_text()


class Handler(BaseHTTPRequestHandler):
    """Lets in one user, by a token or a certificate of that name."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        subject = (self.connection.getpeercert() or {}).get("subject")
        user = subject[0][0][1] if subject else self.headers.get("Authorization", "").partition(" ")[2]
        self.server.asked += 1
        if not user:
            status, reply = 403, {"message": 'User "system:anonymous" cannot list resource "pods"'}
        else:
            status, reply = (200, {"items": []}) if user == self.server.user else (401, {"message": "Unauthorized"})
        self.send_response(status)
        self.send_header("Content-Length", str(len(body := json.dumps(reply).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.path.abspath("kubeconfig"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certify("server")
    context.load_cert_chain("server.crt", "server.key")
    context.verify_mode = ssl.CERT_OPTIONAL
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket, server.context, server.asked = context.wrap_socket(server.socket, server_side=True), context, 0
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def issue(server, way, name, is_trusted=True):
    """From now on the server knows only this user, whose credentials are where `way` keeps them."""
    certificate, key = certify(name)
    if is_trusted:
        server.context.load_verify_locations(cadata=certificate)
    server.user = name
    status = {"token": name} if way == "exec token" else {"clientCertificateData": certificate, "clientKeyData": key}
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    for file, text in {"token": name, "crt": certificate, "key": key, "answer": answer, "namespace": "n"}.items():
        Path(file).write_text(text)
    encoded = [base64.b64encode(text.encode()).decode() for text in (certificate, key)]
    plugin = {"exec": {"apiVersion": version, "command": "cat", "args": [os.path.abspath("answer")]}}
    users = {
        "token": {"token": name},
        "tokenFile": {"tokenFile": "token"},
        "certificate file": {"client-certificate": "crt", "client-key": "key"},
        "certificate data": {"client-certificate-data": encoded[0], "client-key-data": encoded[1]},
    }
    if way != "in-cluster":
        write_kubeconfig(f"https://127.0.0.1:{server.server_port}", "server.crt", users.get(way, plugin))


def pods():
    return Cluster(current_location(Settings()), 60).items("CoreV1Api", "list_namespaced_pod")


@pytest.mark.parametrize(
    "way",
    ["token", "tokenFile", "exec token", "exec certificate", "certificate file", "certificate data", "in-cluster"],
)
def test_the_first_request_after_a_change_is_answered(server, way, monkeypatch):
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", os.path.abspath("token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", os.path.abspath("server.crt"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
    for name in ("one", "two", "three"):
        issue(server, way, name)
        assert pods() == []


def test_credentials_that_stay_bad_are_tried_twice(server):
    issue(server, "token", "one")
    server.user = "two"
    with pytest.raises(Rejected, match="Unauthorized"):
        pods()
    assert server.asked == 2


def test_a_plugin_that_failed_once_is_asked_again(server):
    issue(server, "exec token", "one")
    os.unlink("answer")
    with pytest.raises(Rejected, match="anonymous"):
        pods()
    issue(server, "exec token", "one")
    assert pods() == []


def test_a_certificate_that_fails_in_the_handshake_is_read_again(server):
    issue(server, "certificate data", "one", is_trusted=False)
    with pytest.raises(Unanswered):
        pods()
    issue(server, "certificate data", "two")
    assert pods() == []


def test_a_token_is_revoked_while_a_job_runs(node, monkeypatch):
    """On the real API server, which refuses a service account's token once the account has gone."""
    api, accounts = node.api, []
    monkeypatch.setenv("KUBECONFIG", os.path.abspath("kubeconfig"))
    subjects = [{"kind": "Group", "name": f"system:serviceaccounts:{api.namespace}"}]
    binding = {
        "metadata": {"name": "all"},
        "subjects": subjects,
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
    }
    api.request("POST", f"/apis/rbac.authorization.k8s.io/v1/namespaces/{api.namespace}/rolebindings", binding)

    def is_refused(token):
        reply = api.pool.request("GET", f"{api.server}/version", headers={"Authorization": f"Bearer {token}"})
        return reply.status == 401

    def rotate(name):
        api.request("POST", f"{api.core}/serviceaccounts", {"metadata": {"name": name}})
        token = api.request("POST", f"{api.core}/serviceaccounts/{name}/token", {"spec": {}})["status"]["token"]
        write_kubeconfig(api.server, api.authority, {"token": token})
        if accounts:
            earlier, its_token = accounts.pop()
            api.request("DELETE", f"{api.core}/serviceaccounts/{earlier}")
            until(lambda: is_refused(its_token))
        accounts.append((name, token))

    rotate("one")
    first = start(f"touch started; {HOLD}; echo first")
    # The server remembers a good token for ten seconds, which is why there is only one change.
    rotate("two")
    second = gridflow.submit("touch second; sleep 600")
    until(lambda: Path("second").exists() or second.done())
    assert second.cancel()
    Path("go").touch()
    assert first.result().stdout == "first\n"
    until(lambda: is_clean(node))
