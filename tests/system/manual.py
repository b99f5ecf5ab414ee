"""Reads the code blocks of the manual, so that tests can run them as they stand.

A section with `sh` blocks is a recipe. Its blocks run in order, as one script. A block
marked `file=PATH` is saved there first. Each line of a `text` block must appear in the
output, in that order, where "..." stands for any text.
"""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])

_FENCED = re.compile(r"^```(\w*)(?: file=(\S+))?\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    section: str
    language: str
    file: str | None
    text: str


@dataclass(frozen=True)
class Recipe:
    name: str
    commands: list[str]
    files: dict[str, str]
    output: list[str]

    @property
    def script(self):
        return "".join(self.commands)

    def uses(self, programs):
        return [name for name in programs if re.search(rf"\b{name}\b", self.script)]

    def is_satisfied_by(self, output):
        lines = iter(output.splitlines())
        patterns = [".*".join(map(re.escape, x.split("..."))) for x in self.output]
        return all(any(re.fullmatch(p, line) for line in lines) for p in patterns)


def prose(text):
    """Markdown without its fenced blocks."""
    return _FENCED.sub("", text)


def anchor(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def anchors(text):
    return [anchor(heading) for heading in _HEADING.findall(prose(text))]


def blocks(page):
    text = (ROOT / page).read_text()
    return [
        Block(anchors(text[: found.start()])[-1], *found.groups())
        for found in _FENCED.finditer(text)
    ]


def code(page, language):
    return [block.text for block in blocks(page) if block.language == language]


def recipes(page):
    everything = blocks(page)
    for section in dict.fromkeys(b.section for b in everything if b.language == "sh"):
        own = [block for block in everything if block.section == section]
        yield Recipe(
            name=f"{Path(page).stem}#{section}",
            commands=[block.text for block in own if block.language == "sh"],
            files={block.file: block.text for block in own if block.file},
            output="".join(b.text for b in own if b.language == "text").splitlines(),
        )
