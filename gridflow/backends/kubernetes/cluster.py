"""The connection to an API server, and what its failures mean."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from gridflow.backends.kubernetes.names import CONTAINER, Location
from gridflow.errors import ConfigError, Unanswered
from gridflow.model.settings import Settings

Json = dict[str, Any]

_LOG_CHUNK = 64 * 1024


class Rejected(Unanswered):
    """The API server understood a request and turned it down. To a question, that is still no answer."""

    def __init__(self, status: int, body: str | bytes | None) -> None:
        try:
            reply = json.loads(body or "")
            self.reason, message = reply.get("reason", ""), reply["message"]
        except (ValueError, KeyError, AttributeError):
            self.reason, message = "", f"HTTP status {status}"
        super().__init__(message)
        self.status = status


class Cluster:
    """One namespace. Replies stay plain JSON: building the client's models for a thousand pods takes seconds."""

    def __init__(self, location: Location, timeout: float) -> None:
        self._place = location
        self._timeout = timeout

    @property
    def identity(self) -> tuple[str, ...]:
        """Equal only for those who would get the same answers."""
        return _kubeconfig(), self._place.context, self._place.namespace

    def call(self, api: str, method: str, **arguments: Any) -> Json:
        """Call a namespaced method of one of the client's API classes."""
        with _translated_errors():
            reply: Json = json.loads(self._open(api, method, namespace=self._place.namespace, **arguments).data)
        return reply

    def call_if_present(self, api: str, method: str, **arguments: Any) -> Json | None:
        try:
            return self.call(api, method, **arguments)
        except Rejected as error:
            if error.status == 404 and error.reason == "NotFound":
                return None
            raise

    def items(self, api: str, method: str, **arguments: Any) -> list[Json]:
        listing = self.call(api, method, **arguments)
        if "items" not in listing:
            raise Unanswered("the Kubernetes API server's reply holds no list")
        return listing["items"] or []

    def log(self, pod: str) -> Iterator[bytes]:
        with _translated_errors():
            arguments = {"namespace": self._place.namespace, "name": pod, "container": CONTAINER}
            with self._open("CoreV1Api", "read_namespaced_pod_log", **arguments) as reply:
                yield from reply.stream(_LOG_CHUNK)

    def version(self) -> str:
        with _translated_errors():
            version = json.loads(self._open("VersionApi", "get_code").data)["gitVersion"]
            return f"Kubernetes {version} at {self._client().configuration.host}"

    def _client(self) -> Any:
        return _connect(self._place.context, _kubeconfig(), os.getpid())

    def _open(self, api: str, method: str, **arguments: Any) -> Any:
        """Jobs outlive credentials. A request that was refused for them has had no effect, so it can be sent again."""
        try:
            return self._send(api, method, arguments)
        except _library().client.ApiException as error:
            if not _is_stranger(error):
                raise
        return self._send(api, method, arguments)

    def _send(self, api: str, method: str, arguments: Json) -> Any:
        from urllib3.exceptions import HTTPError

        library = _library()
        call = getattr(getattr(library.client, api)(self._client()), method)
        try:
            return call(**arguments, _preload_content=False, _request_timeout=(self._timeout, self._timeout))
        except (library.client.ApiException, HTTPError) as error:
            # A new client reads the files and runs the plug-in again. A certificate can also fail in the handshake.
            if isinstance(error, HTTPError) or not error.status or _is_stranger(error):
                _connect.cache_clear()
            raise


def current_location(settings: Settings) -> Location:
    """Where a job goes now: the kubeconfig's current context, else the cluster that this process runs in."""
    config = _library().config
    files = _kubeconfig()
    stamps = tuple(os.stat(path).st_mtime_ns for path in files.split(os.pathsep) if os.path.exists(path))
    if stamps:
        location = _current_context(files, stamps)
    elif config.incluster_config.SERVICE_HOST_ENV_NAME in os.environ:
        location = Location(_own_namespace(), "")
    else:
        raise ConfigError(f"there is no Kubernetes configuration at {files}: set KUBECONFIG to your kubeconfig file")
    _connect(location.context, files, os.getpid())
    return Location(settings.kubernetes_namespace or location.namespace, location.context)


def describe_cluster(settings: Settings) -> str:
    """One line on the cluster that jobs would go to. Raises `ConfigError` or `Unanswered`."""
    location = current_location(settings)
    source = f"context {location.context}" if location.context else "in-cluster configuration"
    return f"{Cluster(location, settings.command_timeout).version()}, {source}, namespace {location.namespace}"


def quantity(text: str) -> Decimal:
    """An amount as Kubernetes spells it, such as `250m` or `2Gi`."""
    return Decimal(_library().utils.parse_quantity(text))


def _library() -> Any:
    try:
        import kubernetes
    except ImportError:
        raise ConfigError('Kubernetes needs its client library: pip install "gridflow[kubernetes]"') from None
    return kubernetes


def _kubeconfig() -> str:
    # The client reads this variable only once, when it is imported.
    files = os.environ.get("KUBECONFIG") or "~/.kube/config"
    return os.pathsep.join(os.path.expanduser(path) for path in files.split(os.pathsep))


@contextlib.contextmanager
def _loading(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client does not check the file's shape, so a bad one raises anything.
        raise ConfigError(f"cannot load the Kubernetes configuration from {source}: {error}") from None


@functools.lru_cache(maxsize=8)
def _current_context(files: str, stamps: tuple[int, ...]) -> Location:
    with _loading(files):
        _, current = _library().config.list_kube_config_contexts(files)
        return Location(current["context"].get("namespace") or "default", str(current["name"]))


def _own_namespace() -> str:
    folder = os.path.dirname(_library().config.incluster_config.SERVICE_TOKEN_FILENAME)
    with _loading(folder), open(f"{folder}/namespace") as namespace:
        return namespace.read().strip()


@functools.lru_cache(maxsize=8)
def _connect(context: str, files: str, process: int) -> Any:
    """One client for each process, since a forked child must not write to its parent's connections."""
    kubernetes = _library()
    configuration = kubernetes.client.Configuration()
    with _loading(files if context else "this pod's service account"):
        if context:
            kubernetes.config.load_kube_config(files, context, configuration)
        else:
            kubernetes.config.load_incluster_config(configuration)
    # One more try covers a connection that the server closed while it was idle; the engine does the rest.
    configuration.retries = 1
    return kubernetes.client.ApiClient(configuration)


def _is_stranger(error: Any) -> bool:
    """After its plug-in has failed, a client sends no credentials, and a server may take it for the anonymous user."""
    return bool(error.status == 401 or (error.status == 403 and "system:anonymous" in str(error.body)))


@contextlib.contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        library = _library()
    except ConfigError as error:
        raise Unanswered(str(error)) from None
    from urllib3.exceptions import HTTPError

    try:
        yield
    except library.client.ApiException as error:
        rejection = Rejected(error.status, error.body)
        if 400 <= error.status < 500 and error.status not in (408, 429):
            raise rejection from None
        raise Unanswered(f"no answer from Kubernetes: {rejection if error.status else error.reason}") from None
    except (HTTPError, OSError, ValueError, library.config.ConfigException) as error:
        raise Unanswered(f"no answer from Kubernetes: {error}") from None
