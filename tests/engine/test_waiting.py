"""The order in which waiting attempts are submitted."""

from gridflow.engine.attempt import LiveAttempt
from gridflow.engine.submit.waiting import WaitingLine
from gridflow.job import Job
from gridflow.model import Request, Task
from gridflow.model.resources import Resources

FULL, FREE = Resources(queue="full"), Resources(queue="free")


def add(line, name, resources):
    task = Task(name, name, Request("/", (), resources, name=name))
    line.add(LiveAttempt(task, Job(), None, 0, resources), 0)


def take(line):
    line.first()
    return line.take(1)[0].task.statement


def test_others_pass_a_full_queue_only_until_it_has_room_again():
    line = WaitingLine()
    for name in ("refused", "accepted", "old"):
        add(line, name, FULL)
    add(line, "passing", FREE)
    assert take(line) == "refused"

    line.let_others_pass(FULL)
    assert [take(line), take(line)] == ["passing", "accepted"]

    line.note_accepted(FULL)
    add(line, "new", FREE)
    assert [take(line), take(line)] == ["old", "new"]
