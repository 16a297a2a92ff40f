"""Each of cgat-core's ways to start a job."""

import json
import re
import sqlite3
import subprocess
from pathlib import Path

import pytest

from tests.programs import on, records

HELPERS = """
import os, sys
from cgatcore import pipeline as P
from ruffus import follows, originate
{move}
PARAMS = P.get_parameters(["pipeline.yml"])
ASKED = dict(job_memory="700M", job_threads=2, job_queue="short", job_options="--comment=own")

def note(infile, outfile):
    open(outfile, "w").write(os.environ.get("SLURM_JOB_ID", "here"))

@P.cluster_runnable
def heavy(outfile):
    note(None, outfile)

@originate("pickled")
def pickled(outfile):
    heavy(outfile, submit=True, **ASKED)

@originate("submitted")
def submitted(outfile):
    P.submit(os.path.abspath("pipeline"), "note", infiles="t.tsv", outfiles=outfile)

@originate("t.load")
def load(outfile):
    P.load("t.tsv", outfile, to_cluster=True, job_memory="500M")

@follows(pickled, submitted, load)
def full(): pass

if __name__ == "__main__":
    sys.exit(P.main(sys.argv))
"""


def as_slurm_has_it(job):
    shown = subprocess.check_output(["scontrol", "-o", "show", "job", job], text=True)
    fields = dict(word.partition("=")[::2] for word in shown.split())
    return [fields["Partition"], fields["CPUs/Task"], fields["MinMemoryNode"], fields.get("Comment") == "own"]


@on("slurm")
@pytest.mark.parametrize("move", ["", "import gridflow; P.run = gridflow.run"], ids=["command", "swap"])
def test_the_helpers_requests_reach_the_scheduler(site, pipeline, move):
    Path("pipeline.yml").write_text("cluster: {memory_default: 300M, options: --partition=short}")
    Path("t.tsv").write_text("gene\tn\nxist\t3\n")
    pipeline.write(HELPERS.format(move=move))
    pipeline.run("make", "full", "-p", "3", plain=bool(move))

    assert as_slurm_has_it(Path("pickled").read_text()) == ["short", "2", "1400M", True]
    assert as_slurm_has_it(Path("submitted").read_text()) == ["short", "1", "300M", False]
    (loader,) = (record for record in records() if record.label == "t.load")
    assert as_slurm_has_it(loader.job_id) == ["short", "1", "500M", False]
    assert sqlite3.connect("csvdb").execute("select gene, n from t").fetchall() == [("xist", 3)]
    assert not list(Path().glob("ctmp*"))


def test_every_name_for_run_and_every_executor(pipeline):
    pipeline.write("""
        from cgatcore import pipeline as P
        from cgatcore.pipeline import run as early
        import gridflow
        PARAMS = P.get_parameters()
        gridflow.patch_cgatcore()
        gridflow.patch_cgatcore()
        from cgatcore.pipeline.execution import run as late
        from cgatcore.pipeline import executors

        def step(word):
            job_threads = 2
            for run in (early, late, P.run):
                run("echo %(word)s")
        step("local")
        PARAMS["cluster"]["options"] = "-x"
        for executor in (P.get_executor(PARAMS), P.GridExecutor(), P.LocalExecutor(), executors.LocalExecutor()):
            with executor:
                assert executor.run(["echo 100%"])[0]["exit_status"] == 0
    """)
    pipeline.run(plain=True)

    seen = sorted((record.statement, record.resources.threads, *record.resources.extra) for record in records())
    assert seen == [("echo 100%", 1, "-x")] * 4 + [("echo local", 2)] * 3


def test_the_swap_leaves_cgat_cores_own_run_alone_and_can_be_undone(pipeline):
    pipeline.write(
        """
        from cgatcore import pipeline as P
        import gridflow
        P.get_parameters()
        own, before = P.run, (P.submit.__code__, P.database.run)
        assert gridflow.run("echo beside") and (P.submit.__code__, P.database.run) == before
        P.run = gridflow.run
        assert isinstance(P.run("echo swapped")[0], gridflow.Result)
        own("echo own", to_cluster=False)
        P.run = own
        assert (P.submit.__code__, P.database.run) == before
    """.replace("P.database.run", "P.load.__globals__['run']")
    )
    pipeline.run(plain=True)

    assert sorted(record.statement for record in records()) == ["echo beside", "echo swapped"]


def test_workers_of_every_kind_are_patched(pipeline):
    pipeline.write("""
        import multiprocessing, os, sys
        from cgatcore.pipeline import run

        def work(method):
            assert sys.modules["gridflow.process"].main_file == os.path.realpath("pipeline.py")
            return run("echo %(method)s")[0]

        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.apply(work, [method]).statement == f"echo {method}"
    """)
    pipeline.run()

    assert sorted(record.statement for record in records()) == ["echo fork", "echo forkserver", "echo spawn"]


def test_results_and_their_log_lines_have_cgat_cores_fields_and_units(pipeline):
    pipeline.write("""
        import json, sys
        from cgatcore import pipeline as P
        P.initialize(sys.argv)

        def step():
            (data,) = P.run("python -c 'b\\"x\\" * 10**8'", job_threads=2, to_cluster=False)
            json.dump([data._asdict(), list(P.DATA2TYPE)], open("data.json", "w"))
        step()
    """)
    figures = []
    for plain in (True, False):
        pipeline.run("make", plain=plain)
        figures.append(json.loads(Path("data.json").read_text()))
    (theirs, names), (ours, _) = figures

    assert sorted(ours) == sorted(names)
    assert all(ours[name] == theirs[name] for name in ("task", "engine", "statement", "slots", "exit_status"))
    assert ours["max_rss"] == pytest.approx(theirs["max_rss"], rel=0.2)
    assert ours["user_t"] + ours["sys_t"] == ours["cpu_t"] > 0 and ours["start_time"] < ours["end_time"]
    assert json.dumps(ours) in Path("pipeline.log").read_text()


@pytest.mark.parametrize(
    ("site", "flags", "is_wide"),
    [("slurm", [], True), ("slurm", ["--local"], False), ("local", [], False)],
    indirect=["site"],
)
def test_on_a_cluster_it_has_forty_workers_with_no_drmaa(site, pipeline, flags, is_wide):
    pipeline.write("""
        import os, sys, ruffus
        from cgatcore import pipeline as P
        os.cpu_count = lambda: 6
        ruffus.pipeline_run = lambda *_, multiprocess, **__: print("workers:", multiprocess)
        sys.exit(P.main(sys.argv))
    """)

    assert f"workers: {40 if is_wide else 3}\n" in pipeline.run("make", "full", *flags)


def test_cgat_core_opens_no_session(pipeline, write):
    write("drmaa.py", "class Session:\n    def __init__(self): raise SystemExit('a session was opened')")
    pipeline.write("""
        import sys, ruffus
        from cgatcore import pipeline as P

        @ruffus.originate("out")
        def full(outfile):
            P.run("touch %(outfile)s")
        sys.exit(P.main(sys.argv))
    """)

    assert "a session was opened" in pipeline.run("make", "full", "-p1", plain=True, status=1)
    pipeline.run("make", "full", "-p1")
    assert Path("out").exists()


@pytest.mark.parametrize("move", ["", "import gridflow; P.run = gridflow.run"], ids=["command", "swap"])
def test_a_pool_of_workers_warns_once_of_each_idle_option(pipeline, move):
    pipeline.write(f"""
        import sys, ruffus
        from cgatcore import pipeline as P
        {move}

        def touch(outfile):
            job_array = True
            P.run("touch %(outfile)s")

        @ruffus.originate("a")
        def first(outfile): touch(outfile)

        @ruffus.follows(first)
        @ruffus.originate(list("bcd"))
        def full(outfile): touch(outfile)
        sys.exit(P.main(sys.argv))
    """)
    flags = ["--shell-logfile=shell.log", "--cluster-num-jobs=5"] if move else []
    log = pipeline.run("make", "full", "-p3", *flags, plain=bool(move))

    expected = ["cluster_num_jobs", "job_array", "shell_logfile"] if move else ["job_array"]
    assert sorted(re.findall(r"option (\w+) has no effect", log)) == expected
