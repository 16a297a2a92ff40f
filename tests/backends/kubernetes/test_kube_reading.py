"""Statuses that the test node cannot give, logs, settings and credentials."""

import json
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gridflow
from gridflow.backends.kubernetes import KubernetesBackend, describe_cluster, manifest
from gridflow.backends.kubernetes.logs import save_log
from gridflow.backends.kubernetes.names import Address, Location
from gridflow.backends.kubernetes.pods import Pod, ending, may_never_start, never_starts
from gridflow.config import load_settings
from gridflow.model import Request, Task, read_log
from gridflow.model.resources import Resources
from gridflow.store.submission import Submission
from tests.manual import examples
from tests.testbed import until


def submitted(name, settings, resources=None):
    """A backend with one Job, without the engine."""
    submission = Submission(os.path.abspath(name), f"{name:0<12}", "kubernetes", name, resources or Resources(), 1, 1)
    os.makedirs(submission.work)
    os.makedirs("cache", exist_ok=True)
    backend, request = KubernetesBackend(settings, "cache"), Request(os.getcwd(), (), submission.resources, settings)
    return backend, {backend.submit(submission, request, [Task("true", "true", request)], None).job: submission}


@pytest.mark.parametrize(
    ("status", "terminated", "state", "detail"),
    [
        ({"phase": "Succeeded"}, {"exitCode": 0, "reason": "OOMKilled"}, "out_of_memory", "OOMKilled"),
        ({"phase": "Running"}, {"exitCode": 0, "reason": "Completed"}, "completed", ""),
        ({"phase": "Succeeded"}, None, "failed", "before its container started"),
        ({"phase": "Failed", "reason": "DeadlineExceeded"}, {"exitCode": 0}, "timeout", "DeadlineExceeded"),
        ({"phase": "Failed", "reason": "OutOfcpu", "message": "rejected"}, None, "node_failure", "OutOfcpu: rejected"),
        ({"phase": "Failed", "reason": "Evicted", "message": "ephemeral"}, {"exitCode": 137}, "failed", "ephemeral"),
        ({"phase": "Failed"}, {"exitCode": 137, "reason": "ContainerStatusUnknown"}, "node_failure", "Unknown"),
        ({"phase": "Failed"}, {"exitCode": 128, "reason": "StartError", "message": "no sh"}, "failed", "no sh"),
    ],
)
def test_endings(status, terminated, state, detail):
    if terminated:
        status = status | {"containerStatuses": [{"name": "statement", "state": {"terminated": terminated}}]}
    pod = Pod("pod", "job", 0, "", "node", False, status)
    assert pod.has_ended and ending(pod).state == state and detail in ending(pod).detail


@pytest.mark.parametrize(
    ("reason", "never", "maybe"),
    [
        ("Unschedulable: 0/3 nodes are available: 3 Insufficient memory.", False, False),
        ('Unschedulable: 0/3 nodes are available: persistentvolumeclaim "lab" not found.', False, True),
        (
            "exceeded quota: q, requested: limits.cpu=500m,pods=1, used: pods=2, limited: limits.cpu=1,pods=2",
            False,
            False,
        ),
        ("exceeded quota: q, requested: memory=2Gi, used: memory=0, limited: memory=2000Mi", True, False),
        ("failed quota: q: must specify limits.memory for: statement", True, False),
        ("Internal error occurred: failed calling webhook", False, False),
    ],
)
def test_reasons_to_wait(reason, never, maybe):
    assert (never_starts(reason), may_never_start(reason)) == (never, maybe)


def test_a_statement_that_is_evicted_again_and_again_is_given_up(node, proxy):
    node.slots = 0
    backend, jobs = submitted("evicted", load_settings())
    (pod,) = until(node.api.pods)
    disrupted = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    pod["status"] = {"phase": "Failed", "reason": "Evicted", "message": "low on memory", "conditions": [disrupted]}

    def status_after(evictions):
        proxy.intercept = lambda _, path, forward: (200, {"items": [pod] * evictions}) if "/pods" in path else forward()
        (status,) = backend.poll(jobs).statuses.values()
        return status

    assert (status_after(2).state, status_after(2).stuck) == ("pending", False)
    until(lambda: status_after(3).stuck)
    assert "low on memory" in status_after(3).detail


def test_drivers_of_one_folder_share_a_poll(node, proxy):
    node.slots = 0
    drivers = [submitted(name, load_settings({"cluster_poll_interval": "1h"})) for name in "abc"]
    until(lambda: [len(pod["status"].get("conditions", ())) for pod in node.api.pods()] == [1] * 3)
    for backend, jobs in drivers:
        (status,) = backend.poll(jobs).statuses.values()
        assert "Insufficient cpu" in status.detail and not status.stuck
    assert proxy.count("GET", "/pods") == 1


def test_gpu_memory_and_another_vendor_reach_the_pod(node):
    node.slots = 0
    submitted("gpu", load_settings({"cluster_gpu_resource": "amd.com/gpu"}), Resources(gpus=1, gpu_memory=24))
    (pod,) = until(node.api.pods)
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "1", "amd.com/gpu": "1"}
    assert '"Gt", "values": ["22888"]' in json.dumps(pod["spec"]["affinity"])


def test_the_secret_goes_with_a_job_that_expires(node):
    submitted("expires", load_settings())
    (job,) = node.api.jobs()
    assert job["spec"]["ttlSecondsAfterFinished"] == 14 * 86400
    node.api.request(
        "PATCH", f"{node.api.batch}/jobs/{job['metadata']['name']}", {"spec": {"ttlSecondsAfterFinished": 0}}
    )
    until(lambda: not node.api.secrets())


@given(st.lists(st.tuples(st.booleans(), st.binary(max_size=40))), st.integers(1, 60))
def test_a_log_is_parted_wherever_its_chunks_end(pieces, size):
    log = b"".join(
        b"\x1b]gridflow-t;2\x07%b\x1b]gridflow-t;1\x07" % text if is_err else text for is_err, text in pieces
    )
    save_log((log[start : start + size] for start in range(0, len(log), size)), "t", "log")
    for path, wanted in ((Path("log.out"), False), (Path("log.err"), True)):
        expected = b"".join(text for is_err, text in pieces if is_err == wanted)
        assert path.read_bytes() == expected if expected else not path.exists()


def test_the_marks_of_another_job_stay_text():
    save_log([b"a\x1b]gridflow-other;2\x07b"], "t", "log")
    assert read_log("log.out") == "a\x1b]gridflow-other;2\x07b"


def test_an_id_survives_any_name_of_a_context():
    address = Address("job-1", Location("lab", "arn:aws:eks:eu;x.y/z"), 12)
    assert Address.parse(str(address)) == address


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"image": ""}, "set cluster_kubernetes_image"),
        ({"image": "tools.sif"}, "name one in a registry"),
        ({"variables": "A-B"}, "use names of variables"),
        ({"volumes": "lab-data"}, "SOURCE:/folder"),
        ({"volumes": "lab-data:data"}, "SOURCE:/folder"),
        ({"volumes": "a:/data,b:/data/"}, "two volumes at /data"),
        ({"volumes": "a:/"}, "mount the volume elsewhere"),
    ],
)
def test_bad_settings_say_what_to_do(settings, advice):
    call = {f"cluster_kubernetes_{key}": value for key, value in ({"image": "debian"} | settings).items()}
    with pytest.raises(gridflow.ConfigError, match=advice):
        manifest.check(Request("/", (), settings=load_settings(call)))


@pytest.mark.parametrize("content", [None, "", "just text", "contexts: [", "current-context: absent\ncontexts: []"])
def test_a_missing_or_bad_kubeconfig_is_an_error_and_no_fall_back(monkeypatch, content):
    monkeypatch.setenv("KUBECONFIG", os.path.abspath("kubeconfig"))
    if content is not None:
        Path("kubeconfig").write_text(content)
    with pytest.raises(gridflow.ConfigError, match=r"Kubernetes configuration (at|from) .*kubeconfig"):
        gridflow.run("touch ran", cluster_queue_manager="kubernetes", cluster_kubernetes_image="debian")
    assert not Path("ran").exists()


def test_a_missing_client_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    with pytest.raises(gridflow.ConfigError, match=r"gridflow\[kubernetes\]"):
        gridflow.run("true", cluster_queue_manager="kubernetes", cluster_kubernetes_image="debian")


def test_the_namespace_comes_from_a_kubeconfig_saved_on_windows(node, proxy, monkeypatch):
    monkeypatch.delenv("GRIDFLOW_CLUSTER_KUBERNETES_NAMESPACE")
    text = json.dumps(proxy.kubeconfig(namespace=node.api.namespace), indent=2)
    proxy.file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert gridflow.run("true")[0].hostname == node.name
    assert describe_cluster(load_settings()).endswith(f"context proxy, namespace {node.api.namespace}")


def test_a_driver_in_a_pod_uses_its_service_account_with_the_documented_role(node, monkeypatch):
    import yaml
    from kubernetes.config import incluster_config

    api = node.api
    role = yaml.safe_load(examples("docs/kubernetes.md", "yaml")[-1])
    rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{api.namespace}"
    api.request("POST", f"{rbac}/roles", role)
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": api.namespace}]
    binding = {"metadata": {"name": "gridflow"}, "subjects": subjects, "roleRef": {"kind": "Role", "name": "gridflow"}}
    api.request("POST", f"{rbac}/rolebindings", binding)
    Path("token").write_text(
        api.request("POST", f"{api.core}/serviceaccounts/default/token", {"spec": {}})["status"]["token"]
    )
    Path("namespace").write_text(api.namespace)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", os.path.abspath("token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", api.authority)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", api.server.rpartition(":")[2])
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.delenv("GRIDFLOW_CLUSTER_KUBERNETES_NAMESPACE")
    kept, cancelled = gridflow.submit("until [ -e go ]; do sleep 0.1; done; echo in"), gridflow.submit("sleep 600")
    until(cancelled.running)
    cancelled.cancel()
    until(lambda: len(api.pods()) == 1)
    Path("go").touch()
    assert kept.result().stdout == "in\n"
    until(lambda: not (api.jobs() or api.secrets()))
