"""HTCondor, for pools with a shared disk. A job has the id `12.0`, and a cluster of jobs `12`.

Each access point has a queue of its own, and counts from 1. So the id of a submitted job also names its schedd, as in
`12.0;submit1.example.org`.

The time limit counts one run, without the time that it was suspended. In a pack, an extra `allowed_job_duration` or
`allowed_execute_duration` is the limit of each statement. An extra `kill_sig` must be KILL or a signal that the job's
shell passes on.

Pre-flight compares the job's requirements with each machine as it would be when idle, which must have the access
point's `FileSystemDomain`. It is skipped if the pool lists no machine, if the schedd transforms jobs or is on another
host, or if the requirements name something that changes, such as `LoadAvg`. It does not see the machines' `START`
rules.

The holds that cgroups cause follow HTCondor's source, since the pool in the tests has no cgroups.
"""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from gridflow.schedulers import (
    Ask,
    ConfigError,
    Inquiry,
    JobSpec,
    Option,
    Queue,
    Resources,
    Scheduler,
    Settings,
    State,
    Status,
    Unanswered,
    Usage,
    as_one_task,
    in_chunks,
    on_one_node,
)

logger = logging.getLogger(__name__)

Ad = Mapping[str, Any]

_IDLE, _RUNNING, _REMOVED, _COMPLETED, _HELD, _SENDING_OUTPUT, _SUSPENDED = range(1, 8)
_ON_A_MACHINE = (_RUNNING, _SENDING_OUTPUT, _SUSPENDED)
# Hold codes. With these somebody will release the job: condor_hold, `hold = true`, and spooling.
_HOLDS_THAT_PASS = (1, 15, 16)
_HOLDS_FOR_TIME = (46, 47)
# The job's, the machine's and the site's policy, and a limit of the slot. Only their words say what was exceeded.
_HOLDS_BY_POLICY = (3, 21, 26, 34)
_MEMORY_SUBCODE = 102
_HOLD_ATTRIBUTES = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
_LIMITS = {
    State.OUT_OF_MEMORY: re.compile(r"memory|\b(RAM|RSS|OOM)\b|ResidentSetSize", re.I),
    State.TIMEOUT: re.compile(r"(wall|run|cpu)[ _-]?(clock|time)|time[ _-]?limit|duration|too long", re.I),
}
_ATTRIBUTES = (
    "ClusterId,ProcId,QDate,JobStatus,LastJobStatus,EnteredCurrentStatus,LastRejMatchReason,RemoveReason,"
    "HoldReason,HoldReasonCode,HoldReasonSubCode,LastHoldReason,LastHoldReasonCode,LastHoldReasonSubCode,"
    "ExitBySignal,ExitCode,ExitSignal,LastRemoteHost,JobCurrentStartDate,CumulativeSuspensionTime,"
    "RemoteUserCpu,RemoteSysCpu,ResidentSetSize,GridflowToken,GridflowTimeLimit"
)

# allowed_execute_duration never fires for a job that starts in the same second as its shadow.
_OVER_TIME = f"JobStatus == {_RUNNING} && time() - ShadowBday - CumulativeSuspensionTime > GridflowTimeLimit"
# A held job stays for ever, and its driver may be gone. The pause lets one that is there read the reason first.
_HELD_FOR_GOOD = (
    f"JobStatus == {_HELD} && !member(HoldReasonCode, {{{', '.join(map(str, _HOLDS_THAT_PASS))}}})"
    " && time() - EnteredCurrentStatus > 10"
)
# A card reports less than its nominal size: a T4 of 16 GB has 14,910 MiB.
_USABLE_MIB_PER_GB = 920

# These names are in lower case and without underscores, since condor_submit takes RequestCpus for request_cpus.
_JOINED = {
    "requirements": ("requirements", "&&"),
    "requiregpus": ("require_gpus", "&&"),
    "periodicremove": ("periodic_remove", "||"),
}
_RESERVED_ATTRIBUTES = re.compile(
    r"cmd|args|arguments|iwd|in|out|err|clusterid|procid|jobuniverse|shouldtransferfiles|onexitremove|periodicrelease"
    r"|leavejobinqueue|jobmaterialize\w+|gridflow\w*"
)
_RESERVED_COMMANDS = re.compile(
    r"queue|executable|shell|arguments2|(std)?(in|out|err)(put|or)?|(remote)?initialdir|jobiwd|transfer\w+"
    r"|whentotransferoutput|maxidle|maxmaterialize|materialize\w+|(machine|node)count|cron\w+|noopjob|maxretries"
    rf"|retryuntil|successexitcode|checkpointexitcode|leaveinqueue|dollar|cluster|process|{_RESERVED_ATTRIBUTES.pattern}"
)
_DURATIONS = re.compile("allowed(job|execute)duration")
_UNIVERSES = ("vanilla", "container", "docker", "local")
_CHANGING_FACTS = re.compile(
    r"\b(\w*LoadAvg|(Keyboard|Console)Idle|State|Activity|\w*CurrentTime|Clock(Min|Day)|Entered\w+|time\(|random\()",
    re.I,
)
_TEXT_OR_NAME = re.compile(r'"(?:\\.|[^"\\])*"|(?<![\w.])(?:(MY|TARGET)\.)?([a-z_]\w*)(?![\w(])', re.I)
_ERROR = re.compile(r"^\W*(error|failed)\b", re.I | re.M)
_ALREADY_ENDED = re.compile(r"not found|Couldn't find/remove all jobs|already (marked for removal|completed)", re.I)


class HTCondor(Scheduler):
    name = "htcondor"
    aliases = ("condor",)
    title = "HTCondor"
    executor = "HTCondorExecutor"
    submit_command = "condor_submit"
    accounting_command = "condor_history"
    version_command = ("condor_version",)
    # Login nodes of other schedulers often have it too, as a gateway to a grid.
    detection_rank = 9
    uses_pe_queue = False

    index_variable = "GRIDFLOW_CONDOR_PROCESS"
    job_id_expression = "$GRIDFLOW_CONDOR_JOB"
    job_id_pattern = re.compile(r"[0-9]+(\.[0-9]+)?(;\w[\w.@-]*)?")
    # Any other variable that starts with _CONDOR_ is a setting of the user's.
    job_variable_prefixes = (
        *(f"_CONDOR_{name}" for name in ("ANCESTOR_", "Assigned", "BIN", "CHIRP_CONFIG", "CREDS", "MACHINE_AD")),
        *(f"_CONDOR_{name}" for name in ("JOB_AD", "JOB_IWD", "JOB_PIDS", "SCRATCH_DIR", "SLOT", "WRAPPER_ERROR")),
        *("_CHIRP_DELAYED_UPDATE_PREFIX", "GRIDFLOW_CONDOR_"),
    )
    # The starter sets the thread counts to the job's CPUs, and the folders to its scratch folder.
    job_variables = re.compile(
        rf"({'|'.join(job_variable_prefixes)})\w*|BATCH_SYSTEM|TMP|TEMP|TMPDIR|(APPTAINER|SINGULARITY)_CACHEDIR"
        r"|(JULIA|MKL|NUMEXPR|OMP|OPENBLAS|TF)_NUM_THREADS|OMP_THREAD_LIMIT|CUBACORES|GOMAXPROCS|PYTHON_CPU_COUNT"
        r"|ROOT_MAX_THREADS|TF_LOOP_PARALLEL_ITERATIONS"
    )
    telltale_variable = "_CONDOR_JOB_AD"
    # A job starts with nothing but what HTCondor sets.
    variables_file_expression = "/proc/$$/environ"
    isolating_options = re.compile(r"(.* )?getenv *= *(?! |true\b)", re.I)
    address_variables = re.compile(r"CONDOR_CONFIG|_CONDOR_(SCHEDD_\w+|COLLECTOR_HOST|CONDOR_HOST)", re.I)
    # The jobs of a factory are not listed until the schedd gets round to making them.
    client_settings: ClassVar[Mapping[str, str]] = {
        "_CONDOR_SUBMIT_FACTORY_JOBS_BY_DEFAULT": "false",
        "_CONDOR_CONDOR_Q_ONLY_MY_JOBS": "true",
    }

    # A step that the schedd has refused is followed by the reason. One whose connection broke is not.
    unanswered = re.compile(
        r"queue manager(?!.*AUTHENTICATE:1003)|Can't find address|CEDAR:|for job \S+ \(110\)"
        r"|Failed to commit job submission into the queue\.(?! ERROR)|Failed to create (cluster|proc)(?! Number)"
    )
    busy = re.compile(r"MAX_JOBS_(PER_OWNER|SUBMITTED)")
    too_large = re.compile(r"MAX_JOBS_PER_SUBMISSION")

    def options(self, name: str, resources: Resources, settings: Settings) -> list[Option]:
        resources = as_one_task(resources)
        commands = [("batch_name", self.job_name(name)), ("request_cpus", str(resources.threads))]
        if resources.memory:
            commands.append(("request_memory", f"{resources.memory}M"))
        commands.append(("periodic_remove", f"({_HELD_FOR_GOOD}) =?= true"))
        if resources.walltime:
            commands.append(("+GridflowTimeLimit", str(resources.walltime)))
            commands.append(("periodic_remove", f"({_OVER_TIME}) =?= true"))
        if resources.gpus:
            commands.append((f"request_{_gpu_resource(settings)}", str(resources.gpus)))
            if resources.gpu_model:
                commands.append(("require_gpus", f'regexp("{_model_pattern(resources.gpu_model)}", DeviceName, "i")'))
            if resources.gpu_memory:
                commands.append(("require_gpus", f"GlobalMemoryMb >= {resources.gpu_memory * _USABLE_MIB_PER_GB}"))
        if resources.account:
            commands.append(("accounting_group", resources.account))
        if settings.priority is not None:
            commands.append(("priority", str(settings.priority)))
        return [(f"{key} = {_as_text(value)}",) for key, value in _merged([*commands, *_extra_commands(resources)])]

    def complete_resources(self, resources: Resources, variables: Mapping[str, str]) -> Resources:
        return on_one_node(resources, "on HTCondor, where it is one slot")

    def check_tasks(self, resources: Resources) -> None:
        for key, value in _extra_commands(resources):
            if _bare(key) == "requestcpus":
                raise ConfigError(f"{key}={value} asks for processors, which the job's tasks do too: leave it out")

    def complete_settings(self, ask: Ask, resources: Resources, settings: Settings) -> Settings:
        self.options("check", resources, settings)
        if resources.queue:
            logger.warning(
                "HTCondor has no queues, so the queue %r is ignored: choose machines with the option requirements=...",
                resources.queue,
            )
        for key, value in _extra_commands(resources):
            if _bare(key).endswith("killsig") and not self.reaches_statement(value.strip('"')):
                raise ConfigError(f"{key}={value} would not reach the statement: leave it out, or use INT or USR1")
            if _is_attribute(key) and re.fullmatch(r"(?!(true|false|undefined)$)[a-z][\w-]*", value, re.I):
                logger.warning(
                    "HTCondor reads %s as the name of an attribute: if it is text, write the option as '%s=\"%s\"'",
                    *(value, key, value),
                )
        return settings

    def take_in_limits(self, resources: Resources) -> Resources:
        commands = _extra_commands(resources)
        limits = [(key, value) for key, value in commands if _DURATIONS.fullmatch(_bare(key)) and value.isdecimal()]
        if not limits:
            return resources
        walltime = min(filter(None, (resources.walltime, *(int(value) for _, value in limits))), default=None)
        others = tuple("=".join(command) for command in commands if command not in limits)
        return replace(resources, walltime=walltime, extra=others)

    def submit(self, ask: Ask, spec: JobSpec) -> str:
        schedd = _own_schedd(ask)
        reply = ask(["condor_submit", "-terse", "-"], self._description(spec, schedd))
        # A site's wrapper may drop -terse, and may print lines of its own.
        clusters = re.findall(r"^(\d+)\.0 - \1\.\d+\s*$", reply.stdout, re.M)
        clusters += re.findall(r"^\d+ job\(s\) submitted to cluster (\d+)\.\s*$", reply.stdout, re.M)
        if reply.status != 0 or len(set(clusters)) != 1:
            raise self.submission_error(reply)
        return _job_id(clusters[0], spec.count, schedd)

    def element_id(self, job: str, position: int) -> str:
        cluster, mark, schedd = job.partition(";")
        return f"{cluster}.{position}{mark}{schedd}"

    def statuses(self, ask: Ask, jobs: Sequence[str]) -> dict[str, Status]:
        statuses = {}
        for suffix, where, _ in _by_schedd(ask, jobs) or [("", [], [])]:
            for ad in _ads(ask, ["condor_q", *where, "-json", "-attributes", _ATTRIBUTES]):
                statuses[f"{ad['ClusterId']}.{ad['ProcId']}{suffix}"] = _in_queue(ad)
        return statuses

    def account(self, ask: Ask, inquiries: Sequence[Inquiry]) -> dict[str, Status]:
        statuses: dict[str, Status] = {}
        by_job = {inquiry.job: inquiry for inquiry in inquiries}
        for suffix, where, numbers in _by_schedd(ask, by_job):
            for chunk in in_chunks(numbers):
                asked = {int(number.partition(".")[0]): by_job[number + suffix] for number in chunk}
                wanted = f"member(ClusterId, {{{', '.join(map(str, asked))}}})"
                argv = ["condor_history", *where, "-json", "-attributes", _ATTRIBUTES, "-constraint", wanted]
                # Otherwise it reads the history of every user back to its start. A day allows for clocks that differ.
                if earliest := min(inquiry.submitted or 0 for inquiry in asked.values()):
                    argv += ["-since", f"JobFinishedHookDone < {int(earliest) - 86400}"]
                # The newest record comes first.
                for ad in _ads(ask, argv):
                    if not asked[ad["ClusterId"]].predates(ad.get("QDate")):
                        statuses.setdefault(f"{ad['ClusterId']}.{ad['ProcId']}{suffix}", _ending(ad))
        return statuses

    def cancel(self, ask: Ask, ids: Sequence[str]) -> None:
        for _, where, numbers in _by_schedd(ask, ids):
            for chunk in in_chunks(numbers):
                reply = ask(["condor_rm", *where, *chunk])
                complaints = [line for line in reply.stderr.splitlines() if line.strip()]
                failures = [line for line in complaints if not _ALREADY_ENDED.search(line) and not _is_notice(line)]
                if reply.status != 0 and (failures or not any(map(_ALREADY_ENDED.search, complaints))):
                    raise Unanswered(f"condor_rm failed: {reply.words}")

    def find(self, ask: Ask, token: str, resources: Resources) -> str | None:
        wanted = ["-attributes", "ClusterId,ProcId,TotalSubmitProcs", "-constraint", f'GridflowToken == "{token}"']
        for ad in _ads(ask, ["condor_q", "-json", *wanted]):
            return _job_id(ad["ClusterId"], ad["TotalSubmitProcs"], _own_schedd(ask))
        return None

    def queues(self, ask: Ask) -> list[Queue]:
        """The sizes of the machines, unless jobs can also reach machines that the pool does not list now."""
        routes = _configuration(ask, "FLOCK_TO", "SCHEDD_HOST", "JOB_TRANSFORM_NAMES", "DAEMON_LIST")
        if "JOB_ROUTER" in routes.pop("DAEMON_LIST").upper() or any(routes.values()):
            return []
        wanted = ["-attributes", "TotalSlotCpus,TotalSlotMemory,TotalSlotGPUs,GLIDEIN_Site"]
        slots = _ads(ask, ["condor_status", "-json", *wanted, "-constraint", "DynamicSlot =!= true"])
        if any("GLIDEIN_Site" in slot for slot in slots):
            return []
        sizes = {
            (_whole(slot, "TotalSlotMemory"), _whole(slot, "TotalSlotCpus"), _whole(slot, "TotalSlotGPUs") or 0): None
            for slot in slots
        }
        return [Queue("pool", memory=memory, threads=threads, gpus=gpus) for memory, threads, gpus in sizes]

    def as_queues_see(self, resources: Resources, settings: Settings, variables: Mapping[str, str]) -> Resources:
        return replace(resources, queue=None, gpus=resources.gpus if _gpu_resource(settings) == "gpus" else 0)

    def why_never(self, ask: Ask, resources: Resources, settings: Settings) -> str | None:
        description = self._description(JobSpec("check", "check", resources, settings, "/", "/check", ""), "")
        # This asks no daemon. It prints the job's ad, with all that condor_submit adds to the requirements.
        reply = ask(["condor_submit", "-", "-dry-run", "-"], description)
        job = {key.lower(): value for key, value in re.findall(r"^(\w+)=(.+)$", reply.stdout, re.M)}
        requirements = job.get("requirements")
        if reply.status != 0 or not requirements or job["jobuniverse"] != "5" or _CHANGING_FACTS.search(requirements):
            return None
        argv = ["condor_status", "-json", "-attributes", "Name", "-limit", "1", "-constraint", _fits_when_empty(job)]
        if _ads(ask, argv) or not self.queues(ask):
            return None
        asked = {key: value for key, value in job.items() if key.startswith("request") and value.isdecimal()}
        asked |= {key: job[key] for key in ("requiregpus", "filesystemdomain") if key in job}
        values = ", ".join(f"{key} = {value}" for key, value in asked.items())
        return f"no machine of the pool, even when idle, meets its requirements {requirements}, with {values}"

    def warning_signals(self, extra: Sequence[str]) -> tuple[str, ...]:
        # HTCondor sends a signal only to end a job, and `kill_sig` can make it any.
        return ()

    def _description(self, spec: JobSpec, schedd: str) -> str:
        # A submit description cannot hold every path. Where it can, HTCondor says why a machine cannot open the log.
        index = "$(Process)" if spec.count > 1 else ""
        log = spec.log_prefix + index if _is_plain(spec.log_prefix) else os.devnull
        redirection = f" >>{_bash_word(spec.log_prefix)}{index} 2>&1" if log == os.devnull else ""
        job = _job_id("$(Cluster)", spec.count, "")
        start = f"export GRIDFLOW_CONDOR_JOB={job}{_bash_word(f';{schedd}')} GRIDFLOW_CONDOR_PROCESS=$(Process); "
        start += f"exec /bin/bash {_bash_word(spec.script)}{redirection}"
        lines = [
            "universe = vanilla",
            "executable = /bin/bash",
            f"""arguments = "-c '{start.replace("'", "''")}'\"""",
            f"initialdir = {spec.directory if _is_plain(spec.directory) else '/'}",
            f"output = {log}",
            f"error = {log}",
            "should_transfer_files = NO",
            "transfer_executable = false",
            "skip_filechecks = true",
            "want_graceful_removal = true",
            f'+GridflowToken = "{spec.token}"',
            *(command for (command,) in self.options(spec.name, spec.resources, spec.settings)),
            f"queue {spec.count}",
        ]
        return "\n".join(lines) + "\n"


def _extra_commands(resources: Resources) -> list[tuple[str, str]]:
    """The extra options as submit commands. Like condor_submit, this takes `key=value` with or without `-append`."""
    words, commands = [word for word in resources.extra if word not in ("-a", "-append")], []
    while words:
        word = words.pop(0)
        if word == "-batch-name" and words:
            word = f"batch_name={words.pop(0)}"
        elif words[:1] == ["="] and len(words) > 1:
            word += words.pop(0) + words.pop(0)
        if not (match := re.fullmatch(r"((?:\+|MY\.)?[A-Za-z_]\w*) *= *(.*)", word, re.I | re.ASCII)):
            raise ConfigError(
                f'the option "{word}" is not a submit command of HTCondor: write each as key=value, in single quotes '
                """if it holds blanks or quotes, such as request_disk=10G 'requirements=OpSysName == "Debian"'"""
            )
        key, value = match[1], match[2].strip()
        is_reserved = (_RESERVED_ATTRIBUTES if _is_attribute(key) else _RESERVED_COMMANDS).fullmatch(_bare(key))
        if is_reserved or (key.lower() == "universe" and value.lower() not in _UNIVERSES):
            raise ConfigError(
                f'the option "{word}" changes what HTCondor runs, or how often, which gridflow must decide: leave it '
                "out (a list of statements becomes a cluster by itself, and job_retries runs a failed one again)"
            )
        commands.append((key, value))
    return commands


def _merged(commands: Iterable[tuple[str, str]]) -> Iterable[tuple[str, str]]:
    """Conditions add up. Any other command replaces an earlier one of its name."""
    merged: dict[str, tuple[str, str]] = {}
    for key, value in commands:
        name = _bare(key)
        if name in _JOINED:
            key, operator = _JOINED[name]
            value = f"({merged[name][1]}) {operator} ({value})" if name in merged else value
        elif _is_attribute(key) and not name.startswith("request"):
            name = "+" + re.sub(r"^(\+|my\.)", "", key.lower())
        merged[name] = (key, value)
    return merged.values()


def _is_attribute(key: str) -> bool:
    return key.lower().startswith(("+", "my."))


def _bare(key: str) -> str:
    return re.sub(r"^(\+|my\.)|_", "", key.lower())


def _as_text(value: str) -> str:
    """A value in which condor_submit expands no macro, and whose last backslash does not join the next line to it."""
    if re.search(r"[\r\n]|\$\$[(\[]", value):
        raise ConfigError(f"HTCondor cannot take {value!r} as text: leave out line breaks and $$(...)")
    return value.replace("$", "$(DOLLAR)") + "$(gridflow_nothing)" * value.endswith("\\")


def _is_plain(path: str) -> bool:
    return re.fullmatch(r"[\w./+@=, -]*[\w/.]", path) is not None


def _bash_word(text: str) -> str:
    """Quoted for bash, with no character that means anything to HTCondor."""
    escaped = re.sub(rb"[^\w./@-]", lambda match: b"\\x%02x" % match[0][0], os.fsencode(text))
    return f"$'{escaped.decode()}'"


def _gpu_resource(settings: Settings) -> str:
    name = (settings.gpu_resource or "gpus").lower()
    return "gpus" if name == "gpu" else name


def _model_pattern(model: str) -> str:
    """Finds `a100` in `NVIDIA A100-SXM4-40GB` and `rtx3090` in `GeForce RTX 3090`, but `a10` in neither."""
    return f"(?<![^ _-]){'[ _-]?'.join(re.findall(r'[A-Za-z]+|[0-9]+', model))}(?![^ _-])"


def _fits_when_empty(job: Mapping[str, str]) -> str:
    """An expression for a slot: whether it meets the job's requirements once no other job uses any of it.

    It is an ad with the job's attributes. There, a name that starts with a dot is an attribute of the slot.
    """
    amounts = {key.removeprefix("request") for key in job if key.startswith("request")}
    whole = {name: f".TotalSlot{name} ?: .{name}" for name in amounts}
    # AvailableGPUs lists only the free ones, but the slot describes each in an attribute such as GPUs_GPU_1a2b.
    every_gpu = 'replaceAll("-", replaceAll(", *", .AssignedGPUs, ",.GPUs_"), "_")'
    whole["availablegpus"] = f'eval(strcat("{{.GPUs_", {every_gpu}, "}}"))'
    # Here require_gpus sees only a card's attributes, but `gpus_minimum_memory` and its like are among the job's.
    of_card = _TEXT_OR_NAME.sub(lambda name: job.get((name[2] or "").lower(), name[0]), job.get("requiregpus", "true"))
    needed = {"requiregpus": of_card} | whole

    def rescope(match: re.Match[str]) -> str:
        scope, name = (match[1] or "").upper(), (match[2] or "").lower()
        if not name or name in ("true", "false", "undefined", "error", "is", "isnt"):
            return match[0]
        if name in whole or (scope != "TARGET" and name in job) or scope == "MY":
            add(name)
            return name
        return f".{name}"

    def add(name: str) -> None:
        if name in job and name not in needed:
            needed[name] = ""  # An attribute may refer to itself.
            needed[name] = _TEXT_OR_NAME.sub(rescope, job[name])

    add("requirements")
    return f"[{'; '.join(f'{name} = {value}' for name, value in sorted(needed.items()))}].requirements"


def _in_queue(ad: Ad) -> Status:
    status = ad["JobStatus"]
    if status == _HELD:
        reason = ad.get("HoldReason", "")
        if ad.get("HoldReasonCode") in _HOLDS_THAT_PASS or "GridflowToken" not in ad:
            return Status(State.PENDING, f"held: {reason}")
        if limit := _limit_that_held(ad.get("HoldReasonCode"), ad.get("HoldReasonSubCode"), reason):
            return Status(limit, f"{limit.name} ({reason})", _usage(ad), stuck=True)
        return Status(State.PENDING, f"held: {reason}", stuck=True)
    # A removed job stays in the queue while its processes have their grace time.
    if status == _REMOVED and ad.get("LastJobStatus") in _ON_A_MACHINE:
        return Status(State.RUNNING, "being removed")
    if status in (_REMOVED, _COMPLETED):
        return _ending(ad)
    if status in _ON_A_MACHINE:
        return Status(State.RUNNING, "suspended" if status == _SUSPENDED else "")
    return Status(State.PENDING, ad.get("LastRejMatchReason", "idle").strip())


def _ending(ad: Ad) -> Status:
    usage = _usage(ad)
    if ad["JobStatus"] == _COMPLETED:
        if ad.get("ExitBySignal"):
            number = ad.get("ExitSignal", 0)
            return Status(State.FAILED, f"killed by signal {number}", replace(usage, exit_status=128 + number))
        code = ad.get("ExitCode")
        return Status(State.COMPLETED if code == 0 else State.FAILED, usage=replace(usage, exit_status=code))
    hold, code, subcode = (ad.get(name, ad.get(f"Last{name}")) for name in _HOLD_ATTRIBUTES)
    if ad.get("LastJobStatus") == _HELD and code not in _HOLDS_THAT_PASS:
        if limit := _limit_that_held(code, subcode, hold or ""):
            return Status(limit, f"{limit.name} ({hold})", usage)
        return Status(State.FAILED, f"held: {hold}", usage, stuck=True)
    reason = ad.get("RemoveReason", "removed")
    if "GridflowTimeLimit" in reason:
        # The reason quotes all of periodic_remove, which may hold a condition of the user's too.
        if (usage.wall_t or 0) - ad.get("CumulativeSuspensionTime", 0) >= ad["GridflowTimeLimit"]:
            return Status(State.TIMEOUT, "TIMEOUT", usage)
    elif not reason.startswith(("via condor_rm", "The job attribute")) and (limit := _limit_named_in(reason)):
        return Status(limit, f"{limit.name} ({reason})", usage)
    return Status(State.CANCELLED, reason, usage)


def _limit_that_held(code: int | None, subcode: int | None, reason: str) -> State | None:
    if code in _HOLDS_FOR_TIME:
        return State.TIMEOUT
    if code in (21, 34) and subcode == _MEMORY_SUBCODE:
        return State.OUT_OF_MEMORY
    # The name of the machine could hold any word.
    return _limit_named_in(re.sub(r"^Error from \S+", "", reason)) if code in _HOLDS_BY_POLICY else None


def _limit_named_in(reason: str) -> State | None:
    """A policy without words of its own is quoted whole, and may name several limits."""
    named = [state for state, words in _LIMITS.items() if words.search(reason)]
    return named[0] if len(named) == 1 else None


def _usage(ad: Ad) -> Usage:
    if (start := ad.get("JobCurrentStartDate")) is None:
        return Usage()
    end = ad["EnteredCurrentStatus"]
    return Usage(
        hostname=ad.get("LastRemoteHost", "").rpartition("@")[2] or None,
        start_time=start,
        end_time=end,
        wall_t=end - start,
        cpu_t=ad.get("RemoteUserCpu", 0) + ad.get("RemoteSysCpu", 0),
        max_rss=(_whole(ad, "ResidentSetSize") or 0) * 1024 or None,
    )


def _whole(ad: Ad, name: str) -> int | None:
    """JSON gives an expression as text."""
    return int(ad[name]) if isinstance(ad.get(name), int | float) else None


def _ads(ask: Ask, argv: Sequence[str]) -> list[Ad]:
    reply = ask(argv)
    # For no ads, some commands print nothing at all. A site's wrapper may print lines of its own around the list.
    opening = re.search(r"^\[\s*[{\]]", reply.stdout, re.M)
    before = reply.stdout[: opening.start()] if opening else reply.stdout
    if reply.status != 0 or _ERROR.search(f"{reply.stderr}\n{before}") or re.search(r'^\s*["{]|^\[\s*$', before, re.M):
        raise Unanswered(f"{argv[0]} query failed: {reply.words}")
    try:
        ads = json.JSONDecoder(strict=False).raw_decode(reply.stdout, opening.start())[0] if opening else []
    except ValueError as error:
        raise Unanswered(f"the reply of {argv[0]} cannot be read: {error}") from None
    return [{name: value for name, value in ad.items() if value is not None} for ad in ads]


def _is_notice(line: str) -> bool:
    return not re.search(r"error|fail|denied|can't|cannot|couldn't|unable", line, re.I)


def _configuration(ask: Ask, *names: str) -> dict[str, str]:
    """These settings of HTCondor, from its files on this host."""
    reply = ask(["condor_config_val", "-dump", "-expand", f"^({'|'.join(names)})$"])
    if reply.status != 0:
        raise Unanswered(f"condor_config_val failed: {reply.words}")
    found = {name.upper(): value.strip() for name, value in re.findall(r"^(\w+) =(.*)$", reply.stdout, re.M)}
    return {name: found.get(name, "") for name in names}


def _own_schedd(ask: Ask) -> str:
    """The name of the schedd that the commands reach when they are given none."""
    remote, name, host = _configuration(ask, "SCHEDD_HOST", "SCHEDD_NAME", "FULL_HOSTNAME").values()
    return remote or (name if "@" in name or name == host else f"{name}@{host}".removeprefix("@"))


def _job_id(cluster: object, count: int, schedd: str) -> str:
    return f"{cluster}{'.0' if count == 1 else ''};{schedd}".removesuffix(";")


def _by_schedd(ask: Ask, ids: Iterable[str]) -> list[tuple[str, list[str], list[str]]]:
    """For each schedd: how its ids end, the arguments that reach it, and the ids without that ending."""
    numbers: dict[str, list[str]] = {}
    for job in ids:
        number, _, schedd = job.partition(";")
        numbers.setdefault(schedd, []).append(number)
    # A name is looked up at the collector, which this host's own queue can do without.
    here = ("", _own_schedd(ask) if any(numbers) else "")
    return [(name and f";{name}", [] if name in here else ["-name", name], its) for name, its in numbers.items()]


SCHEDULER = HTCondor
