"""Recorded and written replies, in place of a scheduler's commands."""

from pathlib import Path

import pytest

from gridflow.errors import Unanswered
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers.base import JobSpec, Reply, flatten

CHECKOUT = Path(__file__).parents[2]
TOKEN = "a1b2c3d4e5f6"


def sample(name):
    path = CHECKOUT.parent / "shared/samples/schedulers" / name
    if not path.exists():
        pytest.skip("the captured output is not beside the checkout")
    return path.read_text()


class Replies:
    """Gives each command its replies in turn, the last one for good. A command without any is not installed."""

    def __init__(self, **replies):
        self.replies = {command: list(r) if isinstance(r, list) else [r] for command, r in replies.items()}
        self.asked = []

    def __call__(self, argv, stdin=None):
        self.asked.append(list(argv))
        self.stdin = stdin
        if not (waiting := self.replies.get(argv[0])):
            raise Unanswered(f"{argv[0]} could not be started")
        reply = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        return Reply(0, reply) if isinstance(reply, str) else reply


def spec(count=1, directory="/data/run", settings=None, name="align", **resources):
    script, log = f"{directory}/work/{TOKEN}/job.sh", f"{directory}/logs/{TOKEN}/scheduler"
    return JobSpec(name, TOKEN, Resources(**resources), settings or Settings(), directory, script, log, count)


def rendered(scheduler, settings=None, **resources):
    """The options after the name, as one line."""
    return " ".join(flatten(scheduler.options("align", Resources(**resources), settings or Settings())[1:]))
