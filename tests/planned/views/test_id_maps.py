"""Grants whose mounts have id maps, as all have in a pod with `hostUsers: false`."""

import re
from pathlib import Path

import pytest

from harness import execute, session
from planned.policy_site import plan
from planned.workspace import Workspace, commit_all, write_files

FIRST = 200000
MAPS = {key: [{"containerID": 0, "hostID": FIRST, "size": 65536}]
        for key in ("uidMappings", "gidMappings")}
OWNERS = "stat -c %u:%g file private"
ACCESSES = ["sealed", "scratch", "retain", "read", "direct"]


def owner(path):
    return path.lstat().st_uid, path.lstat().st_gid


def fill(project):
    """As a container of the user 1000 leaves its volume."""
    write_files(project, {"file": "content\n", "private": "closed\n"})
    commit_all(project)
    (project / "private").chmod(0o600)
    execute("chown", "-R", "1000:1000", project)


@pytest.fixture
def pod(runtime, bundle, new_bundle):
    """The config of containerd and CRI-O: it joins the sandbox's user namespace and repeats its
    maps, and each bind mount has those maps and no option that says so."""
    sandbox = runtime.start(new_bundle().user_namespace(FIRST).idle())
    work = Workspace(runtime, bundle.user_namespace(FIRST).as_user(1000))
    work.rule["access"] = ACCESSES
    bundle.namespace("user", f"/proc/{sandbox.pid}/ns/user")
    work.mount |= MAPS | {"options": ["rbind", "rprivate", "rw"]}
    for name in ("hosts", "hostname", "resolv.conf"):
        bundle.bind(f"/etc/{name}", f"/etc/{name}", "rbind", "rprivate", "rw", **MAPS)
    fill(work.project)
    return work


@pytest.mark.parametrize("access", ACCESSES)
def test_the_workload_owns_what_its_user_owns_in_the_volume(pod, access):
    result = pod.sh(f"{OWNERS}; cat private; touch new && stat -c %u:%g new; true", access)
    writable = access not in ("sealed", "read")
    assert result.lines == ["1000:1000", "1000:1000", "closed"] + ["1000:1000"] * writable
    assert (pod.project / "new").exists() == (access == "direct")
    start = pod.last("start")
    assert [view["access"] for view in start["grants"]] == [access]
    assert all(control["achieved"] for control in start["controls"].values())


def test_a_patch_passes_the_gate_and_is_applied_as_the_volumes_owner(pod, scratch):
    pod.sh("echo more >>file; mkdir made; echo new >made/new")
    pod.call("gate", "-", "--key", pod.config / "signing.pub", "--patch",
             pod.save_output(scratch / "patch", "diff", "last"),
             f"--expect=input:workspace={pod.project}",
             input=pod.call("receipt", "export", "last").stdout)
    pod.call("apply", "last")
    assert {owner(pod.project / name) for name in ("file", "made", "made/new")} == {(1000, 1000)}


def test_a_direct_view_writes_as_a_plain_container_would_and_keeps_its_shields(pod):
    result = pod.sh("touch new; stat -c %u .git/HEAD; touch .git/hooks/x; chmod u+s new", "direct",
                    check=False)
    assert result.lines == ["1000"] and owner(pod.project / "new") == (1000, 1000)
    assert "Read-only" in result.stderr and "not permitted" in result.stderr
    assert pod.last("start")["grants"][0]["read_only"] == [".git"]
    for key in MAPS:
        del pod.mount[key]
    assert pod.sh(OWNERS, "direct").lines == ["65534:65534"] * 2


def test_the_containers_root_owns_what_the_hosts_root_owns_in_the_volume_and_nothing_else(pod):
    execute("chown", "-R", "0:0", pod.project)
    pod.bundle.as_user(0)
    assert pod.sh("touch new; stat -c %u /dev/null", "direct").lines == ["65534"]
    assert owner(pod.project / "new") == (0, 0)


@pytest.mark.parametrize("option, beneath", [("idmap", "65534"), ("ridmap", "0")])
def test_mounts_beneath_the_source_get_the_map_only_if_it_is_recursive(pod, option, beneath):
    for key in MAPS:
        del pod.mount[key]
    pod.mount["options"].append(option)
    write_files(pod.project, {"inner/file": ""})
    execute("mount", "--bind", pod.project / "inner", pod.project / "inner")
    commit_all(pod.project / "inner")
    for access in ("read", "direct"):
        assert pod.sh("stat -c %u file inner inner/.git", access).lines == [
            "1000", beneath, beneath]


def test_a_borrowed_directory_can_be_written(pod):
    write_files(pod.project, {".gitignore": "cache\n", "cache/old": "old\n"})
    execute("chown", "-R", "1000:1000", pod.project)
    pod.rule.update(access=["retain"], borrow=["cache"])
    assert pod.sh("echo new >>cache/old; cat cache/old").lines == ["old", "new"]
    assert (pod.project / "cache/old").read_text() == "old\n"


def test_a_filesystem_without_id_maps_can_only_be_copied(pod):
    execute("mount", "-t", "ramfs", "ramfs", pod.project)
    fill(pod.project)
    refusal = pod.refusal("read")
    assert "refused [grant-source]" in refusal and "ask for sealed or retain" in refusal
    assert pod.sh("cat private", "sealed").stdout == "closed\n"


@pytest.fixture
def auto_ids():
    """--userns=auto takes them from the user named containers."""
    with session.exclusively():
        for path in (Path("/etc/subuid"), Path("/etc/subgid")):
            if not re.search("^containers:", path.read_text(), re.MULTILINE):
                with path.open("a") as file:
                    print("containers:2000000000:1000000", file=file)


@pytest.mark.parametrize("engine", ["podman", "podman5"], indirect=True)
def test_podmans_idmap_under_its_own_choice_of_ids(engine, auto_ids):
    site = engine.site
    site.policy["paths"]["workspace"]["access"] = ACCESSES
    fill(site.project)
    flags = ["--userns=auto", "--user=1000:1000", "-w", "/workspace"]
    for access, option in (("direct", ":idmap"), ("retain", "")):
        result = engine.sh(f"{OWNERS}; echo {access} >>new", *flags, "-v",
                           f"{site.project}:/workspace{option}",
                           annotations=plan(grant_workspace=access))
        assert result.lines == ["1000:1000"] * 2
    assert owner(site.project / "new") == (1000, 1000)
    assert site.runtime.call("diff", "last").lines[-2:] == [" direct", "+retain"]
