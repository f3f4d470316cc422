"""Makes the manual pages from `--help`, the files of this folder and the sections of docs/.

Usage: pages.py PROGRAM DIRECTORY DEPFILE

NAME.SECTION.md is a page, and verbs.md adds to the verbs' pages. In either, a line
`<!-- include: policy.md#paths -->` stands for that text of docs/, as far as the next heading.
Without `#`, it stands for the whole page.
"""

import re
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import roff

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent / "docs"

_INCLUDE = re.compile(r"^<!-- include: ([\w.-]+)#?(\S*) -->$", re.MULTILINE)
_LINK = re.compile(r"\[([^\[\]]+)\]\(([\w./-]*)#?([\w-]*)\)")


@dataclass
class Page:
    name: str
    section: str
    summary: str
    markdown: str

    @property
    def reference(self) -> str:
        return f"{self.name}({self.section})"


def sections(markdown: str) -> dict[str, str]:
    """The text beneath each heading, by the heading's anchor."""
    found = {}
    for part in re.finditer(r"^#+ (.*)\n((?:```(?s:.*?)^```\n|(?!#+ ).*\n)*)", markdown, re.M):
        found[re.sub(r"[^\w-]", "", part[1].lower().replace(" ", "-"))] = part[2]
    return found


class Help:
    """What `runwax WORDS --help` prints. src/cli/usage.cpp has the layout."""

    def __init__(self, text: str) -> None:
        head, *parts = re.split(r"^([A-Z][a-z]+):\n", text, flags=re.MULTILINE)
        usage, *paragraphs = head.strip().split("\n\n")
        self.paragraphs: list[str] = paragraphs
        self.synopsis = usage.removeprefix("Usage: ")
        self.parts = dict(zip(parts[::2], parts[1::2]))

    def rows(self, heading: str) -> list[tuple[str, str]]:
        unwrapped = re.sub(r"\n {7,}", " ", self.parts.get(heading, ""))
        return re.findall(r"^ +(\S.*?)  +(.*)", unwrapped, re.MULTILINE)

    def markdown(self, more: str) -> str:
        text = f"## Synopsis\n\n`{self.synopsis}`\n\n"
        if self.paragraphs:
            text += "\n\n".join(["## Description", *self.paragraphs, ""])
        for heading in ("Verbs", "Operands", "Flags"):
            if rows := self.rows(heading):
                text += f"## {heading}\n\n| | |\n| --- | --- |\n"
                for term, meaning in rows:
                    cells = [cell.replace("|", "\\|") for cell in (f"`{term}`", meaning)]
                    text += f"| {cells[0]} | {cells[1]} |\n"
        text += f"\n{more}\n"
        if "Examples" in self.parts:
            text += "## Examples\n\n"
            for example in textwrap.dedent(self.parts["Examples"]).strip().split("\n\n"):
                text += f"```sh\n{example}\n```\n\n"
        return text


def ask(program: str, *words: str) -> str:
    return subprocess.check_output([program, *words], encoding="utf-8")


def verb_pages(program: str, verbs: dict[str, str]) -> list[Page]:
    _, *parts = re.split(r"^## (.*)\n", (HERE / "verbs.md").read_text("utf-8"), flags=re.MULTILINE)
    additions = dict(zip(parts[::2], parts[1::2]))
    families = {verb.split()[0] for verb in verbs if " " in verb}
    if strays := additions.keys() - verbs.keys() - families:
        sys.exit(f"man/verbs.md: there is no verb {', '.join(strays)}")
    pages = []
    for verb in [*verbs, *sorted(families)]:
        members = [f"runwax-{one.replace(' ', '-')}(1)" for one in verbs
                   if one != verb and one.split()[0] == verb.split()[0]]
        more = re.sub("(?m)^###", "##", additions.get(verb, ""))
        text = Help(ask(program, *verb.split(), "--help")).markdown(more)
        text += "## See also\n\n" + ", ".join(["runwax(1)", *members])
        pages.append(Page("runwax-" + verb.replace(" ", "-"), "1",
                          verbs.get(verb, f"the verbs that begin with {verb}"), text))
    return pages


def written_pages() -> list[Page]:
    pages = []
    for path in sorted(HERE.glob("*.[157].md")):
        name, section, _ = path.name.split(".")
        title, text = path.read_text("utf-8").split("\n", 1)
        pages.append(Page(name, section, title[2].lower() + title[3:], text))
    return pages


def all_pages(program: str) -> list[Page]:
    overview = Help(ask(program, "--help"))
    pages = written_pages()
    [first] = [page for page in pages if page.name == "runwax"]
    description, more, last = re.split(r"(?m)^<!-- help.* -->$", first.markdown)
    overview.paragraphs = [description]
    first.markdown = overview.markdown(more) + last
    return pages + verb_pages(program, dict(overview.rows("Verbs")))


class Docs:
    """Fills the pages with the text of docs/, whose links become references to pages."""

    def __init__(self, pages: list[Page]) -> None:
        self.homes: dict[tuple[str, str], list[Page]] = {}
        self.namesakes = {page.name.removeprefix("runwax-") + ".md": page for page in pages}
        for page in pages:
            for file, anchor in _INCLUDE.findall(page.markdown):
                for place in [anchor] if anchor else ["", *sections(self.read(file))]:
                    self.homes.setdefault((file, place), []).append(page)

    @staticmethod
    def read(file: str) -> str:
        return (DOCS / file).read_text("utf-8")

    def fill(self, page: Page) -> str:
        return _INCLUDE.sub(lambda line: self.included(page, line[1], line[2]), page.markdown)

    def included(self, page: Page, file: str, anchor: str) -> str:
        text = self.read(file)
        found = sections(text).get(anchor) if anchor else text.split("\n", 1)[1]
        if found is None:
            sys.exit(f"{page.reference} includes {file}#{anchor}, a heading that docs/{file} "
                     "lacks: name the new one in man/")
        return _LINK.sub(lambda link: self.link(page, link[1], link[2] or file, link[3]), found)

    def link(self, page: Page, words: str, file: str, anchor: str) -> str:
        homes = self.homes.get((file, anchor), [])
        if not anchor and file in self.namesakes:
            homes = [self.namesakes[file]]
        if page in homes:
            return "this page" if words == file else words
        target = homes[0].reference if homes else f"`docs/{file}`"
        return target if words == file else f"{words} (see {target})"


def main() -> None:
    program, directory, depfile = sys.argv[1:]
    program = str(Path(program).resolve())
    version = ask(program, "--version").split()[2]
    pages = all_pages(program)
    docs = Docs(pages)
    files = {Path(directory, f"man{page.section}", f"{page.name}.{page.section}"):
             roff.page(page.name, page.section, f"runwax {version}", page.summary, docs.fill(page))
             for page in pages}
    for folder in {path.parent for path in files}:
        shutil.rmtree(folder, ignore_errors=True)  # it may have the page of a verb that is gone
        folder.mkdir()
    for path, text in files.items():
        path.write_text(text, "ascii")
    sources = [HERE, *HERE.iterdir(), *sorted({DOCS / file for file, _ in docs.homes})]
    names = " ".join(re.sub(r"([ #])", r"\\\1", str(path)).replace("$", "$$") for path in sources)
    Path(depfile).write_text(f"{directory}/man1: {names}\n", "utf-8")


if __name__ == "__main__":
    main()
