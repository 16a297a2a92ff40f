"""One submission, and the files that it has in the state folder."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from dataclasses import dataclass, field, replace

from gridflow.model.claim import WITHDRAWN, Claim, parse_claim
from gridflow.model.resources import Resources
from gridflow.store.disks import refresh
from gridflow.store.files import file_status, fresh_listing, read_link, read_text, remove_file
from gridflow.store.results import Results

_SPARE = "spare"
_NO_RESULTS = Results(os.devnull)


@dataclass(slots=True, eq=False)
class Submission:
    """A plain job, an array with one element for each statement, or a pack, whose elements share the statements."""

    home: str
    """The folder of the driver that submitted it."""
    token: str
    backend: str
    name: str
    resources: Resources
    """What each element asks for."""
    size: int
    """The number of statements."""
    elements: int
    packed: bool = False
    kind: str = "gridflow"
    directory: str = ""
    task_resources: Resources = field(default_factory=Resources)
    """What each statement asks for. A pack's allocations ask for more time."""
    virtual_memory: bool = False
    time: float = 0.0
    job: str | None = None
    """The scheduler's id, once that is known."""
    executor: str = ""
    waiting_for: str = ""
    requires_outputs: bool = False
    script: str | None = None
    """The main file of the program that submitted it: empty if it has none, `None` if the first release recorded it."""
    has_workers: bool = False
    """Workers run its statements, and keep the claims in their results. The first release had none."""
    group: str = ""
    """Of a pack: any allocation of this group may run its statements. It may have asked for none of its own."""
    turn: int = 0
    """Its place among the offers of its group."""
    other_jobs: tuple[tuple[str, str, int], ...] = ()
    """The group's jobs when it was offered: for each, the token of its submission, its id and its elements."""
    is_shared: bool = False
    """Its statements run side by side with others."""
    revision: str = ""
    """That of its request."""
    results: Results = field(init=False, repr=False)
    _contested: float | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.results = Results(f"{self.work}/results") if self.has_workers else _NO_RESULTS

    @property
    def offers(self) -> str:
        return f"{self.home}/offers/{self.group}"

    @property
    def job_folder(self) -> str:
        """Holds the script and the variables. A pack's allocations may outlive its statements."""
        return f"{self.work}.job" if self.group else self.work

    @property
    def inbox(self) -> str:
        return f"{self.home}/inbox"

    @property
    def work(self) -> str:
        """Holds the statements and the claims. Nothing of the submission can start once this folder is gone."""
        return f"{self.home}/work/{self.token}"

    @property
    def logs(self) -> str:
        return f"{self.home}/logs/{self.token}"

    @property
    def scheduler_log_prefix(self) -> str:
        return f"{self.logs}/scheduler"

    def log(self, position: int) -> str:
        """The path of a statement's logs, less `.out` or `.err`."""
        return f"{self.logs}/{position}"

    def ref(self, position: int) -> str:
        """The name of one attempt at one statement, in the journal and in the inbox."""
        return f"{self.token}.{position}"

    def claim_path(self, position: int) -> str:
        return f"{self.work}/{position}"

    def create(self) -> None:
        os.mkdir(self.work)
        os.mkdir(self.logs)
        if self.has_workers:
            # A worker asks whether `intact` is there by trying to remove it.
            for folder in ("results", "intact", "intact/kept"):
                os.mkdir(f"{self.work}/{folder}")
        if self.group:
            os.makedirs(self.offers, exist_ok=True)

    def withdraw(self, position: int) -> bool:
        """Make sure that a statement never starts from this submission. False if a job has started it.

        A job takes the same file with an exclusive create, which is atomic on NFS, before it runs the statement.
        A worker does so only once `intact` has gone. What it started before that is in its results.
        """
        if self.has_workers:
            self.results.read(since=self._end_intact())
            if self.results.known_text(position) is not None:
                return self.claim_text(position) == WITHDRAWN
        try:
            with open(self.claim_path(position), "x") as claim:
                claim.write(WITHDRAWN)
        except FileExistsError:
            return self.claim_text(position) == WITHDRAWN
        except FileNotFoundError:
            pass
        self._remove_variables(position)
        return True

    def claim(self, position: int) -> Claim | None:
        return None if (text := self.claim_text(position)) is None else parse_claim(text)

    def claim_text(self, position: int, since: float | None = None) -> str | None:
        """A reading of workers' results that began after `since`, on the monotonic clock, is new enough."""
        if self.has_workers and (text := self.results.claim_text(position, since)) is not None:
            # A withdrawal may have overtaken the start.
            return WITHDRAWN if "\nexit " not in text and read_text(self.claim_path(position)) == WITHDRAWN else text
        if (text := read_text(self.claim_path(position))) is None:
            refresh(self.work)
            text = read_text(self.claim_path(position))
        return text

    def taken_positions(self) -> set[int]:
        """Those that are claimed or withdrawn."""
        taken = {int(name) for name in fresh_listing(self.work) if name.isdigit()}
        if self.has_workers:
            self.results.read()
        return taken | self.results.started()

    def touched_positions(self) -> set[int]:
        """Those that are claimed, withdrawn or asked to stop. Of any other, the disk has nothing to say."""
        stems = (name.removesuffix(".stop") for name in fresh_listing(self.work))
        if self.has_workers:
            self.results.read()
        return {int(stem) for stem in stems if stem.isdigit()} | self.results.started()

    def asker_of(self, claim: Claim | None) -> Submission:
        """The submission that asked for the job in which this claim was made."""
        if claim and claim.job and claim.allocation and claim.allocation[0] != self.token:
            return self.with_job(claim.allocation[0], claim.job, claim.allocation[1])
        return self

    def with_job(self, token: str, job: str, elements: int) -> Submission:
        """Stands for another submission of the group, as far as the scheduler is concerned. Its time is not known."""
        return replace(self, token=token, job=job, elements=elements, other_jobs=(), time=0.0)

    def askers(self) -> list[Submission]:
        """Of a pack: the submissions whose allocations were to run it."""
        return [*[self] * bool(self.elements), *(self.with_job(*other) for other in self.other_jobs)]

    def give_up_allocation(self, element: int) -> bool:
        """Make sure that it never runs a statement. False if it has started."""
        mark = f"{self.job_folder}/element.{element}"
        try:
            os.symlink(_SPARE, mark)
        except FileExistsError:
            # In the first release the mark was a file.
            return bool(self.group) and read_link(mark) == _SPARE
        except FileNotFoundError:
            return False
        remove_file(self.variables_path(element))
        return True

    def ask_to_stop(self, position: int) -> None:
        """A worker ends this statement and goes on with others; a requeued job does not run it again."""
        with contextlib.suppress(OSError), open(f"{self.claim_path(position)}.stop", "w"):
            self._remove_variables(position)
            if self.has_workers:
                self._end_intact()

    def is_asked_to_stop(self, position: int) -> bool:
        return file_status(f"{self.claim_path(position)}.stop") is not None

    def variables_path(self, element: int) -> str:
        return f"{self.job_folder}/variables.{element}"

    def _remove_variables(self, position: int) -> None:
        """A job that is cancelled may get no chance to do so itself."""
        if not self.packed:
            remove_file(self.variables_path(position))

    def _end_intact(self) -> float:
        """Returns a time, on the monotonic clock, by which it had gone."""
        if self._contested is None:
            with contextlib.suppress(FileNotFoundError):
                os.rename(f"{self.work}/intact", f"{self.work}/contested")
            self._contested = time.monotonic()
        return self._contested

    def remove_work(self) -> None:
        _remove_folder(self.work)

    def remove_job_folder(self) -> None:
        _remove_folder(self.job_folder)


def _remove_folder(path: str) -> None:
    # The rename comes first: were a claim removed from the live folder, a late job could take it again.
    removed = f"{path}.removed"
    with contextlib.suppress(OSError):
        os.rename(path, removed)
    shutil.rmtree(removed, ignore_errors=True)
