"""Every test runs in an empty folder with an empty home, and reaches only the schedulers that it asks for."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from gridflow import config
from gridflow.backends import selection
from gridflow.config import sources
from tests import plugin, testbed, tiers
from tests.backends.helpers import Commands
from tests.programs import Program, go

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A background job ignores Ctrl-C, and nohup a hang-up; the programs that tests start and signal would inherit that.
for _number, _usual in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, signal.SIG_DFL)):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, _usual)

_OUTSIDE = (
    "GRIDFLOW_",
    "OXO_FLOW_",
    "SLURM_",
    "SBATCH_",
    "SGE_",
    "PBS_",
    "LSF_",
    "LSB_",
    "CONDOR_",
    "_CONDOR_",
    "DRMAA_",
    "KUBE",
    "XDG_CONFIG",
)

_SLURM_DRMAA = os.environ.get("SLURM_DRMAA_LIBRARY")

SITES = {
    "local": ("local", "never", "LocalExecutor"),
    "slurm": ("slurm", "never", "SlurmExecutor"),
    "slurm24": ("slurm", "never", "SlurmExecutor"),
    "sge": ("sge", "never", "SGEExecutor"),
    "sge-drmaa": ("sge", "require", "GridExecutor"),
    "slurm-drmaa": ("slurm", "auto", "GridExecutor"),
    "torque": ("torque", "never", "TorqueExecutor"),
    "pbspro": ("pbspro", "never", "PBSProExecutor"),
    "lsf": ("lsf", "never", "LSFExecutor"),
    "htcondor": ("htcondor", "never", "HTCondorExecutor"),
    "kubernetes": ("kubernetes", "never", "KubernetesExecutor"),
    "plugin": ("tiny", "auto", "TinyExecutor"),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    tiers.assign(items)


class Site(str):
    """The name of a way to run jobs, with its `scheduler` and the `executor` that its results name."""


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    for name in [name for name in os.environ if name.startswith(_OUTSIDE)]:
        monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    # An empty file, since Slurm's clients look for a controller in the DNS when theirs is missing.
    (home / "no-cluster").touch()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    for name in ("SLURM_CONF", "SGE_ROOT", "CONDOR_CONFIG", "KUBECONFIG"):
        monkeypatch.setenv(name, str(home / "no-cluster"))
    monkeypatch.setenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER", "local")
    monkeypatch.chdir(tmp_path)
    config.reset()
    selection.reset()
    yield
    selection.close_session()
    selection.reset()


@pytest.fixture
def use_testbed(request, monkeypatch):
    """`use_testbed("tools")` sets the variables for that part of the testbed, or skips the test."""
    with contextlib.ExitStack() as turns:

        @functools.cache
        def use(part):
            for name, value in testbed.variables(part).items():
                monkeypatch.setenv(name, value)
            turns.enter_context(testbed.turn(part, is_alone=bool(request.node.get_closest_marker("alone"))))

        yield use


@pytest.fixture(scope="session")
def installed_plugin(tmp_path_factory):
    return plugin.install(plugin.TINY, tmp_path_factory.mktemp("plugin"))


@pytest.fixture
def site(request, monkeypatch, use_testbed):
    """Jobs go where `@pytest.mark.parametrize("site", [...], indirect=True)` says, from subprocesses too."""
    site = Site(request.param)
    site.scheduler, drmaa, site.executor = SITES[site]
    monkeypatch.setenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER", site.scheduler)
    monkeypatch.setenv("GRIDFLOW_CLUSTER_DRMAA", drmaa)
    monkeypatch.setenv("GRIDFLOW_CLUSTER_FALLBACK", "error")
    monkeypatch.setenv("GRIDFLOW_CLUSTER_POLL_INTERVAL", "1s")
    # A test's allocations would otherwise keep the next test waiting.
    monkeypatch.setenv("GRIDFLOW_CLUSTER_PACK_LINGER", "0.5s")
    if site == "slurm-drmaa":
        monkeypatch.setenv("DRMAA_LIBRARY_PATH", _SLURM_DRMAA or pytest.skip("no library"))
    if site == "plugin":
        plugin.activate(request.getfixturevalue("installed_plugin"), monkeypatch)
        monkeypatch.setenv("TINY_QUEUE", str(request.getfixturevalue("tmp_path_factory").mktemp("queue")))
        yield site
        return
    if site.scheduler in ("slurm", "sge", "htcondor", "local"):
        if site != "local":
            use_testbed(site.removesuffix("-drmaa"))
        yield site
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if site == "kubernetes":
            from tests import kubenode

            use_testbed("k8s")
            service = kubenode.running(Path(folder))
        else:
            from tests import standins

            service = standins.running(str(site), Path(folder))
        with service as variables:
            for name, value in variables.items():
                monkeypatch.setenv(name, value)
            yield site


@pytest.fixture
def cli():
    """Runs the real command, and checks its exit status and that it shows no traceback."""

    def run(*arguments, status=0, stdin=b""):
        done = subprocess.run([sys.executable, "-m", "gridflow", *arguments], input=stdin, capture_output=True)
        done.stdout, done.stderr = (text.decode(errors="surrogateescape") for text in (done.stdout, done.stderr))
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def fresh_config(isolated, monkeypatch, tmp_path):
    """No variable chooses the scheduler, and the site's files are under ./etc."""
    monkeypatch.delenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER")
    monkeypatch.setattr(sources, "SITE_PLACES", tuple(f"{tmp_path}{place}" for place in sources.SITE_PLACES))
    config.reset()
    yield
    config.reset()


@pytest.fixture
def write():
    def write(name, text):
        path = Path(name).expanduser().absolute()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def roomy_and_quick(isolated, monkeypatch):
    settings = {"MAX_THREADS": "8", "POLL_INTERVAL": "0.5s", "ACCOUNTING_INTERVAL": "1s", "RETRY_DELAY": "0"}
    for key, value in settings.items():
        monkeypatch.setenv(f"GRIDFLOW_CLUSTER_{key}", value)
    yield
    go()


@pytest.fixture
def program():
    programs = []

    def start(code, **variables):
        programs.append(Program(code, **variables))
        return programs[-1]

    yield start
    for one in programs:
        one.process.kill()
        one.process.wait()


@pytest.fixture
def commands(tmp_path_factory, monkeypatch):
    return Commands(tmp_path_factory.mktemp("commands"), monkeypatch)
