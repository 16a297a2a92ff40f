"""Where gridflow may run an instance although nothing that it depends on has changed. Each entry gives its reason."""

from __future__ import annotations

from collections.abc import Callable, Collection

from scripts.rule_oracle.model import Instance, Model


def _follows_a_named_rule(instance: Instance, started: Collection[str]) -> bool:
    """`depends_on` does not say which files matter, so each run of what it names counts."""
    return any(need.tag in started for need in instance.named)


def _reads_a_new_marker(instance: Instance, started: Collection[str]) -> bool:
    """An empty file counts as changed whenever it is made."""
    return "" in instance.read.values()


def _has_chunks(instance: Instance, started: Collection[str]) -> bool:
    """The model does not follow a transform's chunks, which are the inputs of its last job."""
    return instance.rule.makes == "transform" and any(tag.startswith(f"{instance.tag}+") for tag in started)


MAY_RUN_AGAIN: tuple[Callable[[Instance, Collection[str]], bool], ...] = (
    _follows_a_named_rule,
    _reads_a_new_marker,
    _has_chunks,
)


def circumstances(model: Model, instance: Instance) -> object:
    """While these stay equal, the instance is current."""
    workflow = model.workflow
    # The prelude is part of every command, and a group is part of an instance's name.
    prelude = any("prelude" in rule.uses for rule in workflow.rules) and workflow.value("prelude")
    spelled = [workflow.rule(read.of) for read in instance.rule.reads]
    shape = [(rule.folder, rule.fan, rule.makes, rule.is_reference and rule.name) for rule in spelled if rule]
    return (
        # To switch these on or off is no reason to run.
        instance.rule.but(is_protected=False, temporary="no"),
        instance.wildcards,
        model.header(instance),
        prelude,
        shape,
        [(need.rule.full_name, need.wildcards, need.state, need.files) for need in instance.named],
        # The number of rows decides whether a lane is part of a name.
        instance.named and workflow.lanes,
        # The path of a skipped maker stays in the command.
        instance.sought,
        # They name and order the chunks, which the command of a combine lists.
        instance.rule.makes == "transform" and workflow.values,
        [*instance.read.items()],
        instance.made,
    )
