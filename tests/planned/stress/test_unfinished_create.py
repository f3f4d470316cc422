"""`create` fails when the supervisor has already marked the run as open."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import linux, wait_until
from harness.process import kill
from planned.stress import stored
from planned.workspace import Workspace


@pytest.mark.parametrize("victim, events", [
    ("hook", ["refusal"]), ("guard", ["refusal"]), ("supervisor", ["refusal"]), ("create", [])])
def test_a_death_while_the_container_is_built_leaves_nothing_open(
        runtime, bundle, scratch, victim, events):
    site = Workspace(runtime, bundle)
    site.template["allow"] = ["hook:/bin/sh"]
    os.mkfifo(gate := scratch / "gate")
    bundle.hook("createRuntime",
                f"cd {scratch}; cat > oci-state; echo $$ $PPID > new; mv new pids; read x < gate")
    words = runtime.bundle_words(site.prepare("true"))
    with ThreadPoolExecutor() as pool, open(gate, "r+b", buffering=0) as release:
        created = pool.submit(runtime.call_to_files, "create", *words)
        try:
            wait_until(lambda: (scratch / "pids").exists() and any(site.data.glob("open-runs/*")))
            hook, create = map(int, (scratch / "pids").read_text().split())
            [supervisor] = [pid for pid in linux.children(create)
                            if linux.status(pid)["Name"] == "runwax-watch"]
            kill({"hook": hook, "create": create, "supervisor": supervisor,
                  "guard": json.loads((scratch / "oci-state").read_text())["pid"]}[victim])
        finally:
            release.write(b"\n")
        assert created.result().code != 0
        assert ("the supervisor died" in created.result().stderr) == (victim == "supervisor")
        wait_until(lambda: not runtime.processes(), "the end of all processes")
    assert not any(site.data.glob("open-runs/*"))
    if victim == "create":
        runtime.call("delete", "--force", words[-1])
    runtime.assert_clean()
    assert not stored.stray_files(site)
    assert site.events() == events
