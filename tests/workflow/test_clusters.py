"""Profiles on the real schedulers, the example analysis, and `gridflow cluster`."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from gridflow.model.settings import Settings
from gridflow.store.folder import StateFolder
from gridflow.store.records import read_records
from tests import testbed
from tests.workflow.support import (
    ROOT,
    SAMPLES,
    gridflow,
    invoke,
    profile,
    rule,
    samples,
    states,
    status,
    words,
    workflow,
    write,
)

EVERYWHERE = pytest.mark.parametrize("site", ["local", "slurm", "sge-drmaa"], indirect=True)
REAL = pytest.mark.parametrize("site", ["slurm", "sge"], indirect=True)


def records():
    return list(read_records(StateFolder(".", Settings())))


@EVERYWHERE
def test_the_example_finds_the_planted_substitutions(site):
    if not (shutil.which("bwa") and shutil.which("samtools")):
        testbed.missing("bwa and samtools are not installed")
    chosen = () if site == "local" else ("--profile", site.scheduler)
    gridflow("run", str(ROOT / "examples/alignment"), "--workdir", ".", *chosen)
    assert Path("summary.tsv").read_text() == "C1\t2\nT1\t7\nT2\t12\n"
    for sample in ("C1", "T1", "T2"):
        assert Path(f"calls/{sample}.tsv").read_text() == Path(f"reads/{sample}.planted.tsv").read_text()
    executors = {record.kind: record.executor for record in records()}
    assert (executors["bwa_index"], executors["align"]) == (site.executor, site.executor)
    assert executors["summary"] == "LocalExecutor"
    assert words("cohort.tsv")[3:] == ["C1", "2", "12000", "T1", "7", "12000", "T2", "12", "3000"]
    assert not list(Path().rglob("*.bam"))


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_the_example_with_a_sample_added_and_one_dropped_equals_a_clean_run(site):
    if not (shutil.which("bwa") and shutil.which("samtools")):
        testbed.missing("bwa and samtools are not installed")
    shutil.copytree(ROOT / "examples/alignment", ".", dirs_exist_ok=True)
    gridflow("run", "--profile", "slurm")
    before = {record.job_id for record in records()}
    rows = [row for row in Path("samples.tsv").read_text().splitlines() if "\tT1\t" not in row]
    rows += [f"case\tT3\t{lane}\treads/T3_{lane}_1.fq\treads/T3_{lane}_2.fq\t4" for lane in ("L1", "L2")]
    write("samples.tsv", "\n".join(rows))
    gridflow("run", "--profile", "slurm")
    again = {record.label for record in records() if record.job_id not in before}
    assert {label for label in again if "T3" not in label} == {"summary", "cohort"}
    assert "nothing to do" in gridflow("run", "--profile", "slurm").stdout
    gridflow("clean", "--leftovers", "--force")
    gridflow("run", "--profile", "slurm", "--workdir", "clean")

    def results(folder):
        paths = [
            path
            for name in ("reference", "reads", "aligned", "merged", "calls", "mapped")
            for path in (folder / name).iterdir()
        ]
        return {path.relative_to(folder): path.read_bytes() for path in (*paths, folder / "cohort.tsv")}

    assert results(Path()) == results(Path("clean"))
    assert words("cohort.tsv")[3:] == ["C1", "2", "12000", "T2", "12", "3000", "T3", "4", "12000"]


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_nothing_is_submitted_without_a_profile_or_with_an_impossible_rule(site):
    workflow(rule("first", "true"), rule("huge", "true", depends_on=["first"], threads=5000))
    assert 'rule "huge"' in gridflow("run", *profile(site), status=2).stderr
    assert not records()
    gridflow("run", "-t", "first")
    assert [record.executor for record in records()] == ["LocalExecutor"]


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_instances_go_out_as_arrays_of_the_profiles_size(site):
    workflow(samples(*"abcd"), rule("r", "echo $SLURM_JOB_NAME $SLURM_NTASKS > {output}", output=["{sample}"]))
    gridflow("run", *profile(site, 'max_array_size = 2\nextra_args = ["--ntasks=2"]'))
    ids = [instance["job_id"].split("_") for instance in status()["instances"]]
    assert ([index for _, index in ids], len({job for job, _ in ids})) == (["0", "1", "0", "1"], 2)
    assert Path("a").read_text() == "r 2\n"
    listed = json.loads(invoke("cluster", "status", ids[0][0], "_".join(ids[3]), "--json").stdout)["jobs"]
    assert [job["id"] for job in listed] == ["_".join(ids[n]) for n in (0, 1, 3)]


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_packing_and_sizing_from_history(site):
    write("gridflow.yml", "cluster:\n  memory_default: 3G\n")
    workflow(samples(*"abcdef"), rule("r", "touch {output}", output=["{sample}"], memory="auto"))
    for _ in range(2):
        gridflow("run", "--rerun", *profile(site, "pack = 6"))
    assert len({instance["job_id"] for instance in status()["instances"]}) == 1
    assert all(record.packed for record in records())
    small, large = sorted({record.resources.memory for record in records()})
    assert small < large == 3072


@pytest.mark.parametrize("site", ["sge-drmaa", "torque", "pbspro", "lsf", "htcondor"], indirect=True)
def test_packed_and_plain_rules_on_the_other_schedulers(site):
    workflow(
        samples(*"abc"),
        rule("each", "echo {sample} > {output}", output=["{sample}.o"], resources={"pack": 3, "time_limit": "auto"}),
        rule("join", "cat {input} > {output}", input=["*.o"], output=["all"]),
    )
    gridflow("run", *profile(site, 'walltime = "5m"'))
    assert Path("all").read_text() == "a\nb\nc\n"
    found = {(record.kind, record.packed, record.executor) for record in records()}
    assert found == {("each", True, site.executor), ("join", False, site.executor)}


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_a_failure_leaves_no_job_in_the_queue(site):
    bad = "until [ -e started ]; do sleep 0.1; done; false"
    workflow(rule("slow", "touch started; sleep 200"), rule("bad", bad, resources={"time_limit": "3m"}))
    gridflow("run", *profile(site), status=1)
    assert states() == {"slow": "incomplete", "bad": "failed"}
    # Slurm lists a job as completing for a moment after its processes have gone.
    slow = [status()["instances"][0]["job_id"]]
    testbed.until(lambda: job_states(slow) != ["running"])
    assert job_states(slow) == ["cancelled"]


def job_states(ids):
    done = subprocess.run(["gridflow", "cluster", "status", "--json", *ids], capture_output=True, check=False)
    return [job["state"] for job in json.loads(done.stdout)["jobs"]]


@REAL
def test_scripts_stand_alone_and_chain(site):
    workflow(
        SAMPLES,
        rule("a", "echo {sample} {threads} > {output}; echo said", output=["o/{sample}"], threads=2, memory="400M"),
        rule(
            "b",
            "cat {input} > {output} 2> {log}",
            input=["o/S1", "o/S2"],
            output=["all"],
            log="l/b.log",
            resources={"time_limit": "5m"},
        ),
    )
    invoke("cluster", "submit", "--with-dependencies", "-o", "out")
    assert sorted(os.listdir("out")) == ["a_batch_S1.sh", "a_batch_S2.sh", "b.sh", "submit.sh"]
    assert not os.path.exists(".gridflow")
    ids = re.findall(r": (\d+)", subprocess.check_output([os.path.abspath("out/submit.sh")], cwd="/", text=True))
    testbed.until(lambda: job_states(ids) == ["completed"] * 3)
    assert Path("all").read_text() == "S1 2\nS2 2\n"
    assert Path("logs/a_batch_S1.out").read_text() == "said\n"
    assert f"  {ids[0]}: completed" in invoke("cluster", "status", ids[0]).stdout
    assert "exit_status: 0" in invoke("cluster", "logs", ids[0]).stdout


@REAL
def test_status_and_cancel(site):
    workflow(rule("slow", "touch started; sleep 200"))
    invoke("cluster", "submit")
    submit = ["sbatch", "--parsable"] if site == "slurm" else ["qsub", "-terse"]
    job = subprocess.check_output([*submit, "cluster_scripts/slow.sh"], text=True).strip()
    testbed.until(lambda: os.path.exists("started") and f"  {job}: running" in invoke("cluster", "status").stdout)
    assert invoke("cluster", "status").stderr.startswith(
        f"Cluster: Executing '{'squeue' if site == 'slurm' else 'qstat'}"
    )
    invoke("cluster", "cancel", job)
    testbed.until(lambda: job_states([job]) == ["cancelled"])
    assert "unknown" in invoke("cluster", "status", "9999999", status=1).stdout


@pytest.mark.parametrize("array", ["PENDING", "COMPLETED"])
def test_accounting_that_lags_does_not_hide_what_the_queue_knows(monkeypatch, array):
    ended = [f"{job}|COMPLETED|0:0|1|main|None" for job in ("7_0", "7_1", "8")]
    lagging = [f"{job}|{state}|0:0|Unknown|Unknown|Unknown|0|0|||None" for job, state in ((7, array), (8, "RUNNING"))]
    for client, lines in (("squeue", [*ended, "9|PENDING|0:0|1|main|None"]), ("sacct", lagging)):
        write(client, "#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines))
        os.chmod(client, 0o755)
    monkeypatch.setenv("PATH", os.getcwd())
    shown = invoke("cluster", "status", "-b", "slurm", "7", "8").stdout
    assert shown == "Cluster: 3 job(s)\n  7_0: completed\n  7_1: completed\n  8: completed\n"
    assert invoke("cluster", "status", "-b", "slurm").stdout == "Cluster: 1 queued job(s)\n  9: pending\n"


def script(*arguments):
    invoke("cluster", "submit", *arguments)
    return Path("cluster_scripts/align_batch_S1.sh").read_text()


@pytest.fixture
def align(monkeypatch):
    monkeypatch.delenv("GRIDFLOW_CLUSTER_QUEUE_MANAGER")
    resources = {
        "threads": 16,
        "memory": "32G",
        "time_limit": "24h",
        "disk": "77G",
        "gpu_spec": {"count": 2, "model": "a100"},
    }
    workflow(SAMPLES, rule("align", "bwa {sample}\n#SBATCH --hold", resources=resources))


def test_a_script_holds_the_request(align):
    text = script("-q", "long", "-a", "lab", "--walltime", "1h", "--extra-arg", "--exclusive")
    directives = re.findall(r"^#SBATCH (.*)", text, re.M)
    wanted = (
        "--job-name=align_batch_S1",
        "--cpus-per-task=16",
        "--gres=gpu:a100:2",
        "--partition=long",
        "--account=lab",
    )
    assert {*wanted, "--exclusive", f"--chdir={os.getcwd()}"} <= set(directives)
    assert "--hold" not in directives
    assert "77" not in text.replace(os.getcwd(), "")


def test_the_backend_is_the_flag_then_the_variables_then_the_site_then_slurm(align, monkeypatch):
    assert "\n#SBATCH " in script()
    write("gridflow.yml", "cluster:\n  queue_manager: lsf\n  parallel_environment: smp\n")
    assert "\n#BSUB " in script()
    monkeypatch.setenv("OXO_FLOW_CLUSTER_BACKEND", "torque")
    assert "\n#PBS " in script()
    monkeypatch.setenv("GRIDFLOW_CLUSTER_BACKEND", "sge")
    assert "\n#$ -pe smp 16" in script()
    assert "\n#SBATCH " in script("-b", "slurm")


def test_pbs_scripts_are_written_where_qsub_is_grid_engines(align, use_testbed):
    use_testbed("sge")
    assert "\n#PBS -l nodes=1:ppn=16" in script("-b", "pbs")
    assert "qsub" in invoke("cluster", "status", "-b", "pbs", status=2).stderr


@pytest.mark.parametrize("command", [["submit"], ["status"], ["cancel", "1"], ["logs", "1"]])
def test_a_mistyped_backend_is_refused(align, command, monkeypatch):
    words = "unknown cluster backend 'slrum' — expected slurm, pbs, sge, or lsf"
    assert words in invoke("cluster", *command, "-b", "slrum", status=2).stderr
    monkeypatch.setenv("OXO_FLOW_CLUSTER_BACKEND", "slrum")
    assert words in invoke("cluster", *command, status=2).stderr


def test_only_job_ids_reach_the_scheduler():
    assert "not a job id" in invoke("cluster", "cancel", "--", "--user=me", status=2).stderr


def test_script_names_stay_in_their_folder():
    workflow(samples("../a", "._.a", "_./a"), rule("r", "echo {sample:q}"))
    invoke("cluster", "submit", "-b", "slurm")
    assert len(os.listdir("cluster_scripts")) == 3
