"""Fixtures for the tests of change sets."""

import pytest

from planned.changes.lines import LINES
from planned.checkout import Checkout
from planned.workspace import Workspace


@pytest.fixture
def workspace(runtime, bundle):
    return Workspace(runtime, bundle)


@pytest.fixture
def checkout(runtime, bundle):
    made = Checkout(runtime, bundle)
    made.commit({"gone": "old\n", "lines": LINES, ".gitignore": "*.log\n"})
    return made
