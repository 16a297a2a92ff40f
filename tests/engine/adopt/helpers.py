"""Makes orphans."""

import json
import signal
from pathlib import Path

from tests.programs import await_ids, await_starts, gated, go, records
from tests.testbed import until

ONE = f"show(gridflow.run({gated('a')!r}))"


def orphan(program, code=ONE, starts=1, ids=1, number=signal.SIGKILL, **options):
    first = program(code, **options)
    await_starts(starts)
    await_ids(ids)
    first.kill(number)


def await_orphans_end():
    go()
    until(lambda: all(record.state.is_final for record in records()))


def pretend_another_host():
    for path in Path(".gridflow/drivers").glob("*/driver.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"host": "login2", "boot": "another boot"}))
