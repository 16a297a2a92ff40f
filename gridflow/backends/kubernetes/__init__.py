"""Statements as Kubernetes Jobs. The official client is imported when a cluster is first needed."""

from gridflow.backends.kubernetes.backend import KubernetesBackend
from gridflow.backends.kubernetes.cluster import describe_cluster

__all__ = ["KubernetesBackend", "describe_cluster"]
