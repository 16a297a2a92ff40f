"""Tells a Slurm job that waits for its turn under a limit from one that is over the limit all by itself.

squeue gives the same reason for both, so the job's request is compared with the limit that the reason names.
"""

from __future__ import annotations

import functools
import getpass
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gridflow.model.resources import MIB
from gridflow.schedulers._slurm_replies import read_bytes, read_seconds

JOB_FORMAT = "ArrayJobID:|,QOS:|,Account:|,Partition:|,TimeLimit:|,tres-alloc:"

_RESOURCE = "(Cpu|Mem|Memory|Node|GRES|Billing|License|Unknown)"
_SHARED_LIMITS = {
    re.compile(f"AssocGrp{_RESOURCE}(?:Limit)?"): "association",
    re.compile(f"QOSGrp{_RESOURCE}(?:Limit)?"): "GrpTRES",
    re.compile(f"QOSMax{_RESOURCE}PerUser(?:Limit)?"): "MaxTRESPU",
    re.compile(f"Max{_RESOURCE}PerAccount"): "MaxTRESPA",
}
# Slurm 24.11 says PartitionConfig of an account that is not allowed.
_BY_PARTITION = re.compile(
    r"Partition(NodeLimit|TimeLimit|Config)|(QOS|Account)NotAllowed|Job's (QOS|account) not permitted.*"
)
# The QOS and the account of a job at a site without accounting.
_NONE = ("", "(null)", "N/A")
_QOS_COLUMNS = ("Name", "Flags", "GrpTRES", "MaxTRESPU", "MaxTRESPA")

Table = Mapping[str, Mapping[str, str]]


class Waiting(NamedTuple):
    """A line of `JOB_FORMAT`."""

    number: str
    qos: str
    account: str
    partitions: str
    time: str
    resources: str


class Association(NamedTuple):
    cluster: str
    account: str
    user: str
    partition: str
    parent: str
    limits: str


def is_suspect(reason: str) -> bool:
    return any(pattern.fullmatch(reason) for pattern in (_BY_PARTITION, *_SHARED_LIMITS))


class Limits:
    """Each table is asked for once, and only if it is needed."""

    def __init__(self, answer: Callable[[Sequence[str]], str], clusters: Sequence[str]) -> None:
        self._answer = functools.cache(answer)
        self._clusters = clusters

    def obstacle(self, job: Waiting, reason: str) -> str | None:
        """What keeps the job from ever starting. Raises `Unanswered`."""
        if _BY_PARTITION.fullmatch(reason):
            obstacles = [self._in_partition(job, name) for name in job.partitions.split(",")]
            return "; ".join(filter(None, obstacles)) if all(obstacles) else None
        for pattern, kind in _SHARED_LIMITS.items():
            if named := pattern.fullmatch(reason):
                excesses = list(self._excesses(job, kind, named[1].lower().removesuffix("ory")))
                return excesses[0] if excesses and all(excesses) else None
        return None

    def _excesses(self, job: Waiting, kind: str, resource: str) -> Iterator[str | None]:
        """One for each limit that may be the one in force."""
        if kind == "association":
            yield from self._in_associations(job, resource)
            return
        partitions = [self._partitions.get(name, {}).get("QoS") for name in job.partitions.split(",")]
        for name in filter(self._qos.get, (job.qos, *filter(None, partitions))):
            if any(_is_of(resource, limited) for limited in _amounts(self._qos[name][kind])):
                yield _excess(job, self._qos[name][kind], resource, f"the QOS {name}")

    def _in_associations(self, job: Waiting, resource: str) -> Iterator[str | None]:
        by_cluster: dict[str, str | None] = {}
        for one in self._lineage(job.account):
            if not one.user or (one.user == getpass.getuser() and one.partition in ("", job.partitions)):
                excess = _excess(job, one.limits, resource, f"account {one.account}")
                by_cluster[one.cluster] = by_cluster.get(one.cluster) or excess
        yield from by_cluster.values()

    def _lineage(self, account: str) -> list[Association]:
        """Those of the account and its users, and then that of each account above it on the same cluster."""
        lineage = self._associations(account)
        for one in lineage:
            if one.parent and not one.user:
                above = self._associations(one.parent)
                lineage += [other for other in above if other.cluster == one.cluster and not other.user]
        return lineage

    def _associations(self, account: str) -> list[Association]:
        columns = "format=Cluster,Account,User,Partition,ParentName,GrpTRES"
        lines = self._answer(("sacctmgr", "-nP", "show", "assoc", f"accounts={account}", columns)).splitlines()
        return [Association(*row) for line in lines if len(row := line.split("|")) == len(Association._fields)]

    def _is_barred(self, account: str, partition: Mapping[str, str]) -> bool:
        """Since Slurm 23.02, what a partition says of an account holds for those below it."""
        allowed, denied = partition.get("AllowAccounts", "ALL"), partition.get("DenyAccounts", "")
        if account in _NONE or (allowed == "ALL" and not denied):
            return False
        names = {account, *(one.account for one in self._lineage(account))}
        return not names.isdisjoint(denied.split(",")) if allowed == "ALL" else names.isdisjoint(allowed.split(","))

    def _in_partition(self, job: Waiting, name: str) -> str | None:
        partition = self._partitions.get(name, {})
        allowed = partition.get("AllowQos", "ALL").split(",")
        if job.qos in partition.get("DenyQos", "").split(",") or {job.qos, "ALL"}.isdisjoint(allowed):
            return f"partition {name} does not take the QOS {job.qos}"
        if self._is_barred(job.account, partition):
            return f"partition {name} does not take the account {job.account}"
        nodes, lifted = _amounts(job.resources).get("node", 1), ""
        if job.qos not in _NONE:
            lifted = self._qos.get(job.qos, {}).get("Flags", "")
        for key, is_beyond in (("TotalNodes", int.__gt__), ("MaxNodes", int.__gt__), ("MinNodes", int.__lt__)):
            limit = partition.get(key, "")
            if limit.isdigit() and is_beyond(nodes, int(limit)) and f"Partition{key}" not in lifted:
                return f"it asks for {nodes} node{'s' * (nodes > 1)}, and partition {name} has {key}={limit}"
        cpus, total = _amounts(job.resources).get("cpu", 0), partition.get("TotalCPUs", "")
        if total.isdigit() and 0 < int(total) < cpus:
            return f"it asks for {cpus} CPUs, and partition {name} has TotalCPUs={total}"
        asked, most = read_seconds(job.time), read_seconds(partition.get("MaxTime", ""))
        if asked and most and asked > most and "PartitionTimeLimit" not in lifted:
            return f"it asks for {job.time}, and partition {name} has MaxTime={partition['MaxTime']}"
        return None

    @functools.cached_property
    def _partitions(self) -> Table:
        lines = self._answer(("scontrol", *self._clusters, "--all", "--oneliner", "show", "partition")).splitlines()
        rows = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines)
        return {row["PartitionName"]: row for row in rows if "PartitionName" in row}

    @functools.cached_property
    def _qos(self) -> Table:
        lines = self._answer(("sacctmgr", "-nP", "show", "qos", f"format={','.join(_QOS_COLUMNS)}")).splitlines()
        rows = (line.split("|") for line in lines)
        return {row[0]: dict(zip(_QOS_COLUMNS, row, strict=True)) for row in rows if len(row) == len(_QOS_COLUMNS)}


def _excess(job: Waiting, limits: str, resource: str, owner: str) -> str | None:
    asked = _amounts(job.resources)
    for name, most in _amounts(limits).items():
        if _is_of(resource, name) and asked.get(name, 0) > most:
            unit = "M" * (name == "mem")
            return f"it asks for {name}={asked[name]}{unit}, and {owner} allows {most}{unit} in all"
    return None


def _is_of(resource: str, name: str) -> bool:
    return resource in ("unknown", name.partition("/")[0])


def _amounts(text: str) -> dict[str, int]:
    """From `cpu=4,mem=2G,gres/gpu=1`, with memory in MiB."""
    amounts = {}
    for name, _, value in (part.partition("=") for part in text.split(",")):
        if (amount := read_bytes(value)) is not None:
            amounts[name] = amount // MIB if name == "mem" and not value.isdigit() else amount
    return amounts
