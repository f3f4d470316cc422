"""`apply` leaves a tree with its owners, whoever calls it."""

import os
import struct

import pytest

from harness import execute
from planned.policy_site import plan
from planned.workspace import Workspace, tree_at, write_files

OWNER, COLLEAGUE, TEAM = 41000, 41001, 41002
ACL = "system.posix_acl_access"


def owners(tree):
    return {str(path.relative_to(tree)): (path.lstat().st_uid, path.lstat().st_gid)
            for path in tree.rglob("*")}


def acl_for(user):
    """The owner and that user may write, and the file's group may do nothing."""
    entries = [(0x01, 6, -1), (0x02, 6, user), (0x04, 0, -1), (0x10, 6, -1), (0x20, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def test_root_leaves_nothing_of_its_own_in_a_users_checkout(root_engine):
    site = root_engine.site
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    write_files(site.project, {"theirs": "", "retyped": "", "shared/old": ""})
    execute("chown", "-R", f"{OWNER}:{OWNER}", site.project)
    for name in ("theirs", "retyped", "shared"):
        os.chown(site.project / name, COLLEAGUE, TEAM)
    (site.project / "shared").chmod(0o2775)
    root_engine.sh("cd /workspace; mkdir -p a/b shared/c; ln -s file link; ln -sf file retyped; "
                   "echo x | tee file theirs new a/b/new shared/old shared/c/new",
                   *root_engine.workspace, annotations=plan(grant_workspace="retain"))
    site.runtime.call("apply", "last", "--to", site.project)
    assert owners(site.project) == (
        dict.fromkeys(["file", "new", "link", "a", "a/b", "a/b/new", "shared/old"], (OWNER, OWNER))
        | dict.fromkeys(["theirs", "retyped", "shared", "shared/c", "shared/c/new"],
                        (COLLEAGUE, TEAM)))
    assert [bool((site.project / name).stat().st_mode & 0o2000) for name in ("a", "shared/c")] == [
        False, True]


def test_an_undone_apply_leaves_every_owner_as_it_was(workspace):
    write_files(workspace.project, {"gone/old": "", "locked/old": ""})
    execute("chown", "-R", f"{OWNER}:{OWNER}", workspace.project)
    workspace.sh("rm -r gone; mkdir a; echo x | tee file a/new locked/new")
    locked = workspace.project / "locked"
    execute("mount", "--bind", "-o", "ro", locked, locked)
    before = owners(workspace.project), tree_at(workspace.project)
    assert "nothing was applied" in workspace.failure("apply", "last", "--to", workspace.project)
    assert (owners(workspace.project), tree_at(workspace.project)) == before


@pytest.mark.parametrize("groups", [[TEAM], []], ids=["member", "stranger"])
def test_a_user_keeps_the_group_where_it_may(rootless_runtime, bundle, groups):
    workspace = Workspace(rootless_runtime, bundle)
    user = rootless_runtime.user
    workspace.sh("mkdir a; ln -s file link; echo x | tee file a/new")
    execute("chown", "-R", f"{COLLEAGUE}:{TEAM}", workspace.project)
    workspace.project.chmod(0o777)
    workspace.call("apply", "last", "--to", workspace.project, extra_groups=groups)
    assert owners(workspace.project) == dict.fromkeys(
        ["file", "link", "a", "a/new"], (user.uid, TEAM if groups else user.gid))


def test_a_changed_file_keeps_its_acl_and_attributes_but_no_capability(workspace):
    write_files(workspace.project, {"plain": ""})
    file = workspace.project / "file"
    try:
        os.setxattr(file, ACL, acl_for(COLLEAGUE))
        os.setxattr(file, "user.note", b"kept")
    except OSError as error:
        pytest.skip(f"the filesystem has no ACLs or user attributes: {error}")
    os.setxattr(workspace.project, "system.posix_acl_default", acl_for(OWNER))
    execute("setcap", "cap_net_raw+ep", file)
    workspace.sh("echo x | tee file plain")
    workspace.call("apply", "last", "--to", workspace.project)
    assert file.read_text() == "x\n"
    assert {name: os.getxattr(file, name) for name in os.listxattr(file)
            if name != "security.selinux"} == {ACL: acl_for(COLLEAGUE), "user.note": b"kept"}
    assert ACL not in os.listxattr(workspace.project / "plain")
