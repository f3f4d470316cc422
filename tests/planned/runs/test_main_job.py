"""A workload on a sealed input, and the receipts that say so."""

import shutil
from pathlib import Path

import pytest

from harness import IMAGE, execute
from planned.policy_site import plan
from planned.workspace import sha256, tree_digest

SOURCES = Path(__file__).parents[3] / "src"
SEALED = plan(grant_workspace="sealed")


def fill_project(site):
    shutil.copytree(SOURCES, site.project / "src")
    (site.project / "tool").write_text("#!/bin/sh\necho ran\n")
    (site.project / "tool").chmod(0o755)
    (site.project / "link").symlink_to("src/meson.build")
    if site.runtime.user:
        site.runtime.user.own(site.project)


def test_a_workload_reads_a_sealed_tree_whose_digest_is_signed(engine):
    site = engine.site
    fill_project(site)
    result = engine.sh("cd /workspace; cat link; find . | wc -l", *engine.workspace,
                       annotations=SEALED)
    entries = len(list(site.project.rglob("*"))) + 1
    assert result.stdout == (SOURCES / "meson.build").read_text() + f"{entries}\n"

    start, end = site.receipts()
    assert [(grant["alias"], grant["access"], grant["target"], grant["digest"])
            for grant in start["grants"]] == [
                ("workspace", "sealed", "/workspace", tree_digest(site.project))]
    assert start["executable"] == {
        "path": "/bin/busybox", "script": None,
        "digest": "sha256:" + sha256(Path("/bin/busybox").read_bytes())}
    assert start["command"] == "sha256:" + sha256(
        b"sh\0-c\0cd /workspace; cat link; find . | wc -l\0")
    assert start["user"] == {"uid": 0, "gid": 0, "host_root": engine.podman.user is None}
    assert all(control["achieved"] for control in start["controls"].values())
    assert end["outcome"] == {"cause": "exited", "exit_code": 0, "signal": None, "limits_hit": []}
    assert str(site.within) not in str([start, end])
    assert tree_digest(site.project) in site.runtime.call("receipt", "show", "last").stdout


ATTEMPTS = """
try() { if sh -c "$2" >/dev/null 2>&1; then echo $1; fi; }
try execute /workspace/tool
try remount 'mount -o remount,bind,rw /workspace'
try write 'echo x >/workspace/file'
try unmount 'umount /workspace'
"""


def test_root_cannot_write_remount_unmount_or_execute_a_sealed_view(engine):
    fill_project(engine.site)
    engine.site.template["allow"] = ["cap:SYS_ADMIN"]
    flags = ["--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined", *engine.workspace]
    assert engine.sh(ATTEMPTS, *flags, annotations=SEALED).lines == []
    assert (engine.site.project / "file").read_text() == "content\n"
    assert engine.sh(ATTEMPTS, *flags, annotations={}).lines == [
        "execute", "remount", "write", "unmount"]


@pytest.mark.parametrize("access, seen", [("sealed", "content\n"), ("read", "edited\n")])
def test_an_edit_after_create_reaches_a_live_view_alone(any_site, job, access, seen):
    job.annotate(plan(grant_workspace=access)).bind(any_site.project, "/workspace", "ro")
    container = any_site.create(job.sh("cat /workspace/file; touch /workspace/new"))
    (any_site.project / "file").write_text("edited\n")
    assert container.start().wait() == 1
    assert container.stdout == seen
    assert "Read-only" in container.stderr
    assert (any_site.last("start")["grants"][0]["digest"] is None) == (access == "read")


@pytest.mark.parametrize("access", ["sealed", "read"])
def test_a_single_file_can_be_granted(any_site, job, access):
    any_site.add_path("task", source=any_site.project / "file", access=[access])
    job.annotate(plan(grant_task=access)).sh("cat /task; echo x >/task")
    result = any_site.run(job, check=False)
    assert result.stdout == "content\n" and "Read-only" in result.stderr
    if access == "sealed":
        assert any_site.last("start")["grants"][0]["digest"] == "sha256:" + sha256(b"content\n")


def test_exec_lifts_noexec(site, job):
    fill_project(site)
    site.add_path("tools", source=site.project, exec=True)
    job.annotate(plan(grant_tools="sealed")).args("/tools/tool", "argument")
    assert site.run(job).stdout == "ran\n"
    assert site.last("start")["executable"]["script"] == {
        "path": "/tools/tool", "digest": "sha256:" + sha256(b"#!/bin/sh\necho ran\n")}


def test_a_read_view_is_read_only_in_its_submounts_too(site, job):
    inner = site.project / "inner"
    inner.mkdir()
    execute("mount", "-t", "tmpfs", "tmpfs", inner)
    (inner / "file").write_text("below\n")
    job.annotate(plan(grant_workspace="read")).bind(site.project, "/workspace", "rbind")
    result = site.run(job.sh("cat /workspace/inner/file; touch /workspace/inner/x"), check=False)
    assert result.stdout == "below\n" and "Read-only" in result.stderr


def test_streams_and_the_exit_code_pass_through(engine):
    result = engine.sh("cat; echo complaint >&2; exit 7", "-i", input="line\n", check=False)
    assert (result.code, result.stdout, result.stderr) == (7, "line\n", "complaint\n")
    end = engine.site.last("exit")
    assert end["outcome"]["exit_code"] == 7 and end["usage"]["output"] == 15


def test_stop_reaches_the_workload_through_the_guard(engine):
    container = engine.start(IMAGE, "sleep", "3600")
    engine.podman.call("stop", "--time=50", container)
    assert engine.podman.inspect(container)["State"]["ExitCode"] == 143
    assert engine.site.last("exit")["outcome"] == {
        "cause": "signaled", "exit_code": None, "signal": 15, "limits_hit": []}


@pytest.mark.parametrize("hook", ["exit 3", "exit 0", "kill -9 $$", None,
                                  """echo '{"anchor": "1:sha256:%s"}'""" % ("0" * 64)])
def test_nothing_runs_unless_the_hook_has_signed(own_install, job, scratch, hook):
    job.args("echo", "ran")
    assert own_install.run(job).stdout == "ran\n"
    path = scratch / "install/libexec/runwax/runwax-receipt-hook"
    path.unlink()
    if hook:
        path.write_text(f"#!/bin/sh\n{hook}\n")
        path.chmod(0o755)
    result = own_install.run(job, check=False)
    assert (result.code, result.stdout) == (1, "")
    assert result.stderr.startswith("runwax: refused [hook-failed]: ")
    assert own_install.events() == ["start", "exit", "refusal"]
    own_install.runtime.assert_clean()


def test_nothing_runs_if_the_journal_cannot_be_written(site, job):
    job.args("echo", "ran")
    created = site.create(job)
    execute("mount", "--bind", "-o", "ro", site.data / "journal", site.data / "journal")
    assert "refused [journal-unusable]" in site.runtime.refuse(job)
    result = site.runtime.call("start", created.id, check=False)
    assert result.code == 1 and "refused [journal-unusable]" in result.stderr
    created.wait()
    assert created.stdout == ""
    execute("umount", site.data / "journal")
    assert site.run(job).stdout == "ran\n"
    assert site.events() == ["start", "exit"]


@pytest.mark.parametrize("damage, code", [("rm signing.key", "not-set-up"),
                                          ("chmod 644 signing.key", "unsafe-file"),
                                          ("echo '{' >policy.json", "policy-invalid")])
def test_a_damaged_site_gets_one_line_and_leaves_nothing(site, job, damage, code):
    execute("sh", "-c", damage, cwd=site.config)
    message = site.runtime.refuse(job)
    assert message.startswith(f"runwax: refused [{code}]: ") and message.count("\n") == 1
