"""A worker in an allocation. It takes statements from the offers in the state folder, and lingers for more."""

from __future__ import annotations

import os
import signal
import sys
import time

from . import processes
from .files import remove_tree, scratch_folder, scratch_parent
from .offers import Offer, Statements, load, offer_name
from .room import Room, count_gpus
from .signals import Signals
from .source import Source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

LINGER = "linger"
"""Stands among the offers for as long as their driver may bring more."""
SPARE = "spare"
LEFT, NO_PYTHON, UNFIT = "left", "nopython", "unfit_"
TIME_TO_SPARE = 10
WORKER = "worker"

_USUAL_GRACE = 30.0
_LONGEST_WAIT_FOR_DISK = 120.0


class _Pace:
    """Seconds."""

    def __init__(self, block: float, slow: float, between_notes: float, listing: tuple[float, float]) -> None:
        self.block = block
        """The work in a block."""
        self.slow = slow
        """The least after which a statement no longer holds the rest of its block."""
        self.between_notes = between_notes
        """While a pack has more statements for the worker."""
        self.least_listing, self.longest_listing = listing


# On a network each look and each note is a call to a server, or several.
_ON_OWN_DISK, _ON_NETWORK = _Pace(0.25, 0.25, 0.1, (0.002, 0.1)), _Pace(20.0, 3.0, 10.0, (0.1, 2.0))


class Allocation(Source):
    def __init__(self, folder: str, given: list[str], memory_limit: int) -> None:
        """`given` is what the job's shell knows. Raises `OSError`."""
        self.bash, job, element, index, threads, memory = given
        self._facts: dict[str, Any] = load(f"{folder}/allocation")
        facts, self._began = self._facts, time.monotonic()
        self._folder, self._mark, self._owner = folder, f"{folder}/element.{element}", f"{job} {index}"
        self._own_variables = f"{folder}/variables.{element}"
        self.worker = f"{facts['token']}-{element}"
        self._header = f"{job} {element} {facts['token']} {facts['elements']} {os.uname().nodename} {os.getpid()}"
        # Python adds to os.environ at its start.
        pairs = (pair.partition(b"=") for pair in processes.read("/proc/self/environ").split(b"\0") if pair)
        self._variables = {name: value for name, _, value in pairs} or dict(os.environb)
        self.room = self._measure_room(threads, memory, memory_limit) if facts["is_shared"] else Room()
        self._pace = _ON_NETWORK if facts["is_on_network"] else _ON_OWN_DISK
        self._names: list[str] = []
        self._offers: dict[str, Offer] = {}
        self._spent: set[str] = set()
        self._statements: dict[str, Statements] = {}
        self._told: dict[Statements, float] = {}
        self._listed = self._last_news = float("-inf")
        self._count = 0
        self._longest = 0.0
        self._shared: Statements | None = None
        """The last submission of which other workers had blocks too."""
        self._grace: float | None = None
        self._is_blocked = self._may_linger = self._is_leaving = self._is_unfit = self._has_open = False
        self.has_failed = False

    def arrive(self) -> bool:
        """False if the driver has given this allocation up, or another job has its place."""
        try:
            os.symlink(self._owner, self._mark)
        except FileExistsError:
            if os.readlink(self._mark) != self._owner:
                return False
            self._take_up_again()
        self._list(0.0, [self._facts["first_offer"]])
        return True

    def offers(self, now: float) -> Iterator[Offer]:
        if not self._is_leaving and now >= self._next_listing(now):
            self._list(now)
        # Until one is taken. An offer that has no room yet must not hide those that come later.
        self._is_blocked = True
        for name in [] if self._is_leaving else list(self._names):
            if offer := self._offers.get(name) or self._open(name):
                if offer.is_again or (self._has_time_for(offer.statements) and self._could_hold(offer.statements)):
                    yield offer
                    continue
                self._give_back(offer)
                self._drop(name)
                self.notify(UNFIT + offer.statements.token)
                # In the driver's own job another node may have room for it, and this one cannot be exchanged.
                self._is_unfit = not self._facts["is_own_job"]

    def take(self, offer: Offer, now: float) -> int | None:
        if not offer.held:
            try:
                offer.claim_block(self.worker, self._pace.block, self._facts["most"] - self._count)
            except OSError as error:
                self._note_failure(offer, error)
            offer.held_since = now
            self._shared = offer.statements if offer.has_rivals else self._shared
            if offer.is_taken:
                _remove(f"{self._facts['offers']}/{offer.name}")
        self._is_blocked = False
        position = offer.held[0] if offer.held else None
        offer.held, offer.last_start, self._last_news = offer.held[1:], now, now
        if not offer.held and (offer.is_taken or position is None):
            self._drop(offer.name)
        return position

    def has_more(self, statements: Statements) -> bool:
        return not self._is_leaving and any(offer.statements is statements for offer in self._offers.values())

    def note_trouble(self, offer: Offer, position: int, error: OSError) -> None:
        offer.held = range(position, max(offer.held.stop, position + 1))
        # A start that may or may not be on the disk is taken back.
        offer.statements.note(f"{position} withdrawn")
        self._give_back(offer)
        self._note_failure(offer, error)

    def note_start(self) -> None:
        self._count += 1
        if self._count >= self._facts["most"]:
            self.leave()

    def note_end(self, seconds: float, now: float) -> None:
        self._longest, self._last_news = max(self._longest, seconds), now

    def give_back_if_slow(self, now: float) -> None:
        for offer in list(self._offers.values()):
            if offer.held and now > self._give_back_at(offer):
                offer.statements.seconds_each = None
                self._give_back(offer)

    def tell(self, statements: Statements, now: float, at_once: bool) -> None:
        if at_once or now - self._told.get(statements, float("-inf")) >= self._pace.between_notes:
            statements.has_news, self._told[statements] = False, now
            self.notify(statements.token)

    def notify(self, subject: str) -> None:
        try:
            os.close(os.open(f"{self._facts['inbox']}/{subject}.{self.worker}", os.O_WRONLY | os.O_CREAT, 0o600))
        except OSError:
            # The driver also reads the results unasked.
            return

    def flush(self, now: float, has_open: bool) -> None:
        self._has_open = has_open
        if not has_open:
            self._told.clear()
        limit = self._facts["seconds"]
        # At the time limit, Grid Engine kills the job without a warning.
        if b"SGE_JOB_SPOOL_DIR" in self._variables and limit and time.monotonic() - self._began + 5 >= limit:
            _remove(self._own_variables)

    def pause(self, now: float, is_full: bool) -> float:
        moments = [now + 1.0, *(self._give_back_at(offer) + 0.001 for offer in self._offers.values() if offer.held)]
        moments += (told + self._pace.between_notes for statements, told in self._told.items() if statements.has_news)
        if not (is_full or self._is_leaving):
            moments.append(self._next_listing(now))
        return max(0.001, min(moments) - now)

    def grace(self) -> float:
        if self._grace is None:
            with os.popen(self._facts["grace_command"]) as reply:
                seconds = reply.read().strip()
            self._grace = float(seconds) if seconds.isdigit() else _USUAL_GRACE
        return self._grace

    def is_over(self, idle_seconds: float) -> bool:
        if self._is_unfit:
            # The driver then asks for an allocation that fits.
            self.leave()
        if self._has_open and idle_seconds < _LONGEST_WAIT_FOR_DISK and not self.has_failed:
            return False
        is_over = self._is_leaving or not self._may_linger or idle_seconds >= self._facts["linger"]
        if is_over and not self._is_leaving:
            # Another worker may yet give the rest of its block back.
            if self._shared and idle_seconds < self._pace.block + 3 * self._pace.slow and not self._shared.is_gone():
                return False
            # NFS can miss a change that came within the same tick of its clock as the last.
            try:
                os.utime(self._facts["offers"])
            except OSError:
                return not self._names
            self._list(self._listed)
            return not self._names
        return is_over

    def leave(self) -> None:
        self._is_leaving = True
        for offer in list(self._offers.values()):
            self._give_back(offer)

    def depart(self) -> None:
        """If no more work can come, the allocations that have yet to start have no need of the caller's variables."""
        if os.path.isdir(self._folder):
            self.notify(LEFT)
        if self._may_linger or self._names or self.has_failed or self._is_unfit:
            return
        try:
            os.symlink(self.worker, f"{self._folder}/drained")
        except OSError:
            return
        for element in range(self._facts["elements"]):
            try:
                os.symlink(SPARE, f"{self._folder}/element.{element}")
            except OSError:
                continue
            _remove(f"{self._folder}/variables.{element}")

    def clear_up(self, signals: Signals) -> None:
        """For the job's shell to call when the worker has been killed, since nothing records its statements now."""
        unfinished = {statements: statements.left_unfinished() for statements in self._touched()}
        # What a warm call has forked still has the name of its interpreter's first call.
        refs = {f"{one.token}.{position}" for one in unfinished for position in one.ever_started()}
        for _ in range(100):
            if not (marked := processes.of_attempts(refs)):
                break
            processes.send(processes.with_descendants(marked), signal.SIGKILL)
            time.sleep(0.05)
        # If the scheduler is ending the whole job, it has the last word, and may requeue it.
        time.sleep(1)
        for statements, (running, held) in unfinished.items():
            about = statements.about
            parent = scratch_parent(about["tmp"], about["directory"], statements.variables)
            for position in running:
                remove_tree(scratch_folder(parent, f"{statements.token}.{position}"))
                if not signals.final:
                    statements.note(f"{position} exit status={128 + signal.SIGKILL} conclusive=1 for={WORKER}")
            if not signals.final:
                statements.write()
                self._give_back_range(statements, held)
                self.notify(statements.token)
        if not signals.final:
            self.notify(LEFT)

    def _measure_room(self, threads: str, memory: str, memory_limit: int) -> Room:
        """What the scheduler says that it gave; else what was asked for; else, of a whole node, all that there is."""
        facts = self._facts
        count = int(threads) if threads.isdigit() else facts["threads"] or len(os.sched_getaffinity(0))
        size = (int(memory) if memory.isdigit() else 0) or facts["memory"]
        if not (size or facts["threads"]):
            size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
        size = min(size, memory_limit) if size and memory_limit else size or memory_limit
        return Room(count, size, count_gpus(self._variables, facts["gpus"]))

    def _could_hold(self, statements: Statements) -> bool:
        """What this allocation was asked for runs in it, even if the scheduler's own figures are lower."""
        need = (statements.threads, statements.memory, statements.gpus)
        return self.room.could_hold(statements) or all(one <= most for one, most in zip(need, self._facts["largest"]))

    def _has_time_for(self, statements: Statements) -> bool:
        limit, seconds = statements.about["limit"], self._facts["seconds"]
        if not seconds or (not self._count and limit <= self._facts["limit"]):
            return True
        need = limit + TIME_TO_SPARE if limit else max(2 * self._longest, seconds / 2)
        return bool(time.monotonic() - self._began + need <= seconds)

    def _next_listing(self, now: float) -> float:
        pace = self._pace
        quiet = max(pace.least_listing, min((now - self._last_news) / 4, pace.longest_listing))
        return self._listed + (pace.between_notes if self._names and not self._is_blocked else quiet)

    def _list(self, now: float, more: list[str] | None = None) -> None:
        try:
            listed = {*processes.listing(self._facts["offers"]), *(more or ())}
        except OSError:
            return
        finally:
            self._listed = now
        self._may_linger = LINGER in listed
        self._spent &= listed
        self._offers = {
            name: one for name, one in self._offers.items() if name in listed or one.held or self._is_own(one)
        }
        self._names = sorted({name for name in listed - self._spent if name[0].isdigit()} | self._offers.keys())
        wanted = {name.split(".")[1] for name in self._names}
        self._statements = {
            t: one for t, one in self._statements.items() if t in wanted or one.running or one.unwritten
        }

    def _is_own(self, offer: Offer) -> bool:
        """The driver makes this offer only once the scheduler has answered, and may die before that."""
        return bool(offer.name == self._facts["first_offer"])

    def _open(self, name: str) -> Offer | None:
        token = name.split(".")[1]
        try:
            self._offers[name] = Offer(name, self._statements_of(token))
        except OSError as error:
            self._drop(name)
            if os.path.isdir(f"{self._facts['work']}/{token}") and not isinstance(error, FileNotFoundError):
                self._fail(error)
            else:
                _remove(f"{self._facts['offers']}/{name}")
        return self._offers.get(name)

    def _statements_of(self, token: str) -> Statements:
        if token not in self._statements:
            about = load(f"{self._facts['work']}/{token}/about")
            statements = self._statements[token] = Statements(about, self.worker, self._header)
            shares = {name: value for name, value in about["shares"].items() if name in self._variables}
            statements.variables = self._variables | about["variables"] | (shares if self.room.threads else {})
        return self._statements[token]

    def _drop(self, name: str) -> None:
        self._spent.add(name)
        self._offers.pop(name, None)
        self._names = [one for one in self._names if one != name]

    def _give_back_at(self, offer: Offer) -> float:
        patience = max(self._pace.slow, 4 * (offer.statements.seconds_each or 0))
        return min(offer.last_start + patience, offer.held_since + 4 * self._pace.block)

    def _give_back(self, offer: Offer) -> None:
        """The rest of a block becomes an offer of its own. If that fails, the driver finds that nobody takes it."""
        if not offer.held or offer.is_again:
            return
        giver, statements = f"{self.worker}-{os.urandom(4).hex()}", offer.statements
        name = offer_name(int(offer.name.partition(".")[0]), statements.token, offer.held.start, offer.held.stop, giver)
        offer.held = range(0)
        if offer.is_taken:
            self._drop(offer.name)
        # This comes first, or after a requeue the worker might give the same statements back again.
        statements.note("block 0 0")
        try:
            statements.write()
            os.close(os.open(f"{self._facts['offers']}/{name}", os.O_WRONLY | os.O_CREAT, 0o600))
        except OSError:
            return
        self._names = sorted([*self._names, name])

    def _touched(self) -> Iterator[Statements]:
        for token in processes.listing(self._facts["work"]):
            if "." not in token and os.path.exists(f"{self._facts['work']}/{token}/results/{self.worker}"):
                yield self._statements_of(token)

    def _take_up_again(self) -> None:
        """After a requeue: what was running runs again, unless the driver has given up on it."""
        for statements in self._touched():
            # The scheduler may be wrong to think that the earlier run has ended.
            statements.end_intact()
            running, held = statements.left_unfinished()
            for position in running:
                if not statements.is_asked_to_stop(position):
                    name = offer_name(0, statements.token, position, position + 1, "again")
                    self._offers[name] = Offer(name, statements, is_shared=False)
                    self._offers[name].is_again = True
            self._give_back_range(statements, held)

    def _give_back_range(self, statements: Statements, held: range) -> None:
        self._give_back(Offer(offer_name(0, statements.token, held.start, held.stop), statements, is_shared=False))

    def _note_failure(self, offer: Offer, error: OSError) -> None:
        offer.give_up()
        self._drop(offer.name)
        if not offer.statements.is_gone():
            self._fail(error)

    def _fail(self, error: OSError) -> None:
        self.has_failed = True
        self.leave()
        print(f"gridflow: cannot read or write the state folder on {os.uname().nodename}: {error}", file=sys.stderr)


def _remove(path: str) -> None:
    try:
        os.unlink(path)
    except OSError:
        return
