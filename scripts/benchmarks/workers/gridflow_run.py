"""The statements as one list, through `gridflow.run`."""

import gridflow
from scripts.benchmarks.workers import work

statements, options = work.statements(), work.options()
with work.timed():
    gridflow.run(statements, **options)
