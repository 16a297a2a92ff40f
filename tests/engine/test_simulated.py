"""The engine against a cluster that fails at random, on a fake clock."""

import os
from random import Random
from unittest.mock import Mock

import pytest

from gridflow.errors import Busy
from gridflow.model import Request, State, Task
from gridflow.model.lifecycle import Cancel
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.store import driver, liveness
from gridflow.store.folder import StateFolder
from tests.engine.simulation import Clock, Cluster, FakeDriver

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


AN_HOUR = 3600


@pytest.fixture(autouse=True)
def no_real_time(monkeypatch):
    monkeypatch.setattr(liveness, "process_is_alive", lambda identity: False)
    monkeypatch.setattr(driver.Driver, "_keep_beating", lambda self: None)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def make_world(random, count, fault_rate, settings, **options):
    request = Request(os.getcwd(), (), Resources(walltime=600), settings, **options)
    tasks = [Task(f"statement-{number}", f"statement-{number}", request) for number in range(count)]
    return Cluster(Clock(), random, fault_rate), StateFolder(".", settings), tasks


def random_world(seed):
    random = Random(seed)
    settings = Settings(max_submitted=random.choice([2, 5, 1000]), max_array_size=random.choice([3, 1001]))
    options = {"retries": random.choice([0, 2]), "pack": random.choice([None, None, 3, "auto"])}
    return make_world(random, random.randint(1, 12), random.choice([0.05, 0.3]), settings, **options)


def check_the_end(cluster, run):
    assert run.engine.is_idle and not run.engine.submissions
    assert not cluster.truth.overlaps
    for statement, job in run.jobs.items():
        assert job.done() and job._outcome.state.is_final
        assert cluster.truth.successes[statement] <= 1
        if job._outcome.state is State.COMPLETED:
            assert cluster.truth.successes[statement] == 1
        elif not job.cancelled():
            assert cluster.truth.successes[statement] == 0
    starts = cluster.truth.starts.total()
    for _ in range(1000):
        cluster.clock.advance(cluster.clock.now + 1)
    assert not cluster.queued and cluster.truth.starts.total() == starts


@pytest.mark.parametrize("seed", range(60))
def test_each_statement_ends_once_and_truly(seed):
    cluster, folder, tasks = random_world(seed)
    run = FakeDriver(cluster, folder, tasks)
    for job in run.jobs.values():
        if cluster.random.random() < 0.15:
            run.run(cluster.random.expovariate(1 / 4))
            if job.cancel():
                run.engine.cancel([job], Cancel("cancelled by the test"))
    run.run(AN_HOUR)

    check_the_end(cluster, run)
    for statement, job in run.jobs.items():
        attempts = len(job._outcome.attempts)
        assert cluster.truth.starts[statement] <= attempts + cluster.truth.requeues[statement]
        assert attempts <= 1 + tasks[0].request.retries


@pytest.mark.parametrize("seed", range(60, 120))
def test_the_same_holds_when_drivers_die(seed):
    cluster, folder, tasks = random_world(seed)
    for _ in range(cluster.random.randint(1, 4)):
        doomed = FakeDriver(cluster, folder, tasks)
        doomed.run(cluster.random.expovariate(1 / 6))
        doomed.is_alive = False
        for _ in range(cluster.random.choice([0, 30])):
            cluster.clock.advance(cluster.clock.now + 1)
    run = FakeDriver(cluster, folder, tasks)
    run.run(AN_HOUR)

    check_the_end(cluster, run)


def test_a_healthy_cluster_is_asked_little():
    cluster, folder, tasks = make_world(Random(0), 250, 0, Settings(max_array_size=100))
    run = FakeDriver(cluster, folder, tasks)
    run.run(AN_HOUR)

    assert {job.result().state for job in run.jobs.values()} == {"completed"}
    assert (cluster.calls["submit"], cluster.calls["account"]) == (3, 0)
    assert cluster.calls["poll"] <= cluster.clock.now / 5


def test_no_more_than_max_submitted_are_in_flight():
    cluster, folder, tasks = make_world(Random(0), 60, 0, Settings(max_submitted=7))
    run, seen = FakeDriver(cluster, folder, tasks), set()
    while not run.engine.is_idle:
        run.run(0.1)
        seen.add(len(cluster.queued))

    assert max(seen) == 7 and cluster.truth.successes.total() == 60


def test_a_cancel_during_a_submission_outlasts_its_refusal():
    cluster, folder, tasks = make_world(Random(0), 1, 0, Settings())
    run = FakeDriver(cluster, folder, tasks)
    while not run.engine.submissions:
        run.run(0.01)
    run.engine.cancel(run.jobs.values(), Cancel("cancelled by the test"))
    cluster.submit = Mock(side_effect=Busy("not now"))
    run.run(AN_HOUR)

    assert cluster.submit.call_count == 1
    assert [job.outcome.state for job in run.jobs.values()] == [State.CANCELLED]
