"""Slurm. A job on another cluster has the id `123;cluster`, and its elements `123_4;cluster`.

Arrays count from 0, but DRMAA can only make them count from 1. The id of such an array is `123;cluster;1`, or `123;;1`.

An extra `--constraint` is needed beside the feature of `gpu_memory_constraint`. `SBATCH_TIMELIMIT` stands for
`job_time`, so in a pack it is the limit of each statement. The commands run without `client_variables`, which would
filter a reply or clash with the request: ask for memory and GPUs with the `job_` options, and give `--export` in
`job_options`.

A waiting job fails for a reason that never passes, such as `QOSMaxCpuPerJobLimit` or `BadConstraints`. It also fails if
none of its partitions takes it, or if it exceeds `GrpTRES`, `MaxTRESPerUser` or `MaxTRESPerAccount` all by itself.
It goes on waiting under `GrpTRESMins`, `GrpTRESRunMins` or a limit of 0 jobs, and with `InvalidQOS` or
`InvalidAccount`. With `--time-min`, no limit on time fails it.
"""

from __future__ import annotations

import functools
import logging
import math
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from gridflow.errors import Unanswered
from gridflow.model import State, Status
from gridflow.model.resources import Resources, format_clock, format_memory
from gridflow.model.settings import Settings
from gridflow.schedulers import _slurm_limits as limits
from gridflow.schedulers import _slurm_native as native
from gridflow.schedulers import _slurm_replies as replies
from gridflow.schedulers._extras import refuse_rivals
from gridflow.schedulers.base import (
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
    is_plain_path,
    tasks_per_node,
)

logger = logging.getLogger(__name__)

_ERROR = re.compile(r"^(\w+: )?(error|fatal)\b|^slurm_\w+ error|accounting storage is disabled", re.I | re.M)
# Every client also prints "error:" for a flaw in slurm.conf or a plug-in, and then answers all the same.
_FAILURE = re.compile(r"^slurm_\w+ error|fatal\b|accounting storage is disabled|database|slurmdbd|persist", re.I | re.M)
_HEADER = re.compile(r"^\s*(ARRAY_)?JOB_?ID\s*\||^PARTITION\|", re.I | re.M)
_KILL = re.compile(r"CANCELLED AT \S+( DUE TO [^*]+)? \*", re.I)
_ALREADY_ENDED = re.compile(r"Invalid job id|already complet|already finished", re.I)
_OVER_MEMORY = re.compile(r"Exceeded (job|step) memory limit|exceeded (virtual )?memory limit|Detected \d+ oom.kill")
_FROM_ONE = ":from-1"
_MEMORY_OPTION = r"--mem(-per-[cg]pu)?([= ]|$)"
_GPU_OPTION = r"--gpus(-per-(node|socket|task))?[= ]|-G"
# These change how a job must be watched, and a later driver has only the options to go by.
_OPTION_VARIABLES = {"--clusters": ("SBATCH_CLUSTERS", "SLURM_CLUSTERS"), "--signal": ("SBATCH_SIGNAL",)}


class Slurm(Scheduler):
    name = "slurm"
    title = "Slurm"
    executor = "SlurmExecutor"
    submit_command = "sbatch"
    accounting_command = "sacct"
    version_command = ("sbatch", "--version")
    directive = "#SBATCH"
    detection_rank = 0
    uses_pe_queue = False
    launchers = ("srun",)

    index_variable = "SLURM_ARRAY_TASK_ID"
    first_index = 0
    job_id_expression = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${GRIDFLOW_ARRAY_START:+;;1}"
    job_variables = re.compile(
        r"SLURM_(?!(CONF|CONF_SERVER|CLUSTERS|JWT|ACCOUNT|PARTITION|QOS|MPI_TYPE|TIME_FORMAT|HOME|ROOT|DRMAA_\w+)$)\w+"
        r"|SLURMD_\w+|SRUN_DEBUG|GRIDFLOW_ARRAY_START"
    )
    address_variables = re.compile(r"SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT)")
    client_variables = re.compile(
        r"S(QUEUE|ACCT|CANCEL|INFO)_\w+|SLURM_TIME_FORMAT"
        r"|SBATCH_(ARRAY_INX|WAIT|EXPORT|GET_USER_ENV|INPUT|OUTPUT|ERROR|OPEN_MODE|DEBUG|MEM_PER_\w+|CPUS_PER_GPU"
        r"|GPUS\w*|GRES)"
    )
    # Otherwise a long list of array indices is cut short.
    client_settings: ClassVar[Mapping[str, str]] = {"SLURM_BITSTR_LEN": "0"}
    reserved_options = re.compile(
        r"(--array|--wrap)([= ].*)?|-a.*|--wait|-W|--test-only|--quiet|-Q|(--input|-i)(?![= ]?(none|/dev/null)$).*"
    )
    wrapper_options = re.compile(r"--(chdir|output|error)[= ]|-[Doe]")
    placing_options = re.compile(r"--(partition|time|mem|cpus|gres|gpus|clusters?|reservation|qos)|-[ptcGMq]")

    copies_variables = True
    isolating_options = re.compile(r"--export[= ](?!(.*,)?(?i:ALL)(,|$))|--export-file")
    unisolated_variables = re.compile(r"SLURM_\w+")
    warning_options = re.compile(r"--signal[= ]")
    grace_expression = "$(timeout 5 scontrol show config 2>/dev/null | sed -n 's/^KillWait *= *\\([0-9]*\\).*/\\1/p')"
    threads_variables = ("SLURM_CPUS_ON_NODE", "SLURM_CPUS_PER_TASK")
    memory_variables = ("SLURM_MEM_PER_NODE",)
    gpus_variables = ("SLURM_GPUS_ON_NODE",)
    memory_expression = "${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * ${SLURM_CPUS_ON_NODE:-0}))}"
    end_time_expression = "${SLURM_JOB_END_TIME-}"
    # During GraceTime only the job's steps get a signal. One element has the array's own id, which lists them all.
    preemption_test = (
        "[[ $(timeout 20 squeue -h -O PreemptTime 2>/dev/null "
        '-j "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}") == *[0-9]* ]]'
    )
    # Without --mem=0, Slurm 22.05 refuses the step while another holds the job's memory.
    each_node_command = (
        'srun --overlap --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 '
        "--cpus-per-task=1 --mem=0 --mpi=none --kill-on-bad-exit=0 --job-name=gridflow-warning"
    )
    unseen_warning_options = re.compile(r"--signal[= ](?![Rr]?[Bb][Rr]?:)")

    unanswered = re.compile(
        r"timed out|Unable to contact|Zero Bytes were transmitted|Connection (refused|reset)|Communication .*failure"
        r"|Transport endpoint|Unexpected (missing socket|message received)|backup controller in standby"
        r"|Message (send|receive) failure|Header lengths are longer",
        re.I,
    )
    # Slurm follows every broken limit with one general sentence about submit limits, so only the limit's name tells.
    busy = re.compile(r"(Max|Grp)SubmitJob|temporarily (unavailable|unable to accept|disabled)|queue full", re.I)
    too_large = re.compile(r"Invalid job array specification")

    drmaa_signature = re.compile(r"slurm", re.I)
    drmaa_variables = re.compile(r"SLURM_\w+")
    drmaa_ignored_variables = re.compile(r"SBATCH_\w+|SLURM_CLUSTERS")

    def options(self, name: str, resources: Resources, settings: Settings) -> list[Option]:
        options: list[Option] = [(f"--job-name={self.job_name(name)}",)]
        if resources.tasks > 1:
            options.append((f"--ntasks={resources.tasks}",))
        if resources.nodes:
            options.append((f"--nodes={resources.nodes}",))
        # If the tasks do not divide evenly, Slurm 22.05 would give every node the larger share, and leave some idle.
        is_even = resources.tasks == (resources.nodes or 1) * tasks_per_node(resources)
        if resources.nodes and is_even:
            options.append((f"--ntasks-per-node={tasks_per_node(resources)}",))
        # sbatch refuses two ways of asking for the same thing, rather than taking the later one.
        if not has_option(resources.extra, "--cpus-per-gpu"):
            options.append((f"--cpus-per-task={resources.threads}",))
        if resources.memory and not has_option(resources.extra, _MEMORY_OPTION):
            # --mem is for each node, so it needs the tasks that a node gets.
            if settings.memory_per_slot or not is_even:
                options.append((f"--mem-per-cpu={format_memory(math.ceil(resources.memory / resources.threads))}",))
            else:
                options.append((f"--mem={format_memory(resources.memory * tasks_per_node(resources))}",))
        if resources.walltime:
            days, seconds = divmod(_whole_minutes(resources.walltime), 86400)
            options.append((f"--time={f'{days}-' if days else ''}{format_clock(seconds)}",))
        # sbatch keeps only the last --gres and the last --constraint.
        extra = group_arguments(resources.extra)
        if generic := _generic_resources(resources, settings):
            options.append((f"--gres={generic}",))
            extra = _without(extra, "--gres")
        if resources.gpus and resources.gpu_memory and settings.gpu_memory_constraint:
            feature = settings.gpu_memory_constraint.replace("{gb}", str(resources.gpu_memory))
            wanted = [feature, *_values(resources.extra, "--constraint")[-1:]]
            options.append((f"--constraint={'&'.join(map(_as_factor, wanted)) if wanted[1:] else feature}",))
            extra = _without(extra, "--constraint")
        if resources.queue:
            options.append((f"--partition={resources.queue}",))
        if resources.account:
            options.append((f"--account={resources.account}",))
        return options + extra

    def check_tasks(self, resources: Resources) -> None:
        rivals = "ntasks|cpus-per-task|cpus-per-gpu" + "|nodes|ntasks-per-node" * bool(resources.nodes)
        refuse_rivals(map(native.long_form, group_arguments(native.spell_out(resources.extra))), f"--({rivals})=")

    def whole_node(self, resources: Resources, threads: int | None) -> Resources:
        # An exclusive job has all of a node's CPUs and GPUs, but all of its memory only with --mem=0.
        has_memory = resources.memory or has_option(resources.extra, _MEMORY_OPTION)
        return replace(resources, extra=("--exclusive", *["--mem=0"] * (not has_memory), *resources.extra))

    def nodes_of_job(self, ask: Ask, variables: Mapping[str, str]) -> list[Node]:
        names = _answer(ask, ["scontrol", "show", "hostnames", variables["SLURM_JOB_NODELIST"]]).split()
        # As in 8(x2),4.
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables["SLURM_JOB_CPUS_PER_NODE"])
        counts = [int(count) for count, times in runs for _ in range(int(times or 1))]
        step = ("srun", "--overlap", "--nodes=1", "--ntasks=1", "--mem=0", "--mpi=none", "--cpu-bind=none")
        return [
            Node(name, count, (*step, "--export=ALL", f"--cpus-per-task={count}", f"--nodelist={name}"))
            for name, count in zip(names, counts, strict=True)
        ]

    def launch_command(self, resources: Resources) -> list[str]:
        # From 22.05 to 23.02, srun does not take the CPUs of a task from the job.
        counts = [f"--ntasks={resources.tasks}", f"--cpus-per-task={resources.threads}"]
        # A job that was submitted with --export=NONE would keep its variables from its tasks too.
        return ["srun", *counts, "--kill-on-bad-exit=1", "--export=ALL"]

    def complete_resources(self, resources: Resources, variables: Mapping[str, str]) -> Resources:
        resources = replace(resources, extra=tuple(native.spell_out(resources.extra)))
        implied = [
            f"{flag}={values[0]}"
            for flag, names in _OPTION_VARIABLES.items()
            if (values := list(filter(None, map(variables.get, names)))) and not _values(resources.extra, flag)
        ]
        # A pack's own --time would take the place of this default.
        walltime = resources.walltime or _read_time(variables.get("SBATCH_TIMELIMIT", "")) or None
        return replace(resources, walltime=walltime, extra=(*implied, *resources.extra))

    def take_in_limits(self, resources: Resources) -> Resources:
        resources = replace(resources, queue=[resources.queue, *_values(resources.extra, "--partition")][-1])
        if not (seconds := _read_time("".join(_values(resources.extra, "--time")[-1:]))):
            return resources
        others = flatten(_without(group_arguments(resources.extra), "--time"))
        return replace(resources, walltime=_whole_minutes(seconds), extra=tuple(others))

    def job_id_in_job(self, resources: Resources) -> str:
        if _values(resources.extra, "--clusters"):
            return "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID};$SLURM_CLUSTER_NAME"
        return self.job_id_expression

    def placement(self, directory: str, stdout: str, stderr: str) -> list[Option]:
        return [(f"--chdir={directory}",), (f"--output={_log_path(stdout)}",), (f"--error={_log_path(stderr)}",)]

    def chain_command(self, script: str, after: Sequence[str]) -> str:
        wait = f'--kill-on-invalid-dep=yes "--dependency=afterok:{":".join(after)}" ' if after else ""
        return f"sbatch --parsable {wait}{script}"

    def element_id(self, job: str, position: int) -> str:
        number, cluster, start = _split(job)
        return _job_id(f"{number}_{position + int(start or 0)}", cluster)

    def submit(self, ask: Ask, spec: JobSpec) -> str:
        argv = ["sbatch", "--parsable", f"--comment=gridflow:{spec.token}", f"--chdir={spec.directory}"]
        argv.append(f"--output={_log_path(spec.log_prefix, '%a' if spec.count > 1 else '')}")
        if spec.count > 1:
            argv.append(f"--array=0-{spec.count - 1}")
        reply = ask([*argv, *flatten(self.options(spec.name, spec.resources, spec.settings)), spec.script])
        # A site's wrapper may drop --parsable, and may print lines of its own before and after the id.
        ids = re.findall(r"^Submitted batch job (\d+)(?: on cluster (\S+))?\s*$", reply.stdout, re.M)
        ids = ids or re.findall(r"^[ \t]*(\d+)(?:;([\w.-]+))?\s*$", reply.stdout, re.M)
        if reply.status != 0 or len(set(ids)) != 1:
            raise self.submission_error(reply)
        return _job_id(ids[0][0], ids[0][1])

    def statuses(self, ask: Ask, jobs: Sequence[str]) -> dict[str, Status]:
        statuses: dict[str, Status] = {}
        for cluster in _by_cluster(jobs) or [""]:
            columns = ["--array", f"--Format={replies.QUEUE_FORMAT}"]
            listed = replies.read_queue(_answer(ask, [*_squeue(cluster), *columns]))
            # In a federation, another cluster may have started the job, or be able to.
            doubtful = [job for job, one in listed.items() if one.detail == replies.REVOKED or one.stuck]
            if doubtful := list(filter(_is_federated, doubtful)):
                # This view leaves out the jobs of a cluster that does not answer, so it cannot stand alone.
                everywhere = replies.read_queue(_answer(ask, [*_squeue(""), "--sibling", *columns]))
                listed |= {job: everywhere[job] for job in doubtful if job in everywhere}
            statuses.update({_job_id(job, cluster): status for job, status in listed.items()} if cluster else listed)
        return statuses

    def obstacles(self, ask: Ask, waiting: Mapping[str, str]) -> dict[str, str]:
        suspects = {
            tuple(_split(job)[:2]): job
            for job, reason in waiting.items()
            if limits.is_suspect(reason) and not _is_federated(job)
        }
        found = {}
        for cluster, numbers in _by_cluster(suspects.values()).items():
            site = limits.Limits(functools.partial(_answer, ask), _clusters(cluster))
            for line in _answer(ask, [*_squeue(cluster), f"--Format={limits.JOB_FORMAT}"]).splitlines():
                fields = [field.strip() for field in line.split("|")]
                if fields[0] in numbers and len(fields) == len(limits.Waiting._fields):
                    job = suspects[fields[0], cluster]
                    if obstacle := site.obstacle(limits.Waiting(*fields), waiting[job]):
                        found[job] = obstacle
        return found

    def may_yet_start(self, reason: str, resources: Resources) -> bool:
        # Only the backfill scheduler lowers a time limit, and until it comes the job is listed as too long.
        return bool(_values(resources.extra, "--time-min") and re.search("TimeLimit|MaxTime|Wall|Mins|Minutes", reason))

    def account(self, ask: Ask, inquiries: Sequence[Inquiry]) -> dict[str, Status]:
        by_job = {tuple(_split(inquiry.job)[:2]): inquiry for inquiry in inquiries}
        statuses = {}
        for cluster, numbers in _by_cluster(inquiry.job for inquiry in inquiries).items():
            for chunk in in_chunks(numbers):
                where = _clusters(cluster) or ["--federation"]
                argv = ["sacct", *where, "--parsable2", f"--format={replies.ACCOUNT_FORMAT}"]
                asked = {number: by_job[number, cluster] for number in chunk}
                found = replies.read_accounting(_answer(ask, [*argv, f"--jobs={','.join(chunk)}"]), asked)
                statuses.update({_job_id(element, cluster): status for element, status in found.items()})
        return statuses

    def cancel(self, ask: Ask, ids: Sequence[str]) -> None:
        for cluster, numbers in _by_cluster(ids).items():
            for chunk in in_chunks(numbers):
                reply = ask(["scancel", *_clusters(cluster), *chunk])
                lines = filter(_ERROR.search, reply.stderr.splitlines())
                errors = [line for line in lines if re.search(r"\bjob\b", line, re.I) or _is_failure(line)]
                if any(not _ALREADY_ENDED.search(line) for line in errors) or (reply.status != 0 and not errors):
                    raise Unanswered(f"scancel failed: {reply.words}")

    def find(self, ask: Ask, token: str, resources: Resources) -> str | None:
        clusters, cluster = _values(resources.extra, "--clusters"), ""
        # The header stays, for its lines that name the cluster. The script's path serves if the user set a comment.
        for line in _answer(ask, [*_squeue("".join(clusters[-1:])), "--format=%F|%k|%o"]).splitlines():
            if line.startswith("CLUSTER: "):
                cluster = line.split()[1]
            elif (match := re.match(r"\s*(\d+)\|", line)) and token in line:
                return _job_id(match[1], cluster, counts_from_one=token + _FROM_ONE in line)
        return None

    def native_options(self, spec: JobSpec) -> list[Option] | None:
        request = self.options(spec.name, replace(spec.resources, walltime=None), spec.settings)[1:]
        if (options := native.translate(request)) is None:
            return None
        if spec.resources.walltime:
            options.append((f"--time={format_clock(_whole_minutes(spec.resources.walltime))}",))
        return [(f"--comment=gridflow:{spec.token}{_FROM_ONE if spec.count > 1 else ''}",), *options]

    def drmaa_template(self, spec: JobSpec) -> Template | None:
        if "$drmaa_" in spec.script or "\\" in spec.log_prefix:
            return None
        # The library writes the command, as it stands, into a script of its own.
        command, log = f"exec /bin/bash {shlex.quote(spec.script)}", _log_path(spec.log_prefix)
        if spec.count > 1:
            # Each element takes the index, and the log, that it would have had from sbatch.
            prefix, index = shlex.quote(spec.log_prefix), self.index_variable
            move = f"mv {prefix}-${index} {prefix}$(({index} - 1))"
            command = f"{move}; {index}=$(({index} - 1)) GRIDFLOW_ARRAY_START=1 {command}"
            log = _log_path(spec.log_prefix, "-%a")
        return Template((command,), spec.directory if is_plain_path(spec.directory) else "/", log)

    def drmaa_job_id(self, library_id: str, is_array: bool) -> str:
        element, _, cluster = library_id.partition(".")
        return _job_id(element.partition("_")[0], cluster, counts_from_one=is_array)

    def drmaa_id(self, element: str) -> str:
        return ".".join(filter(None, _split(element)[:2]))

    def complete_settings(self, ask: Ask, resources: Resources, settings: Settings) -> Settings:
        if resources.gpus and resources.gpu_memory and not settings.gpu_memory_constraint:
            logger.warning(
                "Slurm has no option for GPU memory, so %d GB is not asked for: set cluster_gpu_memory_constraint "
                'to the name of the feature at your site, such as "gpu{gb}gb"',
                resources.gpu_memory,
            )
        for value in _values(resources.extra, "--signal")[-1:]:
            target, _, name = value.partition("@")[0].rpartition(":")
            if "B" in target.upper() and not self.reaches_statement(name):
                logger.warning("--signal=%s does not reach the statement, and may end the job: use USR1 or USR2", value)
        return settings

    def queues(self, ask: Ask) -> list[Queue]:
        argv = ["sinfo", "--all", "--exact", f"--format={replies.NODE_FORMAT}"]
        return replies.read_partitions(_answer(ask, argv))

    def as_queues_see(self, resources: Resources, settings: Settings, variables: Mapping[str, str]) -> Resources:
        gpus = resources.gpus if settings.gpu_resource in (None, "gpu") else 0
        resources = replace(resources, gpus=gpus, queue=resources.queue or variables.get("SBATCH_PARTITION"))
        # A reservation or a quality of service can lift a partition's limits, and another cluster has its own.
        is_elsewhere = any(variables.get(f"SBATCH_{name}") for name in ("CLUSTERS", "RESERVATION", "QOS"))
        return Resources() if is_elsewhere or variables.get("SLURM_CLUSTERS") else resources

    def warning_signals(self, extra: Sequence[str]) -> tuple[str, ...]:
        # Slurm sends these only when its user asks.
        return ("USR1", "USR2", "XCPU", "ALRM", "URG")

    def explain(self, status: Status, scheduler_log: str) -> Status:
        # Where memory is enforced by polling, Slurm records the kill as FAILED or CANCELLED.
        if status.state in (State.FAILED, State.CANCELLED, State.LOST) and _OVER_MEMORY.search(scheduler_log):
            return replace(status, state=State.OUT_OF_MEMORY, detail="OUT_OF_MEMORY (exceeded job memory limit)")
        if status.state is State.LOST and (kills := _KILL.findall(scheduler_log)):
            # Since 25.05, scancel's line names the signal.
            cause = re.sub(r" DUE TO SIGNAL .*", "", kills[-1].upper())
            if cause == " DUE TO PREEMPTION":
                return replace(status, state=State.NODE_FAILURE, detail="PREEMPTED")
            if state := {"": State.CANCELLED, " DUE TO TIME LIMIT": State.TIMEOUT}.get(cause):
                return replace(status, state=state, detail=state.name)
        return status


def _answer(ask: Ask, argv: Sequence[str]) -> str:
    reply = ask(argv)
    errors = list(filter(_ERROR.search, f"{reply.stderr}\n{reply.stdout}".splitlines()))
    # Beside an error, only the header shows that an empty list is an answer.
    is_table = argv[0] in ("squeue", "sacct", "sinfo")
    if reply.status != 0 or any(map(_is_failure, errors)) or (errors and is_table and not _HEADER.search(reply.stdout)):
        raise Unanswered(f"{argv[0]} query failed: {reply.words}")
    return reply.stdout


def _is_failure(error: str) -> bool:
    return bool(_FAILURE.search(error) or Slurm.unanswered.search(error))


def _values(extra: Sequence[str], flag: str) -> list[str]:
    options = (native.long_form(option).partition("=") for option in group_arguments(extra))
    return [value for name, _, value in options if name == flag]


def _without(options: Sequence[Option], flag: str) -> list[Option]:
    return [option for option in options if not _values(option, flag)]


def _generic_resources(resources: Resources, settings: Settings) -> str:
    """A later option replaces the resources that it names, and leaves the others."""
    lists = _values(resources.extra, "--gres")
    if resources.gpus and not has_option(resources.extra, _GPU_OPTION):
        kind = (settings.gpu_resource or "gpu", resources.gpu_model, str(resources.gpus))
        lists.insert(0, ":".join(filter(None, kind)))
    wanted: list[str] = []
    for given in lists:
        names = {_resource_name(item) for item in given.split(",")}
        kept = [item for item in wanted if _resource_name(item) not in names and item.lower() != "none"]
        wanted = [given] if given.lower() == "none" else [*kept, *given.split(",")]
    return ",".join(wanted)


def _resource_name(item: str) -> str:
    return re.sub(r"^gres[:/]", "", item).partition(":")[0]


def _as_factor(constraint: str) -> str:
    """Slurm reads `a&b|c` from left to right."""
    return f"({constraint})" if re.fullmatch(r"[^()\[\]]*\|[^()\[\]]*", constraint) else constraint


def _squeue(cluster: str) -> list[str]:
    # Without --all, jobs in hidden partitions are left out.
    return ["squeue", *_clusters(cluster), f"--user={os.getuid()}", "--all", "--states=all"]


def _clusters(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _job_id(number: str, cluster: str, counts_from_one: bool = False) -> str:
    return f"{number};{cluster};1" if counts_from_one else f"{number};{cluster}".removesuffix(";")


def _split(job: str) -> list[str]:
    """The number, the cluster and the first index; the last two may be empty."""
    return f"{job};;".split(";")[:3]


def _is_federated(job: str) -> bool:
    """A federation puts its cluster's number above the 26 bits of a local id."""
    return int(re.split(r"\D", job)[0]) >> 26 > 0


def _by_cluster(ids: Iterable[str]) -> dict[str, list[str]]:
    clusters: dict[str, list[str]] = {}
    for job in ids:
        number, cluster, _ = _split(job)
        clusters.setdefault(cluster, []).append(number)
    return clusters


def _read_time(text: str) -> int | None:
    """From sbatch's `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`."""
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", text):
        return None
    counts = list(map(int, re.split("[-:]", text)))
    units = (86400, 3600, 60, 1)[0 if "-" in text else 1 if len(counts) == 3 else 2 :]
    return sum(count * unit for count, unit in zip(counts, units, strict=False))


def _whole_minutes(seconds: int) -> int:
    return math.ceil(seconds / 60) * 60


def _log_path(path: str, pattern: str = "") -> str:
    # Slurm removes a backslash from a path, and then expands nothing in it.
    return os.devnull if "\\" in path or "\n" in path else path.replace("%", "%%") + pattern


SCHEDULER = Slurm
