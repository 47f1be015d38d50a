"""The rows of `drayard get`."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from dra.kube import resources as api
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.devices import Device, Usage, consumer_name, node_of
from drayard.scheduling.formatting import Amount, amount, format_amount, short_list
from drayard.scheduling.requests import demands
from drayard.scheduling.usage import Summary, in_order
from lvm.api.io_limits import IOPS, THROUGHPUT


class Row(NamedTuple):
    key: object
    """Stays the same while the thing changes."""
    name: str
    cells: list[str]
    record: Callable[[], dict[str, Any]]
    """For JSON and YAML."""


class Table(NamedTuple):
    headers: list[str]
    rows: list[Row]


class Grid(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


Page = dict[str, str | Grid]
"""Of `drayard describe`."""


def of_summaries(summaries: Sequence[Summary], heading: str, *, wide: bool) -> Table:
    headers = ["node", heading, "type", "total", "used", "free", "status", "held by"]
    if wide:
        headers[-1:-1] = ["numa", "pcie-root", "driver", "name"]
    return Table(headers, [_summary_row(summary, wide) for summary in summaries])


def of_claims(cluster: Cluster, claims: Sequence[api.ResourceClaim], *, wide: bool) -> Table:
    headers = ["namespace", "name", "state", "node", "held by", *["addresses"] * wide, "devices"]
    held = devices_by_claim(cluster)
    return Table(
        headers, [_claim_row(claim, held.get(claim.metadata.key, {}), wide) for claim in claims]
    )


def devices_by_claim(cluster: Cluster) -> dict[str, dict[tuple[str, str, str], Device]]:
    held: dict[str, dict[tuple[str, str, str], Device]] = defaultdict(dict)
    for device in cluster.devices:
        for holder in device.holders:
            held[holder.claim.metadata.key][device.driver, device.pool.name, device.name] = device
    return held


def state(claim: api.ResourceClaim) -> str:
    if claim.metadata.deletion_timestamp:
        return "Deleting"
    if not claim.status.allocation:
        return "Pending"
    return "Reserved" if claim.status.reserved_for else "Allocated"


def asked(demand: api.Demand) -> str:
    """`2 gpu.drayard.io` or `lvm.drayard.io (size=1Gi)`."""
    number = "all" if demand.allocation_mode == "All" else demand.count
    text = demand.device_class_name if number == 1 else f"{number} {demand.device_class_name}"
    return text + _bracket(demand.capacity.requests if demand.capacity else {})


def granted(result: api.Result, device: Device | None) -> str:
    """`eth1 (bandwidth=100M)`."""
    taken = {name: text for name, text in result.consumed_capacity.items() if amount(text)}
    return (device.label if device else result.device) + _bracket(taken)


def _bracket(amounts: Mapping[str, object]) -> str:
    return f" ({','.join(f'{key}={value}' for key, value in amounts.items())})" if amounts else ""


def _summary_row(summary: Summary, wide: bool) -> Row:
    usage = summary.usage
    cells = [
        summary.node or "<cluster>",
        summary.label,
        summary.type,
        _column(usage, "total"),
        _column(usage, "used"),
        _column(usage, "free"),
        ",".join(summary.troubles) or ("Ready" if summary.driver else ""),
    ]
    if wide:
        cells += [summary.numa_node, summary.pcie_root, summary.driver, summary.name]
    cells.append(held_by(summary, len(summary.held_by) if wide else 3) if summary.held_by else "")
    return Row(
        (summary.driver, summary.name, summary.type), summary.name, cells, lambda: _record(summary)
    )


def _column(usage: Mapping[str, Usage], field: str) -> str:
    if len(usage) == 1:
        (only,) = usage.values()
        return format_amount(getattr(only, field), only.binary)
    return ",".join(
        f"{name}={capacity.format_amount(getattr(capacity, field))}"
        for name, capacity in in_order(usage)
    )


def held_by(summary: Summary, limit: int) -> str:
    parts: dict[str, list[str]] = defaultdict(list)
    for share in summary.held_by:
        amounts = [
            (f"{name}=" if name in (THROUGHPUT, IOPS) else "") + usage.format_amount(value)
            for name, usage in in_order(summary.usage)
            if (value := share.amounts.get(name, 0)) not in (0, 1)
        ]
        addresses = share.addresses if summary.type == "network" else ()
        words = (share.device, *amounts, *addresses, *share.notes)
        parts[share.holder].append(" ".join(filter(None, words)))
    details = {
        holder: short_list(filter(None, texts), limit) for holder, texts in sorted(parts.items())
    }
    return short_list((f"{who} ({what})" if what else who for who, what in details.items()), limit)


def _record(summary: Summary) -> dict[str, Any]:
    record: dict[str, Any] = msgspec.to_builtins(summary, enc_hook=float)
    record["usage"] = {
        name: {
            "total": _number(capacity.total),
            "used": _number(capacity.used),
            "free": _number(capacity.free),
        }
        for name, capacity in summary.usage.items()
    }
    return record


def _number(value: Amount) -> int | float:
    return int(value) if value == int(value) else float(value)


def _claim_row(
    claim: api.ResourceClaim, devices: Mapping[tuple[str, str, str], Device], wide: bool
) -> Row:
    metadata, allocation = claim.metadata, claim.status.allocation
    results = allocation.devices.results if allocation else ()
    things = [
        granted(result, devices.get((result.driver, result.pool, result.device)))
        for result in results
    ] or [
        "wants " + " or ".join(map(asked, demands(request).values()))
        for request in claim.spec.devices.requests
    ]
    pods = [consumer_name(user) for user in claim.status.reserved_for]
    addresses = [
        ip
        for status in claim.status.devices
        if status.network_data
        for ip in status.network_data.ips
    ]
    cells = [metadata.namespace, metadata.name, state(claim), node_of(claim)]
    cells.append(short_list(pods, len(pods) if wide else 2, separator=","))
    cells += [",".join(addresses)] * wide
    more = 0 if wide else max(len(things) - 4, 0)
    cells.append(", ".join(things[: len(things) - more]) + (f" and {more} more" if more else ""))

    def record() -> dict[str, Any]:
        return {
            "namespace": metadata.namespace,
            "name": metadata.name,
            "state": state(claim),
            "node": node_of(claim),
            "heldBy": pods,
            "addresses": addresses,
            "requests": msgspec.to_builtins(claim.spec.devices.requests),
            "devices": msgspec.to_builtins(results),
        }

    return Row(metadata.key, metadata.name, cells, record)
