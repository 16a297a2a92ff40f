"""Times one import in a fresh interpreter, before anything else has loaded what it needs."""

import sys
import time

began = time.perf_counter()
__import__(sys.argv[1])
seconds = time.perf_counter() - began

from scripts.benchmarks.workers import work  # noqa: E402

work.report(loading=seconds)
