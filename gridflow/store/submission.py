"""One submission, and the files that it has in the state folder."""

from __future__ import annotations

import contextlib
import os
import shutil
from dataclasses import dataclass, field

from gridflow.model.claim import WITHDRAWN, Claim, parse_claim
from gridflow.model.resources import Resources
from gridflow.store.disks import refresh
from gridflow.store.files import file_status, fresh_listing, read_text, remove_file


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

    @property
    def inbox(self) -> str:
        return f"{self.home}/inbox"

    @property
    def work(self) -> str:
        """Holds the script and the claims. Nothing of the submission can start once this folder is gone."""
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

    def withdraw(self, position: int) -> bool:
        """Make sure that a statement never starts from this submission. False if a job has started it.

        A job takes the same file with an exclusive create, which is atomic on NFS, before it runs the statement.
        """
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

    def claim_text(self, position: int) -> str | None:
        if (text := read_text(self.claim_path(position))) is None:
            refresh(self.work)
            text = read_text(self.claim_path(position))
        return text

    def taken_positions(self) -> set[int]:
        """Those that are claimed or withdrawn."""
        return {int(name) for name in fresh_listing(self.work) if name.isdigit()}

    def unneeded_elements(self) -> list[int]:
        """The allocations of a pack that have not started, once there is nothing left for them to claim."""
        if len(self.taken_positions()) < self.size:
            return []
        # Listed anew, since an allocation leaves its mark before its first claim.
        names = set(fresh_listing(self.work))
        return [element for element in range(self.elements) if names and f"element.{element}" not in names]

    def stopped_elements(self) -> list[int]:
        """The allocations of a pack that have nothing left but statements which are asked to stop."""
        # Only once no new claim can come does a reading of the claims stay true.
        if len(self.taken_positions()) < self.size:
            return []
        stopped: set[int] = set()
        needed: set[int] = set()
        for position in range(self.size):
            if (claim := self.claim(position)) and not (claim.exit and claim.exit.is_conclusive):
                if claim.element is None:
                    return []
                (stopped if self.is_asked_to_stop(position) else needed).add(claim.element)
        return sorted(stopped - needed)

    def ask_to_stop(self, position: int) -> None:
        """A pack's allocation ends this statement and goes on with others; a requeued job does not run it again."""
        with contextlib.suppress(OSError), open(f"{self.claim_path(position)}.stop", "w"):
            self._remove_variables(position)

    def is_asked_to_stop(self, position: int) -> bool:
        return file_status(f"{self.claim_path(position)}.stop") is not None

    def variables_path(self, element: int) -> str:
        return f"{self.work}/variables.{element}"

    def _remove_variables(self, position: int) -> None:
        """A job that is cancelled may get no chance to do so itself."""
        if not self.packed:
            remove_file(self.variables_path(position))

    def remove_work(self) -> None:
        # The rename comes first: were a claim removed from the live folder, a late job could take it again.
        removed = f"{self.work}.removed"
        with contextlib.suppress(OSError):
            os.rename(self.work, removed)
        shutil.rmtree(removed, ignore_errors=True)
