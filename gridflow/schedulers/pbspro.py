"""PBS Professional and OpenPBS.

Beside an extra `-l nodes=`, `ncpus=`, `mem=`, `ngpus=` or `host=`, the rest of the request is sent in that older form
too. With `-r n`, a list goes as single jobs, since an array must be rerunnable.

OpenPBS's server crashes when one `qdel` names a live job and a job that it has forgotten. Avoid that by hand too.

With job history off and the server's logs out of reach, a kill at a limit is read from the job's own log. A job that
leaves the queue with no trace, and without having started, counts as `cancelled`. Where the working directory's path
holds blanks or other special characters, the scheduler's own log is discarded, and the statement's logs are kept.

`gridflow.schedulers._pbs` says which parts have met a real server.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from gridflow.errors import ConfigError, Unanswered
from gridflow.model import State, Status
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers import _pbs_request as request
from gridflow.schedulers._extras import refuse_rivals
from gridflow.schedulers._pbs import PBS
from gridflow.schedulers._pbs_text import Attributes, parent, read_usage
from gridflow.schedulers.base import Ask, Node, Option, as_one_task, in_chunks, nodes_from

_NO_HISTORY = "not configured to maintain job history"


class PBSPro(PBS):
    name = "pbspro"
    title = "PBS Pro"
    executor = "PBSProExecutor"
    # After Torque, which so stands for "pbs" away from the cluster: both accept its way of asking.
    detection_rank = 2
    index_variable = "PBS_ARRAY_INDEX"
    threads_variables = ("NCPUS",)
    # The library calls itself "DRMAA for PBS Pro" even when it is built for Torque.
    drmaa_signature = re.compile(r"PBS Professional")

    version_reply = re.compile(r"^pbs_version *=", re.MULTILINE)
    array_flag = "-J"
    one_line_flag = "-w"
    endings: ClassVar[Mapping[int, tuple[State, str]]] = {
        **dict.fromkeys((-3, -16, -30), (State.NODE_FAILURE, "the node could not start the job")),
        **dict.fromkeys((-4, -5, -6, -7), (State.NODE_FAILURE, "the node's daemon restarted")),
        **dict.fromkeys((-11, -18), (State.NODE_FAILURE, "stopped to be run again")),
        **dict.fromkeys((-14, -20), (State.NODE_FAILURE, "contact with the node was lost")),
        **dict.fromkeys((-17, -19, -22), (State.FAILED, "ended by one of the site's hooks")),
        **dict.fromkeys((-24, -25), (State.FAILED, "used more CPUs than it asked for")),
        -10: (State.FAILED, "the node does not know the user"),
        -26: (State.OUT_OF_MEMORY, "over its virtual memory limit"),
        -27: (State.OUT_OF_MEMORY, "over its memory limit"),
        -28: (State.TIMEOUT, "over its CPU time limit"),
        -29: (State.TIMEOUT, "over its time limit"),
    }

    def resource_options(self, resources: Resources, settings: Settings) -> tuple[list[Option], list[Option]]:
        if resources.tasks > 1:
            return _for_tasks(resources, settings)
        extra, gpu = request.extra_options(resources), settings.gpu_resource or "ngpus"
        given = request.requested(extra)
        limits = request.limits(resources, settings, given)
        # Time, and the limits on each process, belong to the job, and are refused inside a chunk.
        chunk = {"ncpus": str(resources.threads)} | {
            name: limits.pop(name) for name in ("mem", "vmem") if name in limits
        }
        if resources.gpus:
            chunk[gpu] = str(resources.gpus)
        # PBS Pro refuses select beside the older way of asking, so an extra option decides which is used.
        if "select" in given:
            extra, chunk = request.extended(extra, "select", chunk), {}
        elif "nodes" in given:
            cpus = chunk.pop("ncpus")
            if "ncpus" not in given and "ncpus=" not in given["nodes"]:
                extra = request.extended(extra, "nodes", {"ppn": cpus})
        elif given.keys().isdisjoint(("ncpus", "mem", "vmem", "host", "vnode", "arch", "ngpus", gpu)):
            chunk = {"select": request.with_parts("1", chunk)}
        own = {name: amount for name, amount in (chunk | limits).items() if name not in given}
        return [("-l", pair) for pair in request.pairs(own)], extra

    def nodes_of_job(self, ask: Ask, variables: Mapping[str, str]) -> list[Node]:
        # The file has a line for each MPI process, and NCPUS is the threads of one.
        slots = ((host, int(variables.get("NCPUS", 1))) for host in Path(variables["PBS_NODEFILE"]).read_text().split())
        return nodes_from(slots, lambda host: ("pbs_tmrsh", host))

    def hosts_command(self, resources: Resources) -> str:
        # The file has a line for each of the job's mpiprocs.
        return """awk '{ print $1, 1 }' "$PBS_NODEFILE\""""

    def array_log(self, prefix: str) -> str:
        return f"{prefix}^array_index^"

    def deletion_batches(self, ids: Sequence[str]) -> Iterator[Sequence[str]]:
        # OpenPBS's server crashes on one qdel of a live job and a job that it has forgotten. Any job may be forgotten
        # by the time the command arrives, so only the elements of one array go together.
        by_job: dict[str, list[str]] = {}
        for element in dict.fromkeys(ids):
            by_job.setdefault(parent(element), []).append(element)
        for job, elements in by_job.items():
            yield from in_chunks([job] if job in elements else elements)

    def look_up(self, ask: Ask, ids: Sequence[str], *flags: str) -> dict[str, Attributes]:
        records = self._with_history(ask, ids, flags)
        # With -x, qstat does not follow a moved job, since the first server has a record of it: where it went.
        moved = {
            name: f"{parent(name)}@{server}"
            for name, record in records.items()
            if record.get("job_state") == "M" and (server := record.get("queue", "").partition("@")[2])
        }
        here = {name: record for name, record in records.items() if name not in moved}
        return here | self._with_history(ask, sorted(set(moved.values())), flags)

    def ending(self, record: Attributes, walltime: int | None = None) -> Status | None:
        comment = record.get("comment", "")
        if comment == "Subjob finished":
            # The server has dropped this element's record, and made one up from the array's.
            return None
        if "exit_status" not in record and record.get("substate") == "93":
            return Status(State.NODE_FAILURE, comment or "the node went down", read_usage(record))
        return super().ending(record, walltime)

    def _with_history(self, ask: Ask, ids: Sequence[str], flags: Sequence[str]) -> dict[str, Attributes]:
        try:
            return super().look_up(ask, ids, "-x", *flags)
        except Unanswered as error:
            if _NO_HISTORY not in str(error):
                raise
        return super().look_up(ask, ids, *flags)


def _for_tasks(resources: Resources, settings: Settings) -> tuple[list[Option], list[Option]]:
    """A chunk for each node, or else for each task."""
    extra, gpu = request.extra_options(resources), settings.gpu_resource or "ngpus"
    given = request.requested(extra)
    # PBS Pro refuses these beside select.
    in_chunk = rf"-l (mem|vmem|host|vnode|arch|ngpus|{re.escape(gpu)})="
    refuse_rivals((f"-l {pair}" for pair in request.pairs(given)), in_chunk)
    count = resources.nodes or resources.tasks
    each, fuller = divmod(resources.tasks, count)
    chunks = []
    for number, tasks in ((fuller, each + 1), (count - fuller, each)):
        own = request.limits(as_one_task(resources, tasks), settings, given)
        parts: dict[str, int | str] = {
            "ncpus": tasks * resources.threads,
            "mpiprocs": tasks,
            "ompthreads": resources.threads,
        }
        parts |= {name: own.pop(name) for name in ("mem", "vmem") if name in own}
        parts[gpu] = resources.gpus
        if number:
            chunks.append(":".join([str(number), *(f"{name}={value}" for name, value in parts.items() if value)]))
    own = {"select": "+".join(chunks)} | own
    if (resources.nodes or 1) > 1:
        place = given.get("place", "").split(":")
        if {"free", "pack", "vscatter"}.intersection(place):
            raise ConfigError(f'the option "-l place={given["place"]}" may put two nodes\' tasks on one: use scatter')
        if "place" not in given:
            own["place"] = "scatter"
        elif "scatter" not in place:
            extra = [tuple(re.sub(r"(^|,)place=", r"\1place=scatter:", word) for word in option) for option in extra]
    return [("-l", pair) for pair in request.pairs(own)], extra


SCHEDULER = PBSPro
