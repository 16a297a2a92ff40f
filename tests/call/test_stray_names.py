"""Names that look like options, and are not."""

from pathlib import Path

import pytest

from gridflow.call import make_tasks
from gridflow.config.notices import warn_once
from gridflow.errors import ConfigError
from gridflow.model.resources import Resources

pytestmark = pytest.mark.usefixtures("fresh_config")


class Table:
    """As pandas has it."""

    def __bool__(self):
        raise ValueError("the truth value is ambiguous")


DATA = [[1, 2, 3], [], {"a": 1}, (0,), 0.2, Path("test.csv"), Table()]


@pytest.fixture(autouse=True)
def forget_warnings():
    warn_once.cache_clear()


def task_of(statement="true", caller_locals=(), **keywords):
    (task,) = make_tasks([statement], dict(caller_locals), keywords, "pipeline.step")
    return task


@pytest.mark.parametrize("name", ["testing", "without_cluster", "to_cluster"])
@pytest.mark.parametrize("value", [*DATA, 200, "test.csv"])
def test_a_local_that_holds_data_moves_no_job(name, value, caplog):
    assert not task_of("true", {name: value}).request.local
    assert f"{name} is not read as an option" in caplog.text


@pytest.mark.parametrize("name", ["ignore_errors", "ignore_pipe_errors", "dryrun", "verbatim"])
@pytest.mark.parametrize("value", DATA)
def test_data_turns_on_no_other_switch(name, value):
    task = task_of("echo 100%%", {name: value})

    assert task.statement == "echo 100%" and task.request is task_of().request


def test_data_is_still_a_placeholder(caplog):
    tasks = task_of("fit %(testing)q", {"testing": ["a", "b"]}), task_of("fit %(testing)q", testing=["a", "b"])

    assert [(task.statement, task.request.local) for task in tasks] == [("fit a b", False)] * 2 and not caplog.text


def test_data_in_a_file_moves_no_job(write):
    write("pipeline.yml", "testing: [a, b]")

    assert not task_of().request.local


def test_data_does_not_hide_the_flag_in_a_file(write):
    write("pipeline.yml", "to_cluster: false")

    assert task_of("true", {"to_cluster": ["BRCA1"]}).request.local


@pytest.mark.parametrize(
    ("name", "value", "is_local"),
    [
        *[("testing", value, True) for value in (True, 1, "yes", "1", " True ")],
        *[("testing", value, False) for value in (False, 0, "no", "", None)],
        *[("to_cluster", value, True) for value in (False, 0, "off", "", None)],
        ("without_cluster", True, True),
    ],
)
def test_a_flag_is_a_flag(name, value, is_local, caplog):
    assert task_of("true", {name: value}).request.local is task_of(**{name: value}).request.local is is_local
    assert not caplog.text


def test_a_comparison_in_numpy_is_a_flag():
    numpy = pytest.importorskip("numpy")

    assert task_of("true", {"testing": numpy.int64(3) < 5}).request.local


def test_a_count_of_dry_run_flags_runs_nothing():
    assert make_tasks(["true"], {"dryrun": 2}, {}, "pipeline.step") == []


@pytest.mark.parametrize(("caller_locals", "keywords"), [({}, {"to_cluster": "flase"}), ({"dryrun": "y"}, {})])
def test_a_misspelt_flag_is_refused(caller_locals, keywords):
    with pytest.raises(ConfigError, match="true or false"):
        task_of("true", caller_locals, **keywords)


@pytest.mark.parametrize(
    ("keyword", "advice"),
    [
        *[(name, f"'job_{name}'") for name in ("memory", "threads", "time", "queue", "gpus", "retries", "name")],
        ("walltime", "'job_time'"),
        ("cpus", "'job_threads'"),
        ("cwd", "'work_dir'"),
        ("job_cwd", "'work_dir'"),
        ("dry_run", "'dryrun'"),
        ("max_submitted", "'cluster_max_submitted'"),
        ("env", "os.environ"),
        ("after", "job_after"),
    ],
)
def test_a_keyword_that_nothing_uses_draws_the_right_name(keyword, advice, caplog):
    assert [task_of(**{keyword: 4}).request.resources for _ in range(2)] == [Resources()] * 2
    (message,) = caplog.messages
    assert f"{keyword} is not an option" in message and advice in message


def test_no_warning_where_nothing_is_amiss(caplog):
    task_of("sort -S %(memory)s", memory="8G")
    task_of("true", {"memory": "8G", "time": 3, "cwd": "/"})
    task_of(threads=4, job_threads=4, sample="a")
    make_tasks([], {}, {"memory": "8G"}, "pipeline.step")

    assert not caplog.text
