"""`watch`, in tmux and piped."""

import json
import os
import re
import shlex
import signal
import time
from pathlib import Path

import pytest

from harness import linux, process, wait_until

WAIT = "trap go=1 USR1; echo ready; until [ $go ]; do sleep .05; done"
AGENT = f"""echo you | nc api.test 80; echo new > added; echo more >> file
            until echo you | nc other.test 443 2>/dev/null; do sleep .1; done
            {WAIT}; rm added; exit 3"""


def start(shop, script=AGENT, **keys):
    return shop.runtime.start(shop.prepare(script, plan_egress="api", **keys))


def test_the_screen_follows_a_run_to_its_end(shop, tmux):
    run = start(shop)
    tmux.start(shop.runtime, "watch")
    tmux.expect("Changed in workspace: 2 files")
    screen = tmux.expect("runwax allow")
    assert tmux.show("alternate_on") == "1" and "before" not in screen
    for row in (r"reached  api.test:80: 1 connection, 4B sent, 10B received", r"\+1 -0 +file",
                r"\+1 -0 \(added\) +added", r"wall +[\d.]+m?s of 10m +\[\.{20}\]"):
        assert re.search(row, screen), screen

    tmux.resize(30, 14)
    wait_until(lambda: "not shown" in tmux.screen and "q leaves" in tmux.screen)
    [command] = re.findall("runwax allow .*", tmux.expect("other.test:443"))
    tmux.resize(1, 1)
    shop.call(*shlex.split(command)[1:])
    tmux.resize(100, 30)
    tmux.expect("reached  other.test:443")
    assert "runwax allow" not in tmux.expect("allowed since")

    run.expect("ready")
    run.kill("USR1")
    screen = tmux.expect("code 0, terminal intact")
    assert screen.startswith("before") and "Changed in workspace: 1 file" in screen
    assert "exited with 3, amended" in screen
    assert [tmux.show(mode) for mode in ("alternate_on", "cursor_flag", "wrap_flag")] == list("011")


@pytest.mark.parametrize(("way", "code"), [("q", 0), ("C-c", 130), (signal.SIGTERM, 143)])
def test_leaving_restores_the_terminal_and_spares_the_run(shop, tmux, way, code):
    run = start(shop, WAIT)
    tmux.start(shop.runtime, "watch", run.id)
    tmux.expect("q leaves")
    if isinstance(way, str):
        tmux.press(way)
    else:
        [watcher] = linux.children(int(tmux.show("pane_pid")))
        os.kill(watcher, way)
    assert tmux.expect(f"code {code}, terminal intact").startswith("before")
    assert [tmux.show(mode) for mode in ("alternate_on", "cursor_flag", "wrap_flag")] == list("011")
    assert run.status == "running"


def test_json_lines_tell_each_thing_once(shop):
    run = start(shop)
    watcher = shop.runtime.spawn("watch", run.id, "--json")
    events = []

    def read_until(**wanted):
        while not any(wanted.items() <= event.items() for event in events):
            events.append(json.loads(watcher.stdout.readline()))
        return next(event for event in events if wanted.items() <= event.items())

    read_until(event="file", path="added", status="added", alias="workspace")
    refused = read_until(event="refused", name="other.test", rule="other.test:443")
    shop.call(*shlex.split(refused["command"])[1:])
    shop.call("extend", run.id, "1m")
    read_until(event="reached", name="other.test")
    run.expect("ready")
    run.kill("USR1")
    end = read_until(event="end")
    assert process.finish(watcher).code == 0
    assert end == events[-1] and end["outcome"]["exit_code"] == 3 and len(end["amendments"]) == 2
    read_until(event="file", path="added", status="unchanged")
    kinds = [event["event"] for event in events]
    assert [kinds.count(kind) for kind in ("run", "refused", "allowed", "reached")] == [1, 1, 1, 2]
    walls = [event["limits"][0]["limit"] for event in events if event["event"] == "limits"]
    assert (walls[0], walls[-1]) == (600_000, 660_000)


def test_the_workloads_text_stays_text_and_its_secret_stays_masked(shop):
    shop.add_secret("key", b"sk-0123456789abcdef", env="KEY")
    run = start(shop, rf"""nslookup $KEY.test; nslookup "$(printf 'a\033[2J;id').test"
                           touch "$(printf 'b\033[2J')"; {WAIT}; touch $KEY""", plan_secrets="key")
    watcher = shop.runtime.spawn("watch", run.id)
    seen = ""
    while not all(text in seen for text in (r"b\x1b[2J", "[secret key]", r"a\027[2j")):
        seen += (line := watcher.stdout.readline())
        assert line, seen
    run.kill("USR1")
    seen += watcher.stdout.read()
    assert process.finish(watcher).code == 0
    assert "\033" not in seen and "0123456789" not in seen and "runwax allow" not in seen
    assert "hold the value of secret key" in seen
    assert seen.splitlines()[-1].split(None, 1) == ["end", "exited with 0"]


def test_it_tells_of_a_run_that_is_lost_refused_or_over(shop):
    run = start(shop, WAIT)
    watcher = shop.runtime.spawn("watch", run.id)
    assert watcher.stdout.readline().startswith("run ")
    [supervisor] = [pid for pid, name in shop.runtime.processes().items() if name == "runwax-watch"]
    os.kill(supervisor, signal.SIGKILL)
    assert "lost: nobody saw its end" in watcher.stdout.read().splitlines()[-1]
    assert process.finish(watcher).code == 0
    shop.refusal(plan_egress="unknown")
    assert "refused [egress-denied]" in shop.call("watch").lines[-1]
    shop.sh("echo > file")
    assert [line.split()[0] for line in shop.call("watch").lines] == [
        "run", "file", "limits", "end"]


def test_it_names_what_a_save_leaves_out(shop):
    run = start(shop, f"echo > small; truncate -s 12M big; {WAIT}")
    watcher = shop.runtime.spawn("watch", run.id)
    assert any("1 omitted: big" in line for line in watcher.stdout)
    [supervisor] = [pid for pid, name in shop.runtime.processes().items() if name == "runwax-watch"]
    os.kill(supervisor, signal.SIGKILL)
    assert "is not known" in watcher.stdout.read()
    assert process.finish(watcher).code == 0


def test_a_run_sleeps_again_once_nobody_watches(shop):
    shop.bundle.process["terminal"] = True
    run = start(shop, "nc other.test 80; exec sleep 3600")
    run.terminal.expect("refused other.test")
    tasks = [Path(f"/proc/{pid}/task") for pid, name in shop.runtime.processes().items()
             if name in ("runwax-watch", "runwax-egress")]
    assert len(tasks) >= 2

    def sleeps_on():
        def switches():
            return [linux.status(int(thread.name))["voluntary_ctxt_switches"]
                    for task in tasks for thread in task.iterdir()]

        before = switches()
        time.sleep(3)
        return switches() == before

    watcher = shop.runtime.spawn("watch", run.id)
    watcher.stdout.readline()
    assert not sleeps_on()
    watcher.stdout.close()
    assert watcher.wait(process.TIMEOUT) in (0, 1, -signal.SIGPIPE)
    watcher.stderr.close()
    wait_until(sleeps_on)
