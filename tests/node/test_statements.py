"""An element finds its own statement, and reads no more in a large array than in a small one."""

import shlex
from pathlib import Path

import pytest

from tests.node.helpers import Written


def padded(count, size):
    return [f"echo {position} # {'x' * size}" for position in range(count)]


@pytest.mark.parametrize(("count", "size"), [(5000, 10), (1000, 500), (200, 20_000), (20, 40_000)])
def test_what_an_element_reads_is_bounded(count, size):
    job = Written(padded(count, size), outputs=lambda position: (f"out/{position}",))
    _, trace = job.run(count - 2, SHELLOPTS="xtrace")
    read = [shlex.split(line)[-1] for line in trace.splitlines() if line.startswith(("+ source", "+ builtin source"))]

    assert job.stdout(count - 2) == f"{count - 2}\n" and any("statements." in path for path in read)
    assert sum(Path(path).stat().st_size for path in [job.script, *read]) < 40_000


def test_a_pack_finds_each_statement_with_its_outputs(write):
    write("7", "")
    job = Written(padded(11, 5000), allocations=2, outputs=lambda position: (str(position),) * (position % 2))

    assert job.run(1) == (0, "")
    assert [job.stdout(position) for position in range(11)] == [f"{position}\n" for position in range(11)]
    assert [job.submission.claim(position).exit.outputs_seen for position in (5, 6, 7)] == ["0", "", "1"]


def test_a_statement_stays_text():
    text = "a'b\"c $(d) \\ \x01\x7f é\n]=)"
    job = Written(["true", f"printf %s {shlex.quote(text)}"])
    job.run(1)

    assert job.stdout(1) == text


@pytest.mark.parametrize("allocations", [None, 1])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("")])
def test_a_statement_that_cannot_be_read_is_not_claimed(allocations, damage):
    job = Written(["true"], allocations)
    damage(Path(job.submission.work, "statements.0"))
    status, stderr = job.run()

    assert (status, job.submission.claim(0)) == (1, None) and "cannot read" in stderr
