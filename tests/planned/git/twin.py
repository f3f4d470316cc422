"""The oracle: a copy of a world, in which a workload's commands run directly."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from harness.process import execute
from planned.git.workloads import MODULE
from planned.git.worlds import Entries, World
from planned.workspace import Tree

# A workload calls `left` with a commit that it is about to leave on a detached HEAD.
PRELUDE = "export GIT_EDITOR=true; left() { :; }\n"
_NOTING = 'left() { git rev-parse "$1" >> "$HOME/left"; }\n'


@dataclass
class Outcome:
    output: str
    complaints: str
    files: Tree
    ignored: set[str]
    head: str
    refs: dict[str, str]  # the branches and tags that lead to a new commit
    stashes: list[str]  # each as `describe_stash` has it
    left: list[str]
    commits: set[str]  # all that are new, even if nothing reaches them
    committed: Entries
    added: Entries  # after `git add -A`
    module: str  # the submodule's commit


def describe_stash(world: World, stash: str, by_id: bool) -> str:
    """A stash's message has the id of its parent, which may be another in the view."""
    if by_id:
        return stash
    parents = world.git("rev-parse", f"{stash}^@").split()
    return world.git("rev-parse", parents[0], *(f"{one}^{{tree}}" for one in [stash, *parents]))


def module_commit(world: World) -> str:
    return world.id_of("HEAD", f"top/{MODULE}") if (world.top / MODULE / ".git").exists() else ""


@contextlib.contextmanager
def _copy_in_its_place(world: World) -> Iterator[None]:
    """Worktrees and submodules name their repositories by absolute paths."""
    aside = world.path.with_name("aside")
    world.path.rename(aside)
    execute("cp", "-a", aside, world.path)
    try:
        yield
    finally:
        world.path.rename(world.path.with_name("twin"))
        aside.rename(world.path)


def _commits(world: World) -> set[str]:
    lines = world.git("cat-file", "--batch-all-objects", "--batch-check").splitlines()
    return {line.split()[0] for line in lines if " commit " in line}


def run_twin(world: World, prefix: str, script: str, stashes_by_id: bool) -> Outcome:
    """Like a view, it begins without the ignored files."""
    with _copy_in_its_place(world):
        for path in world.ignored():
            (world.top / path).unlink()
        old = _commits(world)
        result = world.call("/bin/busybox", "sh", "-c", PRELUDE + _NOTING + script,
                            within=f"top/{prefix}")
        new = _commits(world) - old
        files, ignored, head = world.files(), world.ignored(), world.id_of("HEAD")
        stashes = world.git("stash", "list", "--format=%H").split()
        left = world.path / "home/left"
        world.git("add", "-A", "--sparse")
        return Outcome(
            result.stdout, result.stderr, files, ignored, head,
            {name: commit for name, commit in world.refs().items()
             if commit in new and name != "refs/stash"},
            [describe_stash(world, stash, stashes_by_id) for stash in stashes],
            left.read_text().split() if left.exists() else [], new, world.entries(head),
            world.entries(world.git("write-tree").strip()), module_commit(world))
