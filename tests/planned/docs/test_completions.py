"""The installed completions, in real shells on a terminal."""

import json
import shlex
import sys

import pytest

from harness import execute, process
from harness.console import UserTerminal
from planned.policy_site import plan

# Each prompt shows the last status, so a test can wait for the one that follows its command.
SHELLS = {
    "bash": (["bash", "--noprofile", "--rcfile", ".bashrc", "-i"], ".bashrc", """
        source /usr/share/bash-completion/bash_completion
        bind 'set show-all-if-ambiguous on'
        PS1='ready-$?> '"""),
    "zsh": (["zsh", "--no-globalrcs", "-i"], ".zshrc", """
        fpath=($XDG_DATA_DIRS/zsh/site-functions $fpath)
        autoload compinit && compinit -u -D
        bindkey -e
        setopt prompt_subst
        PS1='ready-%?> '"""),
    "fish": (["fish", "-i"], ".config/fish/config.fish", """
        function fish_prompt; echo "ready-$status> "; end"""),
}

SHOW_WORDS = f"""#!{sys.executable} -IS
import json, sys
with open("words.json", "w") as file:
    json.dump(sys.argv[3:], file)
sys.exit(int(sys.argv[1]))
"""

ODD_LABELS = ["a b  c", "b$(touch ran)", "c`touch ran`", "d'; touch ran; '", 'e"(touch ran)"',
              "f*?[x]{y}", "g:h=i@j", "h\\n%F{red}!!", "i>ran&#", "jé漢"]


class Shell:
    def __init__(self, name, home, runtime_path):
        words, startup, text = SHELLS[name]
        # With these there, fish starts no job that reads all manual pages.
        for folder in (".local/share", ".cache"):
            (home / folder / "fish/generated_completions").mkdir(parents=True)
        (home / startup).parent.mkdir(parents=True, exist_ok=True)
        (home / startup).write_text(text + "\n")
        (home / "show").write_text(SHOW_WORDS)
        (home / "show").chmod(0o755)
        self.home, self.count, self.terminal = home, 0, UserTerminal(rows=60, columns=400)
        self.process = process.spawn(words, cwd=home, **self.terminal.popen_options, env={
            "PATH": f"{runtime_path.parent}:{process.PATH}", "HOME": str(home), "TERM": "vt100",
            "LC_ALL": "C.UTF-8", "XDG_DATA_DIRS": str(runtime_path.parents[1] / "share")})
        self.terminal.peer.close()

    def complete(self, typed, listed=None):
        """The arguments that runwax would get, after this text and a tab."""
        self.terminal.expect(f"ready-{self.count}>")
        self.terminal.type(f"runwax {typed}\t")
        if listed:
            self.terminal.expect(listed)
        self.count += 1
        self.terminal.type(f"\x01./show {self.count} \r")
        self.terminal.expect(f"ready-{self.count}>")
        return json.loads((self.home / "words.json").read_text())

    def close(self):
        self.process.kill()
        self.process.wait()
        self.terminal.master.close()


@pytest.fixture(params=SHELLS)
def shell(request, runtime_path, scratch):
    (scratch / "home").mkdir()
    made = Shell(request.param, scratch / "home", runtime_path)
    yield made
    made.close()


def test_verbs_flags_and_paths(shell):
    (shell.home / "my bundle").mkdir()
    (shell.home / "my bus").touch()
    (shell.home / "saved $(touch ran).jsonl").touch()
    for typed, words in {
        "featu": ["features"],
        "--debug --log-format json rece": ["--debug", "--log-format", "json", "receipt"],
        "receipt ve": ["receipt", "verify"],
        "help library a": ["help", "library", "add"],
        "--syst": ["--systemd-cgroup"],
        "gate --allow-fa": ["gate", "--allow-failure"],
        "list -f j": ["list", "-f", "json"],
        "list --format=j": ["list", "--format=json"],
        "run --bundle my": ["run", "--bundle", "my bundle/"],
        "run --bundle=my": ["run", "--bundle=my bundle/"],
        "gate sav": ["gate", "saved $(touch ran).jsonl"],
        "gate --patch=sav": ["gate", "--patch=saved $(touch ran).jsonl"],
        "list sav": ["list", "sav"],
        "exec one ls --tt": ["exec", "one", "ls", "--tt"],
        "checkpoint --lea": ["checkpoint", "--leave-running"],
    }.items():
        # zsh takes a directory's slash back at the next key.
        assert [word.rstrip("/") for word in shell.complete(typed)] == [
            word.rstrip("/") for word in words], typed
    assert not (shell.home / "ran").exists()


def test_container_ids(shell, runtime, bundle):
    container = runtime.create(bundle)
    state = shell.home / "my state"
    state.symlink_to(runtime.root)
    begun = container.id[:-1]
    for root in (shlex.quote(str(state)), "~/my\\ state"):
        assert shell.complete(f"--root {root} kill --all {begun}")[-1] == container.id
    assert shell.complete(f'--root="{state}" exec -u 1 {begun}')[-1] == container.id
    assert shell.complete(f"--root '{state}' create {begun}")[-1] == begun
    assert shell.complete(f"--root elsewhere kill {begun}")[-1] == begun


def test_a_label_stays_text(shell, site, job):
    for label in ["plain-7", *(f"x{odd}" for odd in ODD_LABELS)]:
        site.run(job.annotate(plan(plan_label=label)))
    start = f"--config {site.config} --root {site.runtime.root} diff "
    shell.complete(start, listed="plain-7")
    for odd in ODD_LABELS:
        assert shell.complete(f"{start}x{odd[0]}")[-1] == f"x{odd}"
    assert shell.complete(f"{start}xa\\ b")[-1] == "xa b  c"
    assert shell.complete(f"{start}xg:h=")[-1] == "xg:h=i@j"
    assert shell.complete(f"{start}'xa b")[-1] == "xa b  c"
    run = site.last("exit")["run"]
    assert shell.complete(start + run[:10])[-1] == run[:12]
    shell.complete("--config '$(touch ran)' --root \\`touch\\ ran\\` diff '$(touch ran)'")
    assert not (shell.home / "ran").exists()


def offered(site, *words):
    return [line.split("\t")[0] for line in site.runtime.call("__complete", "--", *words).lines[1:]]


def test_a_label_is_not_offered_where_it_would_mean_something_else(site, job):
    for label in ("--allow-protected", "~root", "fine"):
        site.run(job.annotate(plan(plan_label=label)))
    runs = {receipt["run"][:12] for receipt in site.receipts()}
    assert set(offered(site, "apply", "")) == {"last", "fine"} | runs


def test_a_key_press_changes_nothing(site, job, scratch):
    site.run(job)

    def files():
        return execute("find", site.config, site.data, "-printf", "%p %s %T@\n").stdout

    before = files()
    assert len(offered(site, "diff", "")) == 2
    assert offered(site, "--config", scratch / "none", "diff", "") == ["last"]
    assert offered(site, "--log", scratch / "none", "key", "rotate", "") == ["--json", "--help"]
    assert files() == before and not (scratch / "none").exists()
