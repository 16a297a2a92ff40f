"""Ctrl-C leaves no job behind."""

import signal

import pytest

from tests.programs import await_ids, await_starts, gated, on, records, started, still_running
from tests.testbed import until

pytestmark = pytest.mark.usefixtures("roomy_and_quick")


def interrupt(driver):
    driver.kill(signal.SIGINT)
    assert driver.process.returncode != 0 and "KeyboardInterrupt" in driver.stderr
    until(lambda: not still_running())
    assert {record.state for record in records()} == {"cancelled"}


@on("local", "slurm", "sge", "sge-drmaa")
def test_running_and_held_back_statements_are_cancelled(site, program):
    driver = program(f"gridflow.run({[gated(name) for name in 'abcd']!r}, cluster_max_submitted=2)")
    await_starts(2)
    interrupt(driver)

    assert started() == ["a", "b"]


@on("slurm", "sge-drmaa")
def test_a_pack_is_cancelled(site, program):
    driver = program(f"gridflow.run({[gated(name) for name in 'abcdef']!r}, job_pack=3)")
    await_starts(2)
    interrupt(driver)

    assert len(started()) == 2


@on("local", "slurm")
def test_a_thread_pool_submits_nothing_further(site, program):
    driver = program(f"""
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(gridflow.run, {[gated(name) for name in "abcdef"]!r}))
    """)
    await_starts(2)
    await_ids(2)
    interrupt(driver)

    assert started() == ["a", "b"]


def test_futures_are_cancelled_too(program):
    driver = program(f"import time; gridflow.submit({gated('a')!r}); time.sleep(300)")
    await_starts(1)
    interrupt(driver)

    assert started() == ["a"]
