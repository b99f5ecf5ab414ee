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


@each_page
def test_source_paths_exist(page):
    folders = "abi|bench|cmake|examples|fuzz|include|lab|man|scripts|src|tests"
    paths = re.findall(rf"`((?:{folders})/[\w./*-]*)`", page.read_text())
    assert [path for path in paths if not any(ROOT.glob(path.rstrip("/")))] == []


def test_the_architecture_page_lists_every_source_folder():
    text = (ROOT / "docs/architecture.md").read_text()
    folders = {path.name for path in (ROOT / "src").iterdir() if path.is_dir()}
    assert set(re.findall(r"`src/(\w+)`", text)) == folders


def test_the_names_in_the_contributors_guide_exist():
    files = [*ROOT.glob("src/**/*.[ch]"), *ROOT.glob("include/sheaf/*.h")]
    words = set(re.findall(r"\w+", "".join(path.read_text() for path in files)))
    text = (ROOT / "CONTRIBUTING.md").read_text()
    names = re.findall(r"`(\w+)\(\)`", text)
    names += re.findall(r"`(?:struct|enum) (\w+)`", text)
    assert names and set(names) - words == set()


def test_the_tests_that_the_rfc_tables_cite_exist():
    """They are written as `test_FOLDER_NAME`: `case`, `case`; and so on."""
    text = (ROOT / "docs/rfcs.md").read_text()
    cited = re.findall(r"`test_(\w+?)_(\w+)`((?:[:,] `(?!test_)\w+`)*)", text)
    assert len(cited) > 100
    missing = []
    for folder, name, cases in cited:
        path = ROOT / f"tests/{folder}/test_{name}.c"
        words = re.findall(r"\w+", path.read_text()) if path.exists() else []
        missing += [] if words else [path]
        missing += [case for case in re.findall(r"\w+", cases) if case not in words]
    assert missing == []
