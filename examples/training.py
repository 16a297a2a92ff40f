"""A training loop that needs longer than it may run. It saves when it is warned, and is continued twice.

It runs on the scheduler that gridflow finds, or else on this machine.
"""

import json
import signal
import time
from pathlib import Path

import gridflow

CHECKPOINT = Path("checkpoint.json")


def train(epochs):
    warnings = []
    signal.signal(signal.SIGUSR1, lambda number, frame: warnings.append(number))
    model = json.loads(CHECKPOINT.read_text()) if CHECKPOINT.exists() else {"epoch": 0, "weight": 0.0}
    while model["epoch"] < epochs and not warnings:
        time.sleep(1)  # The real work goes here.
        model = {"epoch": model["epoch"] + 1, "weight": model["weight"] + 0.1 * (3 - model["weight"])}
    # A rename leaves no half-written checkpoint, even if the job is killed.
    draft = CHECKPOINT.with_suffix(".draft")
    draft.write_text(json.dumps(model))
    draft.replace(CHECKPOINT)
    return model


if __name__ == "__main__":
    # Real training would ask for something like "24h" and "5m".
    with gridflow.JobPoolExecutor(job_time="1m", job_warn_before="50s", job_continuations=5) as pool:
        job = pool.submit(train, epochs=30)
    model = job.result()
    CHECKPOINT.unlink()
    print("attempts:", *(attempt.state for attempt in job.outcome.attempts))
    print(f"epoch {model['epoch']}: weight {model['weight']:.4f}")
