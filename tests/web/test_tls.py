"""`gridflow serve` over real TLS, with a certificate from an authority of the test's own."""

import socket
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.web.servers import GRIDFLOW, PASSWORD, Client, one_rule

NEW_KEY = "-newkey rsa:2048 -nodes"


def openssl(words):
    subprocess.run(["openssl", *words.split()], check=True, capture_output=True)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """As a site is given them: the server's certificate is followed by that of an intermediate authority."""
    d = tmp_path_factory.mktemp("keys")
    for name, issuer, extension in [
        ("root", None, "keyUsage=keyCertSign"),
        ("middle", "root", "keyUsage=keyCertSign"),
        ("server", "middle", "subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"),
    ]:
        signed = f"-CA {d}/{issuer}.pem -CAkey {d}/{issuer}.key" if issuer else ""
        files = f"-keyout {d}/{name}.key -out {d}/{name}.pem"
        openssl(f"req -x509 {NEW_KEY} {files} -subj /CN={name} -addext {extension} {signed}")
    (d / "chain.pem").write_text((d / "server.pem").read_text() + (d / "middle.pem").read_text())
    (d / "both.pem").write_text((d / "chain.pem").read_text() + (d / "server.key").read_text())
    openssl(f"pkey -in {d}/server.key -aes256 -passout pass:secret -out {d}/locked.key")
    return d


def configure(keys, certificate="chain.pem", key="server.key", more=""):
    named = f"tls_key = '{keys / key}'" if key else ""
    Path("server.toml").write_text(f"tls_certificate = '{keys / certificate}'\n{named}\n{more}")
    return "--config", "server.toml"


def trust(keys):
    return ssl.create_default_context(cafile=keys / "root.pem")


class TlsClient(Client):
    def __init__(self, address, keys):
        # As a browser names the page that a request comes from.
        headers = {"Origin": address.rstrip("/")}
        httpx.Client.__init__(self, base_url=address, headers=headers, timeout=120, trust_env=False, verify=trust(keys))


def test_a_team_signs_in_and_runs_over_tls(keys, command, cli):
    config = configure(keys, more="mode = 'team'\nallow_local_runs = true")
    cli("users", "add", "admin", "--admin", "--password-stdin", *config, stdin=PASSWORD.encode())
    server = command(*config)
    assert server.address.startswith("https://127.0.0.1:")
    data = bytes(range(256)) * 20_000
    with TlsClient(server.address, keys) as api:
        assert api.get("/").status_code == 401
        answer = api.post("/api/login", json={"name": "admin", "password": PASSWORD})
        assert "; Secure" in answer.headers["set-cookie"]
        run = api.new_run(one_rule("cp data.bin {output}"), draft=True)
        api.ok("PUT", f"{run}/files?path=data.bin", content=data)
        api.ok("POST", f"{run}/start")
        assert api.ended(run)["status"] == "completed"
        assert api.get(f"{run}/files?path=out.txt").content == data
        for path in ("/", run.removeprefix("/api")):
            assert f"http://127.0.0.1:{server.port}" not in api.get(path).raise_for_status().text


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_both_current_versions_are_served_with_a_current_cipher(keys, command, version):
    server, context = command(*configure(keys, "both.pem", key=None)), trust(keys)
    context.minimum_version = context.maximum_version = version
    with (
        socket.create_connection(("127.0.0.1", server.port)) as plain,
        context.wrap_socket(plain, server_hostname="127.0.0.1") as connection,
    ):
        name = connection.cipher()[0]
    assert next(cipher for cipher in context.get_ciphers() if cipher["name"] == name)["aead"]


def test_plain_http_gets_no_answer_and_does_not_stop_the_server(keys, command):
    server = command(*configure(keys))
    with pytest.raises(httpx.TransportError):
        httpx.get(server.link.replace("https:", "http:"), trust_env=False, timeout=120)
    with TlsClient(server.address, keys) as browser:
        assert browser.get(server.link, follow_redirects=True).status_code == 200


@pytest.mark.parametrize(
    ("certificate", "key", "words"),
    [
        ("absent.pem", "server.key", "tls_certificate: cannot read {keys}/absent.pem: No such file"),
        ("chain.pem", "absent.key", "tls_key: cannot read {keys}/absent.key: No such file"),
        (".", "server.key", "tls_certificate: cannot read {keys}: Is a directory"),
        ("chain.pem", "root.key", "{keys}/root.key is not the key of the first certificate in {keys}/chain.pem"),
        ("chain.pem", "locked.key", "{keys}/locked.key has a passphrase"),
        ("chain.pem", None, "a certificate and its key"),
        ("server.key", "chain.pem", "a certificate and its key"),
    ],
)
def test_a_wrong_file_is_named(keys, certificate, key, words):
    arguments = [GRIDFLOW, "serve", "--port", "0", *configure(keys, certificate, key)]
    # With no terminal, on which OpenSSL might ask for a passphrase.
    done = subprocess.run(
        arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120, start_new_session=True
    )
    assert (done.returncode, done.stdout, words.format(keys=keys) in done.stderr) == (2, "", True), done.stderr
