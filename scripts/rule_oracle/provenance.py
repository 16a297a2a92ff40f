"""The checks on what `gridflow provenance` says of a file."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterator

from scripts.oracle.judge import Fault
from scripts.rule_oracle.commands import Reply
from scripts.rule_oracle.model import Files, Instance

_FAULT = "provenance was wrong"


class Lineage:
    """What went into each instance's files when its job ran. A maker may have run since, and given the same bytes."""

    def __init__(self) -> None:
        self.sources: dict[str, set[str]] = {}
        """By tag, for the jobs whose run was compared with the model."""

    def forget(self, tags: Collection[str]) -> None:
        for tag in tags:
            self.sources.pop(tag.partition("+")[0], None)

    def saw_result(self, instances: Collection[Instance], started: Collection[str], by_hand: Collection[str]) -> None:
        """`instances` are in the model's order. `by_hand` has the tags of those whose files a person has changed."""
        self.forget(by_hand)
        for each in instances:
            # The model does not follow which of a transform's chunks are new.
            if each.state == "completed" and each.tag in started and each.rule.makes != "transform":
                makers = [one for one in each.needs if one not in each.named and one.files.keys() & each.read]
                own = {file for file in each.read if not file.startswith("out/")}
                self.sources[each.tag] = own.union(*(self.sources.get(maker.tag, ()) for maker in makers))


def check(reply: Reply, sources: set[str], contents: Files) -> Iterator[Fault]:
    if reply.status:
        yield Fault(_FAULT, f"exit status {reply.status}: {reply.message[-300:]}")
        return
    asked, steps = reply.data["file"], reply.data["steps"]
    if asked["state"] != "present":
        yield Fault(_FAULT, f"{asked['path']} is there, and is said to be {asked['state']}")
    inputs = [file for step in steps for file in step["inputs"] if file["origin"] != "absent"]
    for file in (asked, *inputs, *(file for step in steps for file in step["outputs"])):
        path = file["path"]
        if file["state"] == "present" and not any(other.startswith(f"{path.rstrip('/')}/") for other in contents):
            kind = "md5" if "md5" in file else "sha256"
            if path not in contents or file.get(kind) != hashlib.new(kind, contents[path].encode()).hexdigest():
                yield Fault(_FAULT, f"{path} does not have the {kind} {file.get(kind)}")
    if unreached := sources - {file["path"] for file in inputs}:
        yield Fault(_FAULT, f"the chain of {asked['path']} does not reach {min(unreached)}")
