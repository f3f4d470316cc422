"""podman with a site of its own."""

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness import IMAGE, Podman, Result, linux
from harness.process import Word, is_alive
from planned.policy_site import Site, plan

Annotations = dict[str, str]


@dataclass(frozen=True)
class Processes:
    monitor: int  # the guard's parent
    supervisor: int
    guard: int
    workload: int


def processes_of(guard: int) -> Processes:
    """Of a container whose monitor has no other."""
    monitor = int(linux.status(guard)["PPid"])
    [supervisor] = [pid for pid in linux.children(monitor)
                    if is_alive(pid) and linux.status(pid)["Name"] == "runwax-watch"]
    return Processes(monitor, supervisor, guard, min(linux.children(guard)))


class Engine:
    """Each call saves the site's policy first. Without `annotations`, the plan is `plan()`."""

    def __init__(self, podman: Podman, site: Site) -> None:
        self.podman = podman
        self.site = site
        self.workspace: list[Word] = ["-v", f"{site.project}:/workspace:ro"]

    def _words(self, words: Sequence[Word], annotations: Annotations | None) -> list[Word]:
        self.site.save()
        return self.podman.run_words(
            *words, annotations=plan() if annotations is None else annotations,
            runtime_flags=[f"config={self.site.config}"])

    def run(self, *words: Word, annotations: Annotations | None = None, **options: Any) -> Result:
        """`podman run --rm WORDS`."""
        return self.podman.call(*self._words(["--rm", *words], annotations), **options)

    def sh(self, script: str, *flags: Word, image: str = IMAGE, **options: Any) -> Result:
        return self.run(*flags, image, "sh", "-c", script, **options)

    def start(self, *words: Word, annotations: Annotations | None = None, **options: Any) -> str:
        """`podman run --detach WORDS`. Gives the container's id."""
        started = self.podman.call(*self._words(["--detach", *words], annotations), **options)
        return started.stdout.strip()

    def init(self, *words: Word, annotations: Annotations | None = None) -> str:
        """Makes a container as far as the runtime's `create`. Gives its id."""
        words_of_run = self._words(words, annotations)
        words_of_run[words_of_run.index("run")] = "create"
        container = self.podman.call(*words_of_run).stdout.strip()
        self.podman.call(f"--runtime-flag=config={self.site.config}", "init", container)
        return container

    def processes(self, container: str) -> Processes:
        return processes_of(self.podman.inspect(container)["State"]["Pid"])

    def spawn(self, *words: Word, annotations: Annotations | None = None,
              **options: Any) -> "subprocess.Popen[str]":
        return self.podman.spawn(*self._words(["--rm", *words], annotations), **options)
