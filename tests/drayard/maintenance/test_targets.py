import msgspec
import pytest

from dra import cordons
from dra.base.errors import Problem
from dra.cordons import Cordon, DeviceRef
from dra.device import Device, Inventory, Topology
from dra.kube import resources as api
from dra.kube.objects import Metadata, Node
from drayard.maintenance import cordoning, holders, targets
from drayard.maintenance.targets import NodeDevices
from lvm.api.logicalvolume import LogicalVolume
from tests.drayard.scheduling import objects

NET, LVM, GPU = "cni.dra.networking.x-k8s.io", "lvm.drayard.io", "gpu.drayard.io"
ROOT = "pci0000:4a"


def pool(driver, kind, *devices):
    listed = (objects.device(name, {"type": kind} | more) for name, more in devices)
    return objects.resource_slice("n", listed, driver=driver, pool=f"n/{kind}")


GPUS = pool(GPU, "gpu", ("gpu0", {"uuid": "GPU-1", objects.ROOT: ROOT}))
GROUPS = pool(
    LVM,
    "volume-group",
    *((name, {"class": name, "volumeGroup": "vg0"}) for name in ("ssd", "storage")),
)
SLICES = (
    GPUS,
    GROUPS,
    pool(NET, "nic", ("pci-0000-4b-00-0", {"name": "eth1", objects.ROOT: ROOT})),
    pool(NET, "network", ("storage", {"name": "storage"})),
    pool("gpu.example.com", "other", ("theirs", {objects.ROOT: ROOT})),
)


def node(*standing, slices=SLICES, annotations=None):
    annotations = {cordons.ANNOTATION: cordons.encode(standing) or ""} | (annotations or {})
    return NodeDevices(
        Node(Metadata("n", annotations=annotations)), objects.cluster(*slices).devices
    )


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        ("n/eth1", ["pci-0000-4b-00-0"]),
        ("device/n/pci-0000-4b-00-0", ["pci-0000-4b-00-0"]),
        ("N/PCI0000:4A", [ROOT]),
        ("n/GPU-1", ["gpu0"]),
        ("n/vg0", ["ssd", "storage"]),
        ("n/network/storage", ["storage"]),
    ],
)
def test_the_names_of_a_device(word, meant):
    ((name,),) = targets.by_node([word]).values()
    assert [cordon.target for cordon in node().resolve(name)] == meant


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("n", "write NODE/DEVICE"),
        ("n/eht1", "did you mean 'eth1'"),
        ("n/*", "has no device"),
        ("n/pci0000:80", f"its PCIe roots are {ROOT}"),
        ("n/storage", "n/network/storage"),
        ("n/theirs", "DeviceTaintRule"),
    ],
)
def test_a_name_that_means_no_one_thing_is_refused(word, said):
    with pytest.raises(Problem, match=said):
        node().resolve(*targets.by_node([word])["n"])


def test_what_stays_in_service_is_named():
    (sibling,) = node().remarks([Cordon("ssd", LVM)])
    assert "n/storage is on the volume group vg0 too" in sibling
    (foreign,) = node().remarks([Cordon(ROOT)])
    assert foreign == "n/theirs stays in service: its driver is gpu.example.com"


def test_a_root_lifts_all_under_it_and_a_device_does_not_lift_its_root():
    gpu, ssd, root = Cordon("gpu0", GPU), Cordon("ssd", LVM), Cordon(ROOT)
    known = node(gpu, ssd, root)
    assert cordoning.to_lift(known, ROOT) == [gpu, root]
    assert cordoning.to_lift(known, "gpu0") == [gpu]
    assert cordoning.still_covering(known, "gpu0", [gpu]) == root


def test_a_device_that_left_its_slice_is_uncordoned_by_the_name_that_cordoned_it():
    standing = node().resolve("GPU-1")
    assert cordoning.to_lift(node(*standing, slices=()), "GPU-1") == standing


def test_the_holders_under_a_root_are_found_although_no_slice_has_their_devices():
    gpu = Device("gpu0", "gpu", topology=Topology(pcie_root=ROOT), cordoned="cordoned")
    report = {cordons.REPORT_PREFIX + GPU: cordons.report(GPU, Inventory((gpu,)))}
    known = node(Cordon(ROOT), slices=(), annotations=report)
    assert known.known == [DeviceRef(GPU, "gpu", "gpu0", pcie_root=ROOT)]
    held = {
        "trainer": [objects.share(GPUS, "gpu0"), objects.share(GROUPS, "ssd", size="1Gi")],
        "monitor": [objects.share(GPUS, "gpu0") | {"adminAccess": True}],
        "writer": [objects.share(GROUPS, "ssd", size="1Gi")],
    }
    claims = [objects.holder(name, *results, pod=name) for name, results in held.items()]
    pods = [objects.pod(name, name) for name in held]
    for pod in pods:
        pod["metadata"]["uid"] = pod["metadata"]["name"]

    (holder,) = holders.among(
        msgspec.convert(pods, list[holders.Pod]),
        msgspec.convert(claims, list[api.ResourceClaim]),
        [],
        known,
        [Cordon(ROOT)],
    )

    assert (str(holder), holder.devices) == ("web/trainer", ("gpu0",))
    assert holder.scratch == ("claim trainer",)


def test_the_pods_on_a_groups_pvcs_are_found_while_its_agent_is_away():
    account = objects.storage_node("n", ssd=1)["metadata"]["annotations"]
    known = node(slices=(), annotations=account)
    spec = {"nodeName": "n", "volumeID": "v", "intent": "Keep", "size": "1Gi"}
    spec["claim"] = {"namespace": "web", "name": "data", "uid": "u"}
    volume = {"metadata": {"name": "v"}, "spec": spec, "status": {"deviceClass": "ssd"}}
    pod = objects.pod("db", volumes=objects.mounting("data"))

    (holder,) = holders.among(
        [msgspec.convert(pod, holders.Pod)],
        [],
        [msgspec.convert(volume, LogicalVolume)],
        known,
        known.resolve("ssd"),
    )

    assert holder.pvcs == ("data",)


def test_a_device_that_is_away_is_never_taken_to_have_no_holders():
    known = node(Cordon("eth9"))
    with pytest.raises(Problem, match="not known which pods use it"):
        known.check_known(known.resolve("eth9"))
    known.held = [DeviceRef(GPU, "gpu", "gpu7")]
    known.check_known(known.resolve("gpu7"))
    assert "n/gpu7 is in no slice" in list(known.remarks([Cordon(ROOT)]))[-1]
    assert "gpu7" not in str(list(known.remarks([Cordon(ROOT), Cordon("gpu7", GPU)])))
