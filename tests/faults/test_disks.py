"""Shared disks that are slow, full or read-only, and what gridflow leaves on them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gridflow
from tests.faults.cluster import PATIENCE, everywhere, failure, is_queued, on_clusters, on_commands
from tests.programs import on
from tests.testbed import until

# The node works in ./node and the driver does not, so under this path each has its own view, as two NFS clients do.
VIEW = "/proc/self/cwd"


@pytest.fixture
def node(isolated):
    Path("node").mkdir()
    return {"work_dir": "node", "cluster_accounting_retries": 1, "cluster_accounting_interval": 0}


def submit_with_a_stale_record(site, submit, **options):
    """Run a job to its end, while the driver still sees its record as it was at the start."""
    statement = f"""record=$(echo .gridflow/*/*/work/*/0); cp $record record; cp record ..;
                    ln -sf {VIEW}/record $record; echo done"""
    job = submit(statement, **options)
    until(lambda: job.done() or (job.id and Path("record").exists() and not is_queued(site, job.id)))
    return job


@on_clusters
def test_a_record_that_appears_late(site, node, submit):
    job = submit_with_a_stale_record(site, submit, cluster_latency_wait="10m", **node)
    with pytest.raises(TimeoutError):
        job.result(4)
    shutil.copy("node/record", "record")
    assert job.result(PATIENCE).stdout == "done\n"


@on_commands
def test_a_record_that_never_appears_is_no_success(site, node, submit):
    assert failure(submit_with_a_stale_record(site, submit, **node))[1].state == "lost"


@on_clusters
def test_an_outfile_that_appears_late(site, node, submit):
    job = submit("echo made > %(outfile)s", outfile=f"{VIEW}/out", cluster_latency_wait="10m", **node)
    until(lambda: job.id and Path("node/out").exists() and not is_queued(site, job.id))
    assert not job.done()
    shutil.copy("node/out", "out")
    assert job.result(PATIENCE).state == "completed"


ON_A_SMALL_DISK = """
import contextlib, os, subprocess, sys, threading
import gridflow

(earlier,) = gridflow.run("echo earlier", to_cluster=False)
# The driver's cleaning up would make room again.
[thread.join() for thread in threading.enumerate() if not thread.daemon and thread is not threading.main_thread()]
if sys.argv[1] == "full":
    with contextlib.suppress(OSError), open("filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
else:
    subprocess.run("mount --bind .gridflow .gridflow && mount -o remount,bind,ro .gridflow", shell=True, check=True)
try:
    gridflow.run("touch ../ran")
except OSError as error:
    print(error)
print(earlier.stdout, flush=True)
subprocess.run([sys.executable, "-m", "gridflow", "logs", earlier.job_id], check=True)
subprocess.run("rm filler" if sys.argv[1] == "full" else "umount -l .gridflow", shell=True, check=True)
print(gridflow.run("echo later", to_cluster=False)[0].stdout)
"""


@on("local", "slurm", "sge-drmaa")
@pytest.mark.parametrize(("fault", "words"), [("full", "No space left"), ("read-only", "Read-only file system")])
def test_a_state_folder_that_cannot_be_written(site, fault, words):
    Path("small").mkdir()
    Path("script.py").write_text(ON_A_SMALL_DISK)
    in_own_mounts = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    mount = "mount -t tmpfs -o size=1m none small"
    if subprocess.run([*in_own_mounts, mount], capture_output=True).returncode:
        pytest.skip("no tmpfs can be mounted here")
    script = f"{mount} && cd small && exec {sys.executable} ../script.py {fault}"
    output = subprocess.run([*in_own_mounts, script], check=True, stdout=subprocess.PIPE, text=True).stdout
    assert words in output
    assert ".gridflow" in output
    assert (output.split().count("earlier"), output.split()[-1]) == (2, "later")
    assert not Path("ran").exists()


@everywhere
def test_a_state_folder_that_cannot_be_made(site):
    Path("file").touch()
    with pytest.raises(OSError, match="file/state"):
        gridflow.run("touch ran", cluster_state_dir="file/state")
    assert not Path("ran").exists()


@everywhere
@pytest.mark.parametrize("spelling", ["{}", "$NODE_SCRATCH"], ids=["path", "variable"])
def test_only_the_jobs_own_temporary_folder_is_removed(site, tmp_path, monkeypatch, spelling):
    scratch = tmp_path / "node scratch"
    (scratch / "others").mkdir(parents=True)
    (scratch / "others/data").touch()
    monkeypatch.setenv("NODE_SCRATCH", str(scratch))
    litter = 'ln -s ../others "$TMPDIR/link"; echo "$TMPDIR"'
    statements = [litter, f"{litter}; false", f'{litter}; export TMPDIR="$NODE_SCRATCH"']
    results = gridflow.run(statements, cluster_tmpdir=spelling.format(scratch), ignore_errors=True)
    assert {Path(result.stdout.strip()).parent for result in results} == {scratch}
    assert sorted(scratch.rglob("*")) == [scratch / "others", scratch / "others/data"]
