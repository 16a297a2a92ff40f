"""How rules wait for [[references]], which they seldom list among their inputs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gridflow.workflow.plan.expansion import Expansion
from gridflow.workflow.plan.model import Instance, comes_after, steps_before
from gridflow.workflow.read.templates import Pieces, Quoted
from gridflow.workflow.read.workflow import Index


def link_indexes(active: Sequence[Expansion]) -> None:
    """A rule that names an index reads it. Any other may read it too, through a script, and so it only waits."""
    references = [one for one in active if one.index and one.instances]
    if not references:
        return
    before = steps_before(instance for one in active for instance in one.instances)
    texts = {one: "".join(text for pieces in one.texts for text in (*_literals(pieces), " ")) for one in active}
    for number, reference in enumerate(references):
        builder, index = reference.instances[0], reference.index
        assert index
        later = [
            one
            for one in active
            if one not in references[: number + 1] and not comes_after(builder.step, one.step, before)
        ]
        readers = [one for one in later if _names(texts[one], index, one)]
        if index.is_derived:
            is_read = readers or any(builder.step in steps for steps in before.values())
            # Few machines have all the programs of the derived indexes.
            reference.rule.required, reference.rule.optional = bool(is_read), not is_read
            reference.step.program = None if is_read else str(reference.rule.shell).split()[0]
        for one in later:
            may_read = not index.is_derived and not (one.index and one.rule.input)
            if one in readers or (may_read and not comes_after(one.step, builder.step, before)):
                before[one.step].add(builder.step)
                for instance in (instance for instance in one.instances if one in readers or instance.step is one.step):
                    _link(instance, builder, one in readers)


def _link(instance: Instance, builder: Instance, reads: bool) -> None:
    if builder not in instance.needs:
        instance.needs += (builder,)
    if reads:
        instance.watched += tuple(
            [path for path in builder.outputs if path not in (*instance.inputs, *instance.watched)]
        )


def _names(text: str, index: Index, reader: Expansion) -> bool:
    # Every index of a genome names that genome, and needs no other index for it.
    own = set(map(_bare, (*reader.rule.input, *reader.index.reads))) if reader.index else ()
    patterns = [rf"{re.escape(start)}(?![\w-])" for start in index.starts]
    patterns += [rf"{re.escape(path)}/?(?![\w./\0-])" for path in index.paths if path not in own]
    return any(re.search(rf"(?<![\w.-]){pattern}", text) for pattern in patterns)


def _bare(path: str) -> str:
    return path.removeprefix("./")


def _literals(pieces: Pieces) -> Iterator[str]:
    for piece in pieces:
        if isinstance(piece, Quoted):
            yield from _literals(piece.pieces)
        else:
            yield piece if isinstance(piece, str) else "\0"
