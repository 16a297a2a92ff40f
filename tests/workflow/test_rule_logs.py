"""`gridflow logs` shows the log that a rule's command writes itself."""

import json

import pytest

from tests.testbed import until
from tests.workflow.support import WAIT, gridflow, invoke, rule, states, workflow, write


@pytest.mark.parametrize("target", ["> {log}", "> a.log", ">&2"])
def test_the_log_is_shown_once(target):
    workflow(rule("a", f"echo $((6 * 7)) apples {target}; false", log="a.log"))
    assert "42 apples" in gridflow("run", status=1).stderr
    assert [invoke("logs", word).output.count("42 apples") for word in ("a", "-f")] == [1, 1]


def test_an_earlier_job_is_not_given_a_later_log():
    workflow(rule("a", "echo {config.word} > {log}", log="a.log"))
    gridflow("run", "word=first")
    (job,) = json.loads(invoke("jobs", "--json").stdout)["jobs"]
    gridflow("run", "word=second")
    assert invoke("logs", job["job_id"]).stdout == ""
    assert invoke("logs", "a").stdout == "second\n"


def test_a_log_is_held_back_while_it_may_show_a_sensitive_value(start):
    config = '[config]\ntoken = { default = "s3cr3t", sensitive = true }'
    workflow(config, rule("a", f"echo {{config.token}} > {{log}}; {WAIT}", log="a.log"))
    run = start("run")
    until(lambda: states() == {"a": "running"})
    assert invoke("logs", "a").output == "a.log is left out, since its sensitive values are not masked yet\n"
    write("go", "")
    assert invoke("logs", "-f", "a").stdout == "***\n"
    assert run.wait() == 0
