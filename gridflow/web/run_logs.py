"""The logs of a run and of its instances. While a run goes on a cluster, they are read there."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from gridflow.remote.detached import DetachedRun, log_of_attempt
from gridflow.remote.paths import CHECKPOINT, OutsideFolder, plain
from gridflow.remote.shell import RemoteError, Unreachable
from gridflow.web.folder import RunFolder
from gridflow.web.follower import RunFollower
from gridflow.web.logs import logs_from
from gridflow.web.refusals import NotFound
from gridflow.web.rule_log import NOT_MASKED, recorded
from gridflow.web.schemas import Instance, Logs, RuleLog, Run, Stream


class RunLogs:
    def __init__(self, run: Run, follower: RunFollower) -> None:
        self._run, self._follower = run, follower
        self._folder = RunFolder(follower.folder(run), run.cluster_id)

    def ends(self, name: str) -> Logs:
        """Without a name, that of `gridflow run` itself."""
        if not name:
            return logs_from({"stdout": self._folder.driver_log()})
        instance, source = self._folder.instance(name), self._source()
        ends = {stream: source.tail(path) for stream, path in _streams(instance).items()}
        if (own := _rule_log(source, instance)) and not own.left_out:
            try:
                ends["rule_log"] = source.tail(plain(own.path))
            except Unreachable:
                raise
            except (OutsideFolder, RemoteError):
                own.left_out = "it is outside the run's folder"
        return logs_from(ends, own)

    def whole(self, name: str, stream: Stream) -> Iterator[bytes]:
        source = self._source()
        paths: dict[Stream, str] = {"stdout": log_of_attempt(self._run.attempt)}
        if name:
            paths = _streams(instance := self._folder.instance(name))
            if (own := _rule_log(source, instance)) and not own.left_out:
                paths["rule_log"] = plain(own.path)
        if stream not in paths:
            raise NotFound("There is no such log.")
        if not name and self._run.cluster_id and source is self._folder:
            return self._folder.fetched_driver_log()
        return source.whole(paths[stream])

    def _source(self) -> RunFolder | DetachedRun:
        return self._follower.detached(self._run) if self._run.is_active and self._run.cluster_id else self._folder


def _streams(instance: Instance) -> dict[Stream, str]:
    paths: dict[Stream, str | None] = {"stdout": instance.stdout, "stderr": instance.stderr}
    return {stream: path for stream, path in paths.items() if path}


def _rule_log(source: RunFolder | DetachedRun, instance: Instance) -> RuleLog | None:
    # Until the instance's job runs, the file is that of an earlier job.
    if not instance.stdout or instance.state == "pending":
        return None
    record = recorded(partial(source.lines_with, CHECKPOINT), instance.name)
    log = record.get("own_log")
    if not (isinstance(log, dict) and isinstance(path := log.get("path"), str)):
        return None
    return RuleLog(path=path, left_out=NOT_MASKED if log.get("has_secrets") and "attempt" in record else None)
