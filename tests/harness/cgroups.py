"""The cgroup hierarchies as this process sees them."""

import contextlib
import os
from pathlib import Path

from harness import linux
from harness.process import kill, wait_until

ROOT = Path("/sys/fs/cgroup")


def _hierarchies() -> list[linux.Mount]:
    return [mount for mount in linux.mounts_beneath(ROOT) if mount.type in ("cgroup", "cgroup2")]


def layout() -> str:
    """One of "v1", "hybrid" and "v2"."""
    if (ROOT / "cgroup.controllers").exists():
        return "v2"
    return "hybrid" if (ROOT / "unified/cgroup.controllers").exists() else "v1"


def directories(pid: int | str = "self") -> dict[str, Path]:
    """The process's cgroup for each v1 controller, and under "" in the unified hierarchy."""
    found = {}
    hierarchies = _hierarchies()
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for name in controllers.split(","):
            for mount in hierarchies:
                if name in mount.options or (not name and mount.type == "cgroup2"):
                    found[name] = mount.point / Path(path).relative_to(mount.root)
    return found


def directory(pid: int | str, controller: str) -> Path:
    """The process's cgroup that holds this controller's files, in any layout."""
    return directories(pid)["" if layout() == "v2" else controller]


def limits(pid: int) -> dict[str, float]:
    """Of a process that has all four. `swap` is what it may have beside its memory."""
    def read(file: str) -> list[int]:
        text = (directory(pid, file.split(".")[0]) / file).read_text()
        return [int(word) for word in text.split()]

    if layout() == "v2":
        quota, period, memory, swap = read("cpu.max") + read("memory.max") + read("memory.swap.max")
    else:
        quota, period = read("cpu.cfs_quota_us") + read("cpu.cfs_period_us")
        memory, both = read("memory.limit_in_bytes") + read("memory.memsw.limit_in_bytes")
        swap = both - memory
    return {"cpus": quota / period, "memory": memory, "swap": swap, "pids": read("pids.max")[0]}


def named(fragment: str) -> list[Path]:
    """Every cgroup whose name contains the fragment."""
    return [Path(parent, name) for parent, names, _ in os.walk(ROOT)
            for name in names if fragment in name]


def make(cgroup: Path) -> None:
    cgroup.mkdir()
    if (cgroup / "tasks").exists():
        # A v1 cpuset takes no process until it has CPUs and memory nodes.
        for name in ("cpuset.cpus", "cpuset.mems"):
            if (cgroup / name).exists():
                (cgroup / name).write_text((cgroup.parent / name).read_text())


def join(cgroup: Path, pid: int = 0) -> None:
    (cgroup / "cgroup.procs").write_text(str(pid))


def destroy(cgroups: list[Path]) -> None:
    """Kills every process in and beneath these cgroups, and removes them."""
    def attempt() -> bool:
        for top in cgroups:
            for path, _, _ in os.walk(top, topdown=False):
                _try_to_remove(Path(path))
        return not any(top.exists() for top in cgroups)

    wait_until(attempt, f"the removal of {cgroups}")


def _try_to_remove(cgroup: Path) -> None:
    with contextlib.suppress(OSError):
        if (cgroup / "freezer.state").exists():
            (cgroup / "freezer.state").write_text("THAWED")
        for pid in map(int, (cgroup / "cgroup.procs").read_text().split()):
            if pid != 0:  # stands for a process of another PID namespace
                kill(pid)
        cgroup.rmdir()
