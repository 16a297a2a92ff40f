"""The parameters of a cgat-core that the pipeline has imported. Only `patch_cgatcore` imports it."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from gridflow.config.layers import PREFIX, Layer, file_layer, make_layer, stamp_files
from gridflow.errors import ConfigError
from gridflow.model.settings import PARSERS, is_unset

SOURCE = "cgat-core's parameters"

# cgat-core's own table cannot be consulted: loading a file overwrites it in place.
_BUILT_IN = {
    "cluster_queue": "all.q",
    "cluster_priority": -10,
    "cluster_parallel_environment": "dedicated",
    "cluster_queue_manager": "sge",
    "cluster_memory_resource": "mem_free",
    "cluster_memory_default": "4G",
    "cluster_memory_ulimit": False,
    "cluster_tmpdir": False,
}
# These describe no particular site, and pipelines count on getting their 4G.
_KEPT_DEFAULTS = ("cluster_memory_resource", "cluster_memory_default")
# Its command line writes these over the files' values even when the flag is absent.
_FLAG_DEFAULTS = {"cluster_queue_manager": "sge", "cluster_memory_default": "unlimited"}

is_patched = False
"""Whether `patch_cgatcore` has replaced cgat-core's own `run`."""


def not_installed() -> ConfigError:
    return ConfigError(
        f"cgat-core is not installed for {sys.executable}: "
        "install gridflow in the pipeline's environment, or run `pip install cgatcore` in this one"
    )


def loaded_params() -> Mapping[Any, Any]:
    get_params = getattr(sys.modules.get("cgatcore.pipeline.parameters"), "get_params", None)
    return get_params() if get_params else {}


def fingerprint(params: Mapping[Any, Any]) -> object:
    """A value that changes when a parameter is set. It holds the objects, so that their ids are not reused."""
    if not params:
        return None
    values = [*params.values(), *(params.get("cluster") or {}).values()]
    return list(params), list(map(id, values)), values


def layers(params: Mapping[Any, Any]) -> tuple[Layer, Layer]:
    """What ranks lowest, and what ranks with the files given to `get_parameters`."""
    defaults = {key: _BUILT_IN[key] for key in _KEPT_DEFAULTS if key in params}
    values = {key: value for key, value in dict(params).items() if key not in PARSERS and key != "cluster"}
    built_in = getattr(sys.modules.get("cgatcore.pipeline.parameters"), "HARDCODED_PARAMS", {})
    if values.get("tmpdir") == built_in.get("tmpdir"):
        values.pop("tmpdir", None)
    # A spawned worker that loads the files again does not parse the command line again.
    if params and _was_typed("--local", "--no-cluster"):
        values["without_cluster"] = True
    values.update(_chosen_settings(params))
    return Layer("cgat-core's defaults", defaults), Layer(SOURCE, values)


def _chosen_settings(params: Mapping[Any, Any]) -> dict[str, Any]:
    """The settings that a file, the command line or the pipeline's code has set."""
    chosen = _settings_in_files(params)
    nested = make_layer(SOURCE, {"cluster": params.get("cluster")}, params.get("start_dir", "")).values
    for key in PARSERS:
        flat = params.get(key)
        if key in nested and nested[key] != flat and _counts(key, nested[key]):
            value = nested[key]
        elif not is_unset(flat) and (flat != _BUILT_IN.get(key) or _was_set_by_flag(key, flat)):
            value = flat
        else:
            continue
        # cgat-core has made numbers of 12:00:00 and 0123; the file has the text.
        if not (type(value) is int and isinstance(chosen.get(key), str) and chosen[key].replace(":", "").isdigit()):
            chosen[key] = value
    return chosen


def _settings_in_files(params: Mapping[Any, Any]) -> dict[str, Any]:
    start = params.get("start_dir", "")
    found: dict[str, Any] = {}
    for path, stamp in stamp_files(os.path.join(start, name) for name in params.get("pipeline_yml", ())):
        found.update(item for item in file_layer(path, stamp, start).values.items() if item[0] in PARSERS)
    return found


def _counts(key: str, value: Any) -> bool:
    """Whether a change to the `cluster` section is the user's doing."""
    # cgat-core's own run leaves each job's options there.
    is_doubtful = (key == "cluster_options" and not is_patched) or value == _FLAG_DEFAULTS.get(key)
    return not is_doubtful or _was_set_by_flag(key, value)


def _was_set_by_flag(key: str, value: Any) -> bool:
    if value == _FLAG_DEFAULTS.get(key):
        return _was_typed("--cluster-" + key.removeprefix(PREFIX).replace("_", "-"))
    get_args = getattr(sys.modules.get("cgatcore.experiment"), "get_args", None)
    return bool(get_args and getattr(get_args(), key, None) == value)


def _was_typed(*flags: str) -> bool:
    return any(argument.partition("=")[0] in flags for argument in sys.argv[1:])
