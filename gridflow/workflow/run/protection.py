"""`protected_output`: files that neither a run nor `clean` may remove or write over."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from gridflow.workflow.plan.model import Instance, Plan
from gridflow.workflow.plan.paths import PathIndex, index_of
from gridflow.workflow.read.text import path_key
from gridflow.workflow.run.checkpoint import InstanceRecord, recorded_outputs
from gridflow.workflow.run.leftovers import named
from gridflow.workflow.run.outputs import Outputs
from gridflow.workflow.run.stamps import Stamps


class Protection:
    def __init__(self, plan: Plan, records: Mapping[str, InstanceRecord], stamps: Stamps, outputs: Outputs) -> None:
        self._plan, self._records, self._stamps, self._outputs = plan, records, stamps, outputs

    @property
    def is_used(self) -> bool:
        return bool(self._declared.by_key or self._earlier)

    def covers(self, key: str) -> bool:
        """A file stays protected when its sample is dropped, or its rule is renamed or switched off."""
        if any(self._declared.covering(key)):
            return True
        stamp = self._stamps.known.get(key)
        return bool(stamp and stamp.owner in self._earlier and any(self._earlier[stamp.owner].covering(key)))

    def in_the_way(self, instance: Instance) -> list[str]:
        """The protected files that a run of the instance would replace. What an open attempt has written is none."""
        if not self.is_used or "attempt" in self._records.get(instance.name, ()):
            return []
        log = instance.log and path_key(instance.log, self._plan.directory)
        found = [log] if log and self.covers(log) and self._stamps.status(log) else []
        for path in instance.products if instance.marks.protected or self._earlier else ():
            contents = self._outputs.contents(instance, path)
            own = (key for key in contents.files() if not contents.is_common_folder or self._is_owner(instance, key))
            found += filter(self.covers, own)
        return list(dict.fromkeys(found))

    def _is_owner(self, instance: Instance, key: str) -> bool:
        return (stamp := self._stamps.known.get(key)) is not None and stamp.owner == instance.name

    @functools.cached_property
    def _declared(self) -> PathIndex[bool]:
        return index_of(
            (path for one in self._plan.by_name.values() for path in one.marks.protected), self._plan.directory
        )

    @functools.cached_property
    def _earlier(self) -> dict[str, PathIndex[bool]]:
        return {
            name: index_of(recorded_outputs(record, "protected"), self._plan.directory)
            for name, record in self._records.items()
            if "protected" in record and name not in self._plan.by_name
        }


def describe_protected(name: str, keys: list[str], reason: str) -> str:
    return (
        f"{name} would write over the protected {named(keys)}, because {reason}: move that away to have it made again. "
        "If all the outputs are there and still right, --touch accepts them"
    )
