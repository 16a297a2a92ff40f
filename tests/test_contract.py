"""What every executor promises, on every site."""

import os
import sys
from concurrent.futures import CancelledError, wait
from pathlib import Path

import pytest

import gridflow
from gridflow.call import launch
from tests import standins
from tests.conftest import SITES
from tests.testbed import until

pytestmark = pytest.mark.parametrize("site", SITES, indirect=True)


def test_success_has_output_and_figures(site):
    hog = f"{sys.executable} -S -c 'x = b\"x\" * (300 << 20); sum(range(3_000_000))'"
    (result,) = gridflow.run(f"{hog}; sleep 0.3; echo out; echo err >&2")

    assert (result.state, result.exit_status, result.executor) == ("completed", 0, site.executor)
    assert (result.stdout, result.stderr) == ("out\n", "err\n")
    assert result.job_id and result.hostname
    assert [(attempt.job_id, attempt.state) for attempt in result.attempts] == [(result.job_id, "completed")]
    assert result.start_time <= result.end_time and result.submission_time
    if site != "kubernetes":
        assert result.wall_t >= 0.3 and result.cpu_t > 0
        assert 300 << 20 < result.max_rss < 400 << 20


@pytest.mark.parametrize("pack", [None, 2])
def test_peak_memory_is_that_of_the_processes_together(site, pack):
    hog = f"{sys.executable} -S -c 'import time; x = b\"x\" * (100 << 20); time.sleep(3)'"
    (result,) = gridflow.run(" | ".join([hog] * 3), job_pack=pack)

    assert 300 << 20 < result.max_rss < 380 << 20


def test_failure_reports_status_statement_and_stderr(site):
    with pytest.raises(gridflow.JobError) as caught:
        gridflow.run("echo no such $(echo genome) >&2; exit 3")

    (result,) = caught.value.results
    assert (result.state, result.exit_status) == ("failed", 3)
    for part in (
        f"Job {result.job_id} failed",
        "exit status 3",
        "no such genome",
        "$(echo genome)",
        result.stderr_path,
    ):
        assert part in str(caught.value)


def test_bash_is_strict(site):
    statements = ["false | cat", "false; true", "echo $never_set", "if then", "exit 99", "exit 100", "true | cat"]
    results = gridflow.run(statements, ignore_errors=True)

    assert [result.exit_status for result in results] == [1, 1, 1, 2, 99, 100, 0]
    assert [result.state for result in results] == ["failed"] * 6 + ["completed"]
    assert gridflow.run("false | cat", ignore_pipe_errors=True)[0].state == "completed"


def test_a_list_keeps_its_order_and_runs_to_its_end(site):
    with pytest.raises(gridflow.JobError, match="2 of 4 statements failed") as caught:
        gridflow.run(["sleep 1; echo 0", "echo 1; exit 4", "echo 2", "echo 3; exit 5"])

    results = caught.value.results
    assert [(result.stdout, result.exit_status) for result in results] == [
        ("0\n", 0),
        ("1\n", 4),
        ("2\n", 0),
        ("3\n", 5),
    ]
    assert len({result.job_id for result in results}) == 4


def test_resources_reach_the_job(site):
    statement = "echo $OMP_NUM_THREADS $MKL_NUM_THREADS $OPENBLAS_NUM_THREADS"
    (result,) = gridflow.run(statement, job_threads=2, job_memory="300M", job_time="5m")

    assert (result.stdout, result.executor) == ("2 2 2\n", site.executor)
    asked = result.attempts[0].resources
    assert (asked.threads, asked.memory, asked.walltime) == (2, 600, 300)


def test_directory_variables_and_private_tmpdir(site, tmp_path, monkeypatch):
    monkeypatch.setenv("SAMPLE_NOTE", "a,b 'c'\n$d")
    statement = 'printf %%s "$SAMPLE_NOTE" > note; touch "$TMPDIR/scratch"; stat -c %%a "$TMPDIR"; echo "$TMPDIR"'
    first, second = gridflow.run([statement, statement], cluster_kubernetes_variables="SAMPLE_NOTE")

    mode, folder = first.stdout.splitlines()
    assert (tmp_path / "note").read_text() == "a,b 'c'\n$d"
    assert mode == "700" and folder != second.stdout.splitlines()[1]
    assert not os.path.exists(folder)


def test_cancel_stops_a_running_job(site):
    job = gridflow.submit("sleep 300 & echo $! > pid.draft; mv pid.draft pid; wait")
    until(Path("pid").exists)
    until(lambda: job.state == "running")

    assert job.id and job.cancel()
    assert job.state == "cancelled" and wait([job], 0).done == {job}
    with pytest.raises(CancelledError):
        job.result()
    assert launch.outcome(job).state == "cancelled"
    until(lambda: not is_running(int(Path("pid").read_text())))


def test_time_limit(site):
    # Slurm and LSF count in minutes, and round this up to one.
    if site == "lsf":
        standins.configure(minute=2)
    with pytest.raises(gridflow.JobError, match="TIMEOUT") as caught:
        gridflow.run("trap 'exit 0' TERM USR2; sleep 300 & wait", job_time="2s", cluster_accounting_interval="1s")

    assert caught.value.results[0].state == "timeout"


@pytest.mark.parametrize("folder", ["a b 'c' \"d\" é", "100%j $HOME,x:y\\z;*", "line\n#SBATCH -p none\n#$ -q none"])
def test_odd_paths_and_names(site, tmp_path, monkeypatch, folder):
    (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / folder)

    results = gridflow.run(["echo 0 > first", "echo 1 | tee second"], job_name="1 a/b:$x")

    assert (Path("first").read_text(), Path("second").read_text(), results[1].stdout) == ("0\n", "1\n", "1\n")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
