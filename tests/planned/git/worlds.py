"""A directory with a repository and its owner's home, and what git says of it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Result, User, session
from harness.process import PATH, Unavailable, Word, execute
from planned.workspace import Tree, install, tree_at

# Each path's mode and id.
Entries = dict[str, str]


def find_git(origin: str) -> Path:
    if origin == "debian":
        return Path("/usr/bin/git")
    prefix = session.TESTS.parent / ".cache/git"
    if not (prefix / "installed").exists():
        failure = prefix.with_suffix(".failure")
        raise Unavailable(failure.read_text().strip() if failure.exists() else
                          "conda-forge's git is not installed: run contrib/install-packages test")
    return prefix.resolve() / "bin/git"


def install_git(rootfs: Path, program: Path) -> None:
    """Under /opt, since conda-forge's may lie where a run has a mount, such as in /tmp."""
    install(rootfs, str(program))
    prefix = program.parents[1]
    if prefix != Path("/usr"):
        (rootfs / prefix.relative_to("/")).rename(rootfs / "opt")
        program = Path("/opt/bin/git")
    (rootfs / "bin/git").symlink_to(program)


@dataclass(frozen=True)
class World:
    path: Path
    program: Path
    user: User | None

    @property
    def top(self) -> Path:
        return self.path / "top"

    @property
    def env(self) -> dict[str, str]:
        return {"HOME": str(self.path / "home"), "PATH": f"{self.program.parent}:{PATH}",
                "GIT_CONFIG_NOSYSTEM": "1"}

    def call(self, *words: Word, within: str = "top", check: bool = True) -> Result:
        options: dict[str, Any] = self.user.popen_options if self.user else {}
        # git-lfs installs hooks, which only take time.
        env = self.env | {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.hooksPath",
                          "GIT_CONFIG_VALUE_0": str(self.path / "home/hooks")}
        options.update(env=env, cwd=self.path / within)
        return execute(*words, check=check, **options)

    def git(self, *words: Word, within: str = "top") -> str:
        """It leaves the index as it is."""
        return self.call(self.program, "--no-optional-locks", *words, within=within).stdout

    def paths(self, *words: Word, within: str = "top") -> list[str]:
        return self.git(words[0], "-z", *words[1:], within=within).split("\0")[:-1]

    def files(self) -> Tree:
        return tree_at(self.top)

    def ignored(self) -> set[str]:
        """In submodules too."""
        tops = [os.path.relpath(git.parent, self.top) for git in self.top.rglob(".git")]
        return {os.path.normpath(f"{top}/{path}") for top in tops for path in self.paths(
            "ls-files", "--others", "--ignored", "--exclude-standard", within=f"top/{top}")}

    def dirty(self) -> set[str]:
        return {line[3:] for line in self.paths("status", "--porcelain", "-uall", "--no-renames")}

    def id_of(self, name: str, within: str = "top") -> str:
        """Empty if there is none."""
        return self.call(self.program, "rev-parse", "-q", "--verify", name, within=within,
                         check=False).stdout.strip()

    def refs(self) -> dict[str, str]:
        """The commit of each."""
        lines = self.git("for-each-ref", "--format=%(refname) %(objectname) %(*objectname)")
        return {line.split()[0]: line.split()[-1] for line in lines.splitlines()}

    def entries(self, tree: str) -> Entries:
        records = self.paths("ls-tree", "-r", tree) if tree else []
        return {path: entry for entry, path in (record.split("\t", 1) for record in records)}

    def own_state(self) -> dict[str, bytes]:
        """What each repository here has beside its objects, its refs and their logs."""
        changing = {"objects", "refs", "logs", "reftable", "lfs"}
        return {str(path): path.read_bytes() for git in self.path.rglob(".git")
                for path in git.rglob("*")
                if path.is_file() and not changing & set(path.relative_to(git).parts)}
