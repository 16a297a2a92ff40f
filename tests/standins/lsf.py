"""The commands of LSF, at a site whose unit for limits is the default."""

import os
import re
import signal
import time

from tests.standins.cluster import NODE, NODE_CPUS, QUEUE_TIMES, USER, Cluster, Exit, Job, copy_out, directives

_WITH_VALUE = {"-J", "-Jd", "-n", "-R", "-M", "-W", "-gpu", "-q", "-P", "-o", "-e", "-oo", "-eo", "-cwd", "-sp", "-u"}
_REASONS = {
    "walltime": "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
    "memory": "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit",
    "delete": "TERM_OWNER: job killed by owner",
}
_AMOUNT = r"(\d+)(?:([KMGT])B?)?"
_REQUIREMENT = re.compile(rf"(rusage\[(:?(mem={_AMOUNT}(/task)?|ngpus_physical=\d+))+\] ?|(span|select)\[[^]]+\] ?)+")
_RULE = "-" * 78


def _refusal(words):
    return Exit(255, "", f"{words}. Job not submitted.\n")


def _options(arguments, with_value, plain):
    """The flags with their values, and the arguments that follow them."""
    options, rest = [], list(arguments)
    while rest and rest[0].startswith("-"):
        flag = rest.pop(0)
        if flag not in plain and not (flag in with_value and rest):
            raise Exit(255, "", f"{flag}: Illegal option\n")
        options.append((flag, "" if flag in plain else rest.pop(0)))
    return options, rest


def _wrapped(line):
    return ("\n" + " " * 21).join([line[:79], *re.findall(".{1,58}", line[79:])]) + "\n"


class LSF(Cluster):
    def bsub(self, call):
        if call.arguments == ["-V"]:
            return 0, "", "IBM Spectrum LSF 10.1.0.14, Jan 01 2024\n"
        options, command = _options(call.arguments, _WITH_VALUE, {"-H", "-x", "-r"})
        # Directives count only in a script that comes on standard input.
        script = os.fsencode(" ".join(command)) or call.stdin
        options = _options(directives(script, "#BSUB"), _WITH_VALUE, {"-H", "-x", "-r"})[0] + options
        self._connect(call)
        if not all(_REQUIREMENT.fullmatch(value) for flag, value in options if flag == "-R"):
            raise _refusal("Bad resource requirement syntax")
        requirement = " ".join(value for flag, value in options if flag == "-R")
        if requirement.count("span[") > 1 or requirement.count("mem=") > 1:
            raise _refusal("Syntax error: a span section or a resource is given twice")
        last = dict(options)
        limits = self._check(last)
        name, indices = self._read_name(last.get("-J", "job"))
        if not self.has_room(len(indices)):
            raise _refusal(f"User <{USER}>: Pending job threshold reached")
        path = self.spool_script(script)
        self.jobs += [self._job(call, last, limits, name, script, path, index) for index in indices]
        if self.loses_reply():
            raise _refusal("Failed in an LSF library call: Communication time out")
        where = f"{'' if '-q' in last else 'default '}queue <{limits['queue']}>"
        reply = "" if "BSUB_QUIET" in call.variables else f"Job <{self.last_number}> is submitted to {where}.\n"
        return 0, self.site.banner + reply, ""

    def bjobs(self, call):
        options, ids = _options(call.arguments, {"-o", "-u"}, {"-a", "-noheader"})
        last = dict(options)
        columns, delimiter = re.fullmatch(r"(.*?)(?: delimiter='(.)')?", last.get("-o", "jobid stat")).groups(" ")
        self._connect(call)
        known = [job for job in self.jobs if not job.ended or (self.site.history and (ids or "-a" in last))]
        named = {name: [job for job in self.select(name) if not job.ended or self.site.history] for name in ids}
        jobs = [job for found in named.values() for job in found] if ids else known
        stderr = "".join(f"Job <{name}> is not found\n" for name, found in named.items() if not found)
        if not jobs:
            return (255, "", stderr) if ids else (0, "", f"No {'' if '-a' in last else 'unfinished '}job found\n")
        rows = [self._fields(job) for job in jobs]
        for column in set(columns.split()) - rows[0].keys():
            raise Exit(255, "", f"<{column}> in the format string is not a valid field name.\n")
        lines = [delimiter.join(str(row[column] or "-") for column in columns.split()) for row in rows]
        header = [] if "-noheader" in last else [delimiter.join(columns.upper().split())]
        return 0, "\n".join([*header, *lines, ""]), stderr

    def bkill(self, call):
        return self._act(call, "terminated", lambda job: self.stop(job, "delete"))

    def brequeue(self, call):
        return self._act(call, "requeued", lambda job: job.started and self.stop(job, "requeue"))

    def bresume(self, call):
        return self._act(call, "resumed", lambda job: setattr(job, "held", False))

    def bhist(self, call):
        jobs = self._logged(call)
        stories = [
            self._story(job, self._ending(job)) + f"\nMEMORY USAGE:\nMAX MEM: {self._peak(job)};\n" for job in jobs
        ]
        return (0, f"{_RULE}\n".join(stories), "") if jobs else (255, "", "No matching job found\n")

    def bacct(self, call):
        table = "\n  CPU_T  WAIT  TURNAROUND  STATUS  HOG_FACTOR  MEM  SWAP\n  0.01  0  1  {}  0.01  {}M  0M\n"
        jobs = [job for job in self._logged(call) if job.ended]
        stories = [self._story(job, []) + table.format(self._stat(job).lower(), job.peak >> 20) for job in jobs]
        return 0, f"{_RULE}\n".join(stories) or "No job found\n", ""

    def bqueues(self, call):
        self._connect(call)
        stories = [
            f"\nQUEUE: {name}\n  -- No description provided.{'' if place else '  This is the default queue.'}\n\n"
            + (f" RUNLIMIT\n {seconds / 60:.1f} min\n\n" if seconds else "")
            + "SCHEDULING PARAMETERS\n"
            for place, (name, seconds) in enumerate(QUEUE_TIMES.items())
        ]
        return 0, _RULE.join(stories), ""

    def bparams(self, call):
        self._connect(call)
        return 0, f"\tRESOURCE_RESERVE_PER_TASK = {'Y' if self.site.reserve_per_task else 'N'}\n", ""

    def signals_for(self, reason):
        return [signal.SIGUSR2] * (reason == "walltime") + [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]

    def deliver(self, job):
        reason = f"{_REASONS[job.stopped_for]}.\n" if job.stopped_for else ""
        report = f"\n{_RULE}\nSender: LSF System <lsfadmin@{NODE}>\n\n{reason}{self._ending(job)[0]}.\n"
        copy_out(f"{job.spool}.out", job.stdout, "ab", report)
        if job.stderr:
            copy_out(f"{job.spool}.err", job.stderr, "ab")

    def _check(self, last):
        if (queue := last.get("-q", next(iter(QUEUE_TIMES)))) not in QUEUE_TIMES:
            raise _refusal(f"{queue}: No such queue")
        if not (limit := re.fullmatch(r"(?:(\d+):)?(\d+)", last.get("-W", "0"))):
            raise _refusal(f"{last['-W']}: Bad RUNLIMIT specification")
        minutes = int(limit[1] or 0) * 60 + int(limit[2])
        if minutes * 60 > (QUEUE_TIMES[queue] or minutes * 60):
            raise _refusal("RUNLIMIT: Cannot exceed queue's hard limit(s)")
        if not (memory := re.fullmatch(_AMOUNT, last.get("-M", "0"))):
            raise _refusal(f"{last['-M']}: MEMLIMIT value should be a positive integer")
        if int(last.get("-n", 1)) > NODE_CPUS:
            raise _refusal("Too many tasks requested")
        if not re.fullmatch(r"num=\d+(:.+)?", last.get("-gpu", "num=1")):
            raise _refusal("GPU requirement is not valid")
        size = int(memory[1]) * 1024 ** " KMGT".index(memory[2] or "K")
        return {"queue": queue, "walltime": minutes * self.site.minute, "memory": size}

    def _read_name(self, text):
        if "[" not in text:
            return text, [None]
        if not (array := re.fullmatch(r"([\w.-]+)\[([1-9]\d*)-(\d+)\]", text, re.ASCII)) or len(text) > 255:
            raise _refusal("Bad job name")
        if int(array[3]) > self.site.max_array_size:
            raise _refusal("Job array index too large")
        return array[1], range(int(array[2]), int(array[3]) + 1)

    def _job(self, call, last, limits, name, script, path, index):
        directory = os.path.join(call.directory, last.get("-cwd", ""))
        stdout, stderr = (
            log and os.path.join(directory, log.replace("%J", str(self.last_number)).replace("%I", str(index or 0)))
            for log in (last.get("-oo") or last.get("-o", "/dev/null"), last.get("-eo") or last.get("-e"))
        )
        own = {"LSB_JOBID": str(self.last_number), "LSB_JOBINDEX": str(index or 0), "LSB_JOBNAME": name}
        own["LSB_MCPU_HOSTS"] = f"localhost {last.get('-n', 1)} "
        if self.site.forwards:
            own |= {"LSB_JOBID": "7777", "LSB_JOBINDEX": "0", "LSB_REMOTEJID": str(self.last_number)}
            own |= {"LSB_REMOTEINDEX": str(index)} if index else {}
        return Job(
            self.last_number,
            index,
            name,
            path,
            shell="/bin/bash" if script.startswith(b"#!/bin/bash") else "/bin/sh",
            variables=call.variables | own,
            directory=directory,
            stdout=stdout,
            stderr=stderr,
            held="-H" in last,
            attributes={"job_description": last.get("-Jd"), "command": os.fsdecode(script).strip().replace("\n", ";")},
            **limits,
        )

    def _code(self, job):
        status = job.process.returncode if job.started and job.ended else 0
        return 128 - status if status < 0 else status

    def _stat(self, job):
        if job.ended:
            return "EXIT" if job.stopped_for or self._code(job) else "DONE"
        return "RUN" if job.started else "PSUSP" if job.held else "PEND"

    def _peak(self, job):
        return f"{job.peak >> 20} Mbytes"

    def _fields(self, job):
        return job.attributes | {
            "jobid": job.number,
            "jobindex": str(job.index or 0),
            "job_name": job.name + (f"[{job.index}]" if job.index else ""),
            "stat": self._stat(job),
            "exit_code": self._code(job),
            "exit_reason": job.ended and _REASONS.get(job.stopped_for),
            "max_mem": job.peak and self._peak(job),
            "exec_host": job.started and NODE,
            "run_time": f"{job.runtime if job.started else 0} second(s)",
            "cpu_used": job.started and "0.1 second(s)",
            "pend_reason": self._stat(job) == "PEND" and "Job slot limit reached: 1 host;",
        }

    def _ending(self, job):
        if self._stat(job) == "EXIT":
            return [f"Exited with exit code {self._code(job)}" if self._code(job) else "Exited"]
        return ["Done successfully"] * bool(job.ended)

    def _story(self, job, ending):
        events = ["Submitted from host <head>", *[f"Dispatched to <{NODE}>"] * bool(job.started), *ending]
        if job.ended:
            reason = f"; {_REASONS[job.stopped_for]}" if job.stopped_for else ""
            events.append(f"Completed <{self._stat(job).lower()}>{reason}")
        element = f"{job.number}{f'[{job.index}]' if job.index else ''}"
        lines = [f"Job <{element}>, Job Name <{job.name}>, User <{USER}>, Command <{job.attributes['command']}>"]
        return "".join(map(_wrapped, lines + [f"{time.ctime(job.submitted)[:19]}: {event};" for event in events]))

    def _logged(self, call):
        _, ids = _options(call.arguments, {"-n"}, {"-l"})
        return [job for name in ids if self.site.logs_readable for job in self.select(name)]

    def _act(self, call, participle, action):
        self._connect(call)
        status, stdout, stderr = 0, "", ""
        for name in call.arguments:
            jobs = self.select(name)
            if live := [job for job in jobs if not job.ended]:
                for job in live:
                    action(job)
                stdout += f"Job <{name}> is being {participle}\n"
            else:
                status = 255
                stderr += f"Job <{name}>: {'Job has already finished' if jobs else 'No matching job found'}\n"
        return status, stdout, stderr

    def _connect(self, call):
        if self.site.down:
            raise Exit(255, "", "LSF is down. Please wait...\n")
