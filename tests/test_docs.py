import re

import pytest

from experiments import write_results
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("path", write_results.PAGES, ids=lambda path: path.name)
def test_the_pages_show_the_stored_results(path):
    page = path.read_text(encoding="utf-8")
    assert write_results.with_current_tables(page) == page


def test_a_table_is_rewritten_from_its_rows():
    page = write_results.with_current_tables("<!-- starcaps_search -->\nstale\n<!-- end -->")
    assert "stale" not in page
    assert "| rate 0.03 | 97.60 |" in page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r'(?:\]\(|src=")([^)"]+)', page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
