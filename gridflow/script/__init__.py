"""The bash that a job runs."""

from gridflow.script.job import write_job
from gridflow.script.shell import standalone, thread_variables

__all__ = ["standalone", "thread_variables", "write_job"]
