"""Logs as the API and the pages give them: the end, or the whole as a download."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

from fastapi.responses import StreamingResponse

from gridflow.remote.detached import LOG_BYTES
from gridflow.web.guards import attachment
from gridflow.web.schemas import Logs, RuleLog, Stream

_CODES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)?|[ -/]*[0-~])?")
_CHUNK = 1 << 20


def end_of(file: Path | None) -> bytes:
    """One byte more than is shown, which tells that the log is cut. Empty logs are not kept."""
    with suppress(FileNotFoundError):
        if file and file.is_file():
            with open(file, "rb") as log:
                log.seek(max(0, os.fstat(log.fileno()).st_size - LOG_BYTES - 1))
                return log.read(LOG_BYTES + 1)
    return b""


def logs_from(ends: Mapping[Stream, bytes], rule_log: RuleLog | None = None) -> Logs:
    texts = {stream: end[-LOG_BYTES:].decode(errors="replace") for stream, end in ends.items()}
    return Logs(
        stdout=texts.get("stdout", ""),
        stderr=texts.get("stderr", ""),
        rule_log=rule_log and rule_log.model_copy(update={"text": texts.get("rule_log", "")}),
        cut=[stream for stream, end in ends.items() if len(end) > LOG_BYTES],
    )


def without_codes(text: str) -> str:
    """Without what colours a terminal or moves its cursor."""
    return _CODES.sub("", text)


def as_on_a_terminal(text: str) -> str:
    """A progress bar draws its line again after each carriage return."""
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in without_codes(text).split("\n"))


def chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, _CHUNK), b"")


def whole(file: Path | None) -> Iterator[bytes]:
    if file and file.is_file():
        with open(file, "rb") as log:
            yield from chunks(log)


def download(content: Iterator[bytes], name: str, stream: Stream) -> StreamingResponse:
    """It has no stated length, since the log may be growing."""
    # A refusal has to come before the answer begins.
    content = chain([next(content, b"")], content)
    return StreamingResponse(content, headers=attachment(f"{name}.{stream}.txt"), media_type="text/plain")
