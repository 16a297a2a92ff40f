"""How each of the caller's variables reaches the statement. `variables.sh` is the other half."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from shlex import join, quote

from gridflow.model import SECRET_PREFIX, Request
from gridflow.node.launch import LAUNCH_VARIABLE, RANK_VARIABLE, launch_prelude, launch_variables
from gridflow.node.shell import ATTEMPT_VARIABLE, thread_variables
from gridflow.schedulers import registry
from gridflow.schedulers.base import Scheduler, has_option

SENT_VARIABLE = "GRIDFLOW_SENT"
"""Goes to the scheduler with the environment, so that a job can tell whose environment it has been handed."""
SENT_BY_COMMAND = {SENT_VARIABLE: "caller"}

_OF_ONE_JOB = {ATTEMPT_VARIABLE, SENT_VARIABLE, LAUNCH_VARIABLE, RANK_VARIABLE}
_NEVER_GIVEN = re.compile(rf"_|(OLD)?PWD|SHLVL|HOSTNAME|{'|'.join(_OF_ONE_JOB)}")
# The wrapper's own names, and those that would change how its shell works.
_KEPT_FROM_WRAPPER = re.compile(
    r"gf_\w*|BASH(OPTS|PID|_(?!ENV$|FUNC_)\w+)?|SHELLOPTS|POSIXLY_CORRECT|E?UID|PPID|GROUPS|S?RANDOM|SECONDS|LINENO"
    r"|EPOCH(SECONDS|REALTIME)|IFS|TMOUT|TIMEFORMAT|(GLOB|EXEC)IGNORE|FUNC(NAME|NEST)|PIPESTATUS|DIRSTACK|HISTCMD"
    r"|OPT(IND|ERR)|BASH_FUNC_(gf_\w*|builtin|cd|command|echo|eval|exec|exit|export|kill|local|mapfile|printf|read"
    r"|return|set|shopt|source|trap|umask|unset|wait)(%%|\(\))"
)
_GPUS = re.compile(r"(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def withheld(scheduler: Scheduler, variables: Mapping[str, str]) -> set[str]:
    """The names of those that the scheduler's commands run without."""
    patterns = list(filter(None, (scheduler.client_variables, _KEPT_FROM_WRAPPER)))
    unwanted = {name for name in variables if any(pattern.fullmatch(name) for pattern in patterns)}
    return unwanted | of_outer_job(scheduler, variables) | _OF_ONE_JOB


def of_outer_job(scheduler: Scheduler, variables: Mapping[str, str]) -> set[str]:
    """The caller may be any scheduler's job. Where it is no job, a name such as PE or NCPUS is the user's own."""
    patterns = {one.job_variables for one in (scheduler, *registry.built_ins()) if is_job_of(one, variables)}
    return {name for name in variables for pattern in patterns if pattern.fullmatch(name) or _GPUS.fullmatch(name)}


def is_job_of(scheduler: Scheduler, variables: Mapping[str, str]) -> bool:
    if scheduler.telltale_variable:
        return scheduler.telltale_variable in variables
    return any(name in variables for name in re.findall(r"\$\{?(\w+)", scheduler.job_id_expression))


def for_other_nodes(request: Request, scheduler: Scheduler) -> dict[str, str]:
    """The caller's variables, for a statement in the caller's own job. Each node has those that describe that job."""
    given = dict(request.variables)
    of_node = of_outer_job(scheduler, given) | {"TMPDIR"}
    return {name: value for name, value in given.items() if not (name in of_node or _NEVER_GIVEN.fullmatch(name))}


def sent_by_library(names: Iterable[str]) -> dict[str, str]:
    """For a DRMAA library, which runs with these variables whoever calls."""
    # Bash makes up the last two if it is not given them.
    return {SENT_VARIABLE: " ".join(["library", *names, "TERM", "SHELL"])}


def variables_file(request: Request, scheduler: Scheduler) -> str:
    """Bash that lists `NAME=value` by the way in which each is given."""
    given, extra = dict(request.variables), request.resources.extra
    own = thread_variables(request.resources.threads) | {n: v for n, v in given.items() if n.startswith(SECRET_PREFIX)}
    own |= launch_variables(request, scheduler)
    unsent, outer = withheld(scheduler, given), of_outer_job(scheduler, given)
    is_isolated = scheduler.isolating_options is not None and has_option(extra, scheduler.isolating_options)
    in_options = set(re.findall(r"(\w+)=", " ".join(extra)))

    def way_of(name: str, value: str) -> str | None:
        if name in own:
            return "spare" if name in in_options else "own"
        # The C shell keeps the login node's name in HOST.
        is_of_this_host = _NEVER_GIVEN.fullmatch(name) or (name == "HOST" and value == os.uname().nodename)
        if (is_isolated and not scheduler.unisolated_variables.fullmatch(name)) or is_of_this_host or name in outer:
            return None
        if _KEPT_FROM_WRAPPER.fullmatch(name):
            return "late"
        if not _IDENTIFIER.fullmatch(name):
            return "odd" if name else None
        # Slurm takes the GPUs' variables away from a job that has none, and they must not come back.
        is_of_node = name == "TMPDIR" or (_GPUS.fullmatch(name) and not scheduler.copies_variables)
        may_be_set = is_of_node or name in in_options or scheduler.job_variables.fullmatch(name)
        return "spare" if may_be_set or name in unsent else "usual"

    pairs = [(way_of(name, value), f"{name}={value}") for name, value in (given | own).items()]
    lists = (
        f"gf_{way}=({join(pair for its_way, pair in pairs if its_way == way)})\n"
        for way in ("usual", "spare", "own", "odd", "late")
    )
    prelude = f"gf_prelude+={quote(launch_prelude(request, scheduler))}\n"
    return "".join(lists) + f"{prelude}gf_stray=({join(scheduler.client_settings)})\ngf_has_variables=1\n"
