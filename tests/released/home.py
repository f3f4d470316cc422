"""A user's home as a release left it: packed into this folder, and unpacked for a test.

git keeps neither modes nor empty directories, so `modes.txt` lists every entry. A leading dot is
written `dot.`, so that no stored file can instruct git. Repositories are made anew.
"""

import base64
import contextlib
import dataclasses
import datetime
import fcntl
import json
import os
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import Bundle, Result, Runtime, execute, new_user, session
from harness.bundle import Json
from harness.process import PATH, Word
from planned.policy_site import plan
from planned.workspace import commit_all, sha256

FOLDER = Path(__file__).resolve().parent
RELEASES = sorted(path.parent.name for path in FOLDER.glob("*/modes.txt"))

# Stored files name it, so it is the same each time. A test session has its own /var/lib.
HOME = Path("/var/lib/operator")
CONFIG = HOME / ".config/runwax"
DATA = HOME / ".local/state/runwax"
PROJECTS = HOME / "src"
SAVED = HOME / "saved"  # exports, patches, pins and other policies


def statements(export: Path) -> list[Json]:
    return [json.loads(base64.b64decode(json.loads(line)["payload"]))
            for line in export.read_text().splitlines()]


def predicates(export: Path) -> list[Json]:
    return [statement["predicate"] for statement in statements(export)]


class Operator:
    """The user who owns HOME, and calls runwax with its default directories."""

    def __init__(self, runtime_path: Path, scratch: Path) -> None:
        self.user = dataclasses.replace(new_user(), home=HOME)
        with session.exclusively():
            execute("usermod", "--home", HOME, self.user.name)
        self.runtime = Runtime(runtime_path, scratch / "runtime", self.user)
        self._bundle = Bundle(scratch / "bundle").rootless(self.user)
        self._mounts = list(self._bundle.config["mounts"])

    def call(self, *words: Word, **options: Any) -> Result:
        return self.runtime.call(*words, **options)

    def report(self, *words: Word, **options: Any) -> Any:
        return json.loads(self.call(*words, "--json", **options).stdout)

    def save(self, path: Path, *words: Word) -> Path:
        """Stores a verb's output byte for byte, which a Result's text is not."""
        with path.open("wb") as file:
            self.call(*words, stdout=file)
        return self.user.own(path)

    def shell(self, script: str, cwd: Path = HOME, **options: Any) -> Result:
        """Runs commands as they stand in a page of the docs."""
        env = self.user.env | {"PATH": f"{self.runtime.path.parent}:{PATH}"}
        caller: dict[str, Any] = {"env": env, "cwd": cwd}
        return execute("bash", "-ec", script, **self.user.popen_options | caller | options)

    def job(self, label: str, script: str, template: str = "default",
            projects: dict[str, str] | None = None, **keys: str) -> Bundle:
        """`projects` has the project that each alias retains. `keys` are as for `plan`."""
        projects = {"workspace": "shop"} if projects is None else projects
        self._bundle.config["mounts"] = list(self._mounts)
        for alias, name in projects.items():
            self._bundle.bind(PROJECTS / name, f"/{alias}", "rbind", "ro")
            keys[f"grant_{alias}"] = "retain"
        self._bundle.process["cwd"] = f"/{next(iter(projects), '')}"
        self._bundle.config["annotations"] = plan(template, plan_label=label, **keys)
        return self._bundle.sh(script)

    def check(self, policy: str, annotations: dict[str, str]) -> Json:
        """Puts one of the saved policies in force, and gives the report of `check`."""
        shutil.copyfile(SAVED / "policies" / policy, CONFIG / "policy.json")
        if annotations:
            soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=10)
            annotations = annotations | {"io.runwax.plan.expires": f"{soon:%FT%TZ}"}
        flags = [f"--annotation={key}={value}" for key, value in annotations.items()]
        report: Json = self.report("check", *flags, check=False)
        return report

    def adopt_files(self) -> None:
        """Makes each project a repository of one commit, and all of HOME the user's."""
        for project in PROJECTS.iterdir():
            commit_all(project)
        self.user.own(HOME)


@contextlib.contextmanager
def empty_home(runtime_path: Path, scratch: Path) -> Iterator[Operator]:
    """HOME is a directory of `scratch` meanwhile, and other workers wait for their turn."""
    with open(session.directory() / "home.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (scratch / "home").mkdir()
        execute("mount", "--bind", "--mkdir", scratch / "home", HOME)
        try:
            operator = Operator(runtime_path, scratch)
            with contextlib.closing(operator.runtime):
                yield operator
        finally:
            execute("umount", "--lazy", HOME)


def _packed(release: str, name: str) -> Path:
    return FOLDER / release / re.sub(r"(^|/)\.", r"\1dot.", name)


def pack(release: str) -> None:
    lines = []
    (FOLDER / release).mkdir()
    for path in sorted(path for path in HOME.rglob("*") if ".git" not in path.parts):
        name, mode = str(path.relative_to(HOME)), path.lstat().st_mode
        lines.append(f"{mode:06o} {name}\n")
        if not stat.S_ISDIR(mode):
            _packed(release, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, _packed(release, name), follow_symlinks=False)
    (FOLDER / release / "modes.txt").write_text("".join(lines))


def unpack(release: str, operator: Operator) -> None:
    for line in (FOLDER / release / "modes.txt").read_text().splitlines():
        octal, name = line.split(" ", 1)
        mode = int(octal, 8)
        if stat.S_ISDIR(mode):
            (HOME / name).mkdir()
        else:
            shutil.copyfile(_packed(release, name), HOME / name, follow_symlinks=False)
        if not stat.S_ISLNK(mode):
            (HOME / name).chmod(stat.S_IMODE(mode))
    _repin_enrolments()
    _repin_interrupted_apply(PROJECTS / "notes")
    operator.adopt_files()


# Two kinds of record name inodes, which no copy keeps. They get the numbers that the release would
# have written for the unpacked files. test_upgrade.py has both with no such edit.

def _repin_enrolments() -> None:
    for path in DATA.glob("enrolments/*.json"):
        text = path.read_text()
        inode, born = execute("stat", "--format=%i %.9W", json.loads(text)["directory"],
                              env={"PATH": PATH}).stdout.split()
        for key, number in (("inode", inode), ("born_ns", born.replace(".", ""))):
            text = re.sub(rf'"{key}": \d+', f'"{key}": {int(number)}', text)
        path.write_text(text)


def _repin_interrupted_apply(tree: Path) -> None:
    key = sha256(f"{tree.stat().st_ino} {tree}".encode())[:16]
    [staging] = DATA.glob("applying/.runwax-apply-*")
    record = staging.with_name(staging.name.removeprefix(".runwax-apply-"))
    fields = record.read_text().split("\0")
    for step, at in enumerate(range(2, len(fields), 3)):
        aside = staging / str(step)
        status = os.lstat(aside if aside.exists() else tree / fields[at])
        seconds, nanoseconds = divmod(status.st_mtime_ns, 10**9)
        fields[at + 1] = f"{status.st_ino} {status.st_size} {seconds}.{nanoseconds}"
    record.write_text("\0".join(fields))
    record.rename(record.with_name(key))
    staging.rename(staging.with_name(f".runwax-apply-{key}"))
