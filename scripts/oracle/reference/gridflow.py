"""What the generated programs import in their reference run: bash runs each statement at once, and nothing is kept."""

import subprocess
import sys
from concurrent.futures import Future
from types import SimpleNamespace


def bash(statement, retries):
    for _ in range(1 + retries):
        done = subprocess.run(["bash", "-o", "pipefail", "-c", statement], stdout=subprocess.PIPE, text=True)
        if not done.returncode:
            break
    state = "failed" if done.returncode else "completed"
    return SimpleNamespace(state=state, exit_status=done.returncode, stdout=done.stdout)


def run(statements, job_retries=0, ignore_errors=False, **options):
    names = sys._getframe(1).f_locals | options
    results = [
        bash(text % names, job_retries) for text in ([statements] if isinstance(statements, str) else statements)
    ]
    if not ignore_errors and any(result.exit_status for result in results):
        raise OSError(f"bash failed on {statements}")
    return results


def submit(statement, **options):
    job = Future()
    job.set_result(run(statement, **options)[0])
    job.state = job.result().state
    return job


def run_rule_file(arguments):
    """Each generated rule comes after those that it needs."""
    import tomllib

    with open("main.oxoflow", "rb") as file:
        rules = tomllib.load(file)["rules"]
    config = dict(argument.split("=") for argument in arguments)
    for rule in rules:
        statement = rule["shell"].replace(f"{{config.{rule['name']}}}", config[rule["name"]])
        run(statement.replace("{input}", *rule["input"]), rule["retries"])


if __name__ == "__main__":
    run_rule_file(sys.argv[3:])
