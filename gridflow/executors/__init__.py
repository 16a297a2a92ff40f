"""The executor classes. `gridflow.run` needs none of them: they pin a path to the scheduler, or add one."""

from gridflow.executors.base import BaseExecutor
from gridflow.executors.builtin import (
    GridExecutor,
    HTCondorExecutor,
    LocalExecutor,
    LSFExecutor,
    PBSProExecutor,
    SGEExecutor,
    SlurmExecutor,
    TorqueExecutor,
)
from gridflow.executors.choice import get_executor
from gridflow.executors.kubernetes import KubernetesExecutor

__all__ = [
    "BaseExecutor",
    "GridExecutor",
    "HTCondorExecutor",
    "KubernetesExecutor",
    "LSFExecutor",
    "LocalExecutor",
    "PBSProExecutor",
    "SGEExecutor",
    "SlurmExecutor",
    "TorqueExecutor",
    "get_executor",
]
