import gzip
import hashlib
import http.server
import io
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gridflow.errors import ConfigError
from gridflow.model.settings import Settings
from tests import testbed
from tests.environments.conftest import MANAGERS
from tests.environments.shell import build, run_in, wrapped


def archive(files, mode):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def channel(tmp_path_factory):
    """A conda channel on disk with versions 1 and 2 of the package `hello`."""
    shutil.which("micromamba") or testbed.missing("micromamba is not installed")
    folder = tmp_path_factory.mktemp("channel")
    (folder / "noarch").mkdir()
    packages = {}
    for version in "12":
        index = {"name": "hello", "version": version, "build": "0", "build_number": 0, "depends": []}
        index |= {"noarch": "generic", "subdir": "noarch"}
        files = {"info/index.json": json.dumps(index), "info/files": "bin/hello\n"}
        files["bin/hello"] = f"#!/bin/sh\necho hello {version}\n"
        content = archive({name: text.encode() for name, text in files.items()}, "w:bz2")
        (folder / f"noarch/hello-{version}-0.tar.bz2").write_bytes(content)
        sums = {"sha256": hashlib.sha256(content).hexdigest(), "md5": hashlib.md5(content).hexdigest()}
        packages[f"hello-{version}-0.tar.bz2"] = {**index, **sums, "size": len(content)}
    (folder / "noarch/repodata.json").write_text(json.dumps({"info": {"subdir": "noarch"}, "packages": packages}))
    return folder.as_uri()


def conda_file(channel, version):
    Path("e.yaml").write_text(f"name: e\nchannels: [{channel}, nodefaults]\ndependencies: [hello={version}]\n")
    return {"micromamba": "e.yaml"}


def counting(program, name):
    """Put the real tool behind a script that notes each call, and return the reader of those notes."""
    calls = Path(f"{name}.calls").absolute()
    calls.touch()
    program(name, f'echo "$1" >> {calls}; exec {shutil.which(name)} "$@"')
    return lambda: calls.read_text().split()


def test_a_conda_file_is_built_once_and_again_when_it_changes(channel, program):
    calls = counting(program, "micromamba")
    spec = conda_file(channel, 1)
    before = wrapped(spec, "hello")
    code = f"from tests.environments.shell import build; build({spec})"
    variables = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    drivers = [subprocess.Popen([sys.executable, "-c", code], env=variables) for _ in range(2)]
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(build, [spec, spec]))
    assert [driver.wait() for driver in drivers] == [0, 0]
    assert calls() == ["env"]
    assert wrapped(spec, "hello") == before
    assert run_in(spec, "hello").stdout == "hello 1\n"

    build(conda_file(channel, 2))
    assert run_in(spec, "hello").stdout == "hello 2\n"
    assert subprocess.check_output(["bash", "-c", before], text=True) == "hello 1\n", "queued jobs keep theirs"
    assert os.stat(".gridflow").st_mode & 0o077 == 0


@pytest.mark.parametrize("kind", ["conda", "mamba1", "mamba2"])
def test_each_manager_builds_a_file_and_a_list(channel, make, kind, monkeypatch):
    make(kind)
    # Or they would write into the testbed.
    monkeypatch.setenv("CONDA_PKGS_DIRS", os.path.abspath("packages"))
    monkeypatch.setenv("CONDA_DEFAULT_CHANNELS", channel)
    monkeypatch.setenv("CONDA_NUMBER_CHANNEL_NOTICES", "0")
    monkeypatch.setenv("CONDA_CHANNELS", channel)
    Path("e.yaml").write_text(f"channels: [{channel}]\ndependencies: [hello=1]\n")
    Path("e.txt").write_text(f"@EXPLICIT\n{channel}/noarch/hello-2-0.tar.bz2\n")
    for file, version in (("e.yaml", 1), ("e.txt", 2)):
        build(spec := {MANAGERS[kind][0]: file})
        assert run_in(spec, "hello").stdout == f"hello {version}\n"


def test_an_explicit_package_list_is_built_in_the_named_cache(channel, tmp_path):
    Path("e.txt").write_text(f"@EXPLICIT\n{channel}/noarch/hello-2-0.tar.bz2\n")
    build({"micromamba": "e.txt"}, environment_cache="shared/cache")
    done = run_in(
        {"micromamba": "e.txt"}, "hello; echo $CONDA_PREFIX", settings=Settings(environment_cache="shared/cache")
    )
    assert done.stdout.startswith(f"hello 2\n{tmp_path}/shared/cache/e-")


def test_a_failed_build_gives_the_tools_words_and_leaves_nothing_trusted(channel):
    spec = conda_file(channel, 3)
    for _ in range(2):
        with pytest.raises(ConfigError, match=r"(?s)could not build the environment .*e\.yaml.*hello"):
            build(spec)
    assert run_in(spec, "true").returncode != 0


def test_a_build_that_was_cut_short_starts_afresh(channel):
    spec = conda_file(channel, 1)
    build(spec)
    (mark,) = Path(".gridflow/environments").glob("*/.gridflow-built")
    mark.rename(mark.with_name("debris"))
    build(spec)
    assert mark.exists()
    assert not mark.with_name("debris").exists()


@pytest.mark.parametrize(
    "spec", [{"conda": "e.yaml"}, {"pixi": "pixi.toml"}, {"venv": "r.txt"}, {"apptainer": "x.sif"}], ids=str
)
def test_a_missing_file_cannot_be_built(spec):
    with pytest.raises(ConfigError, match="does not exist"):
        build(spec)


@pytest.mark.parametrize(("spec", "tool"), [({"conda": "e.yaml"}, "micromamba"), ({"pixi": "pixi.toml"}, "pixi")])
def test_a_missing_tool_is_named(spec, tool, monkeypatch):
    Path(*spec.values()).touch()
    monkeypatch.setenv("PATH", "/nowhere")
    for name in ("CONDA_EXE", "MAMBA_EXE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ConfigError, match=f"needs .*{tool}"):
        build(spec)


def test_a_pixi_manifest_is_installed_once_and_again_when_it_changes(channel, use_testbed, program):
    use_testbed("tools")
    calls = counting(program, "pixi")
    subdir = "linux-64" if platform.machine() == "x86_64" else "linux-aarch64"
    for version in (1, 2):
        Path("pixi.toml").write_text(
            f'[workspace]\nname = "t"\nchannels = ["{channel}"]\nplatforms = ["{subdir}"]\n'
            f'[dependencies]\nhello = "=={version}"\n'
        )
        build({"pixi": "pixi.toml"})
        build({"pixi": "."})
        assert run_in({"pixi": "pixi.toml"}, "hello").stdout == f"hello {version}\n"
    assert calls().count("install") == 2


def test_a_requirements_file_becomes_a_venv():
    with zipfile.ZipFile("greeting-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "print('hello')")
        wheel.writestr("greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        wheel.writestr("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.dist-info/RECORD", "")
    Path("requirements.txt").write_text("--no-index\n./greeting-1-py3-none-any.whl\n")
    build({"venv": "requirements.txt"})
    assert run_in({"venv": "requirements.txt"}, "python -m greeting").stdout == "hello\n"


@pytest.fixture
def registry(use_testbed, monkeypatch):
    """A container registry on loopback, with one image that holds busybox's shell."""
    use_testbed("tools")
    monkeypatch.setenv("APPTAINER_NO_HTTPS", "true")
    blobs = {}

    def describe(kind, content):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        blobs[digest] = content
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(content)}

    layer = archive({"bin/sh": Path(shutil.which("busybox")).read_bytes(), "origin": b"the registry\n"}, "w")
    config = {"os": "linux", "architecture": "amd64" if platform.machine() == "x86_64" else "arm64", "config": {}}
    config["rootfs"] = {"type": "layers", "diff_ids": [describe("layer.v1.tar", layer)["digest"]]}
    manifest = {"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json"}
    manifest["config"] = describe("config.v1+json", json.dumps(config).encode())
    manifest["layers"] = [describe("layer.v1.tar+gzip", gzip.compress(layer, 1))]
    blobs["1"] = blobs[describe("manifest.v1+json", json.dumps(manifest).encode())["digest"]]

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content = b"{}" if self.path == "/v2/" else blobs.get(self.path.rpartition("/")[2])
            self.send_response(200 if content else 404)
            self.send_header("Content-Type", manifest["mediaType"])
            self.send_header("Content-Length", str(len(content or b"")))
            self.send_header("Docker-Content-Digest", f"sha256:{hashlib.sha256(content or b'').hexdigest()}")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content or b"")

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_an_image_is_pulled_once_and_then_needs_no_registry(registry):
    repository = f"docker://127.0.0.1:{registry.server_port}/tools/shell"
    with pytest.raises(ConfigError, match="could not build the environment docker://"):
        build({"singularity": f"{repository}:absent"})
    spec = {"singularity": f"{repository}:1"}
    build(spec)
    registry.shutdown()
    registry.server_close()
    shutil.rmtree(Path.home() / ".apptainer")
    build(spec)
    done = run_in(spec, 'read -r line < /origin; echo "$line"')
    assert done.stdout == "the registry\n", done.stderr


def test_a_host_without_apptainer_leaves_the_pull_to_the_jobs(monkeypatch, caplog):
    monkeypatch.setenv("PATH", "/nowhere")
    build({"singularity": "docker://left/to:jobs"})
    assert "each job will pull docker://left/to:jobs" in caplog.text
