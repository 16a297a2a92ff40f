"""Statements as Kubernetes Jobs. The official client is imported when a cluster is first needed.

A list is one indexed Job, and its `backoffLimitPerIndex` needs Kubernetes 1.29. Each poll costs one list of pods, and
one of Jobs while a statement has no pod. Metrics and events are read at most every third poll, and each log once.

The pod measures its own usage, for which a very short statement needs GNU time in the image. Missing figures come from
the metrics API, whose samples miss short jobs and short peaks. stderr passes through a shell loop, which slows a
statement that writes many megabytes there.

The tests revoke a token on a real API server. Renewing the other kinds of credentials has met only a mock.
"""

from gridflow.backends.kubernetes.backend import KubernetesBackend
from gridflow.backends.kubernetes.cluster import describe_cluster

__all__ = ["KubernetesBackend", "describe_cluster"]
