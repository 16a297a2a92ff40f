"""Runs one statement in a hand-written job, and through gridflow as a single job, an array and a pack."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from tests.testbed import until

FORMS = ("hand", "single", "array", "packed")
_THROUGH_GRIDFLOW = """
import concurrent.futures, json, sys, gridflow
statements, options = json.loads(sys.argv[1])
def run(form):
    listed = ["true"] * (form != "single") + [statements[form]]
    pack = 2 if form == "packed" else None
    return gridflow.run(listed, verbatim=True, ignore_errors=True, job_name=form, job_pack=pack, **options)[-1].state
print(json.dumps(list(concurrent.futures.ThreadPoolExecutor().map(run, ["single", "array", "packed"]))))
"""


class Twins:
    """Each form has a folder of its name. Its statement goes there first, and writes its job's id into `id`."""

    def __init__(self, site, statement, variables=None, by_hand=None, **options):
        """`by_hand` is the whole request of the hand-written job. By default it is `job_options`."""
        self.site, environment = site, os.environ | (variables or {})
        # Slurm refuses a signal to a whole array while another of its elements starts or ends.
        element = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
        job = {"slurm": element, "sge": "$JOB_ID"}[site.scheduler]
        statements = {form: f'builtin cd {form}; builtin printf %s "{job}" >|id; {statement}' for form in FORMS}
        for form in FORMS:
            os.mkdir(form)
        strict = shlex.quote(f"set -eu -o pipefail; {statements['hand']}")
        Path("hand.sh").write_text(f"#!/bin/bash\nexec /bin/bash --norc -c {strict}\n")
        submit = {"slurm": "sbatch -W -o hand.log", "sge": "qsub -sync y -V -cwd -S /bin/bash -j y -o hand.log"}
        argv = [*submit[site.scheduler].split(), *(by_hand or options.get("job_options", "")).split(), "hand.sh"]
        # Beside -V, Grid Engine does not let -v win.
        named = argv[argv.index("-v") + 1].partition("=")[0] if "-v" in argv else None
        self._hand = subprocess.Popen(
            argv, env={n: v for n, v in environment.items() if n != named}, stdout=subprocess.DEVNULL
        )
        argv = [sys.executable, "-c", _THROUGH_GRIDFLOW, json.dumps([statements, options])]
        self._driver = subprocess.Popen(argv, env=environment, stdout=subprocess.PIPE, text=True)

    def await_file(self, name):
        """Returns the ids of the jobs."""
        until(lambda: self._driver.poll() or all(Path(form, name).exists() for form in FORMS))
        return [Path(form, "id").read_text() for form in FORMS]

    def finish(self):
        """Returns the states of gridflow's three."""
        states = json.loads(self._driver.communicate(timeout=240)[0])
        if self.site.scheduler == "sge":
            self._hand.wait(120)
        else:
            # sbatch itself looks ever less often.
            job = until(lambda: Path("hand/id").exists() and Path("hand/id").read_text())
            until(lambda: not subprocess.run(["squeue", "-h", "-j", job], capture_output=True).stdout)
            self._hand.kill()
            self._hand.wait()
        return set(states)

    def seen(self, name, read=bytes.decode):
        """What each form wrote, by form."""
        return {form: read(path.read_bytes()) if (path := Path(form, name)).exists() else None for form in FORMS}
