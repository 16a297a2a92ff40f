"""A cluster in memory that misbehaves at random, and a driver on a fake clock. Only the state folder is real."""

import contextlib
import heapq
import itertools
import os
import time
from collections import Counter
from dataclasses import dataclass, field

from gridflow.backends.base import Backend, Listing, Receipt
from gridflow.engine.attempt import LiveAttempt
from gridflow.engine.core import Engine
from gridflow.engine.loop import Loop
from gridflow.errors import Busy, TooLarge, Unanswered
from gridflow.job import Job
from gridflow.model import State, Status
from gridflow.node.offer import describe, whole_offer
from gridflow.node.worker.offers import Offer, Statements
from gridflow.store.driver import Driver
from gridflow.store.files import listing, read_link
from gridflow.store.submission import Submission


class Clock:
    def __init__(self):
        self.now = 0.0
        self._events = []
        self._order = itertools.count()

    def after(self, seconds, action):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action))

    def advance(self, at_most_to):
        """To the next event, which then happens, or to the given time if that comes first."""
        if self._events and self._events[0][0] <= at_most_to:
            self.now, _, action = heapq.heappop(self._events)
            action()
        else:
            self.now = max(self.now, at_most_to)


@dataclass(eq=False)
class Element:
    job: str
    index: int
    submission: Submission
    statements: list
    state: State = State.PENDING
    position: int | None = None
    pack: Statements | None = None
    """Whose statement a pack's allocation is running."""
    offers: dict = field(default_factory=dict)
    count: int = 0
    life: int = 0
    """Goes up when it is killed or requeued, which voids what was planned for it."""

    @property
    def statement(self):
        return (self.pack.about["texts"] if self.pack else self.statements)[self.position]


@dataclass
class Truth:
    """What really happened to each statement."""

    starts: Counter = field(default_factory=Counter)
    requeues: Counter = field(default_factory=Counter)
    successes: Counter = field(default_factory=Counter)
    running: set = field(default_factory=set)
    overlaps: list = field(default_factory=list)


class Cluster(Backend):
    """Its jobs use claim files as the wrapper does, and its allocations take blocks with the worker's own code."""

    name = "simulated"
    executor = "Simulated"

    def __init__(self, clock, random, fault_rate):
        self.clock, self.random, self.fault_rate = clock, random, fault_rate
        self.elements = {}
        self.truth = Truth()
        self.packs, self.most = {}, {}
        self.calls = Counter()

    @property
    def queued(self):
        return [element for element in self.elements.values() if not element.state.is_final]

    def submit(self, submission, request, tasks, report):
        self.calls["submit"] += 1
        if self._is_unlucky():
            raise self.random.choice([Busy, Unanswered, TooLarge if submission.elements > 1 else Busy])("not now")
        job = str(self.calls["submit"])
        if submission.packed:
            self.offer(submission, request, tasks)
            os.mkdir(submission.job_folder)
        for index in range(submission.elements):
            element = self.elements[f"{job}_{index}"] = Element(
                job, index, submission, [task.statement for task in tasks]
            )
            self._plan(element, self._start)
        self._may_time_out()
        return Receipt(job, self.executor)

    def offer(self, submission, request, tasks):
        os.mkdir(f"{submission.work}/blocks")
        self.packs[submission.token] = describe(submission, request, {}) | {"texts": [t.statement for t in tasks]}
        self.most[submission.token] = len(tasks) + 1000 if request.pack == "auto" else request.pack

    def linger(self, settings):
        return 0

    def element_id(self, submission, job, position):
        return f"{job}_{position}"

    def poll(self, jobs):
        self.calls["poll"] += 1
        self._may_time_out()
        return Listing({f"{one.job}_{one.index}": Status(one.state) for one in self.queued if one.job in jobs})

    def cancel(self, ids):
        self._may_time_out()
        for name, element in self.elements.items():
            if (name in ids or element.job in ids) and not element.state.is_final:
                self._kill(element, State.CANCELLED, signal="TERM")

    def find(self, submission):
        self._may_time_out()
        return next((element.job for element in self.queued if element.submission.token == submission.token), None)

    def account(self, inquiries):
        self.calls["account"] += 1
        self._may_time_out()
        return {name: Status(one.state) for name, one in self.elements.items() if one.state is not State.LOST}

    def _is_unlucky(self):
        return self.random.random() < self.fault_rate

    def _may_time_out(self):
        if self._is_unlucky():
            raise Unanswered("timed out")

    def _plan(self, element, step):
        life = element.life
        self.clock.after(self.random.expovariate(1 / 4), lambda: element.life == life and step(element))

    def _start(self, element):
        element.state = State.RUNNING
        if element.submission.packed:
            return self._start_in_pack(element)
        if element.position is not None and self._may_take_up_again(element):
            return self._run(element)
        try:
            with open(element.submission.claim_path(element.index), "x") as claim:
                claim.write(f"{element.job} {element.index}\n")
        except (FileExistsError, FileNotFoundError):
            element.state = State.COMPLETED
            return None
        element.position = element.index
        return self._run(element)

    def _start_in_pack(self, element):
        with contextlib.suppress(OSError):
            os.symlink(element.job, f"{element.submission.job_folder}/element.{element.index}")
        if read_link(f"{element.submission.job_folder}/element.{element.index}") == element.job or element.count:
            for pack, position, is_again in self._candidates(element):
                with contextlib.suppress(FileNotFoundError):
                    if not pack.is_asked_to_stop(position) and pack.begin(position, f"start={time.time()}", is_again):
                        element.pack, element.position, element.count = pack, position, element.count + 1
                        return self._run(element)
                    pack.write()
        element.state = State.COMPLETED
        return None

    def _candidates(self, element):
        own, worker = element.submission, f"{element.submission.token}-{element.index}"
        if element.position is not None:
            yield element.pack, element.position, True
        for name in sorted({*listing(own.offers), whole_offer(own)}):
            if name not in element.offers:
                header = f"{element.job} {element.index} {own.token} {own.elements} node 1"
                element.offers[name] = Offer(name, Statements(self.packs[name.split(".")[1]], worker, header))
                element.offers[name].statements.seconds_each = 0.0
            offer = element.offers[name]
            while (left := self.most[own.token] - element.count) > 0 and (offer.held or not offer.is_taken):
                try:
                    offer.held or offer.claim_block(worker, 1.0, left)
                except FileNotFoundError:
                    offer.give_up()
                if offer.held:
                    position, offer.held = offer.held[0], offer.held[1:]
                    yield offer.statements, position, False

    def _may_take_up_again(self, element):
        path = element.submission.claim_path(element.position)
        return os.path.exists(path) and not os.path.exists(f"{path}.stop")

    def _run(self, element):
        statement = element.statement
        if statement in self.truth.running:
            self.truth.overlaps.append(statement)
        self.truth.running.add(statement)
        self.truth.starts[statement] += 1
        self._record(element, None if element.pack else f"run host=node start={time.time()}")
        self._plan(element, self._end)

    def _end(self, element):
        statement = element.statement
        if self._is_unlucky():
            fate = self.random.choice([State.PENDING, State.LOST, State.NODE_FAILURE, State.TIMEOUT, State.CANCELLED])
            self.truth.requeues[statement] += fate is State.PENDING
            self._kill(element, fate, signal=self.random.choice(["TERM", None]))
            return
        status = int(self._is_unlucky())
        self.truth.running.discard(statement)
        self.truth.successes[statement] += not status
        self._record(element, f"exit status={status} conclusive=1 end={time.time()}")
        element.position = None
        if element.submission.packed:
            self._start(element)
        else:
            element.state = State.FAILED if status else State.COMPLETED

    def _kill(self, element, fate, signal):
        if element.state is State.RUNNING:
            self.truth.running.discard(element.statement)
            if signal:
                # The statement traps the signal and exits 0.
                self._record(element, f"exit status=0 conclusive=0 signal={signal}")
        element.state, element.life = fate, element.life + 1
        if fate is State.PENDING:
            self._plan(element, self._start)

    def _record(self, element, line):
        if pack := element.pack:
            with contextlib.suppress(FileNotFoundError):
                if line:
                    pack.note(f"{element.position} {line}")
                    pack.write()
                pack.close()
                open(f"{element.submission.inbox}/{pack.token}.{element.submission.token}-{element.index}", "w").close()
        elif os.path.isdir(element.submission.work):
            with open(element.submission.claim_path(element.position), "a") as claim:
                claim.write(f"{line}\n")
            open(f"{element.submission.inbox}/{element.submission.ref(element.position)}", "w").close()


class FakeDriver:
    """One run of a program. A slow call takes effect after one random delay and is answered after another."""

    def __init__(self, cluster, folder, tasks):
        self.clock, self._random = cluster.clock, cluster.random
        self.is_alive = True
        self.driver = Driver(folder, family=os.urandom(4).hex())
        self.loop = Loop(lambda: None, lambda: self.clock.now)
        self.loop.offload = self._offload
        self.engine = Engine(self.loop, self.driver, lambda _: cluster)
        self.jobs = {task.statement: Job() for task in tasks}
        self.engine.add([LiveAttempt(t, self.jobs[t.statement], cluster, 0, t.request.resources) for t in tasks])

    def run(self, seconds):
        """Until the engine is idle, or for so long."""
        deadline = self.clock.now + seconds
        while self.clock.now < deadline:
            self.loop.turn(longest_wait=0)
            self.driver.journal.flush()
            if self.engine.is_idle:
                return
            if not self.loop.has_messages:
                self.clock.advance(deadline if self.loop.next_timer is None else min(deadline, self.loop.next_timer))

    def _offload(self, work):
        def take_effect():
            if self.is_alive:
                post, replies = self.loop.post, []
                self.loop.post = replies.append
                work()
                self.loop.post = post
                self.clock.after(self._random.expovariate(2), lambda: [post(reply) for reply in replies])

        self.clock.after(self._random.expovariate(2), take_effect)
