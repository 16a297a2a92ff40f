import pytest

from gridflow.inputs import variables_digest
from gridflow.model import Request, Task


def digest(statement="prog", ignored=(), **variables):
    return variables_digest(Task(statement, statement, Request("/", tuple(variables.items()))), ignored)


@pytest.mark.parametrize("name", ["SAMPLE", "LANG", "PATH", "WINDOW", "JOB_NAME", "ENVIRONMENT", "BASH_FUNC_f%%"])
def test_a_variable_counts(name):
    assert len({digest(), digest(**{name: ""}), digest(**{name: "a"}), digest(**{name: "b"})}) == 4


@pytest.mark.parametrize("name", ["SSH_TTY", "TERM", "DISPLAY", "TMUX", "STY", "XDG_SESSION_ID", "SHLVL"])
def test_a_logins_variable_counts_only_if_the_statement_names_it(name):
    assert digest(**{name: "a"}) == digest(**{name: "b"}) == digest()
    assert digest(f"echo ${name}", **{name: "a"}) != digest(f"echo ${name}", **{name: "b"})


def test_what_the_job_gets_anew_never_counts():
    statement = "cd $TMPDIR; cat $OLDPWD/a $_"
    assert digest(statement, TMPDIR="/a", OLDPWD="/a", _="a") == digest(statement, TMPDIR="/b", OLDPWD="/b", _="b")


def test_a_driver_may_itself_be_a_job():
    assert digest(SLURM_JOB_ID="1", SLURM_NODELIST="a", ENVIRONMENT="BATCH") == digest(SLURM_JOB_ID="2") == digest()


def test_ignored_prefixes():
    assert digest(ignored=("RUN_",), RUN_ID="1") == digest(ignored=("RUN_",), RUN_ID="2") != digest(RUN_ID="2")


def test_only_the_order_of_a_search_path_counts():
    assert digest(A="1", B="2") == digest(B="2", A="1")
    assert digest(PATH="/a:/b") != digest(PATH="/b:/a")
    assert digest(PATH="/a:/b") == digest(PATH="/home/u/.vscode-server/bin/1f/bin/remote-cli:/a:/run/user/1/x:/a:/b")
