"""What goes wrong at a site, from `gridflow.run` down to the stand-in commands."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gridflow
from gridflow.schedulers import load
from tests import standins
from tests.testbed import until

everywhere = pytest.mark.parametrize("site", ["torque", "pbspro", "lsf"], indirect=True)
WAIT_FOR_GO = "echo run >> runs; until [ -e go ]; do sleep 0.1; done"
HOG = f"{sys.executable} -c 'import time; held = b\"x\" * (200 << 20); time.sleep(300)'"


@pytest.fixture(autouse=True)
def impatient(isolated, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_ACCOUNTING_INTERVAL", "0.2")
    monkeypatch.setenv("GRIDFLOW_CLUSTER_ACCOUNTING_RETRIES", "3")
    monkeypatch.setenv("GRIDFLOW_CLUSTER_LATENCY_WAIT", "2")


def submissions(site):
    return standins.calls(load(site).submit_command)


def polls(site):
    return standins.calls("bjobs" if site == "lsf" else "qstat")


def runs():
    return Path("runs").read_text().count("run") if Path("runs").exists() else 0


def failures(statements, **options):
    with pytest.raises(gridflow.JobError) as raised:
        gridflow.run(statements, **options)
    return raised.value.results


def failure(job):
    (result,) = job.exception(timeout=120).results
    return result


def command(site, pbs, lsf, job):
    subprocess.run([lsf if site == "lsf" else pbs, job], check=True, capture_output=True)


@everywhere
def test_a_banner_does_not_change_the_id_and_the_name_stays_the_users(site):
    standins.configure(banner="Welcome. Hours left:\n4000\n")
    (result,) = gridflow.run("echo ${PBS_JOBID-}${LSB_JOBID-} ${PBS_JOBNAME-}${LSB_JOBNAME-}", job_name="align")
    assert result.stdout.split() == [result.job_id, "align"]


@everywhere
@pytest.mark.parametrize("count", [1, 2])
def test_a_job_whose_reply_was_lost_is_found_and_runs_once(site, count):
    standins.configure(lost_replies=1, slots=0)
    script = (
        f"import gridflow; gridflow.run(['echo run >> runs'] * {count}, job_options='{'-v A=1' * (site != 'lsf')}')"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as driver:
        until(lambda: any("-t" in poll or "stat" in " ".join(poll) for poll in polls(site)))
        standins.configure(slots=2)
    assert (driver.returncode, len(submissions(site)), runs()) == (0, 1, count)


@everywhere
def test_jobs_outlive_an_outage_and_return_during_one(site):
    job = gridflow.submit(WAIT_FOR_GO)
    until(runs)
    standins.configure(down=True)
    before = len(polls(site))
    until(lambda: len(polls(site)) >= before + 2)
    assert not job.done()
    Path("go").touch()
    assert (job.result(timeout=120).state, runs()) == ("completed", 1)


@everywhere
def test_a_submission_waits_out_an_outage(site):
    standins.configure(down=True)
    job = gridflow.submit("echo run >> runs", job_threads=2, job_memory="1G")
    until(lambda: submissions(site))
    standins.configure(down=False)
    assert (job.result(timeout=120).state, runs()) == ("completed", 1)


@everywhere
def test_a_full_queue_is_waited_for(site):
    standins.configure(max_queued=0)
    job = gridflow.submit("echo run >> runs")
    until(lambda: submissions(site))
    standins.configure(max_queued=1)
    assert (job.result(timeout=120).state, runs()) == ("completed", 1)


@everywhere
def test_an_array_that_is_larger_than_the_users_whole_allowance_gets_through(site):
    standins.configure(max_queued=3)
    assert [result.stdout for result in gridflow.run([f"echo {n}" for n in range(4)])] == [f"{n}\n" for n in range(4)]


@everywhere
@pytest.mark.parametrize("limits", [({"max_array_size": 2}, {}), ({}, {"cluster_max_array_size": 2})])
def test_arrays_are_split_and_one_left_over_is_a_plain_job(site, limits):
    standins.configure(**limits[0])
    results = gridflow.run([f"echo {n}" for n in range(5)], **limits[1])
    assert [result.stdout for result in results] == [f"{n}\n" for n in range(5)]
    assert len({result.job_id for result in results}) == 5
    assert {"[" in result.job_id for result in results} == {True, False}


@everywhere
def test_a_refusal_is_in_the_schedulers_words(site):
    with pytest.raises(gridflow.JobError, match=r"Unknown queue|No such queue"):
        gridflow.run("true", job_queue="nowhere")
    assert len(submissions(site)) == 1


@everywhere
def test_a_time_above_the_queues_limit_is_not_submitted(site):
    with pytest.raises(gridflow.ConfigError, match="the limit is 10m"):
        gridflow.run("true", job_queue="short", job_time="1h")
    assert submissions(site) == []


@pytest.mark.parametrize("site", ["lsf"], indirect=True)
def test_the_users_default_queues_are_the_ones_that_are_checked(site, monkeypatch):
    monkeypatch.setenv("LSB_DEFAULTQUEUE", "short")
    with pytest.raises(gridflow.ConfigError, match="the limit is 10m"):
        gridflow.run("true", job_time="1h")
    monkeypatch.setenv("LSB_DEFAULTQUEUE", "short batch")
    assert gridflow.run("true", job_time="1h")[0].state == "completed"


@everywhere
@pytest.mark.parametrize(
    "records",
    [{}, {"history": False}, {"history": False, "logs_readable": False}],
    ids=["history", "server's logs", "job's log"],
)
def test_limit_kills_are_named_from_whatever_record_there_is(site, records):
    standins.configure(minute=3, **records)
    trapping = "trap 'exit 0' TERM INT USR2; sleep 300 & wait"
    hog = gridflow.submit(HOG, job_memory="100M")
    assert [result.state for result in failures([trapping, "sleep 300"], job_time="3s")] == ["timeout"] * 2
    assert failure(hog).state == "out_of_memory"


@everywhere
def test_success_needs_no_record(site):
    standins.configure(history=False, logs_readable=False)
    assert [result.state for result in gridflow.run(["true", "sleep 2"])] == ["completed"] * 2


@everywhere
@pytest.mark.parametrize("records", [{}, {"history": False}, {"history": False, "logs_readable": False}])
def test_a_job_that_is_deleted_while_it_waits(site, records):
    standins.configure(slots=0, **records)
    job = gridflow.submit("true")
    command(site, "qdel", "bkill", until(lambda: job.id))
    assert failure(job).state == "cancelled"


@everywhere
def test_deleting_one_element_leaves_the_others(site):
    jobs = [gridflow.submit(f"trap 'exit 0' TERM INT; {WAIT_FOR_GO} # {n}", verbatim=True) for n in range(2)]
    until(lambda: runs() == 2 and all(job.id for job in jobs))
    command(site, "qdel", "bkill", jobs[0].id)
    assert failure(jobs[0]).state == "cancelled"
    Path("go").touch()
    assert jobs[1].result(timeout=120).state == "completed"


@everywhere
def test_a_job_that_is_killed_without_a_word(site):
    job = gridflow.submit("echo $$ > new; mv new pid; sleep 300")
    until(Path("pid").exists)
    os.killpg(os.getpgid(int(Path("pid").read_text())), signal.SIGKILL)
    result = failure(job)
    assert (result.state, result.exit_status) == ("failed", 137)


@everywhere
def test_a_requeued_job_is_waited_for(site):
    job = gridflow.submit(WAIT_FOR_GO)
    until(lambda: runs() and job.id)
    command(site, "qrerun", "brequeue", job.id)
    until(lambda: runs() == 2 or job.done())
    Path("go").touch()
    assert (job.result(timeout=120).state, len(submissions(site))) == ("completed", 1)


@pytest.mark.parametrize("site", ["pbspro"], indirect=True)
def test_a_job_that_can_never_run_fails_and_is_deleted(site):
    (result,) = failures("true", job_threads=100)
    assert "Can Never Run" in result.cause
    assert until(lambda: standins.calls("qdel")) == [[result.job_id]]


@everywhere
@pytest.mark.parametrize("name", ["a b'c\"$HOME", "x:y,%J^array_index^é"])
def test_folders_that_the_scheduler_would_split_or_expand(site, name, tmp_path, monkeypatch):
    (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / name)
    assert [result.stdout for result in gridflow.run(["pwd", "pwd -P"])] == [f"{tmp_path / name}\n"] * 2


@everywhere
def test_the_users_variables_reach_the_job_but_not_the_commands(site, monkeypatch):
    outer = {"LSB_JOBINDEX": "7"} if site == "lsf" else {"PBS_ARRAYID": "7", "PBS_ARRAY_INDEX": "7"}
    outer["LSB_JOBID" if site == "lsf" else "PBS_JOBID"] = "99"
    for name, value in {"LIST": "a,b\nc=d", "BSUB_QUIET": "1", **outer}.items():
        monkeypatch.setenv(name, value)
    (result,) = gridflow.run(f'echo "$LIST $BSUB_QUIET ${{{load(site).index_variable}:-0}}"')
    assert result.stdout == "a,b\nc=d 1 0\n"


@pytest.mark.parametrize("site", ["lsf"], indirect=True)
def test_memory_is_divided_where_lsf_reserves_it_for_each_task(site):
    standins.configure(reserve_per_task=True)
    gridflow.run("true", job_threads=4, job_total_memory="8G")
    assert {"rusage[mem=2048MB] span[hosts=1]", "8192MB"} <= set(submissions(site)[0])


@pytest.mark.parametrize("site", ["pbspro"], indirect=True)
def test_several_jobs_are_cancelled_without_crashing_the_server(site):
    standins.configure(slots=0)
    jobs = [gridflow.submit("true", job_threads=threads) for threads in (1, 2, 3, 4)]
    ids = until(lambda: all(job.id for job in jobs) and [job.id for job in jobs])
    cancel = [sys.executable, "-m", "gridflow", "cluster", "cancel", "--backend", site, *ids[:2], "99999"]
    subprocess.run(cancel, check=True)
    for job in jobs[2:]:
        job.cancel()
    until(lambda: not subprocess.run(["qstat"], check=True, capture_output=True).stdout)
    assert {len(arguments) for arguments in standins.calls("qdel")} == {1}


@pytest.mark.parametrize("site", ["pbspro"], indirect=True)
def test_a_list_that_must_not_be_rerun_goes_as_single_jobs(site):
    results = gridflow.run([f"echo run >> runs; echo {n}" for n in range(3)], job_options="-r n")
    assert ([result.stdout for result in results], runs()) == (["0\n", "1\n", "2\n"], 3)
    records = subprocess.run(["qstat", "-x", "-f"], check=True, capture_output=True, text=True).stdout
    assert records.count("Rerunable = False") == records.count("Job Id") == 3


@pytest.mark.parametrize("site", ["torque"], indirect=True)
def test_an_allocation_that_fails_under_torques_ulimit_is_out_of_memory(site):
    standins.configure(cgroups=False)
    (result,) = failures(HOG, job_memory="100M")
    assert (result.state, result.exit_status) == ("out_of_memory", 1)


@pytest.mark.parametrize(
    ("site", "extra"),
    [("torque", "-l ncpus=2"), ("pbspro", "-l ncpus=2"), ("lsf", "-R 'span[ptile=2] rusage[mem=90]' -J mine")],
    indirect=["site"],
)
def test_extra_options_that_would_clash_with_the_request_are_accepted(site, extra):
    standins.configure(notice="Maintenance on Friday\n")
    results = gridflow.run(["echo a", "echo b"], job_memory="1G", job_options=extra)
    assert [result.stdout for result in results] == ["a\n", "b\n"]


@pytest.mark.parametrize(("site", "history"), [("pbspro", True), ("pbspro", False), ("lsf", True)], indirect=["site"])
def test_jobs_that_run_in_another_cluster_are_waited_for(site, history):
    standins.configure(forwards=True, history=history, slots=0)
    jobs = [gridflow.submit(f"echo {n}") for n in range(2)]
    until(lambda: sum("-u" in poll or "-a" in poll for poll in polls(site)) >= 2)
    standins.configure(slots=2)
    results = [job.result(timeout=120) for job in jobs]
    assert [(result.stdout, result.job_id[:2]) for result in results] == [("0\n", "10"), ("1\n", "10")]
