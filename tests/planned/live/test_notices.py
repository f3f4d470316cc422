"""What a person at a run's terminal is told, and that it garbles nothing."""

import re
import shlex
import threading

import pytest

from harness import wait_until
from harness.network import PUBLIC
from planned.policy_site import seconds

REFUSE = "nc other.test 443 2>/dev/null"


@pytest.fixture
def show(shop, tmux):
    """Starts a run in the foreground of the pane."""
    def start(script, **keys):
        shop.bundle.process["terminal"] = True
        words = shop.runtime.bundle_words(shop.prepare(script, plan_egress="api", **keys))
        tmux.start(shop.runtime, "run", *words, columns=120)
    return start


def start_on_terminal(shop, script, **keys):
    shop.bundle.process["terminal"] = True
    return shop.runtime.start(shop.prepare(script, plan_egress="api", **keys)).terminal


def test_a_refused_name_is_told_once_with_the_command_that_allows_it(shop, show, tmux):
    show(f"printf working; until echo you | {REFUSE}; do sleep .05; done")
    [command] = re.findall("runwax allow .*", tmux.expect("to allow it"))
    shop.call(*shlex.split(command)[1:])
    assert tmux.expect("terminal intact").splitlines() == [
        "before", "working", f"runwax: refused other.test; to allow it: {command}", "hello you",
        "code 0, terminal intact"]
    assert shop.last("exit")["usage"]["output"] == len("workinghello you\n")


@pytest.mark.parametrize(("take", "give_back"), [
    (r"printf '\033[?1049h\033[H'", r"printf '\033[?1049l'"),
    ("stty -icanon", "stty icanon"),
    (r"printf '\033[?25l'", r"printf '\033[?25h'")], ids=["alternate", "raw", "no-cursor"])
def test_a_program_that_owns_the_screen_keeps_every_cell(show, tmux, take, give_back):
    show(rf"""stty -echo; printf '\033]2;own\007'; {take}; printf 'frame\n> '; read _
              {REFUSE}; read _; echo; {give_back}; echo over; read _""")
    drawn = tmux.expect("frame\n>")
    cursor = [tmux.show("cursor_x"), tmux.show("cursor_y")]
    tmux.press("Enter")
    wait_until(lambda: "refused other.test; to allow it: runwax allow" in tmux.show("pane_title"))
    wait_until(lambda: tmux.show("window_bell_flag") == "1")
    assert (tmux.screen, [tmux.show("cursor_x"), tmux.show("cursor_y")]) == (drawn, cursor)
    tmux.press("Enter")
    tmux.expect("runwax: refused other.test; to allow it")
    assert tmux.show("pane_title") == "own"


def test_ctrl_c_cuts_the_last_bytes(shop, show, tmux, hosts):
    may_close = threading.Event()
    hosts.serve(PUBLIC, 81, lambda peer: may_close.wait())
    shop.policy["egress"]["api"] = ["api.test:81"]
    show("nc api.test 81 -e head -c 1500000 /dev/zero")
    tmux.expect("still sending")
    tmux.press("C-c")
    # A stall alone would cut them after 30 seconds.
    wait_until(lambda: "code 0, terminal intact" in tmux.screen, timeout=20)
    may_close.set()
    assert shop.last("exit")["egress"]["reached"][0]["cut"] == 1


def test_a_warning_of_idleness_lapses_with_the_next_output(show, tmux):
    show(r"stty -echo; printf '\033[?1049h'; read _; printf '\033[?1049l'; echo over; sleep 1",
         limit_idle=seconds(10))
    wait_until(lambda: "idle limit" in tmux.show("pane_title"))
    tmux.press("Enter")
    assert "idle limit" not in tmux.expect("code 0, terminal intact")


def test_a_limit_that_ends_a_full_screen_program_is_seen_with_what_was_held_back(show, tmux):
    show(rf"printf '\033[?1049h\033[?25lframe'; {REFUSE}; exec sleep 3600", limit_wall=seconds(4))
    wait_until(lambda: "runwax extend" in tmux.show("pane_title"))
    screen = tmux.expect("code 137, terminal intact")
    assert "frame" not in screen and "extend" not in screen
    assert 'refused other.test: the rule "other.test:443" would allow it' in screen
    assert "ended by its wall limit" in screen
    assert [tmux.show("alternate_on"), tmux.show("cursor_flag")] == ["0", "1"]


@pytest.mark.parametrize(("begun", "rest", "whole"), [
    (r"\033[3", "1m", "\033[31m"), (r"\342\202", r"\254", "€"),
    (r"\033]8;;http://a", r"\033\\", "\033]8;;http://a\033\\"),
    (r"\033Pq\007", r"#0\033\\", "\033Pq\a#0\033\\")], ids=["csi", "utf-8", "osc", "dcs"])
def test_nothing_lands_inside_a_sequence_or_a_character(shop, begun, rest, whole):
    terminal = start_on_terminal(
        shop, f"printf '{begun}'; {REFUSE}; sleep 1; printf '{rest}'; exec sleep 3600")
    terminal.expect("to allow it")
    assert terminal.text.startswith(whole)


def test_a_warning_gives_time_to_extend_and_comes_again(shop):
    terminal = start_on_terminal(shop, "exec sleep 3600", limit_wall=seconds(10))
    terminal.expect("for more time")
    terminal.expect("s\n")
    [command] = re.findall("runwax (extend .*) ", terminal.text)
    shop.call(*command.split(), seconds(3))
    lines = [line for line in terminal.read_to_end().splitlines() if line]
    assert [bool(re.match(r"runwax: the wall limit of \w+ ends the run in", line))
            for line in lines] == [True, True, False]
    assert shop.events() == ["start", "amend", "exit"]


@pytest.mark.parametrize(("keys", "script", "warning", "cause"), [
    ({"limit_idle": seconds(2)}, "", "the idle limit of .* ends the run in", "idle"),
    ({"access": f"retain;ttl={seconds(3)}"}, "", "ttl of .* cannot be extended", "ttl"),
    ({"limit_cpu": "2s"}, "while :; do :; done", "of its cpu limit of 2s, at which it ends", "cpu"),
    ({"limit_output": "1000"}, "printf '%850s\n' x; sleep 1; yes", "of its output limit", "output"),
    ({"limit_disk": "10MiB"}, "head -c 9000000 /dev/zero >/tmp/x; sleep 1; exit",
     "of its disk limit of 10MiB, at which its writes fail", "exited")])
def test_each_limit_that_can_be_foreseen_is_announced(shop, keys, script, warning, cause):
    text = start_on_terminal(shop, f"{script}\nexec sleep 3600", **keys).read_to_end()
    assert len(re.findall(warning, text)) == 1, text
    wait_until(lambda: shop.events()[-1] == "exit")
    assert shop.last("exit")["outcome"]["cause"] == cause


def test_names_are_bounded_masked_and_text(shop):
    shop.add_secret("key", b"sk-0123456789abcdef", env="KEY")
    text = start_on_terminal(shop, r"""
        for name in $KEY "$(printf 'a\033[2J;id')" $(seq 100 | sed s/^/z/); do
            nslookup "$name.test" >/dev/null 2>&1
        done""", plan_secrets="key").read_to_end()  # names that wait together are told in order
    lines = [line for line in text.splitlines() if line]
    assert len(lines) == 21 and "refused more names" in lines[-1]
    assert "refused [secret key]: the name held part of a secret" in text
    assert "\033" not in text and "0123456789" not in text
    assert [line for line in lines if "[2j" in line][0].endswith("no host's name")


def test_a_log_gets_no_notices(shop):
    result = shop.sh(f"{REFUSE}; exec sleep 3600", plan_egress="api", limit_wall=seconds(2),
                     check=False)
    assert result.stdout == "" and result.stderr.count("\n") == 1
    assert shop.last("exit")["egress"]["refused"]
