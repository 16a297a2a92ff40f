"""Commands that take sensitive values from the job's variables, and keep them out of their logs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from shlex import quote

from gridflow.workflow.read.quoting import Quoting, gaps_between
from gridflow.workflow.read.secrets import MASK, SHORTEST_MASKED, Secret

_REFERENCES = {
    Quoting.NONE: '"${%s}"',
    Quoting.SINGLE: "'\"${%s}\"'",
    Quoting.ESCAPES: "'\"${%s}\"$'",
    Quoting.DOUBLE: "${%s}",
    Quoting.DOCUMENT: "${%s}",
    Quoting.COMMENT: "%s",
}
_SYNTAX = {
    Quoting.NONE: re.compile(r"[^\w@%+=:,./-]"),
    Quoting.SINGLE: re.compile("'"),
    Quoting.ESCAPES: re.compile(r"['\\]"),
    Quoting.DOUBLE: re.compile(r'["$`\\]'),
    Quoting.DOCUMENT: re.compile(r"[$`\\]"),
    Quoting.COMMENT: re.compile("\n"),
}

# POSIX sh, since a pod's image may have no bash; and one line, so that bash's line numbers stay the command's own.
# sed reads its script from a pipe, because `ps` shows arguments to all. It outlasts a signal, to pass on last words.
_FILTER = (
    "gridflow_mask() { trap '' HUP INT TERM USR1 USR2 XCPU; export LC_ALL=C PATH=\"$PATH:/usr/bin:/bin\"; "
    "printf '%s\\n' VALUES | "
    rf"sed -e '/{'.' * SHORTEST_MASKED}/!d' -e 's|[][\\/.*^$]|\\&|g' -e 's|.*|s/&/{MASK}/g|' | "
    '$(command -v stdbuf >/dev/null && echo stdbuf -oL) sed -f /dev/fd/3 3<&0 <"$1"; }; '
)
_START = (
    'gridflow_pipes=$(mktemp -d); mkfifo "$gridflow_pipes/1" "$gridflow_pipes/2"; '
    'gridflow_mask "$gridflow_pipes/1" & gridflow_out=$!; gridflow_mask "$gridflow_pipes/2" >&2 & gridflow_err=$!; '
    'exec >"$gridflow_pipes/1" 2>"$gridflow_pipes/2"; rm -r "$gridflow_pipes"; '
    # With these traps, this shell waits for a command that answers a signal.
    "trap gridflow_end EXIT; trap 'exit 143' TERM; trap : USR1 USR2; "
)
# A process that the command has left running holds the pipes open, so the wait for the filters has a limit.
_DRAIN = (
    "set +e; exec >/dev/null 2>&1; gridflow_turns=0; "
    "while { kill -0 $gridflow_out || kill -0 $gridflow_err; } && [ $((gridflow_turns += 1)) -le 250 ]; "
    "do sleep 0.02; done; "
)
_MASK_LOG = (
    '[ -f {log} ] && gridflow_copy=$(mktemp) && (gridflow_mask {log}) >"$gridflow_copy" && '
    'cat "$gridflow_copy" >{log}; rm -f "${{gridflow_copy-}}"; '
)


def marked(secret: Secret) -> str:
    """Stands for the value in a command's text. No command can hold a NUL of its own."""
    return f"\0{secret.variable}\0"


def with_values(text: str, secrets: Mapping[str, Secret]) -> str:
    """Shell that runs a marked text, with exactly the value in the place of each mark."""
    parts = text.split("\0")
    if len(parts) == 1:
        return text
    words = [quote(part) for part in parts]
    for index, gap in zip(range(1, len(parts), 2), gaps_between(parts[::2]), strict=True):
        name = parts[index]
        # A plain value is right as it stands, however the quotes around it were judged.
        if gap.quoting in _REFERENCES and _SYNTAX[Quoting.NONE].search(secrets[name].value):
            words[index] = quote(_REFERENCES[gap.quoting] % name)
        else:
            words[index] = f'"${name}"'
    # A script of `gridflow cluster submit` has only the variables that its user gives it.
    checks = (
        f': "${{{name}:?export it with the value of config.{secrets[name].key}}}"; '
        for name in dict.fromkeys(parts[1::2])
    )
    return f"{''.join(checks)}eval {''.join(words)}"


def would_be_syntax(text: str, secrets: Mapping[str, Secret]) -> bool:
    """Whether the shell would read a value of the marked text as more than text, were it simply put in."""
    parts = text.split("\0")
    places = zip(parts[1::2], gaps_between(parts[::2]), strict=True)
    return any(gap.quoting in _SYNTAX and _SYNTAX[gap.quoting].search(secrets[name].value) for name, gap in places)


def with_masked_logs(command: str, secrets: Mapping[str, Secret], log: str | None) -> str:
    """Shell that runs the command with its two streams filtered, and then masks the log that it wrote itself."""
    longest_first = sorted(secrets, key=lambda name: -len(secrets[name].value))
    values = " ".join(f'"${{{name}-}}"' for name in longest_first)
    end = f"gridflow_end() {{ {_DRAIN}{_MASK_LOG.format(log=quote(log)) if log else ''}}}; "
    unused = "".join(f"unset {name}; " for name in secrets if name not in command)
    return f"{_FILTER.replace('VALUES', values)}{end}{_START}({unused}eval {quote(command)})"
