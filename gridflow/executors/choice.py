"""The executor that selection prefers."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from gridflow.backends import selection
from gridflow.call.context import Context
from gridflow.call.request import make_request
from gridflow.config.params import current_config
from gridflow.executors import builtin
from gridflow.executors.builtin import EngineExecutor, command_line
from gridflow.executors.kubernetes import KubernetesExecutor


def get_executor(options: Mapping[str, Any] | None = None) -> EngineExecutor:
    """An executor, configured with these options, for the path that `gridflow.run` would take with them."""
    config = current_config()
    keywords = {key: value for key, value in (options or {}).items() if isinstance(key, str)}
    backend = selection.choose(make_request(Context(config, {}, keywords), config.directory, __name__, None))
    executor = _class_named(backend.executor, backend.name)(**keywords)
    # A chosen path is not a forced one: a fall-back to this machine still refuses what is too large for it, and a
    # request that DRMAA cannot express still goes by the command line.
    executor._path = {} if backend.name == "local" else {"cluster_queue_manager": backend.name}
    return executor


@functools.cache
def _class_named(name: str, queue_manager: str) -> type[EngineExecutor]:
    known = {**vars(builtin), KubernetesExecutor.__name__: KubernetesExecutor}
    # A new scheduler is one module, and needs no class here.
    found: type[EngineExecutor] = known.get(name) or type(
        name, (EngineExecutor,), {"_path": command_line(queue_manager)}
    )
    return found
