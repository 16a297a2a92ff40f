"""What the generated programs import in their reference run: bash runs each statement at once, and nothing is kept."""

import subprocess
import sys
from concurrent.futures import Executor, Future
from types import SimpleNamespace

CANCELLED = SimpleNamespace(state="cancelled", exit_status=None, stdout="")


class JobError(OSError):
    pass


def bash(statement, retries):
    for _ in range(1 + retries):
        done = subprocess.run(["bash", "-o", "pipefail", "-c", statement], stdout=subprocess.PIPE, text=True)
        if not done.returncode:
            break
    state = "failed" if done.returncode else "completed"
    return SimpleNamespace(state=state, exit_status=done.returncode, stdout=done.stdout)


def run(statements, job_retries=0, ignore_errors=False, **options):
    names = sys._getframe(1).f_locals | options
    launch = "GRIDFLOW_LAUNCH=twice; " * (options.get("job_tasks") == 2)
    texts = [statements] if isinstance(statements, str) else statements
    results = [bash(launch + text % names, job_retries) for text in texts]
    if not ignore_errors and any(result.exit_status for result in results):
        raise JobError(f"bash failed on {statements}")
    return results


def ended(outcome, value=None, error=None):
    job = Future()
    job.outcome, job.state = outcome, outcome.state
    job.set_exception(error) if error else job.set_result(value)
    return job


def submit(statement, job_after=(), **options):
    if any(job.state != "completed" for job in job_after):
        return ended(CANCELLED, error=JobError())
    [result] = run(statement, **options | {"ignore_errors": True})
    return ended(result, result)


class JobPoolExecutor(Executor):
    def __init__(self, job_retries=0, **options):
        self.retries = job_retries

    def submit(self, function, /, *arguments, **keywords):
        def value(one):
            return one.result() if isinstance(one, Future) else one

        if any(isinstance(one, Future) and one.state != "completed" for one in (*arguments, *keywords.values())):
            return ended(CANCELLED, error=JobError())
        for _ in range(1 + self.retries):
            try:
                returned = function(*map(value, arguments), **{name: value(one) for name, one in keywords.items()})
                return ended(SimpleNamespace(state="completed"), returned)
            except Exception as error:
                failure = error
        return ended(SimpleNamespace(state="failed"), error=failure)


def run_rule_file(arguments):
    """Each generated rule comes after those that it needs."""
    import tomllib

    with open("main.oxoflow", "rb") as file:
        rules = tomllib.load(file)["rules"]
    config = dict(argument.split("=") for argument in arguments)
    for rule in rules:
        statement = rule["shell"].replace(f"{{config.{rule['name']}}}", config[rule["name"]])
        run(statement.replace("{input}", *rule["input"]).replace("{launch}", "twice"), rule["retries"])


if __name__ == "__main__":
    run_rule_file(sys.argv[3:])
