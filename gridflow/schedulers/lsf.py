"""IBM Spectrum LSF.

This has never met LSF or lsf-drmaa. The stand-in in the tests shares this module's reading of the manuals.

An extra `-R` with braces is the only `-R`. It must reserve the job's memory, or the job is refused. An extra `-gpu`
without `num=` gets the job's number of GPUs. With `gpu_resource`, GPUs go into `rusage` and not into `-gpu`.
`lsf_unit: kb` stands for LSF's default, where limits count KB and reservations MB.

A waiting job fails if its dependency can never be satisfied, or if its queue has lowered the limit on tasks.
A job that is forwarded to another cluster keeps the id that `bsub` gave. Both clusters must share the working
directory.
"""

from __future__ import annotations

import contextlib
import logging
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from gridflow.errors import Unanswered
from gridflow.model import Status
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers import _lsf_request as request
from gridflow.schedulers import _lsf_text as text
from gridflow.schedulers._extras import not_given, refuse_rivals, values
from gridflow.schedulers.base import (
    Ask,
    Inquiry,
    JobSpec,
    Node,
    Option,
    Queue,
    Scheduler,
    as_one_task,
    flatten,
    in_chunks,
    is_plain_path,
    nodes_from,
)

logger = logging.getLogger(__name__)

_NONE_FOUND = re.compile(r"No (\w+ )?job found|Job <\S+> is not found")
_ENDED = re.compile(r"already finished|No matching job found|is being (terminated|signaled)|Operation is in progress")
# Of the other options, lsf-drmaa refuses most and silently drops or misreads the rest.
_DRMAA_OPTION = re.compile(r"-[HBNxr]|-(n|R|M|q|P|G|m|u|U|w|E|L|app|sla|sp) [^'\"]+|-W \d+:\d+")
# An element that is forwarded to another cluster is a job of its own there.
_FORWARDED_INDEX = "export LSB_JOBINDEX=${LSB_REMOTEINDEX:-$LSB_JOBINDEX}\n"


class LSF(Scheduler):
    name = "lsf"
    title = "LSF"
    executor = "LSFExecutor"
    submit_command = "bsub"
    accounting_command = "bhist"
    version_command = ("bsub", "-V")
    directive = "#BSUB"
    launchers = ("blaunch", "jsrun")
    job_id_filter = r"sed -nE 's/^(Job <)?([0-9]+)(>.*)?$/\2/p'"

    index_variable = "LSB_JOBINDEX"
    threads_variables = ("LSB_DJOB_NUMPROC",)
    first_index = 1
    # A job that is forwarded to another cluster has another id there.
    job_id_expression = "${LSB_REMOTEJID:-$LSB_JOBID}"
    job_variables = re.compile(
        r"LSB_(JOB(?!_REPORT_MAIL)|DJOB_|BIND_|EXEC_|EEXEC_|EXIT_|ACCT_|CHK|REMOTE|RESTART|UNIXGROUP|INTERACTIVE)\w*"
        r"|LSB_(BATCH_JID|HOSTS|MCPU_HOSTS|\w+_HOSTFILE|QUEUE|PROJECT_NAME|APPLICATION_NAME|MAX_NUM_PROCESSORS"
        r"|ERRORFILE|OUTPUTFILE|OUTDIR|TRAPSIGS|SUB_(HOST|USER|RES_REQ)|EFFECTIVE_RSRCREQ|CG_MEMLIMIT)"
        r"|LS_(JOBPID|SUBCWD|EXECCWD|EXEC_T)|LSF_JOB_TIMESTAMP_VALUE"
    )
    job_variable_prefixes = ("LSF_JOB_", "LS_EXEC")
    address_variables = re.compile(r"LSF_ENVDIR")
    client_variables = re.compile(r"LSB_(BJOBS|BQUEUES|BHIST)_\w+|BSUB_(QUIET2?|STDERR|CHK_RESREQ|BLOCK)")
    # Otherwise commands try for ever while LSF is down, or while the user has too many pending jobs.
    client_settings: ClassVar[Mapping[str, str]] = {"LSB_NTRIES": "1"}
    reserved_options = re.compile(r"-K|-I\w*|-J .*\[.*|-pack .*|-is? (?!/dev/null$).*")
    wrapper_options = re.compile(r"-(cwd|oo?|eo?) ")
    placing_options = re.compile(r"-q|-[nW] ?\d|-(app|U|clusters) |-R.*\{")

    copies_variables = True
    isolating_options = re.compile(r"""-env (?!["' ]*(?i:all)\b)""")
    warning_options = re.compile(r"-w[at] ")

    unanswered = re.compile(
        r"LSF is down|Cannot connect|processing your request|not responding|LSF library call|Internal library error"
        r"|\btimed? ?out\b(?! of)|End of file",
        re.IGNORECASE,
    )
    busy = re.compile(r"Pending job threshold reached|Too many (pending )?jobs")
    too_large = re.compile(r"Job array index too large")

    drmaa_signature = re.compile(r"\bLSF\b")
    drmaa_variables = re.compile(r"LS[FB]_\w+")

    def job_name(self, name: str) -> str:
        # An array's name cannot hold a plus sign.
        return super().job_name(name).replace("+", "_")

    def options(self, name: str, resources: Resources, settings: Settings) -> list[Option]:
        options = request.options(resources, settings)
        name = [self.job_name(name), *values(options, "-J")][-1]
        return [("-J", name), *(option for option in options if option[0] != "-J")]

    def check_tasks(self, resources: Resources) -> None:
        # Where the job leaves its nodes open, a span of the user's may settle them.
        spans = r"|-R .*\bspan\s*\[" if resources.nodes else ""
        refuse_rivals(map(" ".join, request.extra_options(resources)), rf"-(n|nnodes) |-R .*\{{{spans}")

    def nodes_of_job(self, ask: Ask, variables: Mapping[str, str]) -> list[Node]:
        words = variables.get("LSB_MCPU_HOSTS", "").split()
        return nodes_from(zip(words[::2], map(int, words[1::2]), strict=True), lambda host: ("blaunch", host))

    def hosts_command(self, resources: Resources) -> str:
        # The variable has each host, followed by its slots.
        each = f"for (i = 1; i < NF; i += 2) print $i, $(i + 1) / {resources.threads}"
        return f"""echo "$LSB_MCPU_HOSTS" | awk '{{ {each} }}'"""

    def take_in_limits(self, resources: Resources) -> Resources:
        options = request.extra_options(resources)
        resources = replace(resources, queue=[resources.queue, *values(options, "-q")][-1])
        if not (time := re.fullmatch(r"(?:(\d+):)?(\d+)", "".join(values(options, "-W")[-1:]))):
            return resources
        others = flatten(option for option in options if option[0] != "-W")
        return replace(resources, walltime=(int(time[1] or 0) * 60 + int(time[2])) * 60, extra=tuple(others))

    def placement(self, directory: str, stdout: str, stderr: str) -> list[Option]:
        logs: list[Option] = [("-o", os.path.join(directory, stdout)), ("-e", os.path.join(directory, stderr))]
        return _start_in(directory) + logs

    def chain_command(self, script: str, after: Sequence[str]) -> str:
        wait = f'-w "{"&&".join(f"done({job})" for job in after)}" ' if after else ""
        # bsub reads directives only from its standard input.
        return f"bsub {wait}< {script}"

    def native_options(self, spec: JobSpec) -> list[Option] | None:
        # The token is in the job's command, which is the path of the script.
        _name, *options = self.options(spec.name, spec.resources, spec.settings)
        flags = [option[0] for option in options]
        # The library keeps only the last of a repeated option.
        if len(set(flags)) < len(flags) or {"-M", "-J"} & {
            option[0] for option in request.extra_options(spec.resources)
        }:
            return None
        if not all(len(option) <= 2 and _DRMAA_OPTION.fullmatch(" ".join(option)) for option in options):
            return None
        if spec.resources.memory:
            # The library hands -M to LSF's programming interface, which counts KB at every site.
            limit = request.memory_limit(spec.resources.memory, spec.resources, spec.settings)
            options[flags.index("-M")] = ("-M", request.amount(limit, "kb"))
        return [tuple(f'"{part}"' if " " in part else part for part in option) for option in options]

    def complete_settings(self, ask: Ask, resources: Resources, settings: Settings) -> Settings:
        # Options that cannot be joined are refused now, before anything is submitted.
        request.options(resources, settings)
        if settings.memory_per_slot is not None or not resources.memory or request.slots(resources) == 1:
            return settings
        try:
            parameters = _answer(ask, ["bparams", "-a"])
        except Unanswered as error:
            logger.warning("reserving memory for the whole job; set cluster_memory_per_slot to be sure (%s)", error)
            return settings
        is_per_slot = re.search(r"^\s*RESOURCE_RESERVE_PER_(TASK|SLOT) *= *[Yy]", parameters, re.MULTILINE)
        return replace(settings, memory_per_slot=is_per_slot is not None)

    def element_id(self, job: str, position: int) -> str:
        return f"{job}[{position + 1}]"

    def drmaa_job_id(self, library_id: str, is_array: bool) -> str:
        return library_id.partition("[")[0]

    def submit(self, ask: Ask, spec: JobSpec) -> str:
        (flag, name), *asked = self.options(spec.name, spec.resources, spec.settings)
        log = spec.log_prefix
        if spec.count > 1:
            name, log = f"{name}[1-{spec.count}]", f"{log}%I"
        # Without -o, LSF would mail its report of each job.
        output = ("-o", log if is_plain_path(spec.log_prefix) else "/dev/null")
        options = [(flag, name), *not_given([("-Jd", spec.token), output, *_start_in(spec.directory)], asked), *asked]
        script = f"#!/bin/bash\n{_FORWARDED_INDEX * (spec.count > 1)}exec /bin/bash {shlex.quote(spec.script)}\n"
        # A command among the arguments would be split again, by a shell on the node.
        reply = ask(["bsub", *flatten(options)], script)
        if submitted := re.search(r"Job <(\d+)> is submitted", f"{reply.stdout}\n{reply.stderr}"):
            return submitted[1]
        raise self.submission_error(reply)

    def statuses(self, ask: Ask, jobs: Sequence[str]) -> dict[str, Status]:
        return text.read_rows(self._bjobs(ask, text.COLUMNS))

    def find(self, ask: Ask, token: str, resources: Resources) -> str | None:
        rows = re.findall(r"^ *(\d+)\S*?\|(.*)", self._bjobs(ask, "jobid job_description command"), re.MULTILINE)
        return next((job for job, said in rows if token in said), None)

    def account(self, ask: Ask, inquiries: Sequence[Inquiry]) -> dict[str, Status]:
        asked = {inquiry.job: inquiry for inquiry in inquiries}
        found: dict[str, Status] = {}
        for chunk in in_chunks(list(asked)):
            found |= text.read_rows(self._bjobs(ask, text.COLUMNS, *chunk))
        # bjobs forgets a job after an hour. These two read through the logs, which is slow.
        for command in (("bhist", "-l", "-n", "0"), ("bacct", "-l")):
            missing = [job for job, inquiry in asked.items() if not _is_explained(inquiry, found)]
            with contextlib.suppress(Unanswered):
                for chunk in in_chunks(missing):
                    found = _endings(ask([*command, *chunk]).stdout, asked) | found
        return found

    def cancel(self, ask: Ask, ids: Sequence[str]) -> None:
        for chunk in in_chunks(ids):
            reply = ask(["bkill", *chunk])
            answers = re.findall(r"^Job <.*", f"{reply.stdout}\n{reply.stderr}", re.MULTILINE)
            is_settled = bool(answers) and all(_ENDED.search(answer) for answer in answers)
            is_cut_short = self.unanswered.search(reply.words) and (reply.status or not is_settled)
            if is_cut_short or (reply.status and not is_settled):
                raise Unanswered(f"bkill failed: {reply.words}")

    def queues(self, ask: Ask) -> list[Queue]:
        return text.read_queues(_answer(ask, ["bqueues", "-l"]))

    def as_queues_see(self, resources: Resources, settings: Settings, variables: Mapping[str, str]) -> Resources:
        # The user's default queues, which blanks separate, take the place of the site's.
        defaults = ",".join(variables.get("LSB_DEFAULTQUEUE", "").split())
        # A queue's limit is on the slots of the whole job.
        return replace(as_one_task(resources), queue=resources.queue or defaults or None)

    def explain(self, status: Status, scheduler_log: str) -> Status:
        reasons = re.findall(r"^TERM_.*", scheduler_log, re.MULTILINE)
        # The log has a report for each run of a requeued job, and only the last one tells how it ended.
        if reasons and "TERM_" not in status.detail and "TERM_REQUEUE" not in reasons[-1]:
            return text.failure(reasons[-1], status.usage)
        return status

    def _bjobs(self, ask: Ask, columns: str, *ids: str) -> str:
        reply = ask(["bjobs", "-a", "-noheader", "-o", f"{columns} delimiter='|'", *ids])
        has_rows = re.search(rf"^ *\d+\S*?(\|[^|\n]*){{{columns.count(' ')}}}", reply.stdout, re.MULTILINE) is not None
        is_clean = reply.status == 0 and (has_rows or not f"{reply.stdout}{reply.stderr}".strip())
        # The exit status for "none found" is 0 or 255, as the site chooses.
        is_none_found = reply.status >= 0 and _NONE_FOUND.search(f"{reply.stderr}\n{reply.stdout}") is not None
        # A command says that LSF is busy while it waits, also if the answer then comes.
        is_cut_short = self.unanswered.search(reply.stderr) and not (is_clean and has_rows)
        if is_cut_short or not (is_clean or is_none_found):
            raise Unanswered(f"bjobs failed: {reply.words}")
        return reply.stdout


def _answer(ask: Ask, argv: Sequence[str]) -> str:
    reply = ask(argv)
    if reply.status:
        raise Unanswered(f"{argv[0]} failed: {reply.words}")
    return reply.stdout


def _start_in(directory: str) -> list[Option]:
    return [("-cwd", directory)] if is_plain_path(directory) else []


def _is_explained(inquiry: Inquiry, found: Mapping[str, Status]) -> bool:
    if inquiry.elements:
        return all(element in found for element in inquiry.elements)
    return inquiry.job in found or f"{inquiry.job}[1]" in found


def _endings(output: str, asked: Mapping[str, Inquiry]) -> dict[str, Status]:
    return {
        history.element: history.status
        for history in text.read_histories(output)
        if (inquiry := asked.get(history.element.partition("[")[0])) and not inquiry.predates(history.submitted)
    }


SCHEDULER = LSF
