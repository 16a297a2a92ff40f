"""The testbed's API server, without the official client, so that the tests share no code with what they test."""

import json
import ssl
import subprocess
from pathlib import Path

import urllib3
import yaml


class Api:
    def __init__(self, kubeconfig, namespace):
        config = yaml.safe_load(Path(kubeconfig).read_text())
        cluster = config["clusters"][0]["cluster"]
        self.server = cluster["server"]
        self.authority = cluster["certificate-authority"]
        self.token = config["users"][0]["user"]["token"]
        self.namespace = namespace
        self.core = f"/api/v1/namespaces/{namespace}"
        self.batch = f"/apis/batch/v1/namespaces/{namespace}"
        self.pool = urllib3.PoolManager(ca_certs=self.authority, maxsize=8, timeout=120)

    def request(self, method, path, body=None, may_be_absent=False):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        reply = self.pool.request(method, self.server + path, body=body and json.dumps(body), headers=headers)
        if may_be_absent and reply.status == 404:
            return None
        assert reply.status < 300, f"{method} {path}: {reply.data.decode()}"
        return reply.json()

    def pods(self):
        return self.request("GET", f"{self.core}/pods")["items"]

    def jobs(self):
        return self.request("GET", f"{self.batch}/jobs")["items"]

    def secrets(self):
        return self.request("GET", f"{self.core}/secrets")["items"]

    def change_pod(self, name, status):
        self.request("PATCH", f"{self.core}/pods/{name}/status", {"status": status}, may_be_absent=True)

    def delete_pod(self, name, now=False):
        query = "?gracePeriodSeconds=0" if now else ""
        self.request("DELETE", f"{self.core}/pods/{name}{query}", may_be_absent=True)

    def evict(self, name):
        """What `kubectl drain` does to each pod."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.request("POST", f"{self.core}/pods/{name}/eviction", eviction)


def loopback_tls(folder):
    """A server context with a fresh certificate."""
    key, certificate = folder / "tls.key", folder / "tls.crt"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=node"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context
