"""Where a workflow's jobs go and what they ask for: the [cluster] block over the site's settings."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from gridflow.call import SITE_DEFAULT, current_variables, resources_for
from gridflow.call.request import check_warning
from gridflow.config import load_settings, setting_sources
from gridflow.config.layers import nearest_setting
from gridflow.errors import ConfigError, did_you_mean
from gridflow.model import Request, Variables
from gridflow.model.resources import parse_memory
from gridflow.model.settings import PARSERS, Settings
from gridflow.workflow.read.backend_names import parse_backend
from gridflow.workflow.read.options import Options
from gridflow.workflow.read.problems import Location, Undefined
from gridflow.workflow.read.schema import AUTO, Defaults, GpuSpec
from gridflow.workflow.read.tables import check
from gridflow.workflow.read.workflow import RuleSource, Workflow

_SETTING_NAMES = {
    "backend": "queue_manager",
    "partition": "queue",
    "extra_args": "options",
    "container.bind": "container_binds",
    "container.binds": "container_binds",
}
_PROFILE_MAX_SUBMITTED = 50
_NO_GPU = GpuSpec.model_construct()


@dataclass(frozen=True, slots=True)
class Site:
    options: Options
    settings: Settings
    is_local: bool
    variables: Variables
    pack: int | Literal["auto"] | None = None
    auto_time: bool = False

    def request(self, source: RuleSource, image: str | None, environment_cache: str | None) -> Request:
        rule, defaults, asked = source.rule, source.defaults, source.rule.resources
        memory = declared_memory(source)
        time_limit = asked.time_limit or defaults.time_limit or self.options.timeout
        gpu = asked.gpu_spec or _NO_GPU
        gpus = gpu.count if gpu.count is not None else asked.gpu if asked.gpu is not None else int(gpu is not _NO_GPU)
        nodes = asked.nodes
        if asked.tasks and nodes and nodes > asked.tasks:
            source.location.error("resources.nodes", f"is more than tasks = {asked.tasks}: ask for fewer nodes")
            nodes = None
        resources = resources_for(
            self.settings,
            threads=rule.threads or asked.threads or defaults.threads or 1,
            memory=SITE_DEFAULT if memory in (None, AUTO) else parse_memory(str(memory)),
            walltime=time_limit if isinstance(time_limit, int) else None,
            gpus=gpus,
            gpu_model=gpu.model,
            gpu_memory=gpu.memory_gb,
            queue=asked.partition,
            account=asked.account,
            extra=(*self.settings.options, *asked.extra_args, *self.options.extra_args),
            tasks=asked.tasks,
            nodes=nodes,
        )
        settings = self.settings
        if rule.retry_delay is not None:
            settings = replace(settings, retry_delay=rule.retry_delay)
        if environment_cache and "cluster_environment_cache" not in self.options.settings:
            settings = replace(settings, environment_cache=environment_cache)
        request = Request(
            directory=self.options.directory,
            variables=self.variables,
            resources=resources,
            settings=settings,
            name=rule.name,
            kind=rule.name,
            local=self.is_local or rule.localrule,
            pipefail=is_strict(source),
            priority=rule.priority,
            retries=rule.retries if "retries" in rule.model_fields_set else self.options.retries,
            warn_before=asked.warn_before,
            continuations=asked.continuations or 0,
            pack=asked.pack or defaults.pack or self.pack,
            auto_memory=memory == AUTO,
            auto_time=time_limit == AUTO if time_limit else self.auto_time,
            require_outputs=True,
            image=image,
            script=self.options.script,
        )
        try:
            check_warning(request)
        except ConfigError as error:
            parts = ("time_limit", "defaults", "defaults.time_limit", "profile")
            source.location.error("resources.warn_before", Undefined(str(error), *parts))
        return request

    @property
    def places(self) -> int:
        """How many jobs keep it busy. Without `-j`, some wait beside those that run, to follow without a pause."""
        if self.is_local and not self.options.jobs:
            return min(2 * self.capacity()[0], self.settings.max_submitted)
        return self.settings.max_submitted

    def capacity(self) -> tuple[int, int]:
        """The threads and the MiB that a job on this machine can have."""
        import psutil

        threads = self.settings.max_threads or len(os.sched_getaffinity(0))
        return threads, self.settings.max_memory or psutil.virtual_memory().total // 2**20


def declared_memory(source: RuleSource) -> str | None:
    return source.rule.memory or source.rule.resources.memory or source.defaults.memory


def is_strict(source: RuleSource) -> bool:
    return source.defaults.strict is not False if source.rule.strict is None else source.rule.strict


def find_site(workflow: Workflow, options: Options) -> Site:
    profile: dict[str, Any] = {}
    for block, location in workflow.cluster:
        profile |= _read_block(block, location)
    source = workflow.cluster[-1][1] if workflow.cluster else workflow.location
    if workflow.cluster and not options.backend and not any("backend" in block for block, _ in workflow.cluster):
        source.error("cluster.backend", 'is required: add backend = "slurm", or pbs, sge or lsf')
    pack, auto_time = profile.pop("pack", None), profile.pop("auto_time", False)
    if workflow.cluster and "cluster_max_submitted" not in setting_sources():
        profile.setdefault("cluster_max_submitted", _PROFILE_MAX_SUBMITTED)
    call = dict(options.settings)
    if options.jobs:
        call.setdefault("cluster_max_submitted", options.jobs)
    if options.backend:
        call["cluster_fallback"] = "error"
    if options.backend not in (None, AUTO):
        call["cluster_queue_manager"] = options.backend
    settings = load_settings(call, profile, source.file)
    is_local = not (workflow.cluster or options.backend) or settings.queue_manager == "local"
    if is_local := is_local and not options.for_scripts:
        settings = replace(settings, queue_manager="local")
        if options.jobs and not settings.max_threads:
            settings = replace(settings, max_threads=max(options.jobs, len(os.sched_getaffinity(0))))
    auto_time = auto_time and "cluster_walltime" not in call
    options = replace(options, withheld=sorted(workflow.config.sensitive.intersection(options.overrides)))
    variables = current_variables()
    if secrets := {secret.variable: secret.value for items in workflow.config.secrets.values() for secret in items}:
        variables = tuple((dict(variables) | secrets).items())
    return Site(options, settings, is_local, variables, pack, auto_time)


def _read_block(block: Mapping[str, Any], location: Location) -> dict[str, Any]:
    """A [cluster] block as `cluster_*` settings, less the bad ones, plus `pack` and `auto_time`."""
    flat = dict(block)
    found: dict[str, Any] = {}
    if isinstance(flat.get("container"), dict):
        flat |= {f"container.{key}": value for key, value in flat.pop("container").items()}
    if "pack" in flat and (checked := check(Defaults, {"pack": flat.pop("pack")}, location, "cluster.")):
        found["pack"] = checked.pack
    if str(flat.get("walltime")).lower() == AUTO:
        found["auto_time"] = bool(flat.pop("walltime"))
    for key, value in flat.items():
        setting = f"cluster_{_SETTING_NAMES.get(key, key)}"
        if setting not in PARSERS:
            hint = did_you_mean(key, [*_SETTING_NAMES, "pack"]) or nearest_setting(setting).replace("cluster_", "")
            location.warn(f"cluster.{key}", f"unknown key, which is ignored{hint}")
            continue
        try:
            (parse_backend if setting == "cluster_queue_manager" else PARSERS[setting])(value)
            found[setting] = value
        except ConfigError as error:
            location.error(f"cluster.{key}", error)
    return found
