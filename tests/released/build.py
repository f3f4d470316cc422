"""Builds a release from this repository's history, and upgrades an installed tree."""

import fcntl
import shutil
import tempfile
from pathlib import Path

from harness import execute, session
from harness.process import Unavailable

_TOP = session.TESTS.parent
_CACHE = _TOP / ".cache/released"
_BUILD_SECONDS = 3600


def installed_tree(commit: str) -> Path:
    """It is built once, and kept in .cache."""
    tree = _CACHE / commit
    _CACHE.mkdir(parents=True, exist_ok=True)
    with open(_CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not tree.exists():
            with tempfile.TemporaryDirectory(dir=_CACHE) as work:
                _build(commit, Path(work)).rename(tree)
    return tree


def _build(commit: str, work: Path) -> Path:
    # The tests run as root, in a clone that may be a user's.
    git = ["git", f"--git-dir={_TOP / '.git'}"]
    if execute(*git, "cat-file", "-e", f"{commit}^{{commit}}", check=False).code != 0:
        raise Unavailable(f"the history lacks the release {commit}: run git fetch --unshallow")
    execute(*git, "archive", "--prefix=source/", "--output", work / "source.tar", commit)
    execute("tar", "-xf", "source.tar", cwd=work)
    # The libraries that a release needs, and today's build does not.
    execute(_TOP / "contrib/install-packages", "released", timeout=_BUILD_SECONDS)
    execute("meson", "setup", "build", "source", "--prefix=/opt/runwax", "-Dtests=false",
            "-Dunity=on", cwd=work, timeout=_BUILD_SECONDS)
    execute("meson", "install", "-C", "build", "--destdir", work, cwd=work, timeout=_BUILD_SECONDS)
    return work / "opt/runwax"


def replace_files(prefix: Path, new: Path) -> None:
    """As a package manager does: it renames each new file over the old, and drops the rest."""
    def install(source: str, target: str) -> None:
        Path(shutil.copy2(source, f"{target}.new")).replace(target)

    shutil.copytree(new, prefix, copy_function=install, dirs_exist_ok=True)
    for path in list(prefix.rglob("*")):
        if path.is_file() and not (new / path.relative_to(prefix)).exists():
            path.unlink()
