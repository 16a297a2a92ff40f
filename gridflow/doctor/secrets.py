"""Doctor's output is pasted into bug reports, and it quotes settings, files and the scheduler."""

from __future__ import annotations

import os
import re

HIDDEN = "<hidden>"

_SECRET_NAME = re.compile(
    r"token|secret|passw|passphrase|credential|jwt|(?<!un)auth(?!entic)|(api|[_-])key", re.IGNORECASE
)
# Shorter values, such as 1 or true, would blot out words that are no secret.
_SHORTEST_SECRET = 6
_VALUE = r"""(?:"[^"\n]*"|'[^'\n]*'|[^\s,'"]+)"""
_NAME = r"[\w-]{0,40}" + rf"(?i:{_SECRET_NAME.pattern})" + r"[\w-]{0,40}"
_VARIABLE = r"[A-Za-z_]\w{0,80}="

_PATTERNS = [
    # Variables that a scheduler's option gives to the job, whatever their names.
    re.compile(rf"((?<!')(?:--export[= ]|(?<![\w-])-(?:v|env) )(?:\w+,)*{_VARIABLE})[^\s'\"]+"),
    re.compile(rf"((?:'--export=|(?:--export|(?<![\w-])-(?:v|env)) ')(?:\w+, ?)*{_VARIABLE})(?:[^'\n]|'\"'\"')*"),
    re.compile(rf"((?<=')-{{0,2}}{_NAME}=)[^'\n]*"),
    re.compile(rf"((?<![\w-])(?:{_NAME} ?[=:] ?(?:Bearer |Basic )?|--{_NAME} )){_VALUE}"),
    re.compile(r"(://)[^/\s]+(?=@)"),
    # An error in a config file quotes the line, which may be any of the pipeline's own.
    re.compile(r"(line \d+: cannot read )['\"].*['\"](?=: use )"),
]


def redact(text: str) -> str:
    values = (value for name, value in os.environ.items() if _SECRET_NAME.search(name))
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET and not os.path.exists(value):
            text = text.replace(value, HIDDEN)
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text
