"""Environments through the public interface, on this machine and inside Slurm jobs."""

from pathlib import Path

import psutil
import pytest

import gridflow
from tests.testbed import until

pytestmark = pytest.mark.parametrize("site", ["local", "slurm"], indirect=True)
some = pytest.mark.parametrize("real", ["mamba1", "lmod", "apptainer", "docker"], indirect=True)


@some
def test_output_status_and_strict_mode(site, real):
    statements = [
        'echo "$INSIDE" $OMP_NUM_THREADS %(word)q > "$TMPDIR/x"; cat "$TMPDIR/x"',
        "(exit 42) | true; echo after",
    ]
    with pytest.raises(gridflow.JobError) as caught:
        gridflow.run(statements, job_environment=real, job_time="5m", word="it's $5")
    good, bad = caught.value.results
    assert (good.executor, good.state, good.stdout) == (site.executor, "completed", "yes 1 it's $5\n")
    assert (bad.state, bad.exit_status, bad.stdout) == ("failed", 42, "")


@some
def test_a_cancelled_job_leaves_nothing_running(site, real, tmp_path):
    def survivors():
        return [process for process in psutil.process_iter(["cmdline"]) if "271.828" in (process.info["cmdline"] or ())]

    job = gridflow.submit("sleep 271.828", job_environment=real, job_time="6m")
    ours = until(lambda: [process for process in survivors() if process.cwd() == str(tmp_path)])
    job.cancel()
    until(lambda: not set(ours) & set(survivors()))


def test_the_real_error_of_a_long_statement_is_in_view(site, make):
    statement = "".join(f": step {number}\n" for number in range(40)) + "ls /the/real/cause"
    with pytest.raises(gridflow.JobError, match="cannot access"):
        gridflow.run(statement, job_environment=make("conda"), verbatim=True)


def test_a_failed_activation_fails_the_job(site, use_testbed):
    use_testbed("tools")
    with pytest.raises(gridflow.JobError, match="could not load the modules absent"):
        gridflow.run("touch ran", job_environment={"modules": ["absent"]})
    assert not Path("ran").exists()


def test_job_condaenv(site, tmp_path):
    Path("env/bin").mkdir(parents=True)
    Path("env/bin/greet").symlink_to("/bin/echo")
    assert gridflow.run("greet hello", job_condaenv=str(tmp_path / "env"))[0].stdout == "hello\n"
