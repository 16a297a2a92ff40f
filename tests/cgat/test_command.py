"""`gridflow cgat FILE` beside `python FILE`."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

FACTS = """
import atexit, json, logging, os, pickle, signal, sys
def task(): pass
atexit.register(lambda: print(json.dumps(pickle.loads(pickle.dumps(task)) is task)))
names = {name: repr(value) for name, value in globals().items() if name.startswith("__") and name != "__loader__"}
handlers = [repr(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM)]
loaded = sorted({"cgatcore", "click"} & sys.modules.keys())
print(json.dumps([sorted(globals()), names, sys.argv, sys.path, logging.root.handlers, handlers, loaded]))
print(json.dumps([dict(os.environ), sys.stdin.read()]))
"""


def both(*arguments):
    commands = ([sys.executable], [sys.executable, "-m", "gridflow", "cgat"])
    return [subprocess.run([*one, *arguments], input="typed", capture_output=True, text=True) for one in commands]


def test_the_file_sees_what_python_would_show_it(write):
    write("code/real.py", FACTS)
    Path("link.py").symlink_to("code/real.py")
    arguments = ["link.py", "--help", "--", "-p", "a b", ""]
    python, ours = both(*arguments)

    assert (ours.stdout, ours.stderr) == (python.stdout, "")
    assert json.loads(ours.stdout.splitlines()[0])[2] == arguments


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("raise SystemExit(7)", 7),
        ("import gridflow; raise gridflow.ConfigError('bad')", 1),
        ("def (", 1),
        ("raise KeyboardInterrupt", -signal.SIGINT),
    ],
)
def test_it_ends_as_under_python(write, code, status):
    write("pipeline.py", code)
    python, ours = both("pipeline.py")

    assert ours.returncode == python.returncode == status
    assert ours.stderr.splitlines()[-1:] == python.stderr.splitlines()[-1:]


def test_help_after_the_name_is_the_pipelines(write):
    write("pipeline.py", "import sys\nfrom cgatcore import pipeline as P\nsys.exit(P.main(sys.argv))")
    python, ours = both("pipeline.py", "--help")

    assert "--multiprocess" in ours.stdout and (ours.stdout, ours.returncode) == (python.stdout, python.returncode)


def test_a_missing_file(cli):
    assert "'absent.py' does not exist" in cli("cgat", "absent.py", "make", "full", status=2).stderr


@pytest.mark.parametrize(
    ("code", "status"),
    [("import gridflow; gridflow.patch_cgatcore()", 1), ("from gridflow.cli import main; main(['cgat', 'p.py'])", 2)],
)
def test_a_missing_cgat_core(write, code, status):
    write("p.py", "")
    hide = """
import importlib.machinery as m, sys
find = m.PathFinder.find_spec
m.PathFinder.find_spec = lambda name, *rest: None if name == "cgatcore" else find(name, *rest)
"""
    done = subprocess.run([sys.executable, "-c", hide + code], capture_output=True, text=True)

    assert done.returncode == status and f"cgat-core is not installed for {sys.executable}" in done.stderr
