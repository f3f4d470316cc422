"""What real repositories have, and what becomes of it in a view and in a patch."""

import json
import os
import re
import shutil

import pytest

from harness import execute
from planned.checkout import Checkout
from planned.workspace import tree_at, write_files

# Prints the files that hold the word, and the objects that do.
SEARCH = ("grep -rl {0} . /run/runwax || true; "
          "git cat-file --batch-all-objects --batch | grep -a {0} || true")


@pytest.fixture(params=["runtime", "rootless_runtime"])
def anyones(request, bundle):
    return Checkout(request.getfixturevalue(request.param), bundle)


@pytest.fixture
def checkout(runtime, bundle):
    return Checkout(runtime, bundle)


@pytest.mark.parametrize("rule", [
    "echo .env > .gitignore", "echo .env > .git/info/exclude",
    "mkdir -p ~/.config/git; echo .env > ~/.config/git/ignore",
    "echo .env > ~/rules; git config --global core.excludesFile '~/rules'"])
def test_an_ignored_file_is_never_seen_or_touched(anyones, rule):
    anyones.host(f"{rule}; git add -A; git commit -qm one; echo PASSWORD > .env")
    assert anyones.sh(SEARCH.format("PASSWORD") + "; git clean -qfdx; touch new").stdout == ""
    anyones.call("apply", "last")
    assert anyones.changed() == ["new"] and (anyones.project / ".env").exists()
    anyones.rule["skip_ignored"] = False
    assert anyones.sh("cat .env; git clean -qfdx").stdout == "PASSWORD\n"
    assert anyones.changed() == ["new"]


def test_an_ignored_file_that_was_copied_enters_no_patch_and_no_branch_unasked(checkout):
    checkout.rule["skip_ignored"] = False
    checkout.commit({".gitignore": ".env\n", ".env": "PASSWORD\n"})
    checkout.sh("echo more >> .env; git add -f .env; git commit -qm leak")
    assert checkout.changed() == [] and checkout.summary()["omitted"] == 1
    assert "run code: .env" in checkout.failure("branch", "last", "--allow-omitted")


@pytest.mark.parametrize("rule, secret", [(".env", "z/.env"), ("keys/", "z/keys/one")])
def test_a_rule_that_lets_go_of_the_hosts_ignored_file_is_protected(checkout, rule, secret):
    checkout.commit({".gitignore": f"{rule}\n*.o\n", secret: "PASSWORD\n", "z/main": ""}
                    | {f"{number}.o": "" for number in range(600)})
    checkout.sh("echo '*.o' > .gitignore")
    assert "run code: .gitignore" in checkout.failure("apply", "last")


def test_a_tracked_file_arrives_under_an_ignored_name(checkout):
    checkout.commit({".gitignore": "target/\n*.log\n", "a.txt": "one\n"})
    checkout.sh("mkdir -p src/target; git mv a.txt src/target/; "
                "sed -i s/one/two/ src/target/a.txt; "
                "touch src/target/built forced.log other.log; "
                "git add -f forced.log; git commit -qam x")
    assert "`git add -f`: forced.log, src/target/a.txt" in checkout.call("apply", "last").stderr
    assert checkout.changed() == ["a.txt", "forced.log", "src/target/a.txt"]
    assert (checkout.project / "src/target/a.txt").read_text() == "two\n"


@pytest.mark.parametrize("script, changed, omitted", [
    ("mkdir .pytest_cache; echo '*' > .pytest_cache/.gitignore; touch .pytest_cache/CACHEDIR.TAG",
     [], 0),
    ("mkdir node_modules; touch node_modules/x; echo node_modules > .gitignore", [".gitignore"], 0),
    ("echo work > notes; echo notes > .gitignore", [".gitignore"], 1),
    ("echo work > secret.key", [], 1),
    ("git init -q lib; cd lib; touch x; git add x; git -c user.name=a -c user.email=a commit -qm x",
     ["lib/x"], 1),
    ("git init -q lib; cd lib; touch x y; mkdir -p .git/info; echo y > .git/info/exclude",
     ["lib/x"], 1),
    ("git notes add -m note", [], 1),
    ("git worktree add -q .trees/fix", [], 0),
    ("git worktree add -q .trees/fix; touch .trees/fix/x", [], 1)])
def test_what_git_does_not_see_is_output_or_is_counted(checkout, script, changed, omitted):
    checkout.rule["hide"] = ["*.key"]
    checkout.commit({})
    checkout.host("echo .trees > .git/info/exclude")
    checkout.sh(script)
    assert (checkout.changed(), checkout.summary()["omitted"]) == (changed, omitted)
    said = checkout.call("diff", "last").stderr
    assert bool(re.search(r"to workspace: .+ \(.+\)", said)) == omitted


def test_a_subdirectory_follows_the_tops_rules_and_shows_nothing_else(anyones):
    anyones.commit({"app/x.log": "tracked\n", "app/main": "one\n", "other/plan": "ELSEWHERE\n"})
    anyones.host("git commit -q --amend -m ELSEWHERE; git branch ELSEWHERE")
    anyones.commit({".gitignore": ".env\n*.log\n/other/ELSEWHERE\n", "app/.env": "ELSEWHERE\n"})
    anyones.mount["source"] = str(anyones.project / "app")
    seen = anyones.sh(f"ls -A; git status -s; {SEARCH.format('ELSEWHERE')}; echo two > main; "
                      "git commit -qam two; touch new")
    assert seen.lines == [".git", "main", "x.log"]
    assert anyones.changed() == ["app/main", "app/new"]
    anyones.call("branch", "last", "work", cwd=anyones.project / "app")
    assert anyones.host("git log --format=%s --name-only main..work~; "
                        "git diff --name-only main work"
                        ).split() == ["two", "app/main", "app/main", "app/new"]
    anyones.save_output(anyones.home / "patch", "diff", "last")
    anyones.host("git status; git apply --3way ~/patch", anyones.project / "app")
    assert (anyones.project / "app/main").read_text() == "two\n"
    anyones.call("apply", "last", "--reverse", "--to", anyones.project)
    assert (anyones.project / "app/main").read_text() == "one\n"


@pytest.mark.parametrize("tool, setup", [
    ("git-lfs", "git lfs install; git lfs track '*.dat'"),
    ("git-crypt", "git crypt init; echo '*.dat filter=git-crypt diff=git-crypt' > .gitattributes")])
def test_a_filtered_file_survives_git_in_a_view_that_has_no_filter(anyones, tool, setup):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    anyones.host(setup)
    anyones.commit({"a.dat": "OLDER\n"})
    anyones.commit({"a.dat": "PLAIN\n", "plain": "MOVED\n"})
    seen = anyones.sh("git status -s; rm a.dat; git checkout -q .; git reset -q --hard; cat a.dat; "
                      "find .git /run/runwax -name git-crypt -o -name lfs")
    assert seen.stdout == "PLAIN\n" and anyones.changed() == []
    anyones.sh("git checkout -q HEAD~ -- a.dat")
    assert (anyones.changed(), anyones.summary()["omitted"]) == ([], 1)
    anyones.sh("git mv plain moved.dat")
    assert (anyones.changed(), anyones.summary()["omitted"]) == (["moved.dat", "plain"], 0)
    anyones.sh("echo COMMITTED > a.dat; git commit -qam x; echo LEFT > b.dat")
    anyones.call("branch", "last", "work")
    objects = anyones.host("git cat-file --batch-all-objects --batch")
    assert "COMMITTED" not in objects and "LEFT" not in objects
    assert anyones.host("git checkout -q work; cat a.dat b.dat") == "COMMITTED\nLEFT\n"


def test_branch_encrypts_by_the_attributes_of_each_commit(checkout, scratch):
    if not shutil.which("git-crypt"):
        pytest.skip("git-crypt is not installed")
    checkout.commit({})
    checkout.host("git crypt init; git checkout -qb feature")
    checkout.commit({"s/.gitattributes": "*.key filter=git-crypt\n", "s/a.key": "old\n"})
    checkout.sh("echo PLAIN > s/a.key; git commit -qam x; git mv s vault; "
                "echo PLAINER > vault/a.key; "
                "git commit -qam y; echo PLAINEST > vault/b.key")
    checkout.host(f"git checkout -q main; git clone -q . {scratch}/locked")
    assert "lacks; nothing was made" in checkout.failure(
        "branch", "last", "--allow-protected", "--to", scratch / "locked")
    checkout.call("branch", "last", "work", "--allow-protected")
    assert not re.findall("PLAIN.*", checkout.host("git cat-file --batch-all-objects --batch"))
    assert checkout.host("git checkout -q work; cat vault/*") == "PLAINER\nPLAINEST\n"


def test_a_sparse_checkout_deletes_nothing_and_names_what_it_leaves_out(checkout):
    checkout.commit({"a/x": "old\n", "b/y": "old\n"})
    checkout.sh("git status; git sparse-checkout set a; echo new > a/x; git commit -qam x; "
                "test ! -e b")
    assert (checkout.changed(), checkout.summary()["omitted"]) == (["a/x"], 0)
    checkout.sh("echo new > b/y; git commit -qam y; git sparse-checkout set a")
    assert "`runwax branch` brings: b/y" in checkout.call("apply", "last").stderr
    spared = json.loads(checkout.call("prune", "--older-than", "0s", "--json").stdout)["unapplied"]
    assert checkout.last("exit")["run"] in spared


def test_nothing_else_of_the_hosts_git_directory_is_in_the_view(anyones):
    anyones.commit({".gitignore": ".env\n"})
    anyones.host("""echo LEAK > .env; git stash -qa; git stash drop -q; echo LEAK > .git/planted
        echo LEAK > kept; git stash -qu; echo https://u:LEAK@example.com/r > .git/FETCH_HEAD
        git update-ref -m 'pull https://u:LEAK@example.com' HEAD HEAD
        git remote add origin https://u:LEAK@example.com/r; git config http.extraHeader LEAK
        git init -q --bare vendor.git
        git -C vendor.git remote add o https://u:LEAK@example.com/r""")
    assert anyones.host(SEARCH.format("LEAK").replace("/run/runwax", "")).count("\n") == 6
    assert anyones.sh(SEARCH.format("LEAK") + "; git remote get-url origin").lines == [
        "https://example.com/r"]


def test_a_commit_that_the_host_purged_is_in_no_later_view(checkout):
    checkout.commit({})
    (checkout.project / "large").write_bytes(os.urandom(2 << 20))
    checkout.commit({"key": "LEAK\n"})
    assert "LEAK" in checkout.sh(SEARCH.format("LEAK")).stdout
    checkout.host("git reset -q --hard HEAD~")
    assert checkout.sh(SEARCH.format("LEAK")).stdout == ""


def test_one_line_of_a_long_lock_file_is_a_hunk(checkout):
    checkout.commit({"lock": "".join(f"line {number:060}\n" for number in range(232_000))})
    checkout.sh("sed -i 100000s/line/new/ lock")
    assert len(checkout.call("diff", "last").stdout) < 1000


def test_a_large_ignored_directory_costs_nothing_and_a_refusal_names_it(checkout):
    checkout.commit({".gitignore": "build/\n", "build/small": ""})
    execute("truncate", "-s", "2G", checkout.project / "build/large")
    checkout.sh("test ! -e build")
    checkout.rule["skip_ignored"] = False
    assert "build" in checkout.refusal().split("too-large")[1]


@pytest.mark.parametrize("access", ["retain", "sealed"])
def test_a_borrowed_directory_is_used_and_stays_as_it_is(anyones, access):
    anyones.rule.update(borrow=["node_modules"], hide=[".env"], exec=True)
    anyones.commit({".gitignore": "node_modules\n",
                    "web/node_modules/tool/run": "#!/bin/sh\necho ran",
                    "web/node_modules/tool/.env": "LEAK",
                    "web/node_modules/tool/.git/config": "LEAK",
                    "web/main": ""})
    (anyones.project / "web/node_modules/tool/run").chmod(0o755)
    before = tree_at(anyones.project)
    seen = anyones.sh("git status -s; cd web/node_modules; tool/run; ls -A tool; "
                      "touch tool/cache && rm tool/run && echo wrote || true", access)
    assert seen.lines == ["ran", "run"] + ["wrote"] * (access == "retain")
    assert tree_at(anyones.project) == before
    grant = anyones.last("start")["grants"][0]
    assert grant["borrowed"] == ["web/node_modules"]
    assert grant["digest"] == anyones.call("digest", ".", "--hide", ".env").stdout.strip()
    if access == "retain":
        assert anyones.changed() == []
        assert "borrowed: web/node_modules" in anyones.gate("--allow-any-input").stderr
        anyones.gate("--allow-any-input", "--allow-unmeasured").check()


def test_a_workload_of_another_user_can_write_in_what_it_borrows(checkout):
    checkout.rule["borrow"] = ["node_modules"]
    checkout.commit({".gitignore": "node_modules\n", "node_modules/tool/run": ""})
    checkout.bundle.process["user"] = {"uid": 1234, "gid": 1234}
    checkout.sh("echo more > node_modules/tool/run; git add -f node_modules; git commit -qm x")
    assert checkout.summary()["omitted"] == 1


def test_a_borrowed_directory_with_a_secrets_file_is_refused(checkout):
    checkout.rule["borrow"] = ["node_modules"]
    checkout.commit({".gitignore": "node_modules\n", "node_modules/key": "a long secret value"})
    checkout.sh("true")
    (checkout.project / "node_modules/key").chmod(0o600)
    checkout.policy["secrets"] = {"key": {"file": str(checkout.project / "node_modules/key")}}
    assert "node_modules/key" in checkout.refusal()


def test_a_copy_of_which_git_has_no_status_is_dirty_whatever_is_hidden(checkout):
    checkout.rule["hide"] = ["*", "!text", "!.git"]
    commit = checkout.commit({"text": "line\n"})
    checkout.sh("true")
    checkout.gate("--expect", f"commit:workspace={commit}").check()
    checkout.host("echo edit > text; git config status.showStash neither")
    assert checkout.sh("cat text").stdout == "edit\n"
    assert checkout.last("start")["grants"][0]["git"] == {"commit": commit, "dirty": True}
    assert "uncommitted" in checkout.gate("--expect", f"commit:workspace={commit}").stdout


def test_the_gate_checks_the_base_commit(checkout, scratch):
    first = checkout.commit({})
    second = checkout.commit({"text": "line\n"})
    checkout.sh("touch new")
    assert checkout.last("start")["grants"][0]["git"] == {"commit": second, "dirty": False}
    checkout.gate("--expect", f"commit:workspace={second}").check()
    assert "FAIL" in checkout.gate("--expect", f"commit:workspace={first}").stdout
    clone = scratch / "clone"
    checkout.host(f"git clone -q -c core.autocrlf=true . {clone}")
    assert (clone / "text").read_bytes() == b"line\r\n"
    checkout.gate("--expect", f"input:workspace={clone}").check()
    (clone / "text").write_text("other\n")
    assert checkout.gate("--expect", f"input:workspace={clone}").code == 1


@pytest.mark.parametrize("edit", [
    "echo x >> file", "touch untracked", "rm file",
    "git update-index --assume-unchanged file; echo x >> file",
    "git update-index --skip-worktree file; echo x >> file",
    "echo x >> file; git add file; git replace HEAD $(git commit-tree -m x $(git write-tree))",
    "git config core.trustctime false; touch -d 2020-01-01 file; git status; sleep 1; "
    "echo CONTENT > file; touch -d 2020-01-01 file"])
def test_a_commit_does_not_vouch_for_other_files(checkout, edit):
    commit = checkout.commit({})
    checkout.host(edit)
    checkout.sh("true")
    assert "uncommitted" in checkout.gate("--expect", f"commit:workspace={commit}").stderr


def test_only_a_source_in_a_repository_needs_git(checkout):
    checkout.commit({})
    checkout.env["PATH"] = "/nonexistent"
    assert "install git" in checkout.sh("true", check=False).stderr
    shutil.rmtree(checkout.project / ".git")
    checkout.sh("touch new")
    assert checkout.changed() == ["new"]


def test_runs_share_one_store_which_prune_tends(checkout):
    (checkout.project / "large").write_bytes(os.urandom(4 << 20))
    checkout.commit({})

    def stored():
        return int(execute("du", "-sm", checkout.data).stdout.split()[0])

    running = [checkout.runtime.start(checkout.prepare("sleep 999"), env=checkout.env)
               for _ in range(4)]
    assert 8 <= stored() < 12  # the baseline and the history, once each
    report = json.loads(checkout.call("prune", "--older-than", "0s", "--json").stdout)
    assert str(checkout.project) in report["stores"] and not os.listdir(checkout.data / "stores")
    checkout.runtime.call("kill", running[0].id, "TERM")
    running[0].wait()
    assert checkout.summary()["files"] == 0 and "git_error" not in checkout.summary()
    for container in running:
        checkout.runtime.call("delete", "--force", container.id)
    assert not os.listdir(checkout.data / "scratch")


def test_an_empty_directory_that_is_ignored_by_nobody_takes_new_files(checkout):
    checkout.rule["skip_ignored"] = False
    checkout.commit({})
    (checkout.project / "empty").mkdir()
    write_files(checkout.project, {"untracked": ""})
    checkout.sh("touch empty/new; rm untracked")
    assert checkout.changed() == ["empty/new", "untracked"]
    assert "brings them back: untracked" in checkout.call("apply", "last").stderr
