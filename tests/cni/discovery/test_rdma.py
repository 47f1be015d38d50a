"""RDMA ports in sysfs, recorded on real machines or made up."""

import pytest

from cni.chain import parse
from cni.discovery import rdma, scan
from cni.driver import NetworkDriver
from cni.plan import Attachment, Port, Terms
from dra.host.machine import Host
from tests.cni.hosts import config
from tests.recordings import recording

CARD = "sys/devices/pci0000:00/0000:00:01.0"


async def discover(root, **keys):
    return await NetworkDriver.discover(Host(recording=root), config(**keys), ())


def write(root, files):
    """A value that begins with `->` is a link's target."""
    for name, text in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("->"):
            path.symlink_to(f"/{text[2:]}")
        else:
            path.write_text(text)
    return root


def card(*, ports=1, layer="InfiniBand", node_type="1: CA", mode="Y"):
    device = f"{CARD}/infiniband/mlx_0"
    files = {
        f"{CARD}/class": "0x020700",
        "sys/bus/pci/devices/0000:00:01.0": f"->{CARD}",
        "sys/class/infiniband/mlx_0": f"->{device}",
        "sys/class/infiniband_verbs/uverbs3/ibdev": "mlx_0",
        "sys/module/ib_core/parameters/netns_mode": mode,
        f"{device}/device": f"->{CARD}",
        f"{device}/node_type": node_type,
    }
    for port in range(1, ports + 1):
        files[f"{device}/ports/{port}/link_layer"] = layer
        files[f"{device}/ports/{port}/gids/0"] = f"fe80:0000:0000:0000:0002:c903:0000:000{port}"
        for name in (f"umad{port}", f"issm{port}"):
            files[f"sys/class/infiniband_mad/{name}/ibdev"] = "mlx_0"
            files[f"sys/class/infiniband_mad/{name}/port"] = str(port)
    return files


def netdev(name, port=0):
    home = f"{CARD}/net/{name}"
    return {
        f"sys/class/net/{name}": f"->{home}",
        f"{home}/device": f"->{CARD}",
        f"{home}/dev_port": str(port),
    }


async def test_eight_ports_with_no_ip_interface_are_offered_whole_and_the_roce_bond_is_not():
    devices = (await discover(recording("infiniband"))).devices
    assert [device.label for device in devices] == [f"mlx5_{n}" for n in (0, 1, 4, 5, 6, 7, 8, 9)]
    for device in devices:
        told = {name: device.attributes[name] for name in ("rdmaProtocol", "speed", "movable")}
        assert told == {"rdmaProtocol": "infiniband", "speed": 400 * 10**9, "movable": False}
        assert (device.shared, device.unhealthy) == (False, "")


async def test_a_recorded_ipoib_link_has_its_ports_guid_and_is_offered_once():
    (device,) = (d for d in (await discover(recording("i350"))).devices if d.attributes["rdma"])
    assert (device.label, device.attributes["rdmaDevice"]) == ("ib0", "mlx4_0")
    assert device.attributes["guid"] == "00:02:c9:03:00:f9:bf:a1"


async def test_each_port_of_a_recorded_card_is_a_device():
    devices = (await discover(recording("procfs"))).devices
    speeds = {d.label: d.attributes["speed"] // 10**9 for d in devices if d.attributes["rdma"]}
    assert speeds == {"hfi1_0": 100, "mlx4_0": 40, "mlx4_0-2": 40, "mlx5_0": 25}


async def test_recorded_cards_with_no_rdma_driver_are_named_and_not_offered():
    found = await discover(recording("x722"))
    assert sum("has no RDMA device" in note for note in found.notes) == 2
    assert not any(device.attributes["rdma"] for device in found.devices)


@pytest.mark.parametrize(
    ("keys", "protocol"),
    [
        ({}, "infiniband"),
        ({"layer": "Ethernet"}, "roce"),
        ({"layer": "Ethernet", "node_type": "4: RNIC"}, "iwarp"),
    ],
)
async def test_an_attribute_tells_the_protocols_apart(tmp_path, keys, protocol):
    (device,) = (await discover(write(tmp_path, card(**keys) | netdev("p0")))).devices
    assert device.attributes["rdmaProtocol"] == protocol


async def test_a_port_keeps_its_id_when_it_gets_an_ip_interface(tmp_path):
    bare = await discover(write(tmp_path, card(ports=2)))
    linked = await discover(write(tmp_path, netdev("ib0") | netdev("ib1", port=1)))
    assert [device.label for device in linked.devices] == ["ib0", "ib1"]
    assert [device.name for device in bare.devices] == [device.name for device in linked.devices]


async def test_a_port_whose_link_is_in_a_pod_is_not_offered_a_second_time(tmp_path):
    (write(tmp_path, card()) / CARD / "net").mkdir()
    assert (await discover(tmp_path)).devices == ()


@pytest.mark.parametrize(
    ("keys", "rule", "reason"),
    [
        ({"ports": 2, "mode": "N"}, {}, "exclusive mode cannot give to pods apart"),
        ({}, {"sriov": {"vfs": 2}}, "load ib_ipoib"),
        ({}, {"best-effort": 4}, "a pod can only have all of it"),
    ],
)
async def test_a_port_that_cannot_be_attached_is_not_offered(tmp_path, keys, rule, reason):
    found = await discover(write(tmp_path, card(**keys)), nics=[rule])
    assert found.devices == ()
    assert reason in found.withheld[0].reason


async def test_a_port_that_no_subnet_manager_has_activated_is_unhealthy(tmp_path):
    files = card() | {f"{CARD}/infiniband/mlx_0/ports/1/state": "2: INIT"}
    (device,) = (await discover(write(tmp_path, files))).devices
    assert "subnet manager" in device.unhealthy


@pytest.mark.parametrize(
    ("layer", "names"),
    [("InfiniBand", ["uverbs3", "umad2", "rdma_cm"]), ("Ethernet", ["uverbs3", "rdma_cm"])],
)
async def test_a_pod_gets_the_nodes_of_its_own_port_and_no_issm(tmp_path, layer, names):
    host = Host(recording=write(tmp_path, card(ports=2, layer=layer) | netdev("p1", port=1)))
    (link,) = (await scan.look(host, config())).links
    chain = parse({"type": "host-device"}, source="", default_name="any")

    def nodes(*, whole):
        return rdma.nodes(host, Attachment("net1", (), chain, ports=(Port(link, Terms(), whole),)))

    assert nodes(whole=True) == tuple(f"/dev/infiniband/{name}" for name in names)
    assert nodes(whole=False) == ()
