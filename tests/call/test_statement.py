import pickle
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gridflow.call import make_tasks
from gridflow.call.statement import interpolate, join_lines
from gridflow.errors import ConfigError

pytestmark = pytest.mark.usefixtures("fresh_config")


def text_of(statement, **keywords):
    (task,) = make_tasks([statement], {}, keywords, "pipeline.step")
    return task.statement


@pytest.mark.parametrize(
    "template", ["%(n)03d", "%(x).2f", "%(s)r", "%(s)-6s|", "%(n)x %%(n)s %%%(n)i", "%(t)s", "%(a-b.c)s"]
)
def test_formats_are_pythons(template):
    values = {"n": 12, "x": 0.125, "s": "%d", "t": (1, 2), "a-b.c": None}
    assert text_of(template, **values) == template % values


def test_values_are_cleaned_with_the_rest():
    assert text_of("\n  a\t\t%(v)s\r\n  b;;\n", v="1\n2\t3") == "a 1 2 3   b;"


@given(st.lists(st.text(st.characters(exclude_characters="\0", codec="utf-8"), max_size=8), min_size=1, max_size=30))
@example(["a\tb", "c\r\nd", "$(touch x)", "'", "", "%s", "*", "~", "# c\nd", "end;"])
def test_quoted_values_reach_bash_intact(values):
    statement = join_lines(interpolate("printf '%%s\\0'\n\t%(values)q;", {"values": values}))
    assert subprocess.check_output(["bash", "-c", statement]).decode().split("\0")[:-1] == values


def test_quoting_takes_paths_numbers_and_nested_lists():
    assert text_of("ls %(v)q %(none)q", v=[Path("a b"), ("c", [1])], none=[]) == "ls 'a b' c 1"


def test_verbatim_skips_both_steps(caplog):
    script = "# note\ncat <<END\n\t%Y %(x)s\nEND\ntrue;"
    assert text_of(script, verbatim=True) == script
    assert not caplog.text


def test_a_missing_key_is_a_key_error_that_names_the_nearest():
    with pytest.raises(KeyError, match=r"^%\(infle\)s in 'cat .* has no value.*did you mean 'infile'") as raised:
        text_of("cat %(infle)s", infile="a")
    assert isinstance(raised.value, ConfigError)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("date +%Y", ValueError),
        ("printf %d", TypeError),
        ("date +%s", ConfigError),
        ("echo 5%", ValueError),
        ("%(a", ValueError),
    ],
)
def test_a_stray_percent_is_refused(statement, kind):
    with pytest.raises(kind, match="use %% for a percent sign"):
        text_of(statement)


def test_a_value_that_does_not_suit_its_format():
    with pytest.raises(TypeError, match=r"%\(n\)i cannot show 'many'"):
        text_of("head -n %(n)i", n="many")


@pytest.mark.parametrize("statement", ["a\0b", "%(v)s", "%(v)q", None, b"ls", ["ls"]])
def test_what_bash_cannot_run_is_refused(statement):
    with pytest.raises(ConfigError, match=r"NUL|a statement is a string"):
        text_of(statement, v="\0n")


@pytest.mark.parametrize(
    "statement", ["a; # note\nb", "# note\nb", "a;# note\n\n  # more\n  b", "echo 'x' \\' # note\nb"]
)
def test_a_comment_that_swallows_lines_draws_one_warning(statement, caplog):
    text_of(statement)
    text_of(statement)
    (message,) = caplog.messages
    assert "'# note'" in message
    assert "verbatim=True" in message


@pytest.mark.parametrize(
    "statement",
    ["grep -v ' #'\nf", 'echo "a\\" #"\nb', "echo a#b $# ${#x} \\#\nc", "a\nb # last\n", "a # x\n# y", "echo %(v)q\nb"],
)
def test_other_hashes_draw_none(statement, caplog):
    text_of(statement, v="a # b\nc")
    assert not caplog.text
