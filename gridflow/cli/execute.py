"""`gridflow exec`: statements without a pipeline."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import click

from gridflow.cli.results import print_key, print_results
from gridflow.errors import ConfigError, JobError
from gridflow.job import Job
from gridflow.model import Task
from gridflow.model.resources import parse_memory, parse_walltime
from gridflow.model.settings import OTHER_BACKENDS, arguments, positive, text, word
from gridflow.schedulers import registry

_MAX_STATEMENTS = 1_000_000
_MAX_BYTES = 256 * 1024 * 1024


def _checked(parse: Callable[[str], object], auto: bool = False) -> Callable[[str], str]:
    """Text that one of the shared parsers accepts. It is checked here so that the error names the flag."""

    def check(value: str) -> str:
        try:
            if not (auto and value.strip().lower() == "auto"):
                parse(value)
        except ConfigError as error:
            raise click.BadParameter(f'{error}; or "auto"' if auto else str(error)) from None
        return value

    return check


def _environment(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, str] | None:
    from gridflow.environments import parse_environment

    if not values:
        return None
    kind, _, value = values[0].partition("=")
    if len(values) > 1 or not value:
        raise click.BadParameter("give one, as KIND=VALUE, such as conda=env.yaml or modules=bwa,samtools")
    try:
        parse_environment({kind: value}, ".")
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None
    return {kind: value}


# Each option is stored under the name that it has in `gridflow.run`.
@click.command("exec")
@click.argument("statement", nargs=-1, metavar="[STATEMENT]")
@click.option("-f", "--file", type=click.File("rb"), help="Run each line of this file as a job; - is standard input.")
@click.option("-t", "--threads", "job_threads", type=click.IntRange(1), metavar="N", help="Threads for each job.")
@click.option(
    "-m",
    "--memory",
    "job_total_memory",
    type=_checked(parse_memory, auto=True),
    metavar="SIZE",
    help='Memory for each job, such as 4G; "auto" sizes it from earlier jobs of the same name.',
)
@click.option(
    "--time",
    "job_time",
    type=_checked(parse_walltime, auto=True),
    metavar="TIME",
    help='Time limit, such as 1h30m, or "auto".',
)
@click.option("--tasks", "job_tasks", type=click.IntRange(1), metavar="N", help="Processes for $GRIDFLOW_LAUNCH.")
@click.option("--nodes", "job_nodes", type=click.IntRange(1), metavar="N", help="The nodes that they spread over.")
@click.option("--gpus", "job_gpus", type=click.IntRange(0), metavar="N", help="GPUs for each job.")
@click.option("--gpu-model", "job_gpu_model", type=_checked(word), metavar="NAME", help="The kind of GPU.")
@click.option("-q", "--queue", "job_queue", type=_checked(text), metavar="NAME", help="The queue or partition.")
@click.option("-a", "--account", "job_account", type=_checked(text), metavar="NAME", help="The account to charge.")
@click.option(
    "--extra-arg",
    multiple=True,
    type=_checked(arguments),
    metavar="TEXT",
    help="An argument for the scheduler. Repeatable.",
)
@click.option(
    "-e",
    "--env",
    "job_environment",
    multiple=True,
    callback=_environment,
    metavar="KIND=VALUE",
    help="The software environment, such as conda=env.yaml or apptainer=tools.sif.",
)
@click.option(
    "--name",
    "job_name",
    metavar="NAME",
    help="The name in the queue and the report; by default the file's or program's.",
)
@click.option(
    "-r", "--retries", "job_retries", type=click.IntRange(0), metavar="N", help="Further tries for a job that fails."
)
@click.option(
    "--pack",
    "job_pack",
    type=_checked(positive, auto=True),
    metavar="K",
    help='Run up to K statements in one allocation; "auto" chooses from their run times.',
)
@click.option(
    "-b",
    "--backend",
    "cluster_queue_manager",
    type=_checked(registry.parse_name),
    metavar="NAME",
    help=f"{', '.join((*registry.BUILT_IN, *OTHER_BACKENDS))} or a plug-in; by default the site's, else detected.",
)
@click.option(
    "--max-submitted", "cluster_max_submitted", type=click.IntRange(1), metavar="N", help="Jobs in the queue at once."
)
@click.option(
    "--ignore-pipe-errors", is_flag=True, default=None, help="Let only the last command of a pipe fail the job."
)
@click.option(
    "--warn-before",
    "job_warn_before",
    type=_checked(parse_walltime),
    metavar="TIME",
    help="Send SIGUSR1 this long before the time limit, to the processes that handle it.",
)
@click.option(
    "--continuations",
    "job_continuations",
    type=click.IntRange(0),
    metavar="N",
    help="How often a job goes on after a warning, its time limit or pre-emption.",
)
@click.option("--after", multiple=True, metavar="KEY", help="Start once this detached job has completed. Repeatable.")
@click.option("--detach", is_flag=True, help="Print a key for `gridflow wait`, and return at once.")
@click.option("--dry-run", is_flag=True, help="Check everything and list the statements, but run nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print each job's result in place of its output.")
def execute(
    statement: Sequence[str],
    file: BinaryIO | None,
    extra_arg: Sequence[str],
    after: Sequence[str],
    detach: bool,
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Run one shell statement, or a file of them, as jobs, and wait.

    The jobs' output is printed when all have ended, in the order given. The exit status is 1 if any failed.
    A statement runs as typed, in bash with `-eu -o pipefail`.

    A file is UTF-8, with one statement on each line. A backslash at the end of a line continues it. Blank lines and
    lines that start with # are skipped. The limit is 1,000,000 statements and 256 MiB.

    The JSON has `results`. Each has the fields of a Result, the statement's `line`, and `stdout_path` and
    `stderr_path`, which are null for an empty log. With --dry-run it has only `line` and `statement`.

    \b
    Examples:
      gridflow exec --threads 8 --memory 16G --time 2h 'bwa mem -t 8 ref.fa a.fq > a.sam'
      gridflow exec --file statements.txt --pack auto --memory auto --retries 2
      gridflow exec --detach --after "$(gridflow exec --detach ./align.sh)" ./count.sh
    """
    from gridflow.call import make_tasks
    from gridflow.config import load_settings

    lines = dict(_read_statements(file)) if file and not statement else {1: _one_statement(statement, file)}
    keywords = {key: value for key, value in flags.items() if value is not None}
    keywords |= {"verbatim": True, "ignore_errors": False, "dryrun": dry_run}
    if extra_arg:
        keywords["job_options"] = [shlex.join(load_settings().options), *extra_arg]
    statements = list(lines.values())
    earlier = _jobs_of(after) if after else []
    tasks = make_tasks(statements, {}, keywords, _default_name(file, statements[0]))
    if tasks:
        (_detach if detach else _run)(tasks, earlier, list(lines), as_json)
    elif as_json:
        click.echo(json.dumps({"results": [{"line": line, "statement": lines[line]} for line in lines]}, indent=2))
    else:
        click.echo("\n".join(statements))


def _run(tasks: Sequence[Task], after: Sequence[Job], lines: Sequence[int], as_json: bool) -> None:
    from gridflow.call.launch import run_tasks

    failure = None
    try:
        results = run_tasks(tasks, after)
    except JobError as error:
        if not error.results:
            raise
        results, failure = error.results, error
    print_results(results, lines, as_json)
    if failure:
        raise failure


def _detach(tasks: Sequence[Task], after: Sequence[Job], lines: Sequence[int], as_json: bool) -> None:
    from gridflow.call.launch import detach_tasks

    print_key(detach_tasks(tasks, after, lines=lines), as_json)


def _jobs_of(keys: Sequence[str]) -> list[Job]:
    from gridflow.call.attach import jobs_named
    from gridflow.call.tasks import working_folder

    # An unset variable must not make a step start at once.
    if not all(map(str.strip, keys)):
        raise click.BadParameter("it is empty: give the key that --detach printed", param_hint="'--after'")
    return [job for key in keys for job in jobs_named(working_folder(), key.strip())]


def _one_statement(words: Sequence[str], file: BinaryIO | None) -> str:
    if file or not any(map(str.strip, words)):
        raise click.UsageError("give either a statement or --file")
    if len(words) > 1:
        raise click.UsageError("give one statement, in quotes, or put several in a file and use --file")
    if os.path.isfile(words[0]) and not os.access(words[0], os.X_OK) and not shutil.which(words[0]):
        raise click.UsageError(f"{words[0]} is a file: to run each of its lines as a job, use --file {words[0]}")
    return words[0]


def _read_statements(file: BinaryIO) -> Iterator[tuple[int, str]]:
    """Each statement, with the number of the line that it starts on."""
    pending: list[str] = []
    count = 0
    for number, line in enumerate(_read_lines(file), 1):
        if not pending and line.strip()[:1] in ("", "#"):
            continue
        pending.append(line)
        if (len(line) - len(line.rstrip("\\"))) % 2:
            continue
        if (count := count + 1) > _MAX_STATEMENTS:
            raise ConfigError(f"{file.name} has more than {_MAX_STATEMENTS:,} statements: split it")
        yield number - len(pending) + 1, "\n".join(pending).lstrip()
        pending = []
    if pending:
        raise ConfigError(f"{file.name} ends in a backslash: finish the last statement")
    if not count:
        raise ConfigError(f"{file.name} holds no statements")


def _read_lines(file: BinaryIO) -> Iterator[str]:
    content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise ConfigError(f"{file.name} is larger than 256 MiB: split it")
    for number, line in enumerate(content.splitlines(), 1):
        problem = f"{file.name}, line {number}, is not UTF-8 text: save the file as UTF-8"
        if b"\0" in line:
            raise ConfigError(problem)
        try:
            yield line.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ConfigError(problem) from None


def _default_name(file: BinaryIO | None, statement: str) -> str:
    """History is kept by name, so unrelated work must not all be called the same."""
    if file and os.path.isfile(file.name):
        return os.path.basename(file.name)
    program = re.match(r"\s*(?:\w+=\S*\s+)*([\w./+-]*)", statement)
    return os.path.basename(program[1] if program else "") or "exec"
