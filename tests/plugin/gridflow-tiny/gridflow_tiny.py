"""The queue of bin/tiny. It has no arrays, no accounting and no DRMAA, and its ids are not numbers."""

import re

from gridflow.schedulers import Scheduler, State, Status, Unanswered, flatten, group_arguments


class Tiny(Scheduler):
    name, title, executor = "tiny", "Tiny", "TinyExecutor"
    aliases = ("teeny",)
    submit_command = "tiny"
    job_id_expression = "$TINY_JOB"
    job_id_pattern = re.compile(r"t-[0-9a-f]{8}")
    job_variables = re.compile("TINY_JOB")
    job_variable_prefixes = ("TINY_JOB",)
    address_variables = re.compile("TINY_QUEUE")
    directive = "#TINY"
    job_id_filter = "sed -n 's/^queued as //p'"

    def options(self, name, resources, settings):
        limit = [("-t", str(resources.walltime))] if resources.walltime else []
        return [("-n", self.job_name(name)), *limit, *group_arguments(resources.extra)]

    def submit(self, ask, spec):
        options = flatten(self.options(spec.name, spec.resources, spec.settings))
        reply = ask(["tiny", "add", "-k", spec.token, "-o", spec.log_prefix, *options, spec.script])
        if queued := re.search(r"queued as (\S+)", reply.stdout):
            return queued[1]
        raise self.submission_error(reply)

    def statuses(self, ask, jobs):
        states = {"waiting": State.PENDING, "running": State.RUNNING}
        return {job: Status(states[word]) for job, word, _ in _rows(ask)}

    def find(self, ask, token, resources):
        return next((job for job, _, key in _rows(ask) if key == token), None)

    def cancel(self, ask, ids):
        _answer(ask, "drop", *ids)

    def placement(self, directory, stdout, stderr):
        return [("-o", stdout)]

    def chain_command(self, script, after):
        return f'tiny add -a "{",".join(after)}" {script}'


def _rows(ask):
    return [line.split() for line in _answer(ask, "list").splitlines()]


def _answer(ask, *arguments):
    if (reply := ask(["tiny", *arguments])).status:
        raise Unanswered(reply.words)
    return reply.stdout
