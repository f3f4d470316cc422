"""Runs with a view of one tree, for the benchmarks that time them."""

import base64
import ctypes
import datetime
import json
import os
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

PR_SET_CHILD_SUBREAPER = 36
RUNTIME = Path(__file__).resolve().parents[2] / "build/stage/bin/runwax"
EDIT = """while read -r name; do echo edited >> "$name"; done < /edits"""


class Cost(NamedTuple):
    wall: float
    cpu: float | None = None  # on a busy machine, only this is steady


def clocks() -> tuple[float, float]:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.monotonic(), usage.ru_utime + usage.ru_stime


def since(began: tuple[float, float]) -> Cost:
    wall, cpu = clocks()
    return Cost(wall - began[0], cpu - began[1])


def regular_files(tree: Path) -> list[Path]:
    return sorted(path for parent, _, names in os.walk(tree) for name in names
                  if (path := Path(parent, name)).is_file() and not path.is_symlink())


def time_cp(tree: Path, beneath: str | Path = "/dev/shm") -> Cost:
    with tempfile.TemporaryDirectory(dir=beneath) as place:
        began = clocks()
        subprocess.run(["cp", "-a", tree, f"{place}/copy"], check=True)
        return since(began)


def adopt_helpers() -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(pid: int) -> list[int]:
    try:
        children = [int(word) for task in Path(f"/proc/{pid}/task").iterdir()
                    for word in (task / "children").read_text().split()]
    except (FileNotFoundError, ProcessLookupError):
        return []  # it has ended
    return children + [one for child in children for one in descendants(child)]


def reap_all() -> int:
    """Waits for what the runtime left running. Gives the largest peak of memory, in bytes."""
    peak = 0
    try:
        while True:
            peak = max(peak, os.wait4(-1, 0)[2].ru_maxrss * 1024)
    except ChildProcessError:
        return peak


class Bench:
    def __init__(self, runtime: Path, tree: Path, edits: list[Path], place: Path,
                 **keys: list[str]) -> None:
        self.command: list[str | Path] = [
            runtime, "--root", place / "state", "--config", place / "config"]
        self.id = f"runwax-bench-{os.getpid()}"
        self.bundle = place / "bundle"
        self.peak = 0
        self.annotations = {"io.runwax.plan": "bench"}
        self.bundle.mkdir()
        self.call("setup", "--within", self.bundle, "--data", place / "data")
        (place / "config/policy.json").write_text(json.dumps({
            "version": 1, "data_dir": str(place / "data"),
            "paths": {"tree": {"source": str(tree), "target": "/tree", "max_size": "64GiB",
                               "access": ["sealed", "retain"], **keys}},
            "templates": {"bench": {"paths": ["tree"], "limits": {"disk": "64GiB"}}}}))
        programs = self.bundle / "rootfs/bin"
        programs.mkdir(parents=True)
        shutil.copy("/bin/busybox", programs)
        (programs / "sh").symlink_to("busybox")
        (self.bundle / "rootfs/edits").write_text(
            "".join(f"{path.relative_to(tree)}\n" for path in edits))

    def call(self, *words: str | Path) -> str:
        return subprocess.check_output([*self.command, *words], text=True)

    def write_config(self, access: str, script: str) -> None:
        (self.bundle / "config.json").write_text(json.dumps({
            "ociVersion": "1.0.2", "root": {"path": "rootfs"},
            "annotations": self.annotations | {"io.runwax.grant.tree": access},
            "process": {"args": ["sh", "-c", f"{script}; echo ready; read -r _; exit 0"],
                        "cwd": "/tree", "env": ["PATH=/bin"], "user": {"uid": 0, "gid": 0}},
            "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"},
                       {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"}],
            "linux": {"namespaces": [
                {"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")]}}))

    def run(self, access: str, script: str) -> tuple[Cost, Cost]:
        """The cost of `create`, and the time from the workload's end to its exit receipt."""
        self.write_config(access, script)
        began = clocks()
        create = subprocess.Popen([*self.command, "create", "--bundle", self.bundle, self.id],
                                  stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert create.stdin and create.stdout
        _, status, usage = os.wait4(create.pid, 0)
        filling = since(began)
        create.returncode = status
        assert status == 0, "create failed"
        self.call("start", self.id)
        assert create.stdout.readline() == b"ready\n"
        ended = time.time()
        create.stdin.close()
        self.peak = max(self.peak, usage.ru_maxrss * 1024, reap_all())
        self.call("delete", self.id)
        envelope = json.loads(self.call("receipt", "export").splitlines()[-1])
        receipt = json.loads(base64.b64decode(envelope["payload"]))["predicate"]
        assert [one["files"] for one in receipt["changes"]] == [10] * (access == "retain")
        return filling, Cost(datetime.datetime.fromisoformat(receipt["time"]).timestamp() - ended)
