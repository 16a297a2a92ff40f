"""Temporary files that turn out to be needed only at their reader's turn, when their makers have been passed."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from gridflow.workflow.plan.model import Barrier, Instance, Node, instances_of
from gridflow.workflow.plan.readers import Reading
from gridflow.workflow.read.text import path_key
from gridflow.workflow.run.freshness import Freshness


class Remaking:
    def __init__(self, freshness: Freshness) -> None:
        self._freshness, self._progress = freshness, freshness.progress
        self._before: dict[Instance, dict[str, int]] = {}
        """Those that are being made again, each with the versions of the files that it had made."""
        self._asked: set[tuple[Instance, Instance]] = set()
        self._whole: set[Reading] = set()

    def awaited_by(self, instance: Instance) -> list[Instance]:
        """Those that it needs, and that are being made again."""
        needs = (one for need in instance.needs for one in instances_of(need)) if self._before else ()
        return [one for one in dict.fromkeys(needs) if one in self._before]

    def gone_needs(self, reader: Instance) -> list[Instance]:
        return self._freshness.temporaries.gone_needs(reader, self._whole)

    def has_asked(self, reader: Instance, maker: Instance) -> bool:
        return (reader, maker) in self._asked

    def ask(self, reader: Instance, maker: Instance) -> bool:
        """Whether the maker has to be lined up, which another reader may have seen to."""
        self._asked.add((reader, maker))
        if maker in self._before:
            return False
        self._before[maker] = self._versions(maker)
        self._freshness.wanted_again.add(maker)
        self._progress.reopen(maker.name)
        return True

    def is_read_now(self, maker: Instance, in_flight: Iterable[Instance]) -> bool:
        """Whether a job may be reading its other outputs, which it would write anew."""
        return maker in self._before and not set(in_flight).isdisjoint(self._followers(maker))

    def finish(self, maker: Instance, pending: Container[Node]) -> None:
        """`pending` are the instances that the run has lined up."""
        if (before := self._before.pop(maker, None)) is None:
            return
        self._freshness.wanted_again.discard(maker)
        self._freshness.forget_looks()
        is_same = self._versions(maker) == before
        for follower in self._followers(maker):
            was_judged = follower not in pending or follower.name in self._progress.settled
            if was_judged and not is_same:
                self._progress.made_otherwise.add(maker.name)
                self._progress.doubted.add(follower.name)

    def reopen_doubted(self) -> bool:
        """Those that were judged by a file which has since come out otherwise, and all after them. Whether any were."""
        if not self._progress.doubted:
            return False
        doubted: set[Node] = set()
        for node in self._freshness.plan.nodes:
            if not doubted.isdisjoint(node.needs) or (
                isinstance(node, Instance) and node.name in self._progress.doubted
            ):
                doubted.add(node)
                if isinstance(node, Instance) and node.name in self._progress.settled:
                    self._progress.reopen(node.name)
        self._progress.doubted.clear()
        return True

    def _versions(self, maker: Instance) -> dict[str, int]:
        freshness = self._freshness
        members = freshness.checkpoint.records.get(maker.name, {}).get("done", {}).get("members", ())
        keys = (*(path_key(path, freshness.plan.directory) for path in maker.products), *members)
        return {key: stamp.version for key in keys if (stamp := freshness.stamps.known.get(key))}

    def _followers(self, maker: Instance) -> Iterator[Instance]:
        for node in self._needed_by[maker]:
            if isinstance(node, Barrier):
                yield from (one for one in self._needed_by[node] if isinstance(one, Instance))
            else:
                yield node

    @functools.cached_property
    def _needed_by(self) -> dict[Node, list[Node]]:
        needed_by: dict[Node, list[Node]] = defaultdict(list)
        for node in self._freshness.plan.nodes:
            for need in node.needs:
                needed_by[need].append(node)
        return needed_by
