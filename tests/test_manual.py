"""The manual is whole and short, its links lead somewhere, and each of its examples runs."""

import re
from pathlib import Path

import pytest

from tests.manual import PAGES, ROOT, RUNNERS, assert_shown, follow, marked_blocks

MOST_WORDS = 23_500

each_page = pytest.mark.parametrize("page", PAGES)


def prose(path):
    return re.sub(r"^```.*?^```$", "", path.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """The file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(ROOT / page))
    return [(((ROOT / page).parent / path).resolve() if path else ROOT / page, anchor) for path, anchor in found]


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def walks():
    """Each page that has something to run, on this machine and on every site that it names."""
    for page in PAGES:
        run = [block for block in marked_blocks(page) if block.language in RUNNERS and "test" not in block.marks]
        for site in sorted({block.marks.get("site", "local") for block in run}):
            # An example may take a whole node, which would stall another test's jobs.
            yield pytest.param(page, site, marks=[] if site == "local" else [pytest.mark.alone])


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{target}#{anchor}"


def test_the_index_has_every_page():
    assert {ROOT / page for page in PAGES[1:]} - {target for target, _ in links("README.md")} == set()


def test_the_length():
    assert sum(len((ROOT / page).read_text().split()) for page in PAGES) <= MOST_WORDS


@pytest.mark.parametrize(("page", "site"), list(walks()), indirect=["site"])
def test_a_reader_can_follow(page, site):
    assert follow(page, site)


@each_page
def test_no_block_is_left_out(page):
    blocks = marked_blocks(page)
    assert len(re.findall(r"^\s*(?:```|~~~)", (ROOT / page).read_text(), re.MULTILINE)) == 2 * len(blocks)
    has_command = False
    for language, marks, text in blocks:
        assert marks.keys() <= {"file", "status", "site", "test"}, marks
        if "test" in marks:
            runner = (ROOT / marks["test"]).read_text()
            has_each_command = all(line.partition("#")[0].strip() in runner for line in text.splitlines())
            assert Path(page).stem in runner or has_each_command, f"{marks['test']} does not read {page}"
        elif "file" in marks:
            has_run = any(one.language in RUNNERS and "file" not in one.marks for one in blocks)
            assert has_run, f"nothing uses {marks['file']}"
        else:
            assert language in RUNNERS or (language == "text" and has_command), f"nothing runs:\n{text}"
        has_command = has_command or language in RUNNERS


def test_shown_output_is_compared():
    assert_shown("job ... ended\nA  B", "A B\njob 7 ended\n")
    with pytest.raises(AssertionError, match="The manual shows 'job 8 ended'"):
        assert_shown("job 8 ended", "job 7 ended\n")
