"""Whole calls of `podman run`, as users meet them, for tests/bench/runtimes."""

import functools
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from rig import Bundles, Row, Runtime, Word, output, require, settled, take_turns, timed

PROJECT = Path(__file__).resolve().parents[2]
IMAGE = "localhost/bench"
EDIT = ["/bin/busybox", "sh", "-c", "echo edited >> /workspace/README.md"]
MODEL = "model.invalid:443"


class Podman:
    """Rootful, with a new store that holds the bundles' root as an image."""

    def __init__(self, bundles: Bundles) -> None:
        self.place = bundles.place / "through-podman"
        self.place.mkdir()
        self.command: list[Word] = [
            shutil.which("podman") or "podman", "--root", self.place / "root", "--runroot",
            "/run/podman-store", "--tmpdir", "/run/podman-files", "--storage-driver=overlay",
            "--cgroup-manager=cgroupfs", "--events-backend=none"]
        output("tar", "-C", bundles.rootfs, "-cf", self.place / "image.tar", ".")
        output(*self.command, "import", "--quiet", self.place / "image.tar", IMAGE)

    def run(self, runtime: Runtime, *words: Word, flags: tuple[Word, ...] = ()) -> float:
        return timed(*self.command, "--runtime", runtime.command[0], *flags, "run", "--rm",
                     "--network=none", "--ulimit=nofile=1024", "--ulimit=nproc=4096", *words)

    def close(self) -> None:
        output(*self.command, "rmi", IMAGE)


def set_up_policy(runwax: Runtime, place: Path, repository: Path) -> list[Word]:
    """A retained copy of the repository, and a model's name with a key that the broker holds."""
    command = [*runwax.command, "--config", place / "config"]
    output(*command, "setup", "--within", repository, "--data", place / "data")
    (key := place / "config/key").touch(mode=0o600)
    key.write_text("sk-ant-api03-" + "Zq3vK8mW1xT6bN4r" * 6)
    (place / "config/policy.json").write_text(json.dumps({
        "version": 1, "data_dir": str(place / "data"),
        "paths": {"project": {"source": str(repository), "target": "/workspace",
                              "access": ["retain"]}},
        "egress": {"model": [{"rule": MODEL, "allow": ["POST /v1/messages"], "api": "anthropic"}]},
        "secrets": {"key": {"file": str(key), "env": "KEY", "for": [MODEL]}},
        "templates": {"bench": {"paths": ["project"], "egress": ["model"], "secrets": ["key"]}}}))
    return command


def run_repository(podman: Podman, runtimes: dict[str, Runtime], rounds: int) -> Row:
    """This project's own. crun has no copy to offer, so it is timed with and without `cp -a`."""
    repository, copy = podman.place / "repository", podman.place / "copy"
    output("git", "clone", "--quiet", "--no-local", PROJECT, repository)
    output("cp", "-a", repository, podman.place / "exposed")
    runwax = set_up_policy(runtimes["runwax"], podman.place, repository)
    plan = {"plan": "bench", "grant.project": "retain", "plan.egress": "model",
            "plan.secrets": "key"}

    def planned() -> None:
        podman.run(runtimes["runwax"], *(f"--annotation=io.runwax.{key}={value}"
                                         for key, value in plan.items()), IMAGE, *EDIT,
                   flags=("--runtime-flag", f"config={podman.place / 'config'}"))

    def exposed(directory: Path) -> None:
        podman.run(runtimes["crun"], "--volume", f"{directory}:/workspace", IMAGE, *EDIT)

    def copied() -> None:
        timed("/bin/cp", "-a", repository, copy)
        exposed(copy)
        timed("/bin/rm", "-r", copy)

    row = Row("podman run of a repository, with egress and a broker", "ms", "crun", take_turns({
        "runwax planned": functools.partial(settled, planned),
        "crun": functools.partial(settled, exposed, podman.place / "exposed"),
        "crun, on a copy": functools.partial(settled, copied)}, rounds))
    in_project: list[Word] = ["env", "--chdir", repository, *runwax]
    changed = json.loads(output(*in_project, "diff", "last", "--json"))["files"]
    require(len(changed) == 1, "the last run lacks its change")
    require('"broker"' in output(*in_project, "receipt", "show", "last", "--json"),
            "the last run had no broker")
    return row


def rows(bundles: Bundles, runtimes: dict[str, Runtime], rounds: int) -> Iterator[Row]:
    podman = Podman(bundles)
    contenders = {name: functools.partial(settled, podman.run, runtime, IMAGE, "/bin/true")
                  for name, runtime in (runtimes | {"crun again": runtimes["crun"]}).items()}
    yield Row("podman run", "ms", "crun", take_turns(dict(contenders), rounds))
    yield run_repository(podman, runtimes, rounds)
    podman.close()
