"""Runs with a writable view of a project, and trees as values that can be compared."""

import base64
import hashlib
import io
import os
import re
import shutil
import tarfile
from pathlib import Path
from typing import Any

from harness import Bundle, Result, Runtime
from harness.bundle import Json
from harness.process import PATH, Word, execute
from planned.policy_site import Site, plan

# All that a patch can carry: each path's kind (f, x or l) and its content or target.
Tree = dict[str, tuple[str, bytes]]

# Makes a workload print its tree, for `printed_tree`.
PRINT_TREE = "tar -cf - . | base64"

GIT_ENV = {"PATH": PATH, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": "/dev/null",
           **{f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER")
              for key, value in (("NAME", "test"), ("EMAIL", "test@example.com"))}}


def git(directory: Path, *words: Word, **options: Any) -> Result:
    return execute("git", "-C", directory, "-c", "protocol.file.allow=always", *words,
                   env=GIT_ENV, **options)


def commit_all(directory: Path) -> None:
    os.chown(directory, 0, 0)  # git trusts only its caller's own
    git(directory, "init", "-q", "-b", "main")
    git(directory, "add", "-A")
    git(directory, "commit", "-qm", "start")


def install(rootfs: Path, program: str) -> None:
    """Copies one of this machine's programs into an image, with its libraries."""
    for path in [program, *re.findall(r"/\S+", execute("ldd", program).stdout)]:
        (rootfs / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, rootfs / path[1:])


def write_files(directory: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def tree_at(directory: Path) -> Tree:
    tree: Tree = {}
    for parent, directories, files in os.walk(directory):
        for path in (Path(parent, name) for name in directories + files):
            name = path.relative_to(directory)
            if ".git" in name.parts:
                continue
            if path.is_symlink():
                tree[str(name)] = ("l", os.fsencode(os.readlink(path)))
            elif path.is_file():
                tree[str(name)] = ("x" if path.stat().st_mode & 0o100 else "f", path.read_bytes())
    return tree


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def tree_digest(root: Path) -> str:
    """The documented rule, written anew."""
    records = []
    for parent, directories, files in os.walk(os.fsencode(root)):
        for path in (os.path.join(parent, name) for name in directories + files):
            if os.path.islink(path):
                kind, content = b"l", os.readlink(path)
            elif os.path.isdir(path):
                kind, content = b"d", b""
            else:
                kind = b"x" if os.stat(path).st_mode & 0o100 else b"f"
                content = Path(os.fsdecode(path)).read_bytes()
            name = os.path.relpath(path, os.fsencode(root))
            records.append((name, b"%b %b %b\0" % (kind, sha256(content).encode(), name)))
    return "sha256:" + sha256(b"".join(record for _, record in sorted(records)))


def printed_tree(output: str) -> Tree:
    tree: Tree = {}
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(output))) as archive:
        for member in archive:
            name = member.name.removeprefix("./")
            if ".git" in name.split("/"):
                continue
            if member.issym():
                tree[name] = ("l", os.fsencode(member.linkname))
            elif member.islnk():
                tree[name] = tree[member.linkname.removeprefix("./")]
            elif member.isfile() and (file := archive.extractfile(member)):
                tree[name] = ("x" if member.mode & 0o100 else "f", file.read())
    return tree


class Workspace(Site):
    """A site whose `project` a bundle gets at /workspace."""

    def __init__(self, runtime: Runtime, bundle: Bundle) -> None:
        super().__init__(runtime)
        self.rule["access"] = ["sealed", "scratch", "retain"]
        self.bundle = bundle.bind(self.project, "/workspace", "rbind")
        self.mount: Json = bundle.config["mounts"][-1]
        bundle.process["cwd"] = "/workspace"
        if runtime.user:
            bundle.rootless(runtime.user)

    @property
    def rule(self) -> Json:
        rule: Json = self.policy["paths"]["workspace"]
        return rule

    def prepare(self, script: str, access: str = "retain", **keys: str) -> Bundle:
        """`keys` are as for `plan`. With an empty `access`, they name the grants."""
        self.save()
        if self.runtime.user:
            self.runtime.user.own(self.within)
        grant = {"grant_workspace": access} if access else {}
        self.bundle.config["annotations"] = plan("default", **grant, **keys)
        return self.bundle.sh(script)

    def sh(self, script: str, access: str = "retain", check: bool = True, **keys: str) -> Result:
        return self.runtime.run(self.prepare(script, access, **keys), check=check)

    def refusal(self, access: str = "retain", **keys: str) -> str:
        return self.runtime.refuse(self.prepare("true", access, **keys))

    def call(self, *words: Word, **options: Any) -> Result:
        """In the project, unless `cwd` says otherwise."""
        options.setdefault("cwd", self.project)
        return self.runtime.call(*words, **options)

    def failure(self, *words: Word) -> str:
        result = self.call(*words, check=False)
        assert result.code == 1, result
        return result.stderr

    def save_output(self, path: Path, *words: Word) -> Path:
        """Byte for byte, which a Result's text is not."""
        with path.open("wb") as file:
            self.call(*words, stdout=file)
        return path

    def last(self, event: str) -> Json:
        return [receipt for receipt in self.receipts() if receipt["event"] == event][-1]
