"""Snapshots, restores and clones, with the cluster's scheduler and controller on made-up nodes."""

import pytest

from lab.programs import run, wait_for
from lab.snapshots import CONTENT, SNAPSHOT, Snapshots, clone_of, source
from lvm.api import accounting
from lvm.api.snapshots import ALLOW_MODE_CHANGE
from lvm.controller.sources import CLONE_FINALIZER
from tests.lvm.rig import SSD

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BLOCK = {"volumeMode": "Block"}


@pytest.fixture
def home(site):
    """A node with a thin pool of 256Mi, and on it the PVC `data` of 32Mi."""
    node = site.add_thin_node("home", SSD | {"name": f"{site.name}-thick", "default": False})
    site.storage_class()
    site.pvc("data", "30Mi", annotations={SELECTED_NODE: node.name}, **BLOCK)
    with node.disks.device(f"thin/{site.bound('data')}").open("r+b") as file:
        file.write(b"monday")
    return node


@pytest.fixture
def snapshots(ns, home):
    with Snapshots(ns) as snapshots:
        yield snapshots


def start_of(node, name):
    return node.disks.device(f"thin/{name}").read_bytes()[:6]


def another_class(site, suffix, **parameters):
    name = f"{site.name}-{suffix}"
    parameters = {"topolvm.io/device-class": site.name} | parameters
    site.storage_class(metadata={"name": name}, parameters=parameters)
    return {"storageClassName": name}


def test_a_snapshot_outlives_its_origin_and_takes_its_pod_to_its_node(site, home, snapshots, ns):
    site.add_thin_node("other")
    snapshots.take("monday", "data")
    status = snapshots.ready("monday")["status"]
    assert status["restoreSize"] == 32 << 20
    wait_for("it to be counted", lambda: site.published() == ["192Mi", "256Mi"])
    ns.delete("pvc", "data")
    wait_for("its origin to go", lambda: home.disks.names() == [status["snapshotHandle"]])

    site.pvc("logs", "8Mi", **BLOCK)
    restore = site.pvc("restore", "64Mi", dataSource=source("monday"), **BLOCK)
    assert restore["metadata"]["annotations"][SELECTED_NODE] == home.name  # from its admission on
    site.pod("db", "restore", "logs", prefers="other")
    assert site.placed("db") == home.name
    assert start_of(home, site.bound("restore")) == b"monday"
    assert ns.get("pvc", "restore")["status"]["capacity"] == {"storage": "64Mi"}
    assert (
        site.bound("restore") in run("kubectl", "get", "logicalvolumes").partition(" restore ")[0]
    )

    ns.delete(SNAPSHOT, "monday")
    assert home.disks.names() == sorted([site.bound("restore"), site.bound("logs")])


def test_a_pod_that_comes_before_its_source_waits_with_all_its_pvcs(site, home, snapshots, ns):
    site.add_thin_node("other")
    site.pvc("logs", "8Mi", **BLOCK)
    site.pvc("restore", "30Mi", dataSource=source("later"), **BLOCK)
    site.pod("db", "restore", "logs", prefers="other")
    ns.wait_event("restore", "there is no VolumeSnapshot")
    ns.wait_event("logs", "waits until that one's source is on a node")

    snapshots.take("later", "data")

    assert site.placed("db") == home.name
    assert start_of(home, site.bound("restore")) == b"monday"


def test_a_retained_snapshot_is_an_orphan_until_a_content_names_it(site, home, snapshots, ns, kube):
    snapshots.take("monday", "data", policy="Retain")
    content = snapshots.ready("monday")
    handle = content["status"]["snapshotHandle"]
    ns.delete(SNAPSHOT, "monday")
    kube.delete(CONTENT, content["metadata"]["name"])
    wait_for("an orphan", lambda: handle in run("drayard", "volume", "orphans"))

    for name in ("first", "second"):
        snapshots.of_handle(name, handle)
        assert snapshots.ready(name)["status"]["restoreSize"] == 32 << 20
    wait_for("it to be counted once", lambda: site.published() == ["192Mi"])
    ns.delete(SNAPSHOT, "first")
    site.pvc("restore", "32Mi", dataSource=source("second"), **BLOCK)
    assert start_of(home, site.bound("restore")) == b"monday"
    ns.delete(SNAPSHOT, "second")
    assert handle not in home.disks.names()


def test_each_refusal_says_what_to_do_and_makes_nothing(site, home, snapshots, ns, kube):
    thick = another_class(site, "thick", **{"topolvm.io/device-class": f"{site.name}-thick"})
    secret = {f"csi.storage.k8s.io/node-publish-secret-{key}": "a" for key in ("name", "namespace")}
    encrypted = another_class(site, "luks", **{"drayard.io/encrypted": "true"}, **secret)
    site.pvc("thick", "8Mi", annotations={SELECTED_NODE: home.name}, **BLOCK, **thick)
    site.bound("thick")
    snapshots.take("monday", "data")
    content = snapshots.ready("monday")["metadata"]["name"]
    before = home.disks.names()

    monday = {"dataSource": source("monday")}
    refused = {
        "small": ("16Mi", monday | BLOCK, "again with 32Mi or more"),
        "huge": ("1Gi", monday | BLOCK, "no room .* make room there"),
        "class": ("32Mi", monday | BLOCK | thick, "a copy shares its source's thin pool"),
        "luks": ("32Mi", monday | BLOCK | encrypted, "is not encrypted, and StorageClass"),
        "mode": ("32Mi", monday, "allow-volume-mode-change"),
        "clone-mode": ("32Mi", {"dataSource": clone_of("data")}, "with volumeMode: Block"),
        "clone-thick": ("8Mi", {"dataSource": clone_of("thick")} | BLOCK | thick, "thick volume"),
        "clone-none": ("8Mi", {"dataSource": clone_of("none")}, "there is no PVC"),
        "nowhere": ("1Gi", {}, "no node has room for 1Gi"),
    }
    for name, (size, spec, _) in refused.items():
        site.pvc(name, size, **spec)
    snapshots.take("of-thick", "thick")
    snapshots.of_handle("unknown", "no-such-volume")
    snapshots.of_handle("live", site.bound("data"))
    for name, (_, _, words) in refused.items():
        ns.wait_event(name, words)
    ns.wait_event("of-thick", "is a thick volume")
    ns.wait_event("unknown", "no node has a thin snapshot named no-such-volume")
    ns.wait_event("live", "is the volume of a PV")
    ns.delete(SNAPSHOT, "of-thick", "unknown", "live")
    assert home.disks.names() == before
    assert ns.get("pvc", "huge")["metadata"]["annotations"][SELECTED_NODE] == home.name

    kube.patch(CONTENT, content, {"metadata": {"annotations": {ALLOW_MODE_CHANGE: "true"}}})
    assert start_of(home, site.bound("mode")) == b"monday"


def test_sources_are_held_while_their_copies_wait_for_room(site, home, snapshots, ns):
    site.pvc("filler", "200Mi", annotations={SELECTED_NODE: home.name}, **BLOCK)
    site.bound("filler")
    snapshots.take("monday", "data")
    site.pvc("clone", "32Mi", dataSource=clone_of("data"), **BLOCK)
    ns.wait_event("monday", "has 24Mi left .* delete older snapshots")
    ns.wait_event("clone", "no room")
    ns.delete(SNAPSHOT, "monday")

    ns.delete("pvc", "data", wait=False)
    assert CLONE_FINALIZER in ns.get("pvc", "data")["metadata"]["finalizers"]
    ns.delete("pvc", "filler")

    name = site.bound("clone")
    assert start_of(home, name) == b"monday"
    wait_for("the source to go", lambda: home.disks.names() == [name])


def test_an_older_agent_is_asked_for_no_copy_and_no_encryption(site, home, ns, mocker):
    mocker.patch.dict(accounting.FEATURES, clear=True)
    site.pvc("more", "8Mi", annotations={SELECTED_NODE: home.name}, **BLOCK)
    site.bound("more")
    wait_for("its account", lambda: "copies" not in site.annotations(home)[accounting.ANNOTATION])
    secret = {f"csi.storage.k8s.io/node-publish-secret-{key}": "a" for key in ("name", "namespace")}
    encrypted = another_class(site, "luks", **{"drayard.io/encrypted": "true"}, **secret)

    site.pvc("clone", "32Mi", dataSource=clone_of("data"), **BLOCK)
    site.pvc("luks", "32Mi", **encrypted)

    ns.wait_event("clone", "too old for snapshots and clones")
    ns.wait_event("luks", "too old for encryption")
    assert len(home.disks.names()) == 2
