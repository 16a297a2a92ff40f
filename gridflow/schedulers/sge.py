"""Grid Engine: Sun's, Son of Grid Engine, and Univa's or Altair's. Array elements count from 1: `12.1`.

A job that has waited for 5 seconds is tried with `qalter -w v`, and then once an hour. It fails if no queue could run
it on an empty cluster. It goes on waiting where the trial proves nothing: it asks for a load value such as `mem_free`,
one of its queues has 0 slots, an advance reservation may hold what it lacks, or the site has no host or no `qalter`.

Where the GPU resource is consumed for each slot, the GPUs are divided by the threads. If that gives a fraction and the
resource counts whole numbers, the job is refused.

A job that dies of a soft limit is `timeout` (`s_rt`, `s_cpu`) or `out_of_memory` (`s_vmem`). Son of Grid Engine counts
time spent suspended towards `h_rt`. The extra option `-clear` is refused, and so is `-S` with a shell other than bash.

These defaults do not apply:

    sge_request   -t, -verify, -w v, -now y, -b y   They are undone.
                  -sync y                           qsub cannot undo it, so the job is refused. DRMAA ignores it.
    sge_qstat     -g c, -l, -q, -s, -u              They are undone. Pre-flight is skipped if they may hide queues.
                  -j, -qs                           A warning. A job that is killed outright goes unnoticed.
"""

from __future__ import annotations

import contextlib
import glob
import logging
import math
import os
import pwd
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gridflow.errors import ConfigError, Unanswered
from gridflow.model import State, Status
from gridflow.model.resources import Resources
from gridflow.model.settings import Settings
from gridflow.schedulers import _sge_defaults as defaults
from gridflow.schedulers import _sge_environments as environments
from gridflow.schedulers import _sge_replies as replies
from gridflow.schedulers import _sge_request as request
from gridflow.schedulers._extras import refuse_rivals, require_nodes_for_gpus, take_in_limits
from gridflow.schedulers._sge_verification import EXEMPT, never_starting
from gridflow.schedulers.base import (
    DRMAA_INDEX,
    Ask,
    Inquiry,
    JobSpec,
    Node,
    Option,
    Queue,
    Scheduler,
    Template,
    flatten,
    group_arguments,
    has_option,
    in_chunks,
    nodes_from,
)

logger = logging.getLogger(__name__)

# A command can exit with 0 after these. Other errors, such as a bad line in the accounting file, spoil no answer.
_ERROR = re.compile(r"^critical error\b|^error\b.*(gdi|qmaster|commlib)", re.I | re.M)
_NO_RECORD = re.compile(r"job (id|name) \S+ not found|no jobs running since startup|accounting: No such file")
_ALREADY_ENDED = re.compile(r"does not exist|do not exist|already in deletion|has (deleted|registered)")
# A log's path is a list of host:path pairs, in which variables are expanded. A directive has no way to escape quotes.
_SPECIAL_IN_PATH = re.compile(r"""[,:$#'"\\\n\r\t]""")
# The library cannot take these, or would take them from its own process instead of the caller's.
_NOT_NATIVE = r"-(cwd|V|v|@|w|terse|clear)( |$)"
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
    spans_queues = True

    index_variable = "SGE_TASK_ID"
    threads_variables = ("NSLOTS",)
    first_index = 1
    job_id_expression = "$JOB_ID"
    job_variables = re.compile(
        r"(JOB_(ID|NAME|SCRIPT)|NSLOTS|NHOSTS|NQUEUES|PE|PE_HOSTFILE|QUEUE|REQNAME|RESTARTED|TMP|TMPDIR"
        r"|SGE_(O_\w+|TASK_\w+|STD\w+_PATH|HGR_\w+|JOB_SPOOL_DIR|CWD_PATH|ACCOUNT|BINDING))$"
    )
    telltale_variable = "SGE_JOB_SPOOL_DIR"
    address_variables = re.compile(r"SGE_(ROOT|CELL|QMASTER_PORT)")
    client_variables = re.compile(r"SGE_(DEBUG_LEVEL|ND)$")
    reserved_options = re.compile(r"-t .*|-(sync|b) y(es)?|-verify|-w [vp]|-clear|-i (?!/dev/null$).*|-S (?!.*bash).*")
    wrapper_options = re.compile(r"-(wd|o|e) ")
    placing_options = re.compile(r"-(q|masterq|pe|ar|jc|clear|@)( |$)|-l .*\b(h_rt|q|qname|gpu|mf|(m_)?mem_free)=")

    variables_file_expression = "$SGE_JOB_SPOOL_DIR/environment"
    warning_options = re.compile(r"-l (.*,)?s_(rt|cpu|vmem)=")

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
        return [("-N", self.job_name(name)), *request.options(resources, settings)]

    def check_tasks(self, resources: Resources) -> None:
        advice = "leave it out, and name the environment in cluster_parallel_environment"
        refuse_rivals(map(" ".join, group_arguments(resources.extra)), "-pe ", advice)
        require_nodes_for_gpus(resources, self.title)

    def nodes_of_job(self, ask: Ask, variables: Mapping[str, str]) -> list[Node]:
        lines = Path(path).read_text().splitlines() if (path := variables.get("PE_HOSTFILE")) else []
        slots = ((fields[0], int(fields[1])) for fields in map(str.split, lines) if fields)
        return nodes_from(slots, lambda host: ("qrsh", "-inherit", "-nostdin", host))

    def hosts_command(self, resources: Resources) -> str:
        return f"""awk '{{ print $1, $2 / {resources.threads} }}' "$PE_HOSTFILE\""""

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
        options = [*_marks(spec), *self.options(spec.name, spec.resources, spec.settings)]
        argv = ["qsub", *flatten(defaults.for_qsub(_cell(), spec.directory, options))]
        argv += ["-terse", "-sync", "n", *flatten(_shell_and_directory(spec.directory)), "-j", "y", "-o", log]
        if spec.count > 1:
            argv += ["-t", f"1-{spec.count}"]
        reply = ask([*argv, *flatten(options), spec.script])
        # A site's wrapper may drop -terse, and may print lines of its own before and after the id.
        ids = re.findall(r"^Your job(?:-array)? (\d+)\b", reply.stdout, re.M)
        ids = ids or re.findall(r"^[ \t]*(\d+)(?:\.\d+-\d+:\d+)?\s*$", reply.stdout, re.M)
        if reply.status != 0 or len(set(ids)) != 1:
            raise self.submission_error(reply)
        return str(ids[0])

    def statuses(self, ask: Ask, jobs: Sequence[str]) -> dict[str, Status]:
        listing = _listing(ask)
        statuses = replies.read_listing(listing)
        stuck = {element: element.partition(".")[0] for element, status in statuses.items() if status.stuck}
        if not set(jobs).isdisjoint(stuck.values()):
            details = _details(ask, sorted(set(stuck.values())))
            reasons = {record.get("job_number"): record.get("error reason") for record in details}
            for element, job in stuck.items():
                if reason := reasons.get(job):
                    statuses[element] = replace(statuses[element], detail=f"{statuses[element].detail}: {reason}")
        waiting = replies.read_waiting(listing)
        causes = never_starting(ask, _cell(), {job: waiting[job] for job in jobs if job in waiting})
        for element in statuses if causes else ():
            if cause := causes.get(element.partition(".")[0]):
                statuses[element] = Status(State.PENDING, cause, stuck=True)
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
            is_settled = _ALREADY_ENDED.search(reply.words) is not None
            is_cut_short = self.unanswered.search(reply.words) and (reply.status or not is_settled)
            if is_cut_short or (reply.status and not is_settled):
                raise Unanswered(f"qdel failed: {reply.words}")

    def find(self, ask: Ask, token: str, resources: Resources) -> str | None:
        newest_first = sorted(
            {element.partition(".")[0] for element in replies.read_listing(_listing(ask))}, key=int, reverse=True
        )
        for record in _details(ask, newest_first):
            if token in record.get("context", "") or token in record.get("script_file", ""):
                return record["job_number"]
        return None

    def native_options(self, spec: JobSpec) -> list[Option] | None:
        asked = request.options(spec.resources, spec.settings)
        if has_option(spec.resources.extra, _NOT_NATIVE) or any(re.search(r"""[\s'"]|^$""", a) for a in flatten(asked)):
            return None
        # The library's defaults differ from those of qsub: no shell, and a refusal if no queue fits just now.
        return [("-shell", "y"), ("-w", "n"), ("-S", "/bin/bash"), *_marks(spec), *asked]

    def job_name(self, name: str) -> str:
        plain = super().job_name(name)
        # Grid Engine refuses its own keywords as names, in any case.
        return f"{plain}_" if plain.upper() in ("ALL", "NONE", "TEMPLATE") else plain

    def drmaa_folders(self, variables: Mapping[str, str]) -> list[str]:
        root, architecture = (glob.escape(variables.get(name, "")) for name in ("SGE_ROOT", "SGE_ARCH"))
        return [f"{root}/lib/{architecture or '*'}"] if root else []

    def drmaa_defaults(self, variables: Mapping[str, str]) -> Mapping[str, str]:
        return _debian_variables(variables)

    def drmaa_template(self, spec: JobSpec) -> Template:
        log = _log_path(spec.log_prefix, DRMAA_INDEX if spec.count > 1 else "")
        return Template((spec.script,), _directory(spec.directory), log)

    def drmaa_ending(self, usage: Mapping[str, str] | None, resources: Resources) -> Status:
        return replies.read_usage(usage, resources)

    def drmaa_job_id(self, library_id: str, is_array: bool) -> str:
        return library_id.partition(".")[0]

    def complete_settings(self, ask: Ask, resources: Resources, settings: Settings) -> Settings:
        settings = _with_gpus_per_slot(ask, resources, settings)
        if resources.tasks > 1:
            return replace(settings, parallel_environment=_environment_for_tasks(ask, resources, settings))
        if resources.threads == 1 or settings.parallel_environment or has_option(resources.extra, "-pe "):
            return settings
        advice = f"{resources.threads} threads need a parallel environment on Grid Engine: set "
        advice += "cluster_parallel_environment"
        try:
            names = _environments(ask)
            single_host = [name for name in names if "$pe_slots" in _answer(ask, ["qconf", "-sp", name])]
        except Unanswered as error:
            raise ConfigError(f"{advice}, since the site's could not be listed ({error})") from None
        if len(chosen := environments.usual(single_host)) == 1:
            return replace(settings, parallel_environment=chosen[0])
        if single_host:
            raise ConfigError(f"{advice} to one of those that keep a job on one host: {', '.join(single_host)}")
        raise ConfigError(f"{advice}; none here keeps a job on one host (there are: {', '.join(names) or 'none'})")

    def queues(self, ask: Ask) -> list[Queue]:
        if defaults.hide_queues(_cell()):
            return []
        argv = ["qstat", "-f", "-F", "h_rt,mem_total,gpu", "-u", _user(), "-s", "r", "-xml"]
        return replies.read_queues(_answer(ask, argv))

    def as_queues_see(self, resources: Resources, settings: Settings, variables: Mapping[str, str]) -> Resources:
        # A job can have more address space than its node has memory.
        is_real_memory = not {"mem_free", "m_mem_free"}.isdisjoint(settings.memory_resource)
        memory = resources.memory if is_real_memory else None
        # A load value such as mem_free is compared with the request of one slot, unless the site made it consumable.
        if memory and settings.memory_per_slot is not False:
            memory = math.ceil(memory / resources.threads)
        return replace(resources, memory=memory, gpus=resources.gpus if request.gpu_resource(settings) == "gpu" else 0)

    def take_in_limits(self, resources: Resources) -> Resources:
        options = group_arguments(resources.extra)
        return resources if ("-soft",) in options else take_in_limits(resources, options, "h_rt")

    def warning_signals(self, extra: Sequence[str]) -> tuple[str, ...]:
        # Under a soft limit of the site's, a program that stops early and exits 0 must not pass for complete.
        # USR1 is also the notice of a suspension, but USR2 is that of a kill.
        is_asked_for = self.wants_warning(extra) or has_option(extra, "-notify")
        return ("USR1", "XCPU", "URG") if is_asked_for else ("URG",)

    def limits_address_space(self, settings: Settings) -> bool:
        return not {"h_vmem", "s_vmem", "h_data"}.isdisjoint(settings.memory_resource or ("h_vmem",))


def _environment_for_tasks(ask: Ask, resources: Resources, settings: Settings) -> str:
    try:
        names = _environments(ask)
        # If no queue has any, the queue's name is more likely at fault, and the scheduler says so.
        offered = [name for name in names if _is_offered(ask, name, resources.queue)] or names
        texts = {name: _answer(ask, ["qconf", "-sp", name]) for name in offered}
    except Unanswered as error:
        if not settings.parallel_environment:
            raise ConfigError(
                f"{resources.tasks} tasks need a parallel environment on Grid Engine: "
                f"set cluster_parallel_environment, since the site's could not be listed ({error})"
            ) from None
        logger.warning("cannot tell whether %s places the tasks as asked (%s)", settings.parallel_environment, error)
        return settings.parallel_environment
    known = {name: next(replies.read_records(text), {}) for name, text in texts.items()}
    preferred = settings.parallel_environment
    # A pattern such as "mpi*" is the user's own choice.
    return preferred if preferred and preferred not in names else environments.for_tasks(known, resources, preferred)


def _is_offered(ask: Ask, environment: str, queue: str | None) -> bool:
    reply = ask(["qselect", "-pe", environment, "-U", _user(), *(("-q", queue) if queue else ())])
    return "no queues remaining" not in reply.words


def _with_gpus_per_slot(ask: Ask, resources: Resources, settings: Settings) -> Settings:
    name, slots = request.gpu_resource(settings), request.slots_per_host(resources)
    if (
        not resources.gpus
        or request.slots(resources) == 1
        or name in request.requested(group_arguments(resources.extra))
    ):
        return settings
    try:
        kind, consumable = replies.read_complex(_answer(ask, ["qconf", "-sc"]), name)
    except Unanswered as error:
        logger.warning("asking for the GPUs of the whole job, though the site may count them for each slot (%s)", error)
        return settings
    if consumable == "JOB" and (resources.nodes or 1) > 1:
        raise ConfigError(
            f'this site counts "{name}" once for a job, on its first node, so the other nodes would get no GPUs: '
            "ask for one node"
        )
    if consumable != "YES":
        return settings
    if resources.gpus % slots and kind != "DOUBLE":
        raise ConfigError(
            f'this site counts "{name}" in whole numbers for each slot, so a job of {slots} threads cannot have '
            f"{resources.gpus} GPU{'s' * (resources.gpus > 1)}: ask for as many threads as GPUs, "
            f'or for {slots} GPUs, or give the site\'s own form as the option "-l {name}=..."'
        )
    return replace(settings, gpu_resource=name + request.PER_SLOT)


def _debian_variables(given: Mapping[str, str]) -> Mapping[str, str]:
    """What Debian's wrappers give to qsub and qstat, and nothing gives to the DRMAA library."""
    if given.get("SGE_ROOT"):
        return {}
    found = {"SGE_ROOT": _DEBIAN_ROOT} if os.path.isdir(_DEBIAN_ROOT) else {}
    with contextlib.suppress(OSError), open(_DEBIAN_DEFAULTS, errors="replace") as file:
        plain_value = r"""^(?:export +)?(SGE_(?:ROOT|CELL|QMASTER_PORT))=["']?([\w./-]+)["']?\s*$"""
        found.update(re.findall(plain_value, file.read(), re.M))
    return found


def _cell() -> str:
    known = {**_debian_variables(os.environ), **os.environ}
    return os.path.join(known.get("SGE_ROOT", "/"), known.get("SGE_CELL", "default"))


def _marks(spec: JobSpec) -> list[Option]:
    """Have the script spooled, whatever the site's defaults say, and give the job its token."""
    marks: list[Option] = [("-b", "n"), ("-ac", f"gridflow={spec.token}")]
    return marks if spec.settings.preflight else [*marks, ("-ac", EXEMPT)]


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
    # Jobs in the reply show that the qmaster was reached in the end.
    is_cut_short = _ERROR.search(f"{reply.stderr}\n{reply.stdout}") and "<job_list" not in reply.stdout
    if (reply.status != 0 or is_cut_short) and not is_harmless:
        raise Unanswered(f"{argv[0]} query failed: {reply.words}")
    return reply.stdout


def _listing(ask: Ask) -> str:
    # The states are spelt out because a .sge_qstat file can narrow the default.
    return _answer(ask, ["qstat", "-u", _user(), "-s", "prs", *flatten(defaults.for_qstat(_cell())), "-xml"])


def _details(ask: Ask, jobs: Sequence[str]) -> Iterator[dict[str, str]]:
    for chunk in in_chunks(jobs):
        reply = ask(["qstat", "-j", ",".join(chunk)])
        # Its standard output has lines that begin with "error", and they are about jobs.
        is_cut_short = _ERROR.search(reply.stderr) and "job_number:" not in reply.stdout
        if is_cut_short or (reply.status != 0 and not _ALREADY_ENDED.search(reply.words)):
            raise Unanswered(f"qstat query failed: {reply.words}")
        yield from replies.read_records(reply.stdout)


def _accounting(ask: Ask, arguments: Sequence[str]) -> list[dict[str, str]]:
    records = replies.read_records(_answer(ask, ["qacct", *arguments], _NO_RECORD))
    return [record for record in records if "jobnumber" in record]


def _environments(ask: Ask) -> list[str]:
    listed = _answer(ask, ["qconf", "-spl"], re.compile("no parallel environment"))
    return re.findall(r"^(\S+)[ \t]*$", listed, re.M)


SCHEDULER = GridEngine
