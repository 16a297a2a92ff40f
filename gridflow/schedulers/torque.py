"""Torque, with its own scheduler, Maui or Moab."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import ClassVar

from gridflow.model import State
from gridflow.model.resources import Resources, format_clock
from gridflow.model.settings import Settings
from gridflow.schedulers._pbs import PBS, memory_requests
from gridflow.schedulers.base import Option, is_plain_path


class Torque(PBS):
    name = "torque"
    title = "Torque"
    executor = "TorqueExecutor"
    index_variable = "PBS_ARRAYID"
    drmaa_signature = re.compile(r"Torque", re.IGNORECASE)

    version_reply = re.compile(r"^[Vv]ersion: *\d", re.MULTILINE)
    array_flag = "-t"
    one_line_flag = "-1"
    endings: ClassVar[Mapping[int, tuple[State, str]]] = {
        **dict.fromkeys((-3, -13), (State.NODE_FAILURE, "the node could not start the job")),
        **dict.fromkeys((-4, -5, -6, -7), (State.NODE_FAILURE, "the node's daemon restarted")),
        -8: (State.FAILED, "the script could not be executed"),
        -9: (State.FAILED, "the log could not be opened"),
        -10: (State.OUT_OF_MEMORY, "over its memory limit"),
        -11: (State.TIMEOUT, "over its time limit"),
        -12: (State.TIMEOUT, "over its CPU time limit"),
    }

    def resource_options(self, resources: Resources, settings: Settings) -> list[Option]:
        gpus = f":{settings.gpu_resource or 'gpus'}={resources.gpus}" if resources.gpus else ""
        requests = [f"nodes=1:ppn={resources.threads}{gpus}", *memory_requests(resources, settings)]
        if resources.walltime:
            requests.append(f"walltime={format_clock(resources.walltime)}")
        return [("-l", ",".join(requests))]

    def placement(self, directory: str, stdout: str, stderr: str) -> list[Option]:
        # The directory travels in a list of variables that is split at commas.
        start: list[Option] = [("-d", directory)] if is_plain_path(directory) else []
        return start + super().placement(directory, stdout, stderr)

    def log_path(self, prefix: str, index: int) -> str:
        return f"{prefix}-{index}"


SCHEDULER = Torque
