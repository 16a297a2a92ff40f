"""Where PBS Pro's commands differ from Torque's."""

import re
from typing import ClassVar

from tests.standins.cluster import NODE, NODE_CPUS, USER, Exit
from tests.standins.pbs import PBS, SERVER

_IN_CHUNKS = {"ncpus", "mem", "vmem", "ngpus", "mpiprocs", "ompthreads"}


class PBSPro(PBS):
    version = (0, "pbs_version = 23.06.06\n", "")
    qsub_flags = "A:e:hj:J:l:m:M:N:o:p:P:q:r:S:v:V"
    qstat_flags = "BfQtu:wx"
    array_flag = "-J"
    smallest_array = 2
    one_line_flag = "-w"
    index_variable = "PBS_ARRAY_INDEX"
    name_pattern = r"[A-Za-z0-9_+.-]{1,230}"
    time_pattern = r"\d+(:[0-5]?\d){0,2}"
    start_key, exit_key, arguments_key = "stime", "Exit_status", "Submit_arguments"
    limit_statuses: ClassVar = {"memory": -27, "walltime": -29}
    deleted = "Job to be deleted"
    queue_full = "would exceed complex's per-user limit"
    array_too_large = ("Array job exceeds server or queue size limit", 3)
    unknown_queue = ("Unknown queue", 170)
    unknown_resource = ("Unknown resource", 187)
    over_limit = ("Job violates queue and/or server resource limits", 188)
    ended_error = (35, "Job has finished")
    unknown_error = (153, "Unknown Job Id")

    def qdel(self, call):
        # The real server dies only if it has forgotten one of the jobs, but no client can rule that out.
        if len({re.match(r"\d*", name)[0] for name in call.arguments}) > 1 and not self.site.down:
            self.site.down = self.has_crashed = True
            return 0, "", ""
        return super().qdel(call)

    def qstat(self, call):
        ids = [argument for argument in call.arguments if argument[0].isdigit()]
        if not self.site.forwards or {"-B", "-Q", "--version"} & set(call.arguments) or "@far" in "".join(ids):
            return super().qstat(call)
        # Only its history tells this server of a job that it has moved. Without -x, qstat asks where the job went.
        if "-x" not in call.arguments:
            return super().qstat(call) if ids else (0, "", "")
        self.check_qstat(["-x"])
        moved = {"job_state": "M", "queue": "batch@far", "comment": 'Job has been moved to "batch@far"', "substate": 94}
        return 0, "".join(self._record(f"Job Id: {name}", moved, ["-w"]) for name in ids), ""

    def refusal(self, words, status=1):
        return Exit(status, "", f"qsub: {words}\n")

    def check_options(self, last):
        if "-J" in last and last.get("-r") == "n":
            raise self.refusal(" cannot submit non-rerunable Array Job", 2)

    def not_alive(self, identifier, jobs):
        if jobs and re.search(r"\[\d", identifier) and not self._is_over(jobs[0]):
            return 55, "Request invalid for finished array subjob"
        return super().not_alive(identifier, jobs)

    def read_resources(self, requests):
        self.known_only(requests, ("select", "nodes", "place", *_IN_CHUNKS))
        chunk = requests
        if "select" in requests:
            if requests.keys() & {"nodes", *_IN_CHUNKS}:
                raise self.refusal('"-lresource=" cannot be used with "select" or "place"')
            chunk = dict(re.findall(r":(\w+)=([^:+]*)", requests["select"]))
            for name in chunk.keys() - _IN_CHUNKS:
                raise self.refusal(f'Resource invalid in "select" specification: {name}')
        return int(chunk.get("ncpus", 1)), chunk.get("mem", "0")

    def node_file_lines(self, requests):
        chunks = re.findall(r"(?:^|\+)(\d+):([^+]*)", requests.get("select", "1:"))
        return sum(int(count) * int([1, *re.findall(r"mpiprocs=(\d+)", parts)][-1]) for count, parts in chunks)

    def too_many_cpus(self, cpus):
        return f"Can Never Run: Insufficient amount of resource: ncpus (R: {cpus} A: {NODE_CPUS} T: {NODE_CPUS})"

    def log_path(self, path, index):
        return path if index is None else path.replace("^array_index^", str(index))

    def check_qstat(self, flags):
        if "-x" in flags and not self.site.history and not self.site.down:
            raise Exit(0, "qstat: PBS is not configured to maintain job history\n", "")

    def is_listed(self, job, flags):
        return "-x" in flags or not self._is_over(job)

    def not_listed(self, identifier, jobs):
        if jobs and self.site.history:
            return 35, f"{identifier} Job has finished, use -x or -H to obtain historical job information"
        return 153, f"Unknown Job Id {identifier}"

    def final_state(self, job):
        return "F" if self._is_over(job) else "X"

    def describe(self, job):
        record = super().describe(job)
        if not job.ended:
            # The hold is the array's, and its elements count as queued.
            record |= {"job_state": "Q"} if job.held and job.index is not None else {}
            return record | ({"comment": job.blocked} if job.blocked else {})
        if job.index is not None and not (self.site.history and job.started):
            # Of such an element the server keeps nothing.
            return {"Job_Name": job.name, "job_state": record["job_state"], "comment": "Subjob finished"}
        if job.stopped_for == "delete" and not job.started:
            return record | {"substate": 91}
        if job.stopped_for == "delete":
            return record | {"substate": 91, "comment": f"Job run on ({NODE}) and terminated by {USER}@{SERVER}"}
        return record | {"substate": 93 if record["Exit_status"] else 92}

    def _is_over(self, job):
        """An element is listed for as long as its array is."""
        return job.ended and all(other.ended for other in self.jobs if other.number == job.number)
