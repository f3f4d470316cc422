"""Grants from the library, and from enrolled directories."""

import json
import time

import pytest

from planned.workspace import Workspace, tree_at, write_files


@pytest.fixture(params=["runtime", "rootless_runtime"])
def workspace(request, bundle):
    return Workspace(request.getfixturevalue(request.param), bundle)


def test_a_library_tree_is_checked_at_each_use(workspace):
    workspace.add_path("tools", library=True, access=["sealed", "retain"])
    digest = workspace.call("library", "add", workspace.project).stdout.strip()
    assert digest == workspace.call("digest", workspace.project).stdout.strip()
    assert [item["digest"] for item in
            json.loads(workspace.call("library", "list", "--json").stdout)] == [digest]
    tools = {"grant_tools": f"sealed;digest={digest}"}
    assert workspace.sh("cat /tools/file", **tools).stdout == "content\n"
    assert workspace.last("start")["grants"][0]["digest"] == digest

    stored, = workspace.data.glob("library/*/tree/file")
    stored.write_text("damaged\n")
    message = workspace.refusal(**tools)
    assert "[digest-mismatch]" in message and "library add" in message
    workspace.call("library", "add", workspace.project)
    workspace.sh("true", **tools)

    workspace.call("library", "remove", digest)
    assert "the library has no" in workspace.refusal(**tools)
    assert "names no tree" in workspace.refusal(grant_tools="sealed")


@pytest.fixture
def shop(workspace):
    """Enrolled, and granted with no mount."""
    write_files(workspace.within, {"shop/file": "shop\n"})
    workspace.bundle.without_mount("/workspace")
    return workspace.within / "shop"


def enroll(workspace, directory, *flags):
    workspace.call("enroll", directory, "--under", "workspace", "--as", "shop", *flags)


def test_an_enrolment_has_a_generation_and_can_be_revoked(workspace, shop):
    assert "[grant-denied]" in workspace.refusal("", grant_shop="retain")
    for generation in (1, 2):
        enroll(workspace, shop)
        workspace.sh(f"echo {generation} >> file", "", grant_shop="retain")
        assert workspace.last("start")["grants"][0]["generation"] == generation
        workspace.call("apply", "last", cwd=shop)
        workspace.call("enroll", "--revoke", "shop")
        assert "is revoked" in workspace.refusal("", grant_shop="retain")
    listed, = json.loads(workspace.call("enroll", "--list", "--json").stdout)
    assert (listed["name"], listed["generation"], listed["state"]) == ("shop", 2, "revoked")
    assert tree_at(shop) == {"file": ("f", b"shop\n1\n2\n")}


def test_an_enrolment_expires(workspace, shop):
    enroll(workspace, shop, "--ttl", "1h")
    workspace.sh("true", "", grant_shop="sealed")
    enroll(workspace, shop, "--ttl", "0.05s")
    time.sleep(0.05)
    assert "is expired" in workspace.refusal("", grant_shop="sealed")


def test_an_enrolment_is_of_one_directory_beneath_the_path(workspace, shop):
    enroll(workspace, shop)
    shop.rename(workspace.within / "away")
    shop.mkdir()
    assert "not the directory that was enrolled" in workspace.refusal("", grant_shop="sealed")
    assert "is not within" in workspace.failure(
        "enroll", workspace.bundle.rootfs, "--under", "workspace", "--as", "other")
