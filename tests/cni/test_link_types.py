"""What a claim may ask of an InfiniBand port, and of its functions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from cni import link_types
from cni.ipam import sticky
from cni.links import RdmaPort
from dra.base.errors import Problem
from tests.cni.authoring import allocated, exclusive, own, share, static, trusted
from tests.cni.hosts import GIGABIT, nic, offer_of, planned

GUID = "02:00:00:00:00:00:00:01"
ALLOWED = {"cni": {"allow": {"sriov": ["guid"]}}}
RULES = [{"match": {"name": "pf"}, "sriov": {"vfs": 2}}, {}]


def infiniband(name, guid, **more):
    port = RdmaPort(f"mlx_{name}", 1, "infiniband", partitions=(0x7FFF, 5))
    return nic(name, mac="00:" * 19 + guid, rdma=True, rdma_port=port, **more)


LINKS = (
    nic("eth1"),
    infiniband("ib0", "01"),
    replace(infiniband("bare", "02"), index=0, mac=""),
    infiniband("pf", "03", vfs=("vf0", "vf1")),
    *(infiniband(name, "00", pf="pf") for name in ("vf0", "vf1")),
)


def claim(device, entry, name="db"):
    if device == "pf":
        return allocated(name, share("ib", "pf", GIGABIT // 10, type="sriov", vfs=1), entry)
    whole = exclusive("ib", device, "nic") if device == "bare" else share("ib", device, GIGABIT)
    return allocated(name, whole, entry)


def with_guid(name):
    return claim("pf", own("ib", {"type": "sriov"}, runtimeConfig={"infinibandGUID": GUID}), name)


@pytest.mark.parametrize(
    ("device", "entry", "message"),
    [
        ("ib0", own("ib", {"type": "macvlan"}), "macvlan needs Ethernet"),
        ("eth1", own("ib", {"type": "ipoib"}), "ipoib needs InfiniBand"),
        ("eth1", own("ib", {"type": "rdma-device"}), "rdma-device needs InfiniBand"),
        ("bare", own("ib", {"type": "host-device"}), "it has no IP interface"),
        ("bare", own("ib", {"type": "rdma-device"}, ifName="net1"), "makes no interface"),
        ("ib0", trusted("ib", {"type": "rdma-device", "ipam": static("10.0.0.1")}), "drop ifName"),
        ("ib0", own("ib", {"type": "ipoib", "pkey": 5}), "pkey: a claim may not set this key"),
        ("ib0", trusted("ib", {"type": "ipoib", "pkey": "0x8006"}), "in the partition 0x0006"),
        ("ib0", trusted("ib", {"type": "ipoib", "pkey": 0x8000}), "expected a partition's key"),
        (
            "ib0",
            trusted("ib", {"type": "host-device", "guid": GUID}),
            "only an InfiniBand function",
        ),
        ("pf", own("ib", {"type": "sriov", "guid": GUID}), "guid: a claim may not set this key"),
        ("pf", trusted("ib", {"type": "sriov", "guid": "02:00"}), "is not a GUID"),
        ("pf", trusted("ib", {"type": "sriov", "vlan": 7}), "have no `vlan`"),
        ("pf", own("ib", {"type": "sriov", "mac": "02:00:00:00:00:01"}), "have no `mac`"),
        ("pf", own("ib", {"type": "sriov", "rdmaIsolation": True}), "netns_mode=0"),
    ],
)
def test_what_a_port_cannot_do_is_refused_with_the_cause(device, entry, message):
    with pytest.raises(Problem, match=message):
        planned([claim(device, entry)], *LINKS, nics=RULES)


def test_an_rdma_device_that_comes_alone_makes_no_link_but_waits_for_its_sandbox():
    (record,) = planned([claim("bare", own("ib", {"type": "rdma-device"}))], *LINKS)
    (attachment,) = record.state.attachments
    assert (attachment.names, attachment.ports[0].rdma.device) == (set(), "mlx_bare")
    assert record.state.has_interfaces


def test_a_pod_chooses_its_guid_only_where_the_operator_allows_it_and_no_other_has_it():
    with pytest.raises(Problem, match="may not choose a GUID"):
        planned([with_guid("db")], *LINKS, nics=RULES)
    with pytest.raises(Problem, match=f"claim web/db has the GUID {GUID}"):
        planned([with_guid("db"), with_guid("cache")], *LINKS, nics=RULES, **ALLOWED)


def test_a_sticky_pool_gives_an_infiniband_link_no_mac_address():
    claims = [
        claim("ib0", own("ib", {"type": "ipoib"})),
        claim("pf", own("ib", {"type": "sriov"}), "cache"),
    ]
    for record in planned(claims, *LINKS, nics=RULES):
        assert sticky.with_mac(record.state.attachments[0], "web", "db").runtime_config == {}


def test_functions_that_have_no_guid_get_different_ones():
    claims = [claim("pf", own("ib", {"type": "sriov"}), name) for name in ("db", "cache")]
    records = planned(claims, *LINKS, nics=RULES)
    guids = {record.state.attachments[0].ports[0].own_guid for record in records}
    assert len(set(map(link_types.parse_guid, guids))) == 2


@pytest.mark.parametrize(
    ("parent", "config", "obstacle"),
    [
        ("ib0", {"type": "ipoib", "pkey": "0x8005"}, ""),
        ("ib0", {"type": "ipoib", "pkey": 6}, "has not put it in the partition"),
        ("ib0", {"type": "macvlan"}, "needs Ethernet"),
        ("eth1", {"type": "ipoib"}, "needs InfiniBand"),
        ("bare", {"type": "ipoib"}, "no NIC on this node matches"),
    ],
)
def test_a_network_is_offered_only_on_a_parent_that_can_carry_it(parent, config, obstacle):
    offer = offer_of(*LINKS, networks=[{"name": "blue", "parent": parent, "config": config}])
    assert obstacle in offer.obstacles["blue"]
    assert bool(offer.inventory.find("network", "blue")) == (not obstacle)


def test_a_port_names_only_the_plugins_that_work_on_it():
    devices = offer_of(*LINKS).inventory.devices
    plugins = {
        device.name: [name.partition("/")[2] for name in device.attributes if "plugins." in name]
        for device in devices
    }
    assert (plugins["ib0"], plugins["bare"]) == (["host_device"], [])


@given(st.integers(1, 2**64 - 2))
def test_every_spelling_of_a_guid_reads_the_same(number):
    raw = number.to_bytes(8)
    spellings = (
        raw.hex(":"),
        raw.hex("-").upper(),
        raw.hex(":", 2),
        raw.hex(".", 2),
        f"0x{raw.hex()}",
    )
    assert set(map(link_types.parse_guid, spellings)) == {raw.hex(":")}
