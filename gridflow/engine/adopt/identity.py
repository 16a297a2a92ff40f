"""What makes a task the same as one that a dead driver submitted."""

from __future__ import annotations

import hashlib
import os
import re

from gridflow import inputs, process
from gridflow.model import Request, Task


class Keys:
    """A key is `COMMAND.VARIABLES.N`: two digests, and a count of the times that this driver was asked for both."""

    def __init__(self) -> None:
        self._counts: dict[str, dict[bytes, int]] = {}

    def next(self, task: Task, ignored: tuple[str, ...]) -> str:
        text = f"{task.request.directory}\0{task.identity or task.command}"
        digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=12).digest()
        variables = inputs.variables_digest(task, ignored)
        counts = self._counts.setdefault(variables, {})
        number = counts[digest] = counts.get(digest, 0) + 1
        return f"{digest.hex()}.{variables}.{number}"

    def as_first_released(self, key: str) -> str:
        """The first release knew nothing of variables. Ask before the next key is made."""
        command = command_in(key)
        return f"{command}.{sum(counts.get(bytes.fromhex(command), 0) for counts in self._counts.values())}"


def command_in(key: str) -> str:
    return key.partition(".")[0]


def script_of(request: Request) -> str:
    return process.main_file if request.script is None else request.script


def expected_outputs(task: Task) -> list[str]:
    """A pipeline often has an `outfile` that some other statement writes."""
    return [path for path in task.outputs if task.request.require_outputs or _is_word_in(task.statement, path)]


def must_be_left(task: Task) -> list[str]:
    """An orphan that completes without these may have had them removed from under it."""
    return [*expected_outputs(task), *inputs.promised(task)]


def changed_paths(task: Task) -> list[str]:
    """The absolute paths of which a host's cache of a network disk may be outdated once the task has run."""
    directory = task.request.directory
    outputs = (os.path.normpath(os.path.join(directory, path)) for path in task.outputs)
    return [directory, *outputs, *inputs.touched(task)]


def _is_word_in(statement: str, path: str) -> bool:
    return any(not re.match(r"[\w.]", rest) for rest in statement.split(path or "\0")[1:])
