"""How a file was made, back to its sources, from what was recorded as the jobs ran."""

from __future__ import annotations

import functools
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from textwrap import indent
from typing import Any

from gridflow.errors import ConfigError
from gridflow.store.folder import StateFolder
from gridflow.store.records import read_owned
from gridflow.workflow.read.text import path_key
from gridflow.workflow.run.checkpoint import read_checkpoint
from gridflow.workflow.run.leftovers import named
from gridflow.workflow.run.provenance import Line, read_provenance
from gridflow.workflow.run.stamps import FOLDER, Stamp, Stamps

VERSION = 1

Entry = dict[str, Any]

_NOTES = {
    "source": "a source",
    "supplied": "supplied by a person, and made by no job",
    "edited": "changed by a person since",
}
_STATES = {"gone": "no longer there", "changed": "another file is there now"}
_OF_A_JOB = ("command", "job_id", "executor", "hostname", "start_time", "end_time")
_FILES_SHOWN = 50


class Lineage:
    """A file is known by its version, so a chain leads to what a job read even if that has been made anew since."""

    def __init__(self, folder: StateFolder) -> None:
        self._folder = folder
        checkpoint, self._log = read_checkpoint(folder.path), read_provenance(folder.path)
        self._records, self._recorded = checkpoint.records, dict(checkpoint.files)
        self._stamps = Stamps(folder.directory, checkpoint.files)
        self._makers: dict[str, list[Line]] = defaultdict(list)
        self._by_serial: dict[tuple[str, int], Line] = {}
        for job in self._log.jobs:
            self._by_serial[job["instance"], job["serial"]] = job
            for key in job["outputs"]:
                self._makers[key].append(job)
        self._touched = {item: line["time"] for line in self._log.touches for item in line["outputs"].items()}

    def of(self, path: str) -> Entry:
        key = self._key(path)
        target = self._input(key, (self._stamps.look(key) or self._recorded[key]).version, math.inf)
        steps: dict[tuple[str, int], Entry] = {}
        pending = _makers_of([target])
        for job in pending:
            if job in self._by_serial and job not in steps:
                steps[job] = self._step(line := self._by_serial[job])
                pending += (*_makers_of(steps[job]["inputs"]), *self._named_jobs(line).items())
        latest_first = sorted(steps.values(), key=lambda step: -step["serial"])
        return {"version": VERSION, "directory": self._folder.directory, "file": target, "steps": latest_first}

    def _key(self, path: str) -> str:
        directory = self._folder.directory
        parent, name = os.path.split(os.path.abspath(path))
        spellings = (os.path.abspath(path), os.path.join(os.path.realpath(parent), name), os.path.realpath(path))
        homes = (directory, os.path.realpath(directory))
        keys = [path_key(one, home) for one in spellings for home in homes]
        keys += [os.path.relpath(spellings[0], directory), path_key(path, directory)]
        if key := next(filter(self._recorded.__contains__, keys), None):
            return key
        what = "no rule has made or read it" if os.path.lexists(path) else "it does not exist"
        raise ConfigError(f"there is no record of {path} in {directory}: {what}")

    def _file(self, key: str, version: int) -> Entry:
        now = self._stamps.look(key)
        entry: Entry = {"path": key, "state": "gone" if not now else "present" if now.version == version else "changed"}
        stamp = self._stamp(key, version)
        facts = (stamp.size, stamp.modified, stamp.digest) if stamp else self._log.retired.get(version)
        size, modified, digest = facts or (None, None, None)
        if size != FOLDER:
            algorithm, _, digest = (digest or "").rpartition(":")
            entry |= {"size": size, "modified": modified and modified / 1e9, algorithm or "sha256": digest or None}
        return entry | ({"touched": self._touched[key, version]} if (key, version) in self._touched else {})

    def _input(self, key: str, version: int, read_at: float) -> Entry:
        """With where it came from. `read_at` is the serial of the job that read it."""
        stamp, earlier = self._stamp(key, version), [job for job in self._makers[key] if job["serial"] < read_at]
        maker = next((job for job in reversed(earlier) if job["outputs"][key] == version), None)
        if maker := maker or self._unlogged(key, version):
            origin = "made"
        elif earlier and (not stamp or stamp.owner):
            maker, origin = earlier[-1], "edited"
        else:
            origin = "supplied" if stamp and stamp.owner else "source"
        made_by = {"made_by": maker and maker["instance"], "serial": maker and maker["serial"]}
        return {**self._file(key, version), "origin": origin, **made_by}

    def _step(self, job: Line) -> Entry:
        shared, inputs = self._log.shared, []
        for key, version in job["inputs"].items():
            files = {key: version} if isinstance(version, int) else shared.get(version or "", {}).get("files")
            if files is None:
                inputs.append({"path": key, "origin": "unknown" if version else "absent"})
            inputs += [self._input(one, its, job["serial"]) for one, its in sorted((files or {}).items()) if its]
        return {
            **{key: job.get(key) for key in ("instance", "rule", "serial", *_OF_A_JOB)},
            **{"config": {}, "params": {}, "environment": None, **shared.get(job.get("step", ""), {})},
            "inputs": inputs,
            "outputs": [self._file(key, version) for key, version in job["outputs"].items()],
            "depends_on": list(self._named_jobs(job)),
            "is_complete": "step" in job,
        }

    def _named_jobs(self, job: Line) -> dict[str, int]:
        return dict(self._log.shared.get(job.get("after", ""), {}).get("jobs", {}))

    def _stamp(self, key: str, version: int) -> Stamp | None:
        stamps = (self._recorded.get(key), self._stamps.known.get(key))
        return next((stamp for stamp in stamps if stamp and stamp.version == version), None)

    def _unlogged(self, key: str, version: int) -> Line | None:
        """The job of an earlier gridflow, which kept no such log. The checkpoint and the journals know a part."""
        stamp = self._stamp(key, version)
        if not (stamp and stamp.owner and (stamp.made == version or isinstance(stamp.made, str))):
            return None
        if not (done := (record := self._records.get(stamp.owner, {})).get("done")):
            return None
        versions = done["inputs"] if isinstance(done.get("inputs"), list) else ()
        job = {
            **{"instance": stamp.owner, "serial": done["serial"], "rule": record.get("rule")},
            **{"job_id": record.get("job_id"), **self._journalled.get((stamp.owner, record.get("job_id")), {})},
            "inputs": {self._keys[one]: one for one in versions if one in self._keys},
            "outputs": {key: version},
        }
        return self._by_serial.setdefault((stamp.owner, done["serial"]), job)

    @functools.cached_property
    def _keys(self) -> dict[int, str]:
        return {stamp.version: key for key, stamp in self._recorded.items()}

    @functools.cached_property
    def _journalled(self) -> dict[tuple[str, str | None], Line]:
        return {
            (one.label, one.job_id): {
                "command": one.statement,
                "start_time": one.usage.start_time,
                "end_time": one.usage.end_time,
            }
            for _, one in read_owned(self._folder)
        }


def as_lines(lineage: Entry) -> Iterator[str]:
    yield _described(lineage["file"])
    for step in lineage["steps"]:
        yield f"\n{step['instance']} (rule {step['rule']})"
        yield from (indent(line, "  ") for line in _step_lines(step))


def _step_lines(step: Entry) -> Iterator[str]:
    job = " ".join(filter(None, (step["executor"], step["job_id"], step["hostname"] and f"on {step['hostname']}")))
    yield f"job: {job or 'not recorded'}, from {spelled_time(step['start_time'])} to {spelled_time(step['end_time'])}"
    yield from (f"{key}: {step[key]}" for key in ("workflow", "origin") if step.get(key))
    yield from (f"{key}: {spelled_table(step[key])}" for key in ("environment", "config", "params") if step[key])
    yield f"command:\n{indent((step['command'] or '# not recorded').strip(), '  ')}"
    for key in ("inputs", "outputs"):
        yield from (f"{key[:-1]}: {_described(entry)}" for entry in step[key][:_FILES_SHOWN])
        if len(step[key]) > _FILES_SHOWN:
            yield f"and {len(step[key]) - _FILES_SHOWN:,} more {key}: --json has all"
    if step["depends_on"]:
        yield f"after: {named(step['depends_on'], _FILES_SHOWN)}"
    if not step["is_complete"]:
        yield "An earlier gridflow ran this job, so its record may lack inputs."


def _makers_of(files: Iterable[Entry]) -> list[tuple[str, int]]:
    return [(file["made_by"], file["serial"]) for file in files if file.get("made_by")]


def spelled_table(table: Mapping[str, object]) -> str:
    """Less the text of an environment's file."""
    values = (
        (key, " ".join(value) if isinstance(value, list) else value) for key, value in table.items() if key != "file"
    )
    return ", ".join(f"{key} = {value}" for key, value in values)


def spelled_time(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds)) if seconds else "an unknown time"


def _described(entry: Entry) -> str:
    facts = [f"{entry['size']:,} bytes"] if entry.get("size") is not None else []
    facts += [f"{name} {entry[name]}" for name in ("sha256", "md5") if entry.get(name)]
    facts += [f"made by {entry['made_by']}"] if entry.get("made_by") else []
    facts += filter(None, (_NOTES.get(entry.get("origin", "")), _STATES.get(entry.get("state", ""))))
    facts += [f"accepted with --touch at {spelled_time(entry['touched'])}"] if "touched" in entry else []
    return f"{entry['path']} ({'; '.join(facts) or entry.get('origin', 'a folder')})"
