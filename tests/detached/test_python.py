"""`detach` and `attach`. Each step notes its starts, so that one which is lost or doubled shows."""

import concurrent.futures
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

import gridflow
from gridflow.model.settings import Settings
from gridflow.store.folder import StateFolder
from gridflow.store.prune import prune
from tests.detached.helpers import carriers, has_gone, keys_of, kill_carrier, listed
from tests.programs import await_starts, command, folder, gated, go, on, quick, started, still_running
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

FAILS_ONCE = "echo flaky $$ >> starts; [ -e tried ] || { touch tried; exit 1; }"
CHAIN = f"""
    first = gridflow.submit("{gated("first")}", job_name="first")
    flaky = gridflow.submit("{FAILS_ONCE}", job_after=first, job_retries=1)
    last = gridflow.submit("{quick("last")} $COLOUR", job_after=flaky, job_name="last")
"""
ONCE_EACH = ["first", "flaky", "flaky", "last"]
UNTIL_RUNNING = """
    import time
    while not os.path.exists("starts"):
        time.sleep(0.05)
"""


@on("local", "slurm", "sge-drmaa", "slurm-drmaa", "htcondor", "kubernetes")
def test_a_chain_goes_on_with_its_retries_when_nobody_waits(site, program):
    code = CHAIN + UNTIL_RUNNING + "    print(last.detach())"
    (key,) = keys_of(program(code, COLOUR="red", GRIDFLOW_CLUSTER_KUBERNETES_VARIABLES="COLOUR"))
    (carrier,) = carriers()
    go()
    until(lambda: has_gone(carrier))
    assert started() == ONCE_EACH
    job = gridflow.attach(key)
    assert job.done() and job.result().stdout == "last red\n" and job.result().executor == site.executor
    assert not [name for name in os.listdir(folder().detached) if name.endswith(".work")]
    assert not os.listdir(folder().open)


@on("local", "slurm", "sge-drmaa")
@pytest.mark.parametrize("ends_unseen", [False, True])
def test_a_killed_carrier_shows_and_attach_takes_over(site, program, ends_unseen):
    (key,) = keys_of(program(CHAIN + "    print(last.detach())", COLOUR="red"))
    await_starts(1)
    kill_carrier()
    assert "`gridflow wait` takes over" in command("jobs").stdout
    assert {job["driver"] for job in listed()} == {"dead"}
    if ends_unseen:
        go()
        until(lambda: listed()[0]["state"] == "completed")
    job = gridflow.attach(key)
    if not ends_unseen:
        kill_carrier()
        go()
    assert job.result().stdout == "last red\n"
    assert started() == ONCE_EACH


def test_a_program_that_is_killed_after_detaching_leaves_a_carrier(program):
    killed = program(
        CHAIN + "    last.detach(); print('detached', file=__import__('sys').stderr); last.result()", COLOUR=""
    )
    killed.await_words("detached")
    killed.kill()
    go()
    until(lambda: [job["state"] for job in listed() if job["name"] == "last"] == ["completed"])
    assert started() == ONCE_EACH


def test_an_attached_job_tells_its_state_and_serves_by_id_and_name(program):
    keys_of(program(CHAIN + "    last.detach()", COLOUR=""))
    first, last = gridflow.attach("first"), gridflow.attach("last")
    await_starts(1)
    until(lambda: first.running() and first.id)
    assert Path(first.stdout_path).exists() and first.outcome is None
    assert last.state == "pending" and last.reason.startswith("waiting for gf-")
    by_id, mine = gridflow.attach(first.id), gridflow.submit(quick("mine"), job_after=last)
    assert by_id.detach() == first.detach()
    go()
    assert not concurrent.futures.wait([by_id, mine]).not_done
    assert by_id.result() == first.result() and started() == [*ONCE_EACH, "mine"]


def test_a_failure_is_raised_by_attach_and_cancels_the_rest(program):
    code = """
        broken = gridflow.submit("echo no genome >&2; exit 3")
        print(gridflow.submit("touch never", job_after=broken).detach(), broken.detach())
    """
    later, broken = map(gridflow.attach, keys_of(program(code)))
    with pytest.raises(gridflow.JobError, match="no genome"):
        broken.result()
    assert later.exception() and later.outcome.state == "cancelled" and broken.id in later.outcome.cause
    assert not Path("never").exists()


@on("local", "slurm")
@pytest.mark.parametrize("is_carried", [True, False])
def test_cancel_stops_an_attached_job_for_good(site, program, is_carried):
    (key,) = keys_of(program(CHAIN + "    print(last.detach())"))
    await_starts(1)
    carriers() if is_carried else kill_carrier()
    first = gridflow.attach("first")
    assert first.cancel() and first.outcome.state == "cancelled"
    until(lambda: not still_running())
    assert gridflow.attach(key).exception() and started() == ["first"]


def test_a_job_that_is_cancelled_as_its_program_dies_is_not_sent_again(program):
    killed = program(CHAIN + "    last.detach(); flaky.cancel(); os._exit(0)")
    keys_of(killed)
    go()
    assert gridflow.attach("last").exception() and gridflow.attach("first").result()
    assert started() == ["first"]


def test_the_program_still_waits_for_its_other_jobs_and_leaves_none_to_adopt(program):
    code = f"""
        gridflow.submit("{gated("detached", "later")}", job_name="detached").detach()
        gridflow.submit("{gated("own")}")
    """
    first = program(code)
    await_starts(2)
    assert first.process.poll() is None
    go()
    keys_of(first)
    kill_carrier()
    # The detached job has no driver now, and the same script must neither adopt nor cancel it.
    keys_of(program(code))
    await_starts(4)
    go("later")
    command("wait")
    assert started() == ["detached", "detached", "own", "own"]


def test_ctrl_c_spares_a_detached_job(program):
    code = f"""
        gridflow.submit("{gated("kept")}", job_name="kept").detach()
        gridflow.run("{gated("own")}")
    """
    interrupted = program(code)
    await_starts(2)
    interrupted.kill(signal.SIGINT)
    until(lambda: still_running() == ["kept"])
    go()
    assert gridflow.attach("kept").result().stdout == "kept\n" and started() == ["kept", "own"]


def test_a_thread_that_outlives_the_main_one_gets_its_detached_jobs_result(program):
    code = f"""
        import threading
        job = gridflow.submit("{gated("a")}")
        job.detach()
        threading.Thread(target=lambda: show([job.result()])).start()
    """
    waiting = program(code)
    await_starts(1)
    go()
    assert waiting.outputs() == ["a"]


def test_the_workers_of_a_pool_can_detach(program):
    code = f"""
        import concurrent.futures, multiprocessing
        def start(name):
            return gridflow.submit("echo %(name)s $$ >> starts; {gated("x").partition("; ")[2]}").detach()
        with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
            print(*pool.map(start, "abc"))
    """
    keys = keys_of(program(code))
    go()
    assert [gridflow.attach(key).result().state for key in keys] == ["completed"] * 3
    assert started() == ["a", "b", "c"]


def test_a_local_statement_that_is_killed_with_its_carrier_runs_again(program):
    (key,) = keys_of(program(f"""print(gridflow.submit("{gated("a")}").detach())"""))
    await_starts(1)
    kill_carrier()
    os.killpg(os.getpgid(int(Path("starts").read_text().split()[1])), signal.SIGKILL)
    until(lambda: not still_running())
    go()
    assert gridflow.attach(key).result().stdout == "a\n" and started() == ["a", "a"]


def test_a_job_that_has_ended_can_be_detached_and_one_that_was_not_can_be_read():
    kept, plain = gridflow.submit("echo kept"), gridflow.submit("exit 4", job_name="plain")
    result = kept.result()
    assert gridflow.attach(kept.detach()).result() == result
    assert plain.exception() and gridflow.attach("plain").outcome == plain.outcome
    running = gridflow.submit(gated("running"))
    with pytest.raises(gridflow.ConfigError, match="was not detached"):
        gridflow.attach(until(lambda: running.id and any(j["job_id"] == running.id for j in listed()) and running.id))


@pytest.mark.parametrize("key", ["gf-0123456789", "", "../x", "algin"])
def test_an_unknown_key_is_refused(key):
    gridflow.submit("true", job_name="align").detach()
    with pytest.raises(gridflow.ConfigError, match="did you mean 'align'" if key == "algin" else "no job of"):
        gridflow.attach(key)


def test_a_dry_run_cannot_be_detached():
    with pytest.raises(gridflow.ConfigError, match="dry run"):
        gridflow.submit("true", dryrun=True).detach()


def test_a_local_job_is_not_started_again_on_another_host(program, monkeypatch):
    (key,) = keys_of(program(f"""print(gridflow.submit("{gated("a")}").detach())"""))
    await_starts(1)
    kill_carrier()
    here = os.uname()
    monkeypatch.setattr(os, "uname", lambda: os.uname_result((here[0], "login2", *here[2:])))
    with pytest.raises(gridflow.ConfigError, match=f"runs on {here.nodename} itself"):
        gridflow.attach(key).result()
    assert started() == ["a"]


def test_pruning_keeps_what_a_stalled_chain_needs_however_old(program):
    (key,) = keys_of(program(CHAIN + "    print(last.detach())", COLOUR=""))
    await_starts(1)
    kill_carrier()
    go()
    until(lambda: not still_running())
    forgetful = StateFolder(".", Settings(keep_finished=0, reattach_expiry=0))
    for path in Path(forgetful.path).rglob("*"):
        os.utime(path, (long_ago := time.time() - 200 * 86400, long_ago), follow_symlinks=False)
    prune(forgetful)
    assert gridflow.attach(key).result() and started() == ONCE_EACH
    until(lambda: not os.listdir(forgetful.open) or prune(forgetful))
    prune(forgetful)
    assert not list(Path(forgetful.detached).glob("gf-*"))


def test_the_variables_are_private_and_go_at_the_end(program):
    def holders():
        files = (path for path in Path(".gridflow").rglob("*") if path.is_file())
        return [path for path in files if b"hunter2" in path.read_bytes()]

    (key,) = keys_of(program(CHAIN + "    print(last.detach())", TOKEN="hunter2", COLOUR=""))
    await_starts(1)
    (carrier,) = carriers()
    assert holders() and not any(path.stat().st_mode & 0o077 for path in holders())
    go()
    until(lambda: has_gone(carrier))
    assert gridflow.attach(key).result() and not holders()


FUNCTIONS = """
    pool = gridflow.JobPoolExecutor()
    first = pool.submit(abs, -7)
    os.chdir(os.environ["THEN"])
    print(pool.submit(str, first).detach())
"""


def test_results_move_with_their_folder(program, monkeypatch, tmp_path):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    (value,) = keys_of(program(FUNCTIONS, THEN="."))
    text = command("exec", "--detach", "echo kept").stdout.strip()
    command("wait")
    (tmp_path / "old").rename(tmp_path / "new")
    assert (gridflow.attach(value).result(), gridflow.attach(text).result().stdout) == ("7", "kept\n")


def test_a_function_gets_the_value_of_another_folders(program, monkeypatch):
    Path("sub").mkdir()
    (key,) = keys_of(program(FUNCTIONS, THEN="sub"))
    monkeypatch.chdir("sub")
    assert gridflow.attach(key).result() == "7"


def test_a_copy_of_the_folder_runs_no_step_and_cancels_none(program, tmp_path_factory):
    (key,) = keys_of(program(CHAIN + "    print(last.detach())", COLOUR=""))
    await_starts(1)
    kill_carrier()
    copy = str(shutil.copytree(".", tmp_path_factory.mktemp("elsewhere") / "copy", symlinks=True))
    assert "moved or copied" in command("wait", "-d", copy, status=2).stderr
    assert "Cancelled 3 jobs" in command("cancel", "--all", "-d", copy).stdout
    go()
    assert gridflow.attach(key).result() and started() == ONCE_EACH


def test_a_carrier_ends_with_its_state_folder(program):
    keys_of(program(CHAIN + "    last.detach()"))
    await_starts(1)
    (carrier,) = carriers()
    os.rename(".gridflow", "removed")
    until(lambda: has_gone(carrier))
    assert command("wait", command("exec", "--detach", "echo anew").stdout.strip()).stdout == "anew\n"


def test_a_name_means_the_latest_job_whether_or_not_it_was_detached():
    old = gridflow.submit("echo old", job_name="prep")
    assert old.result() and old.detach() and len(listed()) == 1
    assert gridflow.submit("exit 1", job_name="prep").exception()
    assert gridflow.attach("prep").outcome.state == "failed"
    new = gridflow.submit("echo new", job_name="prep")
    assert new.detach() == gridflow.attach("prep").detach()


def test_a_function_that_was_not_detached_has_no_value_to_attach_to():
    with gridflow.JobPoolExecutor() as pool:
        assert pool.submit(abs, -7).result() == 7
    with pytest.raises(gridflow.ConfigError, match="its value has not been kept"):
        gridflow.attach("abs")
