"""The floor on a scheduler: one array job, and a look at the outputs every 10 ms. It checks no exit status."""

import os
import subprocess
import time

from scripts.benchmarks.workers import work

_SCRIPT = '#!/bin/bash\neval "$(sed -n "${SLURM_ARRAY_TASK_ID:-$SGE_TASK_ID}p" statements.txt)"\n'

size = len(work.statements())
commands = {
    "slurm": f"sbatch --array=1-{size} --output=logs/%a",
    "sge": f"qsub -t 1-{size} -cwd -S /bin/bash -j y -o logs",
}
os.mkdir("logs")
with work.timed():
    subprocess.run(commands[work.options()["scheduler"]].split(), input=_SCRIPT, text=True, check=True)
    for number in range(size):
        while not os.path.exists(f"{work.OUTPUTS}/{number}"):
            time.sleep(0.01)
