"""The bash that a job runs."""

from gridflow.node.job import write_job
from gridflow.node.shell import standalone, thread_variables

__all__ = ["standalone", "thread_variables", "write_job"]
