"""Each network: whether pods can join it, its pool, and who has which address."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from cni.config import Network
from drayard.console import gauges, holdings
from drayard.console.filters import Filter
from drayard.console.gauges import Gauge
from drayard.console.holdings import Holding
from drayard.console.survey import NODE_IS_CLOSED, Survey
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.devices import Device
from drayard.scheduling.formatting import counted, short_list
from drayard.scheduling.networks import Networks

_MOST_NETWORKS = 60
_MOST_HOLDERS = 100


class NetworkCard(Struct, frozen=True):
    name: str
    ready: bool
    deleting: bool
    traits: list[str]
    ranges: str
    reach: str
    troubles: list[str]
    gauges: list[Gauge]
    holders: list[Holding]
    holder_count: int


class Listing(Struct, frozen=True):
    networks: list[NetworkCard]
    matching: int


def listing(cluster: Cluster, text: str = "") -> Listing:
    survey, known, wanted = Survey(cluster), cluster.known_networks, Filter(text)
    devices: dict[str, list[Device]] = defaultdict(list)
    for node in (*cluster.node_names, ""):
        for device in survey.devices_on(node):
            if device.is_network:
                devices[device.name].append(device)
    names = {*devices, *known.objects, *(network.name for network in known.config.networks)}
    found = (_card(survey, name, devices[name], wanted) for name in sorted(names))
    cards = sorted(filter(None, found), key=lambda card: card.ready and not card.troubles)
    return Listing(cards[:_MOST_NETWORKS], len(cards))


def traits(known: Networks, name: str) -> list[str]:
    network, sharers = known.config.network(name), known.sharers(name)
    every = (
        known.definition(name),
        "sticky" if network and network.pool and network.pool.sticky else "",
        f"shares a range with {short_list(sharers, 2)}" if sharers else "",
    )
    return list(filter(None, every))


def _card(survey: Survey, name: str, devices: list[Device], wanted: Filter) -> NetworkCard | None:
    """Where the filter finds holders and not the network itself, only those are listed."""
    known = survey.cluster.known_networks
    network = known.config.network(name)
    words = [*_definition(network, devices), *traits(known, name)]
    subnets = [entry.subnet for entry in network.pool.ranges] if network and network.pool else []
    holders = [holding for device in devices for holding in holdings.of_device(survey, device)]
    if not wanted.finds(own := [name, *words, *subnets]):
        holders = [found for found in holders if wanted.finds([*own, found.name, found.note])]
        if not holders:
            return None
    usable = [device for device in devices if not survey.obstacle(device)]
    status = known.objects[name].status if name in known.objects else None
    nodes = sum(bool(device.node) for device in usable) or (status and status.nodes)
    ready = bool(usable) and name not in known.unready
    bars = gauges.of_devices(survey, devices)
    troubles = [*_troubles(survey, name, devices)]
    if ready and any(bar.free == "0" for bar in bars):
        troubles.append("no address is free, so new pods wait")
    return NetworkCard(
        name=name,
        ready=ready,
        deleting=name in known.objects and bool(known.objects[name].metadata.deletion_timestamp),
        traits=words,
        ranges=short_list(subnets),
        reach=f"on {counted(nodes, 'node')}" if nodes and ready else "",
        troubles=troubles,
        gauges=bars,
        holders=sorted(holders, key=lambda holding: holding.name)[:_MOST_HOLDERS],
        holder_count=len(holders),
    )


def _definition(network: Network | None, devices: Sequence[Device]) -> Iterator[str]:
    """From its devices, where the user may not read what defines it."""
    if not network:
        yield from filter(None, (device.text("plugin") for device in devices[:1]))
        return
    yield network.chain.kind
    if isinstance(network.parent, str):
        yield f"on {network.parent}"
    if network.vlan:
        yield f"VLAN {network.vlan}"
    if network.pool and network.pool.node_prefix:
        yield f"a /{network.pool.node_prefix} for each node"
    if labels := [f"{key}={value}" for key, value in network.node_selector.items()]:
        yield f"for nodes with {short_list(labels, 2)}"
    if network.closed:
        yield "for some namespaces"


def _troubles(survey: Survey, name: str, devices: Sequence[Device]) -> Iterator[str]:
    known = survey.cluster.known_networks
    if failing := known.unready.get(name):
        yield failing.message or failing.reason
        return
    if not devices:
        yield "no node offers it; `drayard doctor` says why"
    absences = known.objects[name].status.not_ready if name in known.objects else ()
    told = {node for absence in absences for node in absence.nodes}
    nodes = defaultdict(list)
    for device in devices:
        if device.node not in told and (obstacle := survey.obstacle(device)):
            nodes[obstacle.text or NODE_IS_CLOSED].append(device.node)
    for text, names in nodes.items():
        yield f"on {short_list(names, 3)}: {text}" if any(names) else text
    for absence in absences:
        if not all(_is_left_out(survey.cluster, name, node) for node in absence.nodes):
            where = f"{counted(absence.count, 'node')} ({short_list(absence.nodes, 3)})"
            yield f"not ready on {where}: {absence.reason}"


def _is_left_out(cluster: Cluster, name: str, node: str) -> bool:
    """Whether the network is not meant for the node, which is no trouble."""
    network = cluster.known_networks.config.network(name)
    if not network or node not in cluster.nodes:
        return False
    is_selected = network.node_selector.items() <= cluster.node(node).metadata.labels.items()
    return not is_selected or bool(network.pool and not network.pool.serves(node))
