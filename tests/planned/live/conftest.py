"""Fixtures for runs that are still going."""

import contextlib

import pytest

from harness.network import OTHER_PUBLIC, PUBLIC
from harness.process import Unavailable
from harness.tmux import Tmux
from planned.workspace import Workspace


@pytest.fixture
def hosts(internet):
    """api.test and other.test each answer a line on ports 80 and 443."""
    internet.names["other.test"] = [OTHER_PUBLIC]
    for address in (PUBLIC, OTHER_PUBLIC):
        for port in (80, 443):
            internet.serve(address, port, lambda peer: peer.sendall(b"hello " + peer.recv(99)))
    return internet


@pytest.fixture
def shop(runtime, bundle, hosts):
    """A workspace whose plans may ask for the egress `api`."""
    made = Workspace(runtime, bundle)
    made.add_egress("api", "api.test:80")
    return made


@pytest.fixture
def tmux(runtime, scratch):
    """It asks for `runtime` so that it is closed first."""
    try:
        made = Tmux(scratch / "tmux")
    except Unavailable as reason:
        pytest.skip(str(reason))
    with contextlib.closing(made):
        yield made
