"""Torque, with its own scheduler, Maui or Moab.

An extra `-l nodes=`, `-l ncpus=`, `-l procs=` or `-L` replaces gridflow's `nodes`. With `procs`, GPUs are refused.
`memory_resource` may name `mem`, `vmem`, `pmem` and `pvmem`. Only the last two are divided by the threads, and
`memory_per_slot` changes that.

What `gridflow.schedulers.pbspro` says of job history and logs holds here too. `gridflow.schedulers._pbs` says which
parts have met a real server.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from gridflow.errors import ConfigError
from gridflow.model import State
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers import _pbs_request as request
from gridflow.schedulers._extras import padded_tasks, values
from gridflow.schedulers._pbs import PBS
from gridflow.schedulers.base import Ask, Node, Option, as_one_task, is_plain_path, nodes_from, tasks_per_node


class Torque(PBS):
    name = "torque"
    title = "Torque"
    executor = "TorqueExecutor"
    index_variable = "PBS_ARRAYID"
    threads_variables = ("PBS_NUM_PPN",)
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

    def resource_options(self, resources: Resources, settings: Settings) -> tuple[list[Option], list[Option]]:
        extra, gpu = request.extra_options(resources), settings.gpu_resource or "gpus"
        given = request.requested(extra)
        # mem is for the whole job, and is shared out evenly between its nodes.
        own = request.limits(as_one_task(resources, padded_tasks(resources)), settings, given)
        gpus = {gpu: str(resources.gpus)} if resources.gpus and gpu not in given else {}
        node = {"ppn": str(resources.threads * tasks_per_node(resources))} | gpus
        # Torque refuses nodes beside the other ways of asking for CPUs, or adds them up.
        if tasks := values(extra, "-L"):
            # It refuses memory in -l beside -L, too.
            memory = {"memory": f"{resources.memory}mb"} if resources.memory else {}
            whole = request.with_parts(tasks[0], {"lprocs": node["ppn"]} | memory | gpus)
            extra = [("-L", whole) if option == ("-L", tasks[0]) else option for option in extra]
            own = {name: amount for name, amount in own.items() if name not in request.MEMORY_RESOURCES}
        elif "nodes" in given:
            extra = request.extended(extra, "nodes", node)
        elif "ncpus" in given:
            extra = request.extended(extra, "ncpus", gpus)
        elif other := sorted(given.keys() & {"procs", "size", "mppwidth"}):
            if gpus:
                raise ConfigError(
                    f'Torque cannot give GPUs to a job with "-l {other[0]}={given[other[0]]}": '
                    'ask for its CPUs with "-l nodes=N:ppn=N" instead'
                )
        elif resources.tasks > 1 and resources.threads == 1 and not resources.nodes:
            own = {"procs": str(resources.tasks)} | own
        else:
            own = {"nodes": request.with_parts(str(resources.nodes or resources.tasks), node)} | own
        return [("-l", ",".join(request.pairs(own)))] if own else [], extra

    def nodes_of_job(self, ask: Ask, variables: Mapping[str, str]) -> list[Node]:
        slots = ((host, 1) for host in Path(variables["PBS_NODEFILE"]).read_text().split())
        return nodes_from(slots, lambda host: ("pbsdsh", "-h", host))

    def hosts_command(self, resources: Resources) -> str:
        # The file has a line for each processor.
        return f"""awk '{{ print $1, 1 / {resources.threads} }}' "$PBS_NODEFILE\""""

    def limits_address_space(self, settings: Settings) -> bool:
        # Without cgroups, the node turns mem and pmem into `ulimit -d`.
        return True

    def placement(self, directory: str, stdout: str, stderr: str) -> list[Option]:
        # The directory travels in a list of variables that is split at commas.
        start: list[Option] = [("-d", directory)] if is_plain_path(directory) else []
        return start + super().placement(directory, stdout, stderr)

    def log_path(self, prefix: str, index: int) -> str:
        return f"{prefix}-{index}"


SCHEDULER = Torque
