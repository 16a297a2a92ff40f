"""Where Torque's commands differ from PBS Pro's."""

import re
from typing import ClassVar

from tests.standins.cluster import Exit
from tests.standins.pbs import PBS


class Torque(PBS):
    version = (0, "Version: 6.1.3\nCommit: none\n", "")
    qsub_flags = "A:d:e:hj:l:m:M:N:o:p:q:r:S:t:v:Vw:"
    qstat_flags = "1BfQtu:"
    array_flag = "-t"
    smallest_array = 1
    one_line_flag = "-1"
    index_variable = "PBS_ARRAYID"
    name_pattern = r"[!-~]{1,256}"
    time_pattern = r"\d+(:\d+){0,3}"
    start_key, exit_key, arguments_key = "start_time", "exit_status", "submit_args"
    limit_statuses: ClassVar = {"memory": -10, "walltime": -11}
    deleted = "Job deleted"
    queue_full = "Maximum number of jobs already in queue for user MSG=total number of current user's jobs exceeds it"
    array_too_large = ("Bad Job Array Request MSG=Requested array size too large",)
    unknown_queue = ("Unknown queue MSG=requested queue not found", 172)
    unknown_resource = ("Unknown resource type ", 189)
    over_limit = ("Job exceeds queue resource limits MSG=cannot satisfy queue max walltime requirement", 190)
    ended_error = (170, "Request invalid for state of job MSG=invalid state for job - COMPLETE")
    unknown_error = (153, "nonexistent job id:")

    def __init__(self):
        super().__init__()
        self.site.kill_delay = 2.0

    def refusal(self, words, status=1):
        return Exit(status, "", f"qsub: submit error ({words})\n")

    def read_resources(self, requests):
        self.known_only(requests, ("nodes", "procs", "ncpus"))
        if {"nodes", "ncpus"} <= requests.keys():
            raise Exit(4, "", "qsub: Jobs may not mix -l nodes with -l size or -l ncpus\n")
        if not (nodes := re.fullmatch(r"(\d+)(?::ppn=(\d+))?(?::gpus=\d+)?", requests.get("nodes", "1"))):
            self.too_many_cpus(None)
        # Like Maui, it puts several of the job's nodes on one host.
        return int(requests.get("procs") or int(nodes[1]) * int(nodes[2] or 1)), requests.get("mem", "0")

    def node_file_lines(self, requests):
        return self.read_resources(requests)[0]

    def _check(self, last, requests):
        limits = super()._check(last, requests)
        return limits if self.site.cgroups else limits | {"memory": None, "data_limit": limits["memory"]}

    def too_many_cpus(self, cpus):
        raise self.refusal("Job exceeds queue resource limits MSG=cannot locate feasible nodes")

    def log_path(self, path, index):
        return path if index is None else f"{path}-{index}"

    def check_qstat(self, flags):
        if "-1" in flags and "-f" not in flags[: flags.index("-1")]:
            raise Exit(2, "", "qstat: conflicting options.\n")

    def is_listed(self, job, flags):
        return not job.ended or self.site.history

    def not_listed(self, identifier, jobs):
        return 153, f"Unknown Job Id Error {identifier}"

    def final_state(self, job):
        return "C"
