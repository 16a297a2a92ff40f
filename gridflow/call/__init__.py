"""From a call of `run` or `submit` to tasks."""

from gridflow.call.caller import describe_caller
from gridflow.call.request import SITE_DEFAULT, resources_for
from gridflow.call.tasks import make_tasks
from gridflow.config.variables import current_variables

__all__ = ["SITE_DEFAULT", "current_variables", "describe_caller", "make_tasks", "resources_for"]
