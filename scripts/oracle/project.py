"""The user's folder: a program, its inputs and its variables, and the edits that are made to them."""

from __future__ import annotations

import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

from scripts.oracle.forms import FORMS
from scripts.oracle.history import Edit, Program, Stage, Step

INSIDE = Path(__file__).with_name("inside")
_COMMON = {"mkdir": "mkdir -p plots", "common": "echo ours | work common"}
_RECORDS = (".gridflow", ".oxo-flow", ".ruffus_history")
_DAY = 86400 * 10**9
# A leg is warned after a second, and the limit itself is never reached.
_TIME, _WARN_BEFORE = "30m", "29m59s"


def target(name: str) -> str:
    return f"out/{name}/data.txt"


def _folder(step: Step) -> str:
    return f"out/{step.after}" if step.after else f"in/{step.name}"


def _source(step: Step) -> str:
    """The input, by the path that a user would declare."""
    if "<link>" in FORMS[step.form].text and not step.after:
        return f"links/{step.name}" + "/data.txt" * (step.form == "folder link")
    return f"{_folder(step)}/{_file_name(step)}"


def _file_name(step: Step) -> str:
    return "my data.txt" if "spaces" in step.form else "data.txt"


def _variable(step: Step) -> str:
    return f"DATA_{step.name.upper()}"


def statement(step: Step, argument: str = "") -> str:
    text, folder = FORMS[step.form].text, _folder(step)
    words = {"file": f"{folder}/data.txt", "dir": folder, "link": f"links/{step.name}", "var": _variable(step)}
    for key, word in (words | {"step": f"of-{step.after}"}).items():
        text = text.replace(f"<{key}>", word)
    name = "$SAMPLE" if step.form == "sample" else step.name
    path = "../../" * (step.form == "cd") + target(name)
    ending = {"redirect": f" > {path}", "tee": f" | tee {path}", "stdout": ""}[step.output]
    if step.tasks > 1:
        return f"$GRIDFLOW_LAUNCH task {folder}/data.txt {name}{argument} | sort{ending}"
    return f"{text} | work {name}{argument}{ending}"


class Project:
    def __init__(self, root: Path, program: Program) -> None:
        self.program = program
        self.folder, self.control = root / "project", root / "control"
        self.variables = {"FLAVOUR": "flavour0"}
        if program.pack_threads:
            self.variables["GRIDFLOW_CLUSTER_PACK_THREADS"] = str(program.pack_threads)
        if not program.lingers:
            self.variables["GRIDFLOW_CLUSTER_PACK_LINGER"] = "0"
        self.edits: list[Edit] = []
        self._has_lost_input = False
        self._config = dict.fromkeys(program.steps, 0)
        for name in ("busy", "gates", "done", "fails", "fails-once", "legs"):
            (self.control / name).mkdir(parents=True)
        (root / "bin").mkdir()
        for name in ("work", "show", "upstream", "task", "twice"):
            (root / "bin" / name).symlink_to(INSIDE / name)
        (self.folder / "links").mkdir(parents=True)
        self._write(self.folder / "in/empty", "")
        for step in program.steps.values():
            self._lay_out(step)
        (self.control / "plan.json").write_text(json.dumps(self._plan()))
        for name in ("neighbour.py", "visitor.py"):
            shutil.copy(INSIDE / "neighbour.py", self.folder / name)
        if program.kind == "rules":
            (self.folder / "main.oxoflow").write_text(self._rule_file())
        else:
            shutil.copy(INSIDE / ("script.py" if program.kind == "script" else "pipeline.py"), self.folder / "main.py")
        for name in ("recipes.py", "chain.py") if program.kind == "script" else ():
            shutil.copy(INSIDE / name, self.folder / name)

    @property
    def arguments(self) -> list[str]:
        """For Python, to run the program."""
        if self.program.kind != "rules":
            return ["main.py"]
        return ["-m", "gridflow", "run", "--backend=auto", *(f"{name}={value}" for name, value in self._config.items())]

    def edit(self, edit: Edit) -> None:
        self.edits.append(edit)
        step, version = self.program.steps[edit.step], len(self.edits)
        if edit.change == "variable":
            self.variables["FLAVOUR"] = f"flavour{version}"
        elif edit.change == "config":
            self._config[step.name] = version
        elif edit.change == "source":
            path = self.folder / ("main.py" if self.program.functions_in == "main" else "recipes.py")
            # The size changes, or Python itself would take its bytecode of the same second for current.
            path.write_text(path.read_text().replace('RECIPE = "', f'RECIPE = "{version}.'))
        else:
            self._edit_input(step, edit, version)
        # A script that skips what it has done relies on its user to say what is out of date.
        for name in self.program.reach(edit):
            (self.control / "done" / name).unlink(missing_ok=True)

    def lift_time_limit(self) -> None:
        """Each step then finishes on its first leg."""
        for path in (self.control / "legs").iterdir():
            path.unlink()

    def contents(self) -> dict[str, str]:
        # A rule's unfinished output is set aside if it may hold a checkpoint, or all that is left of an input.
        may_be_kept = self.program.continuations or self._has_lost_input
        names = (name for name in self.stamps() if not (may_be_kept and ".oxo-kept" in name))
        return {name: (self.folder / name).read_text(errors="replace") for name in names}

    def stamps(self) -> dict[str, tuple[int, int, int]]:
        stamps = {}
        for folder, folders, names in os.walk(self.folder):
            folders[:] = [name for name in folders if name not in _RECORDS]
            for path in (Path(folder, name) for name in names if not name.startswith(_RECORDS)):
                if path.is_file():
                    found = path.stat()
                    stamps[str(path.relative_to(self.folder))] = (found.st_ino, found.st_size, found.st_mtime_ns)
        return stamps

    def _edit_input(self, step: Step, edit: Edit, version: int) -> None:
        path = self.folder / _source(step)
        if step.form != "value" and _variable(step) in self.variables:
            path = self.folder / self.variables[_variable(step)] / "data.txt"
        old = path.stat()
        same_size = f"{step.name} version {version:03}".ljust(old.st_size - 1, "+") + "\n"
        elsewhere = f"in/{step.name}.{version}"
        match edit.change:
            case "content":
                path.write_text(same_size[:-1] + "+\n")
            case "same size" | "argument":
                path.write_text(same_size)
            case "time put back":
                self._write(path, same_size, old.st_mtime_ns)
            case "older file":
                self._write(self.folder / "draft", same_size, old.st_mtime_ns - _DAY).replace(path)
            case "add file":
                path = self._write(path.with_name(f"more{version}.txt"), same_size, old.st_mtime_ns)
            case "remove file":
                self._has_lost_input = True
                path.with_name("extra.txt").unlink(missing_ok=True)
            case "retarget":
                self._write(self.folder / elsewhere / "data.txt", same_size, old.st_mtime_ns)
                self._link(step, elsewhere)
            case "repoint":
                self._write(self.folder / elsewhere / "data.txt", same_size, old.st_mtime_ns)
                self.variables[_variable(step)] = elsewhere
        if self.program.kind == "ruffus":
            # Ruffus sees only an input that is newer than the output, and an orphan may yet write to the output.
            os.utime(path, ns=(time.time_ns() + _DAY,) * 2)

    def _lay_out(self, step: Step) -> None:
        form, yesterday = FORMS[step.form], time.time_ns() - _DAY
        (self.folder / target(step.name)).parent.mkdir(parents=True)
        if not step.after:
            own = self.folder / _folder(step)
            self._write(own / _file_name(step), f"{step.name} version 000\n", yesterday)
            if form.reads_folder:
                self._write(own / "extra.txt", "extra\n", yesterday)
        if "<link>" in form.text:
            self._link(step, _folder(step))
        if "<var>" in form.text:
            self.variables[_variable(step)] = _folder(step)
        if step.fails != "never":
            (self.control / {"once": "fails-once", "always": "fails"}[step.fails] / step.name).touch()
        for leg in range(1, step.legs):
            (self.control / "legs" / f"{step.name}.{leg}").write_text(f"{step.status_when_warned}\n")

    def _link(self, step: Step, folder: str) -> None:
        (draft := self.folder / "draft").symlink_to(f"../{folder}" + "/data.txt" * (step.form == "link"))
        draft.replace(self.folder / "links" / step.name)

    @staticmethod
    def _write(path: Path, text: str, mtime: int | None = None) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if mtime:
            os.utime(path, ns=(mtime, mtime))
        return path

    def _plan(self) -> dict[str, Any]:
        program = self.program
        pool = {"job_pack": program.pack, "job_retries": program.retries}
        if program.continuations:
            pool |= {"job_time": _TIME, "job_warn_before": _WARN_BEFORE, "job_continuations": program.continuations}
        pool = {key: value for key, value in pool.items() if value}
        # The other styles have no job to ask for the outcome of a failure.
        failing = (step for s in program.stages if s.style not in ("burst", "calls") for step in s.steps)
        options = pool | ({"ignore_errors": True} if any(step.fails == "always" for step in failing) else {})
        workers = {} if program.ruffus_workers == "none" else {program.ruffus_workers: 2}
        return {
            "common": _COMMON,
            "prelude": _COMMON if program.has_prelude else {},
            "resumes": program.resumes,
            "options": options,
            "pool": pool,
            "functions_in": program.functions_in,
            "ruffus": {"checksum_level": int(not program.ruffus_trusts_times), **workers},
            "stages": [
                {"style": stage.style, "steps": [_describe(step, stage, program, options) for step in stage.steps]}
                for stage in program.stages
            ],
        }

    def _rule_file(self) -> str:
        lines = ["[workflow]", 'name = "oracle"', "[config]", *(f"{name} = 0" for name in self._config)]
        for step in self.program.steps.values():
            source = _folder(step) if step.form in ("folder", "find") else _watched(step)
            shell = statement(step, f" {{config.{step.name}}}")
            rule = {
                "name": step.name,
                "input": [source],
                "output": [target(step.name)],
                "shell": shell.replace("%(infile)s", "{input}").replace("$GRIDFLOW_LAUNCH", "{launch}"),
                "retries": self.program.retries,
            }
            lines += ["[[rules]]", *(f"{key} = {json.dumps(value)}" for key, value in rule.items())]
            resources = {"pack": self.program.pack, "tasks": step.tasks > 1 and step.tasks}
            resources["threads"] = step.threads > 1 and step.threads
            if legs := self.program.continuations:
                resources |= {"time_limit": _TIME, "warn_before": _WARN_BEFORE, "continuations": legs}
            lines += [f"resources.{key} = {json.dumps(value)}" for key, value in resources.items() if value]
        return "\n".join([*lines, ""])


def _watched(step: Step) -> str:
    return f"{_folder(step)}/*.txt" if FORMS[step.form].reads_folder else _source(step)


def _describe(step: Step, stage: Stage, program: Program, options: dict[str, Any]) -> dict[str, Any]:
    infile = _folder(step) if FORMS[step.form].reads_folder else _source(step)
    sizes = {"job_tasks": step.tasks, "job_threads": step.threads}
    return {
        "name": step.name,
        "after": step.after,
        "follows": step.follows,
        "is_function": step.name in program.functions,
        "is_backwards": stage.is_backwards,
        "ends_badly": step.fails == "always" or program.is_doomed(step.name),
        "passing": step.passing,
        "statement": statement(step),
        "options": options | {key: count for key, count in sizes.items() if count > 1},
        "variables": {"SAMPLE": step.name} if step.form == "sample" else {},
        "files": ({"infile": infile} if step.has_infile else {})
        | ({"outfile": target(step.name)} if step.has_outfile else {}),
        "source": _source(step),
        "watched": _watched(step),
        "target": target(step.name),
    }
