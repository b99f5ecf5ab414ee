"""Everything that the manual refers to must exist: pages, sections, files and tests."""

import re

import pytest
from manual import PAGES, ROOT, anchors, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def links(page):
    """The file and the section that each relative link leads to."""
    for target in re.findall(r"\]\(([^):]+)\)", prose(page.read_text())):
        path, _, section = target.partition("#")
        yield (page.parent / path).resolve() if path else page, section


@each_page
def test_links_lead_to_a_file_and_its_section(page):
    for file, section in links(page):
        assert file.exists()
        assert not section or section in anchors(file.read_text()), file


def test_the_readme_links_to_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {readme} <= {file for file, _ in links(readme)}
