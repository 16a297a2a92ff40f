"""The pages on rule files leave out no key or limit, and their examples draw no warning."""

import json
import re

import pytest

from gridflow.workflow.read import limits, schema
from tests.manual import ROOT, follow, marked_blocks
from tests.workflow.support import invoke, problems, write

PAGES = [f"docs/{name}.md" for name in ("rule-files", "sample-sheets", "outputs", "references")]


@pytest.mark.parametrize("page", [*PAGES, "docs/provenance.md"])
def test_the_examples_draw_no_warning(page):
    files = {block.marks["file"]: block.text for block in marked_blocks(page) if "file" in block.marks}
    for path, text in files.items():
        write(path, text)
    found = [problems(path) + problems(path, level="warning") for path in files if path.endswith(".oxoflow")]
    # The reader has yet to make the sources.
    assert found and [one for some in found for one in some if "no rule makes" not in one["message"]] == []


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_the_example_profile_sends_jobs_to_the_scheduler(site):
    follow("docs/rule-files.md", "slurm")
    assert site.executor in {job["executor"] for job in json.loads(invoke("jobs", "--json").stdout)["jobs"]}


def test_every_key_is_described():
    text = "".join((ROOT / page).read_text() for page in PAGES)
    tables = [*schema.Table.__subclasses__(), schema.Document, schema.Profile]
    keys = {key for table in tables for key in (*table.model_fields, *table.unsupported, *table.ignored)}
    assert [key for key in keys if not re.search(rf"[`\[]{key}[`\] ]|\b{key} = ", text)] == []


def test_every_limit_is_stated():
    counts = (limits.INSTANCES, limits.PATHS, limits.PLACEHOLDERS, limits.INCLUDES, limits.NESTING, limits.CHECKPOINTS)
    sizes = (f"{size // 2**20} MiB" for size in (limits.FILE_BYTES, limits.TEXT_CHARACTERS))
    stated = (ROOT / PAGES[0]).read_text().partition("## Limits")[2]
    assert all(f" {limit}" in stated for limit in (*(f"{count:,} " for count in counts), *sizes))
