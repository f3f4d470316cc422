import contextlib

import pytest

from harness import Runtime
from planned.launcher.rig import Launcher


@pytest.fixture
def launcher(request, runtime_path, scratch):
    """A test can name another of podman's fixtures as its parameter."""
    podman = request.getfixturevalue(getattr(request, "param", "rootless_podman"))
    with contextlib.closing(Runtime(runtime_path, scratch / "site", podman.user)) as made:
        yield Launcher(made, podman)


@pytest.fixture
def dry(runtime):
    """With an engine that fails at everything."""
    made = Launcher(runtime)
    made.add_engine("podman", "echo 'Error: no store' >&2; exit 125")
    return made
