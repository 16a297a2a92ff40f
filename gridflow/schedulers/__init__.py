"""The interface for schedulers: a plug-in imports all that it needs from here. See docs/schedulers.md.

Every module in this folder whose name is only letters, but for `base` and `registry`, is a built-in scheduler.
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
