import subprocess
import sys
from pathlib import Path

from tests.manual import ROOT, examples
from tests.programs import on, records
from tests.workflow.support import invoke, workflow, write


@on("slurm")
def test_the_training_example(site):
    attempts, model = subprocess.check_output([sys.executable, ROOT / "examples/training.py"], text=True).splitlines()

    assert model == f"epoch 30: weight {3 * (1 - 0.9**30):.4f}"
    # A busy machine gets less done in each attempt.
    assert attempts.startswith("attempts: timeout timeout ") and attempts.endswith(" completed")
    assert {record.backend for record in records()} == {"slurm"}
    assert not Path("checkpoint.json").exists()


@on("slurm")
def test_the_statement(site):
    subprocess.run([sys.executable, "-c", *examples("docs/continuation.md", "python")], check=True)
    assert records()[-1].state == "completed"


def test_the_rule():
    write("data.tsv", "")
    workflow(*examples("docs/continuation.md", "toml"))
    assert '"continuations": 10' in invoke("dry-run", "main.oxoflow", "--json").output
