"""A rule's software environment: which of its three sources applies, and where its files are."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from gridflow.environments import Environment, parse_environment
from gridflow.errors import ConfigError, did_you_mean
from gridflow.model.settings import parse_option, text
from gridflow.workflow.read.options import Options
from gridflow.workflow.read.problems import Undefined
from gridflow.workflow.read.templates import Parser
from gridflow.workflow.read.workflow import RuleSource, Workflow

_PREFIXES = ("conda_prefix", "mamba_prefix")


class Software(NamedTuple):
    environment: Environment | None
    cache: str | None
    """Where the rule wants it to be built."""
    description: Mapping[str, object]


NO_SOFTWARE = Software(None, None, {})


def find_software(workflow: Workflow, source: RuleSource, options: Options) -> Software:
    rule, groups, location = source.rule, workflow.env_groups, source.location
    if rule.env_group and rule.env_group not in groups:
        report = location.warn if rule.environment else location.error
        hint = did_you_mean(rule.env_group, groups)
        report(
            "env_group",
            Undefined(f'there is no "{rule.env_group}": add it to [env_groups]{hint}', "include", "env_groups"),
        )
    if not (spec := groups.get(rule.env_group or "") or rule.environment or source.defaults.environment):
        return NO_SOFTWARE
    try:
        parser = Parser(workflow.config, rule.params)
        spec = {kind: parser.constant(value) if isinstance(value, str) else value for kind, value in spec.items()}
        for key in parser.config_used:
            workflow.config.warn_if_sensitive(key, "an environment")
        cache = _take_place(spec, options.directory)
        for base in (*source.folders, options.directory, options.home):
            if not (environment := parse_environment(spec, base)) or not environment.missing_files():
                break
    except ConfigError as error:
        location.error("environment", error)
        return NO_SOFTWARE
    if not environment:
        return NO_SOFTWARE
    report = location.warn if options.skip_env_setup else location.missing
    for path in environment.missing_files():
        report("environment", f'"{os.path.relpath(path)}" does not exist: make it, or correct the path')
    description = {kind: value for kind, value in spec.items() if value}
    return Software(environment, cache, description | ({"file": recipe} if (recipe := environment.recipe_text) else {}))


def _take_place(spec: dict[str, Any], directory: str) -> str | None:
    """Remove from the table the keys that only say where an environment is built, and return that folder."""
    places = [parse_option(key, value, text) for key in _PREFIXES if (value := spec.pop(key, None))]
    if requirements := spec.pop("venv_requirements", None):
        if not parse_option("venv_requirements", requirements, text).endswith(".txt"):
            raise ConfigError('venv_requirements: use a file whose name ends in .txt, such as "requirements.txt"')
        if (folder := spec.get("venv")) and not str(folder).endswith(".txt"):
            places.append(parse_option("venv", folder, text))
        spec["venv"] = requirements
    return os.path.normpath(os.path.join(directory, os.path.expanduser(places[0]))) if places else None
