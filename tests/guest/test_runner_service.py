"""The recipe of docs/ci.md for a runner that is a system service, and so has no login."""

import json
import re
import socket

import pytest

from guest.machine import NODE
from harness import execute, make_rootfs, wait_until
from harness.podman import pack
from planned.examples import TOP
from planned.shipped import shared_dir

USER = "ci"


def service(script, *properties, **options):
    """Runs the script as systemd runs a service, outside the session's namespaces."""
    return execute("systemd-run", "--quiet", "--wait", "--pipe", "--collect", *properties,
                   "bash", "-ec", script, **options)


@pytest.fixture
def runner(systemd, runtime_path):
    if socket.gethostname() != NODE:
        pytest.skip("it adds a user to its machine: use tests/guest/run")
    service(f"useradd --create-home {USER}")

    def job(script, **options):
        return service(f"cd; PATH={runtime_path.parent}:$PATH\n{script}", f"--uid={USER}",
                       "--property=NotifyAccess=all", **options)

    yield job
    service(f"loginctl disable-linger {USER}; systemctl stop user@$(id -u {USER}).service; "
            f"userdel --force --remove {USER}", check=False)


def examine(runner):
    return json.loads(runner("runwax doctor --json").stdout)["checks"]


def test_doctor_names_the_recipes_command_and_then_a_job_has_its_limits(
        runner, runtime_path, scratch):
    shared = shared_dir(runtime_path)
    [command] = re.findall(r"sudo (loginctl [^`\n]*)", (TOP / "docs/ci.md").read_text())
    runner(f"""runwax setup; cp {shared}/policies/ci-runner.json .config/runwax/policy.json
               (umask 077; echo key-0123456789abcdef >.config/runwax/model-key)
               git init --quiet builds/project""")
    checks = examine(runner)
    for name in ("limit.cpu", "limit.memory", "limit.pids", "linger"):
        assert not checks[name]["available"] and f"sudo {command}" in checks[name]["detail"]
    # podman remembers where it kept its state at its first call.
    runner(f"podman import {pack(make_rootfs(scratch / 'image'))} localhost/agent")
    pins = f"export RUNWAX_IMAGE=localhost/agent; {shared}/ci/runwax-ci pins"
    assert "runwax doctor" in runner(pins, check=False).stderr

    service(command)
    wait_until(lambda: service(f"systemctl is-active user@$(id -u {USER})", check=False).code == 0)
    checks = examine(runner)
    assert all(checks[name]["available"] for name in checks if re.match("limit|linger", name))
    result = runner(f"""export RUNWAX_IMAGE=localhost/agent RUNWAX_LABEL=job $({pins})
                        {shared}/ci/runwax-ci run builds/project result touch new >&2
                        runwax receipt export job | jq '.payload | @base64d | fromjson' |
                            jq '.predicate.controls // empty'""")
    controls = json.loads(result.stdout)
    assert all(controls[f"limit.{name}"]["achieved"] for name in ("cpu", "memory", "pids"))
