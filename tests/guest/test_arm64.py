"""What only tests/guest/run-arm64 can show: the cross build's unit tests, and that a run on one
architecture is, to the gate of another, the same as its own."""

import base64
import json
import os
import platform
import shlex
import shutil
from pathlib import Path

import pytest

from harness import execute, session
from harness.process import TIMEOUT
from planned.workspace import GIT_ENV, Workspace, git, install, tree_at, write_files

TOP = session.TESTS.parent
UNIT_TESTS = TOP / "build/unit-tests"
in_the_guest = pytest.mark.skipif(not UNIT_TESTS.exists(), reason="use tests/guest/run-arm64")

# Bytes above 127 are negative in x86's char, and positive in arm64's.
FILES = {".gitignore": "[à-ÿ]*.log\n", "a": "1\n", "z": "2\n", "é": "3\n", "Ω/ß": "größe\n",
         "é.log": "ignored\n", "large": "".join(f"{line} ±\n" for line in range(20000))}
COMMITTER = GIT_ENV | {f"GIT_{role}_DATE": "@1700000000 +0000" for role in ("AUTHOR", "COMMITTER")}
WORK = "export " + shlex.join(map("=".join, COMMITTER.items())) + """; set -e
echo ünï >>é; sed -i 's/^1999 /λ /' large; printf '\\0\\177\\200\\377' >ÿ; ln -s Ω/ß link
chmod +x a; rm z; git add -A; git commit -qm änderung; echo later >>Ω/ß"""


@pytest.fixture
def workspace(runtime, bundle):
    """It has done the same run on the same repository, wherever it is."""
    made = Workspace(runtime, bundle)
    write_files(made.project, FILES)
    for words in (["init", "-b", "main"], ["add", "-A"], ["commit", "-m", "start"]):
        execute("git", "-C", made.project, *words, env=COMMITTER)
    install(bundle.rootfs, "/usr/bin/git")
    made.rule["hide"] = ["*.schlüssel", "*.key"]
    made.sh(WORK, limit_wall="9m 0.0005s", limit_disk="0.1GiB", limit_output="1.5 MB")
    return made


@in_the_guest
def test_the_unit_tests_pass():
    assert "Status: SUCCESS" in execute(UNIT_TESTS, timeout=10 * TIMEOUT).stdout


@in_the_guest
def test_a_run_is_signed_for_another_architecture_to_judge(workspace):
    assert workspace.last("exit")["outcome"]["exit_code"] == 0
    (signed := TOP / "signed").mkdir()
    workspace.save_output(signed / "run.jsonl", "receipt", "export", "last")
    workspace.save_output(signed / "run.patch", "diff", "last")
    shutil.copy(workspace.config / "signing.pub", signed)
    (signed / "machine").write_text(platform.machine())


@pytest.mark.skipif("RUNWAX_TEST_SIGNED" not in os.environ, reason="use tests/guest/run-arm64")
def test_another_architecture_judges_that_run_as_its_own(workspace, scratch):
    signed = Path(os.environ["RUNWAX_TEST_SIGNED"])
    assert (signed / "machine").read_text() != platform.machine()
    export, patch, key = signed / "run.jsonl", signed / "run.patch", f"--key={signed}/signing.pub"
    start, end = [json.loads(base64.b64decode(json.loads(line)["payload"]))["predicate"]
                  for line in export.read_text().splitlines()]
    own_start, own_end = workspace.receipts()
    assert start["plan"] == own_start["plan"]
    # The view's .git has settings of the host's user, such as a name.
    [grant], [own_grant] = start["grants"], own_start["grants"]
    assert grant | {key: own_grant[key] for key in ("git_digest", "bytes")} == own_grant
    assert start["command"] == own_start["command"]
    assert start["executable"]["digest"] != own_start["executable"]["digest"]
    assert end["changes"] == own_end["changes"]
    assert patch.read_bytes() == workspace.save_output(scratch / "own", "diff", "last").read_bytes()

    workspace.call("receipt", "verify", export, key)
    git(scratch, "clone", "-q", workspace.project, "clone")
    gate = ["gate", export, key, f"--patch={patch}", f"--expect=input:workspace={scratch}/clone",
            f"--expect=plan={own_start['plan']['digest']}"]
    workspace.call(*gate)
    git(scratch / "clone", "apply", patch)
    assert tree_at(scratch / "clone")["ÿ"] == ("f", b"\0\x7f\x80\xff")
    assert "input:workspace" in workspace.failure(*gate)
