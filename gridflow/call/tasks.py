"""A call's statements, as tasks."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gridflow.call.context import Context
from gridflow.call.request import is_on, make_request
from gridflow.call.statement import checked, interpolate, join_lines, leaves, swallowing_comment
from gridflow.config.notices import warn_once
from gridflow.config.params import current_config
from gridflow.errors import ConfigError
from gridflow.model import Task
from gridflow.model.settings import is_unset
from gridflow.store.folder import StateFolder

if TYPE_CHECKING:
    from gridflow.environments import Environment

logger = logging.getLogger(__name__)


def make_tasks(
    statements: Sequence[str], caller_locals: Mapping[str, Any], keywords: Mapping[str, Any], caller: str
) -> list[Task]:
    """Check a call and build its environment. A dry run only logs its statements, and gives no tasks."""
    context = Context(current_config(), caller_locals, keywords)
    inputs, outputs = _paths(context, "infile", "infiles"), _paths(context, "outfile", "outfiles")
    label = _label(context, caller)
    context.supply("job_name", label)
    context.supply("task_name", caller)
    texts = _texts(statements, context, caller)
    if texts:
        context.warn_of_stray_names(caller, texts)
    directory = directory_of(context)
    environment = environment_of(context, directory)
    request = make_request(context, directory, caller, environment.image if environment else None)
    if is_on(context, "dryrun"):
        for statement in texts:
            logger.info("Dry run: %s", statement)
        return []
    label = request.name or label
    if not (environment and texts):
        return [Task(text, text, request, label, inputs, outputs) for text in texts]
    from gridflow.environments import Files

    environment.build(request.settings, directory)
    files = Files(inputs, outputs)
    commands = (environment.wrap(text, request, files) for text in texts)
    return [
        Task(text, command, request, label, inputs, outputs, environment.identity(text, request, files))
        for text, command in zip(texts, commands, strict=True)
    ]


def working_folder() -> StateFolder:
    """That of a call without keywords."""
    config = current_config()
    return StateFolder(directory_of(Context(config, {}, {})), config.settings)


def _texts(statements: Sequence[str], context: Context, caller: str) -> list[str]:
    if is_on(context, "verbatim"):
        return [checked(statement) for statement in statements]
    texts = [interpolate(checked(statement), context) for statement in statements]
    if comment := next(filter(None, map(swallowing_comment, texts)), None):
        warn_once(
            __name__,
            f"{caller}: the comment {comment!r} swallows the lines after it, since a statement's lines are joined: "
            "remove it, or pass verbatim=True",
        )
    return [join_lines(statement) for statement in texts]


def _paths(context: Context, *keys: str) -> tuple[str, ...]:
    """ruffus passes paths, nested lists of them and other objects under these names."""
    values = leaves([context.own[key] for key in keys if key in context.own])
    paths = (os.fspath(value) for value in values if isinstance(value, str | os.PathLike))
    return tuple(dict.fromkeys(path for path in paths if path and "\0" not in path))


def _label(context: Context, caller: str) -> str:
    for outfile in _paths(context, "outfile"):
        folder, name = os.path.split(outfile.rstrip("/"))
        # Pipelines that give each job a folder call the file in it result.*.
        if name.startswith("result"):
            name = os.path.basename(folder) or name
        return name.replace(":", "_") or caller
    return caller


def directory_of(context: Context) -> str:
    config = context.config
    # A local of this name is the pipeline's own data: cgat-core reads work_dir only from its parameters.
    given = context.keywords.get("work_dir") or config.params.get("work_dir")
    if is_unset(given) or given == config.directory:
        return config.directory
    directory = os.path.abspath(os.path.expanduser(str(given)))
    if not os.path.isdir(directory):
        place = "" if context.keywords.get("work_dir") else f" in {config.sources['work_dir']}"
        raise ConfigError(f"work_dir = {str(given)!r}{place}: {directory} is not a folder: create it first")
    return directory


def environment_of(context: Context, directory: str) -> Environment | None:
    spec, conda = context.options.get("job_environment"), context.options.get("job_condaenv")
    if not spec and not conda:
        return None
    if spec and conda:
        raise ConfigError(f"job_environment = {spec!r} and job_condaenv = {conda!r} are both given: keep one")
    from gridflow.environments import conda_on_path, parse_environment

    if conda:
        return conda_on_path(str(conda))

    def parse(value: Any) -> Environment | None:
        if not isinstance(value, Mapping):
            raise ConfigError('use a mapping, such as {"conda": "env.yml"}')
        return parse_environment(value, directory)

    return context.option("job_environment", parse)
