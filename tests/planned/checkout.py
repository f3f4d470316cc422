"""A project that is a repository, and runs whose image has git."""

import json
from pathlib import Path
from typing import Any

from harness import Bundle, Result, Runtime, execute
from harness.bundle import Json
from planned.workspace import GIT_ENV, Workspace, install, write_files


class Checkout(Workspace):
    """The runtime's caller has a home of its own, whose git config has a name."""

    def __init__(self, runtime: Runtime, bundle: Bundle) -> None:
        super().__init__(runtime, bundle)
        install(bundle.rootfs, "/usr/bin/git")
        bundle.process["env"] = ["PATH=/bin:/usr/bin"]
        self.home = runtime.directory / "home"
        write_files(self.home, {".gitconfig": "[user]\nname = Owner\nemail = owner@example.com\n"})
        self.env = {"PATH": GIT_ENV["PATH"], "HOME": str(self.home), "GIT_CONFIG_NOSYSTEM": "1"}
        self.host("git init -q -b main")

    def host(self, script: str, directory: Path | None = None) -> str:
        """As the project's owner."""
        user = self.runtime.user
        if user:
            user.own(self.within)
            user.own(self.home)
        ids: Json = {"user": user.uid, "group": user.gid} if user else {}
        return execute("sh", "-ec", script, cwd=directory or self.project, env=self.env,
                       **ids).stdout

    def commit(self, files: dict[str, str]) -> str:
        write_files(self.project, files)
        return self.host("git add -A; git commit -qm more; git rev-parse HEAD").strip()

    def sh(self, script: str, access: str = "retain", check: bool = True, **keys: str) -> Result:
        return self.runtime.run(self.prepare("set -e; " + script, access, **keys), check=check,
                                env=self.env)

    def call(self, *words: Any, **options: Any) -> Result:
        return super().call(*words, **{"env": self.env} | options)

    def changed(self) -> list[str]:
        report = json.loads(self.call("diff", "last", "--json").stdout)
        return [file["path"] for file in report["files"]]

    def summary(self) -> Json:
        summary: Json = self.last("exit")["changes"][0]
        return summary

    def gate(self, *words: Any) -> Result:
        export = self.save_output(self.home / "run.jsonl", "receipt", "export", "last")
        patch = self.save_output(self.home / "run.patch", "diff", "last")
        return self.call("gate", export, "--patch", patch, "--key", self.config / "signing.pub",
                         *words, check=False)
