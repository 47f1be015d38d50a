"""What the pages are given, for clusters that the lab does not have."""

from dataclasses import replace

import msgspec
import pytest

from cni import DRIVER as NETWORK_DRIVER
from cni.api.network import NetworkObject
from dra.kube.objects import Metadata
from drayard.console import networks, nodes, pending, profile_form, storage, topology
from drayard.scheduling.components import Component
from gpu import DRIVER as GPU_DRIVER
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api import dataset
from lvm.api.logicalvolume import LogicalVolume
from lvm.api.snapshots import VolumeSnapshotContent
from tests.drayard.console import fleet
from tests.drayard.scheduling import objects as api

NUMA = "resource.kubernetes.io/numaNode"


def gpus(node, *devices):
    listed = [api.device(name, {"type": "gpu", **place}, **rest) for name, place, rest in devices]
    return api.resource_slice(node, listed, driver=GPU_DRIVER)


def typed(model, *objects):
    found = (msgspec.convert(obj, model) for obj in objects)
    return {obj.metadata.key: obj for obj in found}


def test_bars_count_whole_devices_and_add_up_shares():
    first, second = (gpus(node, ("a", {}, {}), ("b", {}, {})) for node in ("n1", "n2"))
    nic = api.device("eth1", {"type": "nic"}, capacity={"bandwidth": "1G"}, shared=True)
    nics = api.resource_slice("n1", [nic], driver=NETWORK_DRIVER)
    shares = [api.share(nics, "eth1", bandwidth=amount) for amount in ("500M", "100M")]
    held = api.holder("job", api.share(first, "a"), *shares)
    machines = api.node("n1"), api.node("n2", unschedulable=True)
    overview = nodes.overview(api.cluster(*machines, first, second, nics, held))
    assert [(bar.title, bar.used, bar.total, bar.fraction) for bar in overview.totals] == [
        ("GPUs", "1", "4", 0.25),
        ("Bandwidth", "600M", "1G", 0.6),
    ]
    assert [card.troubles for card in overview.nodes] == [[], ["cordoned"]]


def test_devices_hang_under_their_roots_and_those_under_their_numa_nodes():
    taint = {"taints": [{"key": "lost", "effect": "NoSchedule"}]}
    published = gpus(
        "n1",
        ("far", {NUMA: 10, api.ROOT: "pci0000:80"}, taint),
        ("near", {NUMA: 2, api.ROOT: "pci0000:00"}, {}),
        ("nowhere", {}, {}),
    )
    held = api.holder("job", api.share(published, "near"), pod="trainer")
    picture = topology.picture(api.cluster(api.node("n1"), published, held), "n1")
    assert [
        (numa.name, root.name, tile.label, tile.state, [holder.name for holder in tile.holders])
        for numa in picture.numa
        for root in numa.roots
        for tile in root.tiles
    ] == [
        ("2", "pci0000:00", "near", "full", ["web/trainer"]),
        ("10", "pci0000:80", "far", "unhealthy", []),
        ("", "", "nowhere", "free", []),
    ]
    assert picture.card.troubles == ["1 unhealthy"]


def test_a_holder_is_shown_with_its_share_and_its_interface():
    nic = api.device("eth1", {"type": "nic"}, capacity={"bandwidth": "1G"}, shared=True)
    nics = api.resource_slice("n1", [nic], driver=NETWORK_DRIVER)
    share = api.share(nics, "eth1", bandwidth="500M")
    held = api.holder("job", share)
    network = {"interfaceName": "net1", "ips": ["203.0.113.5/24"]}
    held["status"]["devices"] = [share | {"networkData": network}]
    (tile,) = topology.picture(api.cluster(nics, held), "n1").numa[0].roots[0].tiles
    assert tile.state == "shared"
    assert tile.holders == [topology.Holding("web/job", "web/job", "500M", "net1 203.0.113.5/24")]


def test_a_range_of_ids_is_one_tile_that_says_who_holds_which():
    ids = [api.device(f"vlan-{number}", {"type": "vlan"}) for number in range(100)]
    pool = api.resource_slice("", ids, driver=NETWORK_DRIVER, pool="ids", allNodes=True)
    cluster = api.cluster(pool, api.holder("private", api.share(pool, "vlan-7")))
    (tile,) = topology.picture(cluster, "").numa[0].roots[0].tiles
    assert (tile.label, tile.gauges[0].used, tile.gauges[0].total) == ("VLAN ids", "1", "100")
    assert [(holder.name, holder.amount) for holder in tile.holders] == [("web/private", "vlan-7")]


def test_reservations_are_part_of_their_networks_tile_and_an_unready_network_has_one():
    def published(pool, attributes, **rest):
        device = api.device("db", {"name": "db"} | attributes, **rest)
        return api.resource_slice("", [device], driver=NETWORK_DRIVER, pool=pool, allNodes=True)

    def reservation(pod, address):
        own = {"podNamespace": "web", "podName": pod, "address": address}
        return published(f"cluster/db/{address}/network", {"type": "reserved-address"} | own)

    whole = {"capacity": {"addresses": "1"}, "shared": True}
    pool = published("cluster/db/network", {"type": "network"}, **whole)
    here, away = reservation("db-0", "10.0.0.1"), reservation("db-1", "10.0.0.2")
    held = api.holder("net", api.share(here, "db"), pod="db-0")
    broken = {"typo": NetworkObject(Metadata("typo"), {"parent": "eth1"})}
    picture = topology.picture(api.cluster(pool, here, away, held, networks=broken), "")
    tile, unready = picture.numa[0].roots[0].tiles
    assert [(bar.used, bar.total) for bar in picture.card.gauges] == [("2", "3")]
    assert [(holder.name, holder.amount) for holder in tile.holders] == [
        ("web/db-0", "sticky"),
        ("web/db-1", "reserved"),
    ]
    assert (unready.label, unready.state) == ("typo", "unhealthy")
    assert picture.card.troubles == ["1 network not ready"]


def test_the_limit_on_cards_never_hides_a_node_in_trouble():
    machines = [api.node(f"n{number}", unschedulable=number == 7) for number in range(9)]
    overview = nodes.overview(api.cluster(*machines), limit=2)
    assert ([card.name for card in overview.nodes], overview.matching) == (["n0", "n7"], 9)


def test_a_holder_of_a_deleted_network_stays_in_sight():
    device = api.device("db", {"type": "network"}, capacity={"addresses": "9"}, shared=True)
    gone = api.resource_slice("", [device], driver=NETWORK_DRIVER, pool="cluster/db/network")
    cluster = api.cluster(api.holder("net", api.share(gone, "db", addresses="1"), pod="db-0"))
    (card,) = networks.listing(cluster).networks
    assert (card.name, card.ready, card.holders[0].name) == ("db", False, "web/db-0")
    assert nodes.overview(cluster).pools.troubles == ["1 missing"]


@pytest.mark.parametrize("may_read_networks", [True, False])
def test_ipv6_pools_have_a_total_of_their_own(may_read_networks):
    made = [fleet.network("a", "10.0.0.0/24", "254"), fleet.network("b", "2001:db8::/64", "1G")]
    objects = typed(NetworkObject, *(network for network, _ in made if may_read_networks))
    cluster = api.cluster(*(published for _, published in made), networks=objects)
    totals = [(bar.title, bar.total) for bar in nodes.overview(cluster).totals]
    assert totals == [("Addresses", "254"), ("IPv6 addresses", "1G")]


def test_a_range_that_two_networks_share_is_counted_once():
    made = [fleet.network(name, "10.0.0.0/24", "100") for name in ("a", "b")]
    status = {"status": {"addresses": {"total": 254, "used": 4}}}
    objects = typed(NetworkObject, *(network | status for network, _ in made))
    cluster = api.cluster(*(published for _, published in made), networks=objects)
    assert [(bar.used, bar.total) for bar in nodes.overview(cluster).totals] == [("4", "254")]
    assert [card.gauges[0].free for card in networks.listing(cluster).networks] == ["250", "250"]


def test_only_so_many_pods_are_explained_and_the_filter_finds_the_others():
    cluster = api.cluster(*(api.pod(f"job-{number}") for number in range(100, 140)))
    chosen = pending.choose(cluster, "")
    assert (len(chosen.pods), chosen.matching) == (pending.MOST_PODS, 40)
    assert [pod.metadata.name for pod in pending.choose(cluster, "JOB-139").pods] == ["job-139"]


def test_the_bandwidth_of_a_nic_with_no_vf_left_is_not_free():
    amounts = {"bandwidth": "1G", "vfs": "1"}
    nic = api.device("eth1", {"type": "sriov"}, capacity=amounts, shared=True)
    nics = api.resource_slice("n1", [nic], driver=NETWORK_DRIVER)
    held = api.holder("job", api.share(nics, "eth1", bandwidth="100M", vfs="1"))
    totals = nodes.overview(api.cluster(api.node("n1"), nics, held)).totals
    assert [(bar.free, bar.unavailable) for bar in totals] == [("0", "900M"), ("0", "")]


def test_a_network_warns_only_of_nodes_that_it_is_for_and_an_unready_one_has_nothing_free():
    network, published = fleet.network("db", "10.0.0.0/24", "14")
    network["spec"]["nodeSelector"] = {"rack": "a"}
    absent = [{"reason": f"why {name}", "count": 1, "nodes": [name]} for name in "ab"]
    machines = [api.node(name, labels={"rack": name}) for name in "ab"]

    def card(**status):
        objects = typed(NetworkObject, network | {"status": status})
        return networks.listing(api.cluster(*machines, published, networks=objects)).networks[0]

    assert card(notReady=absent).troubles == ["not ready on 1 node (a): why a"]
    failing = {"type": "Ready", "status": "False", "reason": "NoNodeIsReady", "message": "none"}
    (bar,) = card(conditions=[failing | {"observedGeneration": 1}]).gauges
    assert (bar.free, bar.unavailable) == ("0", "14")


def test_a_cordon_shows_on_the_volumes_and_the_dataset_copies_of_its_group():
    node, _, *_, group = fleet.machine("n1")
    sealed = api.device(dataset.device_name("ml", "llama"), {"type": "dataset"})
    sealed["taints"] = [{"key": "drayard.io/cordoned", "effect": "NoSchedule"}]
    (copy,) = fleet.shared("n1", "dataset", STORAGE_DRIVER, sealed)
    fleet.cordon(node, STORAGE_DRIVER, "volume-group", "ssd", "worn")
    status = {"observedGeneration": 1, "readyNodes": 1, "nodes": [{"name": "n1", "phase": "Ready"}]}
    llama = fleet.made("Dataset", "llama", "ml", spec={"size": "1Gi", "fill": {}}, status=status)
    cluster = api.cluster(
        *(node, group, copy),
        datasets=typed(dataset.Dataset, llama),
        volumes=typed(LogicalVolume, fleet.volume("pvc-1", "n1", "1Gi")),
    )
    listing = storage.listing(cluster, [], "")
    (card,), (row,) = listing.datasets.rows, listing.volumes.rows
    assert (card.state, card.ready_nodes, card.copies[0].state) == ("unready", 0, "Cordoned")
    assert (row.phase, row.trouble) == ("Cordoned", "device class ssd: cordoned (worn)")


def test_a_snapshot_goes_by_its_own_name_and_one_that_was_refused_is_listed():
    def content(name, **status):
        reference = {"namespace": "db", "name": name}
        spec = {"source": {"volumeHandle": "pvc-1"}, "volumeSnapshotRef": reference}
        return fleet.made("VolumeSnapshotContent", name, spec=spec, status=status)

    pvc = {"namespace": "db", "name": "data"}
    volumes = typed(
        LogicalVolume,
        fleet.volume("pvc-1", "n1", "1Gi", claim=pvc),
        fleet.volume("snap-1", "n1", "1Gi", claim=pvc, snapshot=True),
    )
    taken = content("monday", snapshotHandle="snap-1")
    contents = typed(VolumeSnapshotContent, taken, content("friday", error={"message": "no room"}))
    _, _, *_, group = fleet.machine("n1")
    listing = storage.listing(api.cluster(group, volumes=volumes), [*contents.values()], "day")
    assert [(row.title, row.caption, row.phase, row.trouble) for row in listing.snapshots.rows] == [
        ("db/friday", "of db/data", "Failed", "no room"),
        ("db/monday", "of db/data", "Ready", ""),
    ]


def test_a_controller_that_is_away_is_told_where_it_has_work():
    unused = api.cluster(unloaded=frozenset())
    used = replace(unused, networks=typed(NetworkObject, fleet.network("a", "10.0.0.0/24", "9")[0]))
    served = replace(used, controllers=typed(Component, fleet.agent("n1")))
    assert nodes.remarks(unused) == nodes.remarks(served) == []
    assert "controller is not running" in nodes.remarks(used)[0]


def test_a_clash_between_devices_is_shown_at_the_field_that_causes_it():
    forms = {"gpu": "1", "volume": "size=1Gi,mount=/m"}
    first = profile_form.read({"shortForms": {"dataset": "llama,mount=/m"}}).claim.text
    body = {"name": "p", "namespace": "web", "devices": first, "shortForms": forms}
    assert [error.path for error in profile_form.read(body).parsed.errors] == ["shortForms.volume"]
