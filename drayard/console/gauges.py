"""Devices and resources as bars: how much there is, how much is in use, and how much is free."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec import Struct

from cni import DRIVER as NETWORK_DRIVER
from drayard.console.survey import Survey
from drayard.scheduling.capacity import consumption
from drayard.scheduling.devices import CounterKey, Device, Pool, Usage
from drayard.scheduling.formatting import Amount, format_amount
from drayard.scheduling.usage import without_overlap
from gpu import DRIVER as GPU_DRIVER
from lvm import DRIVER as STORAGE_DRIVER

_FAMILIES = {GPU_DRIVER: "gpu", NETWORK_DRIVER: "network", STORAGE_DRIVER: "storage"}
_TITLES = {
    "gpu": "GPUs",
    "partition": "GPU partitions",
    "shares": "GPU shares",
    "bandwidth": "Bandwidth",
    "vfs": "VFs",
    "nic": "Whole NICs",
    "attachments": "Attachments",
    "addresses": "Addresses",
    "ipv6": "IPv6 addresses",
    "vlan": "VLAN ids",
    "vxlan": "VXLAN ids",
    "size": "Storage",
    "throughput": "Throughput",
    "iops": "IOPS",
}
_ORDER = {name: index for index, name in enumerate(_TITLES.values())}
_LARGEST_IPV4_POOL = 2**24
"""A /8. A pool whose definition the user may not read is told by its size."""


class Gauge(Struct, frozen=True):
    title: str
    family: str
    fraction: float
    used: str
    total: str
    free: str
    """What new claims can have at once."""
    unavailable: str = ""
    """What is not in use and cannot be had, if anything."""
    unavailable_fraction: float = 0


@dataclass(slots=True)
class _Tally:
    total: Amount = 0
    used: Amount = 0
    free: Amount = 0
    unavailable: Amount = 0
    binary: bool = False
    overlapping: list[Device] = field(default_factory=list)
    """Whole devices that are free each by itself, and draw on shared counters."""

    def gauge(self, title: str, family: str) -> Gauge:
        def spelt(amount: Amount) -> str:
            return format_amount(amount, self.binary)

        def part(amount: Amount) -> float:
            return float(min(amount / self.total, 1)) if self.total else 0.0

        free = self.free + _at_once(self.overlapping)
        lost = spelt(self.unavailable) if self.unavailable else ""
        used, total, at_once = map(spelt, (self.used, self.total, free))
        return Gauge(
            title, family, part(self.used), used, total, at_once, lost, part(self.unavailable)
        )


def gauge(title: str, family: str, usage: Usage) -> Gauge:
    return _Tally(usage.total, usage.used, usage.free, binary=usage.binary).gauge(title, family)


def family(device: Device) -> str:
    return _FAMILIES.get(device.driver, "other")


def title(device: Device, counted: str) -> str:
    """`counted` is a capacity's name, or the type of a device that is taken whole."""
    if device.driver in _FAMILIES:
        return _TITLES.get(counted, counted)
    return f"{device.driver} {counted}".strip()


def of_devices(survey: Survey, devices: Iterable[Device]) -> list[Gauge]:
    """One for each thing that is counted, in the same order on every node."""
    tallies: dict[tuple[str, str], _Tally] = defaultdict(_Tally)
    counted_ranges: set[str] = set()
    for device, usages in without_overlap(devices):
        if device.sharers:  # each of them shows the whole range
            if device.name in counted_ranges:
                continue
            counted_ranges.update(device.sharers)
        is_whole = not (device.shared and usages)
        if is_whole:
            usages = _as_whole(device)
        # The bandwidth of a NIC whose VFs are all taken cannot be had either.
        is_used_up = len(usages) > 1 and device.holders and is_full(device)
        is_barred = usages and (is_used_up or survey.obstacle(device))
        for counted, usage in usages.items():
            apart = counted == "addresses" and _is_ipv6(survey, device, usage)
            tally = tallies[title(device, "ipv6" if apart else counted), family(device)]
            kept = sum(v.actual for v in survey.volumes(device)) if counted == "size" else 0
            tally.total += usage.total + kept
            tally.used += usage.used + kept
            tally.binary |= usage.binary
            if is_barred:
                tally.unavailable += usage.free
            elif is_whole and device.counters and usage.free:
                tally.overlapping.append(device)
            else:
                tally.free += usage.free
    keys = sorted(tallies, key=lambda key: (_ORDER.get(key[0], len(_ORDER)), key))
    return [tallies[key].gauge(*key) for key in keys]


def of_resources(survey: Survey, node: str) -> Iterator[Gauge]:
    resources = survey.cluster.resources(node)
    for name, heading in (("cpu", "CPU"), ("memory", "Memory")):
        if usage := resources.get(name):
            free, lost = (0, usage.free) if survey.is_closed(node) else (usage.free, 0)
            yield _Tally(usage.total, usage.used, free, lost, usage.binary).gauge(
                heading, "compute"
            )


def is_full(device: Device) -> bool:
    """A capacity that a request need not take, such as throughput, keeps nobody out."""
    return device.taken or any(
        usage.total and not usage.free and consumption(device.spec.capacity[name], None)
        for name, usage in device.whole_usage.items()
    )


def _is_ipv6(survey: Survey, device: Device, usage: Usage) -> bool:
    """Such a pool would swamp the others in a sum. One of both families counts its IPv4."""
    if not device.is_network:
        return False
    network = survey.cluster.known_networks.config.network(device.name)
    if network and network.pool:
        return all(":" in entry.subnet for entry in network.pool.ranges)
    return usage.total > _LARGEST_IPV4_POOL


def _as_whole(device: Device) -> dict[str, Usage]:
    """A network with no pool has nothing to run out of, and nor has a Dataset."""
    kind = device.type
    if device.is_published:
        counts = not (device.shared and kind in ("network", "dataset"))
    else:  # how much of anything else there was went with its slice
        counts = device.driver == GPU_DRIVER and kind in ("gpu", "partition")
    return {kind: Usage(1, int(bool(device.holders)))} if counts else {}


def _at_once(devices: list[Device]) -> int:
    """How many of them can be held together, if the smallest are taken first."""
    left: dict[Pool, dict[CounterKey, Amount]] = {}
    number = 0
    for device in sorted(devices, key=lambda device: sum(device.counters.values())):
        if device.pool not in left:
            left[device.pool] = dict(device.pool.counters)
        counters = left[device.pool]
        if all(cost <= counters[key] for key, cost in device.counters.items()):
            number += 1
            for key, cost in device.counters.items():
                counters[key] -= cost
    return number
