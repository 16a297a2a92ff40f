"""What goes wrong on a cluster, provoked on the real API server and Job controller."""

import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gridflow
from gridflow.call import launch
from tests.backends.kubernetes.test_kube_jobs import HOLD, failure, is_clean
from tests.programs import AWAIT_GATE
from tests.testbed import until

TRAPPING = f"trap 'exit 0' TERM; touch started; {HOLD}"


def start(statement, **options):
    job = gridflow.submit(statement, **options)
    until(lambda: job.running() and Path("started").exists())
    return job


def ended(job):
    (result,) = job.exception().results
    return result


def pod_name(node):
    (pod,) = until(node.api.pods)
    return pod["metadata"]["name"]


def set_quota(node, hard, used):
    """The testbed has no quota controller, so the status that admission reads is written here."""
    path = f"{node.api.core}/resourcequotas"
    if not node.api.request("GET", f"{path}/quota", may_be_absent=True):
        node.api.request("POST", path, {"metadata": {"name": "quota"}, "spec": {"hard": hard}})
    node.api.request("PATCH", f"{path}/quota/status", {"status": {"hard": hard, "used": used}})


def polls(proxy, count):
    target = proxy.count("GET", "/pods") + count
    until(lambda: proxy.count("GET", "/pods") >= target)


def driver(code, **arguments):
    return subprocess.Popen([sys.executable, "-c", f"import gridflow\n{code}"], text=True, **arguments)


def test_the_time_limit_ends_a_statement_that_traps_the_signal(node):
    (result,) = failure(f"echo before; {TRAPPING}", job_time="3s").results
    assert (result.state, result.stdout) == ("timeout", "before\n")


def test_time_spent_pending_or_pulling_the_image_does_not_count(node, proxy):
    node.slots = 0
    job = gridflow.submit("true", job_time="4s", cluster_kubernetes_image="slow")
    polls(proxy, 4)
    node.slots = 1
    polls(proxy, 24)
    node.pulled.set()
    assert job.result().state == "completed"


def test_the_pods_own_deadline_is_a_timeout_too(node):
    job = start(TRAPPING, job_time="1h")
    node.api.request("PATCH", f"{node.api.core}/pods/{pod_name(node)}", {"spec": {"activeDeadlineSeconds": 1}})
    assert (ended(job).state, ended(job).cause.partition(":")[0]) == ("timeout", "DeadlineExceeded")


def test_a_pod_over_its_memory_is_out_of_memory(node):
    hog = f"""echo hungry; {sys.executable} -c "import time; held = b'x' * (200 << 20); time.sleep(600)\""""
    (result,) = failure(hog, job_memory="100M").results
    assert (result.state, result.exit_status, result.stdout) == ("out_of_memory", 137, "hungry\n")


def test_a_cancelled_job_keeps_its_log(node):
    job = start(f"echo so far; {TRAPPING}")
    launch.stop([job])
    assert (launch.outcome(job).state, launch.outcome(job).stdout) == ("cancelled", "so far\n")
    until(lambda: is_clean(node))


@pytest.mark.parametrize("kind", ["pod", "job"])
def test_what_somebody_else_deletes_is_cancelled_and_not_run_again(node, kind):
    job = start(TRAPPING)
    if kind == "pod":
        node.api.delete_pod(pod_name(node))
    else:
        node.api.request("DELETE", f"{node.api.batch}/jobs/{job.id}?propagationPolicy=Background")
    assert ended(job).state == "cancelled"
    until(lambda: is_clean(node))
    assert len(node.containers) == 1


def test_a_pod_deleted_while_pending_is_cancelled(node, proxy):
    node.slots = 0
    job = gridflow.submit("true")
    name = pod_name(node)
    polls(proxy, 3)
    node.api.delete_pod(name)
    assert ended(job).state == "cancelled"


def test_a_drained_pod_is_requeued_and_decides_nothing(node):
    job = start(f"if [ -e started ]; then echo second; else echo first >&2; {TRAPPING}; fi")
    node.api.evict(pod_name(node))
    assert (job.result().stdout, job.result().stderr) == ("second\n", "")


def test_a_suspended_job_is_waited_for(node, proxy):
    job = start(f"if [ -e started ]; then echo second; else {TRAPPING}; fi")
    path = f"{node.api.batch}/jobs/{job.id}"
    node.api.request("PATCH", path, {"spec": {"suspend": True}})
    until(lambda: not node.api.pods())
    polls(proxy, 3)
    node.api.request("PATCH", path, {"spec": {"suspend": False}})
    assert job.result().stdout == "second\n"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"cluster_kubernetes_image": "missing"}, "ImagePullBackOff"),
        ({"cluster_kubernetes_image": "Capitals"}, "InvalidImageName"),
        ({"cluster_kubernetes_service_account": "nobody"}, 'serviceaccount "nobody" not found'),
        ({"cluster_kubernetes_volumes": "secret/absent:/keys"}, 'secret "absent" not found'),
    ],
)
def test_a_pod_that_can_never_start_fails_with_the_reason(node, monkeypatch, options, reason):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_LATENCY_WAIT", "1s")
    results = failure(["true", "true"], **options).results
    assert [(result.state, reason in result.cause) for result in results] == [("failed", True)] * 2
    until(lambda: is_clean(node))


def test_a_request_above_the_whole_quota_fails(node):
    set_quota(node, {"limits.cpu": "2"}, {"limits.cpu": "0"})
    node.slots = 0
    until(lambda: is_enforced(node))
    assert "exceeded quota" in str(failure("true", job_threads=3))


def is_enforced(node):
    pod = {"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    try:
        node.api.request("POST", f"{node.api.core}/pods?dryRun=All", pod)
    except AssertionError as error:
        return "quota" in str(error) and "status unknown" not in str(error)
    return False


def test_a_full_quota_is_waited_for_and_an_element_without_a_pod_can_be_cancelled(node, proxy, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_LATENCY_WAIT", "0s")
    set_quota(node, {"limits.cpu": "10"}, {"limits.cpu": "10"})
    until(lambda: is_enforced(node))
    kept, cancelled = (gridflow.submit(f"touch {name}; {HOLD}") for name in ("kept", "cancelled"))
    until(lambda: proxy.count("GET", "/events") > 2)
    launch.stop([cancelled])
    assert not kept.done()
    node.api.request("DELETE", f"{node.api.core}/resourcequotas/quota")
    until(lambda: kept.running() and all(pod["status"]["phase"] != "Pending" for pod in node.api.pods()))
    Path("go").touch()
    assert kept.result().state == "completed" and not Path("cancelled").exists()


def test_a_limit_on_the_number_of_jobs_is_waited_for(node, proxy):
    set_quota(node, {"count/jobs.batch": "1", "limits.cpu": "9"}, {"count/jobs.batch": "1", "limits.cpu": "0"})
    until(lambda: is_enforced(node))
    job = gridflow.submit("true")
    until(lambda: proxy.count("POST", "/jobs") > 1)
    node.api.request("DELETE", f"{node.api.core}/resourcequotas/quota")
    assert job.result().state == "completed"


def test_a_refusal_is_given_in_the_servers_words(node):
    assert 'namespaces "no-such" not found' in str(failure("true", cluster_kubernetes_namespace="no-such"))
    assert "Invalid value" in str(failure("true", cluster_kubernetes_service_account="Not_Valid"))
    assert is_clean(node)


@pytest.mark.parametrize("resource", ["/secrets", "/jobs"])
@pytest.mark.parametrize("arrives", [True, False])
def test_a_statement_runs_once_when_a_reply_is_lost(node, proxy, resource, arrives):
    def lose_first(method, path, forward):
        if method != "POST" or not path.endswith(resource) or proxy.count("POST", resource) > 1:
            return forward()
        if arrives:
            forward()
        return None

    proxy.intercept = lose_first
    gridflow.run("echo ran >> runs")
    until(lambda: is_clean(node))
    assert Path("runs").read_text() == "ran\n"


def test_jobs_outlast_an_api_server_that_is_down(node, proxy):
    job = start(f"touch started; {HOLD}; echo done")
    healthy, before = proxy.intercept, len(proxy.requests)
    faults = itertools.cycle([(200, b"<html>"), (404, b"<html>"), (200, {}), (503, b""), None])
    proxy.intercept = lambda *request: next(faults)
    Path("go").touch()
    until(lambda: len(proxy.requests) >= before + 5)
    assert not job.done()
    proxy.intercept = healthy
    assert job.result().stdout == "done\n"


def test_a_program_has_time_to_save_though_its_stderr_is_elsewhere(node):
    Path("program").write_text("trap 'sleep 1; touch saved; exit' TERM; touch started; while :; do sleep 0.05; done")
    job = start("exec 2>log; sh program; true")
    node.api.delete_pod(pod_name(node))
    assert ended(job).state == "cancelled"
    until(lambda: is_clean(node))
    assert Path("saved").exists()


def test_a_renewed_token_is_picked_up(node, proxy):
    config = proxy.kubeconfig()
    config["users"][0]["user"]["token"] = "expired"
    proxy.file.write_text(json.dumps(config))
    assert "Unauthorized" in str(failure("true"))
    proxy.file.write_text(json.dumps(proxy.kubeconfig()))
    assert gridflow.run("true")[0].state == "completed"


def test_a_job_is_followed_after_a_switch_of_context(node, proxy):
    job = start(f"touch started; {HOLD}")
    config = proxy.kubeconfig()
    config["clusters"].append({"name": "other", "cluster": {"server": f"http://127.0.0.1:{proxy.server_port}/other"}})
    config["contexts"].append({"name": "other", "context": {"cluster": "other", "user": "proxy"}})
    proxy.file.write_text(json.dumps(config | {"current-context": "other"}))
    Path("go").touch()
    assert job.result().state == "completed"


def test_a_log_that_is_late_is_waited_for(node, proxy):
    node.serves_logs = False
    job = gridflow.submit("echo late")
    until(lambda: proxy.count("GET", "/log") > 1)
    node.serves_logs = True
    assert job.result().stdout == "late\n"


def test_a_log_that_never_comes_does_not_hide_the_result(node, monkeypatch, caplog):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_ACCOUNTING_RETRIES", "2")
    node.serves_logs = False
    assert failure("exit 3").results[0].exit_status == 3
    assert "could not be saved" in caplog.text


@pytest.mark.parametrize("pods_are_collected", [False, True])
def test_the_jobs_of_a_killed_driver_are_adopted(node, pods_are_collected):
    statements = [f"echo ran >> {name}; {AWAIT_GATE} until-go; echo {name}" for name in "ab"]
    code = f"print([r.stdout for r in gridflow.run({statements!r})])"
    with driver(code) as first:
        until(lambda: Path("a").exists() and Path("b").exists())
        first.kill()
    Path("go").touch()
    until(lambda: node.api.jobs()[0]["status"].get("succeeded") == 2)
    if pods_are_collected:
        node.api.request("DELETE", f"{node.api.core}/pods")
        until(lambda: not node.api.pods())
    output, _ = driver(code, stdout=subprocess.PIPE).communicate()
    assert output == ("['', '']\n" if pods_are_collected else "['a\\n', 'b\\n']\n")
    assert Path("a").read_text() == Path("b").read_text() == "ran\n"
    until(lambda: is_clean(node))


def test_ctrl_c_leaves_nothing_behind(node):
    node.slots = 1
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); gridflow.run([{TRAPPING!r}] * 3)"
    with driver(code, stderr=subprocess.PIPE) as process:
        until(Path("started").exists)
        os.kill(process.pid, signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate()[1]
    until(lambda: is_clean(node))


def test_workers_forked_after_a_first_job_all_work(node):
    code = (
        "import multiprocessing\n"
        "def work(n): return gridflow.run(f'echo {n}')[0].stdout\n"
        "work(0)\n"
        "with multiprocessing.get_context('fork').Pool(4) as pool: print(''.join(pool.map(work, range(4))), end='')"
    )
    assert driver(code, stdout=subprocess.PIPE).communicate()[0] == "0\n1\n2\n3\n"
