"""A user's script. It runs the plan's stages one after another, and prints what it was handed."""

import contextlib
import functools
import os
from concurrent import futures

import recipes
from oracle_notes import CONTROL, PLAN, note

import gridflow

RECIPE = "recipe0"
LARGE = 2**21


def own_work(name, argument, *earlier, **named):
    return recipes.cook(RECIPE, name, argument, *earlier, *named.values())


FUNCTION = own_work if PLAN["functions_in"] == "main" else recipes.work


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


def forget(step):
    with contextlib.suppress(FileNotFoundError):
        os.remove(f"{CONTROL}/done/{step['name']}")


def describe(result):
    return f"{result.state} {result.exit_status} {result.stdout!r}"


def run(step):
    note("take", step["name"])
    with exported(step["variables"]):
        return keep(step, describe(gridflow.run(step["statement"], **step["files"], **step["options"])[0]))


def submit(step, earlier=()):
    note("submit", step["name"])
    after = {"job_after": earlier} if earlier else {}
    with exported(step["variables"]):
        return gridflow.submit(step["statement"], **step["files"], **step["options"], **after)


def argument_of(step):
    with open(step["source"]) as file:
        return file.read().center(LARGE * (step["passing"] == "large"))


def call(pool, step, earlier):
    note("submit", step["name"])
    name, argument = step["name"], argument_of(step)
    if step["passing"] == "keyword":
        named = dict(zip(step["follows"], earlier, strict=True))
        return pool.submit(FUNCTION, name=name, argument=argument, **named)
    if step["passing"] == "partial":
        return pool.submit(functools.partial(FUNCTION, name, argument), *earlier)
    return pool.submit(FUNCTION, name, argument, *earlier)


def start_all(steps, start):
    jobs = {}
    for step in steps:
        jobs[step["name"]] = start(step, [jobs[name] for name in step["follows"]])
    return jobs


def collect(step, job):
    note("take", step["name"])
    if not step["ends_badly"]:
        return repr(job.result()) if step["is_function"] else describe(job.result())
    try:
        job.result()
    except recipes.Burnt as error:
        return f"{job.state} {error!r}"
    except (gridflow.JobError, futures.CancelledError):
        return describe(job.outcome)
    return describe(job.result())


def collect_all(steps, jobs):
    order = reversed(steps) if steps[0]["is_backwards"] else steps
    handed = {step["name"]: keep(step, collect(step, jobs[step["name"]])) for step in order}
    return [handed[step["name"]] for step in steps]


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
    return collect_all(steps, start_all(steps, submit))


def in_calls(steps):
    with gridflow.JobPoolExecutor(**PLAN["pool"]) as pool:
        return collect_all(steps, start_all(steps, functools.partial(call, pool)))


def in_map(steps):
    names, handed = [step["name"] for step in steps], []
    with gridflow.JobPoolExecutor(**PLAN["pool"]) as pool:
        for name in names:
            note("submit", name)
        values = pool.map(FUNCTION, names, map(argument_of, steps))
        for step in steps:
            note("take", step["name"])
            handed.append(keep(step, repr(next(values))))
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
        if any(step["follows"] for step in stage["steps"]) and not all(handed.values()):
            # A step that is skipped has no job for others to follow.
            handed = {step["name"]: forget(step) for step in stage["steps"]}
        if due := [step for step in stage["steps"] if not handed[step["name"]]]:
            handed.update(zip((step["name"] for step in due), globals()["in_" + stage["style"]](due), strict=True))
        for name, text in handed.items():
            print(name, text)


if __name__ == "__main__":
    main()
