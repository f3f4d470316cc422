"""Edits that were ten seconds old outlast a power cut: tests/guest/run --power-cut.

The guest boots twice. The script kills QEMU when it reads of enough such edits, and names them on
the kernel's next command line.
"""

import contextlib
import os
import re
import shutil
import time
from pathlib import Path

import pytest

from harness import Runtime
from harness.process import TIMEOUT
from planned.checkout import Checkout
from planned.stress.edits import COMMIT, STEADY_EDITS, assert_kept, due_at, now

# On the one disk that the second boot finds as the first left it.
PLACE = Path("/runwax/power-cut")
ENOUGH_EDITS = 10


def edit_until_the_cut(runtime, bundle, capsys):
    checkout = Checkout(runtime, bundle)
    checkout.commit({"other": "old\n"})
    checkout.prepare(f"{COMMIT}; {STEADY_EDITS}")
    os.sync()
    container = runtime.start(bundle, env=checkout.env)
    deadline = now() + TIMEOUT
    while len(due := due_at(container.stdout, now())) < ENOUGH_EDITS:
        assert now() < deadline, container.stderr
        time.sleep(0.1)
    with capsys.disabled():
        print(f"\ncut the power: {','.join(due)}", flush=True)
    time.sleep(TIMEOUT)
    pytest.fail("the power is still on")


def test_edits_outlast_a_power_cut(runtime_path, bundle, capsys):
    asked = re.search(r"runwax\.power_cut=(\S+)", Path("/proc/cmdline").read_text())
    if not asked:
        pytest.skip("it kills its machine: use tests/guest/run --power-cut")
    with contextlib.closing(Runtime(runtime_path, PLACE)) as runtime:
        if asked[1] == "ahead":
            edit_until_the_cut(runtime, bundle, capsys)
        shutil.rmtree(runtime.root, ignore_errors=True)  # it is in memory on a real host
        runtime.flags += ["--config", PLACE / "config"]
        assert_kept(runtime, "last", asked[1].split(","), commits=1)
        runtime.call("receipt", "verify")
        assert "lost" in runtime.call("receipt", "list").stdout
