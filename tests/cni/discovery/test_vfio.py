"""From a made-up sysfs to the offer, and on to the plan."""

import pytest

from cni.attach import vfio
from cni.claims import planner
from cni.discovery import facts, offer, scan
from cni.sriov_resources import capacity_name
from dra.base.errors import Invalid
from dra.device import pci_name
from dra.ledger import Record
from tests.cni.authoring import allocated, exclusive, own, share, static
from tests.cni.hosts import config
from tests.gpu.machine import Machine, write
from tests.pci_drivers import Drivers

PF, PORT, OTHER_PORT = "0000:01:00.0", "0000:02:00.0", "0000:02:00.1"
KERNELS, OPERATORS = "0000:01:10.0", "0000:01:10.2"
RESOURCE = "intel.com/dpdk"
PLUGIN = {
    "config": {"resourceList": [{"resourceName": "dpdk", "selectors": {"drivers": ["vfio-pci"]}}]}
}
VFIO = {"type": "vfio"}


class Node:
    """eth1 has two functions, one of them bound by the operator. eth2 and eth3 share a card."""

    def __init__(self, folder):
        self.machine = Machine(folder)
        self.kernel = Drivers(self.machine.root)
        pf = self.nic(PF, "eth1", sriov_totalvfs=7)
        functions = (self.nic(KERNELS, "eth4", "igbvf"), self.nic(OPERATORS, None, "vfio-pci"))
        for number, function in enumerate(functions):
            (pf / f"virtfn{number}").symlink_to(f"../{function.name}")
            (function / "physfn").symlink_to(f"../{PF}")
        self.nic(PORT, "eth2")
        self.nic(OTHER_PORT, "eth3")
        self.rules = [
            {"match": {"name": "eth1"}, "sriov": {"vfs": 2}, "vfio": True},
            {"vfio": True},
        ]

    def nic(self, address, name, driver="igb", **files):
        folder = self.machine.pci(address, 0x8086, 0x10C9, 0x020000, driver, **files)
        if name:
            write(folder / "net" / name, address=f"02:00:00:00:00:0{name[-1]}", speed=1000, type=1)
            (folder / "net" / name / "device").symlink_to("../..")
            self.machine.link(f"sys/class/net/{name}", folder / "net" / name)
        return folder

    def isolate(self, *groups):
        for number, group in enumerate((*groups, [PF], [KERNELS], [OPERATORS])):
            self.kernel.group(number, *group)

    async def offer(self, *held):
        parsed = config(nics=self.rules, **{"sriov-device-plugin": PLUGIN})
        self.machine.host.recorded = True
        found = await scan.look(self.machine.host, parsed)
        ready = facts.Readiness()
        return offer.decide(facts.Facts("node", {}, parsed, found, ready, facts.held(held)))

    async def devices(self, *held):
        return {device.label: device for device in (await self.offer(*held)).inventory.devices}

    async def plan(self, *parts, held=(), name="db"):
        claim = allocated(name, *parts)
        return Record(claim, planner.plan(claim, await self.offer(*held), held))


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def function(request="vf", **consumed):
    return share(request, pci_name(PF), 10**8, type="sriov", vfs=1, **consumed)


def whole(request, address):
    return share(request, pci_name(address), 10**9)


def taken(record):
    return [(each.chain.kind, each.address) for each in record.state.attachments]


async def test_the_operators_function_is_counted_and_serves_vfio_alone(node):
    node.isolate([PORT], [OTHER_PORT])
    eth1 = (await node.devices())["eth1"]
    assert (eth1.attributes["vfio"], eth1.attributes["vfioFunctions"]) == (True, 1)
    assert (eth1.capacity["vfs"].value, eth1.capacity[RESOURCE].value) == (2, 1)
    first = await node.plan(function(), own("vf", {"type": "sriov"}))
    assert taken(first) == [("sriov", KERNELS)]
    with pytest.raises(Invalid, match=f"the operator has bound {OPERATORS}"):
        await node.plan(function(), own("vf", {"type": "sriov"}), held=[first], name="second")
    both = await node.plan(function("a"), function("b"), own("a", VFIO), own("b", VFIO))
    assert sorted(taken(both)) == [("vfio", KERNELS), ("vfio", OPERATORS)]
    assert (await node.devices(both))["eth1"].capacity["vfs"].value == 2


async def test_a_config_for_sriov_cni_serves_a_resource_of_bound_functions(node):
    node.isolate([PORT], [OTHER_PORT])
    keys = {"type": "sriov", "ipam": static("10.0.0.5")}
    record = await node.plan(function(**{capacity_name(RESOURCE): 1}), own("vf", keys))
    assert taken(record) == [("vfio", OPERATORS)]
    (attachment,) = record.state.attachments
    result = vfio.result(attachment, "/ns", {"ips": [{"address": "10.0.0.5/24"}]})
    assert result["interfaces"][0]["mac"].startswith("02:")
    assert (attachment.if_name, attachment.has_link, attachment.limits) == ("net1", False, {})


async def test_without_the_rules_word_nothing_is_offered_to_vfio(node):
    node.isolate([PORT], [OTHER_PORT])
    node.rules[0]["vfio"] = False
    devices = await node.devices()
    assert {name: device.attributes["vfio"] for name, device in devices.items()} == {
        "eth1": False,
        "eth2": True,
        "eth3": True,
    }
    assert devices["eth1"].capacity["vfs"].value == 1
    with pytest.raises(Invalid, match="its rule does not allow it"):
        await node.plan(function(), own("vf", VFIO))


@pytest.mark.parametrize("mode", ["behind no IOMMU", "no-IOMMU mode"])
async def test_nothing_goes_to_vfio_that_no_iommu_confines(node, mode):
    if mode == "no-IOMMU mode":
        node.isolate([PORT], [OTHER_PORT])
        node.kernel.no_iommu_mode()
    devices = await node.devices()
    assert not any(device.attributes["vfio"] for device in devices.values())
    assert RESOURCE not in devices["eth1"].capacity
    assert any(OPERATORS in note and mode in note for note in (await node.offer()).inventory.notes)
    for part in (function("nic"), whole("nic", PORT)):
        with pytest.raises(Invalid, match=mode):
            await node.plan(part, own("nic", VFIO))


async def test_two_ports_of_one_group_go_only_together_and_stay_in_the_slice(node):
    node.isolate([PORT, OTHER_PORT])
    before = await node.devices()
    assert (before["eth2"].attributes["vfio"], before["eth3"].attributes["iommuGroup"]) == (
        False,
        0,
    )
    parts = whole("a", PORT), whole("b", OTHER_PORT), own("a", VFIO)
    with pytest.raises(Invalid, match=f"group 0 also has {OTHER_PORT}"):
        await node.plan(*parts, own("b", {"type": "host-device"}))
    record = await node.plan(*parts, own("b", VFIO))
    for name, address in (("eth2", PORT), ("eth3", OTHER_PORT)):
        (node.machine.root / "sys/class/net" / name).unlink()
        (node.kernel.folder(address) / "driver").unlink()
        (node.kernel.folder(address) / "driver").symlink_to("vfio-pci")
    assert await node.devices(record) == before
    node.machine.unplug(2)
    assert (await node.devices(record))["eth2"].unhealthy == "it is gone from the PCI bus"


async def test_the_hosts_uplink_is_refused_even_where_its_rule_names_it(node):
    node.isolate([PORT], [OTHER_PORT])
    write(node.machine.root / "proc/net", route="eth2 0 0 0 0 0 0 00000000")
    node.rules.insert(0, {"match": {"name": "eth2"}, "vfio": True})
    assert (await node.devices())["eth2"].attributes["vfio"] is False
    with pytest.raises(Invalid, match="carries the host's default route"):
        await node.plan(whole("nic", PORT), own("nic", VFIO))


def a_disk_has_its_address(node):
    (node.machine.root / "sys/class/net/eth2").unlink()
    node.machine.unplug(2)
    node.machine.pci(PORT, 0x144D, 0xA808, 0x010802, "nvme")
    node.kernel.group(9, PORT)


@pytest.mark.parametrize(
    ("change", "address", "cause"),
    [
        (a_disk_has_its_address, PORT, "no such link"),
        (lambda node: (node.machine.root / "sys/class/net/eth4").unlink(), KERNELS, "no such link"),
        (lambda node: node.rules[0].update(vfio=False), KERNELS, "rule does not allow"),
        (lambda node: node.rules[1].update(vfio=False), PORT, "rule does not allow"),
        (
            lambda node: write(node.machine.root / "proc/net", route="eth2 0 0 0 0 0 0 00000000"),
            PORT,
            "default route",
        ),
    ],
)
async def test_a_plan_that_outlasts_a_reboot_is_checked_again(node, change, address, cause):
    node.isolate([PORT], [OTHER_PORT])
    parts = function("a"), function("b"), whole("c", PORT), *(own(name, VFIO) for name in "abc")
    planned = {each.address: each for each in (await node.plan(*parts)).state.attachments}

    async def refusal(address):
        now = (await node.offer()).facts
        return vfio.refusal(planned[address], now.config, now.host_links, planned, planned)

    assert [await refusal(each) for each in planned] == ["", "", ""]
    change(node)
    assert cause in await refusal(address)


async def test_a_whole_nic_that_the_operator_has_bound_serves_vfio_alone(node):
    node.nic("0000:03:00.0", None, "vfio-pci")
    node.isolate([PORT], [OTHER_PORT], ["0000:03:00.0"])
    device = (await node.devices())["0000:03:00.0"]
    assert (device.attributes["driver"], device.attributes["vfio"]) == ("vfio-pci", True)
    part = exclusive("nic", device.name, "nic")
    assert taken(await node.plan(part, own("nic", VFIO))) == [("vfio", "0000:03:00.0")]
    with pytest.raises(Invalid, match="cannot serve host-device"):
        await node.plan(part, own("nic", {"type": "host-device"}))


@pytest.mark.parametrize(
    ("part", "keys", "more", "cause"),
    [
        (function("nic"), {"plugins": [VFIO, {"type": "tuning"}]}, {}, "tuning needs a link"),
        (function("nic"), VFIO | {"ipam": {"type": "dhcp"}}, {}, "dhcp needs a link"),
        (function("nic"), VFIO, {"runtimeConfig": {"bandwidth": {}}}, "shaping needs a link"),
        (function("nic"), VFIO, {"runtimeConfig": {"mac": "none"}}, "expected a unicast"),
        (function("nic"), VFIO | {"mtu": 9000}, {}, "mtu: a claim may not set"),
        (function("nic"), VFIO | {"trust": "on"}, {}, "trust: a claim may not set"),
        (function("nic"), VFIO | {"vlan": 7}, {}, "does not hold the id 7"),
        (whole("nic", PORT), VFIO | {"mac": "02:00:00:00:00:09"}, {}, "only on a virtual function"),
        (share("nic", pci_name(PORT), 10**8), VFIO, {}, "drop its bandwidth request"),
    ],
)
async def test_what_cannot_be_done_without_a_link_is_refused(node, part, keys, more, cause):
    node.isolate([PORT], [OTHER_PORT])
    with pytest.raises(Invalid, match=cause):
        await node.plan(part, own("nic", keys, **more))
