"""What a scheduler module provides. It builds commands and reads replies; it is handed the means to run them."""

from __future__ import annotations

import math
import re
import shlex
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol

from gridflow.errors import BackendError, Busy, ConfigError, Garbled, Refused, TooLarge, Unanswered
from gridflow.model import Status
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings

Option = tuple[str, ...]
"""A flag with its values: one directive in a script, or a few arguments of a command."""

DRMAA_INDEX = "$drmaa_incr_ph$"
"""Stands for an element's index in the path of its log."""

PASSED_SIGNALS = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "XCPU", "ALRM", "URG")
"""A job's shell catches these and passes them on to the statement."""

_IDS_PER_COMMAND = 500
# Ids are reused, so accounting can hold an older job of the same id. The margin allows for clocks that disagree.
_CLOCK_MARGIN = 3600
_NOTHING = re.compile(r"(?!)")


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    stdout: str = ""
    stderr: str = ""

    @property
    def words(self) -> str:
        """Everything that the command said, for an error message."""
        said = " ".join(f"{self.stderr} {self.stdout}".split())
        return said[:2000] or f"exit status {self.status}"


class Ask(Protocol):
    def __call__(self, argv: Sequence[str], stdin: str | None = None) -> Reply:
        """Run a client command. Raises `Unanswered` if it hangs or cannot be started."""


@dataclass(frozen=True, slots=True)
class JobSpec:
    """A job to submit. Its script changes to the working directory, and sets the environment, by itself."""

    name: str
    token: str
    """Twelve letters and digits by which `find` recognises the job. The path of the script holds it too."""
    resources: Resources
    settings: Settings
    directory: str
    script: str
    """The path of a bash script without directives."""
    log_prefix: str
    """What the scheduler itself says of an element goes to this path plus its own index (nothing, if no array)."""
    count: int = 1
    """The number of array elements; 1 is a plain job."""


@dataclass(frozen=True, slots=True)
class Template:
    """What a DRMAA library is told of a job, beside its name and its native options."""

    command: tuple[str, ...]
    directory: str
    log: str


@dataclass(frozen=True, slots=True)
class Inquiry:
    """A job that accounting is asked about, with what is known of it."""

    job: str
    submitted: float | None = None
    resources: Resources = field(default_factory=Resources)
    elements: tuple[str, ...] = ()
    """The ids of the elements that need explaining; empty for the job itself."""

    def predates(self, record_submitted: float | None) -> bool:
        """Whether a record with that submission time belongs to an older job of the same id."""
        if self.submitted is None or record_submitted is None:
            return False
        return record_submitted < self.submitted - _CLOCK_MARGIN


@dataclass(frozen=True, slots=True)
class Queue:
    """What one kind of node in a queue can offer a job. `None` is unknown or unlimited."""

    name: str
    is_default: bool = False
    walltime: int | None = None
    memory: int | None = None
    threads: int | None = None
    gpus: int | None = None
    gpu_models: tuple[str, ...] | None = None
    nodes: int | None = None
    """How many of this kind the queue has."""


@dataclass(frozen=True, slots=True)
class Node:
    """One node of a running job."""

    name: str
    threads: int
    launcher: tuple[str, ...] = ()
    """Runs the words after it there, with all that the job has of the node, and ends when they do."""


class Scheduler(ABC):
    """Statuses are keyed by element id, and a query without a sound answer raises `Unanswered`.

    A scheduler must have the attributes without a value here, and the abstract methods. All else is optional.
    One instance serves every thread and every cluster, so it keeps no state.
    """

    name: ClassVar[str]
    """The value of `cluster_queue_manager`. It is also the name of the entry point, or of the built-in module."""
    title: ClassVar[str]
    executor: ClassVar[str]
    """What `Result.executor` says, and the name of the class that `get_executor` gives."""
    submit_command: ClassVar[str]
    """Detection looks for it on PATH."""
    job_id_expression: ClassVar[str]
    """Bash that gives, inside a job, the id that `submit` returned."""
    job_variables: ClassVar[re.Pattern[str]]
    """The names of the variables that describe a running job, which a job submitted from it must not inherit."""

    telltale_variable: ClassVar[str] = ""
    """Shows that the caller is one of this scheduler's jobs. Without it, any variable in `job_id_expression` does."""
    job_variable_prefixes: ClassVar[tuple[str, ...]] = ()
    """Adoption ignores the variables that start so. A prefix that a user's own variable could have does not belong."""
    aliases: ClassVar[tuple[str, ...]] = ()
    """Further names. Of the schedulers that share one, it means the one that is installed, else the first."""
    detection_rank: ClassVar[int] = 1
    """Lower is tried first: a scheduler that ships imitations of another's commands goes before it.

    Every built-in scheduler is tried before any plug-in.
    """
    telltale_commands: ClassVar[tuple[str, ...]] = ()
    """Commands that show, on a remote host, that a submit command of a common name is this scheduler's."""
    version_command: ClassVar[tuple[str, ...]] = ()
    job_id_pattern: ClassVar[re.Pattern[str]] = re.compile(r"[0-9][\w.;@\[\]-]*")
    """Matches the whole of an id that a user types. It must not match an option, or a word such as `all`."""
    uses_pe_queue: ClassVar[bool] = True
    """Whether `cluster_pe_queue` is the queue of jobs with several threads or tasks."""
    launchers: ClassVar[tuple[str, ...]] = ()
    """The programs that start tasks only inside this scheduler's jobs. Elsewhere `cluster_launcher` gives way."""
    spans_queues: ClassVar[bool] = False
    """Whether the nodes of one job can be in different queues."""

    address_variables: ClassVar[re.Pattern[str] | None] = None
    """The names of the variables that decide which cluster is reached. Processes that agree in them share answers."""
    client_variables: ClassVar[re.Pattern[str] | None] = None
    """The names of the variables that would change what the client commands do or print."""
    client_settings: ClassVar[Mapping[str, str]] = {}
    """Variables to set for the client commands."""
    reserved_options: ClassVar[re.Pattern[str] | None] = None
    """Matches the whole of an extra option that would change how many jobs are made, or how they are submitted."""
    wrapper_options: ClassVar[re.Pattern[str]] = _NOTHING
    """Matches the start of an extra option that sets the job's directory or logs, which are not the statement's."""
    placing_options: ClassVar[re.Pattern[str] | None] = None
    """Matches the start of an extra option that may move the job or replace a part of its request. `None`: any may."""

    copies_variables: ClassVar[bool] = False
    """Whether a job gets the submit command's variables unharmed. It then keeps whatever the scheduler has changed."""
    isolating_options: ClassVar[re.Pattern[str] | None] = None
    """Matches the start of an extra option by which the user keeps the caller's variables from the job."""
    unisolated_variables: ClassVar[re.Pattern[str]] = _NOTHING
    """The names of those that the job gets in spite of such an option."""
    variables_file_expression: ClassVar[str] = ""
    """Bash that gives, inside a job, the path of a file that has `NAME=value` for each variable set for it."""
    warning_options: ClassVar[re.Pattern[str] | None] = None
    """Matches the start of an extra option that asks for a signal before a limit. Such statements are not packed."""
    grace_expression: ClassVar[str] = ""
    """Bash that gives, inside a job, the site's seconds between TERM and KILL. A pack allows as many, or else 30."""
    threads_variables: ClassVar[tuple[str, ...]] = ()
    """The first has, inside a job, its CPUs on this node. A statement that shares the job has its own in each."""
    memory_variables: ClassVar[tuple[str, ...]] = ()
    """Such a statement has its own memory in each of these, in MiB."""
    gpus_variables: ClassVar[tuple[str, ...]] = ()
    """Such a statement has the number of its own GPUs in each of these."""
    memory_expression: ClassVar[str] = ""
    """Bash that gives, inside a job, the MiB that it has on this node, or nothing."""
    end_time_expression: ClassVar[str] = ""
    """Bash that gives, inside a job, the time of its limit in seconds since the epoch, or nothing."""
    preemption_test: ClassVar[str] = ""
    """Bash that succeeds inside a job which has been chosen for pre-emption, where no signal to its shell says so."""
    each_node_command: ClassVar[str] = ""
    """Bash that, inside a job, runs the words after it once on each of the job's nodes, beside its tasks."""
    unseen_warning_options: ClassVar[re.Pattern[str]] = _NOTHING
    """Matches the start of an extra option that asks for a warning which passes the job's shell by."""

    unanswered: ClassVar[re.Pattern[str]] = _NOTHING
    """Found in the reply to a submission that may or may not have arrived."""
    busy: ClassVar[re.Pattern[str]] = _NOTHING
    """Found in a refusal that passes once some of the user's jobs have ended."""
    too_large: ClassVar[re.Pattern[str]] = _NOTHING
    """Found in the refusal of an array that has too many elements."""

    index_variable: ClassVar[str] = ""
    """Holds an array element's index. With `element_id`, it turns arrays on."""
    first_index: ClassVar[int] = 0

    accounting_command: ClassVar[str] = ""
    """With `account`, it turns accounting on."""

    directive: ClassVar[str] = ""
    """Starts a line of a script's header. With `placement`, it turns on `gridflow cluster submit`."""
    job_id_filter: ClassVar[str] = r"sed -nE 's/^([0-9]+[A-Za-z0-9._-]*)(;.*)?$/\1/p'"
    """A shell command that reads what `chain_command` prints, and prints the job's id."""

    drmaa_signature: ClassVar[re.Pattern[str] | None] = None
    """Matches what a DRMAA library for this scheduler calls its system. With `native_options`, it turns DRMAA on."""
    drmaa_reports_endings: ClassVar[bool] = False
    """Whether that library is told of endings, rather than asking about each job and guessing."""
    drmaa_variables: ClassVar[re.Pattern[str] | None] = None
    """The names of the variables that the library needs, beside `address_variables`."""
    drmaa_ignored_variables: ClassVar[re.Pattern[str] | None] = None
    """The names of the variables that the submit command would heed, and the library would not."""

    @abstractmethod
    def options(self, name: str, resources: Resources, settings: Settings) -> list[Option]:
        """The one rendering of a request, with `resources.extra` last."""

    @abstractmethod
    def submit(self, ask: Ask, spec: JobSpec) -> str:
        """Submit once, and return the job's id; otherwise raise `self.submission_error(reply)`."""

    @abstractmethod
    def statuses(self, ask: Ask, jobs: Sequence[str]) -> dict[str, Status]:
        """All the user's jobs that the scheduler still lists.

        Processes that ask with equal commands share one answer, so a command should not name `jobs`.
        A job that has ended, but stays in the queue until it is cancelled, has a final state and is `stuck`.
        """

    @abstractmethod
    def cancel(self, ask: Ask, ids: Sequence[str]) -> None:
        """Cancel whole jobs or single elements. One that has already ended is no error."""

    @abstractmethod
    def find(self, ask: Ask, token: str, resources: Resources) -> str | None:
        """The id of the queued job that was submitted with this token."""

    def element_id(self, job: str, position: int) -> str:
        """The id of an array's element, counting positions from 0."""
        raise NotImplementedError(f"{self.title} has no arrays")

    def whole_job(self, element: str) -> str:
        """The id of the job that this may be an element of. By default, 12 for each of `12_3`, `12.3` and `12[3]`."""
        return re.sub(r"^(\d+)(?:[_.]\d+|\[\d+\])(?=;|$)", r"\1", element) if self.index_variable else element

    def account(self, ask: Ask, inquiries: Sequence[Inquiry]) -> dict[str, Status]:
        """How the elements of these jobs ended, for those that have a record."""
        return {}

    def check_tasks(self, resources: Resources) -> None:
        """Raise `ConfigError` unless `options` can ask for this job of several tasks. To override it turns those on."""
        raise ConfigError(
            f"{self.title} cannot be asked for {resources.tasks} tasks, since its plug-in has no check_tasks: "
            "ask for one task with more threads"
        )

    def whole_node(self, resources: Resources, threads: int | None) -> Resources:
        """The request for a node. `threads` are those of the smallest, if that is known. Raises `ConfigError`."""
        if not threads:
            raise ConfigError(
                f'cluster_pack_threads is "node", but {self.title} does not say how many CPUs its nodes have: '
                "give their number"
            )
        return replace(resources, threads=threads)

    def nodes_of_job(self, ask: Ask, variables: Mapping[str, str]) -> list[Node]:
        """Inside a job: its nodes, first the one that runs its script. By default that is the only one."""
        return []

    def launch_command(self, resources: Resources) -> list[str]:
        """The scheduler's own way to start one process for each task, if it fails when one of them does."""
        return []

    def hosts_command(self, resources: Resources) -> str:
        """POSIX shell that prints, inside a job, lines of a host and the tasks that it has room for, to be added up."""
        return ""

    def obstacles(self, ask: Ask, waiting: Mapping[str, str]) -> dict[str, str]:
        """Of these pending jobs, each with the reason that was listed for it, why some can never start.

        It is for questions too costly for every poll: a job is asked about once for each reason.
        """
        return {}

    def may_yet_start(self, reason: str, resources: Resources) -> bool:
        """Whether a pending job's own options lift what has made it look `stuck`."""
        return False

    def placement(self, directory: str, stdout: str, stderr: str) -> list[Option]:
        """The options that give a script that stands alone its shell, working directory and logs."""
        return []

    def chain_command(self, script: str, after: Sequence[str]) -> str | None:
        """Bash that submits a script, to start once these jobs have succeeded; `None` if there are no dependencies.

        `script` is quoted already. Each of `after` is a variable such as `$job1`, to go inside double quotes.
        """
        return None

    def chained_body(self, body: str) -> str:
        """The commands of a script that other jobs wait for, such that its failure keeps them from starting."""
        return body

    def guess_settings(self, settings: Settings) -> tuple[Settings, str] | None:
        """For a script that is written where `complete_settings` fails: the usual values, and a phrase for them."""
        return None

    def native_options(self, spec: JobSpec) -> list[Option] | None:
        """The request and the token in the DRMAA library's dialect; `None` if that cannot express them.

        The name, the directory, the logs and the array are given to the library by other means.
        """
        return None

    def drmaa_folders(self, variables: Mapping[str, str]) -> list[str]:
        """Glob patterns for where the library may be, beside the system's folders."""
        return []

    def drmaa_defaults(self, variables: Mapping[str, str]) -> Mapping[str, str]:
        """Variables that the library needs, for a user who has not set them."""
        return {}

    def recognises(self, ask: Ask) -> bool:
        """Whether the submit command that was found is this scheduler's. Must not need the server to answer."""
        return True

    def job_name(self, name: str) -> str:
        """The nearest name that every scheduler accepts."""
        plain = re.sub(r"[^A-Za-z0-9_.+-]", "_", name)[:100]
        return plain if plain[:1].isalpha() else f"j{plain}"

    def log_path(self, prefix: str, index: int) -> str:
        """Where the scheduler's own log of an array's element is, by the scheduler's index."""
        return f"{prefix}{index}"

    def drmaa_template(self, spec: JobSpec) -> Template | None:
        """How the library is to start the script; `None` if it cannot. Its arrays always count from 1."""
        if not is_plain_path(spec.script) or (spec.count > 1 and self.first_index != 1):
            return None
        log = spec.log_prefix + (DRMAA_INDEX if spec.count > 1 else "")
        return Template(("/bin/bash", spec.script), spec.directory if is_plain_path(spec.directory) else "/", log)

    def drmaa_ending(self, usage: Mapping[str, str] | None, resources: Resources) -> Status | None:
        """How a job ended, from the usage that the library's wait gave, if `drmaa_reports_endings`."""
        return None

    def drmaa_job_id(self, library_id: str, is_array: bool) -> str:
        """The job's id as `submit` would give it, from the library's id for the job or for its first element."""
        return library_id

    def drmaa_id(self, element: str) -> str:
        """The library's spelling of a job's or an element's id."""
        return element

    def complete_settings(self, ask: Ask, resources: Resources, settings: Settings) -> Settings:
        """Fill in what the request needs and the site can be asked for; raise `ConfigError` if it cannot tell."""
        return settings

    def complete_resources(self, resources: Resources, variables: Mapping[str, str]) -> Resources:
        """Spell the extra options in full, and add those that the caller's variables stand for."""
        return resources

    def take_in_limits(self, resources: Resources) -> Resources:
        """Move the time limit of the extra options into `walltime`, and note their queue: a pack picks its own time."""
        return resources

    def job_id_in_job(self, resources: Resources) -> str:
        """`job_id_expression`, for a scheduler whose ids depend on the request."""
        return self.job_id_expression

    def queues(self, ask: Ask) -> list[Queue]:
        return []

    def as_queues_see(self, resources: Resources, settings: Settings, variables: Mapping[str, str]) -> Resources:
        """The request to compare with `queues`: with the environment's defaults, and without what they do not limit."""
        return resources

    def why_never(self, ask: Ask, resources: Resources, settings: Settings) -> str | None:
        """Why no node could ever start this request, where `queues` cannot show it; `None` if one may."""
        return None

    def limits_address_space(self, settings: Settings) -> bool:
        """Whether the memory request caps virtual memory, so that allocations fail instead of the job being killed."""
        return False

    def explain(self, status: Status, scheduler_log: str) -> Status:
        """Sharpen an ending with what the scheduler wrote into the job's own log."""
        return status

    def wants_warning(self, extra: Sequence[str]) -> bool:
        return self.warning_options is not None and has_option(extra, self.warning_options)

    def warning_signals(self, extra: Sequence[str]) -> tuple[str, ...]:
        """The signals after which the statement's exit status still counts, for a job with these extra options."""
        return ("URG",)

    @staticmethod
    def reaches_statement(name_or_number: str) -> bool:
        """Whether this signal does so when it is sent to the job's shell alone."""
        given = name_or_number.upper().removeprefix("SIG")
        return any(given in (name, str(signal.Signals[f"SIG{name}"].value)) for name in (*PASSED_SIGNALS, "KILL"))

    def submission_error(self, reply: Reply) -> BackendError:
        if reply.status == 0:
            return Garbled(f"Could not parse job ID from the reply of {self.submit_command}: {reply.words}")
        message = f"{self.title} job submission failed: {reply.words}"
        if reply.status < 0 or self.unanswered.search(reply.words):
            return Unanswered(message)
        if self.too_large.search(reply.words):
            return TooLarge(message)
        return Busy(message) if self.busy.search(reply.words) else Refused(message)

    def directives(self, options: Iterable[Option]) -> list[str]:
        """Options as the lines of a script's header."""
        lines = [f"{self.directive} {shlex.join(option)}" for option in options]
        if any("\n" in line or "\r" in line for line in lines):
            raise Refused("a directive cannot hold a line break")
        return lines


def nodes_from(slots: Iterable[tuple[str, int]], launcher: Callable[[str], tuple[str, ...]]) -> list[Node]:
    """A host may be listed several times. The first is the one that runs the job's script, and needs no launcher."""
    counts: dict[str, int] = {}
    for host, count in slots:
        counts[host] = counts.get(host, 0) + count
    return [Node(host, count, launcher(host) if place else ()) for place, (host, count) in enumerate(counts.items())]


def tasks_per_node(resources: Resources) -> int:
    """On the fullest node; 1 where the scheduler may choose the nodes."""
    return math.ceil(resources.tasks / (resources.nodes or resources.tasks))


def as_one_task(resources: Resources, tasks: int | None = None) -> Resources:
    """The threads and memory of so many tasks together; by default, of all."""
    count = tasks or resources.tasks
    memory = resources.memory and resources.memory * count
    return replace(resources, threads=resources.threads * count, memory=memory, tasks=1, nodes=None)


def on_one_node(resources: Resources, place: str) -> Resources:
    """For a place that cannot spread a job. Raises `ConfigError` if the request needs that."""
    if (resources.nodes or 1) > 1:
        raise ConfigError(
            f"a job cannot have {resources.nodes} nodes {place}: ask for its {resources.tasks} tasks "
            "without a number of nodes, and they share one"
        )
    return replace(resources, nodes=1) if resources.tasks > 1 else resources


def flatten(options: Iterable[Option]) -> list[str]:
    return [argument for option in options for argument in option]


def group_arguments(arguments: Sequence[str]) -> list[Option]:
    """Free arguments as options: each flag with the values that follow it."""
    options: list[Option] = []
    for argument in arguments:
        if options and not re.match(r"-\D", argument):
            options[-1] += (argument,)
        else:
            options.append((argument,))
    return options


def has_option(arguments: Sequence[str], pattern: str | re.Pattern[str]) -> bool:
    """Whether one of the options, with its values after spaces, starts as the pattern says."""
    return any(re.match(pattern, " ".join(option)) for option in group_arguments(arguments))


def in_chunks(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    """Runs of ids that fit on one command line."""
    return (ids[start : start + _IDS_PER_COMMAND] for start in range(0, len(ids), _IDS_PER_COMMAND))


def is_plain_path(path: str) -> bool:
    """Whether no scheduler would split the path or expand a part of it."""
    return re.fullmatch(r"[\w./+@=-]+", path) is not None


def expand_indices(ranges: str) -> Iterator[int]:
    """The indices of a text such as `1,4-8:2%3`."""
    for part in ranges.partition("%")[0].split(","):
        if not (match := re.fullmatch(r"(\d+)(?:-(\d+)(?::(\d+))?)?", part)):
            raise Unanswered(f"cannot read the array indices {ranges!r}")
        first, last, step = match.groups()
        yield from range(int(first), int(last or first) + 1, int(step or 1))
