"""podman and buildah, each with storage of its own."""

import contextlib
import json
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import process, session
from harness.bundle import Json, make_rootfs
from harness.process import PATH, Result, Unavailable, Word, execute
from harness.users import User

IMAGE = "localhost/busybox:latest"
PODMAN_5 = session.TESTS.parent / ".cache/podman"

# Goes into the session's own /etc. Tests need no network, and podman's default limits are more than
# a root without CAP_SYS_RESOURCE can grant.
CONTAINERS_CONF = """\
[containers]
netns = "none"
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
"""


def require(program: str, path: str = PATH) -> str:
    if found := shutil.which(program, path=path):
        return found
    raise Unavailable(f"{program} is not installed: run contrib/install-packages test")


def pack(rootfs: Path) -> Path:
    """Makes a tar of the tree beside it, for an engine to import."""
    archive = rootfs.with_name(rootfs.name + ".tar")
    execute("tar", "-C", rootfs, "-cf", archive, ".")
    return archive


def configure_engines() -> None:
    with session.exclusively():
        configuration = Path("/etc/containers/containers.conf")
        if not configuration.exists() or configuration.read_text() != CONTAINERS_CONF:
            configuration.write_text(CONTAINERS_CONF)


class _Tool:
    """What podman and buildah share. Keyword options are those of `execute` and Popen."""

    def __init__(self, program: str, user: User | None) -> None:
        self.user = user
        self.directory = session.new_directory(program)
        self._command: list[Word] = [
            require(program), "--root", self.directory / "root",
            "--runroot", self.directory / "run", "--storage-driver", "overlay"]
        if user:
            user.own(self.directory)
        configure_engines()

    @property
    def command(self) -> list[str]:
        """The program with the flags that each call has."""
        return [str(word) for word in self._command]

    def _options(self, options: dict[str, Any]) -> dict[str, Any]:
        caller: dict[str, Any] = {"env": {"PATH": PATH, "HOME": str(self.directory)}}
        if self.user:
            caller = self.user.popen_options
        # conmon leaves a file named oom in its working directory.
        return {"cwd": self.directory} | caller | options | {
            "env": caller["env"] | options.get("env", {})}

    def call(self, *words: Word, wrapper: Sequence[Word] = (), **options: Any) -> Result:
        return execute(*wrapper, *self._command, *words, **self._options(options))

    def spawn(self, *words: Word, **options: Any) -> "subprocess.Popen[str]":
        return process.spawn([*self._command, *words], **self._options(options))


class Podman(_Tool):
    """podman with the runtime under test, and with IMAGE imported."""

    def __init__(self, runtime: Path, user: User | None = None,
                 cgroup_manager: str = "cgroupfs") -> None:
        super().__init__("podman", user)
        self._command += ["--tmpdir", self.directory / "tmp", "--runtime", runtime,
                          "--cgroup-manager", cgroup_manager, "--events-backend", "file"]
        self._prepare()
        self.import_image(make_rootfs(self.directory / "busybox"), IMAGE)

    def _prepare(self) -> None:
        """Comes before the first call."""

    def upgrade(self) -> None:
        """From here on, conda-forge's podman 5 works on this store."""
        if not (PODMAN_5 / "installed").exists():
            raise Unavailable("there is no podman 5: run contrib/install-packages test")
        # A user may be unable to reach the cache.
        later = session.new_directory("podman5")
        execute("mount", "--bind", "--read-only", PODMAN_5, later)
        if self.user:  # podman 5 uses this in spite of --tmpdir
            execute("mkdir", "-p", self.user.runtime_dir / "libpod/tmp", **self.user.popen_options)
        # Its own settings would give each container a network.
        self._command[:1] = ["env", "CONTAINERS_CONF=/etc/containers/containers.conf",
                             "PODMAN_IGNORE_CGROUPSV1_WARNING=1", f"PATH={PATH}:{later}/bin",
                             later / "bin/podman",
                             "--network-config-dir", self.directory / "networks"]

    def import_image(self, rootfs: Path, name: str, *changes: str) -> str:
        """Makes an image of a tree; `changes` are Containerfile instructions."""
        self.call("import", *(f"--change={change}" for change in changes), pack(rootfs), name)
        return name

    def run_words(self, *words: Word, annotations: dict[str, str] | None = None,
                  runtime_flags: Sequence[str] = ()) -> list[Word]:
        return [*(f"--runtime-flag={flag}" for flag in runtime_flags), "run", "--pull=never",
                *(f"--annotation={key}={value}" for key, value in (annotations or {}).items()),
                *words]

    def run(self, *words: Word, annotations: dict[str, str] | None = None,
            runtime_flags: Sequence[str] = (), **options: Any) -> Result:
        """`podman run WORDS`; a runtime flag reads like "config=DIR"."""
        return self.call(
            *self.run_words(*words, annotations=annotations, runtime_flags=runtime_flags),
            **options)

    def inspect(self, container: str) -> Json:
        description: Json = json.loads(self.call("container", "inspect", container).stdout)[0]
        return description

    def remove_containers(self) -> None:
        # Most tests leave none, and a call of podman takes as long as a short test.
        if any(path.is_dir() for path in (self.directory / "root/overlay-containers").iterdir()):
            self.call("rm", "--all", "--force", "--time=0")

    def close(self) -> None:
        self.call("pod", "rm", "--all", "--force", "--time=0")
        # Rootless podman keeps a process that holds its user namespace.
        for directory in (self.directory, *([self.user.runtime_dir] if self.user else [])):
            for pid_file in (directory / "tmp/pause.pid", directory / "libpod/tmp/pause.pid"):
                with contextlib.suppress(FileNotFoundError):
                    process.kill(int(pid_file.read_text()))


class Podman5(Podman):
    """The same with podman 5."""

    def _prepare(self) -> None:
        self.upgrade()


class Buildah(_Tool):
    """buildah with the runtime under test, and with IMAGE committed."""

    def __init__(self, runtime: Path) -> None:
        super().__init__("buildah", None)
        self._command += ["--cgroup-manager", "cgroupfs"]
        self.runtime_flags: list[Word] = ["--runtime", runtime, "--isolation", "oci",
                                          "--network", "none"]
        empty = self.new_container("scratch")
        self.call("add", empty, make_rootfs(Path(tempfile.mkdtemp(dir=self.directory))), "/")
        self.call("commit", "--rm", empty, IMAGE)

    def new_container(self, image: str = IMAGE) -> str:
        return self.call("from", "--pull-never", image).stdout.strip()

    def run(self, *words: Word, **options: Any) -> Result:
        return self.call("run", *self.runtime_flags, *words, **options)

    def close(self) -> None:
        self.call("rm", "--all")
