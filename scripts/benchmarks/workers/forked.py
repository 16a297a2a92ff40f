"""Weighs `forked_driver` and all its processes while they wait. It stands outside, so that it adds nothing to them."""

import compileall
import contextlib
import json
import os
import statistics
import subprocess
import time
from pathlib import Path

import psutil

from scripts.benchmarks.workers import work
from scripts.rig.testbed import CHECKOUT, SYSTEM_PATH, python_module

_MB = 1e6
_SETTLE = 5
_SAMPLES = 5


def unpack(commit: str) -> str:
    folder = Path("release").resolve()
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "gridflow"], cwd=CHECKOUT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    # A worker that compiled its modules would hold more memory than one of an installed release.
    compileall.compile_dir(folder, quiet=1)
    return str(folder)


def uncounted(command: str) -> str:
    return subprocess.check_output(command.split(), env={**os.environ, "PATH": SYSTEM_PATH}, text=True)


def count_jobs(name: str) -> int:
    return uncounted("qstat -xml").count(f"<JB_name>{name}")


def weigh(driver: psutil.Process) -> dict[str, float]:
    sizes = []
    for process in (driver, *driver.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            sizes.append(process.memory_full_info())
    pss, rss = sum(size.pss for size in sizes), sum(size.rss for size in sizes)
    return {"processes": len(sizes), "pss": pss / _MB, "rss": rss / _MB}


def main(is_bare: bool = False, commit: str | None = None) -> None:
    name, size, variables = f"forked{os.getpid()}x", len(work.statements()), dict(os.environ)
    if not is_bare:
        # A new testbed has no accounting file until a job has ended, and workers then keep their DRMAA children.
        uncounted("qsub -sync y -cwd -b y -j y -o /dev/null true")
    if commit:
        variables["PYTHONPATH"] = f"{unpack(commit)}:{CHECKOUT}"
    command = python_module("benchmarks.workers.forked_driver", json.dumps({"is_bare": is_bare, "name": name}))
    driver = psutil.Popen(command, env=variables)
    while (len(os.listdir(work.OUTPUTS)) if is_bare else count_jobs(name)) < size:
        assert driver.poll() is None, "the driver has ended"
        time.sleep(0.5)
    time.sleep(_SETTLE)
    samples = []
    for _ in range(_SAMPLES):
        samples.append(weigh(driver))
        time.sleep(0.5)
    Path("go").touch()
    assert driver.wait() == 0, "the driver has failed"
    work.report(**{figure: statistics.median(sample[figure] for sample in samples) for figure in samples[0]})


main(**work.options())
