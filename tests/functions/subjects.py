"""What the tests' jobs run. A job that imported a test's own module would have to load pytest."""

import os
import signal
import sys
import threading
import time


def square(number):
    return number * number


def same(thing):
    return thing


def inverse(number):
    return 1 / number


def note(name):
    with open("starts", "a") as starts:
        starts.write(f"{name} {os.getpid()}\n")
    return name


def gated(name, gate="go"):
    note(name)
    while not os.path.exists(gate):
        time.sleep(0.02)
    return name


def fail_until(count, how):
    note("try")
    with open("starts") as starts:
        if len(starts.readlines()) < count:
            how()
    return "at last"


def leave_quietly():
    os._exit(0)


def crash():
    os.kill(os.getpid(), signal.SIGSEGV)


def throw(kind, *arguments):
    raise kind(*arguments)


class TwoParts(Exception):
    def __init__(self, what, why):
        super().__init__(f"{what} failed, since {why}")
        self.why = why


class Prefixed(ValueError):
    def __init__(self, what):
        super().__init__(f"bad {what}")


class HoldsLock(Exception):
    def __init__(self, text):
        super().__init__(text)
        self.lock, self.number = threading.Lock(), 7


class Stop(BaseException):
    pass


class Unloadable:
    def __reduce__(self):
        return inverse, (0,)


def chatter():
    print("to stdout")
    print("to stderr", file=sys.stderr)
    return sys.argv[1:], signal.getsignal(signal.SIGUSR1)


def fork_and_return():
    if pid := os.fork():
        os.waitpid(pid, 0)
    return "parent" if pid else "child"


def submit_more(count):
    import gridflow

    with gridflow.JobPoolExecutor() as pool:
        return sum(pool.map(square, range(count)))
