"""What the API takes and gives."""

from __future__ import annotations

from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from gridflow.remote.connection import Connection, Line, Name, Spelled, Strict, UserName

MAX_RULE_FILE = 1 << 20
MAX_FILES = 10_000

RunState = Literal[
    "draft", "starting", "running", "cancelling", "fetching", "completed", "failed", "cancelled", "interrupted"
]
ACTIVE: tuple[RunState, ...] = ("starting", "running", "cancelling", "fetching")
FAILED = ("failed", "timeout", "out_of_memory", "node_failure", "lost")
Stream = Literal["stdout", "stderr", "rule_log"]
Password = Annotated[str, Field(min_length=1, max_length=1024)]
_Key = Annotated[str, Spelled(r"[A-Za-z_][A-Za-z0-9_.-]*", "use a key of the rule file's [config] table")]
_Text = Annotated[str, Field(max_length=MAX_RULE_FILE)]


class RunOptions(Strict):
    profile: Name | None = Field(None, description="`profiles/NAME.toml` among the run's files, else the server's.")
    max_jobs: int | None = Field(None, ge=1, le=1_000_000)
    keep_going: bool = False
    dry_run: bool = False
    config: dict[_Key, Line] = Field(
        {},
        max_length=100,
        description="Values for the rule file's `[config]` table. `***` stands for a sensitive one that the run has.",
    )


class NewRun(RunOptions):
    toml_content: _Text = Field(description="The rule file.")
    files: dict[Line, _Text] = Field({}, max_length=MAX_FILES, description="Small text inputs, by path.")
    name: Line | None = Field(None, description="By default, the workflow's name.")
    cluster_id: Name | None = Field(None, description="Without one, the run is on the server itself.")
    draft: bool = Field(False, description="Do not start yet, so that more files can be uploaded.")


class Run(BaseModel):
    run_id: str
    name: str
    status: RunState
    owner: str
    owner_id: int = Field(exclude=True)
    cluster_id: str | None
    options: RunOptions
    attempt: int = Field(description="How many times the run has been started or resumed.")
    created: float
    started: float | None
    ended: float | None
    exit_code: int | None
    counts: dict[str, int] = Field(description="The number of instances in each state.")
    notes: list[str] = Field(description="What is holding the run up, and which files were not copied.")
    warnings: list[str] = Field(description="What the last check said of the run's config values.")
    is_changed: bool = Field(description="Its files or options have been changed since it last ran.")
    is_freed: bool = Field(description="The cluster's copy has been freed.")
    is_named: bool = Field(exclude=True)
    cancel_requested: bool = Field(exclude=True)

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE


class Runs(BaseModel):
    items: list[Run]
    next_cursor: int | None
    total: int


class Problem(BaseModel):
    level: str = "error"
    file: str | None = None
    rule: str | None = None
    key: str | None = None
    message: str


class Validation(BaseModel):
    valid: bool
    problems: list[Problem] = []


class Instance(BaseModel):
    name: str
    rule: str
    state: str
    job_id: str | None = None
    exit_status: int | None = None
    cause: str | None = None
    depends_on: list[str] = []
    outputs: list[str] = []
    stdout: str | None = None
    stderr: str | None = None
    wall_t: float | None = Field(None, ge=0, le=1e10)
    max_rss: int | None = Field(None, ge=0, le=1 << 60, description="Peak memory in bytes.")

    @property
    def has_failed(self) -> bool:
        return self.state in FAILED

    def urgency(self) -> tuple[bool, bool]:
        """Sorts the failed first, and then those that run."""
        return not self.has_failed, self.state != "running"


class Instances(BaseModel):
    items: list[Instance]
    total: int


class WorkflowStatus(BaseModel):
    run: str | None = None
    """Each `gridflow run` that gets as far as a plan has a new one."""
    instances: list[Instance] = []

    def counts(self) -> dict[str, int]:
        return dict(Counter(instance.state for instance in self.instances))

    def choose(self, rule: str, state: str, search: str, offset: int, limit: int, urgent_first: bool) -> Instances:
        chosen = self.instances
        if rule or state:
            chosen = [item for item in chosen if rule in ("", item.rule) and state in ("", item.state)]
        for word in search.casefold().split():
            chosen = [item for item in chosen if word in item.name.casefold() or word == item.job_id]
        if urgent_first:
            chosen = sorted(chosen, key=Instance.urgency)
        return Instances(items=chosen[offset : offset + limit], total=len(chosen))

    def failures(self) -> list[Instance]:
        return [item for item in self.instances if item.has_failed]


class RuleStatus(BaseModel):
    name: str
    counts: dict[str, int]
    depends_on: list[str]


class RuleLog(BaseModel):
    path: str
    text: str = ""
    left_out: str | None = Field(default=None, description="Why the text is not given, if it is not.")


class Logs(BaseModel):
    stdout: str
    stderr: str = ""
    rule_log: RuleLog | None = Field(default=None, description="The rule's `log`, if the command writes it itself.")
    cut: list[Stream] = Field(default=[], description="The logs of which this is only the end.")


class Diagnosis(BaseModel):
    notes: list[str]
    failures: list[Instance] = Field(description="Of the last attempt.")
    error: str | None = Field(default=None, description="Why the last attempt failed, if no instance did.")


class FileEntry(BaseModel):
    name: str
    path: str
    is_folder: bool
    size: int | None
    modified: float
    not_fetched: str | None = Field(default=None, description="Why the file is only on the cluster, if it is.")
    is_outside: bool = Field(default=False, description="An output outside the run's folder. `download` gives it.")


class Listing(BaseModel):
    items: list[FileEntry]
    total: int


class Uploads(BaseModel):
    paths: list[str]


class Leftovers(BaseModel):
    paths: list[str] = Field(description="Files that gridflow made, and that no instance makes any more.")
    kept: dict[str, str] = Field(default={}, description="Those that stay, each with the reason.")


class Preview(BaseModel):
    path: str
    size: int
    kind: Literal["text", "table", "image", "binary"]
    text: str = ""
    rows: list[list[str]] = []
    truncated: bool = False


class Folder(BaseModel):
    id: str
    path: str


class Folders(BaseModel):
    items: list[Folder]


class Attempts(BaseModel):
    items: list[dict[str, Any]] = Field(description="With the keys of `gridflow jobs --json`, the oldest first.")
    total: int


class Cancelled(BaseModel):
    cancelled: list[str] = Field(description="The ids of the jobs.")
    run_cancelled: bool = Field(description="Whether a rule file's run was stopped.")


class Cluster(Connection):
    from_config: bool = Field(description="It is set in the server's config file, and can only be changed there.")


class ClusterSummary(BaseModel):
    """What a user who is no admin sees of a connection."""

    id: str
    name: str | None
    ssh_host: str
    scheduler: str
    enabled: bool


class Credentials(Strict):
    name: UserName
    password: Password


class NewUser(Credentials):
    admin: bool = False


class PasswordChange(Strict):
    current: Password
    new: Password


class User(BaseModel):
    id: int
    name: str
    admin: bool


class NewToken(Strict):
    name: Line


class Token(BaseModel):
    id: int
    name: str
    created: float
    token: str | None = Field(None, description="Given only once, when the token is made.")


class ServerSettings(Strict):
    allow_local_runs: bool


class Error(BaseModel):
    detail: str
    problems: list[Problem] = []
