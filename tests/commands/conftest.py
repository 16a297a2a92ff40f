import subprocess
import sys

import pytest


@pytest.fixture
def cli():
    """Runs the real command, and checks its exit status and that it shows no traceback."""

    def run(*arguments, status=0, stdin=b""):
        done = subprocess.run([sys.executable, "-m", "gridflow", *arguments], input=stdin, capture_output=True)
        done.stdout, done.stderr = (text.decode(errors="surrogateescape") for text in (done.stdout, done.stderr))
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
