"""An allocation waits a while for its driver's next statements."""

import signal
from collections import Counter

import pytest

import gridflow
from gridflow.call import launch
from tests.faults.cluster import CANCEL, is_queued, requeue, say
from tests.programs import await_ids, await_starts, command, gated, go, on, quick, records, started
from tests.testbed import until
from tests.workflow.support import SAMPLES, rule, workflow


@pytest.fixture(autouse=True)
def patient(site, roomy_and_quick, monkeypatch):
    monkeypatch.setenv("GRIDFLOW_CLUSTER_PACK_LINGER", "10m")


def packed(statement="true", **options):
    return gridflow.run(statement, **{"job_pack": "auto"} | options)[0]


@on("slurm", "sge-drmaa")
def test_a_chain_of_calls_has_one_allocation(site):
    results = [packed(f"echo {n}", job_name=f"step{n}") for n in range(10)]

    assert [one.stdout for one in results] == [f"{n}\n" for n in range(10)]
    assert len({one.job_id for one in results}) == 1


@on("slurm")
def test_the_count_of_job_pack_holds(site):
    assert sorted(Counter(packed(job_pack=3).job_id for _ in range(7)).values()) == [1, 3, 3]


@on("slurm")
def test_other_variables_or_resources_get_another_allocation(site, monkeypatch):
    results = []
    for colour, threads in (("red", 1), ("blue", 1), ("blue", 2)):
        monkeypatch.setenv("COLOUR", colour)
        results.append(packed("echo $COLOUR $SLURM_CPUS_PER_TASK", job_threads=threads))

    assert [one.stdout for one in results] == ["red 1\n", "blue 1\n", "blue 2\n"]


@on("slurm")
def test_a_statement_goes_to_no_allocation_that_is_too_short_for_it(site):
    ids = [packed(job_time=limit).job_id for limit in ("1m", "30m", None)]

    assert len(set(ids)) == 3


@on("slurm")
@pytest.mark.parametrize("ending", ["", f"os.kill(os.getpid(), {signal.SIGKILL.value})"], ids=["exit", "kill"])
def test_it_ends_with_its_driver(site, program, ending):
    ((job, _, _),) = program(f"show(gridflow.run('true', job_pack='auto')); {ending}").finish(-9 if ending else 0)

    until(lambda: not is_queued(site, job))


@on("slurm")
def test_it_ends_when_its_time_is_up(site):
    first = packed(cluster_pack_linger="1s")
    until(lambda: not is_queued(site, first.job_id))

    assert packed(cluster_pack_linger="1s").job_id != first.job_id


@on("slurm", "sge-drmaa")
def test_one_that_has_died_costs_the_next_statement_nothing(site):
    first = packed()
    say(CANCEL[site.scheduler], first.job_id)
    until(lambda: not is_queued(site, first.job_id))
    second = packed(quick("a"))

    assert (len(second.attempts), started()) == (1, ["a"])


@pytest.mark.alone
@on("slurm")
def test_it_makes_way_for_its_drivers_other_jobs(site):
    packed(job_options="-w node1", cluster_pack_threads="node")

    assert gridflow.submit("true", job_options="-w node1").result(120).state == "completed"


@on("slurm")
def test_a_later_statement_is_adopted(site, program):
    code = f"gridflow.run('true', job_pack='auto'); show(gridflow.run({gated('a')!r}, job_pack='auto'))"
    first = program(code)
    await_starts(1)
    await_ids(2)
    first.kill()
    second = program(f"show(gridflow.run({gated('a')!r}, job_pack='auto'))")
    second.await_words("adopted")
    go()

    assert second.outputs() == started() == ["a"]


@on("slurm")
def test_a_later_statement_runs_again_after_a_requeue(site):
    first = packed(quick("a"))
    job = gridflow.submit(gated("b"), job_pack="auto")
    await_starts(2)
    requeue(site, first.job_id)
    await_starts(3)
    go()

    assert (job.result().job_id, started()) == (first.job_id, ["a", "b", "b"])


@on("slurm")
def test_cancelling_one_call_leaves_another_in_the_same_allocation(site):
    options = {"job_pack": "auto", "cluster_pack_threads": 2}
    first = gridflow.submit(gated("a"), **options)
    await_starts(1)
    second = gridflow.submit(gated("b"), **options)
    await_starts(2)
    first.cancel()
    assert launch.outcome(first).state == "cancelled"
    go()

    assert (second.result().job_id, started()) == (first.id, ["a", "b"])


@on("slurm")
def test_the_next_wave_of_a_rule_file_does_not_queue_again(site, commands):
    commands.add("sbatch", 'real "$@"')
    workflow(
        SAMPLES,
        rule("first", "echo {sample} > {output}", output=["{sample}.a"], resources={"pack": "auto"}),
        rule("second", "cp {input} {output}", input=["{sample}.a"], output=["{sample}.b"], resources={"pack": "auto"}),
    )
    command("run", "-b", "slurm")

    assert len(commands.calls("sbatch")) == 1 and [record.state for record in records()] == ["completed"] * 4


@on("slurm")
def test_a_running_statement_is_listed_and_cancelled_by_its_own_allocation(site):
    jobs = []
    for name in "abc":
        jobs.append(gridflow.submit(gated(name), job_pack="auto", job_name=name))
        await_starts(len(jobs))
    until(lambda: all(job.running() for job in jobs))
    listed = {record.label: record.job_id for record in records()}
    command("cancel", jobs[1].id)
    go()

    assert listed == {name: job.id for name, job in zip("abc", jobs, strict=True)} and len(set(listed.values())) == 3
    assert [launch.outcome(job).state for job in jobs] == ["completed", "cancelled", "completed"]


@on("slurm")
def test_a_statement_has_the_limits_of_its_call(site, program):
    code = """
        import resource
        gridflow.run("true", job_pack="auto")
        resource.setrlimit(resource.RLIMIT_NOFILE, (500, 500))
        show(gridflow.run("ulimit -n", job_pack="auto"))
    """

    assert program(code).outputs() == ["500"]
