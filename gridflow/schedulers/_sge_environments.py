"""Which of Grid Engine's parallel environments gives a job of several tasks its nodes.

A job asks only for slots. The environment's allocation rule decides how many of them each host gives.
"""

from __future__ import annotations

from collections.abc import Mapping

from gridflow.errors import ConfigError
from gridflow.model.resources import Resources
from gridflow.schedulers.base import tasks_per_node

Environment = Mapping[str, str]
"""What `qconf -sp` prints."""

ONE_HOST = "$pe_slots"
_USUAL_FOR_THREADS = ("smp", "threaded", "threads", "openmp", "omp", "shared", "sharedmem", "shm", "dedicated")
_USUAL_FOR_NODES = ("mpi", "orte", "openmpi")


def usual(names: list[str], is_spreading: bool = False) -> list[str]:
    """Those with a name that many sites use, if there are any."""
    return [
        name for name in names if name.lower() in (_USUAL_FOR_NODES if is_spreading else _USUAL_FOR_THREADS)
    ] or names


def for_tasks(environments: Mapping[str, Environment], resources: Resources, preferred: str | None) -> str:
    """The site's setting is meant for threads first, so it gives way where it cannot place the tasks."""
    suitable = [name for name, one in environments.items() if _suits(one, resources)]
    if preferred and preferred in suitable:
        return preferred
    is_spreading = resources.nodes != 1
    best = [name for name in suitable if (environments[name]["allocation_rule"] != ONE_HOST) == is_spreading]
    # With control_slaves, Grid Engine starts the tasks on the other hosts itself, and so can end them.
    tight = [name for name in best if is_spreading and environments[name].get("control_slaves", "").upper() == "TRUE"]
    if len(chosen := usual(tight or best or suitable, is_spreading and bool(best))) == 1:
        return chosen[0]
    job = f"{resources.tasks} tasks{f' on {resources.nodes} nodes' * ((resources.nodes or 1) > 1)}"
    if chosen:
        raise ConfigError(
            f"{job} need a parallel environment on Grid Engine: "
            f"set cluster_parallel_environment to one of those that suit: {', '.join(suitable)}"
        )
    rule = tasks_per_node(resources) * resources.threads if is_spreading else ONE_HOST
    there = ", ".join(f"{name} has {one.get('allocation_rule')}" for name, one in environments.items())
    raise ConfigError(
        f"{job} need a parallel environment with the allocation rule {rule} on Grid Engine, "
        f"but {there or 'there is none'}: ask for counts that one of the site's rules gives"
    )


def _suits(environment: Environment, resources: Resources) -> bool:
    rule, threads = environment.get("allocation_rule", ""), resources.threads
    if rule == ONE_HOST:
        return resources.nodes in (None, 1)
    if not rule.isdigit() or not int(rule):
        # $fill_up and $round_robin take any number of hosts, and may split the threads of one task between two.
        return rule in ("$fill_up", "$round_robin") and not resources.nodes and threads == 1
    if resources.nodes:
        return int(rule) == tasks_per_node(resources) * threads
    return int(rule) % threads == 0 and resources.tasks * threads % int(rule) == 0
