import signal
import threading

import pytest

from gridflow.messages import Messages
from tests.programs import PATIENCE


@pytest.mark.timeout(30)
@pytest.mark.parametrize("timeout", [-1, 0, 1e-9, 1e-6])
def test_a_wait_ends_however_little_time_is_left(timeout):
    messages = Messages()
    for number in range(1000):
        messages.put(number)
        assert [*messages.take(timeout), *messages.take(timeout)] == [number]


def test_no_message_of_another_thread_is_missed():
    messages, taken = Messages(), []
    threading.Thread(target=lambda: [messages.put(number) for number in range(20_000)]).start()
    while len(taken) < 20_000:
        taken += messages.take(100 * PATIENCE)

    assert taken == list(range(20_000))


def test_a_signal_handler_wakes_the_thread_that_it_interrupts():
    messages = Messages()
    usual = signal.signal(signal.SIGUSR1, lambda *_: messages.put("signal"))
    threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
    try:
        assert list(messages.take(100 * PATIENCE)) == ["signal"]
    finally:
        signal.signal(signal.SIGUSR1, usual)
