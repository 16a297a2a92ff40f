"""Files in a run's folder and in its copy."""

import os

from tests.testbed import until


def write(folder, path, text):
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    (folder / path).write_text(text)


def rewrite_unseen(file, text):
    """Give a file other bytes, and leave its size and time."""
    before = file.stat()
    assert len(text) == before.st_size

    def rewrite():
        file.write_text(text)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        # The kernel's clock moves in ticks.
        return file.stat().st_ctime_ns != before.st_ctime_ns

    until(rewrite)


def contents(folder):
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in files.items() if not name.startswith(".gridflow-launch/")}


def results(folder):
    return {name: text for name, text in contents(folder).items() if not name.startswith((".gridflow/", ".exit-code"))}
