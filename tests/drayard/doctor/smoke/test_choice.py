"""What the smoke test may take, and what it must leave alone."""

import pytest

from cni import DRIVER
from dra import cordons
from drayard.doctor.smoke.choice import first_free
from drayard.doctor.smoke.kinds import BUS_ID, kinds
from drayard.scheduling.classes import SHIPPED
from gpu import DRIVER as GPU_DRIVER
from lvm import DRIVER as STORAGE_DRIVER
from tests.drayard.scheduling import objects

PLUGINS = {"plugins.drayard.io/macvlan": True, "plugins.drayard.io/host_device": True}
ONE = {"default": "1", "validRange": {"min": "1"}}
CLASSES = [objects.device_class(name, driver) for name, (driver, _) in SHIPPED.items()]


def nic(name="eth1", *, capacity=None, taints=(), **attributes):
    facts = {"type": "nic", "name": name, "movable": True, "mac": "02:00:00:00:00:01", **PLUGINS}
    facts = {key: value for key, value in (facts | attributes).items() if value is not None}
    capacity = {"bandwidth": "1G"} if capacity is None else capacity
    device = objects.device(name, facts, capacity=capacity, shared=bool(capacity), taints=taints)
    return objects.resource_slice("a", [device], driver=DRIVER, pool=f"a/{name}")


def node(**spec):
    made = objects.node("a", **spec)
    del made["spec"]["taints"][0]
    return made


def choices(*things, named=False):
    cluster = objects.cluster(node(), *CLASSES, *things, minor=35)
    return {
        kind.name: first_free(cluster, kind, "web", ["a"], is_named=named)
        for kind in kinds(cluster.devices)
    }


def taken(*things, **how):
    found = choices(*things, **how)
    return {kind: each.device.label for kind, each in found.items() if not isinstance(each, str)}


def test_the_uplink_is_passed_over_for_the_next_nic():
    uplink = nic("eth0", movable=False, rdma=True)
    assert not taken(uplink)
    assert "a/eth0 is not movable" in choices(uplink)["NIC share"]
    assert taken(uplink, nic()) == {"NIC share": "eth1", "whole NIC": "eth1"}


def test_a_claim_can_get_only_the_device_that_was_chosen():
    (request,) = choices(nic())["NIC share"].recipe.claim.devices.requests
    assert request.exactly.selectors[0].cel.expression.endswith('.name == "eth1"')
    assert request.exactly.capacity.requests == {"bandwidth": "100M"}
    assert not request.exactly.tolerations


def test_a_nic_with_any_holder_is_left_alone():
    holder = objects.holder("db", objects.share(nic(), "eth1", bandwidth="1M"), pod="db")
    assert not taken(nic(), holder)
    assert choices(nic(), holder)["NIC share"] == "a/eth1 is held by web/db"


@pytest.mark.parametrize(
    ("things", "said"),
    [
        ([nic(taints=[{"key": "drayard.io/unhealthy", "effect": "NoSchedule"}])], "is unhealthy"),
        ([nic(), objects.taint_rule("r", {"key": "k", "effect": "NoSchedule"}, {})], "taint k"),
        ([nic(), node(unschedulable=True)], "the node is cordoned"),
        ([nic(), node(pods="0")], "pods"),
        (
            [nic(), node(taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}])],
            "not ready",
        ),
        (
            [
                nic(),
                objects.annotated(
                    node(), {cordons.ANNOTATION: {"version": 1, "cordons": [{"target": "eth1"}]}}
                ),
            ],
            "eth1 is cordoned",
        ),
    ],
)
def test_what_is_out_of_service_is_skipped_even_on_a_node_that_is_named(things, said):
    assert not taken(*things, named=True)
    assert said in choices(*things, named=True)["whole NIC"]


def test_a_tainted_node_is_tried_only_by_name():
    tainted = node(taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}])
    assert "only with --node" in choices(nic(), tainted)["whole NIC"]
    (toleration,) = choices(nic(), tainted, named=True)["whole NIC"].tolerations
    assert toleration.key == "nvidia.com/gpu"


def test_functions_are_tried_beside_their_holders_until_none_is_left():
    capacity = {"vfs": {"value": "2", "requestPolicy": ONE}, "bandwidth": "1G"}
    card = nic(type="sriov", movable=False, rdma=True, vfio=True, capacity=capacity)
    first, second = (
        objects.holder(name, objects.share(card, "eth1", vfs="1", bandwidth="1M"), pod=name)
        for name in ("db", "web")
    )
    assert set(taken(card, first)) == {"virtual function", "RDMA", "vfio function"}
    assert not taken(card, first, second)
    assert "held by web/db" in choices(card, first, second)["virtual function"]


def test_a_port_with_no_interface_and_a_nic_on_vfio_serve_one_kind_each():
    port = nic("ib", mac=None, movable=False, rdma=True, rdmaProtocol="infiniband", capacity={})
    bound = nic("pci", driver="vfio-pci", vfio=True, capacity={})
    assert taken(port, bound) == {"RDMA": "ib", "vfio NIC": "pci"}


def test_each_device_class_and_each_form_of_a_gpu_has_a_row():
    def group(name, size):
        facts = {"type": "volume-group", "class": name, "volumeGroup": name}
        device = objects.device(name, facts, capacity={"size": size}, shared=True)
        return objects.resource_slice("a", [device], driver=STORAGE_DRIVER, pool=f"a/{name}")

    def gpu(type, **facts):
        facts |= {"type": type, "vendor": "amd", BUS_ID: type}
        shares = {"shares": "4"} if type == "shared-gpu" else {}
        device = objects.device(type, facts, capacity=shares, shared=bool(shares))
        return objects.resource_slice("a", [device], driver=GPU_DRIVER, pool=f"a/{type}")

    gpus = (gpu("gpu", vfio=True), gpu("partition"), gpu("shared-gpu"))
    assert taken(group("ssd", "1Ti"), group("full", "4Mi"), *gpus) == {
        "volume ssd": "ssd",
        "GPU": "gpu",
        "vfio GPU": "gpu",
        "GPU partition": "partition",
        "shared GPU": "shared-gpu",
    }
    assert "64Mi asked" in choices(group("full", "4Mi"))["volume full"]
