import subprocess
import sys
from pathlib import Path

from tests.manual import ROOT, examples, follow, left_to
from tests.programs import on, records
from tests.workflow.support import invoke, workflow, write

WAITS_FOR_ONE_WARNING = """
import os, signal, sys, time
if not os.path.exists("checkpoint"):
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit(open("checkpoint", "w").close()))
    time.sleep(300)
print("trained")
"""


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
    follow("docs/continuation.md", site)
    assert records()[-1].state == "completed"


def test_the_recipe():
    write("train.py", WAITS_FOR_ONE_WARNING)
    [command] = left_to(__file__, "docs/recipes.md")
    # The same request, with the warning due after two seconds.
    printed = subprocess.check_output(["bash", "-c", command.replace("before 5m", "before 23h59m58s")], text=True)

    assert printed == "trained\n" and [record.state for record in records()][-2:] == ["timeout", "completed"]


def test_the_rule():
    write("data.tsv", "")
    workflow(*examples("docs/continuation.md", "toml"))
    assert '"continuations": 10' in invoke("dry-run", "main.oxoflow", "--json").output
