"""Statements on the real API server and Job controller."""

import os
import shlex
import sys
from pathlib import Path

import pytest

import gridflow
from tests.testbed import missing, until

HOLD = "until [ -e go ]; do sleep 0.05; done"


def is_clean(node):
    return not (node.api.jobs() or node.api.pods() or node.api.secrets())


def failure(statement, **options):
    with pytest.raises(gridflow.JobError) as caught:
        gridflow.run(statement, **options)
    return caught.value


def test_a_list_is_one_indexed_job_and_nothing_is_left(node, proxy):
    error = failure(["sleep 1; echo first", "echo bad >&2; exit 7", "true", "false | cat"])
    assert [(r.state, r.exit_status) for r in error.results] == [
        ("completed", 0),
        ("failed", 7),
        ("completed", 0),
        ("failed", 1),
    ]
    first, second, silent, _ = error.results
    assert (first.stdout, first.stderr, second.stdout, second.stderr) == ("first\n", "", "", "bad\n")
    assert not os.path.exists(silent.stdout_path) and not os.path.exists(silent.stderr_path)
    assert (first.executor, first.hostname) == ("KubernetesExecutor", node.name)
    assert first.job_id.endswith(".0") and second.job_id in str(error)
    assert proxy.count("POST", "/jobs") == 1
    until(lambda: is_clean(node))
    assert len(node.containers) == 4


def test_the_api_server_holds_what_was_asked_for(node):
    node.slots = 0
    node.api.request("POST", f"{node.api.core}/serviceaccounts", {"metadata": {"name": "robot"}})
    job = gridflow.submit(
        "true",
        job_name="1 a/b\nÉ" + "x" * 100,
        job_threads=4,
        job_memory="0.5G",
        job_time="90s",
        job_gpus=2,
        job_gpu_model="Tesla-T4",
        job_account="lab 1",
        job_environment={"docker": "debian:12"},
        cluster_kubernetes_service_account="robot",
        cluster_kubernetes_volumes="lab:/data, nfs://filer/refs:/refs/:RO, secret/keys:/keys, configmap/site:/site",
    )
    (pod,) = until(node.api.pods)
    (container,) = pod["spec"]["containers"]
    amounts = {"cpu": "4", "memory": "2Gi", "nvidia.com/gpu": "2"}
    assert container["resources"] == {"requests": amounts, "limits": amounts}
    assert container["image"] == "debian:12"
    assert pod["metadata"]["name"].startswith("1-a-b-xxx")
    assert pod["metadata"]["annotations"]["gridflow/account"] == "lab 1"
    assert pod["spec"]["serviceAccountName"] == "robot"
    assert pod["spec"]["nodeSelector"] == {"nvidia.com/gpu.product": "Tesla-T4"}
    assert pod["spec"]["activeDeadlineSeconds"] == 90 + 3600
    assert "activeDeadlineSeconds" not in node.api.jobs()[0]["spec"]
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    mounts = {m["mountPath"]: (volumes[m["name"]], m.get("readOnly", False)) for m in container["volumeMounts"]}
    assert mounts["/data"][0]["persistentVolumeClaim"] == {"claimName": "lab"} and not mounts["/data"][1]
    assert mounts["/refs"][0]["nfs"] == {"server": "filer", "path": "/refs"} and mounts["/refs"][1]
    assert mounts["/keys"][0]["secret"]["secretName"] == "keys"
    assert mounts["/site"][0]["configMap"]["name"] == "site"
    assert "workingDir" not in container and "runAsUser" not in pod["spec"]["securityContext"]
    job.cancel()
    until(lambda: is_clean(node))


def test_a_directory_on_a_volume_is_worked_in_as_the_caller(node, monkeypatch):
    directory = Path("it's $(HOME) %j").resolve()
    directory.mkdir()
    monkeypatch.chdir(directory)
    (result,) = gridflow.run("pwd")
    assert result.stdout == f"{directory}\n"
    (container,) = node.containers.values()
    assert container.pod["spec"]["securityContext"]["runAsUser"] == os.getuid()


def test_no_shared_disk_is_needed(node, monkeypatch):
    monkeypatch.delenv("GRIDFLOW_CLUSTER_KUBERNETES_VOLUMES")
    (result,) = gridflow.run("echo made > here; cat here; echo said >&2")
    assert (result.stdout, result.stderr) == ("made\n", "said\n")
    assert not Path("here").exists()


def test_a_pod_gets_only_the_listed_variables(node, monkeypatch):
    awkward = "a,b\n'$(JOB_COMPLETION_INDEX)' $$ \udcff"
    monkeypatch.setenv("LISTED", awkward)
    monkeypatch.setenv("UNLISTED", "private")
    statement = 'printf "%s" "$LISTED" > listed; echo "${UNLISTED-unset} $OMP_NUM_THREADS"; ls -ld "$TMPDIR"'
    (result,) = gridflow.run(statement, verbatim=True, job_threads=3, cluster_kubernetes_variables="LISTED,ABSENT")
    assert Path("listed").read_bytes() == os.fsencode(awkward)
    assert result.stdout.startswith("unset 3\ndrwx------")
    (container,) = node.containers.values()
    assert "LISTED" not in str(container.pod)


def test_text_is_not_expanded_by_kubernetes(node):
    (result,) = gridflow.run("cat <<'END'\n$(JOB_COMPLETION_INDEX) $$ é\nEND", verbatim=True)
    assert result.stdout == "$(JOB_COMPLETION_INDEX) $$ é\n"


@pytest.mark.parametrize("image", ["this-machine", "busybox"])
def test_the_two_streams_arrive_byte_for_byte(node, image):
    if not os.path.exists("/bin/busybox"):
        missing("busybox is not installed")
    out, err = os.urandom(300_000), os.urandom(200_000)
    Path("out").write_bytes(out)
    Path("err").write_bytes(err)
    (result,) = gridflow.run("cat out & cat err >&2; wait", cluster_kubernetes_image=image)
    assert Path(result.stdout_path).read_bytes() == out
    assert Path(result.stderr_path).read_bytes() == err


def test_an_image_with_only_sh_is_still_strict(node):
    if not os.path.exists("/bin/busybox"):
        missing("busybox is not installed")
    statements = ['echo "${BASH_VERSION-sh}"', "false; true", "false | true", "echo $UNSET"]
    results = failure(statements, cluster_kubernetes_image="busybox").results
    assert [result.state for result in results] == ["completed", "failed", "failed", "failed"]
    assert results[0].stdout == "sh\n"
    assert gridflow.run("false | true", ignore_pipe_errors=True, cluster_kubernetes_image="busybox")[0].exit_status == 0


def test_a_process_left_behind_does_not_hold_the_pod(node):
    assert gridflow.run("sleep 1000 & echo done >&2")[0].stderr == "done\n"


def test_usage_is_measured_in_the_pod(node):
    if not os.path.exists("/usr/bin/time"):
        missing("GNU time is not installed")
    burn = "import time\nheld = b'x' * (80 << 20)\nwhile time.process_time() < 0.5: pass"
    (result,) = gridflow.run(shlex.join([sys.executable, "-c", burn]), verbatim=True)
    assert result.cpu_t >= 0.45 and result.wall_t >= 0.45
    assert 80 << 20 < result.max_rss < 200 << 20
    assert result.submission_time < result.start_time < result.end_time


def test_the_metrics_api_gives_the_usage_of_a_pod_that_is_killed(node, proxy):
    def with_metrics(method, path, forward):
        if not path.startswith("/apis/metrics.k8s.io/v1beta1/"):
            return forward()
        memory = "300Mi" if proxy.count("GET", path) == 3 else "1024Ki"
        containers = [{"name": "statement", "usage": {"cpu": "500000000n", "memory": memory}}]
        return 200, {"items": [{"metadata": {"name": name}, "containers": containers} for name in node.containers]}

    proxy.intercept = with_metrics
    job = gridflow.submit(HOLD)
    until(lambda: proxy.count("GET", f"/v1beta1/namespaces/{node.api.namespace}/pods") > 4)
    (container,) = node.containers.values()
    container.kill()
    (result,) = job.exception().results
    assert (result.state, result.exit_status, result.max_rss) == ("failed", 137, 300 << 20)
    assert result.cpu_t > 0


def test_each_poll_is_one_list_call(node, proxy):
    jobs = [gridflow.submit(HOLD, job_threads=threads) for threads in (1, 1, 2, 3)]
    until(lambda: all(job.running() for job in jobs))
    proxy.requests.clear()
    until(lambda: len(proxy.requests) >= 5)
    assert set(proxy.requests) == {("GET", f"{node.api.core}/pods")}
    Path("go").touch()
    assert [job.result().state for job in jobs] == ["completed"] * 4


def test_a_list_too_large_for_one_secret_is_split(node):
    results = gridflow.run([f"echo {number} # {'x' * 400_000}" for number in range(3)], verbatim=True)
    assert [result.stdout for result in results] == ["0\n", "1\n", "2\n"]


def test_a_statement_too_large_for_a_secret_is_refused(node):
    assert "put the script on a volume" in str(failure(f"true # {'x' * 2**20}", verbatim=True))
    assert is_clean(node)


def test_packing_is_left_out(node):
    assert len(gridflow.run(["true", "true", "true"], job_pack=3)) == len(node.containers) == 3


def test_cancelling_an_element_neither_restarts_it_nor_harms_the_others(node):
    jobs = [gridflow.submit(f"echo started >> {name}; {HOLD}") for name in "abc"]
    until(lambda: all(job.running() for job in jobs) and Path("b").exists())
    jobs[1].cancel()
    until(lambda: any(job["status"].get("failedIndexes") for job in node.api.jobs()) or len(node.api.pods()) == 2)
    Path("go").touch()
    assert [jobs[0].result().state, jobs[1].state, jobs[2].result().state] == ["completed", "cancelled", "completed"]
    until(lambda: is_clean(node))
    assert Path("b").read_text() == "started\n" and len(node.containers) == 3
