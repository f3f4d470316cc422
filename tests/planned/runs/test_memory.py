"""Whose memory a run's copies take, and whom the kernel kills when memory runs out."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from harness import cgroups, execute, wait_until
from planned.policy_site import plan
from planned.workspace import Workspace

MIB = 1 << 20
COPY = 40 * MIB
WAIT = "echo ready; exec sleep 999"


def is_v2():
    return cgroups.layout() == "v2"


class Limited:
    """A cgroup with room for two copies, and beneath it one for the caller."""

    def __init__(self, runtime, is_delegated=False):
        above = cgroups.ROOT if is_v2() else cgroups.directory("self", "memory")
        self.top = above / f"limited-{runtime.prefix[1:]}"
        self.caller = self.top / "caller"
        cgroups.make(self.top)
        limits = {"memory.max": 120 * MIB, "memory.swap.max": 0} if is_v2() else {
            "memory.limit_in_bytes": 120 * MIB, "memory.swappiness": 0}
        for name, value in limits.items():
            (self.top / name).write_text(str(value))
        if is_v2():
            (self.top / "cgroup.subtree_control").write_text("+memory")
        cgroups.make(self.caller)
        if is_delegated:
            runtime.user.own(self.top)
        self.user = runtime.user

    @property
    def options(self):
        """For a call from within."""
        def enter():
            cgroups.join(self.caller)
            if self.user:
                os.setgid(self.user.gid)
                os.setuid(self.user.uid)

        return {"preexec_fn": enter, "user": None, "group": None}


def files_in_memory(cgroup):
    counts = dict(map(str.split, (cgroup / "memory.stat").read_text().splitlines()))
    return int(counts["shmem" if is_v2() else "total_shmem"])


def showing(file, target):
    """A wrapper under which `target` has the content of `file`."""
    return ["unshare", "--mount", "sh", "-c", f'mount --bind {file} {target}; exec "$@"', "sh"]


def large_workspace(runtime, bundle):
    workspace = Workspace(runtime, bundle)
    workspace.rule["max_size"] = "1GiB"
    (workspace.project / "large").write_bytes(os.urandom(COPY))
    return workspace


@pytest.fixture(params=["root", "user-with-a-cgroup", "user-without"])
def crowded(request, bundle):
    runtime = request.getfixturevalue("runtime" if request.param == "root" else "rootless_runtime")
    limited = Limited(runtime, is_delegated=request.param == "user-with-a-cgroup")
    yield large_workspace(runtime, bundle), limited
    runtime.close()
    cgroups.destroy([limited.top])


def test_a_copy_that_does_not_fit_is_refused_and_ends_no_other_run(crowded):
    workspace, limited = crowded
    runtime = workspace.runtime
    earlier = [runtime.start(workspace.prepare(WAIT), **limited.options) for _ in range(2)]
    caller = workspace.data / "callers/0123456789abcdef"
    caller.parent.mkdir(mode=0o700, exist_ok=True)
    os.mkfifo(caller, 0o600)
    if runtime.user:
        runtime.user.own(caller.parent)
    with open(caller, "r+b", buffering=0) as fifo:
        refusal = runtime.refuse(workspace.prepare(WAIT, plan_caller=caller.name),
                                 **limited.options)
        assert b"waiting for memory to copy" in fifo.read(1 << 16)
    assert re.search(rf'too-large.*grant "workspace" needs 4\d.* the cgroup {limited.top} has',
                     refusal), refusal
    assert limited.top.name not in str(workspace.last("refusal"))
    assert [container.status for container in earlier] == ["running"] * 2
    earlier[0].delete("--force")
    wait_until(lambda: files_in_memory(limited.top) < 1.1 * COPY, "the copy to go")
    runtime.start(workspace.prepare(WAIT), **limited.options).expect("ready")
    assert "lost" not in workspace.events()


@pytest.mark.parametrize("crowded", ["root"], indirect=True)
@pytest.mark.parametrize("cached", [90, 115], ids=["short-for-the-copy", "short-for-anything"])
def test_caches_that_the_kernel_counts_late_refuse_no_run(crowded, scratch, cached):
    workspace, limited = crowded
    runtime, counts, late = workspace.runtime, limited.top / "memory.stat", scratch / "counts"
    late.write_text(counts.read_text())
    os.utime(late, (0, 0))
    execute("dd", "if=/dev/zero", f"of={scratch}/cached", "bs=1M", f"count={cached}", "conv=fsync",
            **limited.options)
    lagging = showing(late, counts)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(runtime.run, workspace.prepare("true"), wrapper=lagging,
                           **limited.options)
        wait_until(lambda: late.stat().st_atime or call.done(), "a look at the counts")
        time.sleep(0.3)
        while not call.done():
            late.write_text(counts.read_text())
            time.sleep(0.05)
        call.result()


@pytest.mark.parametrize("crowded", ["root"], indirect=True)
def test_caches_are_room_only_once_they_are_written(crowded, scratch):
    workspace, limited = crowded
    runtime, counts, shown = workspace.runtime, limited.top / "memory.stat", scratch / "counts"
    execute("dd", "if=/dev/zero", f"of={scratch}/cached", "bs=1M", "count=90", "conv=fsync",
            **limited.options)
    # Real ones would be written as soon as another test syncs the filesystem.
    shown.write_text(re.sub(r"(?m)^(file|total)_dirty .*", rf"\1_dirty {90 * MIB}",
                            counts.read_text()))
    calls = scratch / "calls"
    calls.touch()
    wrapper = [*showing(shown, counts), "strace", "--trace=syncfs", "--output", calls]
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(runtime.run, workspace.prepare("true"), wrapper=wrapper,
                           **limited.options)
        wait_until(lambda: "syncfs" in calls.read_text() or call.done(), "a sync")
        assert not wait([call], timeout=3).done, "it began or gave up with the caches unwritten"
        while not wait([call], timeout=0.05).done:
            shown.write_text(counts.read_text())
        call.result()


def test_of_runs_that_start_at_once_as_many_start_as_fit(crowded):
    workspace, limited = crowded
    runtime = workspace.runtime
    calls = [runtime.bundle_words(workspace.prepare(WAIT)) for _ in range(4)]
    with ThreadPoolExecutor(len(calls)) as pool:
        results = list(pool.map(
            lambda words: runtime.call_to_files("create", *words, **limited.options), calls))
    assert sorted((result.code, "too-large" in result.stderr) for result in results) == [
        (0, False)] * 2 + [(1, True)] * 2, results
    assert [container["status"] for container in runtime.containers()] == ["created"] * 2


@pytest.mark.parametrize("crowded", ["root"], indirect=True)
def test_copies_are_charged_beside_the_run_and_on_top_of_its_limit(crowded):
    workspace, limited = crowded
    runtime, runs = workspace.runtime, []
    for number in range(4):
        workspace.bundle.linux["cgroupsPath"] = f"/{runtime.prefix}-run{number}"
        runs.append(runtime.start(workspace.prepare(f"md5sum large; {WAIT}", limit_memory="16MiB"),
                                  **limited.options))
        runs[-1].expect("ready")
        [copies] = cgroups.named(f"{runtime.prefix}-run{number}-copies")
        assert copies.parent == cgroups.directory(runs[-1].pid, "memory").parent
        assert files_in_memory(copies) > COPY * 0.9 and not (copies / "cgroup.procs").read_text()
    assert files_in_memory(limited.top) < COPY / 4
    assert workspace.last("start")["controls"]["limit.memory"]["achieved"]
    assert {Path(f"/proc/{pid}/oom_score_adj").read_text()
            for pid, name in runtime.processes().items() if name == "runwax-watch"} == {
        Path("/proc/self/oom_score_adj").read_text()}
    for run in runs:
        run.delete("--force")
    end = workspace.last("exit")
    assert end["usage"]["memory_peak"] <= 16 * MIB and not end["outcome"]["limits_hit"]


def test_a_create_that_is_killed_while_it_copies_leaves_no_cgroup(runtime, bundle):
    workspace = large_workspace(runtime, bundle)
    words = runtime.bundle_words(workspace.prepare("true"))
    result = runtime.call_to_files("create", *words, wrapper=[
        "strace", "--output=/dev/null", "--follow-forks", "--inject=pread64:signal=KILL",
        f"--trace-path={workspace.project}/large"])
    assert result.code == -9 and cgroups.named(f"{words[-1]}-copies")
    runtime.call("delete", "--force", words[-1])
    runtime.assert_clean()


def test_a_copy_that_the_host_has_no_memory_for_is_refused(runtime, bundle, scratch):
    workspace = large_workspace(runtime, bundle)
    (scratch / "meminfo").write_text("MemAvailable: 30000 kB\nSwapFree: 0 kB\n")
    short = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /proc/meminfo; exec "$@"',
             scratch / "meminfo"]
    assert "the host has only 29" in runtime.refuse(workspace.prepare("true"), wrapper=short)
    (workspace.project / "large").unlink()
    runtime.run(bundle, wrapper=short)


@pytest.mark.parametrize("in_exec", [False, True], ids=["workload", "exec"])
def test_files_that_fill_the_memory_cost_the_workload_and_not_the_guard(runtime, bundle, in_exec):
    workspace, flood = Workspace(runtime, bundle), "cat /dev/zero > /tmp/x"
    workspace.template["allow"] = ["exec"]
    container = runtime.start(workspace.prepare(
        f"echo more >> file; {WAIT if in_exec else flood}", limit_memory="64MiB"))
    if in_exec:
        container.expect("ready")
        own, guards = container.exec("cat", "/proc/self/oom_score_adj").stdout, Path(
            f"/proc/{container.pid}/oom_score_adj").read_text()
        assert int(own) > int(guards)
        container.exec("sh", "-c", flood, check=False)
    assert container.wait() == 137 and os.WIFEXITED(container.child.status)
    assert "ended by its memory limit of 64MiB" in container.stderr
    assert workspace.last("exit")["outcome"]["cause"] == "memory"
    assert "+more" in workspace.call("diff", "last").lines


def test_a_large_copy_through_podman_leaves_no_cgroup(engine):
    (engine.site.project / "large").write_bytes(bytes(COPY))
    result = engine.sh("wc -c < /workspace/large", *engine.workspace,
                       annotations=plan(grant_workspace="sealed"))
    assert int(result.stdout) == COPY
    container = engine.site.last("exit")["container"][:12]
    assert [path for path in cgroups.named("-copies-") if container in path.name] == []
