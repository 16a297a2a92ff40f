"""What it costs to decide which instances of a rule file have to run."""

import json
import os
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from scripts.benchmarks.workers import work

_MB = 1e6
_RUN = (sys.executable, "-m", "gridflow", "run")
_SAMPLES = [str(number) for number in range(len(work.statements()))]


def write_rules(samples: list[str], *rules: dict[str, Any]) -> None:
    lines = ["[workflow]", 'name = "benchmark"', "[[sample_groups]]", 'name = "all"', f"samples = {samples}"]
    for rule in rules:
        lines += ["[[rules]]", *(f"{key} = {json.dumps(value)}" for key, value in rule.items())]
    Path("main.oxoflow").write_text("\n".join(lines))


def write_two_rules(samples: list[str], *shared: str) -> None:
    first = {"name": "line", "output": ["out/{sample}"], "shell": "echo {sample} > {output}"}
    second = {"name": "copy", "input": ["out/{sample}", *shared], "output": ["copies/{sample}"]}
    write_rules(samples, first, {**second, "shell": "ls {input} > {output}" if shared else "cp {input} {output}"})


def run_here() -> None:
    """In this process, where its reads and its looks can be counted."""
    sys.argv = ["gridflow", "run"]
    try:
        runpy.run_module("gridflow", run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise


def again() -> None:
    write_two_rules(_SAMPLES[::2])
    subprocess.run(_RUN, check=True)
    seconds, peaks = [], []
    for _ in range(5):
        began = time.perf_counter()
        done = subprocess.run(["/usr/bin/time", "--format=%M", *_RUN], check=True, capture_output=True, text=True)
        seconds.append(time.perf_counter() - began)
        peaks.append(int(done.stderr.split()[-1]) * 1024 / _MB)
        assert "nothing to do" in done.stdout, done.stdout
    work.report(seconds=statistics.median(seconds), memory=max(peaks))


def reads() -> None:
    os.mkdir("raw")
    for sample in _SAMPLES:
        with open(f"raw/{sample}", "wb") as file:
            file.truncate(work.options()["mebibytes"] * 2**20)
    shell = "grep rchar /proc/$DRIVER/io > {output}"
    write_rules(_SAMPLES, {"name": "read", "input": ["raw/{sample}"], "output": ["out/{sample}"], "shell": shell})
    subprocess.run(["bash", "-c", 'DRIVER=$$ exec "$@"', "bash", *_RUN], check=True)
    before = _bytes_read(Path("/proc/self/io"))
    run_here()
    second = _bytes_read(Path("/proc/self/io")) - before
    work.report(read_first=min(map(_bytes_read, Path("out").iterdir())) / _MB, read_again=second / _MB)


def looks() -> None:
    os.mkdir("raw")
    for sample in _SAMPLES:
        Path("raw", sample).touch()
    write_two_rules(_SAMPLES, "raw", "raw/*")
    seen: list[str] = []

    def counted(function: Any) -> Any:
        def look(path: Any = ".", **options: Any) -> Any:
            seen.append(str(path))
            return function(path, **options)

        return look

    for name in ("stat", "lstat", "scandir", "listdir"):
        setattr(os, name, counted(getattr(os, name)))
    run_here()
    assert len(os.listdir("copies")) == len(_SAMPLES)
    work.report(looks=sum("raw" in Path(path).parts[-2:] for path in seen))


def _bytes_read(counters: Path) -> int:
    return int(counters.read_text().split()[1])


{"again": again, "reads": reads, "looks": looks}[work.options()["job"]]()
