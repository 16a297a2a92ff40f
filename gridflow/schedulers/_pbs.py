"""What Torque and PBS Pro have in common.

An earlier gridflow ran jobs, arrays, packs, adoption, routing queues, rule files and `doctor` on OpenPBS 23.06 and
Torque 6.1.3. These parts have met only captured replies and stand-in commands: cancelling several jobs, lists with
`-r n`, Torque's memory limit, the joining of extra options, pre-flight through routing queues, and jobs on another
server. pbs-drmaa has never been loaded, and its native specification follows its source.
"""

from __future__ import annotations

import contextlib
import math
import os
import pwd
import re
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from gridflow.errors import Unanswered
from gridflow.model import State, Status
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers import _pbs_text as text
from gridflow.schedulers._extras import (
    not_given,
    read_options,
    refuse_rivals,
    require_nodes_for_gpus,
    take_in_limits,
    values,
)
from gridflow.schedulers._pbs_request import MEMORY_RESOURCES, extra_options, memory_resources, pairs, requested
from gridflow.schedulers._pbs_text import Attributes
from gridflow.schedulers.base import (
    Ask,
    Inquiry,
    JobSpec,
    Option,
    Queue,
    Reply,
    Scheduler,
    as_one_task,
    flatten,
    in_chunks,
    is_plain_path,
)

_ENDED = re.compile(r"Unknown (Job|Array) Id|nonexistent job id|Job has finished|Request invalid for", re.IGNORECASE)
# The server lifts none of these holds by itself.
_NEVER_STARTS = re.compile(r"(Can|will) never run|too many failed attempts to run|job held.* failed to start", re.I)
_COMPLAINT = re.compile(r"^(q\w+|pbs_iff): (?!\(?warning).*", re.IGNORECASE | re.MULTILINE)
_DELETED = re.compile(r"deleted at request of|and terminated")
_LIMIT_KILL = re.compile(r"=>> PBS: job killed: ((\w+) .*)")
_FINAL_LETTERS = ("C", "F", "X")
_STARTED_LETTERS = ("R", "E", "S", "U")
_TERM = 15
_DEFAULT_TRACE_DAYS = 7
# After so many commands in a row without an answer, the rest would only wait as long.
_SILENCES_OF_AN_OUTAGE = 3
# pbs-drmaa has a fixed table of resources, and splits its specification at blanks.
_DRMAA_RESOURCES = "cput|file|nice|p?v?mem|pcput|walltime|arch|host|nodes|procs|ncpus|software|place|select"
_DRMAA_OPTION = re.compile(rf"-h|-[mAckpqrSuvM] \S+|-l (,?({_DRMAA_RESOURCES})=[^\s,]+)+")


class PBS(Scheduler):
    aliases = ("pbs",)
    submit_command = "qsub"
    telltale_commands = ("pbsnodes",)
    accounting_command = "qstat"
    version_command = ("qstat", "--version")
    directive = "#PBS"
    launchers = ("pbsdsh", "aprun")

    first_index = 0
    job_id_expression = r"${PBS_JOBID/\[*\]/[]}"
    job_variables = re.compile(
        r"PBS_(O_|JOB|ARRAY|NODE|NUM_)\w*|PBS_(ACCOUNT|ENVIRONMENT|GPUFILE|MICFILE|MOMPORT|NNODES|NP|QUEUE|TASKNUM"
        r"|VERSION|VNODENUM|WALLTIME)|NCPUS|GRIDFLOW_TOKEN"
    )
    address_variables = re.compile(r"PBS_(DEFAULT|SERVER|CONF_FILE)")
    client_variables = re.compile(r"PBS_(DPREFIX|QSTAT_\w+)")
    reserved_options = re.compile(r"-[tJ].*|-[Iz]|-- .*|-W ?(.*,)?block=.*")
    wrapper_options = re.compile(r"-[doe]")
    placing_options = re.compile(r"-[qL]|-l ?(.*,)?(select|nodes|procs|ncpus|n?gpus|mem|walltime)=")

    unanswered = re.compile(
        r"(can ?not|could not|unable to) (connect|establish|get connection)|connection (refused|reset)"
        r"|no free connections|communication failure|\btimed? ?out\b(?! of)|end of (file|message)|socket"
        r"|protocol (error|failure)|too busy|trqauthd",
        re.IGNORECASE,
    )
    busy = re.compile(r"Maximum number of jobs|would exceed")
    # The last two come for an array of any size, so the statements end up as single jobs.
    too_large = re.compile(r"array size too large|Array job exceeds|does not allow job arrays|non-rerunn?able Array")

    drmaa_variables = re.compile(r"PBS_\w+")

    version_reply: ClassVar[re.Pattern[str]]
    array_flag: ClassVar[str]
    one_line_flag: ClassVar[str]
    """Stops `qstat -f` from wrapping its lines."""
    endings: ClassVar[Mapping[int, tuple[State, str]]]
    """What the negative exit statuses mean."""

    @abstractmethod
    def resource_options(self, resources: Resources, settings: Settings) -> tuple[list[Option], list[Option]]:
        """gridflow's own `-l` options, and the extra options with what had to go into theirs."""

    def array_log(self, prefix: str) -> str:
        """The value of `-o` that gives each element a log of its own."""
        return prefix

    def deletion_batches(self, ids: Sequence[str]) -> Iterable[Sequence[str]]:
        """The ids of each `qdel`."""
        return in_chunks(ids)

    def recognises(self, ask: Ask) -> bool:
        reply = ask(self.version_command)
        return self.version_reply.search(f"{reply.stdout}\n{reply.stderr}") is not None

    def options(self, name: str, resources: Resources, settings: Settings) -> list[Option]:
        requests, extra = self.resource_options(resources, settings)
        own: list[Option] = []
        if resources.queue:
            own.append(("-q", resources.queue))
        if resources.account:
            own.append(("-A", resources.account))
        if settings.priority:
            own.append(("-p", str(settings.priority)))
        return [*not_given([("-N", self.job_name(name))], extra), *requests, *not_given(own, extra), *extra]

    def check_tasks(self, resources: Resources) -> None:
        extra = extra_options(resources)
        given = [*(f"-l {pair}" for pair in pairs(requested(extra))), *(f"-L {one}" for one in values(extra, "-L"))]
        refuse_rivals(given, r"-L|-l (select|nodes|ncpus|procs|size|mppwidth|mpiprocs)=")
        require_nodes_for_gpus(resources, self.title)

    def complete_settings(self, ask: Ask, resources: Resources, settings: Settings) -> Settings:
        # Options that cannot be joined are refused now, before anything is submitted.
        self.resource_options(resources, settings)
        return settings

    def take_in_limits(self, resources: Resources) -> Resources:
        return take_in_limits(resources, read_options(resources.extra, "-[lq]"), "walltime")

    def placement(self, directory: str, stdout: str, stderr: str) -> list[Option]:
        # A relative path would count from wherever qsub is run.
        return [("-S", "/bin/bash"), ("-o", os.path.join(directory, stdout)), ("-e", os.path.join(directory, stderr))]

    def chain_command(self, script: str, after: Sequence[str]) -> str:
        wait = f'-W "depend=afterok:{":".join(after)}" ' if after else ""
        return f"qsub {wait}{script}"

    def native_options(self, spec: JobSpec) -> list[Option] | None:
        name = ("-N", self.job_name(spec.name))
        request = [option for option in self.options(spec.name, spec.resources, spec.settings) if option != name]
        options = [("-S", "/bin/bash"), _token_option(spec.token), *request]
        return options if all(_DRMAA_OPTION.fullmatch(" ".join(option)) for option in options) else None

    def limits_address_space(self, settings: Settings) -> bool:
        return any(name.endswith("vmem") for name in memory_resources(settings))

    def element_id(self, job: str, position: int) -> str:
        return job.replace("[]", f"[{position}]")

    def whole_job(self, element: str) -> str:
        return text.parent(element)

    def submit(self, ask: Ask, spec: JobSpec) -> str:
        log = self.array_log(spec.log_prefix) if spec.count > 1 else spec.log_prefix
        if not (is_plain_path(spec.log_prefix) and log.isascii()):
            # The log is copied back by scp or cp, through a shell.
            log = "/dev/null"
        options: list[Option] = [("-S", "/bin/bash"), ("-j", "oe"), ("-o", log), _token_option(spec.token)]
        if spec.count > 1:
            options.append((self.array_flag, f"0-{spec.count - 1}"))
        options += self.options(spec.name, spec.resources, spec.settings)
        reply = ask(["qsub", *flatten(options), spec.script])
        if job := text.submitted_id(reply):
            return job
        raise self.submission_error(reply)

    def statuses(self, ask: Ask, jobs: Sequence[str]) -> dict[str, Status]:
        reply = self._ask_for_own_jobs(ask, "-t")
        records = text.read_records(reply.stdout)
        if reply.stdout.strip() and not records:
            # Old versions answer -u with a table, whatever else is asked.
            return self._statuses_of(self.look_up(ask, jobs), jobs)
        # The list has no job that was sent or moved to another server. Asked by id, qstat goes there.
        listed = {text.parent(element) for element, _ in text.elements(records, jobs)}
        others = self._statuses_of(self.look_up(ask, sorted(set(map(text.parent, jobs)) - listed)), jobs)
        alive = {element: status for element, status in others.items() if not status.state.is_final}
        return alive | self._statuses_of(records, jobs)

    def find(self, ask: Ask, token: str, resources: Resources) -> str | None:
        _, at, server = (resources.queue or "").partition("@")
        destination = [f"@{server}"] if at else []
        reply = self._ask_for_own_jobs(ask, *destination)
        records = text.read_records(reply.stdout)
        if (reply.stdout + reply.stderr).strip() and not records:
            selection = self._sound(ask(["qselect", "-u", _user(), *(["-q", *destination] if at else [])]))
            records = self.look_up(ask, text.listed_ids(selection.stdout))
        # The user's own -v replaces ours, but the paths of the script and the log hold the token too.
        found = (job for job, record in records.items() if any(token in value for value in record.values()))
        return next((text.parent(job) for job in found), None)

    def account(self, ask: Ask, inquiries: Sequence[Inquiry]) -> dict[str, Status]:
        asked = {inquiry.job: inquiry for inquiry in inquiries}
        found: dict[str, Status] = {}
        for element, record in text.elements(self.look_up(ask, list(asked)), asked):
            inquiry = asked.get(text.parent(element))
            status = self.status(record)
            if inquiry and status and not inquiry.predates(text.read_date(record.get("ctime"))):
                found[element] = status
        return found | self._trace(ask, inquiries, found)

    def cancel(self, ask: Ask, ids: Sequence[str]) -> None:
        failures: list[str] = []
        silences: Counter[str] = Counter()
        for batch in self.deletion_batches(ids):
            server = batch[0].partition(".")[2]
            if silences[server] >= _SILENCES_OF_AN_OUTAGE:
                continue
            try:
                reply = ask(["qdel", *batch])
            except Unanswered as error:
                silences[server] += 1
                failures.append(str(error))
                continue
            has_failed = bool(reply.status or _COMPLAINT.search(reply.stderr))
            is_unanswered = has_failed and self.unanswered.search(reply.words) is not None
            # It is the server that says so of a node's daemon, and the next job may be on another node.
            silences[server] = silences[server] + 1 if is_unanswered and "MOM" not in reply.words else 0
            if is_unanswered or (reply.status and not _only_ended(reply)):
                failures.append(reply.words)
        if failures:
            raise Unanswered(f"qdel failed: {'; '.join(list(dict.fromkeys(failures))[:3])}")

    def queues(self, ask: Ask) -> list[Queue]:
        servers = text.read_records(self._sound(ask(["qstat", "-B", "-f"])).stdout)
        queues = text.read_records(self._sound(ask(["qstat", "-Q", "-f"])).stdout)
        return text.read_queues(queues, next(iter(servers.values()), {}))

    def as_queues_see(self, resources: Resources, settings: Settings, variables: Mapping[str, str]) -> Resources:
        # The limits that are read are those on the mem, ncpus and ngpus of the whole job.
        resources = replace(as_one_task(resources), gpus=resources.gpus * (resources.nodes or 1))
        is_in_mem = "mem" in memory_resources(settings) and not settings.memory_per_slot
        gpus = resources.gpus if settings.gpu_resource in (None, "ngpus") else 0
        return replace(resources, memory=resources.memory if is_in_mem else None, gpus=gpus)

    def explain(self, status: Status, scheduler_log: str) -> Status:
        if not (kill := _LIMIT_KILL.search(scheduler_log)):
            return status
        is_time = kill[2] in ("walltime", "cput", "pcput")
        state = State.TIMEOUT if is_time else State.OUT_OF_MEMORY if kill[2] in MEMORY_RESOURCES else State.FAILED
        return replace(status, state=state, detail=kill[1].strip())

    def look_up(self, ask: Ask, ids: Sequence[str], *flags: str) -> dict[str, Attributes]:
        """The records of those of the jobs that the server knows."""
        records: dict[str, Attributes] = {}
        for chunk in in_chunks(ids):
            reply = ask(["qstat", *flags, "-f", self.one_line_flag, "-t", *chunk])
            found = text.read_records(reply.stdout)
            if not _only_ended(reply) and (reply.status or not found):
                raise Unanswered(f"qstat failed: {reply.words}")
            records |= found
        return records

    def status(self, record: Attributes) -> Status | None:
        """`None` for a job that has ended without saying how."""
        letter, comment = record.get("job_state", ""), record.get("comment", "")
        if letter in _FINAL_LETTERS:
            return self.ending(record)
        if letter in _STARTED_LETTERS:
            return Status(State.RUNNING, usage=replace(text.read_usage(record), wall_t=None, cpu_t=None))
        is_held = letter == "H" or record.get("hold_types", "n") != "n"
        detail = comment or ("held" if is_held else "")
        return Status(State.PENDING, detail, stuck=_NEVER_STARTS.search(comment) is not None)

    def ending(self, record: Attributes, walltime: int | None = None) -> Status | None:
        code, comment = text.read_integer(record.get("exit_status")), record.get("comment", "")
        is_deleted = _DELETED.search(comment) is not None or record.get("substate") == "91"
        if code is None:
            if "exec_host" in record and not is_deleted:
                return None
            return Status(State.CANCELLED, comment or "deleted before it started", text.read_usage(record))
        if code < 0:
            state, cause = self.endings.get(code, (State.FAILED, "the job could not be run"))
            return Status(state, f"{cause} ({self.title} exit status {code})", text.read_usage(record))
        signal = code - 256 if code > 256 else None
        usage = text.read_usage(record, 128 + signal if signal else code)
        if not (signal or is_deleted):
            return Status(State.FAILED if code else State.COMPLETED, usage=usage)
        # Older versions, and Maui and Moab, enforce a limit with the same signal as qdel.
        walltime = text.read_duration(record.get("resource_list.walltime")) or walltime
        if walltime and (usage.wall_t or 0) >= walltime:
            return Status(State.TIMEOUT, "killed at its time limit", usage)
        if (memory := text.read_bytes(record.get("resource_list.mem"))) and (usage.max_rss or 0) > memory:
            return Status(State.OUT_OF_MEMORY, "killed while over its memory limit", usage)
        if is_deleted or signal == _TERM:
            return Status(State.CANCELLED, comment if is_deleted else "ended by SIGTERM, as qdel does", usage)
        return Status(State.FAILED, f"killed by signal {signal}", usage)

    def _statuses_of(self, records: Mapping[str, Attributes], jobs: Sequence[str]) -> dict[str, Status]:
        return {element: status for element, record in text.elements(records, jobs) if (status := self.status(record))}

    def _trace(self, ask: Ask, inquiries: Sequence[Inquiry], found: Mapping[str, Status]) -> dict[str, Status]:
        """The last resort, which works only where the server's logs can be read."""
        missing = {
            element: inquiry
            for inquiry in inquiries
            for element in inquiry.elements or (inquiry.job,)
            if element not in found and "[]" not in element
        }
        days = max((_days_since(inquiry.submitted) for inquiry in missing.values()), default=0)
        traces: dict[str, Attributes] = {}
        with contextlib.suppress(Unanswered):
            for chunk in in_chunks(list(missing)):
                traces |= text.read_traces(ask(["tracejob", "-n", str(days), *chunk]).stdout)
        return {
            element: status
            for element, record in text.elements(traces, [inquiry.job for inquiry in inquiries])
            if element in missing and (status := self.ending(record, missing[element].resources.walltime))
        }

    def _ask_for_own_jobs(self, ask: Ask, *arguments: str) -> Reply:
        # Torque refuses -f after -1.
        return self._sound(ask(["qstat", "-f", self.one_line_flag, "-u", _user(), *arguments]))

    def _sound(self, reply: Reply) -> Reply:
        # Other words on standard error are a site's notices.
        is_complaint = self.unanswered.search(reply.stderr) or _COMPLAINT.search(reply.stderr)
        if reply.status or (is_complaint and not text.read_records(reply.stdout)):
            raise Unanswered(f"{self.title} did not answer: {reply.words}")
        return reply


def _user() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


def _token_option(token: str) -> Option:
    return ("-v", f"GRIDFLOW_TOKEN={token}")


def _only_ended(reply: Reply) -> bool:
    """Whether the command complained, and only of jobs that are over."""
    complaints = [complaint[0] for complaint in _COMPLAINT.finditer(reply.stderr)]
    return bool(complaints) and all(_ENDED.search(line) for line in complaints)


def _days_since(moment: float | None) -> int:
    """How many daily logs reach back to a moment."""
    return _DEFAULT_TRACE_DAYS if moment is None else math.ceil(max(0.0, time.time() - moment) / 86400) + 1
