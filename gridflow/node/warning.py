"""Starts `warning.sh` beside a statement that has asked for a warning before its time limit."""

from __future__ import annotations

from shlex import quote

from gridflow.model import Request
from gridflow.node.shell import ATTEMPT_VARIABLE, write_private
from gridflow.schedulers.base import PASSED_SIGNALS
from gridflow.store.submission import Submission


def may_stop_early(request: Request) -> bool:
    """Whether the statement's exit status proves nothing once it has been warned."""
    return bool(request.warn_before or request.continuations)


def pod_files(request: Request) -> dict[str, bytes]:
    """What `pod.sh` looks for beside itself."""
    seconds = _seconds_until_warning(request)
    return {} if seconds is None else {"warning.sh": _script().encode(), "warning": str(seconds).encode()}


def write_warning(submission: Submission, request: Request, end_time: str = "", each_node: str = "") -> str:
    """Returns bash for the statement's shell, to go before the statement on the same line.

    `end_time` is bash for the scheduler's own deadline, which counts its prolog too. `each_node` is the start of a
    command that runs its arguments once on each of the job's nodes.
    """
    if (seconds := _seconds_until_warning(request)) is None:
        return ""
    write_private(path := f"{submission.work}/warning.sh", _script())
    # The braces keep the script from taking this for the statement's own trap.
    steps = [f"trap '' {{{','.join(PASSED_SIGNALS)}}}", f"gf_wait={seconds} gf_attempt=${ATTEMPT_VARIABLE}"]
    if end_time:
        left = f"gf_end - {request.warn_before} - $(command -p date +%s)"
        steps += [f'gf_end="{end_time}"', f"[[ $gf_end == [1-9]* ]] && ((gf_end = {left}, gf_end < gf_wait))"]
        steps[-1] += " && gf_wait=$gf_end"
    # Without the variable, and with no parent, it is none of the processes that the statement or gridflow waits for.
    start = f'gridflow_own_path=$PATH PATH=/usr/bin:/bin:$PATH /bin/sh -c "$(<{quote(path)})" {quote(path)}'
    arguments = f'$$ "$gf_attempt" "$gf_wait" {quote(submission.work)}/"${{gf_attempt##*.}}" {each_node}'
    return f"(set +eu; {'; '.join(steps)}; unset {ATTEMPT_VARIABLE}; {start} {arguments} &) &>/dev/null; "


def _script() -> str:
    # Most programs never need the package of environments, which takes a fifth of gridflow's time to load.
    from gridflow.environments.shell import shell_file

    return f"{shell_file('descendants.sh')}\n{shell_file('warning.sh', __package__)}\n"


def _seconds_until_warning(request: Request) -> int | None:
    limit = request.resources.walltime
    return max(0, limit - request.warn_before) if request.warn_before and limit else None
