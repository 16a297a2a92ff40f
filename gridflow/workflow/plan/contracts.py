"""An include's `inputs` and `outputs`: what its host has to provide, and may read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gridflow.errors import ConfigError
from gridflow.workflow.plan.model import Instance, Plan
from gridflow.workflow.plan.paths import index_of
from gridflow.workflow.read.templates import Parser
from gridflow.workflow.read.text import GLOB_PART, as_glob, matches, path_key
from gridflow.workflow.read.workflow import Module, Workflow


def check_contracts(workflow: Workflow, plan: Plan) -> None:
    """A breach is only a warning, since the first release ran such files."""
    for module in workflow.modules if plan.is_final else ():
        for text, path in _patterns(workflow, module, module.include.inputs):
            if not (any(plan.outputs.overlapping(path)) or matches(path, plan.directory)):
                module.host.warn("include.inputs", f'"{module.name}" needs "{text}", and no rule makes it: add one')
        if module.include.outputs:
            _check_outputs(workflow, plan, module)


def _check_outputs(workflow: Workflow, plan: Plan, module: Module) -> None:
    names = {rule.name for rule in module.rules}

    def is_inside(instance: Instance) -> bool:
        return instance.step.rule.name in names

    offered = dict(_patterns(workflow, module, module.include.outputs))
    for text, path in offered.items():
        if not any(map(is_inside, (*plan.outputs.overlapping(path), *plan.unmade.overlapping(path)))):
            module.host.warn("include.outputs", f'no rule of "{module.name}" makes "{text}": correct the path')
    index = index_of(offered.values(), plan.directory)
    for reader in (instance for instance in plan.by_name.values() if not is_inside(instance)):
        for key in (path_key(path, plan.directory) for path in reader.inputs):
            if (maker := plan.outputs.by_key.get(key)) and is_inside(maker) and not any(index.covering(key)):
                reader.step.location.warn("input", f'"{key}" is not among the outputs of the include "{module.name}"')


def _patterns(workflow: Workflow, module: Module, texts: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each text, with a path in which `*` stands for its wildcards."""
    for text in texts:
        try:
            pieces = Parser(workflow.config, {}).parse(text)
        except ConfigError as error:
            module.host.warn("include", error)
            continue
        if path := "".join(piece if isinstance(piece, str) else "*" for piece in pieces):
            yield text, as_glob(path) if GLOB_PART.search(path) else path
