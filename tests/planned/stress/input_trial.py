"""The figures of docs/limits.md, and calls under caps on memory and time."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from harness import Bundle, Result, Runtime, session
from harness.process import Word
from planned.policy_site import Site, plan
from planned.workspace import Workspace

TOP = session.TESTS.parent
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}
FIGURES = {
    name: int(digits.replace(",", "")) * UNITS.get(unit, 1) for name, digits, unit in re.findall(
        r"^\| ([^|]+) \| ([\d,]+) ?(\w*) \|", (TOP / "docs/limits.md").read_text(), re.MULTILINE)}

# These count what the program uses, so the machine's load does not matter. An arena of malloc's for
# each thread would reserve addresses that are never used.
CAPS = {"wrapper": ["prlimit", f"--as={256 << 20}", "--cpu=5"], "env": {"MALLOC_ARENA_MAX": "1"}}
# A shell's usual limit on open files, and too little time for a quadratic loop.
ROOM = {"wrapper": ["prlimit", "--nofile=1024:", "--cpu=30"], "timeout": 600}


class Trial:
    """Makes calls, each with the same options: CAPS or ROOM."""

    def __init__(self, runtime: Runtime, bundle: Bundle, scratch: Path,
                 options: dict[str, Any]) -> None:
        self.runtime, self.bundle, self.scratch, self.options = runtime, bundle, scratch, options
        self.tree = scratch / "tree"
        self.tree.mkdir()

    @cached_property
    def site(self) -> Site:
        return Site(self.runtime)

    def call(self, *words: Word, **options: Any) -> Result:
        return self.runtime.call(*words, check=False, **self.options, **options)

    def run(self, edit: Callable[[str], str] = str, id: str | None = None) -> Result:
        words = self.runtime.bundle_words(self.bundle, id)
        (self.bundle.path / "config.json").write_text(edit(json.dumps(self.bundle.config)))
        return self.call("run", *words)

    def run_planned(self, **keys: str) -> Result:
        self.site.save()
        self.bundle.annotate(plan(**keys))
        return self.run()

    def check(self, **keys: str) -> Result:
        self.site.save()
        return self.call("check", *(f"-a={key}={value}" for key, value in plan(**keys).items()))

    def digest(self, *flags: Word) -> Result:
        return self.call("digest", self.tree, *flags)

    def export(self) -> list[str]:
        self.site.run(self.bundle.annotate(plan()))
        return self.runtime.call("receipt", "export").lines


def gate_run(trial: Trial, script: str) -> list[Word]:
    """Runs the script in a view, and gives the words of a `gate` that lack only the patch."""
    workspace = Workspace(trial.runtime, trial.bundle)
    workspace.sh(script)
    workspace.save_output(trial.scratch / "patch", "diff", "last")
    export = workspace.save_output(trial.scratch / "export", "receipt", "export", "last")
    return ["gate", export, "--allow-any-input", "--key", workspace.config / "signing.pub",
            "--patch"]


def sparse(path: Path, size: int) -> None:
    with path.open("ab") as file:
        file.truncate(size)


def fake_repository(directory: Path) -> Path:
    """Makes as much of a .git as runwax looks for."""
    (directory / ".git/objects/info").mkdir(parents=True)
    (directory / ".git/HEAD").write_text("ref: refs/heads/main\n")
    return directory / ".git"
