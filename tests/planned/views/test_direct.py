"""A `direct` view: every write reaches the host, but none to .git and no privilege."""

import os
import platform
import shutil

import pytest

from harness import execute
from planned.policy_site import plan
from planned.workspace import Workspace, git, install, tree_at, write_files


@pytest.fixture(params=["runtime", "rootless_runtime"])
def workspace(request, bundle):
    workspace = Workspace(request.getfixturevalue(request.param), bundle)
    workspace.rule["access"].append("direct")
    return workspace


def test_writes_arrive_at_once_and_the_receipt_has_no_digest(workspace):
    container = workspace.runtime.start(workspace.prepare(
        "echo new > file; mkdir a; mv file a; echo done; sleep 100", "direct"))
    container.expect("done")
    assert tree_at(workspace.project) == {"a/file": ("f", b"new\n")}
    grant, = workspace.last("start")["grants"]
    assert (grant["access"], grant["digest"]) == ("direct", None)


def test_a_read_only_mount_is_not_made_writable(workspace):
    workspace.mount["options"].append("ro")
    assert "[grant-denied]" in workspace.refusal("direct")
    workspace.mount["options"].remove("ro")
    execute("mount", "--bind", "-o", "ro", workspace.within, workspace.within)
    workspace.within = workspace.bundle.path  # nothing there can be given away any more
    assert "read-only filesystem" in workspace.refusal("direct")


def test_no_repository_can_be_changed_or_replaced(workspace):
    repositories = {".git/config": "", "vendor/lib/.git/config": "",
                    "linked/.git": "gitdir: ../bare\n", "bare/HEAD": "", "bare/objects/x": ""}
    write_files(workspace.project, repositories)
    attempts = ["echo x >> .git/config", "mkdir .git/hooks", "ln .git/config alias",
                "echo x >> vendor/lib/.git/config", "echo x >> linked/.git", "touch bare/config",
                "mv .git away", "mv vendor/lib/.git vendor/lib/away", "mv vendor/lib vendor/away",
                "mv vendor elsewhere"]
    script = "touch vendor/lib/new\n" + "\n".join(f"({attempt}) && echo done"
                                                  for attempt in attempts)
    # The control: the same mount, with no plan.
    before = shutil.copytree(workspace.project, workspace.bundle.path / "before")
    control = workspace.prepare(script, "direct")
    control.config["annotations"] = {}
    assert len(workspace.runtime.run(control).lines) == len(attempts)
    shutil.rmtree(workspace.project)
    before.rename(workspace.project)
    assert workspace.sh(script, "direct", check=False).lines == []
    assert (workspace.project / "vendor/lib/new").exists()
    assert workspace.last("start")["grants"][0]["read_only"] == [
        ".git", "bare", "linked/.git", "vendor/lib/.git"]


def test_what_git_runs_from_the_worktree_cannot_be_changed(workspace):
    write_files(workspace.project, {"scripts/hooks/old": "", "tools/check": "", "shared": ""})
    git(workspace.project, "init", "-q")
    (workspace.project / ".git/hooks/pre-push").symlink_to("../../tools/check")
    with (workspace.project / ".git/config").open("a") as config:
        config.write("[core]\nhooksPath = scripts/hooks\n[include]\npath = ../shared\n")
    attempts = ["touch scripts/hooks/pre-commit", "echo >> tools/check", "echo >> shared",
                "rm shared", "mv scripts away"]
    script = "touch scripts/new tools/new\n" + "\n".join(f"({attempt}) && echo done"
                                                         for attempt in attempts)
    assert len(workspace.sh(script, "scratch").lines) == len(attempts)
    assert workspace.sh(script, "direct", check=False).lines == []
    assert {"scripts/new", "tools/new"} < set(tree_at(workspace.project))
    assert workspace.last("start")["grants"][0]["read_only"] == [
        ".git", "scripts/hooks", "shared", "tools/check"]


def test_a_bare_repository_cannot_be_changed(workspace):
    git(workspace.project, "init", "-q", "--bare", "origin.git")
    script = "echo x >> origin.git/config"
    workspace.sh(script, "scratch")
    assert "Read-only" in workspace.sh(script, "direct", check=False).stderr
    workspace.mount["source"] = str(workspace.project / "origin.git")
    assert "is a bare repository" in workspace.refusal("direct")


def test_a_symlink_for_a_repository_is_refused(workspace):
    (workspace.project / ".git").symlink_to("elsewhere")
    assert ".git is a symlink" in workspace.refusal("direct")


def setid_calls(mode):
    """Each makes or changes the file that it is named for."""
    here, create, regular = -100, os.O_CREAT | os.O_WRONLY, 0o100000
    x86 = platform.machine() == "x86_64"
    numbers = {"fchmod": 91, "fchmodat": 268, "openat": 257, "mknodat": 259} if x86 else {
        "fchmod": 52, "fchmodat": 53, "openat": 56, "mknodat": 33}
    calls = [f"probe syscall {numbers['fchmod']} 3 {mode} 3>fchmod",
             f": >fchmodat; probe syscall {numbers['fchmodat']} {here} fchmodat {mode}",
             f"probe syscall {numbers['openat']} {here} openat {create} {mode}",
             f"probe syscall {numbers['openat']} {here} . {os.O_TMPFILE | os.O_WRONLY} {mode}",
             f"probe syscall {numbers['mknodat']} {here} mknodat {regular | mode} 0"]
    return calls + [f": >chmod; probe syscall 90 chmod {mode}", f"probe syscall 85 creat {mode}",
                    f"probe syscall 2 open {create} {mode}",
                    f"probe syscall 133 mknod {regular | mode} 0"] * x86


@pytest.mark.parametrize("mode", [0o4755, 0o2755], ids=oct)
def test_no_call_sets_a_setuid_or_setgid_bit(workspace, mode):
    calls = setid_calls(mode)
    workspace.sh("set -e\n" + "\n".join(calls), "scratch")
    newer = [f"probe syscall {number} -100 file {mode} 0" for number in (437, 452, 463)]
    result = workspace.sh("\n".join(calls + newer), "direct", check=False)
    assert result.lines == ["EPERM"] * len(calls) + ["ENOSYS"] * len(newer)
    assert not any(path.stat().st_mode & 0o6000 for path in workspace.project.iterdir())
    workspace.sh("set -e\n" + "\n".join(setid_calls(0o755)), "direct")


def test_no_file_gets_a_capability(workspace):
    install(workspace.bundle.rootfs, "/usr/sbin/setcap")
    workspace.bundle.capabilities("SETFCAP")
    script = "/usr/sbin/setcap cap_net_raw+ep file"
    workspace.sh(script, "scratch")
    assert "not supported" in workspace.sh(script, "direct", check=False).stderr
    assert os.listxattr(workspace.project / "file") == []


def test_an_exec_is_bound_too(workspace):
    workspace.template["allow"] = ["exec"]
    container = workspace.runtime.start(workspace.prepare("sleep 100", "direct"))
    container.exec("chmod", "755", "file")
    assert "not permitted" in container.exec("chmod", "4755", "file", check=False).stderr


def test_a_source_with_a_privileged_file_is_refused(workspace):
    bundle = workspace.prepare("true", "direct")
    file = workspace.project / "file"
    file.chmod(0o4755)
    assert "file has a setuid or setgid bit" in workspace.runtime.refuse(bundle)
    file.chmod(0o755)
    execute("setcap", "cap_net_raw+ep", file)
    assert "file has a file capability" in workspace.runtime.refuse(bundle)


def test_a_nested_sandbox_does_not_go_with_it(workspace):
    workspace.template["allow"] = ["nested-sandbox"]
    assert "grant-denied" not in workspace.codes(plan(grant_workspace="retain"))
    assert "grant-denied" in workspace.codes(plan(grant_workspace="direct"))


def test_mounts_beneath_the_source_are_read_only(workspace):
    inner = workspace.project / "inner"
    inner.mkdir()
    execute("mount", "-t", "tmpfs", "none", inner)
    write_files(inner, {"lib/.git/config": "", "file": "seen\n"})
    result = workspace.sh("cat inner/file; touch inner/new inner/lib/new new", "direct",
                          check=False)
    assert (result.stdout, result.stderr.count("Read-only")) == ("seen\n", 2)
    assert (workspace.project / "new").exists()


def test_a_single_file(workspace):
    workspace.add_path("notes", source=workspace.project / "file", access=["direct"])
    workspace.sh("echo more >> /notes", "sealed", grant_notes="direct")
    assert (workspace.project / "file").read_text() == "content\nmore\n"
