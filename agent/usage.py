"""Metrics of capacity and use, worked out from the inventories and the ledgers at each scrape."""

from collections import Counter
from collections.abc import Iterable, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dra.device import Device
from dra.plugin import Plugin

_MAX_DEVICES_OF_A_TYPE = 128  # a range of VLAN ids is only counted

_DEVICE = ("driver", "type", "device")
_GAUGES = {
    "ready": ("1 while the driver is registered, published and untroubled.", ("driver",)),
    "claims": ("Claims in the ledger.", ("driver",)),
    "damaged_records": ("Records in the ledger that cannot be read.", ("driver",)),
    "devices": (
        "Devices that are free, held, unhealthy, cordoned or withheld.",
        ("driver", "type", "state"),
    ),
    "device_healthy": ("1 while the device may be handed out.", _DEVICE),
    "device_cordoned": ("1 while the device is cordoned.", _DEVICE),
    "device_claims": ("Allocations of the device that are prepared.", _DEVICE),
    "device_capacity": (
        "What the device has, in bytes, bits a second or a count.",
        (*_DEVICE, "resource"),
    ),
    "device_used": ("What prepared claims hold of it.", (*_DEVICE, "resource")),
}

Sample = tuple[str, tuple[str, ...], float]


class Usage(Collector):
    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self._plugins = plugins

    def collect(self) -> Iterable[Metric]:
        gauges = {
            name: GaugeMetricFamily(f"drayard_{name}", text, labels=labels)
            for name, (text, labels) in _GAUGES.items()
        }
        for plugin in self._plugins:
            for name, labels, value in (*_of_driver(plugin), *_of_devices(plugin)):
                gauges[name].add_metric((plugin.driver.name, *labels), value)
        return gauges.values()


def _of_driver(plugin: Plugin) -> Iterable[Sample]:
    yield "ready", (), not plugin.troubles()
    yield "claims", (), len(plugin.driver.ledger.records)
    yield "damaged_records", (), len(plugin.driver.ledger.damaged)


def _of_devices(plugin: Plugin) -> Iterable[Sample]:
    if not plugin.offered.known:
        return
    inventory = plugin.offered.value
    holders: Counter[tuple[str, ...]] = Counter()
    consumed: Counter[tuple[str, ...]] = Counter()
    whole = set()
    for record in plugin.driver.ledger.records.values():
        for allocation in record.claim.allocations:
            if not allocation.admin_access:
                holders[allocation.type, allocation.device] += 1
                consumed.update(
                    {
                        (allocation.type, allocation.device, k): amount
                        for k, amount in allocation.consumed.items()
                    }
                )
                if not allocation.share_id:
                    whole.add((allocation.type, allocation.device))
    sizes = Counter(device.type for device in inventory.devices)
    states = Counter((withheld.type, "withheld") for withheld in inventory.withheld)
    for device in inventory.devices:
        key = (device.type, device.name)
        states[device.type, _state(device, is_held=holders[key] > 0)] += 1
        if sizes[device.type] <= _MAX_DEVICES_OF_A_TYPE:
            yield "device_healthy", key, not device.unhealthy
            yield "device_cordoned", key, bool(device.cordoned)
            yield "device_claims", key, holders[key]
            for name, capacity in device.capacity.items():
                used = capacity.value if key in whole else consumed[(*key, name)]
                yield "device_capacity", (*key, name), capacity.value
                yield "device_used", (*key, name), used
    for kind in sorted({kind for kind, _ in states}):
        for state in ("free", "held", "unhealthy", "cordoned", "withheld"):
            yield "devices", (kind, state), states[kind, state]


def _state(device: Device, *, is_held: bool) -> str:
    if device.unhealthy:
        return "unhealthy"
    return "cordoned" if device.cordoned else "held" if is_held else "free"
