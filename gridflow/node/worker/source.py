"""What differs between a worker in an allocation and one on the driver's own machine."""

from __future__ import annotations

from .offers import Offer, Statements
from .room import Room

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


class Source:
    """Gives the worker its statements, and takes its news. `now` is by the worker's clock."""

    worker: str
    room: Room
    bash: str
    is_local = False
    descriptors: tuple[int, ...] = ()
    """When one of these can be read, `hear` is called."""
    patience = 20.0
    """How long to wait for processes or descriptors that no statement of the worker's can free."""

    def offers(self, now: float) -> Iterator[Offer]:
        """Those that may have a statement for this worker, in their turn."""
        raise NotImplementedError

    def take(self, offer: Offer, now: float) -> int | None:
        """The position of its next statement; `None` if that turns out not to be this worker's."""
        raise NotImplementedError

    def has_more(self, statements: Statements) -> bool:
        raise NotImplementedError

    def note_trouble(self, offer: Offer, position: int, error: OSError) -> None:
        """The statement could not be read, or its start could not be recorded."""
        raise NotImplementedError

    def tell(self, statements: Statements, now: float, at_once: bool) -> None:
        """Let the driver know that there are new records, now or at a later call."""
        raise NotImplementedError

    def pause(self, now: float, is_full: bool) -> float:
        """The longest that the worker may wait for something to happen."""
        raise NotImplementedError

    def grace(self) -> float:
        """Seconds between TERM and KILL."""
        raise NotImplementedError

    def is_over(self, idle_seconds: float) -> bool:
        """Asked only while nothing runs."""
        raise NotImplementedError

    def leave(self) -> None:
        """Offer nothing more."""
        raise NotImplementedError

    def hear(self, descriptor: int) -> bool:
        """False if nothing more will come."""
        return False

    def has_processes(self, statements: Statements, running: int) -> bool:
        return True

    def note_start(self) -> None:
        pass

    def note_end(self, seconds: float, now: float) -> None:
        pass

    def note_shortage(self) -> None:
        pass

    def give_back_if_slow(self, now: float) -> None:
        pass

    def flush(self, now: float, has_open: bool) -> None:
        """The end of a turn. `has_open`: some submission still has statements, or records to write."""
