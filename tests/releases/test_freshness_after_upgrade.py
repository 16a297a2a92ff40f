"""What the first release finished stays finished, and what it got wrong is put right."""

import os

import pytest

from tests.programs import command
from tests.store.earlier_release import first_release
from tests.workflow.support import counted, ran, samples, words, workflow, write

RULES = (
    counted("each", "echo {sample} > {output}", mark="{sample}", output=["each/{sample}"]),
    counted("table", "cat {input} > {output}", input=["each/*"], output=["table"]),
    counted("list", "echo {config.samples_list} > {output}", output=["list"]),
    counted("split", "mkdir -p parts; split -l 1 {input} parts/p_", input=["raw/in"], output=["parts/p_*"]),
    counted("merge", "cat {input} > {output}", input=["parts/p_*"], output=["merged"]),
    counted("folder", "mkdir -p made; cp raw/* made", input=["raw"], output=["made"]),
    counted("reader", "cat made/* > {output}", input=["made"], output=["read"]),
)


def run_first_release(names):
    workflow(samples(*names), *RULES)
    with first_release():
        command("run")
    ran()


@pytest.fixture(autouse=True)
def finished():
    write("raw/in", "1\n2\n")
    run_first_release("AB")


def test_globs_folders_and_lists_stay_current_and_go_on_being_watched():
    for _ in range(2):
        command("run")
        assert ran() == []
    write("raw/in", "3\n")
    command("run")
    assert (words("merged"), words("read")) == (["3"], ["3"])


@pytest.mark.parametrize(("names", "is_deleted"), [("ABC", False), ("A", False), ("A", True)])
def test_a_stale_table_of_the_first_release_is_made_again(names, is_deleted):
    if is_deleted:
        os.unlink("each/B")
    run_first_release(names)
    command("run")
    assert (words("table"), words("list")) == (list(names), [",".join(names)])
    assert set(ran()) <= {"table", "list"}


def test_a_folder_that_a_person_made_for_the_job_is_still_there():
    os.mkdir("qc")
    workflow(counted("qc", "cp raw/in qc/report", input=["raw/in"], output=["qc"]))
    with first_release():
        command("run", "--rerun")
    for word in ("other", "third"):
        write("raw/in", word)
        command("run")
        assert words("qc/report") == [word]
