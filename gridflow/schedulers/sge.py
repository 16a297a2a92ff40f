"""Grid Engine: Sun's, Son of Grid Engine, and Univa's or Altair's. Array elements count from 1: `12.1`."""

from __future__ import annotations

import contextlib
import glob
import math
import os
import pwd
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gridflow.errors import ConfigError, Unanswered
from gridflow.model import Status
from gridflow.model.resources import Resources, format_clock
from gridflow.model.settings import Settings
from gridflow.schedulers import _sge_replies as replies
from gridflow.schedulers.base import (
    DRMAA_INDEX,
    Ask,
    Inquiry,
    JobSpec,
    Option,
    Queue,
    Scheduler,
    Template,
    flatten,
    group_arguments,
    has_option,
    in_chunks,
)

_ERROR = re.compile(r"^(critical )?error\b", re.I | re.M)
_NO_RECORD = re.compile(r"job (id|name) \S+ not found|no jobs running since startup|accounting: No such file")
_ALREADY_ENDED = re.compile(r"does not exist|do not exist|already in deletion|has (deleted|registered)")
# A log's path is a list of host:path pairs, in which variables are expanded. A directive has no way to escape quotes.
_SPECIAL_IN_PATH = re.compile(r"""[,:$#'"\\\n\r\t]""")
# The library cannot take these, or would take them from its own process instead of the caller's.
_NOT_NATIVE = r"-(cwd|V|v|@|w|terse|clear)( |$)"
_USUAL_ENVIRONMENTS = ("smp", "threaded", "threads", "openmp", "omp", "shared", "sharedmem", "shm", "dedicated")
# qacct reads the whole accounting file each time, whether it is asked for one job or for all of the user's.
_JOBS_ASKED_SINGLY = 3
_DAY = 86400
_SIGNATURE = re.compile(r"\b(S|U|A|O|So)?GE\b|\bO[GC]S\b|Grid Engine")
_DEBIAN_DEFAULTS = "/etc/default/gridengine"
_DEBIAN_ROOT = "/var/lib/gridengine"


class GridEngine(Scheduler):
    name = "sge"
    title = "Grid Engine"
    executor = "SGEExecutor"
    submit_command = "qsub"
    telltale_commands = ("qconf",)
    accounting_command = "qacct"
    version_command = ("qstat", "-help")
    directive = "#$"

    index_variable = "SGE_TASK_ID"
    first_index = 1
    job_id_expression = "$JOB_ID"
    job_variables = re.compile(
        r"(JOB_(ID|NAME|SCRIPT)|NSLOTS|NHOSTS|NQUEUES|PE|PE_HOSTFILE|QUEUE|REQNAME|RESTARTED"
        r"|SGE_(O_\w+|TASK_\w+|STD\w+_PATH|HGR_\w+|JOB_SPOOL_DIR|CWD_PATH|ACCOUNT|BINDING))$"
    )
    address_variables = re.compile(r"SGE_(ROOT|CELL|QMASTER_PORT)")
    client_variables = re.compile(r"SGE_(DEBUG_LEVEL|ND)$")
    reserved_options = re.compile(r"-t .*|-(sync|b) y(es)?|-verify|-w [vp]")
    placing_options = re.compile(r"-(q|masterq|pe|ar|jc|clear|@)( |$)|-l .*\b(h_rt|q|qname)=")

    unanswered = re.compile(
        r"commlib error|unable to (contact|send message to) qmaster|failed receiving gdi"
        r"|got (send|read) (error|timeout)",
        re.I,
    )
    busy = re.compile(r"jobs are allowed per (user|cluster)|Only \d+ jobs are allowed", re.I)
    too_large = re.compile(r"more than \d+ tasks")

    drmaa_signature = _SIGNATURE
    drmaa_variables = re.compile(r"SGE_\w+")
    drmaa_reports_endings = True

    def recognises(self, ask: Ask) -> bool:
        reply = ask(self.version_command)
        # Without its cell, qstat names the missing variable instead of its version.
        said = f"{reply.stdout}\n{reply.stderr}"
        return bool(_SIGNATURE.search(said) or re.search(r"SGE_(ROOT|CELL)|qmaster|cell directory", said))

    def options(self, name: str, resources: Resources, settings: Settings) -> list[Option]:
        options: list[Option] = [("-N", self.job_name(name))]
        if resources.threads > 1 and not has_option(resources.extra, "-pe "):
            if not settings.parallel_environment:
                raise ConfigError(
                    f"{resources.threads} threads need a parallel environment on Grid Engine: "
                    'set cluster_parallel_environment to one that `qconf -spl` lists, such as "smp"'
                )
            # Without a reservation, jobs of one slot overtake it for ever.
            options += [("-pe", settings.parallel_environment, str(resources.threads)), ("-R", "y")]
        for resource, amount in _limits(resources, settings):
            if not has_option(resources.extra, rf"-l (.*,)?{re.escape(resource)}="):
                options.append(("-l", f"{resource}={amount}"))
        # A second -q would add to the first, not replace it.
        if resources.queue and not has_option(resources.extra, "-q "):
            options.append(("-q", resources.queue))
        if resources.account:
            options.append(("-A", resources.account))
        if settings.priority:
            options.append(("-p", str(settings.priority)))
        return options + group_arguments(resources.extra)

    def placement(self, directory: str, stdout: str, stderr: str) -> list[Option]:
        return [*_shell_and_directory(directory), ("-o", _log_path(stdout)), ("-e", _log_path(stderr))]

    def chain_command(self, script: str, after: Sequence[str]) -> str:
        wait = f'-hold_jid "{",".join(after)}" ' if after else ""
        return f"qsub -terse {wait}{script}"

    def chained_body(self, body: str) -> str:
        # Grid Engine releases held jobs after a failure too, unless the failed job exits with 100.
        return f"(\n{body})\n[ $? = 0 ] || exit 100\n"

    def guess_settings(self, settings: Settings) -> tuple[Settings, str]:
        return replace(settings, parallel_environment="smp"), "the parallel environment smp"

    def element_id(self, job: str, position: int) -> str:
        return f"{job}.{position + 1}"

    def submit(self, ask: Ask, spec: JobSpec) -> str:
        log = _log_path(spec.log_prefix, "$TASK_ID" if spec.count > 1 else "")
        argv = ["qsub", "-terse", "-sync", "n", *flatten(_shell_and_directory(spec.directory)), "-j", "y", "-o", log]
        if spec.count > 1:
            argv += ["-t", f"1-{spec.count}"]
        options = [*_marks(spec), *self.options(spec.name, spec.resources, spec.settings)]
        reply = ask([*argv, *flatten(options), spec.script])
        # A site's wrapper may drop -terse, and may print lines of its own before and after the id.
        ids = re.findall(r"^Your job(?:-array)? (\d+)\b", reply.stdout, re.M)
        ids = ids or re.findall(r"^[ \t]*(\d+)(?:\.\d+-\d+:\d+)?\s*$", reply.stdout, re.M)
        if reply.status != 0 or len(set(ids)) != 1:
            raise self.submission_error(reply)
        return str(ids[0])

    def statuses(self, ask: Ask, jobs: Sequence[str]) -> dict[str, Status]:
        statuses = _listing(ask)
        stuck = {element: element.partition(".")[0] for element, status in statuses.items() if status.stuck}
        if not set(jobs).isdisjoint(stuck.values()):
            details = _details(ask, sorted(set(stuck.values())))
            reasons = {record.get("job_number"): record.get("error reason") for record in details}
            for element, job in stuck.items():
                if reason := reasons.get(job):
                    statuses[element] = replace(statuses[element], detail=f"{statuses[element].detail}: {reason}")
        return statuses

    def account(self, ask: Ask, inquiries: Sequence[Inquiry]) -> dict[str, Status]:
        by_job = {inquiry.job: inquiry for inquiry in inquiries}
        records = []
        times = [inquiry.submitted for inquiry in inquiries if inquiry.submitted]
        if len(by_job) > _JOBS_ASKED_SINGLY:
            # The margin covers a qmaster whose clock differs.
            days = ["-d", str(math.ceil((time.time() - min(times)) / _DAY) + 1)] if len(times) == len(by_job) else []
            records += _accounting(ask, ["-o", _user(), *days, "-j"])
        # A job that failed before it started has no start time, and a choice by days leaves it out.
        unseen = sorted(by_job.keys() - {record["jobnumber"] for record in records})
        if len(unseen) <= _JOBS_ASKED_SINGLY:
            records += [record for job in unseen for record in _accounting(ask, ["-j", job])]
        return {
            replies.element_of(record): replies.read_ending(record, inquiry.resources)
            for record in records
            if (inquiry := by_job.get(record["jobnumber"]))
            and record.get("pe_taskid", "NONE") == "NONE"
            and not inquiry.predates(replies.timestamp(record.get("qsub_time", "")))
        }

    def cancel(self, ask: Ask, ids: Sequence[str]) -> None:
        for chunk in in_chunks(ids):
            reply = ask(["qdel", *chunk])
            if self.unanswered.search(reply.words) or (reply.status != 0 and not _ALREADY_ENDED.search(reply.words)):
                raise Unanswered(f"qdel failed: {reply.words}")

    def find(self, ask: Ask, token: str, resources: Resources) -> str | None:
        newest_first = sorted({element.partition(".")[0] for element in _listing(ask)}, key=int, reverse=True)
        for record in _details(ask, newest_first):
            if token in record.get("context", "") or token in record.get("script_file", ""):
                return record["job_number"]
        return None

    def native_options(self, spec: JobSpec) -> list[Option] | None:
        request = self.options(spec.name, spec.resources, spec.settings)[1:]
        if has_option(spec.resources.extra, _NOT_NATIVE) or any(
            re.search(r"""[\s'"]|^$""", a) for a in flatten(request)
        ):
            return None
        # The library's defaults differ from those of qsub: no shell, and a refusal if no queue fits just now.
        return [("-shell", "y"), ("-w", "n"), ("-S", "/bin/bash"), *_marks(spec), *request]

    def job_name(self, name: str) -> str:
        plain = super().job_name(name)
        # Grid Engine refuses its own keywords as names, in any case.
        return f"{plain}_" if plain.upper() in ("ALL", "NONE", "TEMPLATE") else plain

    def drmaa_folders(self, variables: Mapping[str, str]) -> list[str]:
        root, architecture = (glob.escape(variables.get(name, "")) for name in ("SGE_ROOT", "SGE_ARCH"))
        return [f"{root}/lib/{architecture or '*'}"] if root else []

    def drmaa_defaults(self, variables: Mapping[str, str]) -> Mapping[str, str]:
        """What Debian's wrappers give to qsub and qstat, and nothing gives to the library."""
        if variables.get("SGE_ROOT"):
            return {}
        defaults = {"SGE_ROOT": _DEBIAN_ROOT} if os.path.isdir(_DEBIAN_ROOT) else {}
        with contextlib.suppress(OSError), open(_DEBIAN_DEFAULTS, errors="replace") as file:
            plain_value = r"""^(?:export +)?(SGE_(?:ROOT|CELL|QMASTER_PORT))=["']?([\w./-]+)["']?\s*$"""
            defaults.update(re.findall(plain_value, file.read(), re.M))
        return defaults

    def drmaa_template(self, spec: JobSpec) -> Template:
        log = _log_path(spec.log_prefix, DRMAA_INDEX if spec.count > 1 else "")
        return Template((spec.script,), _directory(spec.directory), log)

    def drmaa_ending(self, usage: Mapping[str, str] | None, resources: Resources) -> Status:
        return replies.read_usage(usage, resources)

    def drmaa_job_id(self, library_id: str, is_array: bool) -> str:
        return library_id.partition(".")[0]

    def complete_settings(self, ask: Ask, resources: Resources, settings: Settings) -> Settings:
        if resources.threads == 1 or settings.parallel_environment or has_option(resources.extra, "-pe "):
            return settings
        advice = f"{resources.threads} threads need a parallel environment on Grid Engine: set "
        advice += "cluster_parallel_environment"
        try:
            names = _environments(ask)
            single_host = [name for name in names if "$pe_slots" in _answer(ask, ["qconf", "-sp", name])]
        except Unanswered as error:
            raise ConfigError(f"{advice}, since the site's could not be listed ({error})") from None
        usual = [name for name in single_host if name.lower() in _USUAL_ENVIRONMENTS]
        if len(chosen := usual or single_host) == 1:
            return replace(settings, parallel_environment=chosen[0])
        if single_host:
            raise ConfigError(f"{advice} to one of those that keep a job on one host: {', '.join(single_host)}")
        raise ConfigError(f"{advice}; none here keeps a job on one host (there are: {', '.join(names) or 'none'})")

    def queues(self, ask: Ask) -> list[Queue]:
        argv = ["qstat", "-f", "-F", "h_rt,mem_total,gpu", "-u", _user(), "-s", "r", "-xml"]
        return replies.read_queues(_answer(ask, argv))

    def as_queues_see(self, resources: Resources, settings: Settings, variables: Mapping[str, str]) -> Resources:
        # A job can have more address space than its node has memory.
        is_real_memory = not {"mem_free", "m_mem_free"}.isdisjoint(settings.memory_resource)
        memory = resources.memory if is_real_memory else None
        # A load value such as mem_free is compared with the request of one slot, unless the site made it consumable.
        if memory and settings.memory_per_slot is not False:
            memory = math.ceil(memory / resources.threads)
        return replace(resources, memory=memory, gpus=resources.gpus if settings.gpu_resource in (None, "gpu") else 0)

    def limits_address_space(self, settings: Settings) -> bool:
        return not {"h_vmem", "s_vmem", "h_data"}.isdisjoint(settings.memory_resource or ("h_vmem",))


def _limits(resources: Resources, settings: Settings) -> Iterator[tuple[str, str]]:
    if resources.memory:
        # Grid Engine multiplies memory by the slot count.
        slots = 1 if settings.memory_per_slot is False else resources.threads
        for resource in settings.memory_resource or ("h_vmem",):
            yield resource, f"{math.ceil(resources.memory / slots)}M"
    if resources.walltime:
        yield "h_rt", format_clock(resources.walltime)
    if resources.gpus:
        yield settings.gpu_resource or "gpu", str(resources.gpus)


def _marks(spec: JobSpec) -> list[Option]:
    """Have the script spooled, whatever the site's defaults say, and give the job its token."""
    return [("-b", "n"), ("-ac", f"gridflow={spec.token}")]


def _shell_and_directory(directory: str) -> list[Option]:
    # The queue's shell is used whatever the script's first line says.
    return [("-S", "/bin/bash"), ("-wd", _directory(directory))]


def _directory(path: str) -> str:
    # The script changes directory itself.
    return "/" if _SPECIAL_IN_PATH.search(path) else path


def _log_path(path: str, pattern: str = "") -> str:
    return os.devnull if _SPECIAL_IN_PATH.search(path) else path + pattern


def _user() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


def _answer(ask: Ask, argv: Sequence[str], no_error: re.Pattern[str] | None = None) -> str:
    reply = ask(argv)
    is_harmless = reply.status > 0 and no_error and no_error.search(reply.words)
    if (reply.status != 0 or _ERROR.search(f"{reply.stderr}\n{reply.stdout}")) and not is_harmless:
        raise Unanswered(f"{argv[0]} query failed: {reply.words}")
    return reply.stdout


def _listing(ask: Ask) -> dict[str, Status]:
    # The states are spelt out because a .sge_qstat file can narrow the default.
    return replies.read_listing(_answer(ask, ["qstat", "-u", _user(), "-s", "prs", "-xml"]))


def _details(ask: Ask, jobs: Sequence[str]) -> Iterator[dict[str, str]]:
    for chunk in in_chunks(jobs):
        reply = ask(["qstat", "-j", ",".join(chunk)])
        # Its standard output has lines that begin with "error", and they are about jobs.
        if _ERROR.search(reply.stderr) or (reply.status != 0 and not _ALREADY_ENDED.search(reply.words)):
            raise Unanswered(f"qstat query failed: {reply.words}")
        yield from replies.read_records(reply.stdout)


def _accounting(ask: Ask, arguments: Sequence[str]) -> list[dict[str, str]]:
    records = replies.read_records(_answer(ask, ["qacct", *arguments], _NO_RECORD))
    return [record for record in records if "jobnumber" in record]


def _environments(ask: Ask) -> list[str]:
    listed = _answer(ask, ["qconf", "-spl"], re.compile("no parallel environment"))
    return re.findall(r"^(\S+)[ \t]*$", listed, re.M)


SCHEDULER = GridEngine
