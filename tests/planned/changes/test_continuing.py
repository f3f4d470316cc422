"""A run that continues another, and the line of runs that they make."""

import json
import os
import shutil

import pytest

from harness import IMAGE, execute, wait_until
from planned.changes.lines import LINES, lose, run
from planned.changes.saves import Turns, await_saved, saved
from planned.checkout import Checkout
from planned.policy_site import plan
from planned.workspace import PRINT_TREE, printed_tree, tree_at, write_files
from released.mishaps import kill_supervisor


@pytest.fixture(params=["runtime", "rootless_runtime"])
def any_checkout(request, bundle):
    made = Checkout(request.getfixturevalue(request.param), bundle)
    made.commit({"gone": "old\n", "lines": LINES, ".gitignore": "*.log\n"})
    return made


def refusal(site, name, **keys):
    message = site.runtime.refuse(site.prepare("true", plan_continues=name, **keys),
                                  env=getattr(site, "env", None))
    assert "[continue-denied]" in message and name in message
    return message


def failed_checks(result):
    return [line.split(maxsplit=1)[1] for line in result.lines if line.startswith("FAIL")]


def test_it_starts_from_the_files_and_commits_whatever_the_host_has_done(any_checkout):
    site = any_checkout
    write_files(site.project, {"untracked": "of the host\n", "lines": LINES + "dirty\n"})
    base = site.host("git rev-parse HEAD").strip()
    look = "git status --porcelain -b; git log --format=%H; git stash list; git branch"
    first = site.sh("git switch -qc fix; echo one >> file; git commit -qm one file; "
                    "echo aside >> file; git stash -q -- file; git branch empty main; rm gone; "
                    "mkdir -p new/deep; echo x > new/deep/tool; chmod +x new/deep/tool; "
                    "ln -s file link; echo forced > a.log; git add -f a.log; echo out > b.log; "
                    f"({look}) >&2; rm b.log; {PRINT_TREE}")
    site.host("git checkout -q --orphan other; git rm -qrf .; git clean -qfd; echo x > other; "
              "git add other; git commit -qm other; git update-ref refs/kept/main main; "
              "git branch -qD main")
    shutil.rmtree(site.data / "stores")

    second = site.sh(f"({look}) >&2; {PRINT_TREE}; echo two >> file; git commit -qm two file",
                     plan_continues="last")
    assert printed_tree(second.stdout) == printed_tree(first.stdout)
    assert second.stderr == first.stderr
    assert site.changed() == ["a.log", "file", "gone", "link", "new/deep/tool"]
    site.call("branch", "last", "work")
    assert site.host(f"git log --format=%s {base}..work^").split() == ["two", "one"]
    assert site.host("git show work:file work-stash-0:file").split() == [
        "content", "one", "two", "content", "one", "aside"]


def test_the_receipts_name_the_link_and_measure_what_the_view_held(workspace):
    first = run(workspace, "echo one >> file")
    start, end = workspace.last("start"), workspace.last("exit")
    run(workspace, "echo two >> file", first[:8])
    link = workspace.last("start")
    assert link["continues"]["run"] == first
    assert link["continues"]["receipt"].startswith(f"{end['sequence']}:")
    assert link["plan"]["digest"] == start["plan"]["digest"]
    assert link["grants"][0]["continued"]["input"] == start["grants"][0]["digest"]
    workspace.call("apply", first)
    assert link["grants"][0]["digest"] in workspace.call("digest", workspace.project).stdout
    assert first in workspace.call("receipt", "show", "last").stdout
    assert [one["continues"] for one in json.loads(workspace.call("runs", "--json").stdout)] == [
        None, first]


def test_two_runs_continue_one_and_outlast_it(workspace):
    first = run(workspace, "echo one >> file")
    left, right = (run(workspace, f"echo {word} >> file", first) for word in ("left", "right"))
    workspace.call("drop", first)
    assert "-left\n+right\n" in workspace.call("diff", left, right).stdout
    assert "was dropped" in refusal(workspace, first)
    run(workspace, "echo more >> file", left)
    workspace.call("apply", "last")
    assert (workspace.project / "file").read_text().split() == ["content", "one", "left", "more"]


def test_files_change_their_kinds_along_a_line(workspace):
    write_files(workspace.project, {"tree/a/leaf": "x\n", "emptied/only": "x\n"})
    script = ("rm -r tree file emptied; echo x > tree; mkdir file; "
              "head -c 999 /dev/urandom > file/blob; touch empty")
    first = workspace.sh(f"{script}; {PRINT_TREE}")
    second = workspace.sh(f"test ! -e emptied; {PRINT_TREE}", plan_continues="last")
    assert printed_tree(second.stdout) == printed_tree(first.stdout)
    workspace.call("apply", "last")
    assert tree_at(workspace.project) == printed_tree(first.stdout)


def test_a_file_that_was_moved_out_of_sight_stays_in_the_patch(checkout):
    run(checkout, "mv gone gone.log")
    run(checkout, "test -f gone.log", "last")
    assert checkout.changed() == ["gone", "gone.log"]
    assert "--allow-protected" in checkout.failure("apply", "last")


def test_a_commit_whose_change_is_omitted_is_never_taken_back(checkout):
    container = lose(checkout, "truncate -s 10M lines; git commit -qam large; rm gone", "gone")
    wait_until(lambda: saved(checkout)["commits"], "a save")
    kill_supervisor(container)
    container.delete()
    flags = ["--allow-omitted", "--allow-failure"]
    checkout.call("branch", "last", "first", *flags)
    assert checkout.sh("wc -c < lines; git status --short; git commit -qam two",
                       plan_continues="last").lines == [str(10 << 20), " D gone"]
    checkout.call("branch", "last", "second", *flags)
    assert checkout.host("git cat-file -s first:lines; git cat-file -s second:lines").split() == [
        str(10 << 20)] * 2


def test_a_file_stays_when_neither_its_edit_nor_its_commit_was_saved(checkout):
    set_up = checkout.data.rename(checkout.data.with_name("set-up"))
    checkout.data.mkdir()
    execute("mount", "-t", "tmpfs", "-o", "size=8M,mode=700", "none", checkout.data)
    try:
        shutil.copytree(set_up, checkout.data, dirs_exist_ok=True)
        container = lose(checkout, "head -c 10000000 /dev/urandom > lines; git commit -qam large; "
                                   "rm gone", "gone")
        kill_supervisor(container)
        container.delete()
        assert not saved(checkout)["commits"]
        assert checkout.sh("cat lines", plan_continues="last").stdout == LINES
    finally:
        execute("umount", "--lazy", checkout.data)


def test_a_single_file_is_continued(workspace):
    workspace.mount["source"] = str(workspace.project / "file")
    workspace.bundle.process["cwd"] = "/"
    run(workspace, "echo one >> /workspace")
    run(workspace, "echo two >> /workspace", "last")
    workspace.call("apply", "last")
    assert (workspace.project / "file").read_text().split() == ["content", "one", "two"]


def test_ignored_and_borrowed_files_come_from_the_host_as_it_is(checkout):
    checkout.rule.update({"skip_ignored": False, "borrow": ["modules"]})
    checkout.commit({".gitignore": "*.log\nmodules\n", "pkg/source": "x\n"})
    write_files(checkout.project, {"a.log": "old\n", "b.log": "old\n", "pkg/modules/m": "m\n"})
    run(checkout, "echo one >> file")
    write_files(checkout.project, {"a.log": "new\n"})
    (checkout.project / "b.log").unlink()
    assert checkout.sh("cat *.log pkg/modules/m", plan_continues="last").lines == ["new", "m"]
    assert checkout.changed() == ["file"]
    assert "have changed since" in checkout.gate("--allow-any-input").stdout


def test_a_pin_and_the_gate_notice_other_ignored_files(checkout):
    checkout.rule["skip_ignored"] = False
    write_files(checkout.project, {"a.log": "good\n"})
    first = run(checkout, "true")
    pinned = "retain;digest=" + checkout.last("start")["grants"][0]["digest"]
    run(checkout, "cp a.log file", first, access=pinned)
    assert checkout.gate("--expect", f"input:workspace={checkout.project}").code == 0
    write_files(checkout.project, {"a.log": "evil\n"})
    assert "[digest-mismatch]" in checkout.refusal(pinned, plan_continues=first)
    run(checkout, "cp a.log file", first)
    write_files(checkout.project, {"a.log": "good\n"})
    [failure] = failed_checks(checkout.gate("--expect", f"input:workspace={checkout.project}"))
    assert "--allow-unmeasured" in failure


def test_a_symlink_leads_no_borrowed_directory_elsewhere(checkout, tmp_path):
    checkout.rule["borrow"] = ["modules"]
    checkout.commit({".gitignore": "modules\n", "pkg/source": "x\n"})
    write_files(checkout.project, {"pkg/modules/m": "m\n"})
    run(checkout, f"mv pkg old; mkdir -p .{tmp_path}; touch .{tmp_path}/x; ln -s {tmp_path} pkg")
    assert checkout.last("start")["grants"][0]["borrowed"] == ["pkg/modules"]
    run(checkout, "test -L pkg", "last")
    assert "borrowed" not in checkout.last("start")["grants"][0]
    assert not (tmp_path / "modules").exists()


def test_a_lost_run_is_continued_from_its_last_save(checkout):
    container = Turns(checkout, "echo one >> file; git commit -qam one; rm gone", "true").container
    await_saved(checkout, "file", "gone")
    assert "still going" in refusal(checkout, "last")
    lost = checkout.last("start")["run"]
    wait_until(lambda: json.loads(checkout.call("diff", lost, "--json").stdout)["commits"])
    kill_supervisor(container)
    result = checkout.sh("git log -1 --format=%s; ls", plan_continues="last")
    assert result.lines == ["one", "file", "lines"] and "saved last" in result.stderr
    assert "is not whole" in checkout.gate("--allow-any-input", "--allow-failure").stdout
    assert "--allow-failure" in checkout.failure("apply", "last")
    checkout.call("apply", "last", "--allow-failure")
    container.delete()


def test_what_the_host_had_staged_does_not_return_once_a_run_reset_it(checkout):
    checkout.host("echo staged >> lines; echo staged >> file; touch new; git add -A")
    run(checkout, "git checkout -q HEAD lines; git rm -qf new")
    assert checkout.sh("git status --short", plan_continues="last").lines == ["M  file"]


def test_the_gate_checks_the_first_input_and_the_last_patch(checkout):
    commit = checkout.host("git rev-parse HEAD").strip()
    run(checkout, "echo one >> file", plan_label="one")
    run(checkout, "echo two >> file", "one", plan_label="two")
    for expected in (f"input:workspace={checkout.project}", f"commit:workspace={commit}"):
        assert "line of 2 runs" in checkout.gate("--expect", expected).check().stdout
    assert len(failed_checks(checkout.gate())) == 1
    in_order = ["--allow-any-input", "--expect", "label=one", "--expect", "label=two"]
    assert checkout.gate(*in_order).code == 0
    assert len(failed_checks(checkout.gate(*in_order[:1], *in_order[3:]))) == 1
    assert len(failed_checks(checkout.gate(*in_order[:1], *in_order[3:], *in_order[1:3]))) == 2
    checkout.call("apply", "one")
    assert checkout.gate("--expect", f"input:workspace={checkout.project}").code == 1


@pytest.mark.parametrize("script, flag", [
    ("echo one >> file; exit 3", "--allow-failure"),
    ("echo x > CLAUDE.md", "--allow-protected"),
    ("echo '*.gen' >> .git/info/exclude; echo x > a.gen", "--allow-omitted")])
def test_the_gate_fails_if_an_earlier_run_would_fail_alone(checkout, script, flag):
    first = run(checkout, script, check=False)
    run(checkout, "rm -f CLAUDE.md; echo two >> file", first)
    run(checkout, "echo three >> file", "last")
    [failure] = failed_checks(checkout.gate("--allow-any-input"))
    assert first[:12] in failure and flag in failure
    assert checkout.gate("--allow-any-input", flag).code == 0
    if flag != "--allow-protected":
        assert flag in checkout.failure("apply", "last")
        assert flag in checkout.failure("branch", "last")


def test_the_gate_fails_if_a_link_is_missing_or_another(checkout):
    first = run(checkout, "echo one >> file")
    sibling = run(checkout, "echo other >> file", first)
    run(checkout, "echo two >> file", first)
    run(checkout, "echo three >> file", "last")
    assert checkout.gate("--allow-any-input").code == 0
    export = checkout.home / "run.jsonl"
    lines = export.read_text().splitlines(keepends=True)
    key = ["--key", checkout.config / "signing.pub"]
    assert "after 2 runs of its line" in checkout.call("receipt", "verify", export, *key).stderr
    other = checkout.call("receipt", "export", sibling).stdout.splitlines(keepends=True)
    for wrong in (lines[2:], lines[4:], lines[:2] + lines[4:], lines[1:], other + lines[4:],
                  lines[:1] + lines[2:], lines[2:4] + lines[:2] + lines[4:]):
        export.write_text("".join(wrong))
        assert "receipts:" in checkout.failure(
            "gate", export, "--patch", checkout.home / "run.patch", "--allow-any-input", *key)


def test_a_line_passes_the_gate_across_a_rotation(checkout):
    run(checkout, "echo one >> file")
    checkout.call("key", "rotate")
    run(checkout, "echo two >> file", "last")
    assert checkout.gate("--allow-any-input").code == 0


def test_what_cannot_be_continued_is_refused_by_name(workspace):
    assert "no run yet" in refusal(workspace, "last")
    assert "was refused" in refusal(workspace, workspace.last("refusal")["run"])
    assert "no run matches" in refusal(workspace, "unheard-of")
    first = run(workspace, "echo one >> file")
    assert "it retained" in refusal(workspace, first, access="scratch")
    other = workspace.within / "other"
    shutil.copytree(workspace.project, other)
    workspace.mount["source"] = str(other)
    assert "another project" in refusal(workspace, first)
    assert str(workspace.within) not in json.dumps(workspace.last("refusal"))
    workspace.mount["source"] = str(workspace.project)
    assert workspace.sh("cat file", plan_continues="last").lines == ["content", "one"]


def test_a_line_shows_nothing_that_the_policy_has_since_withheld(workspace):
    write_files(workspace.project, {"token": "a-value-of-some-length\n"})
    first = run(workspace, "true")
    workspace.rule["hide"] = ["token"]
    assert '"hide"' in refusal(workspace, first)
    del workspace.rule["hide"]
    workspace.sh("cat token", plan_continues=first)
    (workspace.project / "token").chmod(0o600)
    workspace.policy["secrets"] = {"key": {"file": str(workspace.project / "token")}}
    assert "[secret-exposed]" in workspace.refusal(plan_continues=first)


def test_a_line_carries_nothing_to_a_template_that_could_not_read_it(workspace):
    workspace.add_secret("key", b"a-value-of-some-length", env="KEY")
    leaked = run(workspace, "echo $KEY > file", plan_secrets="key")
    assert "hold the value" in refusal(workspace, leaked)
    run(workspace, "echo $KEY | base64 > file", plan_secrets="key")
    second = run(workspace, "true", "last")
    workspace.template["secrets"] = []
    assert 'the secret "key"' in refusal(workspace, second)


@pytest.mark.parametrize("name", ["contents", "entries", "notes"])
def test_a_damaged_input_is_refused_and_the_work_stays(workspace, name):
    write_files(workspace.project, {"other": "unchanged\n"})
    first = run(workspace, "echo one >> file")
    path = workspace.data / "changes" / first / "workspace.input" / name
    path.write_bytes(path.read_bytes().replace(b"unchanged", b"UNCHANGED").replace(
        b"other", b"oTher").replace(b"id_size", b"id_SIZE"))
    refusal(workspace, first)
    workspace.call("apply", first)


def test_runs_share_one_baseline_across_a_reboot(workspace):
    (workspace.project / "large").write_bytes(os.urandom(100_000))
    first = run(workspace, "true")
    [store] = workspace.data.glob("stores/*")
    size = (store / "baseline").stat().st_size

    def reboot():
        [index] = store.glob("baseline-*.index")
        index.rename(store / "baseline-earlier.index")

    reboot()
    run(workspace, "true")
    assert (store / "baseline").stat().st_size == size
    assert (store / "baseline").samefile(
        workspace.data / "changes" / first / "workspace.input/contents")
    reboot()
    (store / "baseline").write_bytes(bytes(size))  # as a power cut may leave it
    run(workspace, "echo one >> file")
    assert workspace.call("diff", "last").stdout.endswith(" content\n+one\n")


def test_an_id_that_a_caller_reuses_starts_anew(workspace):
    for _ in range(2):
        result = workspace.runtime.run(workspace.prepare("echo x >> file; cat file"), id="same")
        assert (result.lines, result.stderr) == (["content", "x"], "")


def test_a_restart_that_cannot_continue_starts_where_the_container_first_did(workspace):
    run(workspace, "echo one >> file")
    for _ in range(2):
        result = workspace.runtime.run(
            workspace.prepare("echo x >> file; cat file", plan_continues="last"), id="ab" * 32)
        assert result.lines == ["content", "one", "x"]
        workspace.call("drop", "last")
        run(workspace, "echo unrelated > file")
    assert "does not continue" in result.stderr


def test_podman_restart_continues_the_run_or_says_that_it_does_not(engine):
    site, podman = engine.site, engine.podman
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    container = engine.start("-v", f"{site.project}:/workspace", IMAGE, "sh", "-c",
                             "echo x >> /workspace/file; wc -l < /workspace/file",
                             annotations=plan(grant_workspace="retain"))

    def restart():
        podman.call("wait", container)
        podman.call(f"--runtime-flag=config={site.config}", "restart", container)
        podman.call("wait", container)
        return podman.call("logs", container)

    logs = restart()
    assert logs.lines == ["2", "3"] and "so it continues run" in logs.stderr
    site.runtime.call("drop", site.last("exit")["run"])
    logs = restart()
    assert logs.lines == ["2", "3", "2"] and "does not continue run" in logs.stderr
    podman.call("rm", container)
