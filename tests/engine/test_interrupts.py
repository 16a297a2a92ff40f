"""Ctrl-C leaves no job behind."""

import signal

import pytest

from tests.programs import PATIENCE, await_ids, await_starts, gated, go, on, records, started, still_running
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


def test_a_thread_that_is_quicker_than_the_main_thread_submits_nothing_further(program):
    driver = program(f"""
        import time
        from concurrent.futures import ThreadPoolExecutor
        from gridflow.engine import interrupts
        interrupts._LONGEST_UNWINDING = {PATIENCE}
        with ThreadPoolExecutor(1) as pool:
            first, second = (pool.submit(gridflow.run, one) for one in {[gated(name) for name in "ab"]!r})
            try:
                first.result()
            finally:
                while not second.running():
                    time.sleep(0.01)
                time.sleep(0.2)
    """)
    await_starts(1)
    await_ids(1)
    interrupt(driver)

    assert started() == ["a"]


@pytest.mark.parametrize("call", ["gridflow.run('true')", "gridflow.submit('true').result()"])
def test_a_call_in_the_main_thread_leaves_the_other_threads_watched(program, call):
    driver = program(f"""
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(1) as pool:
            pool.submit(gridflow.run, "true").result()
            {call}
            pool.submit(gridflow.run, {gated("a")!r}).result()
    """)
    await_starts(1)
    driver.kill(signal.SIGINT)

    until(lambda: not still_running())


def test_futures_are_cancelled_too(program):
    driver = program(f"import time; gridflow.submit({gated('a')!r}); time.sleep(300)")
    await_starts(1)
    interrupt(driver)

    assert started() == ["a"]


def test_importing_sets_no_handler_and_a_call_leaves_none(program):
    code = """
        import signal
        handlers = lambda: [signal.getsignal(number) for number in signal.valid_signals()]
        before = handlers()
        from gridflow import run
        assert handlers() == before
        run("echo hi")
        assert handlers() == before
    """
    assert program(code).finish() == []


@pytest.mark.parametrize("call", ["gridflow.run('true')", "gridflow.submit('true').result()"])
def test_a_worker_keeps_no_handler_while_the_engine_has_only_chores(program, call):
    code = f"""
        import multiprocessing, signal
        from gridflow.engine.loop import Loop
        Loop.has_messages = True
        def work():
            {call}
            return signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply(work) == (signal.default_int_handler, signal.SIG_DFL)
    """
    assert program(code).finish() == []


@pytest.mark.parametrize("call", ["gridflow.run(statement)", "gridflow.submit(statement).result()"])
def test_ctrl_c_counts_when_the_kernel_gives_it_to_another_thread(program, call):
    driver = program(f"""
        import signal, threading, time
        def interrupt_this_thread():
            while not os.path.exists("now"):
                time.sleep(0.01)
            signal.raise_signal(signal.SIGINT)
        threading.Thread(target=interrupt_this_thread).start()
        statement = {gated("a")!r}
        {call}
    """)
    await_starts(1)
    go("now")
    driver.process.communicate(timeout=PATIENCE)

    until(lambda: not still_running())
    assert [record.state for record in records()] == ["cancelled"]


def worker_that(program, act):
    """Its handler for Ctrl-C raises, after calling `first`."""
    return program(f"""
        import multiprocessing, signal, time
        from signal import SIGINT, SIGTERM, raise_signal
        def work():
            def handler(*_):
                first()
                raise KeyboardInterrupt
            signal.signal(SIGINT, handler)
            gridflow.submit({gated("a")!r})
            while not os.path.exists("now"):
                time.sleep(0.01)
            first, sleep = lambda: None, time.sleep
            try:
                {act}
            finally:
                sleep(300)
        (worker := multiprocessing.get_context("fork").Process(target=work)).start()
        worker.join()
        assert worker.exitcode == -SIGTERM
    """)


TERMINATIONS = {
    "before": "time.sleep = lambda _: (setattr(time, 'sleep', sleep), raise_signal(SIGINT)); raise_signal(SIGTERM)",
    "inside": "first = lambda: raise_signal(SIGTERM); raise_signal(SIGINT)",
    "after": "sleep = lambda _: (raise_signal(SIGTERM), time.sleep(300)); raise_signal(SIGINT)",
}


@pytest.mark.parametrize("order", TERMINATIONS)
def test_a_worker_that_is_terminated_around_ctrl_c_cancels_first(program, order):
    driver = worker_that(program, TERMINATIONS[order])
    await_starts(1)
    go("now")
    driver.finish()

    until(lambda: not still_running())
    assert [record.state for record in records()] == ["cancelled"]


def test_a_worker_that_is_only_terminated_leaves_its_job(program):
    driver = worker_that(program, "raise_signal(SIGTERM)")
    await_starts(1)
    go("now")
    driver.finish()

    assert still_running() == ["a"]


@pytest.mark.parametrize("call", ["work()", "pool.submit(work).result()"])
@pytest.mark.parametrize("is_in_flight", [False, True])
def test_a_handled_ctrl_c_spoils_no_later_call(program, call, is_in_flight):
    driver = program(f"""
        import sys, time
        from concurrent.futures import ThreadPoolExecutor
        pool, work = ThreadPoolExecutor(1), lambda: gridflow.run("echo later")
        {call}
        try:
            print("ready", file=sys.stderr)
            gridflow.run({gated("a")!r}) if {is_in_flight} else time.sleep(300)
        except KeyboardInterrupt:
            pass
        show({call} + {call})
    """)
    await_starts(1) if is_in_flight else driver.await_words("ready")
    driver.process.send_signal(signal.SIGINT)

    assert driver.outputs() == ["later", "later"]
    until(lambda: not still_running())


def test_a_handler_that_does_not_raise_cancels_nothing(program):
    driver = program(f"""
        import signal, sys
        signal.signal(signal.SIGINT, lambda *_: print("noted", file=sys.stderr))
        show(gridflow.run({gated("a")!r}))
    """)
    await_starts(1)
    driver.process.send_signal(signal.SIGINT)
    driver.await_words("noted")
    go()

    assert driver.outputs() == ["a"]
