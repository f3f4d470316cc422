"""`gate`, as a user who has only the export, the patch, the public key and a clone."""

import json
import shutil

import pytest

from planned.policy_site import seconds
from planned.workspace import Workspace, commit_all, git, write_files


class Reviewer:
    def __init__(self, workspace, runtime):
        self.workspace = workspace
        self.runtime = runtime
        self.home = runtime.user.home
        shutil.copyfile(workspace.config / "signing.pub", self.home / "signing.pub")
        git(self.home, "clone", "-q", workspace.project, "clone")

    def receive(self, run="last"):
        self.export = self.workspace.save_output(self.home / "run.jsonl", "receipt", "export", run)
        self.patch = self.workspace.save_output(self.home / "run.patch", "diff", run)

    def failures(self, *flags):
        """The names of the checks that failed, given the patch and the clone."""
        has_input = any("input:workspace=" in flag for flag in flags)
        return self.failures_given("--patch=run.patch", *flags,
                                   *([] if has_input else ["--expect=input:workspace=clone"]))

    def failures_given(self, *flags):
        result = self.runtime.call("gate", "run.jsonl", "--key", "signing.pub", "--json", *flags,
                                   check=False)
        report = json.loads(result.stdout)
        failed = [check["check"] for check in report["checks"] if not check["ok"]]
        assert (result.code, report["ok"]) == ((1, False) if failed else (0, True))
        assert all(f"{name}: " in result.stderr for name in failed)
        return failed


@pytest.fixture
def workspace(runtime, bundle):
    workspace = Workspace(runtime, bundle)
    write_files(workspace.project, {".gitignore": "build\n.env\n", ".env": "secret"})
    workspace.rule["hide"] = [".env"]
    commit_all(workspace.project)
    return workspace


@pytest.fixture
def reviewer(workspace, rootless_runtime):
    return Reviewer(workspace, rootless_runtime)


def test_each_expectation_holds_for_a_run_that_overlapped_others(workspace, reviewer):
    runs = [workspace.runtime.start(workspace.prepare(
        f"echo {label} > file; trap exit USR1; echo ready; while :; do sleep 0.05 || :; done",
        plan_label=label)) for label in ("before", "ours", "after")]
    for run in runs:
        run.expect("ready")
        run.kill("USR1")
        assert run.wait() == 0
    reviewer.receive("ours")
    start = workspace.receipts()[1]
    right = {"template": "default", "label": "ours", "input:workspace": "clone",
             "plan": workspace.check(workspace.bundle.config["annotations"])["plan"]["digest"],
             "policy": workspace.call("digest", workspace.policy_file).stdout.strip(),
             "executable": workspace.call("digest", "/bin/busybox").stdout.strip(),
             "command": start["command"], "process": workspace.receipts()[4]["process"]}

    def failures(expectations):
        return reviewer.failures(*(f"--expect={key}={value}"
                                   for key, value in expectations.items()))

    assert failures(right) == []
    for key in [*right, "image", "input:other"]:
        assert failures(right | {key: "sha256:" + "0" * 64}) == [key]
    assert failures({"input:workspace": start["grants"][0]["digest"]}) == []
    (reviewer.home / "clone/file").write_text("another commit\n")
    assert failures(right) == ["input:workspace"]
    workspace.save_output(reviewer.patch, "diff", "after")
    assert failures({"input:workspace": start["grants"][0]["digest"]}) == ["patch"]


def test_an_export_of_the_whole_journal_gets_the_command_for_one_run(workspace, reviewer):
    workspace.sh("true")
    workspace.sh("true")
    workspace.save_output(reviewer.home / "all.jsonl", "receipt", "export")
    result = reviewer.runtime.call("gate", "all.jsonl", "--key", "signing.pub", check=False)
    assert result.code == 1 and "`runwax receipt export RUN`" in result.stderr


def test_the_gate_passes_only_what_it_was_given_to_check(workspace, reviewer):
    patch, clone = "--patch=run.patch", "--expect=input:workspace=clone"
    workspace.sh("echo new > file")
    reviewer.receive()
    for flags, failed in [([], ["input:workspace", "patch"]), ([clone], ["patch"]),
                          ([patch, "--expect=template=default"], ["input:workspace"]),
                          ([patch, clone], []), (["--no-patch", clone], []),
                          ([patch, "--allow-any-input"], []),
                          (["--patch=workspace=run.patch", clone], []),
                          (["--patch=other=run.patch", clone, "--no-patch"], ["patch"])]:
        assert reviewer.failures_given(*flags) == failed, flags
    reviewer.patch.rename(reviewer.home / "pr=7.patch")
    assert reviewer.failures_given("--patch=pr=7.patch", clone) == []

    workspace.sh("true")
    reviewer.receive()
    assert reviewer.failures_given(clone) == []
    workspace.sh("touch .GIT")
    reviewer.receive()
    assert reviewer.failures_given(clone, "--no-patch") == ["omitted"]


@pytest.mark.parametrize("second", ["other", "same"])
def test_each_retained_grant_needs_its_own_patch(workspace, reviewer, scratch, second):
    write_files(scratch, {"manual/file": "content\n"})
    workspace.add_path("manual", source=scratch / "manual", access=["retain"])
    workspace.sh(f"echo same > file; echo {second} > /manual/file", grant_manual="retain")
    workspace.save_output(reviewer.home / "run.jsonl", "receipt", "export", "last")
    for alias in ("manual", "workspace"):
        workspace.save_output(reviewer.home / alias, "diff", "last", "--grant", alias)

    def failures(*patches):
        return reviewer.failures_given("--allow-any-input", *(f"--patch={one}" for one in patches))

    assert failures("workspace") == ["patch"]
    assert failures("manual=manual", "manual=manual") == ["patch"]
    assert failures("workspace", "manual") == failures("workspace", "manual=manual") == []
    assert failures("manual=workspace", "workspace=manual") == (
        [] if second == "same" else ["patch", "patch"])
    assert reviewer.failures_given("--no-patch", "--expect=input:workspace=clone") == [
        "input:manual"]


@pytest.mark.parametrize("access, failed", [("direct", ["unmeasured"]), ("read", ["unmeasured"]),
                                            ("sealed", []), ("scratch", [])])
def test_a_view_of_the_hosts_own_files_needs_a_flag(workspace, reviewer, access, failed):
    workspace.rule.update(access=[access], hide=[])
    workspace.sh("true", access)
    workspace.save_output(reviewer.home / "run.jsonl", "receipt", "export", "last")
    assert reviewer.failures_given() == failed
    assert reviewer.failures_given("--allow-unmeasured") == []


@pytest.mark.parametrize("name", ["deploy\u200e", "de\tploy", "de\\x0aploy", "de\\x2dploy"])
def test_a_pattern_means_in_a_receipt_what_it_means_in_the_policy(workspace, reviewer, name):
    pattern = name.replace("\\", "\\\\")
    workspace.rule.update(protect=[pattern], hide=[".env", "hidden-" + pattern])
    write_files(reviewer.home / "clone", {"hidden-" + name: ""})
    for written, failed in (("deploy", []), (name, ["protected"])):
        workspace.sh(f"echo x > '{written}'")
        reviewer.receive()
        assert reviewer.failures() == failed
    assert "--allow-protected" in workspace.failure("apply", "last")


def test_any_changed_byte_of_the_patch_fails(workspace, reviewer):
    workspace.sh("echo new > file")
    reviewer.receive()
    patch = reviewer.patch.read_bytes()
    assert reviewer.failures() == []
    flipped = [patch[:at] + bytes([patch[at] ^ 1]) + patch[at + 1:]
               for at in [*range(0, len(patch), 17), len(patch) - 1]]
    for damaged in [*flipped, patch + b"\n", patch[:-1], b""]:
        reviewer.patch.write_bytes(damaged)
        assert reviewer.failures() == ["patch"]


def test_a_removed_receipt_fails_and_so_does_an_exec(workspace, reviewer):
    workspace.template["allow"] = ["exec"]
    run = workspace.runtime.start(workspace.prepare("until [ -e new ]; do sleep 0.05; done"))
    run.exec("touch", "new", check=False)
    assert run.wait() == 0
    reviewer.receive()
    assert reviewer.failures() == ["exec"]
    assert reviewer.failures("--allow-exec") == []
    lines = reviewer.export.read_text().splitlines(keepends=True)
    assert len(lines) == 3
    for kept in [lines[1:], lines[::2], lines[:2], []]:
        reviewer.export.write_text("".join(kept))
        assert reviewer.failures("--allow-exec") == ["receipts"]


def test_another_key_fails(workspace, reviewer):
    workspace.call("key", "rotate")
    workspace.sh("true")
    reviewer.receive()
    assert reviewer.failures() == ["receipts"]
    shutil.copyfile(workspace.config / "signing.pub", reviewer.home / "signing.pub")
    assert reviewer.failures() == []


@pytest.mark.parametrize("script, keys, failed, flags", [
    ("echo x > .envrc", {}, ["protected"], ["--allow-protected"]),
    ("exit 1", {}, ["outcome"], ["--allow-failure"]),
    ("sleep 100", {"limit_wall": seconds(2)}, ["outcome", "limits"],
     ["--allow-failure", "--allow-limits"]),
    ("cat /dev/zero > build; true", {"limit_disk": "4MiB"}, ["limits"], ["--allow-limits"])])
def test_a_run_that_went_wrong_needs_a_flag(workspace, reviewer, script, keys, failed, flags):
    workspace.sh(script, check=False, **keys)
    reviewer.receive()
    assert reviewer.failures() == failed
    assert reviewer.failures(*flags) == []


@pytest.mark.parametrize("name, failed", [("TERM", ["outcome"]), ("INT", ["outcome"]),
                                          ("HUP", ["outcome"]), ("USR1", [])])
def test_a_run_that_was_told_to_stop_has_not_finished(workspace, reviewer, name, failed):
    run = workspace.runtime.start(workspace.prepare(
        f": > file; trap 'exit 0' {name}; echo ready; while :; do sleep 0.05; done"))
    run.expect("ready")
    run.kill(name)
    assert run.wait() == 0
    reviewer.receive()
    assert reviewer.failures() == failed
    assert reviewer.failures("--allow-failure") == []
    result = workspace.call("apply", "last", check=False)
    assert (result.code, f"exited with 0 after SIG{name}" in result.stdout) == (
        len(failed), bool(failed))


def test_what_a_protected_symlink_leads_to_is_protected(workspace, reviewer):
    write_files(workspace.project, {"agents/old": "", "tools/old": "", "docs/old": ""})
    for link, target in {".envrc": "via/é [env]", "via": "./tools", ".claude": "agents",
                         "agents/hook": "../hook", "manual": "docs", ".idea": ".idea",
                         ".zed": "../docs"}.items():
        (workspace.project / link).symlink_to(target)
    workspace.sh("echo x | tee .envrc .claude/new hook manual/new tools/old; ln -sfn docs via")
    assert json.loads(workspace.call("diff", "last", "--json").stdout)["protected"] == [
        "agents/new", "hook", "tools/old", "tools/é [env]", "via"]
    reviewer.receive()
    assert reviewer.failures_given("--patch=run.patch", "--allow-any-input") == ["protected"]
    assert "--allow-protected" in workspace.failure("apply", "last")


def test_with_skip_ignored_a_built_checkout_equals_a_fresh_clone(workspace, reviewer):
    write_files(workspace.project, {"build/output": "", "build/tracked": ""})
    git(workspace.project, "add", "-f", "build/tracked")
    git(workspace.project, "commit", "-qm", "track")
    git(reviewer.home / "clone", "pull", "-q")
    for skip, files, failed in [(False, ["output", "tracked"], ["input:workspace"]),
                                (True, ["tracked"], [])]:
        workspace.rule["skip_ignored"] = skip
        assert workspace.sh("ls build").lines == files
        reviewer.receive()
        assert reviewer.failures("--expect", "input:workspace=clone") == failed


@pytest.mark.parametrize("words", [[], ["--key=k", "--expect=lable=x"],
                                   ["--key=k", "--expect=plan=abc"], ["--key=k", "--expect=label"]])
def test_a_wrong_call_exits_with_2(runtime, words):
    assert runtime.call("gate", "run.jsonl", *words, check=False).code == 2
