"""All that this node offers, decided from what was found. No I/O happens here."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from cni import DRIVER, link_types
from cni.api import parents
from cni.config import Config, Network
from cni.discovery import devices, networks, nics, resources
from cni.discovery.facts import Facts, ids_of_host, ids_of_pods
from cni.discovery.nics import Nic
from cni.links import Link
from dra.cordons import DeviceRef
from dra.device import Device, Inventory, Value, Withheld
from dra.slices import pool_name

_MAX_ATTRIBUTES = 32 - 5
"""Of a device, with its capacities, beside its type and its topology."""


class NodeInventory(Inventory, frozen=True):
    of_cluster: tuple[Device, ...] = ()
    """Networks that this node does not publish, though only it knows their health here."""

    def find(self, type: str, name: str) -> Device | None:
        shared = (
            device for device in self.of_cluster if (device.type, device.name) == (type, name)
        )
        return super().find(type, name) or next(shared, None)


class Offer(Struct, frozen=True):
    facts: Facts
    nics: Mapping[str, Nic]
    obstacles: Mapping[str, str]
    """Why a network cannot work here; empty where it can."""
    parents: Mapping[str, Link]
    """By the network's name."""
    carried: Mapping[str, Sequence[str]]
    """By a NIC's id, the networks whose parent it is."""
    inventory: Inventory

    def reason_against(self, network: Network) -> str:
        """Why no new claim is to get it here; empty where one may."""
        if network.terminating:
            return networks.DELETED
        return self.obstacles[network.name] or self._cordon_of_parent(network)

    def _cordon_of_parent(self, network: Network) -> str:
        parent = self.parents.get(network.name)
        nic = self.nics.get(parent.id) if parent else None
        device = self.inventory.find(nic.terms.type, nic.link.id) if nic else None
        if device and (cordon := self.facts.cordons.covering(DeviceRef.of(DRIVER, device))):
            return f"its parent {device.label} is {cordon.state}"
        return ""

    @property
    def awaiting_blocks(self) -> frozenset[str]:
        """The networks that would work here if this node had a block of their pool."""
        return frozenset(
            network.name
            for network in self.facts.config.networks
            if self.reason_against(network) == networks.NO_BLOCK
        )


def decide(facts: Facts) -> Offer:
    config, parent_links = facts.config, networks.parents(facts)
    carried = _carried(config, parent_links)
    any_carried = {**facts.held.parents, **{nic: names[0] for nic, names in carried.items()}}
    chosen, withheld = nics.choose(
        facts.host_links, config, facts.held.nics, facts.faults, any_carried
    )
    parentless = [
        network
        for network in config.networks
        if not (network.parent or network.of_tenant or network.chain.kind == "sriov")
    ]
    offered = [
        devices.of_nic(
            nic,
            facts.readiness.plugins,
            carried.get(name, ()),
            [
                network.name
                for network in parentless
                if link_types.can_carry(nic.link, network.chain.kind)
            ],
            _of_vfio(nic, facts),
        )
        for name, nic in sorted(chosen.items())
    ]
    notes = [*facts.host_links.notes, *_notes(facts, chosen), *lost_guarantees(carried, chosen)]
    notes += (*resources.notes(config), *filter(None, map(_overflow, offered)))
    obstacles, unpublished = {}, []
    for network in config.networks:
        name = network.name
        obstacle = networks.obstacle(network, parent_links.get(name), facts, chosen)
        obstacles[name] = obstacle
        elsewhere = network.cluster_wide or network.terminating
        if elsewhere:
            unpublished.append(devices.of_network(network, None, obstacle))
        if network.terminating:
            withheld.append(Withheld(name, "network", networks.DELETED))
        elif obstacle and (elsewhere or name not in facts.held.networks):
            withheld.append(Withheld(name, "network", obstacle))
        elif elsewhere:
            notes.append(f"the network {name} works here; the controller publishes it")
        else:
            offered.append(devices.of_network(network, _addresses(network, facts), obstacle))
    offered += _ids(facts, withheld)
    inventory = NodeInventory(
        tuple(offered), tuple(withheld), tuple(notes), of_cluster=tuple(unpublished)
    )
    return Offer(facts, chosen, obstacles, parent_links, carried, inventory)


def lost_guarantees(
    carried: Mapping[str, Sequence[str]], chosen: Mapping[str, Nic]
) -> Iterator[str]:
    for device, names in carried.items():
        if (nic := chosen.get(device)) and nic.rule.reserve:
            yield (
                f"{nic.link.name} is the parent of the network {names[0]}, whose pods need not ask "
                "for bandwidth, so they can use the host's reserve while no claim has a share; "
                "have the claims ask for bandwidth"
            )


def ids_of_networks(config: Config, kind: str) -> dict[int, str]:
    return {
        network.vlan: f"it is the VLAN of the network {network.name}"
        for network in config.networks
        if network.vlan and kind == "vlan"
    }


def _of_vfio(nic: Nic, facts: Facts) -> Mapping[str, Value]:
    if not facts.config.allows_vfio:
        return {}
    from cni.discovery import vfio

    return vfio.attributes(nic, facts.config, facts.host_links)


def _ids(facts: Facts, withheld: list[Withheld]) -> Iterator[Device]:
    for kind, ranges in facts.config.id_ranges.items():
        used = ids_of_pods(facts.held, kind, uncounted_by=pool_name(facts.node, kind))
        scopes = {tag: id_range.scope for id_range in ranges for tag in id_range.numbers}
        used = {tag: why for tag, why in used.items() if scopes.get(tag) == "node"}
        used |= ids_of_host(facts.host_links, kind) | ids_of_networks(facts.config, kind)
        used = {tag: why for tag, why in used.items() if tag in scopes}
        withheld += [Withheld(f"{kind}-{tag}", kind, why) for tag, why in sorted(used.items())]
        yield from devices.of_ids(kind, ranges, "node", frozenset(used))


def _addresses(network: Network, facts: Facts) -> int | None:
    if not network.pool:
        return None
    counted = facts.held.counted.get((pool_name(facts.node, "network"), network.name), 0)
    return network.pool.capacity(
        facts.node, facts.held.addresses | facts.foreign, counted, facts.blocks or ()
    )


def _carried(config: Config, parent_links: Mapping[str, Link]) -> dict[str, list[str]]:
    """The operator's closed networks come first, since a device may lack room for all names."""
    carried = defaultdict(list)
    for network in sorted(config.networks, key=lambda each: (each.of_tenant, not each.closed)):
        if parent := parent_links.get(network.name):
            carried[parent.id].append(network.name)
    return dict(carried)


def _overflow(nic: Device) -> str:
    known = [(name, value) for name, value in nic.attributes.items() if value not in (None, "")]
    lost = parents.networks_in(dict(known[_MAX_ATTRIBUTES - len(nic.capacity) :]), parentless=True)
    if not lost:
        return ""
    return (
        f"{nic.label} has no room to name {len(lost)} of its networks, such as {lost[0]}; "
        "a claim for a share of it beside them must select it by its name"
    )


def _notes(facts: Facts, chosen: Mapping[str, Nic]) -> Iterator[str]:
    if facts.labels is None and any(network.node_selector for network in facts.config.networks):
        yield "networks' node selectors are not checked without a cluster"
    for nic in chosen.values():
        name, hardware = nic.link.name, nic.link.hardware
        if (
            not nic.terms.bandwidth
            and not nic.terms.attachments
            and nic.link.has_netdev
            and not nic.unhealthy
        ):
            yield f"{name} reports no speed; to share it by bandwidth, set `bandwidth` in a rule"
        if (port := nic.link.rdma_port) and port.obstacle:
            yield f"{name} is offered without RDMA: {port.obstacle}"
        if len(nic.resources) > resources.MAX_PER_NIC:
            yield f"{name} has more than the limit of {resources.MAX_PER_NIC} resources; merge some"
        if nic.rule.sriov and hardware and len(hardware.vfs) < nic.rule.sriov.vfs:
            yield (
                f"{name} has {len(hardware.vfs)} of the {nic.rule.sriov.vfs} VFs that its rule "
                "asks for; they are made only while sriov_numvfs is 0, as that destroys the old"
            )
