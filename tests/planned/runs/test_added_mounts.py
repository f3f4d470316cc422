"""What podman adds to a container because of the host, and flags that the config does not show."""

import shlex

import pytest

from harness import IMAGE, make_rootfs, wait_until
from harness.podman import PODMAN_5
from planned.policy_site import plan
from planned.workspace import write_files

BOTH = pytest.mark.parametrize("engine", ["podman", "rootless_podman5"], indirect=True)
ROOTFUL = pytest.mark.parametrize("engine", ["podman", "podman5"], indirect=True)
NOTIFY = 'echo "at $NOTIFY_SOCKET"; probe send /run/notify/notify.sock WATCHDOG=1; echo tried'

# podman 4.3 goes by the first file, and podman 5 by the second, which not every kernel has.
FIPS_HOST = """
    mount -t tmpfs tmpfs "$0"; cd "$0"; mkdir etc work sys
    touch etc/system-fips; mount -t overlay -o lowerdir=/etc,upperdir=etc,workdir=work overlay /etc
    for name in $(ls /proc/sys | grep -vx crypto); do
        mount --mkdir --rbind "/proc/sys/$name" "sys/$name"
    done
    mkdir sys/crypto; echo 1 >sys/crypto/fips_enabled; mount --rbind sys /proc/sys
    exec "$@" """


@BOTH
def test_a_service_is_ready_once_its_run_has_started_and_hears_nothing_of_the_workload(
        engine, manager):
    engine.site.template["env"] = ["PATH", "NOTIFY_SOCKET"]
    run = engine.spawn("--name=service", IMAGE, "sh", "-c", f"{NOTIFY}; exec sleep 3600",
                       env=manager.env)
    assert run.stdout.readline() == "at \n"
    assert "tried\n" in iter(run.stdout.readline, "")
    wait_until(lambda: "READY=1" in manager.lines)
    conmon = engine.podman.inspect("service")["State"]["ConmonPid"]
    engine.podman.call("rm", "--force", "--time=0", "service")
    run.communicate()
    assert set(manager.lines) - {"BARRIER=1"} == {"READY=1", f"MAINPID={conmon}"}
    assert engine.site.last("start")["withheld"] == ["notify-socket"]


@pytest.mark.parametrize("engine", ["podman5"], indirect=True)
def test_the_other_modes_of_sdnotify_work_and_a_plain_workload_is_heard(engine, manager):
    assert engine.sh(NOTIFY, "--sdnotify=ignore", env=manager.env).lines[0] == "at "
    assert manager.lines == []
    assert engine.sh(NOTIFY, "--sdnotify=conmon", env=manager.env).lines[0] == "at "
    wait_until(lambda: "READY=1" in manager.lines)
    assert "WATCHDOG=1" not in manager.lines
    engine.start("--sdnotify=container", IMAGE, "sh", "-c", f"{NOTIFY}; exec sleep 3600",
                 annotations={}, env=manager.env)
    wait_until(lambda: "WATCHDOG=1" in manager.lines)


@pytest.mark.long
@pytest.mark.parametrize("engine", ["podman5"], indirect=True)
def test_a_service_is_ready_once_its_run_is_healthy(engine, manager):
    engine.site.template["allow"] = ["exec"]
    run = engine.spawn("--name=service", "--sdnotify=healthy", "--health-cmd=true",
                       "--health-interval=disable", IMAGE, "sh", "-c", "echo; exec sleep 3600",
                       env=manager.env)
    wait_until(lambda: "start" in engine.site.events())
    assert "READY=1" not in manager.lines
    wait_until(lambda: engine.podman.call("healthcheck", "run", "service", check=False).code == 0)
    wait_until(lambda: "READY=1" in manager.lines)
    engine.podman.call("rm", "--force", "--time=0", "service")
    run.communicate()


def test_without_an_engine_the_runtime_says_that_the_run_is_ready(site, job, manager):
    container = site.create(job.sh(f"{NOTIFY}; exec sleep 3600"), env=manager.env)
    assert manager.lines == []
    container.start()
    wait_until(lambda: {"READY=1", f"MAINPID={container.pid}"} <= set(manager.lines))
    assert site.run(job.sh(NOTIFY), env=manager.env).lines[0] == "at "
    manager.close()
    assert manager.lines.count("READY=1") == 2 and "WATCHDOG=1" not in manager.lines
    assert "NOTIFY_SOCKET: " in site.run(job.args("true"), env=manager.env).stderr


def test_doctor_tells_the_service_that_calls_it_nothing(site, manager):
    site.runtime.call("doctor", env=manager.env)
    manager.close()
    assert manager.lines == []


@BOTH
def test_what_mounts_conf_names_is_withheld(engine, scratch):
    write_files(scratch, {"rhsm/key.pem": "entitled\n", "suse": "registered\n", "ca": "ours\n"})
    (scratch / "mounts.conf").write_text(
        f"{scratch}/rhsm:/run/secrets\n{scratch}/suse:/run/secrets/SUSEConnect\n"
        f"{scratch}/ca:/etc/ca.pem\n")
    look = ("cat /run/secrets/* /etc/ca.pem; true", f"--default-mounts-file={scratch}/mounts.conf")
    assert sorted(engine.sh(*look, annotations={}).lines) == ["entitled", "ours", "registered"]
    result = engine.sh(*look)
    assert result.stdout == "" and result.stderr.count("mounts.conf") == 1
    assert 'does not get "/etc/ca.pem"' in result.stderr
    assert engine.site.last("start")["withheld"] == ["subscriptions"]


@ROOTFUL
def test_on_a_fips_host_a_run_has_the_policy_that_a_plain_container_has(engine, scratch):
    rootfs = make_rootfs(scratch / "rhel")
    write_files(rootfs, {"etc/crypto-policies/config": "DEFAULT\n",
                         "etc/crypto-policies/back-ends/openssl.config": "any cipher\n",
                         "usr/share/crypto-policies/back-ends/FIPS/openssl.config": "approved\n"})
    (rootfs / "etc/system-fips").symlink_to("/run/secrets/system-fips")
    image = engine.podman.import_image(rootfs, "localhost/rhel")
    engine.site.add_secret("key", b"key-0123456789abcdef")
    engine.site.template["images"] = "measure"

    def look(annotations, host=()):
        script = "cd /etc/crypto-policies; cat config back-ends/*; ls -L ../system-fips; true"
        return engine.sh(script, image=image, annotations=annotations, wrapper=host).lines

    assert look(plan()) == ["DEFAULT", "any cipher"]
    (scratch / "fips").mkdir()
    fips = ["unshare", "--mount", "sh", "-ec", FIPS_HOST, scratch / "fips"]
    plain = look({}, fips)
    assert plain[1:] == ["approved", "../system-fips"]
    assert look(plan(), fips) == look(plan(plan_secrets="key"), fips) == plain
    usual, usual_end, start, end, *_ = engine.site.receipts()
    assert start["image"] == usual["image"] and start["withheld"] == []
    assert end["process"] != usual_end["process"]

    # The workload would not see all that the receipt says of this grant.
    write_files(scratch / "own", {"config": "OWN\n", "back-ends/openssl.config": "own ciphers\n"})
    engine.site.add_path("own", source=scratch / "own", target="/etc/crypto-policies")
    assert look(plan(grant_own="sealed")) == ["OWN", "own ciphers"]
    result = engine.sh("cat /etc/crypto-policies/*/*", image=image, wrapper=fips, check=False,
                       annotations=plan(grant_own="sealed"))
    assert result.stdout == "" and "FIPS mode" in result.stderr
    assert engine.site.last("refusal")["reason"]["code"] == "grant-overlap"


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_a_grant_over_podmans_own_files_is_blamed_on_no_flag(engine, scratch):
    write_files(scratch, {"own/file": ""})
    engine.site.add_path("own", source=scratch / "own", target="/run")
    result = engine.sh("echo ran", annotations=plan(grant_own="sealed"), check=False)
    assert result.stdout == "" and "refused [grant-overlap]" in result.stderr
    assert "another target" in result.stderr


@pytest.mark.parametrize("engine", ["podman5"], indirect=True)
def test_a_refusal_names_the_flag_that_made_the_mount(engine, scratch):
    engine.podman.call("secret", "create", "--replace", "token", "-", input="0123456789")
    for flags, remedy in [("--secret=token", "leave out --secret"),
                          ("--secret=token,target=/etc/token", "io.runwax.plan.secrets"),
                          ("--chrootdirs=/jail", "such as --chrootdirs"),
                          (f"--volume={scratch}:/mnt", "containers.conf")]:
        result = engine.sh("echo ran", *shlex.split(flags), check=False)
        assert remedy in result.stderr and result.stdout == "" and " -v" not in result.stderr


@pytest.mark.long
@ROOTFUL
def test_systemds_mounts_are_replaced_or_refused_by_their_flag(engine):
    result = engine.sh("echo ran", "--systemd=always", check=False)
    assert result.stdout == "ran\n" or "give --systemd=false" in result.stderr


# One has its containers in BoltDB, and the other in SQLite.
@BOTH
@pytest.mark.parametrize("flags", [[], pytest.param(["--uidmap=0:1:1000"], marks=pytest.mark.long)])
def test_a_port_that_podman_would_publish_is_refused(engine, internet, flags):
    if not (PODMAN_5 / "installed").exists():
        pytest.skip("slirp4netns comes with podman 5: run contrib/install-packages test")
    if not engine.podman.user:
        flags = [*flags, f"--network-cmd-path={PODMAN_5}/bin/slirp4netns"]
    flags = [*flags, "--network=slirp4netns", "--label", 'newPortMappings=[{"host_port":1}]']
    result = engine.sh("echo ran", *flags, "--publish=127.0.0.1:8080:80", check=False)
    assert result.stdout == "" and "io.runwax.plan.publish" in result.stderr
    assert engine.site.last("refusal")["reason"]["code"] == "setting-denied"
    assert engine.sh("echo ran", *flags, "--expose=80").stdout == "ran\n"
