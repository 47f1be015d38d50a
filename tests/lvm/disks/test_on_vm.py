"""From blank disks to a running pod with one config. The tests share that pod."""

import pytest

from lab.config import Overlay
from lab.programs import wait_for
from tests.lvm.disks.slots import blank
from tests.lvm.test_on_vm import pvc, storage_class

pytestmark = pytest.mark.exclusive("vm")

ROOT = "resource.kubernetes.io/pcieRoot"
CLASSES = [
    {
        "name": "fresh",
        "disks": {"match": {"serial": "blank?a"}, "group-by": "pcie-root", "hot-add": True},
        "type": "thin",
        "thin-pool": {"name": "pool", "overprovision-ratio": 3},
    },
    {"name": "plain", "volume-group": "drayard-fresh", "spare-gb": 1},
    {
        "name": "mirror",
        "disks": {"match": {"serial": "blank?b"}},
        "lvcreate-options": ["--type=raid1"],
        "spare-gb": 0,
    },
]


def devices(kube):
    return {
        device["name"]: device
        for published in kube.slices("vm")
        if published["spec"]["driver"] == "lvm.drayard.io"
        for device in published["spec"]["devices"]
    }


def field(vm, volume, name):
    return vm.run("lvs", "--noheadings", "--units=m", "--nosuffix", "-o", name, volume).strip()


@pytest.fixture(scope="module")
def slots(vm, module_ns):
    with blank(vm) as slots, Overlay(["vm"]) as config:
        slots.pull("blank1a")
        config.agents({"device-classes": CLASSES})
        yield slots
        module_ns.empty()
        wait_for("the volumes to go", lambda: "pvc-" not in vm.run("lvs", "-S", "vg_name=~drayard"))


@pytest.fixture(scope="module")
def hot_added(slots, kube):
    for name in ("plain", "mirror", "fresh"):
        wait_for(f"the class {name}", lambda name=name: name in devices(kube))
    slots.put_back("blank1a")
    wait_for("the second group", lambda: "fresh-group2" in devices(kube))


@pytest.mark.usefixtures("hot_added")
def test_the_groups_are_made_and_a_disk_added_later_is_a_device_on_its_own_root(slots, kube):
    assert slots.groups() == {
        "drayard-fresh": {"blank0a"},
        "drayard-fresh-group2": {"blank1a"},
        "drayard-mirror": {"blank0b", "blank1b"},
    }
    roots = {name: device["attributes"].get(ROOT) for name, device in devices(kube).items()}
    assert roots["fresh"] == roots["plain"] == roots["ssd"] != roots["bulk"]
    assert roots["fresh-group2"] == roots["plain-group2"] == roots["bulk"]


@pytest.fixture(scope="module")
def user(hot_added, module_ns):
    """The namespace, once the pod `user` runs in it."""
    ns = module_ns
    sizes = {"one": ("fresh", "800Mi"), "two": ("fresh", "800Mi"), "safe": ("mirror", "32Mi")}
    for name, (device_class, size) in sizes.items():
        ns.apply(
            storage_class(f"{ns.name}-{name}", device_class),
            pvc(name, f"{ns.name}-{name}", size, volumeMode="Block"),
        )
    root = devices(ns.kube)["bulk"]["attributes"][ROOT]["string"]
    wanted = (
        'device.attributes["lvm.drayard.io"].class == "plain" && '
        f'device.attributes["resource.kubernetes.io"].pcieRoot == "{root}"'
    )
    request = {"deviceClassName": "lvm.drayard.io", "selectors": [{"cel": {"expression": wanted}}]}
    request["capacity"] = {"requests": {"size": "32Mi"}}
    ns.claim("near", [{"name": "disk", "exactly": request}])
    ns.pod(
        "user",
        node="vm",
        claims=["near"],
        volumes=[{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in sizes],
        container={"volumeDevices": [{"name": name, "devicePath": f"/{name}"} for name in sizes]},
    )
    ns.wait_running("user")
    return ns


def test_a_pod_gets_pvcs_that_no_one_group_could_hold_and_a_volume_on_a_chosen_root(user, vm):
    ns = user
    assert {group_of(ns, name) for name in ("one", "two")} == {
        "drayard-fresh",
        "drayard-fresh-group2",
    }
    assert "drayard--fresh--group2-scratch" in ns.sh("user", "cat /sys/block/dm-*/dm/name")
    assert field(vm, volume_of(ns, "safe"), "segtype") == "raid1"


def group_of(ns, name):
    volume = ns.get("pvc", name)["spec"]["volumeName"]
    return ns.kube.get("logicalvolume", volume)["status"]["volumeGroup"]


def volume_of(ns, name):
    return f"{group_of(ns, name)}/{ns.get('pvc', name)['spec']['volumeName']}"


def test_a_pod_writes_more_than_the_thin_pool_had_room_for(user, vm):
    pool = f"{group_of(user, 'one')}/pool"
    before = float(field(vm, pool, "lv_size"))

    count = int(before) + 20
    script = f"dd if=/dev/zero of=/one bs=4M count={count // 4} oflag=direct conv=fsync"
    user.sh("user", script)

    assert float(field(vm, pool, "lv_size")) > before


@pytest.mark.slow
def test_a_mirror_outlives_a_lost_disk_and_doctors_advice_restores_it(slots, user, vm, kube):
    ns, volume = user, volume_of(user, "safe")
    wait_for("the legs to agree", lambda: field(vm, volume, "sync_percent") == "100.00")

    slots.pull("blank0b")
    ns.sh("user", "printf meanwhile | dd of=/safe conv=fsync")

    def room():
        return int(kube.get("node", "vm")["metadata"]["annotations"]["capacity.topolvm.io/mirror"])

    def message():
        return kube.get("logicalvolume", volume.partition("/")[2])["status"].get("message", "")

    wait_for("the loss to show", lambda: room() == 0 and "has lost a disk" in message())

    slots.put_back("blank0b")
    wait_for("the advice", lambda: "lvchange --refresh" in message())
    vm.run(*message().split("`")[1].split())

    wait_for("the class to serve again", lambda: room() > 0 and not message())
    wait_for("the legs to agree", lambda: field(vm, volume, "sync_percent") == "100.00")
    slots.pull("blank1b")  # so only the restored leg can answer
    assert ns.sh("user", "dd if=/safe bs=4k count=1 iflag=direct | head -c 9") == "meanwhile"
    slots.put_back("blank1b")
