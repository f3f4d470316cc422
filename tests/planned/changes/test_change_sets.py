"""What a `retain` view leaves behind, and how `diff` shows it."""

import hashlib
import json
import os
import pty
import random
import shlex
import shutil

import pytest

from harness import execute
from planned.policy_site import plan, seconds
from planned.workspace import PRINT_TREE, Workspace, git, printed_tree, tree_at, write_files

NAMES = ["a", "b", "c", " edge ", "with blank", "tab\t", "new\nline", 'quo"te', "back\\slash",
         "é", "\udcff", "-dash", "*", "a b", "\x1b[2J", "dev", "null"]
LINES = [b"one\n", b"two\n", b"\n", b"dos\r\n", b"trailing \n", b"open end", b"\xff\xfe\n",
         b"-- a/x\n", b"++ b/x\n", b"@@ -1 +1 @@\n", b"diff --git a/x b/x\n", b"\\ No newline\n"]


class Dice(random.Random):
    def path(self):
        return "/".join(self.choices(NAMES[:4], k=self.randrange(3)) + [self.choice(NAMES)])

    def content(self):
        if self.random() < 0.2:
            return self.randbytes(self.choice([1, 100, 70_000]))
        return b"".join(self.choices(LINES, k=self.choice([0, 1, 3, 60])))

    def plant(self, root):
        for _ in range(50):
            path = root / self.path()
            if os.path.lexists(path) or any(above.is_symlink() or above.is_file()
                                            for above in path.parents):
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            if self.random() < 0.15:
                # No loop: git cannot put a directory in the place of one.
                path.symlink_to(self.choice([".", "../a/b/c/dev", "nowhere/" + self.path()]))
            else:
                path.write_bytes(self.content())
                path.chmod(self.choice([0o644, 0o755, 0o600]))

    def edit(self, known, blob):
        """A shell command, which may fail."""
        old, new = (shlex.quote("./" + path) for path in (self.choice(known), self.path()))
        parent = shlex.quote("./" + self.choice(NAMES[:4]))
        return self.choice([
            f"cat {blob} > {old}", f"cat {blob} >> {old}", f"cat {blob} > {new}",
            f"sed -i '2d;30s/^/changed /' {old}", f"chmod +x {old}", f"chmod -x {old}",
            f"rm {old}", f"mv {old} {new}", f"ln {old} {new}", f"ln -sfn {new} {old}",
            f"rm {old} && mkdir {old} && cp {blob} {old}/inner", f"rm {old} && cp {blob} {old}",
            self.choice([f"mv {parent} {new}", f"rm -r {parent} && cp {blob} {parent}",
                         f"rm -r {parent} && ln -s elsewhere {parent}"])])


@pytest.mark.parametrize("seed", range(3))
def test_apply_and_git_apply_both_give_the_workloads_tree(workspace, scratch, seed):
    dice = Dice(seed)
    workspace.bundle.capabilities("DAC_OVERRIDE")  # tar must see into a directory after chmod -x
    blobs = workspace.bundle.rootfs / "blobs"
    blobs.mkdir()
    for number in range(20):
        (blobs / str(number)).write_bytes(dice.content())
    for turn in range(int(os.environ.get("RUNWAX_TEST_ROUNDS", "8"))):
        shutil.rmtree(workspace.project)
        dice.plant(workspace.project)
        before = tree_at(workspace.project)
        clone = shutil.copytree(workspace.project, scratch / f"clone{turn}", symlinks=True)
        edits = [dice.edit(sorted(before), f"/blobs/{dice.randrange(20)}") for _ in range(25)]
        (blobs / "edits").write_bytes(os.fsencode("\n".join(edits)))
        wanted = printed_tree(workspace.sh(f"sh /blobs/edits; {PRINT_TREE}").stdout)
        assert tree_at(workspace.project) == before != wanted

        git(clone, "apply", workspace.save_output(scratch / "patch", "diff", "last"))
        assert tree_at(clone) == wanted
        workspace.call("apply", "last", "--allow-protected")  # some links lead out
        assert tree_at(workspace.project) == wanted


def changed(workspace, run="last"):
    report = json.loads(workspace.call("diff", run, "--json").stdout)
    return {file["path"]: file["status"] for file in report["files"]}


def test_the_piped_patch_is_the_one_that_the_receipt_names(workspace, scratch):
    workspace.sh(r"printf 'a\r\n\033[2J' > file; head -c 99 /dev/urandom > /tmp/x; cp /tmp/x new")
    patch = workspace.save_output(scratch / "patch", "diff", "last").read_bytes()
    claim, = workspace.last("exit")["changes"]
    assert (claim["alias"], claim["files"]) == ("workspace", 2)
    assert claim["digest"] == "sha256:" + hashlib.sha256(patch).hexdigest()
    assert b"+a\r\n+\033[2J" in patch


def test_a_terminal_gets_colours_and_none_of_the_workloads_control_characters(workspace):
    workspace.sh(r"printf '\033]0;title\007\n' > file; echo x > $(printf 'a\033c')")
    for flags in ([], ["--stat"]):
        ours, theirs = pty.openpty()
        workspace.call("diff", "last", *flags, stdout=theirs)
        shown = os.read(ours, 1 << 16).decode()
        os.close(ours)
        os.close(theirs)
        assert "\033]" not in shown and "\033c" not in shown and "\007" not in shown
        assert (r"a\x1bc" if flags else "\033[32m+" + r"\x1b]0;title\x07") in shown


def test_apply_puts_a_directory_in_the_place_of_a_symlink_loop(workspace):
    (workspace.project / "loop").symlink_to("loop")
    workspace.sh("rm loop file; mkdir loop; touch loop/new")
    workspace.call("apply", "last")
    assert tree_at(workspace.project) == {"loop/new": ("f", b"")}


def test_one_changed_byte_of_a_large_file_is_found(workspace):
    write_files(workspace.project, dict.fromkeys(["edited", "read"], "line\n" * 50_000))
    workspace.sh("cat read > /dev/null; printf X | dd of=edited bs=1 seek=200000 conv=notrunc")
    assert changed(workspace) == {"edited": "changed"}


# On a tmpfs, a page that was read first is then written without a trace in the file's times.
WRITE_THROUGH_MAPPINGS = """
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
int main(int count, char** names) {
  while (--count > 0) {
    int file = open(names[count], O_RDWR | O_NOATIME);
    auto* byte = (volatile char*)mmap(0, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    *byte = *byte + 1;
    close(file);
  }
}
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++ to build the workload")
def test_writes_that_leave_every_time_as_it_was_are_found(engine):
    site = engine.site
    site.policy["paths"]["workspace"]["access"] = ["retain"]
    write_files(site.project, {f"many/{number}": "a" for number in range(3000)})
    execute("g++", "-static", "-xc++", "-o", site.project / "edit", "-",
            input=WRITE_THROUGH_MAPPINGS)
    engine.sh("cd /workspace; ./edit many/*", *engine.workspace,
              annotations=plan(grant_workspace="retain"))
    assert site.last("exit")["changes"][0]["files"] == 3000


def test_stat_counts_lines(workspace):
    workspace.sh("seq 3 > file; ln -s file link")
    assert workspace.call("diff", "last", "--stat").lines == [
        " file | +3 -1", " link | symlink (added)",
        " 2 files changed, 4 insertions(+), 1 deletion(-)"]


@pytest.mark.parametrize("ending, keys, cause", [
    ("exit 3", {}, "exited"), ("sleep 100", {"limit_wall": seconds(2)}, "wall"),
    ("yes", {"limit_output": "1KiB"}, "output")])
def test_changes_are_taken_however_the_run_ends(workspace, ending, keys, cause):
    assert workspace.sh(f"echo work > new; {ending}", check=False, **keys).code != 0
    assert workspace.last("exit")["outcome"]["cause"] == cause
    assert changed(workspace) == {"new": "added"}


def test_changes_survive_a_forced_delete(workspace):
    container = workspace.runtime.start(workspace.prepare("echo work > new; echo done; sleep 100"))
    container.expect("done")
    assert "has not ended" in workspace.failure("diff", "last")
    container.delete("--force")
    assert changed(workspace) == {"new": "added"}


def test_the_patch_ignores_edits_of_the_host_during_the_run(workspace):
    write_files(workspace.project, {"other": "old\n", "doomed": "old\n"})
    container = workspace.runtime.create(workspace.prepare("echo more >> file; cat other"))
    write_files(workspace.project, {"file": "the user's\n", "other": "the user's\n", "new": ""})
    (workspace.project / "doomed").unlink()
    assert container.start().wait() == 0
    assert container.stdout == "old\n"
    assert changed(workspace) == {"file": "changed"}
    assert workspace.call("diff", "last").stdout.endswith("\n content\n+more\n")


def test_hidden_and_ignored_paths_stay_out(workspace):
    workspace.rule["hide"] = [".env*", "!.env.example"]
    write_files(workspace.project, {".env": "secret", "sub/.env.local": "secret",
                                    ".env.example": "", ".gitignore": "*.o\n"})
    listing = workspace.sh("find . -type f | sort; echo x | tee .env a.o a.c >/dev/null")
    assert listing.lines == ["./.env.example", "./.gitignore", "./file"]
    assert changed(workspace) == {"a.c": "added"}
    assert workspace.last("start")["grants"][0]["hide"] == [".env*", "!.env.example"]


@pytest.mark.parametrize("script, omitted", [
    ("echo new > .env.test", 1), ("echo edited > .env.shared", 1), ("mv file .env.test", 1),
    ("mv file .env", 1), ("echo shared > .env.shared", 0), ("cp file .env", 0)])
def test_work_under_a_hidden_name_is_counted_unless_it_is_ignored(workspace, script, omitted):
    workspace.rule["hide"] = [".env*"]
    write_files(workspace.project, {".env.shared": "shared\n", ".gitignore": ".env\n"})
    before = tree_at(workspace.project)
    workspace.sh(script)
    assert workspace.last("exit")["changes"][0]["omitted"] == omitted
    shown = workspace.call("receipt", "show", "last").stdout
    assert ("1 change that the patch lacks" in shown) == bool(omitted)
    result = workspace.call("apply", "last", check=False)
    assert (result.code, "--allow-omitted" in result.stderr) == (omitted, bool(omitted))
    assert tree_at(workspace.project) == before


@pytest.mark.parametrize("backing", ["memory", "disk"])
def test_a_file_that_is_moved_to_an_ignored_name_arrives(workspace, backing):
    workspace.rule["backing"] = backing
    workspace.template.update(limits={"disk": "32MiB"}, optional_controls=["limit.disk"])
    write_files(workspace.project, {".gitignore": "*.db\ndata/\n", "app/rows": "rows\n",
                                    "app/my.db": "mine", "app/kept/only-copy": "mine"})
    (workspace.project / "app/kept/link").symlink_to("only-copy")
    # On disk, built.db gets the inode that `file` had.
    workspace.sh("sleep 0.02; mv app server; cd server; mv kept data; mv rows new.db; "
                 "echo more >> new.db; rm ../file; touch ../built.db data/built")
    workspace.call("apply", "last", "--allow-protected")
    assert tree_at(workspace.project) == {
        ".gitignore": ("f", b"*.db\ndata/\n"), "app/my.db": ("f", b"mine"),
        "server/new.db": ("f", b"rows\nmore\n"), "server/data/only-copy": ("f", b"mine"),
        "server/data/link": ("l", b"only-copy")}


def test_what_a_patch_cannot_carry_is_counted_and_stops_the_gate(workspace, scratch):
    workspace.sh("truncate -s 1000G sparse; mkfifo fifo; ln -s loop loop; echo x > work")
    assert changed(workspace) == {"loop": "added", "work": "added"}
    assert "lacks 1 of the run's changes" in workspace.call("diff", "last").stderr
    gate = ["gate", workspace.save_output(scratch / "run", "receipt", "export", "last"),
            "--key", workspace.config / "signing.pub",
            "--patch", workspace.save_output(scratch / "patch", "diff", "last"),
            "--expect", f"input:workspace={workspace.project}"]
    assert "omitted: the patch lacks 1" in workspace.failure(*gate)
    workspace.call(*gate, "--allow-omitted")


def test_files_that_the_workload_closed_to_everyone_are_taken(rootless_runtime, bundle):
    workspace = Workspace(rootless_runtime, bundle)
    workspace.sh("mkdir d; echo x > d/f; chmod 0 d/f d .")
    assert changed(workspace) == {"d/f": "added"}


def test_each_retained_grant_has_its_own_change_set(workspace):
    write_files(workspace.within, {"notes/old": ""})
    workspace.add_path("notes", source=workspace.within / "notes", access=["retain"])
    workspace.sh("touch one /notes/two", grant_notes="retain")
    assert "choose one with --grant" in workspace.failure("diff", "last")
    workspace.call("apply", "last", "--grant", "notes")
    assert set(tree_at(workspace.within)) == {"notes/old", "notes/two", "project/file"}


def test_a_retained_file_comes_back_to_its_directory(workspace):
    workspace.add_path("notes", source=workspace.project / "file", access=["retain"])
    workspace.sh("echo more >> /notes", "scratch", grant_notes="retain")
    workspace.call("apply", "last")
    assert tree_at(workspace.project) == {"file": ("f", b"content\nmore\n")}


def test_a_scratch_view_leaves_nothing(workspace):
    assert workspace.sh("echo x > file; cat file", "scratch").stdout == "x\n"
    assert tree_at(workspace.project) == {"file": ("f", b"content\n")}
    assert "has no change set" in workspace.failure("diff", "last")


def test_prune_removes_change_sets_once_they_are_old(workspace):
    workspace.sh("touch old", plan_label="old")
    workspace.call("apply", "old")
    stored, = (workspace.data / "changes").iterdir()
    os.utime(stored, (0, 0))
    workspace.sh("touch new")
    assert f"would remove the change sets of run {stored.name}" in workspace.call(
        "prune", "--dry-run").stdout
    assert changed(workspace, "old") == {"old": "added"}
    workspace.call("prune")
    assert "pruned" in workspace.failure("diff", "old")
    assert changed(workspace) == {"new": "added"}
