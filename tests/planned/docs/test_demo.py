"""The README's first command, less its build."""

import shutil
from pathlib import Path

import pytest

from harness import execute

DEMO = Path(__file__).parents[3] / "contrib/demo"


@pytest.mark.parametrize("rootless", [False, True], ids=["root", "rootless"])
@pytest.mark.parametrize("flags", [[], ["--no-engine"]], ids=["podman", "alone"])
def test_the_demo_runs_shows_gates_and_verifies(request, runtime_path, scratch, rootless, flags):
    project = scratch / 'my "projé"'
    project.mkdir()
    (project / "file").write_text("content\n")
    (scratch / "tmp").mkdir()
    options = {"env": {"PATH": "/usr/bin:/bin"}}
    if rootless:
        user = request.getfixturevalue("rootless_runtime").user
        user.own(scratch)
        options = user.popen_options
    options["env"]["TMPDIR"] = str(scratch / "tmp")
    result = execute(shutil.copy(DEMO, scratch), "--runtime", runtime_path, *flags, project,
                     **options)
    for line in ("I can read 1 files in /input, and reach: lo", "I cannot write there.",
                 "+This project has 1 files.", "Verified 2 receipts"):
        assert line in result.stdout
    assert result.lines[-1].startswith("2:sha256:")
    assert [path.name for path in project.iterdir()] == ["file"]
    assert not list((scratch / "tmp").iterdir())
