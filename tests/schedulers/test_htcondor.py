"""What is peculiar to HTCondor, on the real pool."""

import json
import os
import sys
from pathlib import Path

import pytest

import gridflow
from gridflow.errors import ImpossibleRequest
from tests.backends.helpers import output
from tests.programs import await_ids, await_starts, gated, go, on, quick, records, started, still_running
from tests.testbed import until

pytestmark = [on("htcondor"), pytest.mark.usefixtures("site", "roomy_and_quick")]


def ad(job):
    return json.loads(output("condor_q", "-json", job) or "[{}]")[0]


def failure(job):
    (result,) = job.exception(timeout=120).results
    return result


def test_the_request_reaches_the_pool_and_text_stays_text(monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_PRIORITY", "-5")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")
    job = gridflow.submit(
        f"{gated('a')}; echo $CUDA_VISIBLE_DEVICES $OMP_THREAD_LIMIT",
        job_name="align",
        job_threads=3,
        job_total_memory="700M",
        job_gpus=2,
        job_gpu_model="a100",
        job_account="lab01",
        job_options=r"""request_disk=2M '+Note="$(Cluster) $ENV(PATH)"' 'description=a\' rank=7""",
    )
    await_starts(1)
    asked = ad(until(lambda: job.id))
    # A GPU that is in use still counts.
    second = gridflow.submit("true", job_gpus=2, job_gpu_model="a100")
    go()

    expected = {"JobBatchName": "align", "RequestCpus": 3, "RequestMemory": 700, "RequestDisk": 2048, "Rank": 7}
    expected |= {"AcctGroup": "lab01", "JobPrio": -5, "Note": "$(Cluster) $ENV(PATH)", "JobDescription": "a\\"}
    assert {name: asked[name] for name in expected} == expected
    assert job.result().stdout == "a\nGPU-aaaa0000,GPU-bbbb1111 3\n"
    assert second.result().state == "completed"


def test_a_folder_that_looks_like_macros(monkeypatch):
    os.mkdir(folder := "$(Cluster) $$(OpSys) \\")
    monkeypatch.chdir(folder)
    assert gridflow.run("pwd")[0].stdout == f"{os.getcwd()}\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"job_threads": 999}, "999 threads where a node has"),
        ({"job_gpus": 1, "job_gpu_model": "a10"}, "DeviceName"),
        ({"job_gpus": 1, "job_options": "gpus_minimum_memory=80G"}, "GlobalMemoryMb"),
        ({"job_options": "requirements=HasTape"}, "HasTape"),
        ({"job_options": "request_disk=900T"}, "requestdisk"),
        ({"job_options": """'+FileSystemDomain="far"'"""}, 'filesystemdomain = "far"'),
    ],
)
def test_a_job_that_no_machine_could_run_is_not_submitted(options, words, commands):
    commands.add("condor_submit", 'real "$@"')
    with pytest.raises(ImpossibleRequest, match=words):
        gridflow.run("true", **options)
    assert all("-dry-run" in call for call in commands.calls("condor_submit"))


def test_the_pools_own_commands_for_gpus_pass_the_check():
    options = "gpus_minimum_memory=1G gpus_minimum_capability=7.0 gpus_maximum_capability=9.0"
    assert gridflow.run("true", job_gpus=1, job_options=options)[0].state == "completed"


def test_getenv_chooses_the_variables(monkeypatch):
    for name in ("LEFT", "RIGHT"):
        monkeypatch.setenv(name, name[0])
    jobs = [gridflow.submit("echo ${LEFT-}${RIGHT-}", job_options=f"getenv={x}") for x in ("false", "LEFT", "True")]
    assert [job.result(120).stdout for job in jobs] == ["\n", "L\n", "LR\n"]


def test_a_duration_in_the_options_is_that_of_each_packed_statement():
    statement = "grep -E '^(AllowedJobDuration|GridflowTimeLimit) ' $_CONDOR_JOB_AD"
    results = gridflow.run([statement] * 2, job_pack=2, job_options="allowed_job_duration=100 request_disk=1M")
    assert {result.stdout for result in results} == {"GridflowTimeLimit = 320\n"}


def test_requirements_are_checked_against_idle_machines_and_the_jobs_own_attributes():
    wanted = """+Least=2 'requirements=OpSys == "LINUX" && TARGET.Memory == TotalMemory && Cpus >= MY.Least'"""
    running = gridflow.submit(gated("a"))
    await_starts(1)
    waiting = gridflow.submit("true", job_options=f"{wanted} hold=true")
    assert until(lambda: waiting.id) and waiting.cancel() and running.cancel()


def test_a_job_that_is_held_for_memory_is_removed_and_retried_with_more():
    hog = f"{sys.executable} -S -c 'import time; x = b\"x\" * (160 << 20); time.sleep(300)'"
    statement = f"[ -e ran ] || {{ touch ran; {hog}; }}"
    (result,) = gridflow.run(statement, job_memory="128M", job_retries=1)

    first, second = result.attempts
    assert (first.state, second.state, second.resources.memory) == ("out_of_memory", "completed", 256)
    assert "memory usage exceeded" in first.cause
    assert ad(first.job_id).get("JobStatus") != 5


def test_a_job_that_is_held_for_good_fails_with_the_reason_and_is_removed():
    job = gridflow.submit("true", job_options="""periodic_hold=true 'periodic_hold_reason="no licence"'""")
    result = failure(job)
    assert result.state == "failed" and "no licence" in result.attempts[0].cause
    until(lambda: not ad(result.job_id))


def test_eviction_and_a_hold_by_hand_only_delay_a_job(caplog):
    caplog.set_level("INFO", "gridflow")
    job = gridflow.submit(gated("a"))
    await_starts(1)
    output("condor_vacate_job", until(lambda: job.id))
    await_starts(2)
    output("condor_hold", "-reason", "too much memory", job.id)
    until(lambda: not still_running() and "held: too much memory" in caplog.text)
    assert not job.done()
    output("condor_release", job.id)
    await_starts(3)
    go()
    assert [attempt.state for attempt in job.result().attempts] == ["completed"]


def test_a_removal_from_outside_and_the_cluster_commands(program, cli):
    driver = program(f"show(gridflow.run({[gated('a'), gated('b'), quick('c')]!r}, ignore_errors=True))")
    await_starts(3)
    await_ids(3)
    cluster = records()[0].array_id
    output("condor_rm", f"{cluster}.0")
    cli("cluster", "cancel", f"{cluster}.1")
    expected = {f"{cluster}.0": "cancelled", f"{cluster}.1": "cancelled", f"{cluster}.2": "completed"}
    assert {job: state for job, state, _ in driver.finish()} == expected

    def states():
        return {
            job["id"]: job["state"] for job in json.loads(cli("cluster", "status", "--json", cluster).stdout)["jobs"]
        }

    until(lambda: states() == expected)
    assert "exit_status: 0" in cli("cluster", "logs", f"{cluster}.2").stdout


@pytest.mark.parametrize("names", [["a"], ["a", "b"]])
def test_a_lost_reply_and_an_outage(commands, program, names):
    commands.add(
        "condor_submit",
        """[[ $* = *-dry-run* ]] && { real "$@"; exit; }
        real "$@" > id; echo 'ERROR: Failed to commit job submission into the queue.' >&2; exit 1""",
    )
    commands.add("condor_q", f'[ -e {os.getcwd()}/down ] && export _CONDOR_SCHEDD_HOST=absent@testbed; real "$@"')
    # On hold, they can be found only by their token.
    driver = program(f"show(gridflow.run({list(map(quick, names))!r}, job_options='hold=true'))")
    await_ids(len(names))
    Path("down").touch()
    driver.await_words("the scheduler does not answer")
    output("condor_release", Path("id").read_text().partition(".")[0])

    assert driver.outputs() == started() == names
    assert commands.calls("condor_submit").count("-terse -") == 1


def test_a_driver_on_another_access_point_adopts_the_jobs(commands, program):
    # The drivers' own variables must be equal, as they would be on two hosts.
    for name in ("condor_config_val", "condor_submit", "condor_q"):
        commands.add(name, f'[ -e {os.getcwd()}/moved ] || export _CONDOR_SCHEDD_HOST=second@testbed; real "$@"')
    code = f"show(gridflow.run({[gated('a'), gated('b')]!r}))"
    first = program(code)
    await_starts(2)
    await_ids(2)
    first.kill()
    Path("moved").touch()
    second = program(code)
    until(lambda: sum(call.startswith("-name second@testbed") for call in commands.calls("condor_q")) > 1)
    go()
    assert second.outputs() == started() == ["a", "b"]


def test_a_full_queue_takes_a_list_in_parts(program):
    names = list("abcde")
    driver = program(f"show(gridflow.run({list(map(quick, names))!r}))", _CONDOR_SCHEDD_HOST="second@testbed")
    assert driver.outputs() == started() == names


def test_a_statement_that_answers_its_kill_signal_with_status_0_has_not_completed():
    job = gridflow.submit(
        "trap 'exit 0' URG; while :; do sleep 0.2; done", job_time="3s", job_options="kill_sig=SIGURG"
    )

    assert failure(job).state == "timeout"
