"""From a call of `run` or `submit` to tasks."""

from gridflow.config.variables import current_variables
from gridflow.options.caller import describe_caller
from gridflow.options.request import SITE_DEFAULT, resources_for
from gridflow.options.tasks import make_tasks

__all__ = ["SITE_DEFAULT", "current_variables", "describe_caller", "make_tasks", "resources_for"]
