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


def _paths(value: Any, may_be_empty: bool = False) -> list[str] | dict[str, str]:
    paths = list(value.values()) if isinstance(value, dict) else _as_list(value)
    if not all(isinstance(path, str) and (as_text(path).strip() or (may_be_empty and not path)) for path in paths):
        raise ConfigError('use a list of paths, such as ["a.txt"], or a table, such as { reads = "a.fq" }')
    return value if isinstance(value, dict) else paths


def _constraint(value: Any) -> str:
    """In a form that can stand inside a longer expression."""
    expression = re.sub(r"\A\^|(?<!\\)\$\Z", "", as_text(value))
    expression = re.sub(r"\A\(\?([aimsx]+)\)\^?(.*)", r"(?\1:\2)", expression)
    try:
        re.compile(expression)
    except (re.error, RecursionError, OverflowError) as error:
        raise ConfigError(f'use a regular expression, such as "[A-Z0-9]+" ({error})') from None
    return expression


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _command(value: Any) -> str:
    if not isinstance(value, str):
        raise ConfigError('use one text in quotes; """ encloses several lines')
    return as_text(value)


def _size(value: Any) -> str:
    parse_memory(text := as_text(value), fractions=False)
    return text


def _off_or(*choices: str) -> Callable[[Any], str]:
    return lambda value: settings.one_of(*choices)(value) if value else ""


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
Inputs = Annotated[list[str] | dict[str, str], PlainValidator(lambda value: _paths(value, may_be_empty=True))]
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
    strict: Flag | None = None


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
    path: Name
    name: Line = ""
    namespace: Name | None = None
    params: dict[str, Any] = {}
    repo: Line = ""
    ref: Line = ""
    inputs: Names = []
    outputs: Names = []


class Reference(Table):
    name: Name
    source: Name | None = None
    output: Name
    build: Command
    threads: Positive | None = None
    memory: Memory | None = None
    environment: dict[str, Any] | None = None


class ExecutionGroup(Table):
    name: Name
    rules: Names = []
    mode: Annotated[str, PlainValidator(settings.one_of("parallel", "sequential"))] = "parallel"


class ResourceGroup(Table):
    max: Positive
    wait: Text = "queue"


class ResourceBudget(Table):
    """`"auto"` memory counts as the site's default. -j, --max-threads and --max-memory replace their key."""

    max_threads: Positive | None = None
    max_memory: Annotated[int, PlainValidator(lambda value: parse_memory(as_text(value)))] | None = None
    max_jobs: Positive | None = None


class Constraints(Table):
    wildcard_constraints: dict[str, Annotated[str, PlainValidator(_constraint)]] = {}


class GpuSpec(Table):
    ignored: ClassVar[Mapping[str, str]] = {
        "compute_capability": "no scheduler has a word for it, so name a model, or a feature in resources.extra_args"
    }

    count: Count | None = None
    model: Annotated[str, PlainValidator(settings.word)] | None = None
    memory_gb: Positive | None = None


class RuleResources(Table):
    threads: Positive | None = None
    memory: Memory | None = None
    gpu: Count | None = None
    gpu_spec: GpuSpec | None = None
    disk: Annotated[str, PlainValidator(_size)] | None = None
    time_limit: TimeLimit | None = None
    partition: Name | None = None
    account: Name | None = None
    extra_args: Annotated[tuple[str, ...], PlainValidator(settings.arguments)] = ()
    groups: dict[str, Count] = {}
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
    """The rule that reads the outputs: sample by sample, if it fans out too."""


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
    """The chunks go after a run that succeeds, and are made again only when needed."""


class ExpandInput(Table):
    pattern: Name
    variables: dict[Variable, Value] = {}


class Rule(Table):
    descriptive = ("description", "tags", "rule_metadata")
    ignored: ClassVar[Mapping[str, str]] = {
        "group": "to let instances share a job, set resources.pack",
        "format_hint": "gridflow treats all formats alike, so remove it",
        "resource_hint": 'set resources.memory and resources.time_limit, to an amount or to "auto"',
        "input_function": "list the inputs, or use expand_inputs, a glob or a column of the sample sheet",
        "pipe": "outputs are ordinary files, so join the commands with | in one rule, or set temporary = true",
        "cache_key": "to run the rule again, pass --force NAME",
    }

    name: Name
    extends: Line = ""
    input: Inputs = Field(default_factory=list, validation_alias=AliasChoices("input", "named_input"))
    output: Paths = Field(default_factory=list, validation_alias=AliasChoices("output", "named_output"))
    temp_output: Names = Field(default_factory=list)
    """A path that is not in `output` is not in {output} either, and the command need not leave it."""
    protected_output: Names = Field(default_factory=list)
    """They stay protected when their sample or rule is gone. A path need not be in `output`."""
    temporary: Flag = False
    ancient: Names = Field(default_factory=list)
    benchmark: Line = ""
    """An output that is not in {output}. Outputs that a person supplied count as done without it."""
    checksum: Annotated[str, PlainValidator(_off_or("md5", "sha256"))] = ""
    scratch: Flag = False
    shadow: Annotated[str, PlainValidator(_off_or("minimal", "shallow", "full"))] = ""
    strict: Flag | None = None
    log: Name | None = None
    shell: Command | None = None
    script: Command | None = None
    interpreter: Name | None = None
    pre_exec: Command | None = None
    on_success: Command | None = None
    on_failure: Command | None = None
    """A hook's own failure changes nothing."""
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
    """A waiting instance gains a point with each submission, so none starves."""
    required: Flag = True
    """If false, a failure blocks only what needs the instance, whose outdated outputs are renamed to *.oxo-kept."""
    optional: Flag = False
    localrule: Flag = False
    target: Flag = False
    checkpoint: Flag = False
    checkpoint_manifest: Name | None = None

    @property
    def has_command(self) -> bool:
        return bool(self.shell or self.script or self.transform or self.pre_exec)


class Layer(Table):
    """What a rule file and a profile can both set."""

    descriptive: ClassVar[tuple[str, ...]] = ("description",)
    ignored: ClassVar[Mapping[str, str]] = {"report": "`gridflow report` has one layout, so remove it"}

    workflow: Any = None
    config: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    cluster: dict[str, Any] | None = None


class Profile(Layer):
    resources: dict[str, dict[str, Any]] = {}
    """By rule."""


class Document(Layer):
    """A rule file, with its tables still unchecked, so that a mistake in one hides none in another."""

    descriptive = ("description", "citation")
    ignored: ClassVar[Mapping[str, str]] = {
        **Layer.ignored,
        "reference_db": "gridflow neither checks nor records these versions; name a database's files as inputs",
        "ai": "gridflow has no assistant, so remove it",
    }
    unsupported = ("plugins",)

    workflow: dict[str, Any] = {}
    reference_dir: Line = ""
    references: Tables = []
    execution_group: Tables = []
    resource_budget: dict[str, Any] = {}
    resource_groups: dict[str, dict[str, Any]] = {}
    wildcard_constraints: dict[str, Any] = {}
    env_groups: dict[str, dict[str, Any]] = {}
    include: Tables = []
    sample_groups: Tables = []
    pairs: Tables = []
    values: Tables = []
    rules: Tables = []
