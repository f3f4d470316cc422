"""Options and fixtures of all pytest suites. docs/testing.md describes them."""

import contextlib
import itertools
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from harness import Buildah, Bundle, Containerd, Docker, Podman, Podman5, Runtime, User, cgroups
from harness import new_user, session
from harness.process import PATH, Unavailable
from harness.runtime import identify
from harness.service_manager import ServiceManager

_PACKAGED_SCHEMAS = "/usr/share/gocode/src/github.com/opencontainers/runtime-spec/schema"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--runtime", default=str(session.TESTS.parent / "build/stage/bin/runwax"),
                     help="the OCI runtime to test: a path, or a name on PATH")
    parser.addoption("--cgroup-view", choices=["v1", "hybrid", "v2", "host"],
                     help="the cgroup layout that tests see (default: this machine's); "
                          "host: the machine's own hierarchy and its systemd")
    parser.addoption("--long", action="store_true",
                     help="run the stress tests at full length, and the tests marked `long`")
    parser.addoption("--oci-schemas", type=Path,
                     default=os.environ.get("OCI_SCHEMAS", _PACKAGED_SCHEMAS),
                     help="a directory with the JSON schemas of the OCI runtime specification")


def _runtime_path(config: pytest.Config) -> Path:
    name = config.getoption("runtime")
    if path := shutil.which(name, path=f"{os.environ['PATH']}:{PATH}"):
        return Path(path).resolve()
    raise pytest.UsageError(f"{name} is no program: build it with tests/run, or give --runtime")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    """Runs pytest anew inside a session, so that no way of calling it can touch the machine."""
    if config.option.help or config.option.collectonly or hasattr(config, "workerinput"):
        return None
    if os.geteuid() != 0:
        raise pytest.UsageError("the tests need root: use tests/run, or sudo")
    view = config.getoption("cgroup_view") or cgroups.layout()
    runtime = _runtime_path(config)
    if session.is_inside():
        session.furnish(view, runtime)
        return None
    return session.supervise(view, [sys.executable, "-m", "pytest", *config.invocation_params.args])


def pytest_report_header(config: pytest.Config) -> str:
    return f"runtime: {config.getoption('runtime')}, cgroups: {cgroups.layout()}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    for item in items:
        if {"shared_engine", "engine", "launcher"} & set(item.fixturenames):
            item.add_marker("engine")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("long") and not item.config.getoption("long"):
        pytest.skip("it takes minutes: give --long")
    name, version = identify(_runtime_path(item.config))
    for mark in item.iter_markers("runwax_only"):
        if name != "runwax":
            pytest.skip(f"runwax differs from {name} on purpose: {mark.args[0]}")
    for mark in item.iter_markers("needs_runc"):
        if name == "runc" and version < tuple(map(int, mark.args[0].split("."))):
            pytest.skip(f"runc has this behaviour since {mark.args[0]}")


@pytest.fixture(scope="session")
def runtime_path(pytestconfig: pytest.Config) -> Path:
    return _runtime_path(pytestconfig)


@pytest.fixture(scope="session")
def long(pytestconfig: pytest.Config) -> bool:
    """Whether a stress test runs at full length, or in its short form."""
    return bool(pytestconfig.getoption("long"))


@pytest.fixture
def scratch() -> Iterator[Path]:
    """A directory that every user can reach. Mounts beneath it go with it."""
    path = session.new_directory()
    yield path
    session.remove_directory(path)


@pytest.fixture
def new_bundle(scratch: Path) -> Callable[[], Bundle]:
    numbers = itertools.count(1)
    return lambda: Bundle(scratch / f"bundle{next(numbers)}")


@pytest.fixture
def bundle(new_bundle: Callable[[], Bundle]) -> Bundle:
    return new_bundle()


@pytest.fixture
def manager(scratch: Path) -> Iterator[ServiceManager]:
    with contextlib.closing(ServiceManager(scratch / "notify")) as made:
        yield made


@pytest.fixture
def user() -> User:
    return new_user()


@pytest.fixture
def runtime(runtime_path: Path, scratch: Path) -> Iterator[Runtime]:
    with contextlib.closing(Runtime(runtime_path, scratch / "runtime")) as runtime:
        yield runtime


@pytest.fixture
def rootless_runtime(runtime_path: Path, scratch: Path, user: User) -> Iterator[Runtime]:
    """The runtime as `user` calls it; give it `bundle.rootless(user)`."""
    restriction = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
    if restriction.exists() and restriction.read_text() == "1\n":
        pytest.skip("AppArmor gives user namespaces only to programs that have a profile")
    with contextlib.closing(Runtime(runtime_path, scratch / "rootless", user)) as runtime:
        yield runtime


@pytest.fixture(scope="session")
def shared_engine(runtime_path: Path) -> Iterator[Callable[..., object]]:
    """Starts an engine when a test first asks for it, and keeps it for the later ones."""
    started: dict[tuple[type, bool], object] = {}
    with contextlib.ExitStack() as stack:
        def get(kind: type, rootless: bool = False) -> object:
            if (kind, rootless) not in started:
                try:
                    engine = kind(runtime_path, new_user()) if rootless else kind(runtime_path)
                except Unavailable as reason:
                    pytest.skip(str(reason))
                started[kind, rootless] = stack.enter_context(contextlib.closing(engine))
            return started[kind, rootless]

        yield get


# Each engine fixture asks for `scratch`, so that its containers go before the files they use.
@pytest.fixture
def podman(shared_engine: Callable[..., Podman], scratch: Path) -> Iterator[Podman]:
    yield (engine := shared_engine(Podman))
    engine.remove_containers()


@pytest.fixture
def rootless_podman(shared_engine: Callable[..., Podman], scratch: Path) -> Iterator[Podman]:
    yield (engine := shared_engine(Podman, rootless=True))
    engine.remove_containers()


@pytest.fixture
def podman5(shared_engine: Callable[..., Podman], scratch: Path) -> Iterator[Podman]:
    yield (engine := shared_engine(Podman5))
    engine.remove_containers()


@pytest.fixture
def rootless_podman5(shared_engine: Callable[..., Podman], scratch: Path) -> Iterator[Podman]:
    yield (engine := shared_engine(Podman5, rootless=True))
    engine.remove_containers()


@pytest.fixture
def containerd(shared_engine: Callable[..., Containerd], scratch: Path) -> Iterator[Containerd]:
    yield (engine := shared_engine(Containerd))
    engine.remove_containers()


@pytest.fixture
def docker(shared_engine: Callable[..., Docker], scratch: Path) -> Iterator[Docker]:
    yield (engine := shared_engine(Docker))
    engine.remove_containers()


@pytest.fixture
def buildah(shared_engine: Callable[..., Buildah]) -> Buildah:
    return shared_engine(Buildah)
