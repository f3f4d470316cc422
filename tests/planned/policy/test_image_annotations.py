"""Annotations of an image, which an old podman adds to the user's."""

import contextlib
import json

import pytest

from harness import IMAGE, Podman, make_rootfs
from harness.podman import PODMAN_5
from planned.engine import Engine
from planned.policy_site import plan

SHOW = ["sh", "-c", "echo key=$KEY"]
ASKS = plan(plan_secrets="key")


def build(podman, scratch, annotations, name="localhost/greedy"):
    (scratch / "context").mkdir(exist_ok=True)
    (scratch / "context/Containerfile").write_text(f"FROM {IMAGE}\nLABEL name={name}\n")
    podman.call("build", "--no-cache", f"--tag={name}", scratch / "context",
                *(f"--annotation={key}={value}" for key, value in annotations.items()))
    return name


@pytest.fixture
def old(engine):
    """An engine that adds an image's annotations, with a secret to ask for."""
    version = engine.podman.call("--version").stdout.split()[-1]
    if [int(part) for part in version.split(".")[:2]] > [4, 4]:
        pytest.skip(f"podman {version} adds no annotation of an image")
    engine.site.add_secret("key", b"key-0123456789abcdef", env="KEY")
    return engine


@pytest.fixture
def own_store(old, runtime_path):
    """The same with a store of its own, for a test to change."""
    with contextlib.closing(Podman(runtime_path, old.podman.user)) as podman:
        yield Engine(podman, old.site)
        podman.remove_containers()


def assert_refused(engine, *words, **options):
    result = engine.run(*words, *SHOW, check=False, **options)
    assert "refused [image-annotation]" in result.stderr and result.stdout == "", result
    receipt = engine.site.receipts()[-1]
    assert receipt["reason"]["code"] == "image-annotation"
    assert "/var/tmp" not in json.dumps(receipt)
    return result.stderr


def gets_the_key(engine, *words, **options):
    return engine.run(*words, *SHOW, **options).stdout != "key=\n"


def manifests_of(podman, image):
    identity = podman.call("inspect", "--format={{.Id}}", image).stdout.strip()
    directory = podman.directory / "root/overlay-images" / identity
    return [directory / "manifest", *directory.glob("=bWFuaWZlc3Qt*")]


def test_an_image_cannot_ask_for_a_secret_or_bring_a_plan(old, scratch):
    image = build(old.podman, scratch, {"io.runwax.plan.secrets": "key"})
    assert '"io.runwax.plan.secrets"' in assert_refused(old, image)
    assert not gets_the_key(old, image, annotations=plan(plan_secrets=""))
    assert_refused(old, build(old.podman, scratch, ASKS), annotations={})
    assert gets_the_key(old, build(old.podman, scratch, {"org.example.note": "key"}),
                        annotations=ASKS)


def test_an_image_cannot_pass_for_another_engine(old, scratch):
    assert_refused(old, build(old.podman, scratch, {
        "io.runwax.plan.secrets": "key", "io.container.manager": "cri-o",
        "io.kubernetes.cri-o.Created": "", "org.systemd.property.KillSignal": "15"}))


@pytest.mark.parametrize("field", [
    '"ANNOTATIONS":{"io.runwax.plan.secrets":"key"}',
    '"annot\\u0061tions":{"io.runwax.plan.\\u0073ecrets":"k\\u0065y"}',
    '"annotations":{"io.runwax.plan.secrets":"key"},"annotations":{"other":""}',
    '"annotations":{"io.runwax.plan.label":"\\ud800"}',
    '"annotations":{"io.runwax.plan.secrets":"key"},"deep":' + "[" * 500 + "]" * 500,
], ids=["capitals", "escapes", "twice", "surrogate", "deep"])
def test_a_manifest_in_any_spelling_that_podman_takes(own_store, field):
    assert not gets_the_key(own_store, IMAGE)
    for manifest in manifests_of(own_store.podman, IMAGE):
        manifest.write_text(manifest.read_text().rstrip().removesuffix("}") + f",{field}}}")
    assert "io.runwax.plan." in own_store.podman.call("inspect", IMAGE).stdout
    assert_refused(own_store, IMAGE)


def test_each_manifest_of_the_image_counts_and_one_must_be_there(own_store):
    first, other = manifests_of(own_store.podman, IMAGE)
    assert gets_the_key(own_store, IMAGE, annotations=ASKS)
    other.write_text(json.dumps(json.loads(first.read_text()) | {"annotations": ASKS}))
    assert_refused(own_store, IMAGE, annotations=ASKS)

    container = own_store.podman.call("create", "--annotation=io.runwax.plan=default", IMAGE,
                                      "true").stdout.strip()
    first.unlink()
    other.unlink()
    result = own_store.podman.call(f"--runtime-flag=config={own_store.site.config}", "start",
                                   container, check=False)
    assert "[image-annotation]" in result.stderr and "has no manifest" in result.stderr


def test_a_rootfs_has_no_image(old, scratch):
    rootfs = make_rootfs(scratch / "rootfs")
    if old.podman.user:
        old.podman.user.own(rootfs)
    assert gets_the_key(old, "--rootfs", rootfs, annotations=ASKS)


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_an_image_of_an_additional_store(old, own_store, scratch):
    greedy = build(old.podman, scratch, {"io.runwax.plan.secrets": "key"})
    honest = build(old.podman, scratch, {}, "localhost/honest")
    own_store.podman._command += ["--storage-opt",
                                  f"overlay.imagestore={old.podman.directory}/root"]
    assert "the image sets" in assert_refused(own_store, greedy)
    assert gets_the_key(own_store, honest, annotations=ASKS)


def test_under_a_later_podman_the_users_own_annotations_count(own_store, scratch):
    if not (PODMAN_5 / "installed").exists():
        pytest.skip("there is no podman 5: run contrib/install-packages test")
    image = build(own_store.podman, scratch, ASKS)
    assert_refused(own_store, image, annotations=ASKS)
    own_store.podman.upgrade()
    assert not gets_the_key(own_store, "--network=none", image)
    assert gets_the_key(own_store, "--network=none", image, annotations=ASKS)
