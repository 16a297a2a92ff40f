"""How long `gridflow serve --watch` takes to answer: while a rule file runs, and after a restart once it has ended."""

import itertools
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

from scripts.benchmarks.workers import work

_MB = 1e6
_GRIDFLOW = (sys.executable, "-m", "gridflow")
_JOBS = len(work.statements())
_LAST = _JOBS // 2 - 1
_PAGES = ["", "?state=completed", f"?offset={_JOBS // 2}", "?name=copy", f"?search=copies/{_LAST}", "?search=absent"]
_PAGES += [f"?tab={tab}" for tab in ("names", "drivers", "rules", "timeline", "report")]
_PAGES += [f"?tab=rules&search={_LAST}", "/job?job=line_all_0"]
_RULE_FILE = f"""
[workflow]
name = "benchmark"
[[sample_groups]]
name = "all"
samples = {[str(number) for number in range(_JOBS // 2)]}
[[rules]]
name = "line"
output = ["out/{{sample}}"]
shell = "echo {{sample}} > {{output}}"
[[rules]]
name = "copy"
input = ["out/{{sample}}"]
output = ["copies/{{sample}}"]
shell = "cp {{input}} {{output}}"
"""


@contextmanager
def serving() -> Iterator[tuple[httpx.Client, str, psutil.Process]]:
    with subprocess.Popen([*_GRIDFLOW, "serve", "--port=0", "--watch=."], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            address, _, token = server.stdout.readline().split()[-1].partition("?token=")
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=address, headers=headers, timeout=600, trust_env=False) as client:
                yield (
                    client,
                    f"/folders/{client.get('/api/folders').json()['items'][0]['id']}",
                    psutil.Process(server.pid),
                )
        finally:
            server.kill()


def fetch(client: httpx.Client, path: str) -> tuple[float, str]:
    began = time.perf_counter()
    text = client.get(path).raise_for_status().text
    return time.perf_counter() - began, text


def until_read(client: httpx.Client, path: str) -> float:
    began = time.perf_counter()
    while "is being read" in fetch(client, path)[1]:
        time.sleep(0.1)
    return time.perf_counter() - began


def main() -> None:
    Path("main.oxoflow").write_text(_RULE_FILE)
    busy = []
    with serving() as (client, folder, _), subprocess.Popen([*_GRIDFLOW, "run"]) as run:
        for page in itertools.cycle(_PAGES):
            busy.append(fetch(client, folder + page)[0])
            if run.poll() is not None:
                break
            # As often as an open page asks.
            time.sleep(2)
    assert run.returncode == 0
    with serving() as (client, folder, server):
        first = until_read(client, folder)
        others = max(until_read(client, folder + page) for page in _PAGES)
        answers = [fetch(client, folder + page) for page in _PAGES * 5]
        assert f"{_JOBS:,} completed" in answers[0][1] and f"copy_all_{_LAST}" in answers[4][1]
        search, found = fetch(client, f"/api{folder}/jobs?search=copies/{_LAST}")
        whole, listed = fetch(client, f"/api{folder}/jobs")
        assert f"copy_all_{_LAST}" in found and listed.count('"statement"') == _JOBS
        resident = server.memory_info().rss / _MB
    slowest = max(search, *(seconds for seconds, _ in answers))
    work.report(page=slowest, busy_page=max(busy), first_read=first, first_view=others, whole_list=whole, rss=resident)


main()
