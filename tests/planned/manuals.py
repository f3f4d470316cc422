"""What the program says of itself, and the installed manual pages."""

import functools
import re
import textwrap
from pathlib import Path

from harness import execute

_GLYPHS = {r"\-": "-", r"\(aq": "'", r"\(dq": '"', r"\(ga": "`", r"\(ti": "~", r"\(ha": "^",
           r"\&": "", r"\e": "\\", r"\fB": "`", r"\fI": "`", r"\fR": "`"}


@functools.cache
def offered(program: Path, *words: str) -> list[str]:
    """From the parser's own tables, by another way than --help, which the pages are made of."""
    kind, *lines = execute(program, "__complete", "--", *words).lines
    assert kind == "words"
    return [line.split("\t")[0] for line in lines]


def verbs(program: Path) -> list[str]:
    found = []
    for first in offered(program, ""):
        seconds = offered(program, first, "") if "\nVerbs:\n" in help_of(program, first) else []
        found += [f"{first} {second}" for second in seconds] or [first]
    return found


@functools.cache
def help_of(program: Path, verb: str) -> str:
    return execute(program, *verb.split(), "--help").stdout


def help_examples(program: Path, verb: str) -> list[str]:
    text = textwrap.dedent(help_of(program, verb).partition("\nExamples:\n")[2]).strip()
    return text.split("\n\n") if text else []


def page_files(program: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(program.parents[1].glob("share/man/man*/*"))}


class Page:
    """A page's source with its escapes undone. What is bold or italic stands in backquotes."""

    def __init__(self, program: Path, name: str) -> None:
        self.text = re.sub("|".join(map(re.escape, _GLYPHS)), lambda found: _GLYPHS[found[0]],
                           page_files(program)[name].read_text())

    def section(self, heading: str) -> str:
        return self.text.split(f'\n.SH "{heading}"\n')[1].split("\n.SH ")[0] + "\n"

    def tables(self, heading: str) -> list[dict[str, str]]:
        """The lists of a section. Each gives, for each name in a term, the text beneath."""
        return [{name: text
                 for term, text in re.findall(r"^\.TP\n(.*)\n((?:(?!\.TP).*\n)*)", table, re.M)
                 for name in re.findall("`(.+?)`", term)}
                for table in re.split(r"(?m)^\.PP\n", self.section(heading)) if ".TP\n" in table]

    def table_with(self, heading: str, name: str) -> dict[str, str]:
        [table] = [table for table in self.tables(heading) if name in table]
        return table
