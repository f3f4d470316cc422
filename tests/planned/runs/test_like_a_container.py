"""Tools find in a run what they find in any container, or the run is refused with the reason."""

import contextlib
import os
import re
import stat
import struct
from pathlib import Path

import pytest

from harness import IMAGE, execute
from planned.policy_site import plan
from planned.workspace import write_files

ZONE = Path("/usr/share/zoneinfo/Europe/Paris")


def make_zone(name: bytes) -> bytes:
    """The file of a zone that is an hour ahead, and has a name of three letters."""
    return b"TZif" + struct.pack(">16x6IiBB", 0, 0, 0, 0, 1, 4, 3600, 0, 0) + name + b"\0"


def test_the_usual_places_are_private_and_keep_what_the_image_has(site, job):
    write_files(job.rootfs, {"run/server/pid": "small\n", "run/runwax/note": "note\n",
                             "var/tmp/large": "x" * 2_000_000, "var/lock/held": "held\n"})
    os.chown(job.rootfs / "run/server", 1000, 1000)
    (job.rootfs / "var/run").symlink_to("/run")
    (job.rootfs / "etc/resolv.conf").symlink_to("../run/resolve/stub.conf")
    job.bind("/dev/null", "/etc/resolv.conf")
    job.mount("tmpfs", "/run/user/0", "size=1%")
    site.add_path("task", source=site.project, target="/run/runwax/task")
    site.add_secret("token", b"a-value-of-some-length")
    job.annotate(plan(grant_task="sealed", plan_secrets="token", limit_disk="1MiB")).sh("""
        cat /var/run/server/pid /run/runwax/note /run/runwax/task/file /var/lock/held
        cat /etc/resolv.conf; wc -c </var/tmp/large; stat -c %u /run/server
        for place in /run /run/lock /run/user/0 /var/tmp /var/lock /var /run/secrets /run/runwax \\
                /run/runwax/task; do
            mkdir $place/new && echo made $place
        done
        for place in /run/resolve/stub.conf /run/runwax /run/secrets /run/server; do
            mv $place $place.old && echo moved $place
        done
        for place in /run /var/tmp; do
            head -c 300000 /dev/zero >$place/fits && echo fits
            head -c 2000000 /dev/zero >$place/full || echo full; rm $place/full
        done""")
    assert site.run(job).lines == [
        "small", "note", "content", "held", "nameserver 127.0.0.1", "2000000", "1000", "made /run",
        "made /run/lock", "made /run/user/0", "made /var/tmp", "made /var/lock",
        "moved /run/server", "fits", "full", "fits", "full"]
    assert site.last("start")["private"] == [
        "/dev/shm", "/root", "/run", "/run/user/0", "/tmp", "/var/lock", "/var/tmp"]
    assert sorted(os.listdir(job.rootfs / "run")) == ["runwax", "server"]
    assert os.listdir(job.rootfs / "var/tmp") == ["large"]


def test_small_files_in_a_usual_place_take_little_of_the_disk_whatever_a_page_has(site, job):
    write_files(job.rootfs, {f"run/{number}": "x" for number in range(60)})
    job.annotate(plan(limit_disk="4MiB")).sh("ls /run/59; stat -fc '%a %S' /tmp")
    found, blocks, size = site.run(job).stdout.split()
    assert found == "/run/59" and int(blocks) * int(size) > 3.5 * (1 << 20)


def test_a_usual_place_gives_way_to_a_link_or_a_mount(any_site, job):
    (job.rootfs / "run").mkdir()
    (job.rootfs / "var").mkdir()
    (job.rootfs / "var/run").symlink_to("../run")
    (job.rootfs / "var/tmp").symlink_to("/tmp")
    job.mount("tmpfs", "/var/run", "size=1%")
    any_site.template["limits"] = {"disk": "none"}
    job.sh("touch /var/tmp/a /run/b; ls /tmp; stat -fc %b /run")
    assert any_site.run(job).lines == ["a", str(os.sysconf("SC_PHYS_PAGES") // 100)]


def test_a_shell_finds_what_a_plain_container_has(engine):
    script = """id; umask; ulimit -n; hostname -f; hostname -i
                grep -w db /etc/hosts | tr '\\t' ' '; echo $HOME; ls /dev/fd/ /dev/shm
                for file in stat statm status comm cgroup task/1/stat; do
                    grep -q . /proc/1/$file && echo $file
                done
                ps -o pid | grep -w 1; mkdir /run/x && echo made"""
    flags = ["--hostname=box", "--add-host=localhost:127.0.0.1", "--add-host=db:127.0.0.7"]
    planned = engine.sh(script, *flags)
    assert planned.stdout == engine.sh(script, *flags, annotations={}).stdout
    assert {"127.0.0.7 db", "box", "task/1/stat", "made"} <= set(planned.lines)
    assert engine.site.last("start")["image"]["claimed"] == IMAGE


@pytest.mark.skipif(not ZONE.exists(), reason="the host has no tzdata")
def test_the_engines_flag_for_the_zone_works(root_engine):
    assert root_engine.sh("date +%Z -d 2030-01-01", "--tz=Europe/Paris").lines == ["CET"]


def test_a_zone_covers_the_images_link_and_passes_the_fence(site, job):
    write_files(job.rootfs, {"usr/share/zoneinfo/UTC": "the image's\n"})
    (job.rootfs / "etc/localtime").symlink_to("/usr/share/zoneinfo/UTC")
    zone, fenced = site.project / "zone", site.config / "zone"
    for file in (zone, fenced):
        file.write_bytes(make_zone(b"ONE").ljust(16 << 10, b"\0"))
    job.bind(zone, "/etc/localtime")
    job.sh("grep -c ONE /etc/localtime; cat /usr/share/zoneinfo/UTC")
    assert site.run(job).lines == ["1", "the image's"]
    os.truncate(zone, (16 << 10) + 1)
    assert "is not the file of a time zone" in site.run(job, check=False).stderr
    zone.unlink()
    zone.symlink_to(fenced)
    assert "inside runwax's config directory" in site.run(job, check=False).stderr


def test_an_image_that_can_have_no_further_layer_starts(site, job, scratch):
    write_files(job.rootfs, {"run/large": "x" * 2_000_000})
    (job.rootfs / "var/tmp").mkdir(parents=True)
    os.mknod(job.rootfs / "var/tmp/socket", stat.S_IFSOCK)
    job.sh("wc -c </run/large; ls /var/tmp; touch /var/tmp/x; touch /run/lock/x && echo made; true")
    assert site.run(job).lines == ["2000000", "socket", "made"]
    assert "/run" in site.last("start")["private"]
    layers = scratch / "layers"
    layers.mkdir()
    with contextlib.ExitStack() as mounts:
        execute("mount", "-t", "tmpfs", "tmpfs", layers)
        mounts.callback(execute, "umount", "--lazy", layers)
        for level in "12":  # the kernel stacks no more, and the tests may be on one already
            for name in ("upper", "work"):
                (layers / (name + level)).mkdir()
            options = f"lowerdir={job.rootfs},upperdir={layers}/upper{level}," \
                      f"workdir={layers}/work{level}"
            if execute("mount", "-t", "overlay", "-o", options, "overlay", job.rootfs,
                       check=False).code == 0:
                mounts.callback(execute, "umount", "--lazy", job.rootfs)
        result = site.run(job)
    assert result.lines == ["2000000", "socket"] and "/run is read-only" in result.stderr
    assert site.last("start")["private"] == ["/dev/shm", "/root", "/tmp", "/var/tmp"]


def test_a_name_from_the_engines_copy_counts_as_the_process(site, job):
    copy = job.rootfs.parent / "passwd"
    job.as_user(4321).sh("id -un").bind(copy, "/etc/passwd")
    names = []
    for name in ("me", "you", "no name", "x" * 65):
        copy.write_text(f"{name}:x:4321:4321::/:/bin/sh\n")
        names += site.run(job).lines
    assert names == ["me", "you", "runwax", "runwax"]
    digests = [end["process"] for end in site.receipts()[1::2]]
    assert len(set(digests)) == 3 and digests[2] == digests[3]


def test_added_hosts_and_the_zone_count_as_the_process_and_the_hosts_names_stay_out(root_engine):
    root_engine.site.template["images"] = "measure"
    name = {"org.opencontainers.image.ref.name": "as/typed"}
    zone = root_engine.site.project / "zone"
    zone.write_bytes(make_zone(b"ONE"))
    variants = [[], ["--add-host=db:127.0.0.7"], [f"-v={zone}:/etc/localtime:ro"]]
    seen = [root_engine.sh("cat /etc/hosts; mkdir /var/tmp/x", "--hostname=box", *flags,
                           annotations=plan() | name).lines for flags in variants]
    own = ["127.0.0.1 localhost", "::1 localhost ip6-localhost ip6-loopback", "127.0.0.1 box"]
    assert seen[:2] == [own, own + ["127.0.0.7 db"]]
    receipts = root_engine.site.receipts()
    assert len({end["process"] for end in receipts[1::2]}) == len(variants)
    assert len({start["image"]["digest"] for start in receipts[::2]}) == 1
    assert receipts[0]["image"]["claimed"] == IMAGE


def test_the_users_home_is_the_variables_and_never_in_a_grant(engine):
    engine.site.policy["paths"]["workspace"]["access"] = ["retain"]
    uid = engine.podman.user.uid if engine.podman.user else 1234
    user = ["--userns=keep-id"] if engine.podman.user else [
        "--user=1234:1234", "--read-only", "--passwd-entry=me:x:1234:1234::/workspace:/bin/sh"]
    script = "id -un; id -gn >/dev/null && eval echo ~$(id -un) $HOME $(id -u)"
    flags = [*user, *engine.workspace, "--workdir=/workspace"]
    name, homes = engine.sh(script, *flags, annotations=plan(grant_workspace="retain")).lines
    assert homes == f"/home/runwax /home/runwax {uid}"
    assert engine.sh(script, *flags, annotations={}).lines == [name, f"/workspace /workspace {uid}"]


@pytest.mark.parametrize("rootfs", ["read-only", "scratch"])
def test_a_user_that_nobody_has_named_gets_a_name(site, job, rootfs):
    site.template["images"] = "measure"
    if rootfs == "scratch":
        site.template["rootfs"] = rootfs
    before = (job.rootfs / "etc/passwd").read_text()
    site.run(job)
    output = site.run(job.as_user(4321).sh("id -un; id -gn; cat /etc/passwd")).stdout
    assert output == f"runwax\nrunwax\n{before}runwax:x:4321:4321::/home/runwax:/bin/sh\n"
    assert (job.rootfs / "etc/passwd").read_text() == before
    assert len({start["image"]["digest"] for start in site.receipts()[::2]}) == 1


def test_what_cannot_be_honoured_is_refused_with_its_remedy(root_engine, internet):
    engine = root_engine
    engine.site.policy["egress"] = {"api": ["api.test:443"]}
    engine.site.template["egress"] = ["api"]
    other = engine.start(IMAGE, "sleep", "3600", annotations={})
    file = engine.site.project / "file"
    for flags, remedy in [
            ("--network=host", "the host's network, and a run has only its own; give --network="),
            (f"--network=container:{other}", "another container's network"),
            ("--add-host=localhost:127.0.0.7", "gives localhost another address"),
            ("--add-host=API.test:127.0.0.7", "the host's /etc/hosts"),
            (f"-v={file}:/etc/hosts", "--add-host"), (f"-v={file}:/etc/localtime", "variable TZ")]:
        result = engine.sh("echo ran", *flags.split(), annotations=plan(plan_egress="api"),
                           check=False)
        assert result.stdout == "" and remedy in result.stderr, result
        assert len(re.findall(r"(?<!runwax: )runwax: refused \[", result.stderr)) == 1, result
    assert engine.site.events() == ["refusal"] * 6
    assert "DNS" not in engine.sh("true", "--network=bridge",
                                  "--add-host=API.test:127.0.0.7").stderr
    told = engine.sh("grep -c api.test /etc/hosts; hostname", "--network=bridge",
                     "--dns=192.0.2.53", "--hostname=api.test", annotations=plan(plan_egress="api"))
    assert told.lines == ["0", "api.test"]
    assert '"192.0.2.53" in podman\'s settings for DNS has no effect' in told.stderr


def test_a_container_of_a_podman_pod_runs_and_has_the_pods_hosts(root_engine, internet):
    root_engine.podman.call("pod", "create", "--name=pod", "--network=bridge", "--add-host=db:::7",
                            f"--infra-image={IMAGE}", "--infra-command=/bin/sleep 3600")
    try:
        assert root_engine.sh("tail -n1 /etc/hosts", "--pod=pod").lines == ["::7 db"]
    finally:
        root_engine.podman.call("pod", "rm", "--force", "--time=0", "pod")


def test_check_foresees_whether_this_host_can_enforce_the_limits(any_site, job):
    any_site.template["limits"] = {"pids": 100}
    is_refused = "[control-missing]" in any_site.run(job, check=False).stderr
    assert is_refused == bool(any_site.runtime.user)
    assert any_site.codes(plan()) == ["control-missing"] * is_refused
    assert any("limit.pids" in one for one in any_site.check()["warnings"]) == is_refused
    any_site.template["optional_controls"] = ["limit.pids"]
    assert any_site.codes(plan()) == []
