"""Rule files written into the test's folder, and the command run on them."""

import json
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from gridflow.cli import main
from gridflow.store.files import replace_file
from tests.programs import AWAIT_GATE

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "gridflow"]
# A command that named the file `go` would not be adopted once that had appeared.
WAIT = f"{AWAIT_GATE} until-go"
SAMPLES = '[[sample_groups]]\nname = "batch"\nsamples = ["S1", "S2"]\n'


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def rule(name, shell=None, **keys):
    keys = {"name": name, **({"shell": shell} if shell else {}), **keys}
    return "[[rules]]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())


def counted(name, shell, **keys):
    """A rule that notes in the file `ran` each time that it starts."""
    return rule(name, f"echo {keys.pop('mark', name)} >> ran; {shell}", **keys)


def ran():
    """What has started since the last call."""
    names = Path("ran").read_text().split() if Path("ran").exists() else []
    Path("ran").unlink(missing_ok=True)
    return names


def samples(*names):
    return f'[[sample_groups]]\nname = "g"\nsamples = {toml(list(names))}\n'


def workflow(*parts, header="", path="main.oxoflow"):
    write(path, "\n".join([f'[workflow]\nname = "test"\n{header}', *parts]))


def invoke(*arguments, status=0):
    """In this process, which is quick; for the commands that start no jobs."""
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def gridflow(*arguments, status=0):
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def planned(*arguments):
    return {one["name"]: one for one in json.loads(invoke("dry-run", "--json", *arguments).stdout)["instances"]}


def commands(*arguments):
    return {name: instance["command"] for name, instance in planned(*arguments).items()}


def problems(*arguments, level="error"):
    result = CliRunner().invoke(main, ["validate", "--json", *arguments], catch_exceptions=False)
    report = json.loads(result.stdout)
    assert result.exit_code == (0 if report["valid"] else 2)
    return [problem for problem in report["problems"] if problem["level"] == level]


def only_error(*arguments):
    (problem,) = problems(*arguments)
    return problem["message"]


def status(*arguments):
    return json.loads(invoke("status", "--json", *arguments).stdout)


def states():
    has_begun = Path(".gridflow/checkpoint.jsonl").exists()
    return {one["name"]: one["state"] for one in status()["instances"]} if has_begun else {}


def profile(site, extra=""):
    write("profiles/here.toml", f'[cluster]\nbackend = "{site.scheduler}"\n{extra}')
    return ("--profile", "here")


def as_if_on_another_host():
    """Makes the records of the runs so far name a host where no process id helps."""
    for path in (*Path(".gridflow").glob("drivers/*/driver.json"), *Path(".gridflow").glob("run.owner")):
        claim, line_end, identity = path.read_text().rpartition("\n")
        replace_file(path, claim + line_end + json.dumps({**json.loads(identity), "boot": "x", "host": "login2"}))


def words(path):
    return Path(path).read_text().split()
