"""Job scripts that stand alone, for a user to read, edit and submit."""

from __future__ import annotations

import logging
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from gridflow.backends.batch.commands import asker
from gridflow.environments.base import or_fail
from gridflow.errors import ConfigError
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.node import standalone
from gridflow.node.launch import check_launcher, launch_prelude, launch_variables
from gridflow.node.warning import may_stop_early
from gridflow.schedulers.base import Option, Scheduler
from gridflow.workflow.plan.model import Barrier, Instance, Node, Plan, Step, plain_paths
from gridflow.workflow.read.text import file_name, quote

logger = logging.getLogger(__name__)

LOGS = "logs"
SUBMIT_SCRIPT = "submit.sh"
_KEYS_OF_A_RUN = ("temp_output", "temporary", "benchmark", "checksum")


@dataclass(frozen=True, slots=True)
class Script:
    instance: Instance
    name: str
    text: str


class Scripts:
    def __init__(self, plan: Plan, scheduler: Scheduler, chained: bool) -> None:
        if not scheduler.directive:
            raise ConfigError(f"{scheduler.title} has no job scripts that stand alone: use gridflow run")
        self._plan, self._scheduler, self._chained = plan, scheduler, chained
        self._settings: dict[Resources, Settings] = {}
        self._stems = _stems([instance for instance in plan.instances if instance.step.command])
        for step in dict.fromkeys(instance.step for instance in self._stems):
            if may_stop_early(step.request):
                logger.warning('the scripts of rule "%s" are not warned or continued: use gridflow run', step.rule.name)
            for key in (key for key in _KEYS_OF_A_RUN if getattr(step.rule, key)):
                logger.warning('the scripts of rule "%s" do not act on %s: use gridflow run', step.rule.name, key)
        if plan.pools:
            logger.warning("job scripts do not keep to resource groups or a budget: use gridflow run")

    def __iter__(self) -> Iterator[Script]:
        return (Script(instance, f"{stem}.sh", self._text(instance, stem)) for instance, stem in self._stems.items())

    def submit_script(self) -> str:
        """Submits every script, each held until those that it needs have succeeded."""
        lines = ["#!/bin/bash", "set -eu -o pipefail", 'cd "$(dirname "$0")"']
        lines.append(f"job_id() {{ {self._scheduler.job_id_filter} | tail -n 1 | grep .; }}")
        ids: dict[Node, list[str]] = {}
        for number, node in enumerate(self._plan.nodes):
            ids[node] = list(dict.fromkeys(variable for need in node.needs for variable in ids[need]))
            if isinstance(node, Barrier) or node not in self._stems:
                continue
            command = self._scheduler.chain_command(shlex.quote(f"./{self._stems[node]}.sh"), ids[node])
            if command is None:
                raise ConfigError(f"--with-dependencies does not know how {self._scheduler.title} chains jobs")
            lines.append(f"job{number}=$({command} | job_id)")
            lines.append(f"""printf '%s: %s\\n' {self._stems[node]} "$job{number}\"""")
            ids[node] = [f"$job{number}"]
        return "\n".join(lines) + "\n"

    def _text(self, instance: Instance, stem: str) -> str:
        scheduler, directory = self._scheduler, self._plan.directory
        logs = os.path.join(directory, LOGS, stem)
        options: list[Option] = scheduler.placement(directory, f"{logs}.out", f"{logs}.err")
        request = instance.step.request
        try:
            if request.resources.tasks > 1:
                scheduler.check_tasks(request.resources)
            check_launcher(request, scheduler.name)
            settings = self._complete(instance.step)
        except ConfigError as error:
            raise ConfigError(f'{instance.step.location.file}: rule "{instance.step.rule.name}": {error}') from None
        options += scheduler.options(scheduler.job_name(instance.name), request.resources, settings)
        folders = list(filter(None, map(os.path.dirname, (instance.log or "", *plain_paths(instance.marks.extras)))))
        preamble = launch_prelude(request, scheduler) + (f"mkdir -p -- {shlex.join(folders)}; " if folders else "")
        body = "".join(
            f"export {name}={shlex.quote(text)}\n" for name, text in launch_variables(request, scheduler).items()
        )
        for path in instance.marks.protected:
            preamble += f"set -- {quote(path)}; " + or_fail('[ ! -e "$1" ]', f"{path} is protected") + "; "
        body += standalone(instance.task(preamble))
        if self._chained:
            body = scheduler.chained_body(body)
        return "\n".join(["#!/bin/bash", *scheduler.directives(options), "", body])

    def _complete(self, step: Step) -> Settings:
        resources, settings = step.request.resources, self._plan.site.settings
        if resources not in self._settings:
            try:
                self._settings[resources] = self._scheduler.complete_settings(
                    asker(self._scheduler, settings), resources, settings
                )
            except ConfigError as error:
                # No guess can tell how a site spreads a job.
                if (resources.nodes or 1) > 1 or (guess := self._scheduler.guess_settings(settings)) is None:
                    raise
                # Scripts are often written away from the cluster, and can be corrected before they are submitted.
                self._settings[resources], guessed = guess
                logger.warning('the scripts of rule "%s" name %s. %s', step.rule.name, guessed, error)
        return self._settings[resources]


def _stems(instances: list[Instance]) -> dict[Instance, str]:
    taken = {SUBMIT_SCRIPT.removesuffix(".sh"): 1}
    stems = {}
    for instance in instances:
        stem = base = file_name(instance.name)[:200]
        while stem in taken:
            taken[base] += 1
            stem = f"{base}.{taken[base]}"
        taken[stem] = 1
        stems[instance] = stem
    return stems
