"""The scheduler's, the kubelet's and the pod collector's parts, for the pods of one namespace."""

import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.kubenode.api import loopback_tls
from tests.kubenode.container import Container, MountError, now

_DEADLINE = {"reason": "DeadlineExceeded", "message": "Pod was active on the node longer than the specified deadline"}
_FULL = "0/1 nodes are available: 1 Insufficient cpu."


class Node:
    def __init__(self, api, folder):
        self.api, self.folder, self.name = api, folder, api.namespace
        self.slots = 16
        self.serves_logs = True
        self.pulled = threading.Event()
        self.containers = {}
        """Every container that has been started, by its pod's name."""
        self._accepted = {}
        self._said = {}
        self._finished = set()
        self._stopping = threading.Event()
        self._failure = None

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Logs)
        self._server.socket = loopback_tls(self.folder).wrap_socket(self._server.socket, server_side=True)
        self._server.node = self
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
        }
        self.api.request("POST", "/api/v1/nodes", {"metadata": {"name": self.name}, "status": status})
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._stopping.set()
        self._thread.join()
        for container in self.containers.values():
            container.kill()
        self._server.shutdown()
        self._server.server_close()
        self.api.request("DELETE", f"{self.api.batch}/jobs?propagationPolicy=Background")
        self.api.request("DELETE", f"{self.api.core}/pods?gracePeriodSeconds=0")
        self.api.request("DELETE", f"/api/v1/nodes/{self.name}")
        if self._failure:
            raise self._failure

    def _run(self):
        try:
            while not self._stopping.wait(0.1):
                pods = {pod["metadata"]["name"]: pod for pod in self.api.pods()}
                for name in self._accepted.keys() - pods.keys() - self._finished:
                    self._finished.add(name)
                    if name in self.containers:
                        self.containers[name].kill()
                for name, pod in pods.items():
                    self._sync(name, pod)
        except Exception as error:
            self._failure = error
            raise

    def _sync(self, name, pod):
        is_deleted = "deletionTimestamp" in pod["metadata"]
        if name in self._finished:
            if is_deleted and pod["metadata"]["deletionGracePeriodSeconds"]:
                self.api.delete_pod(name, now=True)
        elif name not in self._accepted:
            self._finish(name, {"phase": "Failed"}) if is_deleted else self._schedule(name)
        else:
            is_late = time.monotonic() - self._accepted[name] > pod["spec"].get("activeDeadlineSeconds", float("inf"))
            if name in self.containers:
                self._watch(name, pod, is_deleted, is_late)
            elif is_deleted or is_late:
                self._finish(name, {"phase": "Failed", **(_DEADLINE if is_late else {})})
            else:
                self._start(name, pod)

    def _schedule(self, name):
        if len(self._accepted.keys() - self._finished) >= self.slots:
            condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": _FULL}
            self._say(name, {"conditions": [condition]})
            return
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": self.name}}
        try:
            self.api.request("POST", f"{self.api.core}/pods/{name}/binding", binding, may_be_absent=True)
        except AssertionError as error:
            if "is being deleted" not in str(error):
                raise
        else:
            self._accepted[name] = time.monotonic()

    def _start(self, name, pod):
        image = pod["spec"]["containers"][0]["image"]
        waiting = {"reason": "ContainerCreating"}
        if image == "missing":
            waiting = {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{image}"'}
        elif image != image.lower():
            waiting = {"reason": "InvalidImageName", "message": "repository name must be lowercase"}
        elif image != "slow" or self.pulled.is_set():
            try:
                self.containers[name] = Container(self.api, pod, self.folder / name)
            except MountError as error:
                self._warn(pod, "FailedMount", f"MountVolume.SetUp failed for {error}")
            else:
                self._say(name, _status(pod, "Running", {"running": {"startedAt": self.containers[name].started}}))
                return
        self._say(name, _status(pod, "Pending", {"waiting": waiting}))

    def _watch(self, name, pod, is_deleted, is_late):
        container = self.containers[name]
        if ended := container.terminated():
            phase = "Failed" if ended["exitCode"] or is_late else "Succeeded"
            self._finish(name, _status(pod, phase, {"terminated": ended}) | (_DEADLINE if is_late else {}))
        elif is_deleted or is_late:
            container.stop()

    def _finish(self, name, status):
        self._finished.add(name)
        self._say(name, status)

    def _say(self, name, status):
        if self._said.get(name) != status:
            self._said[name] = status
            self.api.change_pod(name, status)

    def _warn(self, pod, reason, message):
        name = pod["metadata"]["name"]
        if not self.api.request("GET", f"{self.api.core}/events/{name}", may_be_absent=True):
            subject = {"kind": "Pod", "name": name, "namespace": self.api.namespace}
            event = {"type": "Warning", "reason": reason, "message": message, "lastTimestamp": now()}
            body = {"metadata": {"name": name}, "involvedObject": subject, **event}
            self.api.request("POST", f"{self.api.core}/events", body)


def _status(pod, phase, state):
    container = pod["spec"]["containers"][0]
    entry = {"name": container["name"], "image": container["image"], "imageID": "", "ready": False, "restartCount": 0}
    return {"phase": phase, "containerStatuses": [{**entry, "state": state}]}


class _Logs(BaseHTTPRequestHandler):
    """The kubelet's /containerLogs/NAMESPACE/POD/CONTAINER, which the API server calls."""

    def do_GET(self):
        node = self.server.node
        container = node.containers.get(urlsplit(self.path).path.split("/")[3])
        self.send_response(500 if not node.serves_logs else 200 if container else 400)
        self.end_headers()
        if node.serves_logs and container:
            with container.log.open("rb") as log:
                shutil.copyfileobj(log, self.wfile)

    def log_message(self, *arguments):
        pass
