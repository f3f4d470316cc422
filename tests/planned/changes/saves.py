"""Runs that work in turns, and what they have saved."""

import json

from harness import wait_until
from harness.bundle import Json
from planned.workspace import Workspace


class Turns:
    """A run that carries out the first script at once, and each other one when it is told to."""

    def __init__(self, workspace: Workspace, *scripts: str) -> None:
        self.left = len(scripts) - 1
        # Each signal ends one sleep, whether or not the shell waits for it yet.
        turns = [f"{script}; sleep 999 & echo turn {self.left - at}; wait $! 2>&- || :"
                 for at, script in enumerate(scripts[:-1])]
        whole = "; ".join(["set -e", "trap 'kill $!' USR1", *turns, scripts[-1]])
        self.container = workspace.runtime.start(workspace.prepare(whole),
                                                 env=getattr(workspace, "env", None))
        self.container.expect(f"turn {self.left}")

    def next(self) -> None:
        self.container.expect(f"turn {self.left}")
        self.left -= 1
        self.container.kill("USR1")

    def finish(self) -> int:
        self.next()
        return self.container.wait()


def saved(workspace: Workspace) -> Json:
    result = workspace.call("diff", "last", "--json", check=False)
    report: Json = json.loads(result.stdout) if result.code == 0 else {"files": [], "commits": None}
    return report


def await_saved(workspace: Workspace, *paths: str) -> None:
    wait_until(lambda: [file["path"] for file in saved(workspace)["files"]] == list(paths),
               f"a save of {paths}")
