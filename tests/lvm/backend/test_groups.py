"""A class with several volume groups, from the node's report to the controller's choice."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra.base.errors import Problem
from dra.claim import Allocation, Claim
from dra.device import Topology
from dra.kube.objects import Metadata, WatchedNode
from dra.ledger import Record
from lvm import io_shares, offer
from lvm.api import accounting
from lvm.api.io_limits import Limits
from lvm.api.names import Domain
from lvm.api.sizes import GIB, MIB
from lvm.backend import groups
from lvm.backend.report import Disk, Group, Report, Volume
from lvm.controller import extender
from lvm.controller.accounting import Accounting, SpaceRequest
from tests.lvm.rig import SSD, config

THIN = {"name": "thin", "volume-group": "fast", "type": "thin"}
THIN["thin-pool"] = {"name": "pool", "overprovision-ratio": 1}


def report(*free):
    """`fast`, and the groups that follow it, with so many GiB free."""
    found = {}
    for number, size in enumerate(free, start=1):
        name = accounting.group_name("fast", number)
        tags = {groups.FORMAT, groups.tag("follows", "fast"), groups.tag("number", number)}
        pool = {"pool": Volume(name, "pool", GIB, "twi-aotz--")}
        disks = (Disk(f"/dev/disk{number}", size * GIB),)
        found[name] = Group(name, 100 * GIB, 4 * MIB, disks, pool, tags=frozenset(tags))
    return Report(found)


def node(found):
    expanded = groups.expand(config(SSD), found)
    account = accounting.encode(offer.node_account(expanded, found, []))
    annotations = offer.capacity_annotations(expanded, found) | {accounting.ANNOTATION: account}
    return Metadata(name="n", annotations=annotations)


def counted(found):
    counting = Accounting()
    counting.node_changed("n", None, WatchedNode(node(found)))
    return counting


def test_each_group_is_a_device_of_the_class_on_its_own_root():
    found = report(2, 3)
    roots = {"fast": Topology(pcie_root="a"), "fast-group2": Topology(pcie_root="b")}

    devices = offer.inventory(groups.expand(config(SSD), found), found, roots).devices

    assert [(d.name, d.topology.pcie_root, d.capacity["size"].value // GIB) for d in devices] == [
        ("ssd", "a", 2),
        ("ssd-group2", "b", 3),
    ]
    assert {(d.attributes["class"], d.attributes["default"]) for d in devices} == {("ssd", True)}


def test_a_class_goes_on_without_its_first_group_and_no_name_moves():
    found = Report({"fast-group2": report(2, 3).groups["fast-group2"]})

    assert counted(found).groups_on("n", "") == ("ssd-group2",)
    assert counted(found).largest("n", "ssd") == 3 * GIB


def test_a_lost_group_that_a_claim_is_using_stays_as_an_unhealthy_device():
    expanded = groups.expand(config(SSD), report(2), in_use={"ssd-group2"})

    _, lost = offer.inventory(expanded, report(2), {}, held={"ssd-group2": Limits()}).devices

    assert lost.unhealthy == "there is no volume group fast-group2 on this node"


def test_a_class_offers_what_one_volume_could_have_and_the_extender_knows_of_the_rest():
    about = node(report(2, 3))
    pod = Metadata(annotations={"capacity.topolvm.io/00default": str(4 * GIB)})

    for name, size in {"ssd": 3, "00default": 3, "ssd-group1": 2, "ssd-group2": 3}.items():
        assert about.annotations[f"capacity.topolvm.io/{name}"] == str(size * GIB)
    assert "less than 4Gi" in extender.objection(pod, about, Domain(), volumes=1)
    assert extender.objection(pod, about, Domain(), volumes=2) == ""


@given(st.lists(st.integers(0, 8), min_size=1, max_size=3), st.lists(st.integers(1, 5), max_size=4))
def test_a_pods_volumes_are_placed_if_there_is_any_way_and_overdraw_no_group(free, sizes):
    counting = counted(report(*free))
    names = counting.groups_on("n", "ssd")

    def fits(pairs):
        return all(
            sum(size for name, size in pairs if name == group) <= room
            for group, room in zip(names, free, strict=True)
        )

    placed = counting.place("n", [SpaceRequest("", names, size * GIB) for size in sizes])

    ways = itertools.product(names, repeat=len(sizes))
    assert (placed is not None) == any(fits(list(zip(way, sizes, strict=True))) for way in ways)
    assert fits([(space.classes[0], space.size // GIB) for space in placed or ()])


def test_a_thick_and_a_thin_class_share_each_groups_throughput():
    def claim(device, mebibytes):
        consumed = {"size": GIB, "throughput": mebibytes * MIB}
        return Claim("uid", "web", "db", (Allocation("disk", "n/p", device, "s", consumed),), ())

    found = report(2, 3)
    both = groups.expand(config(SSD | {"throughput": "100Mi"}, THIN), found)
    records = [Record(claim("ssd", 70), None)]

    devices = offer.inventory(both, found, {}, held=io_shares.held(records)).devices

    offered = {device.name: device.capacity["throughput"].value // MIB for device in devices}
    assert offered == {"ssd": 100, "thin": 30, "ssd-group2": 100, "thin-group2": 100}
    io_shares.admit(claim("thin", 30), records, both)
    io_shares.admit(claim("thin-group2", 100), records, both)
    with pytest.raises(Problem, match="fast has 30Mi of throughput left, and 31Mi is needed"):
        io_shares.admit(claim("thin", 31), records, both)
