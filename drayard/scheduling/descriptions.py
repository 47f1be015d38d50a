"""The pages of `drayard describe`."""

from collections.abc import Sequence

from msgspec import to_builtins

from cni.addresses.pool import Pool
from cni.api.network import ACCEPTED, READY, NetworkObject
from cni.config import Match
from dra.base.errors import Problem
from dra.kube import resources as api
from dra.kube.client import Kube
from drayard.scheduling import agents, dataset_views, tables, unpublished, usage
from drayard.scheduling.classes import DRIVERS
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.devices import Device, Usage, consumer_name, node_of
from drayard.scheduling.formatting import brief, short_list
from drayard.scheduling.loading import NETWORK_PARTS, STATUS_PARTS, load
from drayard.scheduling.networks import Networks
from drayard.scheduling.placement import format_taint
from drayard.scheduling.queries import NAMESPACED, SUMMARIES
from drayard.scheduling.requests import demands
from drayard.scheduling.tables import Grid, Page
from drayard.scheduling.usage import Summary

_FURTHER_PARTS = {
    "claim": (),
    "dataset": ("datasets",),
    "device": STATUS_PARTS,
    "network": (*STATUS_PARTS, *NETWORK_PARTS),
    "node": (*STATUS_PARTS, "pods"),
    "volume": (*STATUS_PARTS, "volumes"),
}


async def describe(
    kube: Kube, kind: str, names: Sequence[str], namespace: str
) -> tuple[list[Page], list[str]]:
    """The pages, and what could not be seen of the cluster."""
    parts = ["slices", "claims", *_FURTHER_PARTS[kind]]
    required = [f"{kind}s" if kind in NAMESPACED else "slices"]
    quiet = [part for part in STATUS_PARTS if part != f"{kind}s"]
    cluster = await load(kube, namespace=namespace, parts=parts, required=required, quiet=quiet)
    pages = []
    for name in names:
        if not (found := _pages(cluster, kind, name, namespace)):
            where = f" in the namespace {namespace}" if kind in NAMESPACED else ""
            raise Problem(f"there is no {kind} {name!r}{where}; `drayard get {kind}s` lists them")
        pages += found
    return pages, [] if kind in NAMESPACED else cluster.remarks


def _pages(cluster: Cluster, kind: str, name: str, namespace: str) -> list[Page]:
    if kind == "node":
        return [_node_page(cluster, name)] if name in cluster.node_names else []
    if kind == "claim":
        claim = cluster.claims.get(name if "/" in name else f"{namespace}/{name}")
        return [_claim_page(cluster, claim)] if claim else []
    if kind == "dataset":
        dataset = cluster.datasets.get(name if "/" in name else f"{namespace}/{name}")
        return [dataset_views.page(cluster, dataset)] if dataset else []
    every = (*cluster.devices, *unpublished.devices(cluster))
    devices = {(device.driver, device.pool.name, device.name): device for device in every}
    summaries = [summary for summary in SUMMARIES[kind][0](cluster) if summary.is_called(name)]
    names = dict.fromkeys(summary.label for summary in summaries if summary.type == "network")
    objects = filter(None, map(cluster.networks.get, names))
    pages = [_network_page(found, cluster.known_networks) for found in objects]
    for summary in summaries:
        if device := devices.get((summary.driver, summary.pool, summary.name.rpartition("/")[2])):
            pages.append(_device_page(cluster, device, summary))
        elif summary.pool:
            pages.append(_pool_page(summary))
        elif summary.held_by:
            pages.append({"Held by": _holders(summary)})
    return pages


def _network_page(found: NetworkObject, known: Networks) -> Page:
    """Of the object. Each device that stands for it has a page of its own."""
    name, status = found.metadata.name, found.status
    page: Page = {"Network": name}
    if definition := known.definition(name):
        page["Definition"] = definition
    if known.is_object(name) and (network := known.config.network(name)):
        page["Plugin"] = network.chain.kind
        page["Parent"] = _spelt(network.parent)
        page["VLAN"] = str(network.vlan or "")
        page["Namespaces"] = str(network.namespace_selector) or "all"
        page["Pool"] = _pool(network.pool, known.sharers(name)) if network.pool else ""
    if status.addresses:
        page["Addresses"] = f"{status.addresses.used} of {status.addresses.total} in use"
    conditions = (known.failing(name, kind) or status.condition(kind) for kind in (ACCEPTED, READY))
    return page | {
        "Ready on": _some(status.ready_nodes, status.nodes or 0),
        "Not ready": Grid(
            ("nodes", "reason"),
            [(_some(group.nodes, group.count), group.reason) for group in status.not_ready],
        ),
        "Conditions": Grid(
            ("type", "status", "reason", "message"),
            [(each.type, each.status, each.reason, each.message) for each in conditions if each],
        ),
    }


def _spelt(parent: str | Match | None) -> str:
    if isinstance(parent, Match):
        return ",".join(f"{key}={glob}" for key, glob in to_builtins(parent).items() if glob)
    return parent or ""


def _pool(pool: Pool, sharers: Sequence[str]) -> str:
    traits = (
        short_list((ip_range.subnet for ip_range in pool.ranges), 8),
        pool.sticky and "sticky",
        pool.node_prefix and f"a /{pool.node_prefix} for each node",
        sharers and f"shared with {short_list(sharers)}",
    )
    return "; ".join(str(trait) for trait in traits if trait)


def _some(first: Sequence[str], count: int) -> str:
    return ", ".join(first) + (f" and {count - len(first)} more" if count > len(first) else "")


def _device_page(cluster: Cluster, device: Device, summary: Summary) -> Page:
    attributes = [(name, device.text(name)) for name in sorted(device.spec.attributes)]
    capacity = _usage(summary.usage if device.shared else device.usage)
    return {
        "Name": device.label,
        "Node": device.node or "<cluster>",
        "Driver": device.driver,
        "Pool": device.pool.name,
        "Device": device.name,
        "Shared": "yes" if device.shared else "no",
        "Status": ", ".join(summary.troubles) or "Ready",
        **_causes(cluster, device),
        "Attributes": Grid(("name", "value"), attributes),
        "Capacity": capacity,
        "Held by": _holders(summary),
    }


def _causes(cluster: Cluster, device: Device) -> Page:
    """Of its status, each with the next step."""
    page: Page = {}
    if device.driver in DRIVERS and (down := agents.trouble(cluster, device.node, device.driver)):
        page["Agent"] = f"{down.text}; {down.fix}"
    if cordon := device.cordon:
        since = f" since {cordon.since}" if cordon.since else ""
        page["Cordon"] = f"{cordon.state}{since}; {cordon.cure(device.node)}"
    if device.rules:
        page["Taint rules"] = ", ".join(name for name, _ in device.rules)
    return page


def _agent(cluster: Cluster, node: str) -> str:
    if down := agents.trouble(cluster, node):
        return f"{down.text}; {down.fix}"
    if refusal := agents.refused_config(cluster, node):
        return f"ready, but it refused its config and keeps the last good one: {refusal}"
    return (
        "ready" if node in cluster.agents_by_node else "" if cluster.knows("agents") else "unknown"
    )


def _pool_page(summary: Summary) -> Page:
    return {
        "Name": summary.name,
        "Node": summary.node or "<cluster>",
        "Driver": summary.driver,
        "Ids": summary.label,
        "Status": ", ".join(summary.troubles) or "Ready",
        "Capacity": _usage(summary.usage),
        "Held by": _holders(summary),
    }


def _node_page(cluster: Cluster, name: str) -> Page:
    found = cluster.node(name)
    reachable = [
        device for device_group in cluster.within_reach(found) for device in device_group.devices
    ]
    reachable += (device for device in unpublished.devices(cluster) if device.node == name)
    table = tables.of_summaries(
        usage.with_agents(cluster, usage.of(reachable)), "device", wide=False
    )
    resources = {key: usage for key, usage in cluster.resources(name).items() if usage.total}
    return {
        "Name": name,
        "Agent": _agent(cluster, name),
        "Taints": ", ".join(map(format_taint, found.spec.taints)),
        "Resources": _usage(resources),
        "Devices": Grid(table.headers, [row.cells for row in table.rows]),
    }


def _claim_page(cluster: Cluster, claim: api.ResourceClaim) -> Page:
    held = tables.devices_by_claim(cluster).get(claim.metadata.key, {})
    results = claim.status.allocation.devices.results if claim.status.allocation else ()
    requests = [
        (
            name,
            tables.asked(demand),
            " && ".join(
                brief(selector.cel.expression, 400) for selector in demand.selectors if selector.cel
            ),
        )
        for request in claim.spec.devices.requests
        for name, demand in demands(request).items()
    ]
    constraints = [
        (
            "distinct" if constraint.distinct_attribute else "match",
            constraint.distinct_attribute or constraint.match_attribute or "",
            ",".join(constraint.requests) or "<all>",
        )
        for constraint in claim.spec.devices.constraints
    ]
    devices = [
        (
            result.request,
            result.pool,
            tables.granted(result, held.get((result.driver, result.pool, result.device))),
        )
        for result in results
    ]
    return {
        "Name": claim.metadata.name,
        "Namespace": claim.metadata.namespace,
        "State": tables.state(claim),
        "Node": node_of(claim),
        "Held by": ", ".join(map(consumer_name, claim.status.reserved_for)),
        "Requests": Grid(("name", "asks for", "selectors"), requests),
        "Constraints": Grid(("kind", "attribute", "requests"), constraints),
        "Devices": Grid(("request", "pool", "device"), devices),
        "Reports": Grid(
            ("device", "interface", "addresses", "conditions"),
            [_report(status) for status in claim.status.devices],
        ),
    }


def _report(status: api.DeviceStatus) -> tuple[str, ...]:
    network = status.network_data or api.NetworkData()
    conditions = (
        f"{condition.type}={condition.status}"
        + (f" ({condition.message})" if condition.message else "")
        for condition in status.conditions or ()
    )
    return status.device, network.interface_name, ",".join(network.ips), ", ".join(conditions)


def _usage(usage: dict[str, Usage]) -> Grid:
    rows = [
        (name, *map(capacity.format_amount, (capacity.total, capacity.used, capacity.free)))
        for name, capacity in usage.items()
    ]
    return Grid(("name", "total", "used", "free"), rows)


def _holders(summary: Summary) -> Grid:
    rows = []
    for share in summary.held_by:
        amounts = (
            f"{name}={summary.usage[name].format_amount(value)}"
            for name, value in share.amounts.items()
            if name in summary.usage and value
        )
        what = ",".join((*amounts, *share.notes)) or share.device
        what = what or ("addresses=1" if "addresses" in summary.usage | share.amounts else "all")
        rows.append((share.holder, share.claim, share.request, what, ",".join(share.addresses)))
    return Grid(("holder", "claim", "request", "share", "addresses"), rows)
