"""The public example files of oxo-flow, where a copy lies beside the checkout."""

import shutil
from pathlib import Path

import pytest

from tests.workflow.support import ROOT, gridflow, planned, problems, profile, status, write

GALLERY = ROOT.parent / "shared/samples/oxoflow"

pytestmark = pytest.mark.skipif(not GALLERY.is_dir(), reason="oxo-flow's examples are not here")

CHROMOSOMES = [f"chr{number}" for number in range(1, 6)]


def fetch(number):
    return shutil.copy(next(GALLERY.glob(f"{number}_*.oxoflow")), ".")


@pytest.mark.parametrize(
    ("number", "count", "name", "needs", "words"),
    [
        ("01", 1, "greet", [], "> hello.txt"),
        ("02", 3, "summarize", ["transform"], "tail -n +2 data/filtered.csv"),
        ("03", 7, "aggregate", [f"analyze_all_sample{letter}" for letter in "ABC"], "sampleB.stats.txt analysis/"),
        (
            "04",
            6,
            "gather_gvcf",
            [f"haplotype_caller_{name}" for name in CHROMOSOMES],
            "variants/sample.chr5.g.vcf.gz;",
        ),
        ("07", 22, "combine_gvcfs", [f"haplotype_caller_cohort_NA128{n}" for n in (78, 79, 80)], "variants/NA12880.g"),
        ("10", 11, "variant_calling_combine", [f"variant_calling_{name}" for name in CHROMOSOMES], "chr/chr1.g.vcf.gz"),
        ("11", 6, "report", ["fastqc", "wgs_coverage", "vep_annotate"], "--out reports/sample_report.html"),
        ("15", 24, "mutect2_CASE_002", ["bqsr_experiment_CASE_002", "bqsr_control_CASE_002"], "-normal CTRL_02"),
    ],
)
def test_plans(number, count, name, needs, words):
    instances = planned(fetch(number))
    assert len(instances) == count
    assert instances[name]["depends_on"] == needs
    assert words in instances[name]["command"]
    assert all("not exist" in one["message"] or one["key"] == "report" for one in problems(level="warning"))


@pytest.mark.parametrize("site", ["local", "slurm", "sge-drmaa"], indirect=True)
def test_outputs_are_the_same_everywhere(site):
    for letter in "ABC":
        write(f"raw/sample{letter}.txt", f"z {letter}\n\na\n")
    for number in ("01", "02", "03"):
        gridflow("run", fetch(number), *(() if site == "local" else profile(site)))
        assert all(instance["job_id"] for instance in status()["instances"])
    assert Path("hello.txt").read_text().startswith("Hello from")
    kept = sum(number * 37 % 1000 > 500 for number in range(1, 101))
    assert Path("results/summary.txt").read_text().splitlines()[1].endswith(f": {kept}")
    report = Path("results/combined_report.txt").read_text().splitlines()[3:]
    assert [line.split()[1] for line in report] == [word for one in "ABC" for word in (f"sample{one}", "2", "3", "6")]
