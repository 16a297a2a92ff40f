"""A user's script. It runs the plan's stages one after another, and prints what it was handed."""

import contextlib
import os
from concurrent import futures

from oracle_notes import CONTROL, PLAN, note

import gridflow


@contextlib.contextmanager
def exported(variables):
    os.environ.update(variables)
    yield
    for name in variables:
        del os.environ[name]


def keep(step, handed):
    note("got", step["name"])
    with open(draft := f"{CONTROL}/done/{step['name']}.{os.getpid()}", "w") as file:
        file.write(handed)
    os.replace(draft, f"{CONTROL}/done/{step['name']}")
    return handed


def recall(step):
    with contextlib.suppress(FileNotFoundError), open(f"{CONTROL}/done/{step['name']}") as file:
        return file.read()


def describe(result):
    return f"{result.state} {result.exit_status} {result.stdout!r}"


def run(step):
    note("take", step["name"])
    with exported(step["variables"]):
        return keep(step, describe(gridflow.run(step["statement"], **step["files"], **PLAN["options"])[0]))


def submit(step):
    note("submit", step["name"])
    with exported(step["variables"]):
        return gridflow.submit(step["statement"], **step["files"], **PLAN["options"])


def submit_and_wait(step):
    note("take", step["name"])
    futures.wait([job := submit(step)])
    return keep(step, str(job.state))


def in_chain(steps):
    return [run(step) for step in steps]


def in_list(steps):
    note("take", *(step["name"] for step in steps))
    results = gridflow.run([step["statement"] for step in steps], **PLAN["options"])
    return [keep(step, describe(result)) for step, result in zip(steps, results, strict=True)]


def in_burst(steps):
    handed = []
    for step, job in [(step, submit(step)) for step in steps]:
        note("take", step["name"])
        handed.append(keep(step, describe(job.result())))
    return handed


def in_threads(steps):
    with futures.ThreadPoolExecutor(len(steps)) as pool:
        return list(pool.map(run, steps))


def in_pool(steps):
    import multiprocessing

    with multiprocessing.get_context("fork").Pool(min(2, len(steps))) as pool:
        return pool.map(run, steps, chunksize=1)


def in_waiting_pool(steps):
    import multiprocessing

    with futures.ProcessPoolExecutor(min(2, len(steps)), multiprocessing.get_context("fork")) as pool:
        return list(pool.map(submit_and_wait, steps))


def main():
    for name, statement in PLAN["prelude"].items():
        note("take", name)
        print(name, describe(gridflow.run(statement)[0]))
    for stage in PLAN["stages"]:
        handed = {step["name"]: PLAN["resumes"] and recall(step) for step in stage["steps"]}
        if due := [step for step in stage["steps"] if not handed[step["name"]]]:
            handed.update(zip((step["name"] for step in due), globals()["in_" + stage["style"]](due), strict=True))
        for name, text in handed.items():
            print(name, text)


if __name__ == "__main__":
    main()
