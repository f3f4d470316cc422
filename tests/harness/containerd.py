"""containerd and dockerd, each with its own directories and socket."""

import json
import secrets
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import process, session
from harness.bundle import Json, make_rootfs
from harness.podman import IMAGE, pack, require
from harness.process import PATH, Result, Unavailable, Word, execute, wait_until

# contrib/install-packages unpacks Debian's docker.io here, since installing it would start a daemon
# and could displace the machine's own Docker.
_UNPACKED_DOCKER = session.TESTS.parent / ".cache/docker/usr"
_DOCKER_PATH = f"{_UNPACKED_DOCKER}/bin:{_UNPACKED_DOCKER}/sbin:{PATH}"

CONTRIB = session.TESTS.parent / "contrib"
_OWN_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

_CONTAINERD_CONFIG = """\
version = 2
root = "{directory}/root"
state = "{directory}/state"
disabled_plugins = {disabled}
[grpc]
address = "{directory}/socket"
"""


def _start_daemon(words: list[Word], log: Path, answers: Callable[[], bool],
                  path: str = PATH) -> "subprocess.Popen[str]":
    with log.open("w") as output:
        daemon = process.spawn(words, stdout=output, stderr=output, env={"PATH": path})
    wait_until(lambda: daemon.poll() is not None or answers(), f"the daemon that writes {log}")
    if daemon.returncode is not None:
        raise Unavailable(f"the {log.stem} daemon does not start here: {log.read_text()[-300:]}")
    return daemon


class Containerd:
    """containerd, driven through ctr. Keyword options are those of `execute` and Popen."""

    def __init__(self, runtime: Path, cri: str = "", path: str = PATH) -> None:
        """With settings for the CRI, that runs too, in a network namespace of its own. `path`
        leads to containerd's programs."""
        self.runtime = runtime
        self.directory = session.new_directory("ctd")
        self.socket = self.directory / "socket"
        self._command: list[Word] = [require("ctr", path), "--address", self.socket]
        config = self.directory / "config.toml"
        disabled = ["io.containerd.internal.v1.opt"]
        if not cri:
            disabled.append("io.containerd.grpc.v1.cri")
        config.write_text(_CONTAINERD_CONFIG.format(
            directory=self.directory, disabled=json.dumps(disabled)) + cri)
        (self.directory / "bin").mkdir()
        self.name_runtime()
        self._daemon = _start_daemon(
            [*(_OWN_NETWORK if cri else []), require("containerd", path), "--config", config],
            self.directory / "containerd.log",
            lambda: self.socket.exists() and self.call("version", check=False).code == 0,
            path=f"{self.directory}/bin:{path}")

    def name_runtime(self, *flags: Word, first: str = "") -> None:
        """Makes `runwax`, which the files of contrib name, the runtime with these global flags.
        The shell runs `first` before each call."""
        script = self.directory / "bin/new"
        command = shlex.join(map(str, [self.runtime, *flags]))
        script.write_text(f'#!/bin/sh\n{first}\nexec {command} "$@"\n')
        script.chmod(0o755)
        script.rename(script.with_name("runwax"))

    def call(self, *words: Word, **options: Any) -> Result:
        return execute(*self._command, *words, **options)

    def spawn(self, *words: Word, **options: Any) -> "subprocess.Popen[str]":
        return process.spawn([*self._command, *words], **options)

    @staticmethod
    def new_id() -> str:
        return "c" + secrets.token_hex(5)

    def run_words(self, *words: Word) -> list[Word]:
        return ["run", "--runc-binary", self.runtime, "--runc-root", self.directory / "runtime",
                "--fifo-dir", self.directory / "fifo", "--rootfs", *words]

    def run(self, *words: Word, **options: Any) -> Result:
        """`ctr run [FLAG]... ROOTFS ID COMMAND...`"""
        return self.call(*self.run_words(*words), **options)

    def tasks(self) -> dict[str, str]:
        """The status of each task."""
        return {row[0]: row[2] for row in map(str.split, self.call("task", "list").lines[1:])}

    def remove_containers(self) -> None:
        for id in self.tasks():
            self.call("task", "delete", "--force", id)
        for id in self.call("container", "list", "--quiet").lines:
            self.call("container", "delete", id)

    def close(self) -> None:
        process.stop_daemon(self._daemon)


class Docker:
    """dockerd in a network namespace of its own, with the runtime under test and IMAGE."""

    def __init__(self, runtime: Path) -> None:
        client, daemon = (require(name, _DOCKER_PATH) for name in ("docker", "dockerd"))
        self.directory = session.new_directory("docker")
        self.containerd = Containerd(runtime)
        host = f"unix://{self.directory}/socket"
        self._command: list[Word] = [client, "--host", host, "--config", self.directory / "client"]
        shipped = json.loads((CONTRIB / "docker/daemon.json").read_text())
        config = self.directory / "daemon.json"
        config.write_text(json.dumps({
            "hosts": [host], "containerd": str(self.containerd.socket),
            "data-root": f"{self.directory}/data", "exec-root": f"{self.directory}/exec",
            "pidfile": f"{self.directory}/pid", "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "runtimes": shipped["runtimes"] | {"tested": {"path": str(runtime)}},
            "default-runtime": "tested",
            "bridge": "none", "iptables": False, "ip-forward": False, "ip-masq": False,
            "userland-proxy": False}))
        try:
            self._daemon = _start_daemon(
                ["unshare", "--net", daemon, "--config-file", config],
                self.directory / "docker.log",
                lambda: self.call("version", check=False).code == 0,
                path=f"{self.containerd.directory}/bin:{_DOCKER_PATH}")
        except Unavailable:
            self.containerd.close()
            raise
        self.call("import", pack(make_rootfs(self.directory / "busybox")), IMAGE)

    def call(self, *words: Word, **options: Any) -> Result:
        return execute(*self._command, *words, env={"PATH": PATH}, **options)

    def spawn(self, *words: Word, **options: Any) -> "subprocess.Popen[str]":
        return process.spawn([*self._command, *words], env={"PATH": PATH}, **options)

    def run_words(self, *words: Word) -> list[Word]:
        return ["run", "--pull=never", "--network=none", *words]

    def run(self, *words: Word, **options: Any) -> Result:
        return self.call(*self.run_words(*words), **options)

    def inspect(self, container: str) -> Json:
        description: Json = json.loads(self.call("container", "inspect", container).stdout)[0]
        return description

    def remove_containers(self) -> None:
        if containers := self.call("ps", "--all", "--quiet").lines:
            self.call("rm", "--force", *containers)

    def close(self) -> None:
        try:
            process.stop_daemon(self._daemon)
        finally:
            self.containerd.close()
