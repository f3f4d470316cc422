"""A workload that edits steadily, and the guarantee that no edit of ten seconds' age is lost."""

import json
import time

from harness import Runtime

MOST_SECONDS_LOST = 10
# Each edit is named by the time since the host booted, and is announced once it is made.
STEADY_EDITS = """while :; do
  read -r now _ < /proc/uptime; echo $now > edit-$now; echo $now >> file; echo $now; sleep 0.7
done"""
COMMIT = "touch committed; git add committed; git commit -qm committed"


def now() -> float:
    """On the clock of the edits."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def due_at(announced: str, moment: float) -> list[str]:
    """The edits that must outlast a mishap at that moment."""
    return [line for line in announced.split("\n")[:-1]
            if float(line) <= moment - MOST_SECONDS_LOST]


def assert_kept(runtime: Runtime, run: str, due: list[str], commits: int = 0) -> None:
    assert due, "no edit was old enough"
    lines = runtime.call("diff", run).lines
    # Once in its own file, and once in the file that all edits share.
    assert [edit for edit in due if lines.count("+" + edit) != 2] == []
    if commits:
        assert json.loads(runtime.call("diff", run, "--json").stdout)["commits"]["count"] == commits
