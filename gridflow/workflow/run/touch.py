"""`--touch`: the outputs that are there are taken as current, on the user's word."""

from __future__ import annotations

import os
from collections.abc import Mapping

from gridflow.workflow.plan.model import Instance
from gridflow.workflow.read.text import Glob, path_key
from gridflow.workflow.run.checkpoint import InstanceRecord
from gridflow.workflow.run.outputs import Outputs
from gridflow.workflow.run.stamps import Stamps
from gridflow.workflow.run.temporary import Temporaries


class Toucher:
    def __init__(
        self,
        records: Mapping[str, InstanceRecord],
        stamps: Stamps,
        outputs: Outputs,
        temporaries: Temporaries,
        script: str,
    ) -> None:
        self._records, self._stamps, self._outputs, self._temporaries = records, stamps, outputs, temporaries
        self._script = script
        self._verdicts: dict[Instance, bool] = {}

    def can_accept(self, instance: Instance) -> bool:
        """Not what a job may still be writing. A temporary output may have gone, if what reads it is there."""
        if instance not in self._verdicts:
            self._verdicts[instance] = False
            self._verdicts[instance] = self._judge(instance)
        return self._verdicts[instance]

    def accept(self, instance: Instance) -> list[str]:
        """Returns the files that its globs and folders must keep having."""
        stamps, directory = self._stamps, instance.step.request.directory
        gone = [key for key in self._temporaries.keys(instance) if not os.path.lexists(stamps.path(key))]
        keys = [path_key(path, directory) for path in instance.results if type(path) is not Glob]
        members = self._outputs.accept(instance, keeps_made=True)
        for key in (key for key in keys if key not in gone and not stamps.status(key)):
            stamps.imagine(key, instance.name, self._script)
        return sorted({*members, *gone}.difference(keys))

    def _judge(self, instance: Instance) -> bool:
        record, readers = self._records.get(instance.name, {}), self._temporaries.readers
        if "attempt" in record or not (instance.results or "done" in record or not instance.step.command):
            return False
        if not (absent := [path for path in instance.results if self._outputs.is_absent(instance, path)]):
            return True
        if not set(absent) <= set(readers.paths.get(instance, ())):
            return False
        is_named = not any(type(path) is Glob for path in absent)
        its_readers = list(readers.readers(instance))
        is_vouched_for = all(map(self.can_accept, its_readers)) and (its_readers or len(absent) < len(instance.results))
        return "done" in record or (is_named and bool(is_vouched_for))
