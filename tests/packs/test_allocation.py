"""A driver inside a job, with `queue_manager = "allocation"`."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import gridflow
from gridflow.schedulers import load
from tests.manual import left_to
from tests.programs import PATIENCE, gated, on, started

pytestmark = pytest.mark.usefixtures("roomy_and_quick")

TWO_NODES = "sbatch -W -N 2 --ntasks-per-node=2 --mem=600M -o log"


def in_job(submit, code, shell="{python}"):
    """What the program prints as JSON."""
    Path("driver.py").write_text("import json, os, time, gridflow\n" + textwrap.dedent(code))
    line = shell.format(python=f"{sys.executable} driver.py >> printed")
    Path("job.sh").write_text(f"#!/bin/bash\nexport GRIDFLOW_CLUSTER_QUEUE_MANAGER=allocation\n{line}\n")
    done = subprocess.run([*submit.split(), "job.sh"], timeout=PATIENCE)
    assert done.returncode == 0, Path("log").read_text()
    return json.loads(Path("printed").read_text())


def test_outside_a_job_it_is_refused():
    with pytest.raises(gridflow.ConfigError, match="not in a scheduler's job"):
        gridflow.run("true", cluster_queue_manager="allocation")


@on("slurm")
def test_all_nodes_are_used_and_nothing_is_submitted(site, commands):
    commands.add("sbatch", 'real "$@"')
    meet = (
        "touch here.$GRIDFLOW_ATTEMPT; until [ $(ls here.* | wc -l) -ge 4 ]; do sleep 0.1; done; echo $SLURMD_NODENAME"
    )
    code = f"""
        results = gridflow.run([{meet!r}] * 4, job_time="2m")
        os.environ["COLOUR"] = "red"
        later = gridflow.run("echo $COLOUR $OMP_NUM_THREADS", job_threads=2)[0].stdout
        del os.environ["COLOUR"]
        last = gridflow.run("echo ${{COLOUR-none}}")[0].stdout
        ranks = gridflow.run("$GRIDFLOW_LAUNCH printenv GRIDFLOW_RANK | sort", job_tasks=2)[0].stdout
        with gridflow.JobPoolExecutor() as pool:
            squares = list(pool.map(lambda n: n * n, range(4)))
        ids = {{one.job_id for one in results}} == {{os.environ["SLURM_JOB_ID"]}}
        print(json.dumps([sorted(one.stdout.strip() for one in results), later, last, ranks, squares, ids]))
    """
    nodes = ["node1", "node1", "node2", "node2"]

    assert in_job(TWO_NODES, code) == [nodes, "red 2\n", "none\n", "0\n1\n", [0, 1, 4, 9], True]
    assert len(commands.calls("sbatch")) == 1


@on("slurm")
def test_the_manuals_command(site, write, monkeypatch):
    monkeypatch.setenv("SBATCH_WAIT", "1")
    write("pipeline.py", "import gridflow; print(gridflow.run('true')[0].job_id)")
    said = subprocess.check_output(["bash", "-c", *left_to(__file__, "docs/packing.md")], text=True, timeout=PATIENCE)

    job = said.split()[-1]
    assert Path(f"slurm-{job}.out").read_text() == f"{job}\n"


@on("slurm")
def test_what_fits_no_node_fails_and_says_so(site):
    code = """
        causes = []
        for asked in ({"job_memory": "2G"}, {"job_gpus": 1}, {"job_threads": 3}):
            try:
                gridflow.run("true", **asked)
            except (gridflow.JobError, gridflow.ConfigError) as error:
                causes.append(str(error).splitlines()[0])
        print(json.dumps(causes))
    """
    memory, gpus, threads = in_job(TWO_NODES, code)

    assert "no node of this job" in memory and memory == gpus and "at most 2 on one node" in threads


@on("slurm")
def test_a_driver_that_is_started_again_in_the_job_adopts(site):
    code = f"""
        job = gridflow.submit({gated("a")!r})
        while not (job.id and os.path.exists("starts")):
            time.sleep(0.05)
        if not os.path.exists("killed"):
            open("killed", "w").close()
            time.sleep(1)
            os.kill(os.getpid(), 9)
        time.sleep(3)
        open("go", "w").close()
        print(json.dumps(job.result().stdout))
    """

    assert (in_job(TWO_NODES, code, "{python}; {python}"), started()) == ("a\n", ["a"])


@on("sge")
def test_on_grid_engine(site):
    code = """
        results = gridflow.run(["sleep 1; echo $NSLOTS"] * 2)
        print(json.dumps([[one.stdout for one in results], results[1].start_time < results[0].end_time]))
    """

    assert in_job("qsub -sync y -V -cwd -S /bin/bash -j y -o log -pe smp 2", code) == [["1\n", "1\n"], True]


@pytest.mark.parametrize(
    ("name", "variable", "text", "launcher"),
    [
        ("sge", "PE_HOSTFILE", "a 2 main.q@a UNDEFINED\nb 4 main.q@b UNDEFINED\n", "qrsh -inherit -nostdin b"),
        ("pbspro", "PBS_NODEFILE", "a\nb\nb\n", "pbs_tmrsh b"),
        ("torque", "PBS_NODEFILE", "a\na\nb\nb\nb\nb\n", "pbsdsh -h b"),
        ("lsf", "LSB_MCPU_HOSTS", "a 2 b 4 ", "blaunch b"),
    ],
)
def test_the_nodes_of_other_schedulers(name, variable, text, launcher, write):
    value = str(write("nodes", text)) if variable.endswith("FILE") else text
    nodes = load(name).nodes_of_job(None, {variable: value, "NCPUS": "2"})

    assert [(one.name, one.threads, " ".join(one.launcher)) for one in nodes] == [("a", 2, ""), ("b", 4, launcher)]
