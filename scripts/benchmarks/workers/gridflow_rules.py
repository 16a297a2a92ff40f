"""What a rule file costs: to decide which instances have to run, on the disk, and in attempts."""

import json
import os
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from gridflow.model.settings import Settings
from gridflow.store.folder import StateFolder
from gridflow.store.records import read_records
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


def temporary() -> None:
    """The files are at their most just after one is written, so each job that writes one counts them all."""
    count = "find work -type f -printf '%s\\n' 2>/dev/null | awk '{sum += $1} END {print sum + 0}' >> sizes || :"
    keys = {"temporary": work.options()["temporary"]}
    first = {"name": "first", "output": ["work/{sample}.1"], "shell": f"head -c 250000 /dev/zero > {{output}}; {count}"}
    second = {"name": "second", "input": first["output"], "output": ["work/{sample}.2"]}
    third = {
        "name": "third",
        "input": second["output"],
        "output": ["out/{sample}"],
        "shell": "wc -c < {input} > {output}",
    }
    write_rules(_SAMPLES, first | keys, {**second, **keys, "shell": f"cp {{input}} {{output}}; {count}"}, third)
    began = time.perf_counter()
    subprocess.run([*_RUN, "-j", "8"], check=True)
    seconds = time.perf_counter() - began
    assert [path.read_text() for path in Path("out").iterdir()] == ["250000\n"] * len(_SAMPLES)
    work.report(on_disk=max(map(int, Path("sizes").read_text().split())) / _MB, trip=seconds)


def pilot() -> None:
    """A rule that does not declare its input is sized by its history alone."""
    sizes = dict.fromkeys(_SAMPLES, work.options()["mebibytes"]) | {"large": 10 * work.options()["mebibytes"]}
    for sample, mebibytes in sizes.items():
        with open(sample, "wb") as file:
            file.truncate(mebibytes * 2**20)
    hold = f'{sys.executable} -S -c \'import time; held = open("{{sample}}", "rb").read(); time.sleep(5)\''
    inputs = ["{sample}"] * work.options()["declared"]
    rule = {"name": "hold", "input": inputs, "output": ["out/{sample}"], "shell": f"{hold}; touch {{output}}"}
    for samples in (_SAMPLES, list(sizes)):
        write_rules(samples, {**rule, "memory": "auto"})
        began = time.perf_counter()
        subprocess.run([*_RUN, "--backend", "slurm"], check=True)
    records = [one for one in read_records(StateFolder(os.getcwd(), Settings())) if one.label.endswith("large")]
    work.report(
        attempts=len(records), asked=(records[-1].resources.memory or 0) * 2**20 / _MB, trip=time.perf_counter() - began
    )


def _bytes_read(counters: Path) -> int:
    return int(counters.read_text().split()[1])


{"again": again, "reads": reads, "looks": looks, "temporary": temporary, "pilot": pilot}[work.options()["job"]]()
