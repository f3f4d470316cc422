"""What `runs` shows of a long history, and that its index changes no answer."""

import json
import shutil

from planned.stress import stored
from planned.workspace import Workspace, write_files


def listed(workspace, *words, **options):
    return [run["run"] for run in
            json.loads(workspace.call("runs", "--json", *words, **options).stdout)]


def test_the_table_has_the_newest_runs_and_says_what_it_leaves_out(workspace):
    for number in range(21):
        workspace.sh(f"touch {number}")
    runs = listed(workspace)
    assert runs == [start["run"] for start in workspace.receipts()[::2]]
    for words in ([], ["--all"]):
        table = workspace.call("runs", *words)
        assert [line.split()[0] for line in table.lines[1:]] == [run[:12] for run in runs[1:]]
        assert all(part in table.stderr for part in ("1 older run", "new work", "--limit 21"))
    whole = workspace.call("runs", "--limit", "21")
    assert (len(whole.lines), whole.stderr) == (22, "")
    workspace.call("drop", *runs[1:])
    assert listed(workspace, "--state", "new", "-n", "1") == runs[:1]
    assert listed(workspace, "--state", "dropped", "-n", "2") == runs[-2:]
    assert workspace.call("runs", "--state", "old", check=False).code == 2


def test_a_project_that_is_one_file_has_runs_where_it_has_a_last(workspace):
    write_files(workspace.within, {"todo": "old\n", "beneath/file": ""})
    workspace.sh("true")
    workspace.add_path("todo", source=workspace.within / "todo", access=["retain"])
    workspace.sh("echo new > /todo", "sealed", grant_todo="retain")
    other, ours = listed(workspace, "--all")
    assert listed(workspace, cwd=workspace.within) == [ours]
    assert listed(workspace, cwd=workspace.within / "beneath") == [other, ours]


def test_runs_shows_no_receipt_that_was_changed_after_it_was_indexed(runtime, bundle):
    history = stored.History(Workspace(runtime, bundle))
    site = history.site
    assert listed(site, "-n", "1") == history.runs[-1:]
    stored.segments(site)[0].write_bytes(b"".join(history.lines[:1] + history.lines[2:3]))
    assert "does not verify" in site.failure("runs", "-n", "1")
    assert "+new 3" in site.call("diff", "last").stdout


def test_prune_leaves_nothing_of_a_run_in_the_index(runtime, bundle):
    history = stored.History(Workspace(runtime, bundle))
    site = history.site

    def is_indexed(run):
        return any(run[:20].encode() in path.read_bytes() for path in site.data.glob("index/*"))

    assert is_indexed(history.runs[0])
    site.call("prune")
    assert not is_indexed(history.runs[0]) and is_indexed(history.runs[2])
    assert listed(site) == history.runs[2:]
    shutil.rmtree(site.data / "index")
    assert listed(site) == history.runs[2:]
