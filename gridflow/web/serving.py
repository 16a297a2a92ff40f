"""Starts the server."""

from __future__ import annotations

import fcntl
import gc
import ipaddress
import logging
import os
import re
import socket
import ssl
import sys
from collections.abc import Callable
from pathlib import Path

import psutil
import uvicorn

from gridflow.errors import ConfigError
from gridflow.remote.server_config import ServerConfig
from gridflow.web.app import create_app
from gridflow.web.context import Server

log = logging.getLogger(__name__)

_NETWORK_DISKS = ("nfs", "nfs4", "lustre", "gpfs", "cifs", "beegfs", "ceph")
_LOCKED_KEY = re.compile(rb"BEGIN ENCRYPTED PRIVATE KEY|Proc-Type: 4,ENCRYPTED")


def serve(config: ServerConfig, announce: Callable[[str], None]) -> None:
    """Serve until a signal comes. `announce` is given the address to open, once it takes connections."""
    if config.mode == "personal" and not _is_loopback(config.host):
        raise ConfigError(
            f"Personal mode listens only on loopback, not on {config.host}."
            f" Use a tunnel (ssh -L {config.port}:127.0.0.1:{config.port} HOST), or --mode team."
        )
    server = Server(config)
    if not server.is_personal and not any(user.admin for user in server.accounts.users()):
        raise ConfigError(f"{config.mode} mode needs an admin. Add one with: gridflow users add NAME --admin")
    _warn_of_risks(config)
    if config.watch:
        # Each full collection would halt the server for a second to look through the records of a large folder.
        gc.set_threshold(5000, 10, 10_000)
        # A page waits this long for its turn, after each call to the disk, while a large folder is being parsed.
        sys.setswitchinterval(0.001)
    with open(config.data_dir / "server.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(f"Another server is using {config.data_dir}.") from None
        settings = _uvicorn_settings(server)
        with _listen(config) as listener:
            announce(_address(server, listener.getsockname()[1]))
            uvicorn.Server(settings).run([listener])


def _uvicorn_settings(server: Server) -> uvicorn.Config:
    certificate, key = server.config.tls_certificate, server.config.tls_key
    _check_tls_files(certificate, key)
    settings = uvicorn.Config(
        create_app(server),
        ssl_certfile=certificate,
        ssl_keyfile=key,
        # For TLS 1.2. Older versions of uvicorn offer only the ciphers of TLS 1.0, which many clients refuse.
        ssl_ciphers="ECDHE+AESGCM:ECDHE+CHACHA20",
        log_config=None,
        # It would hold the token in the address.
        access_log=False,
        # Anyone on a login node connects from loopback, and could name a new address for each guess at a password.
        forwarded_allow_ips=list(server.config.trusted_proxies),
        timeout_graceful_shutdown=5,
    )
    try:
        settings.load()
    except ssl.SSLError as error:
        if error.reason == "KEY_VALUES_MISMATCH":
            raise ConfigError(
                f"{key or certificate} is not the key of the first certificate in {certificate}:"
                " put the server's own certificate first, and name its key in tls_key"
            ) from None
        raise ConfigError(f"tls_certificate and tls_key must name a certificate and its key, as PEM: {error}") from None
    return settings


def _check_tls_files(certificate: Path | None, key: Path | None) -> None:
    """OpenSSL's own errors name no file."""
    for setting, path in (("tls_certificate", certificate), ("tls_key", key)):
        try:
            # A pipe can be read only once.
            text = path.read_bytes() if path and not path.is_fifo() else b""
        except OSError as error:
            raise ConfigError(f"{setting}: cannot read {path}: {error.strerror}") from None
        if _LOCKED_KEY.search(text) and not _can_ask_for_passphrase():
            raise ConfigError(
                f"{path} has a passphrase, and there is no terminal to ask for it:"
                " start the server from a terminal, or make a key without one with `openssl pkey`"
            )


def _can_ask_for_passphrase() -> bool:
    """OpenSSL asks on the terminal. Without one it reads standard input, which a service has from /dev/null."""
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return not os.path.samestat(os.fstat(0), os.stat(os.devnull))
    return True


def _listen(config: ServerConfig) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        listener = socket.create_server((config.host, config.port), family=family)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise OSError(
            f"Cannot listen on {config.host}:{config.port}: {reason}. Try another --port or --host."
        ) from None
    # asyncio leaves this off for a socket that it is handed, and each of many small uploads would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _address(server: Server, port: int) -> str:
    host = socket.gethostname() if server.config.host in ("0.0.0.0", "::") else server.config.host
    address = f"{'https' if server.config.tls_certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/"
    return f"{address}?token={server.personal_token}" if server.is_personal else address


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _warn_of_risks(config: ServerConfig) -> None:
    if not _is_loopback(config.host) and not config.tls_certificate:
        log.warning("Passwords will cross the network unencrypted. Set tls_certificate and tls_key, or use a proxy.")
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    folder = config.data_dir.resolve()
    if (kind := next((mounts[mount] for mount in (folder, *folder.parents) if mount in mounts), "")) in _NETWORK_DISKS:
        log.warning("%s is on %s, where SQLite's locks may fail. Set data_dir to a local disk.", folder, kind)
