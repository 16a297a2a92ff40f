import json

import pytest

from tests import kubenode
from tests.kubenode.proxy import proxying


@pytest.fixture
def node(use_testbed, monkeypatch, tmp_path_factory):
    """A test node, to which `gridflow.run` sends its jobs."""
    use_testbed("k8s")
    with kubenode.started(tmp_path_factory.mktemp("node")) as node:
        for name, value in kubenode.variables(node).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("GRIDFLOW_CLUSTER_POLL_INTERVAL", "0.25s")
        yield node


@pytest.fixture
def proxy(node, monkeypatch, tmp_path_factory):
    """Stands between gridflow and the API server."""
    with proxying(node.api) as proxy:
        proxy.file = tmp_path_factory.mktemp("proxy") / "kubeconfig"
        proxy.file.write_text(json.dumps(proxy.kubeconfig()))
        monkeypatch.setenv("KUBECONFIG", str(proxy.file))
        yield proxy
