import subprocess
import sys
from pathlib import Path

from tests.detached.helpers import listed
from tests.programs import on

EXAMPLE = Path(__file__).parents[2] / "examples/chain.py"


@on("slurm")
def test_another_process_collects_the_chain(site):
    key = subprocess.check_output([sys.executable, EXAMPLE], text=True).strip()
    printed = subprocess.check_output([sys.executable, EXAMPLE, key], text=True)
    assert printed == f"{sum('7' in str(n) for n in range(1, 100001))} numbers hold a 7\n"
    assert [(job["name"], job["executor"]) for job in listed()] == [
        (name, "SlurmExecutor") for name in ("simulate", "filter", "count")
    ]
