"""What each kind of object counts for."""

import msgspec
import pytest

from dra.device import Capacity, Device
from dra.features import Features
from dra.kube import resources as api
from dra.kube.objects import Metadata, Object
from dra.slices import layout, node_pools
from drayard.quota import volumes
from drayard.quota.claims import Catalog
from drayard.quota.informers import COUNTED
from lvm.api import accounting, logicalvolume
from lvm.api.dataset import Dataset, Spec
from lvm.api.objects import PersistentVolumeClaim, StorageClass
from tests.drayard.scheduling import objects

NET, LVM, GPU = "cni.dra.networking.x-k8s.io", "lvm.drayard.io", "gpu.drayard.io"
G, GI = 10**9, 2**30


def nic(name, speed, **capacity):
    capacity = capacity or {"bandwidth": Capacity(speed, minimum=10**6)}
    return Device(name, "nic", name, {"name": name, "speed": speed}, capacity, shared=True)


SIZE = Capacity(100 * GI, default=GI, minimum=2**25, step=2**22)
IO = Capacity(GI, default=0, minimum=0)
PUBLISHED = (
    (NET, "a", [nic("eth1", G), nic("eth2", 10 * G)]),
    (NET, "b", [nic("eth1", G), nic("open", 2 * G, attachments=Capacity(9, default=1))]),
    (LVM, "a", [Device("ssd", "volume-group", "", {}, {"size": SIZE, "throughput": IO}, True)]),
    (GPU, "a", [Device(f"gpu{number}", "gpu") for number in range(4)]),
)
CLASSES = objects.cluster(
    *(objects.device_class(*pair) for pair in (("nic", NET), ("lvm", LVM), ("gpu", GPU)))
).classes


def catalog(published=PUBLISHED, **features):
    pools = ((driver, node_pools(node, devices)[0]) for driver, node, devices in published)
    slices = [each for pair in pools for each in layout(*pair, Features(**features))]
    return Catalog(slices, CLASSES)


def ask(device_class="nic", called=None, *, mode="ExactCount", count=1, **capacity):
    selectors = [f'device.attributes["{NET}"].name == "{called}"'] if called else []
    more = {"allocationMode": mode, "count": count}
    return objects.demand(device_class, *selectors, capacity=capacity, **more)


def charge(request, of=None, results=None):
    claim = objects.claim("c", {"r": request})
    claim |= {"status": {"allocation": {"devices": {"results": results}}}} if results else {}
    return dict(+(of or catalog()).charge(msgspec.convert(claim, api.ResourceClaim)))


@pytest.mark.parametrize(
    ("request_", "amounts"),
    [
        (ask(bandwidth="300M"), {"bandwidth": 2 * G}),  # it may be given the NIC with no limits
        (ask("nic", "eth1", bandwidth="300M", count=3), {"bandwidth": 9 * G // 10}),
        (ask(), {"bandwidth": 10 * G}),
        (ask("nic", "eth1"), {"bandwidth": G}),
        (ask("nic", "open"), {"bandwidth": 2 * G}),
        (ask("nic", "not-there-yet"), {"bandwidth": 10 * G}),
        (ask("nic", "eth1", bandwidth="-5G"), {"bandwidth": 10**6}),
        (ask("nic", "eth1", bandwidth="1e999"), {"bandwidth": 2**63 - 1}),
        (ask("nic", "eth1", **{f"{NET}/bandwidth": "5G"}), {"bandwidth": 5 * G}),
        (ask("no-class-yet", bandwidth="5G"), {"bandwidth": 5 * G}),
        (ask(mode="All"), {"bandwidth": 11 * G}),
        (ask() | {"adminAccess": True}, {}),
        (ask("lvm"), {"size": GI}),
        (ask("lvm", size="1", throughput="1Mi"), {"size": 2**25, "throughput": 2**20}),
        (ask("gpu", mode="All"), {"gpus": 4}),
        ([ask("gpu", count=2), ask("gpu"), ask("nic", "eth1")], {"gpus": 2, "bandwidth": G}),
    ],
)
def test_a_claim_that_waits_counts_for_the_most_that_it_could_get(request_, amounts):
    assert charge(request_) == amounts


def test_without_consumable_capacity_a_claim_takes_the_whole_device():
    assert charge(ask("lvm"), catalog(sharing=False)) == {"size": 100 * GI, "throughput": GI}


def test_an_allocated_claim_counts_for_what_it_got_and_never_for_nothing():
    def result(node, name, **consumed):
        return objects.share(
            {"spec": {"driver": NET, "pool": {"name": f"{node}/nic"}}}, name, **consumed
        )

    assert charge(ask(), results=[result("a", "eth1", bandwidth="1G")]) == {"bandwidth": G}
    assert charge(ask(), results=[result("b", "open", attachments="1")]) == {"bandwidth": 2 * G}
    assert charge(ask(), results=[result("away", "eth9")]) == {"bandwidth": 10 * G}


@pytest.mark.parametrize(
    ("name", "amounts"),
    [("ours", {"size": GI, "iops": 500}), ("theirs", {}), ("missing", {"size": GI}), ("", {})],
)
def test_a_pvc_counts_unless_it_is_known_to_be_another_drivers(name, amounts):
    classes = {
        "ours": StorageClass(Metadata(), "topolvm.io", {"drayard.io/iops": "500"}),
        "theirs": StorageClass(Metadata(), "example.com/nfs"),
    }
    spec = {"storageClassName": name, "resources": {"requests": {"storage": "1Gi"}}}
    pvc = msgspec.convert({"metadata": {}, "spec": spec}, PersistentVolumeClaim)
    assert volumes.of_pvc(pvc, classes) == amounts


def test_a_dataset_counts_once_for_each_node_that_gets_a_copy():
    def node(pool, device_class):
        account = accounting.Account(1, {device_class: accounting.ClassAccount(GI, 1)})
        annotations = {accounting.ANNOTATION: accounting.encode(account)}
        return Object(Metadata(labels={"pool": pool}, annotations=annotations))

    nodes = [node("a", "ssd"), node("a", "ssd"), node("a", "bulk"), node("b", "ssd")]
    dataset = Dataset(Metadata(), Spec("3Gi", {}, "ssd", {"pool": "a"}))
    assert volumes.of_dataset(dataset, nodes) == {"size": 6 * GI}


def test_a_snapshot_counts_for_its_volumes_size_and_is_never_up_for_admission():
    spec = {"nodeName": "a", "volumeID": "v", "intent": "Keep", "size": "3Gi", "snapshot": True}
    spec["claim"] = {"namespace": "web", "name": "backup", "uid": "u"}
    body = {"metadata": {"name": "snap"}, "spec": spec}
    snapshot = msgspec.convert(body, logicalvolume.LogicalVolume)
    assert volumes.of_volumes([snapshot]) == {("web", "LogicalVolume/snap"): {"size": 3 * GI}}
    assert not {"VolumeSnapshot", "LogicalVolume"} & {resource.kind for resource in COUNTED}


def test_selectors_that_run_out_of_time_choose_every_device_and_are_not_remembered(monkeypatch):
    known = catalog()
    with monkeypatch.context() as patched:
        patched.setattr("drayard.quota.claims._SELECTOR_SECONDS", -1)
        assert charge(ask("nic", "eth1"), known) == {"bandwidth": 10 * G}
    assert charge(ask("nic", "eth1"), known) == {"bandwidth": G}
