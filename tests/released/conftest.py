"""Fixtures for what earlier releases left. docs/testing.md describes them."""

import pytest

from released import home


@pytest.fixture(params=home.RELEASES)
def operator(request, runtime_path, scratch, rootless_runtime):
    """A user whose home a release filled, and who now has the runtime under test.

    It asks for `rootless_runtime` to be skipped where that is.
    """
    with home.empty_home(runtime_path, scratch) as made:
        home.unpack(request.param, made)
        yield made
