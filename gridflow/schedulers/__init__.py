"""The interface for schedulers: a plug-in imports all that it needs from here. See docs/developers/plug-ins.md.

Every module in this folder whose name is only letters, but for `base` and `registry`, is a built-in scheduler.

That page has the main optional parts of a `Scheduler`. These are the others, each with what happens without it:

    Several clusters: `address_variables`
        Processes in one folder share status answers, whichever cluster their variables name.
    A job id in a variable that a user might set too: `telltale_variable`
        A caller that has that variable counts as a job, and its `job_variables` are not passed on.
    Extra options that gridflow cannot follow: `reserved_options`, `wrapper_options`
        They are passed on, with no refusal and no warning.
    Exceptions among the jobs that look stuck: `may_yet_start`
        Every job that has `stuck=True` in its status fails.
    A site's launcher that is the scheduler's own program: `launchers`
        It does not get the arguments of `launch_command`.
    Variables that the scheduler sets: `copies_variables` or `variables_file_expression`; `isolating_options`,
    `unisolated_variables`
        The caller's value replaces the scheduler's, except in `job_variables`.
    Warning signals: `warning_options`, `warning_signals`, `reaches_statement`
        After any signal but SIGURG, the job is not `completed`.
    Packs: `grace_expression`, `take_in_limits`
        A statement that is stopped has 30 s. A time limit in the extra options is the allocation's.
    Whole nodes: `whole_node`, `threads_variables`, `memory_variables`, `gpus_variables`, `memory_expression`
        A node is the CPUs that `queues` gives. An allocation is taken to have what it asked for.
    A driver inside a job: `nodes_of_job`
        It uses only its own node.
    Options that variables imply, and ids that depend on them: `complete_resources`, `job_id_in_job`
        The request is taken as it stands.
    `gridflow cluster submit --with-dependencies`: `chain_command`, `job_id_filter`
        It is refused.
    Ids that start with a letter: `job_id_pattern`
        `gridflow cluster` refuses them.
    Other names: `aliases`
        Only `name` selects the scheduler.
    A submit command that others have too: `recognises`, `telltale_commands`
        Any command of that name is taken for this scheduler's.

A name that two packages declare is a `ConfigError`. An unexpected exception from a method counts as a reply that could
not be read, and `gridflow.backends.batch.command_line` logs its traceback at DEBUG.
"""

from gridflow.errors import Busy, ConfigError, Refused, TooLarge, Unanswered
from gridflow.model import State, Status, Usage
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers.base import (
    DRMAA_INDEX,
    Ask,
    Inquiry,
    JobSpec,
    Option,
    Queue,
    Reply,
    Scheduler,
    Template,
    as_one_task,
    flatten,
    group_arguments,
    has_option,
    in_chunks,
    on_one_node,
    tasks_per_node,
)
from gridflow.schedulers.registry import load

__all__ = [
    "DRMAA_INDEX",
    "Ask",
    "Busy",
    "ConfigError",
    "Inquiry",
    "JobSpec",
    "Option",
    "Queue",
    "Refused",
    "Reply",
    "Resources",
    "Scheduler",
    "Settings",
    "State",
    "Status",
    "Template",
    "TooLarge",
    "Unanswered",
    "Usage",
    "as_one_task",
    "flatten",
    "group_arguments",
    "has_option",
    "in_chunks",
    "load",
    "on_one_node",
    "tasks_per_node",
]
