from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import convert

from dra.base.errors import Invalid
from dra.kube.objects import Metadata, WatchedNode
from lvm.api import accounting
from lvm.api.logicalvolume import LogicalVolume, Spec, Status
from lvm.api.names import Domain
from lvm.api.objects import ClaimSpec, StorageClass
from lvm.controller.accounting import RESERVATION_SECONDS, Accounting, SpaceRequest
from lvm.controller.informers import ResourceClaim
from lvm.controller.parameters import why_ignored
from lvm.controller.requests import Pod, VolumeRequest, volume_request


def node(**sizes):
    classes = {name: accounting.ClassAccount(size, step=4) for name, size in sizes.items()}
    text = accounting.encode(accounting.Account(1, classes))
    return WatchedNode(Metadata(name="n", annotations={accounting.ANNOTATION: text}))


def volume(size, intent="Keep", phase="Pending", on="n"):
    return LogicalVolume(Metadata(), Spec(on, "v", intent, str(size), "ssd"), Status(phase))


def allocated(size, driver="lvm.drayard.io"):
    result = {"request": "r", "driver": driver, "pool": "n/volume-group", "device": "ssd"}
    result |= {"consumedCapacity": {"size": str(size)}} if size else {}
    status = {"allocation": {"devices": {"results": [result]}}}
    return convert({"metadata": {}, "status": status}, ResourceClaim)


def accounting_of(nodes, volumes, claims):
    counted = Accounting()
    for known in nodes:
        counted.node_changed(known.metadata.name, None, known)
    for number, known in enumerate(volumes):
        counted.volume_changed(str(number), None, known)
    for number, known in enumerate(claims):
        counted.claim_changed(str(number), None, known)
    return counted


VOLUMES = st.builds(
    volume,
    st.integers(0, 30),
    st.sampled_from(["Create", "Keep", "Remove"]),
    st.sampled_from(["Pending", "Ready", "NoSpace", "Lost", "Removed"]),
    st.sampled_from("nm"),
)
CLAIMS = st.builds(allocated, st.integers(0, 30))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.none() | VOLUMES, st.none() | CLAIMS)))
def test_the_running_totals_are_those_of_a_fresh_count_and_each_change_is_announced(events):
    announced, volumes, claims = [], {}, {}
    running = Accounting(announced.append)
    running.node_changed("n", None, node(ssd=100))
    for name, new_volume, new_claim in events:
        before = running.free("n", "ssd")
        announced.clear()
        running.volume_changed(name, volumes.get(name), new_volume)
        running.claim_changed(name, claims.get(name), new_claim)
        volumes[name], claims[name] = new_volume, new_claim
        fresh = accounting_of([node(ssd=100)], volumes.values(), claims.values())
        assert running.free("n", "ssd") == fresh.free("n", "ssd")
        assert running.free("n", "ssd") == before or "n" in announced


def test_a_write_that_is_under_way_counts_once_though_the_watch_shows_it_first():
    counted = accounting_of([node(ssd=100)], [], [])
    with counted.reserving("n", "v", "ssd", 40):
        assert counted.free("n", "ssd") == 60
        counted.volume_changed("v", None, volume(40))
        assert counted.free("n", "ssd") == 60
    counted.volume_changed("v", volume(40), None)
    assert counted.free("n", "ssd") == 100


def test_a_write_that_failed_counts_until_the_watch_has_had_time_to_show_it(mocker):
    clock = mocker.patch("lvm.controller.accounting.time").monotonic
    clock.return_value = 0
    counted = accounting_of([node(ssd=100)], [], [])
    with pytest.raises(TimeoutError), counted.reserving("n", "v", "ssd", 40):
        raise TimeoutError
    assert counted.free("n", "ssd") == 60
    clock.return_value = RESERVATION_SECONDS
    assert counted.free("n", "ssd") == 100


def test_claims_and_volumes_count_as_soon_as_they_are_promised():
    volumes = [volume(8, "Create"), volume(16), volume(32, "Create", "NoSpace"), volume(4, on="m")]
    counted = accounting_of([node(ssd=100)], volumes, [allocated(20), allocated(40, "example.com")])
    assert counted.free("n", "ssd") == 100 - 8 - 16 - 20


def test_a_claim_that_has_a_class_whole_leaves_nothing():
    assert accounting_of([node(ssd=100)], [], [allocated(None)]).free("n", "ssd") == 0


def test_a_claim_that_any_class_could_serve_leaves_the_pvcs_class_to_the_pvc():
    requests = [SpaceRequest("claim", ("ssd", "hdd"), 60), SpaceRequest("PVC", ("ssd",), 60)]
    placed = accounting_of([node(ssd=100, hdd=80)], [], []).place("n", requests)
    assert {space.what: space.classes for space in placed} == {"PVC": ("ssd",), "claim": ("hdd",)}


CLASSES = st.sampled_from([("ssd",), ("hdd",), ("ssd", "hdd"), ("absent",)])


@given(st.lists(st.builds(SpaceRequest, st.just("a"), CLASSES, st.integers(1, 40)), max_size=5))
def test_whatever_is_admitted_fits_beside_what_was_promised(requests):
    placed = accounting_of([node(ssd=100, hdd=60)], [], []).place(
        "n", requests, [SpaceRequest("b", ("ssd",), 20)]
    )
    if placed is None:
        assert sum(space.size + 3 for space in requests) > 60 or ("absent",) in [
            n.classes for n in requests
        ]
        return
    taken = Counter()
    for space in placed:
        taken[space.classes] += space.size
    assert len(placed) == len(requests)
    assert taken <= Counter({("ssd",): 80, ("hdd",): 60})


def requested(parameters, **spec):
    storage_class = StorageClass(Metadata(name="fast"), "topolvm.io", parameters)
    return volume_request(convert(spec, ClaimSpec), storage_class, Domain())


def test_a_pvc_gets_topolvms_default_and_least_sizes():
    tiny = {"resources": {"requests": {"storage": "1"}}}
    assert requested({}) == VolumeRequest("", 1 << 30, "ext4")
    assert requested({"csi.storage.k8s.io/fstype": "xfs"}, **tiny).size == 300 << 20
    assert requested({}, volumeMode="Block", **tiny) == VolumeRequest("", 8 << 20, "block")


def test_a_size_past_all_reason_is_merely_too_large():
    assert requested({}, resources={"requests": {"storage": "1e300"}}).size == 2**63 - 1


def test_a_misspelt_parameter_does_not_put_the_volume_in_the_default_class():
    with pytest.raises(Invalid, match=r"did you mean 'topolvm\.io/device-class'"):
        requested({"topolvm.io/deviceclass": "hdd"})
    with pytest.raises(Invalid, match="'zfs' is not supported; use ext4"):
        requested({"csi.storage.k8s.io/fstype": "zfs"})


@pytest.mark.parametrize("key", ["fsType", "fstype", "FSTYPE", "csi.storage.k8s.io/fstype"])
def test_the_filesystem_may_be_named_in_each_spelling_that_kubernetes_takes(key):
    assert requested({key: "xfs"}).content == "xfs"
    assert requested({key: "xfs", "csi.storage.k8s.io/fstype": "XFS"}).content == "xfs"
    assert not why_ignored(StorageClass(Metadata(), "topolvm.io", {key: "xfs"}), Domain())


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"fsType": "xfs", "csi.storage.k8s.io/fstype": "ext4"}, "name different filesystems"),
        ({"csi.storage.k8s.io/fsType": "xfs"}, "csi.storage.k8s.io/fstype"),
        ({"drayard.io/encrypt": "true"}, "drayard.io/encrypted"),
        ({"drayard.com/encrypted": "true"}, "drayard.io/encrypted"),
    ],
)
def test_a_parameter_without_which_the_volume_would_be_wrong_is_refused(parameters, cause):
    with pytest.raises(Invalid, match=cause):
        requested(parameters)


@pytest.mark.parametrize("key", ["iops", "csi.storage.k8s.io/node-publish-secret-name"])
def test_any_other_parameter_is_named_and_stops_nothing(key):
    assert requested({key: "x"}) == requested({})
    assert key in why_ignored(StorageClass(Metadata(), "topolvm.io", {key: "x"}), Domain())


@pytest.mark.parametrize("key", ["encrypted", "LUKS", "csi.storage.k8s.io/node-stage-secret-name"])
def test_another_drivers_key_for_encryption_is_said_not_to_encrypt(key):
    storage_class = StorageClass(Metadata(), "topolvm.io", {key: "true", "other": "x"})
    assert "are not encrypted" in why_ignored(storage_class, Domain())


def test_the_old_annotations_of_pvcs_and_classes_hold():
    old = {
        "volume.beta.kubernetes.io/storage-class": "old",
        "volume.beta.kubernetes.io/storage-provisioner": "topolvm.io",
        "volume.alpha.kubernetes.io/selected-node": "n",
        "storageclass.beta.kubernetes.io/is-default-class": "true",
    }
    template = {"metadata": {"annotations": old}, "spec": {"storageClassName": "new"}}
    volumes = [{"name": "data", "ephemeral": {"volumeClaimTemplate": template}}]
    pvc = convert({"metadata": {"name": "p"}, "spec": {"volumes": volumes}}, Pod).pvcs["p-data"]
    assert (pvc.class_name, pvc.provisioner, pvc.selected_node) == ("old", "topolvm.io", "n")
    assert StorageClass(Metadata(annotations=old), "topolvm.io").is_default


@pytest.mark.parametrize("field", ["dataSource", "dataSourceRef"])
def test_only_pvcs_and_snapshots_are_sources_that_no_populator_has(field):
    for group, kind in (
        (None, "PersistentVolumeClaim"),
        ("", "PersistentVolumeClaim"),
        ("snapshot.storage.k8s.io", "VolumeSnapshot"),
    ):
        assert convert({field: {"apiGroup": group, "kind": kind, "name": "a"}}, ClaimSpec).is_copy
    source = {"apiGroup": "example.com", "kind": "VolumeSnapshot", "name": "a"}
    assert convert({field: source}, ClaimSpec).is_populated


def test_a_newer_versions_volume_counts_whatever_its_phase():
    spec = {"nodeName": "n", "volumeID": "v", "intent": "Freeze", "size": "8", "deviceClass": "ssd"}
    newer = convert({"metadata": {}, "spec": spec, "status": {"phase": "Lost"}}, LogicalVolume)
    assert accounting_of([node(ssd=100)], [newer], []).free("n", "ssd") == 92
