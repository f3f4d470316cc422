"""`apply` beside the host's own edits, in part and backwards; and `diff` of two runs."""

import json
import random
import shutil

import pytest

from harness import execute
from planned.workspace import Workspace, git, tree_at, write_files

LINES = "".join(f"{number}\n" for number in range(30))
OF_EVERY_KIND = ("sed -i s/^1$/agent/ text; rm gone; mkdir -p new/deep; touch new/deep/file; "
                 "printf '\\0new' > binary; chmod +x file; rm retyped; ln -s text retyped; "
                 "rm -r folder; touch folder")


@pytest.fixture
def workspace(runtime, bundle):
    made = Workspace(runtime, bundle)
    write_files(made.project, {"text": LINES, "gone": "old", "binary": "\0old", "retyped": "old",
                               "folder/file": "old"})
    return made


def test_a_merge_is_gits(workspace, scratch):
    dice = random.Random(1)

    def edited():
        lines = LINES.splitlines(keepends=True)
        for _ in range(dice.randint(1, 3)):
            at = dice.randrange(len(lines))
            lines[at:at + dice.randrange(3)] = [f"{dice.choice('ab')}\n"] * dice.randrange(3)
        return "".join(lines)

    names = [f"f{number:02}" for number in range(80)]
    theirs = workspace.bundle.rootfs / "theirs"
    write_files(workspace.project, dict.fromkeys(names, LINES))
    write_files(theirs, {name: edited() for name in names})
    write_files(scratch, {"base": LINES})
    workspace.sh("cp /theirs/* .")
    write_files(workspace.project, {name: edited() for name in names})
    oracle = {name: git(scratch, "merge-file", "-p", workspace.project / name, "base",
                        theirs / name, check=False) for name in names}
    clean = [name for name in names
             if oracle[name].code == 0 and (theirs / name).read_text() != LINES]
    before = tree_at(workspace.project)
    report = json.loads(workspace.call("apply", "last", "--json", check=False).stdout)
    assert report["conflicts"] == [name for name in names if oracle[name].code]
    assert report["conflicts"] and len(clean) > 20 and tree_at(workspace.project) == before
    workspace.call("apply", "last", "--", *clean)
    assert [name for name in clean
            if (workspace.project / name).read_text() != oracle[name].stdout] == []


def test_a_mode_and_a_content_are_merged_each_by_itself(workspace):
    workspace.sh("chmod +x file; printf '\\0new' > binary")
    (workspace.project / "file").write_text("mine\n")
    (workspace.project / "binary").chmod(0o755)
    assert "merged: binary, file" in workspace.call("apply", "last").stdout
    tree = tree_at(workspace.project)
    assert (tree["file"], tree["binary"]) == (("x", b"mine\n"), ("x", b"\0new"))


def test_reverse_takes_back_every_kind_and_spares_later_edits(workspace):
    before = tree_at(workspace.project)
    workspace.sh(OF_EVERY_KIND)
    assert "has none of the changes" in workspace.call("apply", "last", "--reverse").stdout
    workspace.call("apply", "last")
    execute("sed", "-i", "s/^20$/mine/", workspace.project / "text")
    assert "already has every change" in workspace.call("apply", "last").stdout
    (workspace.project / "new/deep/file").write_text("mine")
    assert "in new/deep/file;" in workspace.failure("apply", "last", "--reverse")
    (workspace.project / "new/deep/file").write_text("")
    workspace.call("apply", "last", "--reverse")
    assert tree_at(workspace.project) == before | {
        "text": ("f", LINES.replace("20", "mine").encode())}
    assert not (workspace.project / "new").exists()
    assert json.loads(workspace.call("prune", "--older-than", "0s", "--json").stdout)["unapplied"]


def test_paths_choose_a_part_and_the_rest_is_kept(workspace):
    before = tree_at(workspace.project)
    workspace.sh("mkdir sub; touch sub/a sub/b sub2 .envrc")
    assert 'did not change "su"' in workspace.failure("apply", "last", "--", "sub2", "su")
    workspace.call("apply", "last", "--", "sub/")
    workspace.call("apply", "last", "--reverse", "--", "b", cwd=workspace.project / "sub")
    assert set(tree_at(workspace.project)) == {*before, "sub/a"}
    assert json.loads(workspace.call("prune", "--older-than", "0s", "--json").stdout)["unapplied"]


def test_damaged_originals_are_not_merged_with(workspace):
    workspace.sh("sed -i s/^1$/agent/ text")
    originals, = workspace.data.glob("changes/*/workspace.originals")
    originals.write_bytes(originals.read_bytes().replace(b"\n25\n", b"\nxx\n"))
    (workspace.project / "text").write_text(LINES + "mine\n")
    assert "conflict" in workspace.failure("apply", "last")
    (workspace.project / "text").write_text(LINES)
    workspace.call("apply", "last")
    assert "lacks what text held" in workspace.failure("apply", "last", "--reverse")


def test_the_diff_of_two_runs_leads_from_one_result_to_the_other(workspace, scratch):
    runs = []
    for script in ("sed -i s/^2$/first/ text; touch only same; rm file",
                   OF_EVERY_KIND + "; touch same"):
        workspace.sh(script)
        runs.append(workspace.last("exit")["run"])
        shutil.copytree(workspace.project, scratch / runs[-1])
        workspace.call("apply", "last", "--to", scratch / runs[-1])
    assert workspace.call("diff", runs[0], runs[0]).stdout == ""
    assert "same" not in workspace.call("diff", *runs, "--stat").stdout
    git(scratch / runs[0], "apply", workspace.save_output(scratch / "patch", "diff", *runs))
    assert tree_at(scratch / runs[0]) == tree_at(scratch / runs[1])
    (workspace.project / "file").write_text("other")
    workspace.sh("true")
    assert "began with different files" in workspace.failure("diff", runs[0], "last")
