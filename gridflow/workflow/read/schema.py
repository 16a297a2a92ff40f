"""The tables of a rule file and of a profile, with the type of each key."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from datetime import date, time
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from gridflow.errors import ConfigError
from gridflow.model import settings
from gridflow.model.resources import parse_memory, parse_walltime

AUTO: Literal["auto"] = "auto"


def as_text(value: Any) -> str:
    """A TOML scalar as a command sees it."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float | date | time):
        raise ConfigError("use text in quotes, or a number")
    text = value if isinstance(value, str) else str(value)
    if "\0" in text:
        raise ConfigError("remove the NUL character, which no command or path can hold")
    return text


def as_value(value: Any) -> str | list[str]:
    return [as_text(item) for item in value] if isinstance(value, list) else as_text(value)


def as_name(value: Any) -> str:
    if not (name := settings.text(as_text(value))):
        raise ConfigError("use a name that is not empty")
    return name


def _variable(value: Any) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name := as_text(value)):
        raise ConfigError(f'"{name}" cannot name a variable: use letters, digits and _, with no digit first')
    return name


def _paths(value: Any) -> list[str] | dict[str, str]:
    paths = list(value.values()) if isinstance(value, dict) else _as_list(value)
    if not all(isinstance(path, str) and as_text(path).strip() for path in paths):
        raise ConfigError('use a list of paths, such as ["a.txt"], or a table, such as { reads = "a.fq" }')
    return value if isinstance(value, dict) else paths


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _command(value: Any) -> str:
    if not isinstance(value, str):
        raise ConfigError('use one text in quotes; """ encloses several lines')
    return as_text(value)


def _size(value: Any) -> str:
    parse_memory(text := as_text(value), fractions=False)
    return text


def _or_auto(parse: Callable[[Any], Any]) -> PlainValidator:
    return PlainValidator(lambda value: AUTO if str(value).strip().lower() == AUTO else parse(value))


Text = Annotated[str, PlainValidator(as_text)]
Command = Annotated[str, PlainValidator(_command)]
Line = Annotated[str, PlainValidator(settings.text)]
Name = Annotated[str, PlainValidator(as_name)]
Names = Annotated[list[Name], BeforeValidator(_as_list)]
Variable = Annotated[str, PlainValidator(_variable)]
Value = Annotated[str | list[str], PlainValidator(as_value)]
Paths = Annotated[list[str] | dict[str, str], PlainValidator(_paths)]
Flag = Annotated[bool, PlainValidator(settings.flag)]
Count = Annotated[int, PlainValidator(settings.count)]
Positive = Annotated[int, PlainValidator(settings.positive)]
Memory = Annotated[str, _or_auto(_size)]
TimeLimit = Annotated[int | Literal["auto"], _or_auto(parse_walltime)]
Pack = Annotated[int | Literal["auto"], _or_auto(settings.positive)]
Tables = list[dict[str, Any]]


class Table(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    descriptive: ClassVar[tuple[str, ...]] = ("description",)
    """Keys that change nothing that runs."""
    unsupported: ClassVar[tuple[str, ...]] = ()
    """Keys of oxo-flow that would change what runs."""
    ignored: ClassVar[Mapping[str, str]] = {}
    """Keys of oxo-flow that gridflow does not act on, each with what to do instead."""


class Header(Table):
    descriptive = ("version", "description", "author", "genome_build")

    name: Name
    min_version: Any = None
    format_version: Any = None
    profile_mode: Annotated[str, PlainValidator(settings.one_of("fill", "override"))] = "fill"
    sample_pattern: Name | None = None
    sample_groups_file: Name | None = None
    pairs_pattern: Name | None = None
    pairs_file: Name | None = None
    interpreter_map: dict[str, Name] = {}


class Declaration(Table):
    default: Value | None = None
    required: Flag = False
    help: Text = ""
    type: Annotated[str, PlainValidator(settings.one_of("string", "int", "float", "bool", "path"))] = "string"
    choices: list[Text] = []
    range: Text | None = None
    must_exist: Flag = False
    sensitive: Annotated[bool, PlainValidator(bool)] = False


class Defaults(Table):
    threads: Positive | None = None
    memory: Memory | None = None
    time_limit: TimeLimit | None = None
    pack: Pack | None = None
    environment: dict[str, Any] | None = None
    shell_prelude: Command | None = None


class SampleGroup(Table):
    name: Name
    samples: list[Name]
    metadata: dict[str, Text] = {}


class Pair(Table):
    pair_id: Name
    experiment: Name = Field(validation_alias=AliasChoices("experiment", "tumor"))
    control: Line = Field("", validation_alias=AliasChoices("control", "normal"))
    experiment_type: Line = Field("", validation_alias=AliasChoices("experiment_type", "tumor_type"))
    metadata: dict[str, Text] = {}


class Values(Table):
    name: Variable
    values: list[Name]


class Include(Table):
    unsupported = ("repo", "ref")
    ignored: ClassVar[Mapping[str, str]] = {
        "name": "to run only these rules, give the include a namespace and pass -t NAMESPACE::",
        "inputs": "gridflow checks the inputs of each rule instead, so remove it",
        "outputs": "any rule may read any output of the included file, so remove it",
    }

    path: Name
    namespace: Name | None = None
    params: dict[str, Any] = {}


class GpuSpec(Table):
    unsupported = ("compute_capability",)

    count: Count | None = None
    model: Annotated[str, PlainValidator(settings.word)] | None = None
    memory_gb: Positive | None = None


class RuleResources(Table):
    unsupported = ("groups",)

    threads: Positive | None = None
    memory: Memory | None = None
    gpu: Count | None = None
    gpu_spec: GpuSpec | None = None
    disk: Annotated[str, PlainValidator(_size)] | None = None
    time_limit: TimeLimit | None = None
    partition: Name | None = None
    pack: Pack | None = None
    tasks: Positive | None = None
    nodes: Positive | None = None
    warn_before: Annotated[int, PlainValidator(parse_walltime)] | None = None
    continuations: Count | None = None


class Scatter(Table):
    variable: Variable
    values: list[Name] = []
    values_from: Name | None = None
    gather: Name | None = None


class Split(Table):
    by: Variable
    values: list[Name] = []
    values_from: Name | None = None
    n: Positive | None = None
    glob: Name | None = None


class Combine(Table):
    shell: Command | None = None
    aggregate: Flag = False
    method: Annotated[str, PlainValidator(settings.one_of("concat", "json_merge"))] = "concat"
    header: Text | None = None


class Transform(Table):
    split: Split
    map: Command
    combine: Combine | None = None
    cleanup: Flag = False


class ExpandInput(Table):
    pattern: Name
    variables: dict[Variable, Value] = {}


class Rule(Table):
    descriptive = ("description", "tags", "rule_metadata")
    ignored: ClassVar[Mapping[str, str]] = {
        "group": "to let instances share a job, set resources.pack",
        "format_hint": "gridflow treats all formats alike, so remove it",
        "resource_hint": 'set resources.memory and resources.time_limit, to an amount or to "auto"',
        "named_input": 'write input = { name = "path" }',
        "named_output": 'write output = { name = "path" }',
    }
    unsupported = (
        *("extends", "input_function", "pipe", "shadow", "scratch", "temporary"),
        *("temp_output", "protected_output", "ancient", "benchmark", "cache_key", "checksum"),
    )

    name: Name
    input: Paths = Field(default_factory=list)
    output: Paths = Field(default_factory=list)
    log: Name | None = None
    shell: Command | None = None
    script: Command | None = None
    interpreter: Name | None = None
    pre_exec: Command | None = None
    on_success: Command | None = None
    on_failure: Command | None = None
    params: dict[str, Value] = Field(default_factory=dict)
    envvars: dict[Variable, Text] = Field(default_factory=dict)
    depends_on: Names = Field(default_factory=list)
    when: Text | None = None
    scatter: Scatter | None = None
    transform: Transform | None = None
    expand_inputs: Annotated[list[ExpandInput], BeforeValidator(_as_list)] = Field(default_factory=list)
    threads: Positive | None = None
    memory: Memory | None = None
    resources: RuleResources = Field(default_factory=RuleResources)
    environment: dict[str, Any] | None = None
    env_group: Name | None = None
    retries: Count = 0
    retry_delay: Annotated[float, PlainValidator(settings.duration)] | None = None
    priority: Annotated[int, PlainValidator(settings.whole)] = 0
    required: Flag = True
    optional: Flag = False
    localrule: Flag = False
    target: Flag = False
    checkpoint: Flag = False
    checkpoint_manifest: Name | None = None


class Profile(Table):
    descriptive: ClassVar[tuple[str, ...]] = ("description",)
    ignored: ClassVar[Mapping[str, str]] = {"report": "`gridflow report` has one layout, so remove it"}

    workflow: Any = None
    config: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    cluster: dict[str, Any] | None = None


class Document(Profile):
    """A rule file, with its tables still unchecked, so that a mistake in one hides none in another."""

    descriptive = ("description", "citation")
    ignored: ClassVar[Mapping[str, str]] = {
        **Profile.ignored,
        "reference_db": "gridflow neither checks nor records these versions; name a database's files as inputs",
        "ai": "gridflow has no assistant, so remove it",
    }
    unsupported = (
        *("references", "reference_dir", "plugins", "execution_group", "resource_budget", "resource_groups"),
        "wildcard_constraints",
    )

    workflow: dict[str, Any] = {}
    env_groups: dict[str, dict[str, Any]] = {}
    include: Tables = []
    sample_groups: Tables = []
    pairs: Tables = []
    values: Tables = []
    rules: Tables = []
