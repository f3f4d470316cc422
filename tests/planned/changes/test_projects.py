"""Which run a verb speaks of, what it says of that run, and how long its work is kept."""

import base64
import json
import os
import shutil

import pytest

from planned.policy_site import plan
from planned.workspace import tree_at, write_files


def run_in(workspace, project, script, **options):
    write_files(project, {"file": "content\n"})
    workspace.mount["source"] = str(project)
    workspace.sh(script, **options)
    return workspace.receipts()[-1]["run"]


def report(workspace, *words, **options):
    return json.loads(workspace.call(*words, "--json", **options).stdout)


def test_last_is_the_run_of_the_project_that_one_is_in(engine):
    site = engine.site
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    first, second = site.project, site.within / "second"
    write_files(first, {"sub/kept": ""})
    write_files(second, {"file": "content\n"})
    if site.runtime.user:
        site.runtime.user.own(site.within)
    for project, script in ((first, "echo new > added"), (second, "rm file")):
        engine.sh(script, "-v", f"{project}:/workspace:ro", "-w", "/workspace",
                  annotations=plan(grant_workspace="retain"))
    ours, newest = (start["run"] for start in site.receipts()[::2])

    refused = site.runtime.call("apply", "last", cwd=site.within, check=False)
    assert refused.code == 1 and not refused.stdout
    assert all(part in refused.stderr for part in (newest[:12], str(second), "--to"))
    for words in (["diff"], ["receipt", "show"], ["receipt", "export"]):
        elsewhere = site.runtime.call(*words, "last", cwd=site.within)
        assert str(second) in elsewhere.stderr
        assert elsewhere.stdout == site.runtime.call(*words, newest).stdout
        assert site.runtime.call(*words, "last", cwd=first / "sub").stdout == \
            site.runtime.call(*words, ours).stdout

    applied = site.runtime.call("apply", "last", cwd=first / "sub")
    assert applied.lines[0] == \
        f"run {ours[:12]} of {first}, exited with 0: sh -c 'echo new > added'"
    assert set(tree_at(first)) == {"file", "sub/kept", "added"}
    assert set(tree_at(second)) == {"file"}
    site.runtime.call("apply", "last", "--to", second, cwd=site.within)
    assert tree_at(second) == {}


def test_the_nearest_project_counts_under_any_spelling(workspace, scratch):
    odd = workspace.within / "caf\udce9 \\x0a\n"
    inner = run_in(workspace, workspace.project / "inner", "true")
    outer = run_in(workspace, workspace.project, "true")
    odd.mkdir()
    (scratch / "odd").symlink_to(odd)
    odd_run = run_in(workspace, scratch / "odd", "true")
    run_in(workspace, workspace.within / "project-2", "true")
    (workspace.project / "other").mkdir()
    for directory, run in ((workspace.project / "inner", inner), (odd, odd_run),
                           (workspace.project / "other", outer), (scratch / "odd", odd_run)):
        assert report(workspace, "apply", "last", cwd=directory)["run"] == run


def test_the_retained_grant_names_the_project(workspace, scratch):
    write_files(scratch, {"task/text": ""})
    workspace.add_path("a-task", source=scratch / "task")
    workspace.sh("true", **{"grant_a-task": "sealed"})
    workspace.sh("true", "sealed", **{"grant_a-task": "sealed"})
    assert [run["project"] for run in report(workspace, "receipt", "list")] == [
        str(workspace.project), str(scratch / "task")]


@pytest.mark.parametrize("keys", [{"limit_wall": "1000h"}, {"access": "retian"}])
def test_a_refusal_is_its_projects_last_run_too(workspace, keys):
    workspace.sh("echo earlier > file")
    workspace.refusal(**keys)
    assert "its last receipt is `refusal`" in workspace.failure("apply", "last")
    assert (workspace.project / "file").read_text() == "content\n"


def test_a_newer_run_of_no_project_is_pointed_out(workspace, new_bundle):
    ours = run_in(workspace, workspace.project, "true")
    assert workspace.call("receipt", "show", "last").stderr == ""
    workspace.run(new_bundle().annotate(plan()).args("true"))
    shown = workspace.call("receipt", "show", "last")
    assert ours in shown.stdout and workspace.last("exit")["run"][:12] in shown.stderr


def test_a_newer_run_of_an_enclosing_project_is_pointed_out(workspace):
    inner = workspace.project / "inner"
    run_in(workspace, inner, "true")
    outer = run_in(workspace, workspace.project, "true")
    assert outer[:12] in workspace.call("apply", "last", cwd=inner).stderr
    run_in(workspace, workspace.within / "unrelated", "true")
    assert workspace.call("apply", "last").stderr == ""


def test_a_project_that_is_one_file_counts_in_its_own_directory_alone(workspace):
    write_files(workspace.within, {"todo": "old\n"})
    workspace.add_path("todo", source=workspace.within / "todo", access=["retain"])
    workspace.sh("echo new > /todo", "sealed", grant_todo="retain")
    assert "no project that has runs" in workspace.failure("apply", "last")
    workspace.call("apply", "last", cwd=workspace.within)
    assert (workspace.within / "todo").read_text() == "new\n"


def test_arguments_that_hold_a_secret_are_not_recorded(workspace):
    workspace.add_secret("key", b"key-0123456789abcdef\n", env="KEY")
    for key in ("key-0123456789abcdef", "harmless"):
        workspace.sh(f": --key={key}", plan_secrets="key")
        workspace.runtime.refuse(workspace.prepare(f": --key={key}", limit_wall="1000h"))
    assert [run["task"] for run in report(workspace, "receipt", "list")] == \
        [None] * 2 + ["sh -c ': --key=harmless'"] * 2
    assert not any("key-0123" in path.read_text() for path in workspace.data.glob("runs/*"))


def test_the_patch_is_printed_even_if_nobody_reads_stderr(workspace):
    workspace.sh("touch new")
    unread, stderr = os.pipe()
    os.close(unread)
    assert "diff --git a/new" in workspace.call("diff", "last", stderr=stderr).stdout
    os.close(stderr)


def test_each_verb_says_which_project_and_task_and_no_receipt_does(workspace):
    script = "echo new > file # \033[2J it's due"
    workspace.sh(script)
    task = "sh -c 'echo new > file # \\x1b[2J it'\\''s due'"
    for words in (["diff", "last"], ["diff", "last", "--stat"], ["apply", "last", "--dry-run"],
                  ["receipt", "show", "last"], ["receipt", "list"]):
        result = workspace.call(*words)
        said = result.stdout + result.stderr
        assert str(workspace.project) in said and task in said and "\033" not in said
        facts = report(workspace, *words)
        facts = facts[0] if words[-1] == "list" else facts
        assert (facts["project"], facts["task"]) == (str(workspace.project), task)
    assert workspace.call("diff", "last").stdout.startswith("diff --git ")
    signed = json.dumps(workspace.receipts())
    assert str(workspace.project) not in signed and "due" not in signed

    assert report(workspace, "receipt", "show", "last")["applied"] == []
    workspace.call("apply", "last")
    assert report(workspace, "receipt", "show", "last")["applied"] == ["workspace"]
    [record] = workspace.data.glob("runs/*")
    assert record.stat().st_mode & 0o777 == 0o600
    record.write_text(record.read_text().replace("due", "forged"))
    assert report(workspace, "receipt", "show", "last")["task"] is None


def test_a_change_set_tells_its_project_when_the_record_is_gone(workspace):
    ours = run_in(workspace, workspace.project, "echo new > file")
    run_in(workspace, workspace.within / "second", "rm file")
    for name in ("runs", "projects"):
        shutil.rmtree(workspace.data / name)
    assert report(workspace, "apply", "last")["run"] == ours


def acknowledge_all(workspace):
    workspace.call("receipt", "ack", workspace.call("receipt", "verify").stdout)


def test_prune_spares_work_that_nobody_applied_with_its_receipts(workspace, scratch):
    applied, empty, waiting, later = (
        run_in(workspace, workspace.project, script)
        for script in ("touch a", "true", "touch b", "touch c"))
    workspace.call("apply", applied)
    workspace.call("apply", waiting, "--dry-run")
    workspace.call("apply", waiting, "--to", shutil.copytree(workspace.project, scratch / "trial"))
    acknowledge_all(workspace)
    fresh = report(workspace, "prune")
    assert (fresh["change_sets"], fresh["receipts_kept_for"]) == ([], applied)
    assert all(workspace.call("diff", run).code == 0 for run in (applied, empty, waiting, later))

    for run in (applied, empty, waiting):
        os.utime(workspace.data / "changes" / run, (0, 0))
    foreseen = report(workspace, "prune", "--dry-run")
    assert report(workspace, "prune") == foreseen | {"dry_run": False}
    assert (foreseen["change_sets"], foreseen["unapplied"]) == (sorted([applied, empty]), [waiting])
    assert (foreseen["receipts"]["count"], foreseen["receipts_kept_for"]) == (4, waiting)
    assert "--unapplied" in workspace.call("prune", "--older-than", "0s").stdout
    assert "diff --git a/b b/b" in workspace.call("diff", waiting).stdout
    assert {path.stem for path in workspace.data.glob("runs/*")} == {waiting, later}

    assert report(workspace, "prune", "--unapplied")["change_sets"] == [waiting]
    assert "diff --git a/c b/c" in workspace.call("diff", "last").stdout
    workspace.call("prune", "--unapplied", "--older-than", "0s")
    assert "no run matches" in workspace.failure("diff", later)
    assert not [*workspace.data.glob("runs/*"), *workspace.data.glob("projects/*")]


def test_prune_spares_a_run_until_each_of_its_change_sets_is_applied(workspace, scratch):
    write_files(scratch, {"manual/page": ""})
    workspace.add_path("manual", source=scratch / "manual", access=["retain"])
    workspace.sh("touch new /manual/new", grant_manual="retain")
    run = workspace.last("exit")["run"]
    for alias, project in (("manual", scratch / "manual"), ("workspace", workspace.project)):
        assert report(workspace, "prune", "--older-than", "0s")["unapplied"] == [run]
        workspace.call("apply", "last", "--grant", alias, cwd=project)
    assert report(workspace, "prune", "--older-than", "0s")["change_sets"] == [run]


@pytest.mark.parametrize("forged", [0, 1], ids=["before a rotation", "the last line"])
def test_the_list_shows_no_receipt_that_was_changed(workspace, forged):
    workspace.sh("exit 3", check=False)
    workspace.call("key", "rotate")
    workspace.sh("exit 3", check=False)

    def codes(**options):
        return [run["outcome"] and run["outcome"]["exit_code"]
                for run in report(workspace, "receipt", "list", **options)]

    assert codes() == [3, 3]
    [segment] = workspace.data.glob("journal/*.jsonl")
    lines = segment.read_text().splitlines(keepends=True)
    number = (1, 4)[forged]
    envelope = json.loads(lines[number])
    payload = base64.b64decode(envelope["payload"]).replace(b'"exit_code":3', b'"exit_code":0')
    lines[number] = json.dumps(envelope | {"payload": base64.b64encode(payload).decode()}) + "\n"
    segment.write_text("".join(lines))
    assert f"{segment}:{number + 1}: the signature" in workspace.failure("receipt", "list")
    assert codes(check=False) == [[None, 3], [3, None]][forged]


@pytest.mark.parametrize("dropped", [slice(0, 2), slice(2, 4)], ids=["first", "middle"])
def test_the_list_fails_when_a_run_was_taken_out(workspace, dropped):
    for _ in range(3):
        workspace.sh("true")
    [segment] = workspace.data.glob("journal/*.jsonl")
    lines = segment.read_text().splitlines(keepends=True)
    del lines[dropped]
    segment.write_text("".join(lines))
    assert "does not verify" in workspace.failure("receipt", "list")
