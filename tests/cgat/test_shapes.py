"""The shapes of statement that cgat-core pipelines use give the same text and the same files here."""

from pathlib import Path

import pytest

import gridflow

CONTEXT = {"table": "genes.tsv", "to": "got", "rows": 1, "least": 2.5, "bin-cut": "cut"}
TABLE = "xist\t3\nactb\t8\n"
FAILS = None

SHAPES = {
    "lines": ("sort\n\t\t-k1\n  %(table)s\n  > %(to)s", "actb\t8\nxist\t3\n"),
    "pipes": ("sort %(table)s\n| head -n 1\n| cut -f2 > %(to)s", "8\n"),
    "a failed stage": ("cat absent\n| wc -l > %(to)s", FAILS),
    "awk": ("""awk '{printf("%%d\\t%%s\\n", $2 %% 4, $1)}' %(table)s > %(to)s""", "3\txist\n0\tactb\n"),
    "formatted twice": ("printf '%%%%03d' %(n)d > %%(to)s" % {"n": 7}, "007"),  # noqa: UP031
    "typed": ("awk 'NR > %(rows)i && $2 > %(least)f' %(table)s | %(bin-cut)s -f1 > %(to)s", "actb\n"),
    "semicolons": ("echo a > part;\ncat part part > %(to)s;\nrm part;\n", "a\na\n"),
    "a failed step": ("test -e absent; touch %(to)s", FAILS),
    "chain": ("mkdir sub &&\ncd sub &&\nbasename $PWD > ../%(to)s", "sub\n"),
    "a failure inside a chain": ("test -e absent && true; echo on > %(to)s", "on\n"),
    "bash only": ("comm -12 <(sort %(table)s) <(head -n 1 %(table)s) &> %(to)s", "xist\t3\n"),
    "loop": (
        "for g in x y;\ndo touch ${TMPDIR}/$g.done;\ndone;\necho $(cd $TMPDIR; ls *.done) > %(to)s",
        "x.done y.done\n",
    ),
    "unset variable": ("echo $NOT_SET_ANYWHERE > %(to)s", FAILS),
    "quoted hash": ("sed 's/^/#/'\n%(table)s | grep -c '^#' > %(to)s", "2\n"),
    "comment": ("echo first > %(to)s; # then\necho second > %(to)s", "first\n"),
    "here-document": ("cat > %(to)s <<STOP\ntext\nSTOP", FAILS),
    "a real tab": ("echo 'a\tb' > %(to)s", "a b\n"),
    "early close": ("seq 1000000 | head -n 1 > %(to)s", FAILS),
}


@pytest.fixture(autouse=True)
def table(isolated):
    Path("genes.tsv").write_text(TABLE)


@pytest.mark.parametrize(("statement", "expected"), SHAPES.values(), ids=SHAPES)
def test_shape(statement, expected):
    from cgatcore.pipeline.execution import interpolate_statement

    if expected is FAILS:
        with pytest.raises(OSError) as raised:
            gridflow.run(statement, **CONTEXT)
        (result,) = raised.value.results
    else:
        (result,) = gridflow.run(statement, **CONTEXT)
        assert Path("got").read_text() == expected
    assert result.statement == interpolate_statement(statement, CONTEXT)


def test_errors_can_be_ignored():
    gridflow.run("seq 1000000 | head -n 1 > got", ignore_pipe_errors=True)
    assert Path("got").read_text() == "1\n"
    assert [result.exit_status for result in gridflow.run("exit 3", ignore_errors=True)] == [3]


def test_a_list_shares_its_options():
    job_threads = 2  # noqa: F841
    results = gridflow.run([f"echo {name} $OMP_NUM_THREADS" for name in "ab"], job_memory="10M")
    assert [result.stdout for result in results] == ["a 2\n", "b 2\n"]


def test_nothing_runs_for_an_empty_list_or_a_dry_run():
    assert gridflow.run([]) == gridflow.run("touch got", dryrun=True) == []
    assert not Path("got").exists()


def test_the_folders_of_outfiles_are_made():
    outfiles = ["a/b/one", ["c d/two"]]  # noqa: F841
    gridflow.run("touch %(outfiles)q")
    assert Path("a/b/one").exists()
    assert Path("c d/two").exists()


def test_an_outfile_that_the_statement_never_names_is_not_waited_for():
    outfile = "done/step.sentinel"
    gridflow.submit("true", cluster_latency_wait="1h").result(timeout=120)
    Path(outfile).touch()


def test_a_verbatim_script():
    (result,) = gridflow.run("# Two lines.\ncat <<STOP\n\t100%\nSTOP\necho end", verbatim=True)
    assert result.stdout == "\t100%\nend\n"
