"""`process` in the exit receipt tells runs apart that have the same image and command."""

import pytest

from harness import IMAGE
from planned.policy_site import plan
from planned.workspace import sha256


def test_each_setting_that_steers_the_program_changes_it(engine):
    engine.site.template["env"] = ["*"]

    def digest(*flags, **options):
        engine.run(*flags, IMAGE, "cat", **options)
        return engine.site.last("exit")["process"]

    usual = digest()
    assert digest("--hostname=other", "-i", input="") == usual
    others = [digest("-e", "PATH=/tmp:/bin"), digest("-e", "LD_PRELOAD=/tmp/x.so"),
              digest("--user=1"), digest("--group-add=7"), digest("-w", "/tmp"),
              digest("-e", "HOME=/tmp"), digest("-e", "HOSTNAME=$(other)"),
              digest("--tmpfs=/etc/x"), digest("--tmpfs=/etc/x:notmpcopyup"),
              digest("--tmpfs=/etc/x:noexec"), digest("--tmpfs=/etc/x:mode=0"),
              digest("-i", input="one"), digest("-i", input="two")]
    assert len({usual, *others}) == 1 + len(others)


@pytest.mark.parametrize("strategy, carried", [
    ("inherit", "sha256:" + sha256(b"typed")), ("close", "sha256:" + sha256(b"")), ("yes", "yes"),
    (["a", "b"], "sha256:" + sha256(b"a\nb\n"))])
def test_it_follows_the_documented_rule_and_not_a_secrets_value(site, job, strategy, carried):
    site.template.update(stdin=strategy, env=["PATH", "HOSTNAME", "MODE=a b"])
    site.add_secret("key", b"key-0123456789abcdef", env="KEY")
    job.config["mounts"].append(
        {"destination": "/cache", "type": "tmpfs", "options": ["noexec", "mode=700"]})
    job.config["hostname"] = "drawn"
    job.process["env"] += ["HOSTNAME=drawn", "DROPPED=1"]
    job.process["user"]["additionalGids"] = [10, 9]
    site.run(job.annotate(plan(plan_secrets="key")).args("head", "-c5"), input="typed")
    variables = ["CI=true", "HOME=/root", "HOSTNAME", "MODE=a b", "NO_COLOR=1", "PATH=/bin",
                 "TERM=dumb"]
    texts = ["user 0:0", "group 9", "group 10", "directory /", "mount empty noexec ::448 /cache",
             *(f"variable {one}" for one in variables), f"stdin {carried}"]
    assert site.last("exit")["process"] == \
        "sha256:" + sha256("".join(text + "\0" for text in texts).encode())
