"""Input that is endless, or small and costly, under the caps of docs/limits.md."""

import os
import re
import struct

import pytest

from harness.process import execute
from planned.stress.input_trial import CAPS, FIGURES, Trial, fake_repository, gate_run, sparse
from planned.workspace import commit_all

HOOK = "libexec/runwax/runwax-receipt-hook"


@pytest.fixture
def trial(runtime, bundle, scratch):
    return Trial(runtime, bundle, scratch, CAPS)


def test_an_endless_file_is_refused_cheaply(trial, runtime_path):
    *gate, key, _ = gate_run(trial, "echo new > file")
    (trial.tree / "config.json").symlink_to("/dev/zero")
    for name, words in [
            ("`config.json`", ["create", "--bundle", trial.tree, "id"]),
            ("`config.json`", ["check", "--bundle", trial.tree]),
            ("`config.json`", ["update", "--resources", "/dev/zero", "id"]),
            ("a receipt", ["receipt", "verify", "/dev/zero"]),
            ("a receipt", ["gate", "/dev/zero", "--key", key]),
            ("a key's file", [*gate, "/dev/zero"]),
            ("a key's file", ["--config", trial.scratch / "new", "setup", "--key", "/dev/zero",
                              "--data", trial.scratch / "new-data"]),
            ("a line of a patch", [*gate, key, "--patch", "/dev/zero"])]:
        result = trial.call(*words)
        assert result.code == 1 and f" {FIGURES[name]} bytes" in result.stderr, result
    with open("/dev/zero") as zero:
        hook = execute(*CAPS["wrapper"], runtime_path.parents[1] / HOOK, stdin=zero, check=False)
    assert hook.code == 1 and f" {FIGURES['`config.json`']} bytes" in hook.stderr


def test_the_process_file_of_exec_is_bounded(trial):
    container = trial.runtime.start(trial.bundle.idle())
    result = trial.call("exec", "--process", "/dev/zero", container.id)
    assert result.code != 0 and f" {FIGURES['`config.json`']} bytes" in result.stderr


def test_a_patch_costs_no_more_than_the_change_set_that_was_signed(trial):
    words = gate_run(trial, "echo new > file")
    section = (trial.scratch / "patch").read_text()
    assert trial.call(*words, "-", input=section).code == 0
    result = trial.call(*words, "-", input=section * 100)
    assert result.code == 1 and "more files than the change set" in result.stderr


@pytest.mark.parametrize("place", ["source", "home"])
def test_a_sparse_file_is_refused_before_it_is_copied(trial, place):
    trial.site.template["limits"] = {"disk": "4GiB"}
    trial.site.add_path("data", source=trial.tree)
    sparse((trial.tree if place == "source" else trial.bundle.rootfs / "root") / "hole", 1 << 40)
    result = trial.run_planned(grant_data="sealed")
    assert result.code == 1 and re.search(r"\[too-large\].* limit is \d GiB", result.stderr)
    assert ("no space" if place == "source" else "hole") not in result.stderr, "the copy began"


def test_an_index_that_claims_billions_of_entries_counts_as_damaged(trial):
    (trial.tree / "file").touch()
    commit_all(trial.tree)
    whole = trial.digest().check().stdout
    with (trial.tree / ".git/index").open("r+b") as index:
        index.write(struct.pack(">4sII", b"DIRC", 2, 1 << 31))
    assert trial.digest().check().stdout == whole


def test_a_fifo_in_an_image_or_a_repository_stops_no_run(trial):
    repository = fake_repository(trial.tree)
    (trial.bundle.rootfs / "etc/passwd").unlink()
    for path in (trial.bundle.rootfs / "etc/passwd", repository / "config",
                 repository / "commondir"):
        os.mkfifo(path)
    trial.site.add_path("data", source=trial.tree, access=["retain"], skip_ignored=True)
    trial.run_planned(grant_data="retain").check()


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("spoil, cause", [
    (lambda bundle: bundle.args("true", "x" * (1 << 20)), "argument list too long"),
    (lambda bundle: bundle.mount("tmpfs", "/" + "x" * 4094), "file name too long"),
    (lambda bundle: bundle.args("/script"), "exec format error"),
], ids=["argument", "path", "first-line"])
def test_the_kernels_bounds_are_reported(trial, planned, spoil, cause):
    (script := trial.bundle.rootfs / "script").write_text("#!" + "/x" * (1 << 20))
    script.chmod(0o755)
    spoil(trial.bundle)
    result = trial.run_planned() if planned else trial.run()
    assert result.code > 0 and cause in result.stderr, result.stderr[-1000:]


def test_a_policy_full_of_slips_is_judged_cheaply(trial):
    for number in range(1000):
        trial.site.add_path(f"{number:064}", source="/srv", target="/srv")
    trial.site.template["paths"] = [f"{number:063}x" for number in range(1000)]
    result = trial.check()
    assert result.code == 1 and "did you mean" in result.stderr
    assert f"stopped after {FIGURES['problems that `check` reports']} problems" in result.stderr


@pytest.mark.parametrize("spoil", [
    lambda bundle, path: bundle.linux.update(cgroupsPath=path),
    lambda bundle, path: bundle.linux.update(maskedPaths=[path]),
    lambda bundle, path: bundle.config["root"].update(path=path),
    lambda bundle, path: bundle.mount("tmpfs", path, *["private"] * 1000),
], ids=["cgroup", "masked", "root", "destination"])
def test_a_huge_path_is_refused_before_it_is_multiplied(trial, spoil):
    spoil(trial.bundle, "/" + "x" * (4 << 20))
    assert f"limit of {FIGURES['a path in the config']} bytes" in trial.run().stderr
