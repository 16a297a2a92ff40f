"""A small Kubernetes node for tests. The API server and the Job controller are the testbed's, and real.

The node stands in for the scheduler and the kubelet: it runs each pod's command as a local process, writes the pod's
status and serves its log. It has no images, so the process sees this machine's files. The image's name can ask for
something else: `missing` cannot be pulled, `slow` is pulled until `node.pulled` is set, and `busybox` has only sh.
"""

import contextlib
import os
import tempfile
import uuid

from tests.kubenode.api import Api
from tests.kubenode.node import Node
from tests.testbed import until


@contextlib.contextmanager
def started(folder):
    """A running `Node`, in a namespace of its own. `KUBECONFIG` must name the testbed's."""
    api = Api(os.environ["KUBECONFIG"], f"test-{uuid.uuid4().hex[:12]}")
    api.request("POST", "/api/v1/namespaces", {"metadata": {"name": api.namespace}})
    try:
        # Pods are refused until the controller has made this.
        until(lambda: api.request("GET", f"{api.core}/serviceaccounts/default", may_be_absent=True))
        with Node(api, folder) as node:
            yield node
    finally:
        api.request("DELETE", f"/api/v1/namespaces/{api.namespace}")


def variables(node):
    """The variables under which jobs run on the node, with the folder that holds all tests' files as a volume."""
    shared = os.path.realpath(tempfile.gettempdir())
    mounts = [shared] if os.getcwd().startswith(f"{shared}/") else [shared, os.getcwd()]
    return {
        "GRIDFLOW_CLUSTER_QUEUE_MANAGER": "kubernetes",
        "GRIDFLOW_CLUSTER_KUBERNETES_NAMESPACE": node.api.namespace,
        "GRIDFLOW_CLUSTER_KUBERNETES_IMAGE": "this-machine",
        "GRIDFLOW_CLUSTER_KUBERNETES_VOLUMES": ",".join(f"{mount}:{mount}" for mount in mounts),
    }


@contextlib.contextmanager
def running(folder):
    with started(folder) as node:
        yield variables(node)
