"""Runs that continue one another."""

from typing import Any

from harness.runtime import Container
from planned.changes.saves import await_saved
from planned.checkout import Checkout
from planned.workspace import Workspace

LINES = "".join(f"line {number}\n" for number in range(20))


def run(site: Workspace, script: str, continues: str = "", **keys: Any) -> str:
    """Gives the run's id."""
    if continues:
        keys["plan_continues"] = continues
    site.sh(script, **keys)
    return str(site.last("exit")["run"])


def lose(site: Checkout, script: str, *paths: str, **keys: Any) -> Container:
    container = site.runtime.start(site.prepare(f"{script}; exec sleep 999", **keys), env=site.env)
    await_saved(site, *paths)
    return container
