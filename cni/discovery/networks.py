"""Can a network work on this node? No I/O happens here.

A reason names no node, so that a Network's status can count the nodes that give the same one.
"""

from collections.abc import Collection, Mapping

from cni import link_types
from cni.config import Network
from cni.discovery import nics
from cni.discovery.facts import Facts, ids_of_pods
from cni.discovery.nics import Nic
from cni.links import Link
from cni.sriov_resources import capacity_name

DELETED = "its Network is deleted, and stays only for the claims that hold it"
NO_BLOCK = "its pool has no free block for this node; add a range, or delete Nodes that are gone"
"""The last obstacle that is looked for, so it means that there is no other."""
_ON_A_NIC = ("macvlan", "ipvlan", "vlan", "vxlan", "ipoib")


def parents(facts: Facts) -> dict[str, Link]:
    """By name, of each network that is meant for this node and that finds one."""
    matches = {network.parent_match: network for network in facts.config.networks}
    links = {match: nics.parent_of(network, facts.host_links) for match, network in matches.items()}
    return {
        network.name: link
        for network in facts.config.networks
        if (link := links[network.parent_match]) and not _exclusion(network, facts)
    }


def obstacle(network: Network, parent: Link | None, facts: Facts, chosen: Mapping[str, Nic]) -> str:
    """Why it cannot; empty where it can. `chosen` are the NICs that the node offers."""
    return (
        _exclusion(network, facts)
        or _of_ids(network, facts)
        or (
            _of_parent(network, parent, facts)
            if network.parent
            else _of_claimed_nics(network, facts, chosen.values())
        )
        or facts.readiness.networks.get(network.name, "its CNI plugins have not been checked yet")
        or _of_blocks(network, facts)
    )


def _exclusion(network: Network, facts: Facts) -> str:
    """Why the config does not mean this node to have the network."""
    for key, value in network.node_selector.items():
        if facts.labels is not None and facts.labels.get(key) != value:
            return f"this node lacks the label {key}={value}"
    if network.pool and not network.pool.serves(facts.node):
        return "its pool has no address for this node"
    return ""


def _of_ids(network: Network, facts: Facts) -> str:
    if network.vlan and network.vlan in ids_of_pods(facts.held, "vlan", uncounted_by=""):
        return f"a pod still has the VLAN {network.vlan} as its private one"
    return ""


def _of_blocks(network: Network, facts: Facts) -> str:
    pool, blocks = network.pool, facts.blocks
    if (
        not pool
        or not pool.node_prefix
        or blocks is None
        or pool.capacity(facts.node, blocks=blocks)
    ):
        return ""
    return NO_BLOCK


def _of_parent(network: Network, parent: Link | None, facts: Facts) -> str:
    if not parent:
        return "no NIC on this node matches its parent"
    if fault := parent.fault or link_types.mismatch(parent, network.chain):
        return f"its parent {parent.name}: {fault}"
    if (holding := facts.held.nics.get(parent.id)) and not holding.terms.attachments:
        return f"claims that were promised bandwidth still hold its parent {parent.name}"
    if not (stacking := network.chain.stacking):
        return ""
    if parent.master and not network.vlan:
        return f"the kernel allows no {stacking} on its parent {parent.name}: {parent.host_use}"
    if (there := facts.held.stacking.get((parent.id, network.vlan or 0), stacking)) != stacking:
        return f"pods have {there} on its parent {parent.name}, which rules out {stacking}"
    if isinstance(mtu := network.chain.main.get("mtu"), int) and mtu > parent.mtu > 0:
        return f"its mtu {mtu} is larger than the {parent.mtu} of its parent {parent.name}"
    return ""


def _of_claimed_nics(network: Network, facts: Facts, offered: Collection[Nic]) -> str:
    """With no parent, its pods claim NICs or functions beside it."""
    working = [nic for nic in offered if not nic.unhealthy and _fits(network, nic)]
    whole = [nic for nic in working if nic.terms.type == "nic" and not _advertised(nic, facts)]
    movable = [nic for nic in whole if not nic.terms.pinned]
    match network.chain.kind:
        case "vfio":
            return _of_vfio(network, facts, working)
        case "sriov":
            return _of_functions(network, facts, working, needed=1)
        case "bond" if network.resource_name or network.vlan:
            return _of_functions(network, facts, working, needed=2)
        case "bond" if len(movable) < 2 and _of_functions(network, facts, working, needed=2):
            return "a bond needs two movable NICs or two with SR-IOV, and this node offers fewer"
        case "rdma-device" if network.resource_name:
            return _of_functions(network, facts, working, needed=1)
        case "rdma-device" if not any(nic.link.rdma for nic in working):
            return "this node offers no InfiniBand port"
        case "host-device" if not movable:
            return "this node offers no NIC that can move into a pod"
        case kind if kind in _ON_A_NIC and not whole:
            return "it has no parent, and this node offers no NIC to claim beside it"
    return ""


def _fits(network: Network, nic: Nic) -> bool:
    chain = network.chain.with_main(vlan=network.vlan) if network.vlan else network.chain
    return not link_types.mismatch(nic.link, chain, of_a_function=nic.terms.type == "sriov")


def _of_vfio(network: Network, facts: Facts, offered: Collection[Nic]) -> str:
    from cni.discovery import vfio

    able = [nic for nic in offered if not vfio.obstacle_of(nic, facts.config, facts.host_links)]
    if not able:
        return "this node offers nothing that can be bound to vfio-pci; see `drayard doctor` there"
    if network.resource_name or network.vlan:
        return _of_functions(network, facts, able, needed=1)
    return ""


def _of_functions(network: Network, facts: Facts, offered: Collection[Nic], *, needed: int) -> str:
    pfs, what = [nic for nic in offered if nic.terms.type == "sriov"], "SR-IOV functions"
    if name := network.resource_name:
        if not (resource := facts.config.resources.get(name)):
            return f"the agents' config has no resource {name}; add it under sriov-device-plugin"
        if resource.obstacle:
            return f"its resource {name} cannot be served: {resource.obstacle}"
        pfs, what = (
            [pf for pf in pfs if capacity_name(name) in pf.resources],
            f"functions of {name}",
        )
    ours = [pf for pf in pfs if not _advertised(pf, facts)]
    if len(ours) >= needed:
        return ""
    if len(pfs) >= needed:
        theirs = max(_advertised(pf, facts) for pf in pfs)
        return f"a device plugin, or a pod of its, still has this node's functions as {theirs}"
    return f"this node offers no {what}" if not pfs else f"only one NIC of this node has {what}"


def _advertised(nic: Nic, facts: Facts) -> str:
    """The kit withholds a NIC while a device plugin hands out any part of it."""
    return next(filter(None, map(facts.advertised.get, sorted(nic.aliases))), "")
