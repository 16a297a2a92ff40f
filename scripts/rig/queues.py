"""The jobs of one folder at a testbed's scheduler, read without gridflow, which is what is being judged."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import click

from scripts.rig.testbed import Testbed, wait_for


@dataclass(frozen=True)
class Element:
    job: str
    index: str
    """Empty for a job that is no array."""
    is_running: bool = False


class Queue(ABC):
    separator: str
    cancel_command: str

    def __init__(self, testbed: Testbed, folder: Path) -> None:
        self.testbed = testbed
        self.folder = folder

    @abstractmethod
    def elements(self) -> list[Element]:
        """The waiting and running elements of the jobs that were submitted from the folder."""

    @abstractmethod
    def requeue(self, element: Element) -> bool:
        """True if the scheduler agreed."""

    @abstractmethod
    def hasten(self) -> None:
        """Let jobs start again without the usual pause after a requeue, or a wait for an administrator."""

    def name(self, element: Element) -> str:
        return f"{element.job}{self.separator}{element.index}" if element.index else element.job

    def cancel(self, *names: str) -> bool:
        return self.testbed.command(self.cancel_command, *names).returncode == 0

    def clear(self) -> None:
        if jobs := {element.job for element in self.elements()}:
            self.cancel(*jobs)
            wait_for(lambda: not self.elements(), 120, step=0.5)

    def _ask(self, *argv: str) -> str:
        reply = self.testbed.command(*argv)
        if reply.returncode:
            raise click.ClickException(f"{argv[0]} failed on the testbed: {reply.stderr.strip()}")
        return reply.stdout


class SlurmQueue(Queue):
    separator = "_"
    cancel_command = "scancel"

    def elements(self) -> list[Element]:
        return [element for element, _ in self._with_reasons()]

    def requeue(self, element: Element) -> bool:
        return self.testbed.command("scontrol", "requeue", self.name(element)).returncode == 0

    def hasten(self) -> None:
        for element, reason in self._with_reasons():
            if reason == "BeginTime":
                self.testbed.command("scontrol", "update", f"JobId={self.name(element)}", "StartTime=now")
        # Now and then a job that is cancelled while it starts hangs in slurmstepd, and Slurm drains the node.
        for node in set(self._ask("sinfo", "-h", "-N", "-t", "drain", "-o", "%N").split()):
            self.testbed.command("scontrol", "update", f"NodeName={node}", "State=RESUME")

    def _with_reasons(self) -> list[tuple[Element, str]]:
        listing = self._ask("squeue", "-h", "-r", "-o", "%i|%T|%r|%Z")
        # The name of another job's folder may go on over several lines.
        rows = re.findall(r"^(\d.*?)\|(\w+)\|(.*?)\|(.*)$", listing, re.MULTILINE)
        return [
            (Element(*name.partition("_")[::2], is_running=state == "RUNNING"), reason)
            for name, state, reason, folder in rows
            if Path(folder).is_relative_to(self.folder)
        ]


class GridEngineQueue(Queue):
    separator = "."
    cancel_command = "qdel"

    def elements(self) -> list[Element]:
        listed = [
            Element(row.findtext("JB_job_number", ""), row.findtext("tasks", ""), row.findtext("state") in ("r", "Rr"))
            for row in ElementTree.fromstring(self._ask("qstat", "-xml", "-g", "d")).iter("job_list")
        ]
        # This form exits 1 when there are no jobs.
        details = self.testbed.command("qstat", "-j", "*").stdout
        origins = re.findall(r"^job_number: +(\d+)$.*?^sge_o_workdir: +([^\n]*)", details, re.MULTILINE | re.DOTALL)
        ours = {job for job, folder in origins if Path(folder).is_relative_to(self.folder)}
        return [element for element in listed if element.job in ours]

    def requeue(self, element: Element) -> bool:
        # qmod exits 0 when it refuses, too.
        return "rescheduling of" in self.testbed.command("qmod", "-f", "-rj", self.name(element)).stdout

    def hasten(self) -> None:
        """Grid Engine needs neither."""


def queue_of(scheduler: str, testbed: Testbed, folder: Path) -> Queue:
    return SlurmQueue(testbed, folder) if scheduler == "slurm" else GridEngineQueue(testbed, folder)
