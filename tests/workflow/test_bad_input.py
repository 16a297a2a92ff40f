"""Mistakes get one clear message each, and files as people save them are read."""

import itertools
import os

import pytest

from tests.workflow.support import SAMPLES, commands, invoke, only_error, problems, rule, workflow, write


def test_every_problem_is_reported_at_once():
    workflow(
        rule("memory", "x {memory}", resources={"memory": "16.5G", "time_limit": "1500"}),
        rule("both", "x", memory="2GB", environment={"singularity": "docker://a", "modules": ["b"]}),
        rule("hen", "x", input=["egg"], output=["hen"]),
        rule("egg", "x", input=["hen"], output=["egg"]),
        rule("one", "x", output=["same"]),
        rule("two", "x", output=["./same"]),
        rule("loose", "x {output}", output=["{sampel}.txt"], depends_on=["onee"]),
    )
    found = {(problem["rule"], problem["key"]): problem["message"] for problem in problems()}
    expected = {
        ("memory", "resources.memory"): '"16896M"',
        ("memory", "resources.time_limit"): '"1500s"',
        ("both", "memory"): '"2G"',
        ("both", "environment"): "keep one",
        ("hen", "input"): "hen -> egg -> hen",
        ("two", "output"): '"one"',
        ("loose", "output"): "did you mean 'sample'",
        ("loose", "depends_on"): "did you mean 'one'",
    }
    assert found.keys() == expected.keys()
    assert all(fix in found[place] for place, fix in expected.items()), found
    assert 'main.oxoflow: rule "two": output:' in invoke("check", status=2).stdout


def places(*arguments):
    found = problems(*arguments) + problems(*arguments, level="warning")
    return sorted((problem["rule"] or "", problem["key"] or "") for problem in found)


# Each has one mistake, in a rule or a table of its own.
MISTAKES = {
    ("", "include"): '[[include]]\npath = "absent.oxoflow"',
    ("", "config.k"): '[config]\nk = { default = "c", choices = ["a"] }',
    ("", "defaults.threads"): "[defaults]\nthreads = 0",
    ("key", "ouput"): rule("key", "x", ouput=["a"]),
    ("memory", "memory"): rule("memory", "x {memory}", memory="2GB"),
    ("number 1", "name"): '[[rules]]\nshell = "x"',
    ("warned", "resources.warn_before"): rule("warned", "x", resources={"warn_before": "2h", "time_limit": "1h"}),
    ("param", "shell"): rule("param", "x {params.nope}"),
    ("index", "shell"): rule("index", "x {output[1]}", output=["o"]),
    ("circle", "depends_on"): rule("circle", "x", depends_on=["circle"]),
    ("when", "when"): rule("when", "x", when="1 = 1"),
    ("script", "script"): rule("script", script="absent.py"),
}
# An include that cannot be read might have defined these.
UNDEFINED = {
    ("config", "shell"): rule("config", "x {config.nope}"),
    ("typo", "shell"): rule("typo", "x > {ouput}"),
    ("wildcard", "output"): rule("wildcard", "x {sampel}", output=["{sampel}.txt"]),
    ("after", "depends_on"): rule("after", "x", depends_on=["nope"]),
    ("reader", "input"): rule("reader", "x", input=["absent.txt"]),
}


def test_no_mistake_hides_one_elsewhere():
    mistakes = MISTAKES | UNDEFINED
    for pair in itertools.combinations(mistakes, 2):
        pair = sorted(pair, key=lambda place: place[0] != "number 1")
        workflow(*map(mistakes.get, pair), rule("sound", "x"))
        is_unsure = ("", "include") in pair
        assert places() == sorted(place for place in pair if not (is_unsure and place in UNDEFINED))


@pytest.mark.parametrize(
    ("shell", "keys", "expected"),
    [
        ("x", {"ouput": ["a"], "inptu": ["b"]}, ["inptu", "ouput"]),
        ("x {ouput}", {"memory": "2GB"}, ["memory", "shell"]),
        ("x {log}", {"threads": 0, "output": ["{sampel}"]}, ["output", "shell", "threads"]),
        ("x {config.a} {config.b} {params.c} {ouput}", {}, ["shell"] * 4),
        ("x {input[0]} {output[0]}", {}, ["shell"] * 2),
        ("x {ouput}", {"input": ["{config.a}", "{config.b}", "absent"]}, ["input"] * 3 + ["shell"]),
        ("x", {"resources": {"memory": "2GB", "tasks": 1, "nodes": 2}}, ["resources.memory", "resources.nodes"]),
        ("x {params.a} {input.b} {log} {v}", {"params": 1, "input": 1, "log": [], "scatter": 1}, None),
    ],
)
def test_the_mistakes_of_one_rule_hide_no_other_and_have_no_echo(shell, keys, expected):
    workflow(rule("r", shell, **keys))
    assert places() == [("r", key) for key in expected or sorted(keys)]


def test_a_sheet_or_profile_that_is_missing_hides_no_mistake_and_has_no_echo():
    each = rule("each", "x {lane} {config.samples_case}", input=["{reads}"], output=["out/{sample}.txt"])
    both = rule("both", "x {log}", input=["out/*.txt"], depends_on=["each_case_S1"])
    workflow(
        each, both, rule("r", "x", input=["absent"]), header='sample_groups_file = "no.csv"\npairs_file = "no.tsv"'
    )
    sheets = [("", "workflow.pairs_file"), ("", "workflow.sample_groups_file")]
    assert places("--profile", "no") == [("", "--profile"), *sheets, ("both", "shell"), ("r", "input")]


def test_a_rule_with_a_bad_name_is_checked_and_makes_its_outputs():
    nameless = '[[rules]]\nshell = "x {log}"\noutput = ["a"]\n'
    workflow(nameless, rule("r", "x", input=["a", "b"]), rule("r", "x {config.nope}", output=["b"]))
    assert places() == [("number 1", "name"), ("number 1", "shell"), ("r", "name"), ("r", "shell")]


def test_an_unknown_key_excuses_no_error():
    keys = {"include": 1, "named_log": "a", "resources": {"params": 1}}
    workflow("[sheet]\n[profile]", rule("r", "x {config.a} {params.b} {log}", output=["{sampel}"], **keys))
    assert sorted(problem["key"] for problem in problems()) == ["output", "shell", "shell", "shell"]


def test_each_missing_input_of_a_rule_is_named():
    workflow(rule("r", "x", input=list("abcde")))
    assert problems(level="warning")[0]["message"].startswith('"a", "b", "c", "d", "e" do not exist')


def test_the_syntax_of_each_rule_is_checked():
    workflow('[[rules]]\nname = a\n[[rules]]\ninput = ["b"\n[[rules]]\nshell = "c\n' + rule("sound", "x"))
    assert places() == [("", "line 5"), ("", "line 8"), ("", "line 9")]


def test_a_value_for_a_key_that_the_file_lacks_warns_in_words_that_suit_a_browser():
    workflow(rule("r", "x"))
    (warning,) = problems("depth=2", level="warning")
    assert warning["message"] == "is given for this run, but the rule file has no such key, so nothing uses it"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (rule("r", "x {input[1]}", input=["a"]), "past the end"),
        (rule("r", "x {input.b}", input={"a": "a"}), "has no value"),
        (rule("r", "x {config.nope}"), "nope=VALUE"),
        (rule("r", "x {params.nope}"), "params.nope is not set"),
        (rule("r", "x {log}"), "give the rule a log"),
        (rule("r", "x {memory}", memory="auto"), "give the rule an amount"),
        (rule("r", "x", input=["a"], output=["a"]), "also an input"),
        (rule("r", "x", depends_on=["r"]), "cycle"),
        (rule("r", output=["a"]), "give it a shell"),
        (rule("r", "x", input=3), "list of paths"),
        (rule("r", ["a", "b"]), "one text"),
        (rule("r", "a\0b"), "NUL"),
        (rule("r", "x", threads=0), "whole number"),
        (rule("r", "x", resources={"pack": "many"}), "whole number"),
        (rule("r", "x", envvars={'"A;B"': "1"}), "cannot name a variable"),
        (rule("r", "x", when="__import__('os').system('touch hit')"), "cannot read"),
        (rule("r", "x", when="config.a = 1"), "cannot read"),
        (rule("r", "x", when="'a' < 2"), "two numbers"),
        (rule("r", "x", when="(" * 5000), "limit"),
        (rule("r", "x", scatter={"variable": "v"}), "nothing to fan out"),
        (rule("r", "x", scatter={"variable": "v", "values": [1], "gather": "g"}), 'no rule "g"'),
        (rule("r", "x", shadow="deep"), "use one of minimal"),
        (rule("r", "x") * 2, "two rules have this name"),
        (SAMPLES + rule("r", "x {sample}") + rule("r_batch_S1", "x"), "also names an instance"),
        (SAMPLES + rule("r", "x {sample}", output=["o"]), "wildcards into the path"),
        ('[[rules]]\nshell = "x"', "required"),
        ('[rules]\nname = "r"', "double brackets"),
        ("", "nothing to run"),
        ("name = \n", "line 4"),
        ("a =\xa01", r"'a =\xa01'"),
        ("a = " + "[" * 5000, "too deeply"),
        ('[config]\na = "{config.b}"\nb = "{config.a}"\n' + rule("r", "{config.a}"), "refer to themselves"),
        ('[config]\nk = { required = true, help = "the size" }\n' + rule("r", "{config.k}"), "k=VALUE (the size)"),
        ('[config]\nk = { default = "c", choices = ["a", "b"] }\n' + rule("r", "x"), "one of a, b"),
        ('[config]\nk = { default = 1.5, type = "int" }\n' + rule("r", "x"), "whole number"),
        ('[config]\nk = { default = 11, range = "1..10" }\n' + rule("r", "x"), "range"),
        ('[[include]]\npath = "main.oxoflow"', "loop"),
        ('[[include]]\npath = "absent.oxoflow"', "does not exist"),
        (rule("r", transform={"split": {"by": "i", "n": 2_000_000}, "map": "x"}), "1,000,000"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else None,
)
def test_a_mistake_has_one_message(text, words):
    workflow(text)
    assert words in only_error()
    assert "main.oxoflow" in invoke("run", status=2).stderr
    assert os.listdir() == ["main.oxoflow"]


def test_a_plan_above_the_limit_is_refused_before_it_is_made():
    values = "".join(f'[[values]]\nname = "{name}"\nvalues = {list(range(1000))}\n' for name in "abcd")
    workflow(values, rule("r", "x {a} {b} {c} {d}"))
    assert "1,000,000,000,000 instances" in only_error()
    variables = {name: list(range(1000)) for name in "abcd"}
    workflow(rule("r", "x", expand_inputs=[{"pattern": "{a}{b}{c}{d}", "variables": variables}]))
    assert "1,000,000,000,000 paths" in only_error()


def test_values_and_includes_that_double_are_refused():
    doubling = "".join(f'k{n} = "{{config.k{n + 1}}}{{config.k{n + 1}}}"\n' for n in range(30))
    workflow(f'[config]\n{doubling}k30 = "x"', rule("r", "{config.k0}"))
    assert "limit" in only_error()
    for n in range(30):
        write(f"{n}.oxoflow", f'[[include]]\npath = "{n + 1}.oxoflow"\n' * 2 if n < 29 else "")
    workflow('[[include]]\npath = "0.oxoflow"')
    assert "1000 includes" in only_error()


def test_unknown_keys_warn_with_the_nearest_name():
    write("profiles/p.toml", '[cluster]\nbackend = "slurm"\npartiton = "a"')
    keys = {"ouput": ["a"], "time_limit": "1h", "tags": ["x"], "resources": {"thread": 2}}
    workflow("[config]\ndepth = 1\n[citation]\nauthors = []", rule("r", "x", **keys))
    found = {problem["key"]: problem["message"] for problem in problems("--profile", "p", "dept=2", level="warning")}
    hints = {"ouput": "'output'", "time_limit": "[rules.resources]", "resources.thread": "'threads'"}
    hints |= {"cluster.partiton": "'partition'", "config.dept": "'depth'"}
    assert found.keys() == hints.keys()
    assert all(hint in found[key] for key, hint in hints.items())


@pytest.mark.parametrize(
    "keys", [{"input": ["absent"]}, {"environment": {"conda": "absent.yaml"}}, {"script": "absent.py"}]
)
def test_a_missing_file_warns_until_the_run(keys):
    workflow(rule("first", "touch started"), rule("r", "x", **keys))
    assert "absent" in problems(level="warning")[0]["message"]
    assert "absent" in invoke("run", status=2).stderr
    assert not os.path.exists("started")


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ('backend = "slrum"', "unknown cluster backend 'slrum' — expected slurm, pbs, sge, or lsf"),
        ('partition = "a"', "is required"),
        ('backend = "slurm"\nwalltime = "10:30"', "ambiguous"),
        ('backend = "slurm"\naccount = "a\\n#SBATCH --exclusive"', "one line"),
    ],
)
def test_a_bad_cluster_block(block, words):
    write("profiles/p.toml", f"[cluster]\n{block}")
    workflow(rule("r", "x"))
    (problem,) = problems("--profile", "p")
    assert problem["file"] == "profiles/p.toml"
    assert words in problem["message"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.oxoflow"], "No such file"),
        (["--profile", "nope"], "profiles/nope.toml"),
        (["-t", "aling"], "did you mean 'align'"),
        (["--samples", ""], "empty"),
        (["-t", ""], "empty"),
        (["--samples", "S3"], 'no sample "S3"'),
        (["--samples", "first:x"], "first:2"),
        (["--samples", "@absent.csv"], "No such file"),
        (["main.oxoflow", "stray"], "KEY=VALUE"),
        (["--max-memory", "2GB"], '"2G"'),
    ],
)
def test_bad_arguments(arguments, words):
    workflow(SAMPLES, rule("align", "x {sample}"))
    assert words in invoke("run", *arguments, status=2).stderr


def test_a_rule_file_from_windows():
    write("main.oxoflow", '\ufeff[workflow]\r\nname = "w"\r\n[[rules]]\r\nname = "r"\r\nshell = """\r\na\r\nb"""\r\n')
    assert commands() == {"r": "a\nb"}


def with_sheet(text, name="sheet.csv"):
    write(name, text)
    workflow(rule("r", "{sample}"), header=f'sample_groups_file = "{name}"')


@pytest.mark.parametrize(
    "text",
    [
        'name,samples\ncase,"007,1e3"\n',
        "name\tsamples\ncase\t007, 1e3\n",
        "\ufeffName;Samples\r\ncase;007,1e3\r\n",
        "name,samples\rcase,007\rcase,1e3",
        'Samples,,\nExported today,,\n,,\n"Group","Sample ID",\n\n case , 007 ,\n,,\ncase,1e3,\n',
        "sep=;\nsample;group\n# a comment\n007;case\nsample;group\n1e3;case\n",
    ],
)
def test_sheets_as_they_are_saved(text):
    with_sheet(text)
    assert commands() == {"r_case_007": "007", "r_case_1e3": "1e3"}


def test_sheets_bring_metadata_and_pairs():
    write("s.json", '[{"name": "g", "samples": ["a"], "metadata": {"lane": 3}}]')
    write("p.tsv", "Pair ID\tTumor\tNormal\tTissue\nP\tT\t\tleft lung\n")
    header = 'sample_groups_file = "s.json"\npairs_file = "p.tsv"'
    workflow(rule("s", "{sample} {lane}"), rule("p", "{experiment} <{control}> {tissue:q}"), header=header)
    assert commands() == {"s_g_a": "a 3", "p_P": "T <> 'left lung'"}


@pytest.mark.parametrize(
    ("text", "key", "words"),
    [
        ("name,samples\ncase,a,b\n", "line 2", "quotes"),
        ("name,samples\ncase,a\nother,\n", "line 3", "no sample"),
        ("sample,sample_id\na,b\n", "line 1", "two columns"),
        ('sample,note\na,"5 cm\nb,none\n', "line 2", "never closed"),
        ('sample,note\na,"two\nlines"\nb,"', "line 4", "never closed"),
        ("case,a\n", None, "no header"),
        ("name,samples\ncase,é\n".encode("cp1252"), "line 2", "UTF-8"),
    ],
)
def test_an_unclear_sheet_names_the_line(text, key, words):
    with_sheet(text)
    problem = problems()[0]
    assert (problem["file"], problem["key"]) == ("sheet.csv", key)
    assert words in problem["message"]


def test_a_column_can_be_written_as_the_sheet_spells_it():
    write("s.csv", "Sample,Read_Length\na,100\n")
    workflow(rule("r", "{sample} {Read_Length} {read_length}"), header='sample_groups_file = "s.csv"')
    assert commands() == {"r_samples_a": "a 100 100"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("note,sample\n#N/A,a\nfine,b\n", "spreadsheet error #N/A"),
        ("sample,depth\na,#DIV/0!\nb,3\n", "spreadsheet error #DIV/0!"),
        ("group,sample\ncase,a\nCase,b\n", '"case" and "Case" are two groups'),
    ],
)
def test_a_doubtful_cell_warns_and_its_row_is_kept(text, words):
    with_sheet(text)
    (warning,) = problems(level="warning")
    assert words in warning["message"]
    assert list(commands().values()) == ["a", "b"]


@pytest.mark.parametrize(
    ("shell", "words"),
    [
        ("x {sample} {tissue}", "{tissue} is unbound"),
        ('x "{tissue:q}"', "{tissue:q} is unbound"),
        ("awk '{print}' > {ouput} # it's", "did you mean 'output'"),
        ("x {wildcards.sample}", "did you mean 'sample'"),
    ],
)
def test_a_placeholder_that_nothing_fills_warns(shell, words):
    workflow(SAMPLES, rule("r", shell))
    (warning,) = problems(level="warning")
    assert words in warning["message"]
