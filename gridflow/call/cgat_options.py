"""The options of cgat-core that have no effect in gridflow."""

from __future__ import annotations

import logging
import mmap
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from gridflow.config.cgat import loaded_params
from gridflow.config.layers import PREFIX

logger = logging.getLogger(__name__)

_POLLING = "set 'cluster_poll_interval'"
_CONTAINERS = "name a container in 'job_environment'"
ADVICE = {
    "job_array": "a list of statements always becomes an array job",
    "job_script_dir": "scripts go under 'cluster_state_dir'",
    "shell_logfile": "`gridflow logs` shows a job's output",
    "monitor_interval_queued": _POLLING,
    "monitor_interval_running": _POLLING,
    "cluster_monitor_interval_queued_default": _POLLING,
    "cluster_monitor_interval_running_default": _POLLING,
    "cluster_num_jobs": "set 'cluster_max_submitted'",
    "mount_point": "mount the Arvados collection on the nodes",
    "container_runtime": _CONTAINERS,
    "image": _CONTAINERS,
    "volumes": _CONTAINERS,
    "env_vars": "set variables in os.environ",
}
_DEFAULTS = {"cluster_num_jobs": 100}
# Any program may have data under these names. As options, they have these types.
_COMMON_WORDS: dict[str, Any] = {"image": str, "volumes": list, "env_vars": dict}
_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".svg", ".pdf")

# A byte for each option. Forked workers share this memory, so that a pool of forty warns once.
_has_warned = mmap.mmap(-1, len(ADVICE))
_placeholders: set[tuple[str, str]] = set()


def warn_of_idle_options(
    caller: str,
    texts: Sequence[str],
    params: Mapping[str, Any],
    own: Mapping[str, Any],
    keywords: Mapping[str, Any],
    used: Collection[str],
) -> None:
    """`own` has the caller's locals and the keywords, and `used` the names of the statements' placeholders."""
    if "cgatcore.pipeline" in sys.modules:
        given = dict(_in_parameters(params)) | {key: own[key] for key in ADVICE if key in own}
    else:
        # gridflow's own executors have a use for job_script_dir.
        given = {key: keywords[key] for key in ADVICE.keys() & keywords.keys() if key != "job_script_dir"}
    for key, value in given.items():
        if key in used:
            _placeholders.add((caller, key))
        if (caller, key) in _placeholders or _is_default(key, value):
            continue
        if key in _COMMON_WORDS and key not in keywords and _is_data(key, value, texts):
            continue
        if not _has_warned[place := list(ADVICE).index(key)]:
            _has_warned[place] = 1
            logger.warning("%s: cgat-core's option %s has no effect in gridflow: %s", caller, key, ADVICE[key])


def _in_parameters(params: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    # Some other statement may have an `image` in pipeline.yml as its placeholder.
    keys = ADVICE.keys() if params.get("container_runtime") else ADVICE.keys() - _COMMON_WORDS.keys()
    yield from ((key, params[key]) for key in keys if key in params)
    # Its command line writes only to this section.
    section = loaded_params().get("cluster") or {}
    flat = ((PREFIX + str(name), value) for name, value in section.items())
    yield from ((key, value) for key, value in flat if key in ADVICE and not _is_default(key, value))


def _is_default(key: str, value: Any) -> bool:
    if isinstance(value, int) and key in _DEFAULTS:
        return value == _DEFAULTS[key]
    return value is None or value is False or callable(value) or (type(value) in (str, list, dict) and not value)


def _is_data(key: str, value: Any, texts: Sequence[str]) -> bool:
    """The program may have put it into the statement itself, as with an f-string."""
    if not isinstance(value, _COMMON_WORDS[key]):
        return True
    first = value if isinstance(value, str) else next(iter(value))
    return not isinstance(first, str) or first.lower().endswith(_PICTURES) or any(first in text for text in texts)
