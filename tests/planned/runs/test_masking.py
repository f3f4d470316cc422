"""A secret's value is masked in all of a run's output. tests/unit has the masker's own cases."""

import re

import pytest

from harness import IMAGE, execute
from planned.policy_site import plan

VALUE = "sk-Live_0123456789abcdefghijklmnopqrstuv"
KEY = plan(plan_secrets="key")
TERMINAL = pytest.mark.parametrize("flags", [[], ["-t"]], ids=["pipes", "terminal"])


@pytest.fixture
def keyed(site, job):
    site.add_secret("key", VALUE.encode(), env="KEY")
    return job.annotate(KEY)


@TERMINAL
def test_the_key_is_not_in_the_engines_log(engine, flags):
    engine.site.add_secret("key", VALUE.encode(), env="KEY")
    engine.site.template.update(env=["PATH", "KEY"], allow=["exec"])
    script = 'env | grep ^KEY; echo "error: $KEY" >&2; exec sleep 3600'
    for annotations, shown in ((KEY, "[secret key]"), (plan(), VALUE)):
        container = engine.start(*flags, "-e", f"KEY={VALUE}", IMAGE, "sh", "-c", script,
                                 annotations=annotations)
        entered = engine.podman.call("exec", *flags, container, "sh", "-c", 'echo "$KEY $KEY" >&2')
        assert (entered.stdout + entered.stderr).splitlines() == [f"{shown} {shown}"]
        engine.podman.call("stop", container)
        log = engine.podman.call("logs", container)
        assert (log.stdout + log.stderr).splitlines() == [f"KEY={shown}", f"error: {shown}"]


@TERMINAL
def test_a_file_of_several_lines_is_masked_whole_and_by_line(engine, flags):
    pem = execute("openssl", "genpkey", "-algorithm", "ed25519").stdout
    engine.site.add_secret("key", pem.encode())
    result = engine.sh("cat /run/secrets/key; sed 's/^/> /' /run/secrets/key", *flags,
                       annotations=KEY)
    first, _, last = pem.splitlines()
    assert result.lines == ["[secret key]", f"> {first}", "> [secret key]", f"> {last}"]


def test_a_value_that_is_typed_slowly_shows_four_bytes_and_other_keys_are_echoed(site, keyed):
    keyed.process["terminal"] = True
    terminal = site.create(keyed.sh("printf 'Your task'; read line; echo done")).start().terminal
    terminal.expect("Your task")
    for count, key in enumerate(VALUE[:4], 1):
        terminal.type(key)
        terminal.expect("Your task" + VALUE[:count])
    for key in VALUE[4:]:
        terminal.type(key)
        execute("sleep", 0.03)
    terminal.type(" sk-Live_other\n")
    terminal.read_to_end()
    assert terminal.text == "Your tasksk-L[secret key] sk-Live_other\ndone\n"


@pytest.mark.parametrize("script, shown", [
    ("printf 'a task'", "a task"),
    ('printf %s "$KEY"', "[secret key]"),
    ('printf %s "${KEY:0:39}"', "[secret key]"),
    ('printf %s "${KEY:0:39}"; exec >&- 2>&-; sleep 0.2', "[secret key]"),
])
def test_the_last_bytes_are_neither_lost_nor_leaked(site, keyed, script, shown):
    assert site.run(keyed.sh(script)).stdout == shown


@pytest.mark.parametrize("limit, shown", [(6, "KEY=sk"), (43, "KEY=[secret key]")])
def test_a_value_that_the_output_limit_cuts_is_masked(site, keyed, limit, shown):
    keyed.annotate(KEY | plan(limit_output=str(limit))).sh('echo "KEY=$KEY"; sleep 60')
    result = site.run(keyed, check=False)
    assert (result.code, result.stdout) == (137, shown)
    assert site.last("exit")["usage"]["output"] == limit


def test_much_output_arrives_whole_with_every_value_masked(site, keyed):
    keyed.sh('seq 100000 | sed "s/$/ sk-Live_0 $KEY/" > /tmp/lines; cat /tmp/lines')
    # On a busy machine the writer may pause within a value's first bytes.
    output = re.sub(r" (s|sk|sk-|sk-L)\[", " [", site.run(keyed).stdout)
    assert output.splitlines() == [f"{n} sk-Live_0 [secret key]" for n in range(1, 100001)]
