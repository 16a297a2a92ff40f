"""A user's script for a chain: `detach` it and exit, detach it and `stay`, `attach` to it, or `run` it to its end."""

import functools
import json
import sys
import time

from main import call, collect, start_all, submit
from oracle_notes import CONTROL, PLAN, note

import gridflow

STEPS = PLAN["stages"][0]["steps"]
# A job that is cancelled for one failure does not wait for the others that it follows, so those are collected too.
ENDS = [step for step in STEPS if all(other["ends_badly"] for other in STEPS if step["name"] in other["follows"])]


def start():
    if STEPS[0]["is_function"]:
        return start_all(STEPS, functools.partial(call, gridflow.JobPoolExecutor(**PLAN["pool"])))
    return start_all(STEPS, submit)


def detach():
    jobs = start()
    keys = {step["name"]: jobs[step["name"]].detach() for step in reversed(ENDS)}
    with open(f"{CONTROL}/keys.json", "w") as file:
        json.dump(keys, file)
    note("detached")


def attach():
    with open(f"{CONTROL}/keys.json") as file:
        return {name: gridflow.attach(key) for name, key in json.load(file).items()}


def main(order):
    if order in ("detach", "stay"):
        detach()
        while order == "stay":
            time.sleep(0.1)
    else:
        jobs = attach() if order == "attach" else start()
        for step in ENDS:
            print(step["name"], collect(step, jobs[step["name"]]))


if __name__ == "__main__":
    main(sys.argv[1])
