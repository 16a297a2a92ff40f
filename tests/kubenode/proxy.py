"""A proxy on loopback before the testbed's API server, to count requests, lose them and add a metrics API."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    def __init__(self, api):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.api = api
        self.requests = []
        self.intercept = lambda method, path, forward: forward()
        """Gives a status and a body, or `None` to hang up."""

    def count(self, method, ending):
        return sum(request[0] == method and request[1].endswith(ending) for request in self.requests)

    def kubeconfig(self, **context):
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}],
            "users": [{"name": "proxy", "user": {"token": self.api.token}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy", **context}}],
        }


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        api, path = self.server.api, self.path.partition("?")[0]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type") if name in self.headers}

        def forward():
            reply = api.pool.request(self.command, api.server + self.path, body=body or None, headers=headers)
            return reply.status, reply.data

        self.server.requests.append((self.command, path))
        if reply := self.server.intercept(self.command, path, forward):
            status, content = reply
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

    do_GET = do_POST = do_PATCH = do_DELETE = handle_any

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def proxying(api):
    with Proxy(api) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
