"""From a rule's texts to the step that its instances share."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from gridflow.errors import ConfigError, did_you_mean
from gridflow.model import Request
from gridflow.model.resources import format_memory
from gridflow.node.launch import LAUNCH_VARIABLE
from gridflow.workflow.plan.hiding import marked, would_be_syntax
from gridflow.workflow.plan.isolation import isolation_of
from gridflow.workflow.plan.model import Step, digest
from gridflow.workflow.plan.pools import shares_of
from gridflow.workflow.plan.site import Site, declared_memory, is_strict
from gridflow.workflow.plan.software import NO_SOFTWARE, find_software
from gridflow.workflow.read.problems import Undefined
from gridflow.workflow.read.schema import AUTO, Combine
from gridflow.workflow.read.secrets import MASK, Secret
from gridflow.workflow.read.templates import Parser, Pieces, Placeholder, Quoted, placeholders
from gridflow.workflow.read.workflow import RuleSource, Workflow

HOOKS = ("on_success", "on_failure")
RESOURCE_NAMES = ("threads", "memory", "effective_threads", "effective_memory_mb")
FILE_NAMES = ("input", "output", "log", "chunks")

_SET_BY = {name: (name,) for name in FILE_NAMES}
_OF_MEMORY = ("memory", "resources", "defaults", "defaults.memory", "profile")
_INTERPRETERS = {
    ".py": "python",
    ".py3": "python3",
    ".r": "Rscript",
    ".jl": "julia",
    ".sh": "bash",
    ".bash": "bash",
    ".pl": "perl",
    ".rb": "ruby",
    ".qmd": "quarto render",
    ".rmd": "quarto render",
    ".ipynb": "jupyter nbconvert --to notebook --execute",
    ".smk": "snakemake",
    ".nextflow": "nextflow run",
    ".wdl": "miniwdl run",
}
_QUOTED_WORD = re.compile(r"""(["'])([^"'$`\\]+)\1(?!\S)""")
_MERGE_JSON = (
    "import functools, json, operator, sys; parts = [json.load(open(path)) for path in sys.argv[1:]]; "
    "print(json.dumps(functools.reduce(operator.ior if isinstance(parts[0], dict) else operator.iadd, parts)))"
)


class _Capped(str):
    """An amount that depends on the machine."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "capped"


class StepBuilder:
    """A rule's command, parsed. Its placeholders tell what the rule fans out over, and then `finish` binds them."""

    def __init__(self, workflow: Workflow, site: Site, source: RuleSource, combine: Combine | None = None) -> None:
        self._workflow, self._site, self._source, self._combine = workflow, site, source, combine
        self._rule, self._location = source.rule, source.location
        self._parser = Parser(workflow.config, source.rule.params, for_commands=True)
        self._secrets = {one.variable: one for items in workflow.config.secrets.values() for one in items if one.value}
        self.unfilled: set[Placeholder] = set()
        """Those that `finish` has found to be no placeholders of this rule."""
        self._implied: Collection[str] = ()
        self._isolation = isolation_of(source, site.options.directory)
        self._texts: list[str] = []
        self._scripts: list[str] = []
        self.key = "transform.combine" if combine else "transform.map" if source.rule.transform else "shell"
        self.script_template: str | None = None
        """The script's path, if that has placeholders."""
        lists_read = workflow.config.lists_read
        parts = list(self._parts())
        self.has_command = bool(parts)
        if len(parts) > 1:
            # Each has a subshell, so that a `cd` or an `exit` in one does not reach the next.
            parts = [["(\n", *part, "\n)\n"] for part in parts]
        self._setting = self._setting_lines()
        self.pieces = [*self._setting, *(piece for part in parts for piece in part)] if parts else []
        self._names_cohort = workflow.config.lists_read > lists_read
        self.written = {self.key: self.pieces}
        """The command and, after `finish`, the hooks, by key."""

    def finish(self, wildcards: Collection[str], implied: Collection[str]) -> Step:
        """`implied` are the wildcards that the user has not named, and that bash may have variables of."""
        rule, source, self._implied = self._rule, self._source, implied
        is_builtin = self._combine is not None and not self._combine.shell
        software = NO_SOFTWARE if is_builtin else find_software(self._workflow, source, self._site.options)
        environment = software.environment
        try:
            request = self._site.request(source, environment.image if environment else None, software.cache)
        except ConfigError as error:
            raise ConfigError(f'rule "{rule.name}": {error}') from None
        config = dict(self._parser.config_used)
        command = self._bind(self.pieces, wildcards, request, self.key)
        # The directory is left out, so that a folder can move without all of it being run again.
        definition = repr((self._texts, rule.params, environment)).replace(request.directory, "")
        if self._escapes_secret(command):
            definition += " with sensitive values as text"
        text = repr(command).replace(request.directory, "")
        if any(one.name.startswith("effective_") for one in placeholders(self.pieces)):
            # What the rule asks for counts, and not what this machine has, or no result could move to another.
            text += f"{request.resources.threads} {declared_memory(source)}"
        if request.resources.tasks > 1 and LAUNCH_VARIABLE in text:
            # Like {threads}, the count is a part of the command. Which launcher a site has is not.
            text += f" in {request.resources.tasks} tasks"
        text += " without -u and pipefail" * (not is_strict(source))
        text += f" in {self._isolation.mode}" if self._isolation else ""
        if writes_log := any(placeholder.name == "log" for placeholder in placeholders(command)):
            text += rule.log or ""
        texts = {
            key: self._parse(hook, key)
            for key in HOOKS
            if (hook := getattr(rule, key)) and (self._combine or not (rule.transform and rule.transform.combine))
        }
        self.written |= texts
        hooks = {key: self._bind([*self._setting, *pieces], wildcards, request, key) for key, pieces in texts.items()}
        values = (
            item
            for key, value in config.items()
            for item in (value if isinstance(value, list) else [value])
            # A token can start with a slash too, and a mount would show it.
            if key not in self._workflow.config.secrets or os.path.exists(item)
        )
        return Step(
            rule=rule,
            location=self._location,
            request=request,
            environment=environment,
            command=command,
            hooks=hooks,
            definition=digest(definition),
            text=digest(text),
            config={key: digest(repr(value)) for key, value in config.items()},
            wildcards=sorted({placeholder.name for placeholder in placeholders(command) if not placeholder.is_file}),
            outside_paths=[value for value in values if value.startswith("/") and "{" not in value],
            scripts=self._scripts,
            writes_log=writes_log,
            names_cohort=self._names_cohort,
            secrets=self._secrets,
            is_strict=is_strict(source),
            isolation=self._isolation,
            shares=shares_of(self._workflow, source, request, self._site.options),
            methods=self._methods(config, software.description),
            builds_reference=source.index is not None,
        )

    def _methods(self, config: Mapping[str, object], environment: Mapping[str, object]) -> dict[str, object]:
        sensitive, header = self._workflow.config.sensitive, self._workflow.header
        version = (header.model_extra or {}).get("version")
        methods = {
            "workflow": f"{header.name} {version}" if version else header.name,
            "origin": self._source.origin,
            "config": {key: MASK if key in sensitive else value for key, value in config.items()},
            "params": self._rule.params,
            "environment": environment,
        }
        return {key: value for key, value in methods.items() if value}

    def _escapes_secret(self, command: Pieces) -> bool:
        """Whether the command differs from the one that the same value gives where it is not sensitive."""
        if not (unquoted := self._parser.secrets_unquoted):
            return False
        spelled = {secret: marked(secret) for secret in unquoted}
        parts = (
            one if isinstance(one, str) else spelled.get(one, "x") if isinstance(one, Secret) else "x"
            for one in command
        )
        return would_be_syntax("".join(parts), self._secrets)

    def _parse(self, text: str, key: str) -> Pieces:
        self._texts.append(text)
        try:
            with self._parser.reporting(self._location, key):
                return self._parser.parse(text)
        except ConfigError as error:
            self._location.error(key, error)
            return []

    def _setting_lines(self) -> Pieces:
        pieces: Pieces = []
        for name, value in self._rule.envvars.items():
            self._texts.append(name)
            pieces += [f"export {name}=", Quoted(self._parse(value, f"envvars.{name}")), "\n"]
        if prelude := self._source.defaults.shell_prelude:
            pieces += [*self._parse(prelude, "defaults.shell_prelude"), "\n"]
        return pieces

    def _parts(self) -> Iterator[Pieces]:
        rule = self._rule
        if self._combine:
            yield self._parse(self._combine.shell, self.key) if self._combine.shell else self._aggregate(self._combine)
            return
        if rule.pre_exec:
            yield self._parse(rule.pre_exec, "pre_exec")
        if text := (rule.transform.map if rule.transform else rule.shell):
            yield self._parse(text, self.key)
        if rule.script and rule.script.strip():
            yield self._parse(self._script_line(rule.script.strip()), "script")

    def _aggregate(self, combine: Combine) -> Pieces:
        if not combine.aggregate:
            self._location.error(self.key, "give it a shell command, or aggregate = true")
        if combine.method == "json_merge":
            return self._parse(f"python3 -c {shlex.quote(_MERGE_JSON)} {{input:q}} > {{output[0]:q}}", self.key)
        if combine.header is None:
            return self._parse("cat -- {input:q} > {output[0]:q}", self.key)
        header = Quoted(self._parse(combine.header, self.key))
        return ["{ printf '%s\\n' ", header, *self._parse("; cat -- {input:q}; } > {output[0]:q}", self.key)]

    def _script_line(self, script: str) -> str:
        word = path = script.split()[0]
        if quoted := _QUOTED_WORD.match(script):
            word, path = quoted[0], quoted[2]
        extension = os.path.splitext(path)[1]
        interpreter = self._rule.interpreter or self._workflow.header.interpreter_map.get(extension)
        interpreter = interpreter or _INTERPRETERS.get(extension.lower())
        if not any(sign in path for sign in "{$~'\""):
            options = self._site.options
            places = (*(os.path.join(folder, path) for folder in self._source.folders), options.locate(path))
            if found := next(filter(os.path.exists, places), None):
                self._scripts.append(found.removeprefix(f"{options.directory}/"))
                is_relative = interpreter and not self._isolation
                script = shlex.quote(self._scripts[0] if is_relative else found) + script.removeprefix(word)
            elif interpreter:
                self._location.missing("script", f'"{path}" does not exist: give its path from the rule file')
        elif not any(sign in path for sign in "$'\""):
            self.script_template = path
            if self._isolation:
                self._location.error("script", "has a placeholder in its path, which scratch and shadow cannot follow")
        return f"{interpreter} {script}" if interpreter else script

    def _bind(self, pieces: Pieces, wildcards: Collection[str], request: Request, key: str) -> Pieces:
        bound: Pieces = []
        for piece in pieces:
            if isinstance(piece, Quoted):
                piece = replace(piece, pieces=self._bind(piece.pieces, wildcards, request, key))
            elif isinstance(placeholder := piece, Placeholder):
                try:
                    piece = self._bind_placeholder(placeholder, wildcards, request)
                except ConfigError as error:
                    # ${memory} and its like are bash's own variables when the rule has no such value.
                    if not placeholder.follows_dollar:
                        parts = _SET_BY.get(placeholder.name.partition(".")[0], _OF_MEMORY)
                        self._location.error(key, Undefined(f"{placeholder.spelling} has no value: {error}", *parts))
                    piece = placeholder.spelling
            bound.append(piece)
        return bound

    def _bind_placeholder(
        self, placeholder: Placeholder, wildcards: Collection[str], request: Request
    ) -> Placeholder | str:
        name, _, member = placeholder.name.partition(".")
        if name in ("input", "output") and member:
            paths = getattr(self._rule, name)
            names = list(paths) if isinstance(paths, Mapping) else []
            if member not in names:
                raise ConfigError(
                    f'name it in a table, as {name} = {{ {member} = "path" }}{did_you_mean(member, names)}'
                )
            return placeholder._replace(name=name, position=names.index(member), is_file=True)
        if placeholder.name == "log" and not self._rule.log:
            raise ConfigError('give the rule a log, such as log = "logs/name.log"')
        if placeholder.name in ("input", "output", "log"):
            return placeholder._replace(is_file=True)
        if placeholder.name == "chunks" and self._combine:
            return placeholder._replace(name="input", is_file=True)
        if placeholder.name in RESOURCE_NAMES and placeholder.position is None:
            amount = self._resource(placeholder.name, request)
            return _Capped(amount) if placeholder.name.startswith("effective_") else amount
        is_variable = placeholder.follows_dollar and placeholder.name in self._implied
        if placeholder.name in wildcards and placeholder.position is None and not is_variable:
            return placeholder
        if placeholder.spelling == "{launch}" and not (placeholder.follows_dollar or self._has_own_launch()):
            return f"${LAUNCH_VARIABLE}"
        self.unfilled.add(placeholder)
        return placeholder.spelling

    def _has_own_launch(self) -> bool:
        """A rule file can be older than the placeholder."""
        return "launch" in self._rule.params or "launch" in self._workflow.config.values

    def _resource(self, name: str, request: Request) -> str:
        threads, memory, tasks = request.resources.threads, request.resources.memory, request.resources.tasks
        if name == "threads":
            return str(threads)
        if name == "effective_threads":
            return str(min(threads, self._site.capacity()[0] // tasks or 1) if request.local else threads)
        if (declared := declared_memory(self._source)) == AUTO:
            raise ConfigError('"auto" memory is chosen only at submission: give the rule an amount')
        if name == "effective_memory_mb" and request.local:
            most = self._site.capacity()[1] // tasks or 1
            return str(min(memory or most, most))
        if memory is None:
            raise ConfigError('give the rule an amount, such as memory = "4G"')
        return (declared or format_memory(memory)) if name == "memory" else str(memory)
