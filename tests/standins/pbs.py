"""The commands of Torque and PBS Pro."""

import getopt
import os
import re
import time

from tests.standins.cluster import NODE, NODE_CPUS, QUEUE_TIMES, USER, Cluster, Exit, Job, copy_out, directives

SERVER = "head.example"
_JOB_PATH = "/usr/local/bin:/usr/bin:/bin"
_PASSED_ON = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL")
_BAD_VALUE = "Illegal attribute or resource value"


def clock(seconds):
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


class PBS(Cluster):
    def qsub(self, call):
        options, script = self._read_submission(call)
        self._connect(call)
        last = dict(options)
        pairs = (item.partition("=") for flag, value in options if flag == "-l" for item in value.split(","))
        requests = {name: value for name, _, value in pairs}
        limits = self._check(last, requests)
        indices = self._indices(last.get(self.array_flag))
        self.check_options(last)
        if not self.has_room(len(indices)):
            raise self.refusal(self.queue_full)
        path = self.spool_script(script)
        for index in indices:
            self.jobs.append(self._job(call, last, requests, limits, path, index))
        if self.loses_reply():
            raise self.refusal("End of File")
        return 0, f"{self.site.banner}{self.last_number}{'[]' * (self.array_flag in last)}.{SERVER}\n", ""

    def check_options(self, last):
        pass

    def qstat(self, call):
        if call.arguments == ["--version"]:
            return self.version
        options, ids = self._getopt(call, call.arguments, self.qstat_flags)
        flags = [flag for flag, _ in options]
        self.check_qstat(flags)
        self._connect(call)
        if "-B" in flags:
            return 0, self._record(f"Server: {SERVER}", {"default_queue": next(iter(QUEUE_TIMES))}, flags), ""
        if "-Q" in flags:
            return 0, "".join(self._queue(name, seconds, flags) for name, seconds in QUEUE_TIMES.items()), ""
        status, stderr, shown = 0, "", [] if ids else [job for job in self.jobs if self.is_listed(job, flags)]
        for identifier in ids:
            jobs = self._named(identifier)
            shown += (listed := [job for job in jobs if self.is_listed(job, flags)])
            if not listed:
                status, complaint = self.not_listed(identifier, jobs)
                stderr += f"qstat: {complaint}\n"
        named = {self._id(job, "-t" in flags or self._id(job) in ids): job for job in shown}
        if "-f" not in flags:
            return (
                status,
                "".join(f"{name} {job.name} {USER} 0 {self.state(job)}\n" for name, job in named.items()),
                stderr,
            )
        records = (self._record(f"Job Id: {name}", self.describe(job), flags) for name, job in named.items())
        return status, "".join(records), stderr

    def qselect(self, call):
        self._connect(call)
        return 0, "".join({f"{self._id(job, False)}\n": None for job in self.jobs if self.is_listed(job, [])}), ""

    def qdel(self, call):
        return self._act(call, lambda job: self.stop(job, "delete"))

    def qrerun(self, call):
        return self._act(call, lambda job: job.started and self.stop(job, "requeue"))

    def qrls(self, call):
        return self._act(call, lambda job: setattr(job, "held", False))

    def tracejob(self, call):
        _, ids = self._getopt(call, call.arguments, "n:")
        # The name of an array matches none of the lines of its elements.
        jobs = [job for name in ids if "[]" not in name and self.site.logs_readable for job in self._named(name)]
        return 0, "".join(map(self._trace, jobs)), "/var/spool/pbs/server_priv/accounting: Permission denied\n"

    def deliver(self, job):
        kill = {
            "walltime": f"=>> PBS: job killed: walltime {job.runtime} exceeded limit {job.walltime}\n",
            "memory": f"=>> PBS: job killed: mem {job.peak // 1024}kb exceeded limit {(job.memory or 0) // 1024}kb\n",
        }.get(job.stopped_for, "")
        for suffix, target in (("out", job.stdout), ("err", job.stderr)):
            if target and not target.startswith("/dev/null"):
                copy_out(f"{job.spool}.{suffix}", target, "wb", kill if target == (job.stderr or job.stdout) else "")

    def exit_status(self, job):
        status = job.process.returncode
        return self.limit_statuses.get(job.stopped_for, 256 - status if status < 0 else status)

    def state(self, job):
        return self.final_state(job) if job.ended else "R" if job.started else "H" if job.held else "Q"

    def describe(self, job):
        record = {"Job_Name": job.name, "Job_Owner": f"{USER}@{SERVER}", **self._used(job)}
        record |= {"Hold_Types": "u" if job.held else "n"}
        record |= {"job_state": self.state(job), "queue": job.queue, "ctime": time.ctime(job.submitted)}
        record |= {"Output_Path": f"{SERVER}:{job.stdout}", **job.attributes}
        if job.started:
            record |= {"exec_host": f"{NODE}/0", self.start_key: time.ctime(job.started)}
        if job.started and job.ended:
            record[self.exit_key] = self.exit_status(job)
        return record

    def _used(self, job):
        if not job.started:
            return {}
        used = {"cput": "00:00:00", "mem": f"{job.peak // 1024}kb", "walltime": clock(job.runtime)}
        return {f"resources_used.{name}": value for name, value in used.items()}

    def _trace(self, job):
        events = [f"enqueuing into {job.queue}, state 1 hop 1"]
        events += [f"Job Run at request of root@{SERVER}"] * bool(job.started)
        events += [f"{self.deleted} at request of {USER}@{SERVER}"] * (job.stopped_for == "delete")
        if job.started and job.ended:
            used = " ".join(f"{name}={value}" for name, value in self._used(job).items())
            events.append(f"Exit_status={self.exit_status(job)} {used}")
        events += [f"dequeuing from {job.queue}, state COMPLETE"] * bool(job.ended)
        return f"\nJob: {self._id(job)}\n\n" + "".join(f"{time.strftime('%m/%d/%Y %X')}  S    {e}\n" for e in events)

    def _read_submission(self, call):
        options, files = self._getopt(call, call.arguments, self.qsub_flags)
        script = call.stdin
        if files:
            path = os.path.join(call.directory, files[0])
            if len(files) > 1 or not os.path.isfile(path):
                raise Exit(1, "", "qsub: script file cannot be loaded - No such file or directory\n")
            with open(path, "rb") as file:
                script = file.read()
        return self._getopt(call, directives(script, "#PBS"), self.qsub_flags)[0] + options, script

    def _check(self, last, requests):
        if not re.fullmatch(self.name_pattern, last.get("-N", "STDIN")):
            raise Exit(2, "", "qsub: illegal -N value\n")
        for flag in ("-o", "-e"):
            if not re.fullmatch(r"([\w.-]+:)?[ -9;-~]+", last.get(flag, "default")):
                raise Exit(2, "", f"qsub: illegal {flag} value\n")
        if (queue := last.get("-q", next(iter(QUEUE_TIMES)))) not in QUEUE_TIMES:
            raise self.refusal(*self.unknown_queue)
        if not re.fullmatch(self.time_pattern, walltime := requests.get("walltime", "0")):
            raise self.refusal(_BAD_VALUE)
        seconds = sum(int(n) * unit for n, unit in zip(walltime.split(":")[::-1], (1, 60, 3600, 86400), strict=False))
        if seconds > (QUEUE_TIMES[queue] or seconds):
            raise self.refusal(*self.over_limit)
        cpus, memory = self.read_resources(requests)
        if not (size := re.fullmatch(r"(\d+)([kmgt]?)b?", memory.lower())):
            raise self.refusal(_BAD_VALUE)
        return {
            "queue": queue,
            "walltime": seconds or QUEUE_TIMES[queue],
            "memory": int(size[1]) * 1024 ** " kmgt".index(size[2] or " "),
            "blocked": self.too_many_cpus(cpus) if cpus > NODE_CPUS else "",
        }

    def _indices(self, text):
        if text is None:
            return [None]
        bounds = re.fullmatch(r"(\d+)-(\d+)", text)
        if not bounds or len(indices := range(int(bounds[1]), int(bounds[2]) + 1)) < self.smallest_array:
            raise Exit(2, "", f"qsub: illegal {self.array_flag} value\n")
        if len(indices) > self.site.max_array_size:
            raise self.refusal(*self.array_too_large)
        return indices

    def _job(self, call, last, requests, limits, script, index):
        name, home = last.get("-N", "STDIN"), call.variables["HOME"]
        listed = {f"PBS_O_{key}": call.variables.get(key, "") for key in _PASSED_ON} | {"PBS_O_WORKDIR": call.directory}
        listed |= call.variables if "-V" in last else {}
        listed |= dict(item.split("=", 1) for item in last.get("-v", "").split(",") if "=" in item)
        stdout, stderr = (
            self.log_path(os.path.join(call.directory, last.get(f"-{kind}", f"{name}.{kind}{self.last_number}")), index)
            for kind in "oe"
        )
        job = Job(
            self.last_number,
            index,
            name,
            script,
            shell=last.get("-S", "/bin/sh"),
            variables={"HOME": home, "PATH": _JOB_PATH, "USER": USER, "LOGNAME": USER, **listed},
            directory=last.get("-d", home),
            stdout=stdout,
            stderr=None if last.get("-j") == "oe" else stderr,
            held="-h" in last,
            attributes={f"Resource_List.{key}": value for key, value in requests.items()},
            **limits,
        )
        job.attributes["Rerunable"] = last.get("-r", "y") == "y"
        job.attributes["Variable_List"] = ",".join(f"{key}={value}" for key, value in listed.items())
        job.attributes[self.arguments_key] = " ".join(call.arguments)
        job.variables |= {"PBS_JOBID": self._id(job), "PBS_JOBNAME": name, "PBS_ENVIRONMENT": "PBS_BATCH"}
        with open(f"{job.spool}.nodes", "w") as nodes:
            nodes.write("localhost\n" * self.node_file_lines(requests))
        job.variables["PBS_NODEFILE"] = nodes.name
        job.variables |= {} if index is None else {self.index_variable: str(index)}
        return job

    def _act(self, call, action):
        self._connect(call)
        status, stderr = 0, ""
        for identifier in call.arguments:
            jobs = self._named(identifier)
            if live := [job for job in jobs if not job.ended]:
                for job in live:
                    action(job)
            else:
                status, complaint = self.not_alive(identifier, jobs)
                stderr += f"{call.command}: {complaint} {identifier}\n"
        return status, "", stderr

    def not_alive(self, identifier, jobs):
        return self.ended_error if jobs and self.site.history else self.unknown_error

    def _named(self, identifier):
        identifier = identifier.partition("@")[0]
        return [job for job in self.select(identifier) if ("[" in identifier) == (job.index is not None)]

    def _id(self, job, with_index=True):
        return f"{job.number}{'' if job.index is None else f'[{job.index}]' if with_index else '[]'}.{SERVER}"

    def _queue(self, name, seconds, flags):
        limit = {"resources_max.walltime": clock(seconds)} if seconds else {}
        return self._record(f"Queue: {name}", {"queue_type": "Execution", **limit, "enabled": "True"}, flags)

    def _record(self, heading, attributes, flags):
        lines = [f"    {name} = {value}" for name, value in attributes.items()]
        if self.one_line_flag not in flags:
            lines = ["\n\t".join(re.findall(".{1,78}", line)) for line in lines]
        return "\n".join([heading, *lines, "", ""])

    def _connect(self, call):
        if self.site.down:
            raise Exit(255, "", f"Connection refused\n{call.command}: cannot connect to server {SERVER} (errno=111)\n")

    def _getopt(self, call, arguments, flags):
        try:
            return getopt.getopt(arguments, flags)
        except getopt.GetoptError as error:
            raise Exit(2, "", f"{call.command}: invalid option -- '{error.opt}'\nusage: {call.command} ...\n") from None

    def known_only(self, requests, names):
        for name in requests.keys() - {"walltime", "cput", "mem", "vmem", "pmem", "pvmem", *names}:
            raise self.refusal(f"{self.unknown_resource[0]} Resource_List.{name}", self.unknown_resource[1])
