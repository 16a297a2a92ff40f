"""A parameter sweep: which learning rate and number of steps fit a line best?

It runs on the scheduler that gridflow finds, or else on this machine.
"""

import itertools
import random

import gridflow

GRID = [{"rate": rate, "steps": steps} for rate, steps in itertools.product([0.001, 0.03, 0.5], [20, 400])]


def simulate(count):
    generator = random.Random(0)
    xs = [generator.uniform(-1, 1) for _ in range(count)]
    return [(x, 3 * x + 1 + generator.gauss(0, 0.1)) for x in xs]


def fit(points, rate, steps):
    slope = offset = 0.0
    for _ in range(steps):
        errors = [(slope * x + offset - y, x) for x, y in points]
        slope -= rate * sum(error * x for error, x in errors) / len(points)
        offset -= rate * sum(error for error, _ in errors) / len(points)
    loss = sum((slope * x + offset - y) ** 2 for x, y in points) / len(points)
    return loss, slope, offset


if __name__ == "__main__":
    with gridflow.JobPoolExecutor(job_memory="500M", job_time="5m") as pool:
        points = pool.submit(simulate, 500)
        # Each fit waits for that job, and gets its value.
        fits = [pool.submit(fit, points, **parameters) for parameters in GRID]
        for parameters, job in zip(GRID, fits, strict=True):
            print(f"{parameters}: loss {job.result()[0]:.4f}")
    _, slope, offset = min(job.result() for job in fits)
    print(f"best: y = {slope:.1f} x + {offset:.1f}")
