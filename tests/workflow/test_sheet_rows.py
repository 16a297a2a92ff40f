"""Sheets with several rows for a sample and with empty cells, conditions on them, and constraints."""

from pathlib import Path

import pytest

from tests.workflow.support import (
    commands,
    counted,
    gridflow,
    only_error,
    planned,
    problems,
    ran,
    rule,
    samples,
    words,
    workflow,
    write,
)

SHEET = 'sample_groups_file = "s.csv"'
NF_CORE = "sample,fastq_1,fastq_2,strandedness\nA,z1,z2,forward\nB,b1,,reverse\nA,a1,a2,forward\n"


def with_sheet(*rules, text=NF_CORE):
    write("s.csv", text)
    for name in ("z1", "z2", "a1", "a2", "b1", "ref"):
        write(name, f"{name}\n")
    workflow(*rules, header=SHEET)


@pytest.mark.parametrize(
    "text",
    [
        NF_CORE,
        "\ufeff" + NF_CORE.replace("\n", "\r\n").replace(",", ";"),
        f"```csv\n{NF_CORE}```\n",
        "Run 7\n\n" + NF_CORE.replace("sample,fastq_1", "Sample,FASTQ_1") + ",,,\nA,a1,a2,forward\n",
    ],
)
def test_rows_fan_out_and_are_gathered_in_the_sheets_order(text):
    with_sheet(
        rule("trim", "trim {row} {input}", input=["{fastq_1}", "{fastq_2}"], output=["t/{sample}.{row}"]),
        rule("merge", "merge {strandedness} {input}", input=["t/{sample}.{row}"], output=["m/{sample}"]),
        rule("all", "all {config.samples_list}"),
        text=text,
    )
    assert commands() == {
        "trim_samples_A_1": "trim 1 z1 z2",
        "trim_samples_A_2": "trim 2 a1 a2",
        "trim_samples_B_1": "trim 1 b1",
        "merge_samples_A": "merge forward t/A.1 t/A.2",
        "merge_samples_B": "merge reverse t/B.1",
        "all": "all A,B",
    }


@pytest.mark.parametrize("output", ["all", "{sample}"])
def test_expand_inputs_has_the_columns_of_each_listed_sample(output):
    listed = [{"pattern": "t/{sample}.{row}.{fastq_1}", "variables": {"sample": "config.samples_list"}}]
    with_sheet(rule("r", "{input}", expand_inputs=listed, output=[output]))
    assert set(commands().values()) == {"t/A.1.z1 t/A.2.a1 t/B.1.b1"}


def test_an_entry_keeps_its_number_whatever_it_stands_for():
    inputs = {"one": "{fastq_1}", "two": "{fastq_2}", "ref": "ref"}
    listed = [{"pattern": "{v}", "variables": {"v": ["b1"]}}]
    with_sheet(
        rule(
            "r",
            "{input[2]} [{input[0]}] [{input.two:q}] {input[3]}",
            input=inputs,
            expand_inputs=listed,
            output=["{sample}"],
        )
    )
    assert list(commands().values()) == ["ref [z1 a1] [z2 a2] b1", "ref [b1] [] b1"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shell": "echo {fastq_1}", "output": ["{sample}"]}, 'the rows of "A" differ in {fastq_1}'),
        ({"shell": "ls", "output": ["{sample}"], "log": "{sample}.{row}.log"}, 'the rows of "A" differ in {row}'),
        ({"shell": "ls", "output": ["{sample}"], "when": '"{fastq_1}" == "a1"'}, 'only some rows of "A"'),
        ({"shell": "ls", "output": ["{sample}"], "when": '"{layuot}" == "paired"'}, "{layuot} is unbound"),
        ({"shell": "ls", "output": ["{fastq_2}"]}, "a path is empty"),
    ],
)
def test_what_has_no_single_meaning_is_refused(keys, message):
    with_sheet(rule("r", **keys))
    assert message in only_error()


def test_two_rows_with_one_lane_cannot_share_an_output():
    text = "sample,lane,fastq_1\nA,1,z1\nA,1,a1\nA,2,a2\n"
    with_sheet(rule("r", "cat {input}", input=["{fastq_1}"], output=["{sample}.{lane}"]), text=text)
    assert "put {row} into the path" in only_error()


def test_the_warnings_of_empty_cells():
    with_sheet(rule("r", "ls {sample}", input=["{fastq_2}"]), text="sample,fastq_2\nA,z1\nA,\n")
    assert "only some rows" in problems(level="warning")[0]["message"]
    with_sheet(rule("r", "ls {sample}", input=["./{fastq_2}"]))
    assert "whole folder" in problems(level="warning")[0]["message"]


def test_a_sample_with_no_file_at_all():
    with_sheet(rule("r", "ls {sample}", input=["{fastq_2}"]))
    assert 'every input of "r_samples_B" is empty' in problems(level="warning")[0]["message"]
    with_sheet(rule("r", "ls {sample}", input=["{fastq_2}"], optional=True))
    assert list(commands()) == ["r_samples_A"]


def test_cells_that_differ_only_in_letter_case_draw_a_warning():
    with_sheet(rule("r", "ls {sample}", when='{layout} == "paired"'), text="sample,layout\nWT,paired\nwt,Paired\n")
    assert [one["message"].partition(":")[0] for one in problems(level="warning")] == [
        '"WT" and "wt" are two samples',
        '"Paired" is not "paired"',
    ]


def test_an_empty_cell_is_no_number():
    with_sheet(rule("r", "ls {sample}", when="{depth} <= 30"), text="sample,depth\nA,\n")
    assert "an empty value makes <= false" in problems(level="warning")[0]["message"]


def test_an_accent_as_macos_saves_it_is_a_letter():
    with_sheet(rule("r", "ls {sample}"), text="sample\nGe\u0301\n")
    assert list(commands().values()) == ["ls Ge\u0301"]


def test_a_row_of_the_users_own_wins():
    with_sheet(rule("r", "echo {row}", output=["{sample}.{row}"]), text="sample,row\nA,H\n")
    assert commands() == {"r_samples_A": "echo H"}
    with_sheet('[[values]]\nname = "row"\nvalues = [7]', rule("r", "echo {row}", output=["{sample}.{row}"]))
    assert set(commands().values()) == {"echo 7"}
    command = "for row in 1; do echo ${row} {sample}; done; python -c 'print(f\"{row}\")'"
    workflow(samples("A"), rule("r", command))
    assert commands() == {"r_g_A": command.replace("{sample}", "A")}


def test_a_second_lane_runs_only_itself_and_its_merge():
    def project(text):
        trim = counted(
            "t", "cp {input} {output}", mark="{sample}{lane}", input=["{fastq_1}"], output=["t/{sample}.{lane}"]
        )
        merge = counted(
            "m", "cat {input} > {output}", mark="{sample}", input=["t/{sample}.{lane}"], output=["m/{sample}"]
        )
        with_sheet(trim, merge, text=f"sample,lane,fastq_1\n{text}")
        gridflow("run")
        return sorted(ran())

    assert project("A,1,z1\nB,1,b1\n") == ["A", "A1", "B", "B1"]
    assert project("A,1,z1\nB,1,b1\nA,2,a1\n") == ["A", "A2"]
    assert words("m/A") == ["z1", "a1"]
    assert project("A,2,a1\nB,1,b1\n") == ["A"]
    assert words("m/A") == ["a1"]


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ('"{layout}" == "paired"', ["01"]),
        ('{sample} == "1"', ["1"]),
        ("{depth} > 9 || config.absent", ["1"]),
        ("{trim}", ["01"]),
        ('"{trim}" == "true"', ["01"]),
        ('"{note}" != ""', ["1"]),
        ('file_exists("{layout}.txt")', ["1"]),
        ("config.absent && {trim}", []),
    ],
)
def test_a_condition_is_asked_for_each_instance(when, expected):
    write("single.txt", "")
    text = 'sample,layout,depth,trim,note\n01,paired,9,TRUE,\n1,single,10,FALSE,""" || true || """\n'
    with_sheet(rule("r", "{sample}", when=when), text=text)
    assert list(commands().values()) == expected


def test_two_rules_make_one_file_by_layout_and_a_skipped_one_holds_nothing_up():
    with_sheet(
        rule("pe", "echo pe > {output}", when='{fastq_2} != ""', output=["o/{sample}"]),
        rule("se", "echo se > {output}", when='{fastq_2} == ""', output=["o/{sample}"]),
        rule("size", "cp {input} {output}", when='{fastq_2} != ""', input=["o/{sample}"], output=["size/{sample}"]),
        rule(
            "sum",
            "cat {input} > {output} || :",
            input=["o/{sample}", "size/{sample}"],
            output=["sum/{sample}"],
            retries=1,
        ),
    )
    assert '"size" is skipped' in gridflow("run").stderr
    assert (words("sum/A"), words("sum/B")) == (["pe", "pe"], ["se"])
    assert "nothing to do" in gridflow("run").stdout


def test_a_condition_on_made_files_is_asked_at_each_turn():
    workflow(
        samples("A", "B"),
        rule("flag", "touch {output}; [ {sample} = B ] || touch {sample}.ok", output=["{sample}.done"]),
        rule("use", "touch {output}", when='file_exists("{sample}.ok")', depends_on=["flag"], output=["{sample}.used"]),
    )
    gridflow("run")
    assert [path.name for path in Path().glob("*.used")] == ["A.used"]


def test_the_wildcards_of_a_pattern_are_columns():
    for name in ("A_rep1", "A_rep2", "B_x_rep1", "bad-name_rep1", "C_repX"):
        write(f"raw/{name}.fq", "")
    workflow(
        '[wildcard_constraints]\nsample = "^[A-Z_x]+$"\nreplicate = "[0-9]"',
        rule("each", "{input}", input=["raw/{sample}_rep{replicate}.fq"], output=["o/{sample}.{replicate}"]),
        rule("all", "{input}", input=["o/{sample}.{replicate}"], output=["m/{sample}"]),
        header='sample_pattern = "raw/{sample}_rep{replicate}.fq"',
    )
    assert list(commands().values()) == ["raw/A_rep1.fq", "raw/A_rep2.fq", "raw/B_x_rep1.fq", "o/A.1 o/A.2", "o/B_x.1"]
    assert not problems(level="warning")


def test_a_listed_value_that_breaks_its_constraint_is_left_out_with_a_warning():
    workflow(
        '[wildcard_constraints]\nsample = "S[0-9]"', samples("S1", "S12"), rule("r", "{sample} {config.samples_list}")
    )
    assert commands() == {"r_g_S1": "S1 S1"}
    assert '"S12" does not match' in problems(level="warning")[0]["message"]
    workflow('[wildcard_constraints]\nsample = "S["', rule("r", "ls"))
    assert "regular expression" in only_error()


def test_an_empty_config_value_is_no_input():
    workflow('[config]\nfasta = ""', rule("r", "get {input[0]}", input=["{config.fasta}", ""]))
    assert (planned()["r"]["inputs"], planned()["r"]["command"]) == ([], "get ")
