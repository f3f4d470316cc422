"""Fixtures for planned runs. docs/testing.md describes them."""

import contextlib
import shutil

import pytest

from harness import Runtime, network
from planned.engine import Engine
from planned.policy_site import Site, plan


@pytest.fixture
def site(runtime):
    return Site(runtime)


@pytest.fixture
def job(bundle):
    return bundle.annotate(plan()).args("true")


@pytest.fixture(params=["root", "rootless"])
def any_site(request, job):
    """A site of root's and one of a user's. `job` is fitted to its runtime."""
    if request.param == "root":
        return request.getfixturevalue("site")
    runtime = request.getfixturevalue("rootless_runtime")
    job.rootless(runtime.user)
    return Site(runtime)


@pytest.fixture
def own_install(runtime_path, scratch):
    """A site whose runtime is a copy of the installed tree, for a test to damage."""
    shutil.copytree(runtime_path.parents[1], scratch / "install")
    runtime = Runtime(scratch / "install/bin/runwax", scratch / "copy")
    yield Site(runtime)
    runtime.close()


@pytest.fixture
def internet():
    """Whatever the test starts has this as its host's network. api.test is a public address."""
    with network.own_internet() as made:
        made.names["api.test"] = [network.PUBLIC]
        yield made


@contextlib.contextmanager
def _engine_of(podman, runtime_path, scratch):
    with contextlib.closing(Runtime(runtime_path, scratch / "site", podman.user)) as runtime:
        yield Engine(podman, Site(runtime))


@pytest.fixture
def root_engine(podman, runtime_path, scratch):
    with _engine_of(podman, runtime_path, scratch) as made:
        yield made


@pytest.fixture(params=["podman", "rootless_podman"])
def engine(request, runtime_path, scratch):
    """A test that parametrizes it can name podman5 and rootless_podman5 too."""
    with _engine_of(request.getfixturevalue(request.param), runtime_path, scratch) as made:
        yield made
