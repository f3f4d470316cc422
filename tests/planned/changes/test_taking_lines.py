"""What `apply`, `drop` and `prune` do with a line of runs."""

import json
import os

import pytest

from planned.changes.lines import LINES, lose, run
from planned.workspace import tree_at, write_files
from released.mishaps import kill_supervisor


def test_drop_looks_past_a_dropped_run_that_omitted_inherited_work(checkout):
    first = run(checkout, "truncate -s 10M large")
    container = lose(checkout, "rm gone", "gone", plan_continues=first)
    lost = checkout.last("start")["run"]
    kill_supervisor(container)
    container.delete()
    last = run(checkout, "test ! -e large", lost)
    checkout.call("drop", lost)
    assert "may lack some of its work" in checkout.failure("drop", first)
    checkout.call("drop", first, last)


def test_dropping_an_idle_run_keeps_what_apply_needs(checkout):
    run(checkout, "echo x > notes")
    checkout.call("apply", "last")
    idle = run(checkout, "true", "last")
    run(checkout, "rm notes gone", idle)
    checkout.call("drop", idle)
    checkout.call("apply", "last")
    assert not (checkout.project / "notes").exists()


def test_inherited_work_that_a_save_omits_is_neither_dropped_nor_taken_back(checkout):
    first = run(checkout, "truncate -s 10M large")
    container = lose(checkout, "rm gone", "gone", plan_continues=first)
    assert "has not ended" in checkout.failure("drop", first)
    kill_supervisor(container)
    container.delete()
    assert "may lack some of its work" in checkout.failure("drop", first)
    flags = ["--allow-omitted", "--allow-failure"]
    checkout.call("apply", "last", *flags)
    checkout.call("prune", "--older-than", "0s")
    checkout.call("apply", first)
    checkout.call("drop", first)
    assert (checkout.project / "large").exists() and not (checkout.project / "gone").exists()


@pytest.mark.parametrize("later", [0, 1])
def test_apply_takes_no_omitted_file_for_one_that_was_undone(checkout, later):
    run(checkout, "echo x > notes")
    checkout.call("apply", "last")
    run(checkout, "echo notes >> .git/info/exclude; rm gone", "last")
    for _ in range(later):
        run(checkout, "true", "last")
    checkout.call("apply", "last", "--allow-omitted")
    assert (checkout.project / "notes").exists() and not (checkout.project / "gone").exists()


def test_commits_that_a_later_run_lost_are_not_pruned(checkout):
    first = run(checkout, "git switch -qc side; git commit -qm aside --allow-empty; git switch -")
    run(checkout, "rm -r .git gone", first)
    checkout.call("apply", "last")
    checkout.call("prune", "--older-than", "0s")
    checkout.call("branch", first, "work")
    assert checkout.host("git log -1 --format=%s work-side") == "aside\n"


def test_drop_leaves_no_copy_of_a_patch_in_a_later_run(workspace):
    first = run(workspace, "echo unmistak''able > private")
    run(workspace, "rm private", first)

    def holders():
        return [path for path in workspace.data.rglob("*")
                if path.is_file() and b"unmistakable" in path.read_bytes()]

    assert len(holders()) == 2
    workspace.call("drop", first)
    assert holders() == []


def test_apply_takes_only_what_the_tree_lacks(checkout):
    first = run(checkout, "sed -i 's/line 3/one/' lines; cp lines new; echo x > undone; rm gone")
    checkout.call("apply", "last")
    checkout.host("sed -i 's/line 17/mine/' lines new")
    run(checkout, "sed -i 's/one/two/' lines new; rm undone; git checkout -q gone", "last")
    checkout.call("drop", first)
    checkout.call("apply", "last")
    text = LINES.replace("line 3", "two").replace("line 17", "mine").encode()
    assert tree_at(checkout.project) == {
        ".gitignore": ("f", b"*.log\n"), "file": ("f", b"content\n"), "gone": ("f", b"old\n"),
        "lines": ("f", text), "new": ("f", text)}
    run(checkout, "true", "last")
    checkout.host("sed -i 's/mine/line 17/' lines new")
    assert "already has every change" in checkout.call("apply", "last").stdout
    checkout.call("apply", "last", "--reverse")
    assert checkout.host("git status --porcelain") == ""


def test_an_edit_of_the_agents_own_line_conflicts_only_with_a_change_to_it(checkout):
    first = run(checkout, "sed -i 's/line 3/one/; s/line 10/ten/' lines")
    checkout.call("apply", "last")
    checkout.host("sed -i s/one/mine/ lines")
    run(checkout, "git checkout -q lines", first)
    assert "conflict" in checkout.failure("apply", "last")
    run(checkout, "sed -i 's/line 17/two/' lines", first)
    checkout.call("apply", "last")
    assert (checkout.project / "lines").read_text() == LINES.replace("line 3", "mine").replace(
        "line 10", "ten").replace("line 17", "two")


@pytest.mark.parametrize("later", [0, 1])
def test_apply_deletes_no_file_that_only_became_ignored(checkout, later):
    run(checkout, "mkdir target; echo r > target/report; echo r > target/deleted")
    checkout.call("apply", "last")
    run(checkout, "echo target/ >> .gitignore; rm target/deleted", "last")
    for _ in range(later):
        run(checkout, "true", "last")
    checkout.call("apply", "last")
    assert os.listdir(checkout.project / "target") == ["report"]


def test_apply_undoes_nothing_for_a_run_that_was_never_taken(checkout):
    edit = "sed -i 's/line 3/one/' lines; touch empty"
    run(checkout, edit)
    run(checkout, "git checkout -q lines; rm empty gone", "last")
    checkout.host(edit)
    told = checkout.call("apply", "last").stderr
    assert checkout.host("git status --porcelain") == " D gone\n M lines\n?? empty\n"
    assert "no longer has them: empty, lines" in told


def test_what_the_user_undid_of_an_applied_run_stays_undone(checkout):
    run(checkout, "echo x > debug; echo fix >> file; sed -i 's/line 3/one/' lines")
    checkout.call("apply", "last")
    checkout.host("rm debug; git checkout -q lines; git commit -qam fix")
    run(checkout, "sed -i 's/line 17/two/' lines", "last")
    assert "after `--`: debug, lines" in checkout.call("apply", "last").stderr
    assert checkout.host("git status --porcelain") == " M lines\n"
    assert (checkout.project / "lines").read_text() == LINES.replace("line 17", "two")
    checkout.call("apply", "last", "--", "debug")
    assert (checkout.project / "debug").exists()


def test_two_runs_from_one_point_are_both_applied(checkout):
    first = run(checkout, "touch base other")
    run(checkout, "rm base", first)
    checkout.call("apply", "last")
    run(checkout, "touch second", first)
    checkout.call("apply", "last")
    assert checkout.host("git status --porcelain") == "?? other\n?? second\n"


@pytest.mark.parametrize("drops", [False, True])
def test_an_applied_run_with_a_stash_is_the_base_of_the_next(checkout, drops):
    first = run(checkout, "echo b > new; echo s >> lines; git stash -q")
    checkout.call("apply", "last")
    checkout.host("echo mine >> new")
    run(checkout, "rm gone", "last")
    if drops:
        checkout.call("drop", first)
    checkout.call("apply", "last")
    assert (checkout.project / "new").read_text() == "b\nmine\n"


@pytest.mark.parametrize("take", ["branch last work", "apply last -- new"])
def test_a_file_that_was_taken_otherwise_gets_its_next_version(checkout, take):
    run(checkout, "echo one > new; echo x > undone")
    checkout.call(*take.split())
    if take.startswith("branch"):
        checkout.host("git merge -q work; git reset -q main@{1}")
    run(checkout, "echo two > new; rm undone", "last")
    checkout.call("apply", "last")
    assert checkout.host("git status --porcelain; cat new") == "?? new\ntwo\n"


def test_the_remedy_for_a_conflict_merges_only_the_last_step(checkout):
    first = run(checkout, "echo a > new")
    checkout.call("apply", "last")
    checkout.host("sed -i 's/line 3/mine/' lines")
    last = run(checkout, "echo b >> new; sed -i 's/line 3/one/' lines", first)
    assert f"`runwax diff {first[:12]} {last[:12]} | git apply" in checkout.failure("apply", "last")


@pytest.mark.parametrize("second", ["echo b >> new", "rm other"])
def test_a_line_that_the_user_threw_away_comes_again(checkout, second):
    run(checkout, "echo a > new; touch other; sed -i 's/line 3/one/' lines")
    run(checkout, second, "last")
    checkout.call("apply", "last")
    whole = tree_at(checkout.project)
    checkout.host("git checkout -q .; git clean -qfd")
    run(checkout, "true", "last")
    checkout.call("apply", "last")
    assert tree_at(checkout.project) == whole


def test_an_earlier_runs_file_that_moves_out_of_sight_arrives(checkout):
    run(checkout, "echo r > report")
    checkout.call("apply", "last")
    run(checkout, "mv report report.log", "last")
    checkout.call("apply", "last", "--allow-protected")
    assert [path.name for path in checkout.project.glob("report*")] == ["report.log"]


def test_an_omission_cancels_no_other_undoing(checkout):
    run(checkout, "echo x > debug; sed -i 's/line 3/bad/' lines")
    checkout.call("apply", "last")
    run(checkout, "rm debug; git checkout -q lines; touch notes; echo notes >> .git/info/exclude",
        "last")
    checkout.call("apply", "last", "--allow-omitted")
    assert checkout.host("git status --porcelain") == ""


def test_an_applied_edit_that_a_later_save_omits_stays(checkout):
    run(checkout, "truncate -s 10M lines")
    checkout.call("apply", "last")
    kill_supervisor(lose(checkout, "rm gone", "gone", plan_continues="last"))
    run(checkout, "true", "last")
    checkout.call("apply", "last", "--allow-omitted", "--allow-failure")
    assert checkout.host("git status --porcelain") == " D gone\n M lines\n"


def test_a_missing_file_does_not_prove_that_a_branched_run_is_there(checkout):
    run(checkout, "rm gone; sed -i 's/line 3/fix/' lines")
    checkout.call("branch", "last", "work")
    checkout.host("rm gone; sed -i 's/line 3/mine/' lines")
    run(checkout, "echo c >> file", "last")
    assert "conflict" in checkout.failure("apply", "last")


@pytest.mark.parametrize("edit, comes_again", [
    ("s/one/line 3/", True), ("s/one/mine/; s/two/mine/", False)])
def test_a_file_that_lacks_lines_of_an_applied_run_is_named(checkout, edit, comes_again):
    run(checkout, "sed -i 's/line 3/one/; s/line 17/two/' lines")
    checkout.call("apply", "last")
    checkout.host(f"sed -i '{edit}' lines")
    run(checkout, "echo c >> file", "last")
    assert "after `--`: lines" in checkout.call("apply", "last").stderr
    checkout.call("apply", "last", "--", "lines", check=False)
    assert ("one" in (checkout.project / "lines").read_text()) == comes_again


@pytest.mark.parametrize("takes", [["-- lines"], ["", "--reverse -- other"]])
def test_a_file_that_was_taken_alone_loses_what_the_next_run_undid(checkout, takes):
    run(checkout, "sed -i 's/line 3/one/; s/line 9/bad/' lines; touch other")
    for take in takes:
        checkout.call("apply", "last", *take.split())
    checkout.host("sed -i 's/line 17/mine/' lines")
    run(checkout, "sed -i 's/bad/line 9/' lines", "last")
    checkout.call("apply", "last")
    assert (checkout.project / "lines").read_text() == LINES.replace("line 3", "one").replace(
        "line 17", "mine")


def test_another_checkout_takes_a_line_in_turns(checkout):
    other = checkout.within / "other"
    checkout.host(f"git clone -q . {other}")
    first = run(checkout, "echo x > debug")
    checkout.call("apply", "last", "--to", other)
    run(checkout, "rm debug gone", "last")
    checkout.call("drop", first)
    checkout.call("apply", "last", "--to", other)
    assert checkout.host(f"git -C {other} status --porcelain") == " D gone\n"


def test_a_file_of_the_users_own_conflicts_with_one_that_was_only_branched(checkout):
    run(checkout, "echo agent > new")
    checkout.call("branch", "last", "work")
    write_files(checkout.project, {"new": "mine\n"})
    run(checkout, "rm gone", "last")
    assert "conflict" in checkout.failure("apply", "last")


@pytest.mark.parametrize("take", ["apply last", "branch last work"])
def test_apply_brings_the_whole_line_to_a_tree_that_lacks_its_start(checkout, take):
    first = run(checkout, "sed -i 's/line 3/one/' lines")
    checkout.call(*take.split())
    checkout.host("git checkout -q lines; sed -i 's/line 17/mine/' lines")
    run(checkout, "sed -i 's/line 9/two/' lines", first)
    checkout.call("apply", "last")
    assert (checkout.project / "lines").read_text() == LINES.replace("line 3", "one").replace(
        "line 9", "two").replace("line 17", "mine")


def test_taking_a_line_takes_its_earlier_runs(workspace):
    run(workspace, "echo one >> file")
    run(workspace, "echo two >> file", "last")
    workspace.call("apply", "last")
    assert [one["state"] for one in json.loads(workspace.call("runs", "--json").stdout)] == [
        "applied", "applied"]


def test_prune_keeps_the_receipts_of_a_line_that_has_work(checkout):
    first = run(checkout, "echo one >> file")
    run(checkout, "echo two >> file", first)
    checkout.call("drop", first)
    anchor = json.loads(checkout.call("receipt", "verify", "--json").stdout)["anchor"]
    checkout.call("receipt", "ack", anchor)
    checkout.call("prune", "--older-than", "0s")
    assert checkout.gate("--allow-any-input").code == 0
    checkout.call("prune", "--older-than", "0s", "--unapplied")
    assert first not in [receipt.get("run") for receipt in checkout.receipts()]
