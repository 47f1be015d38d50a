"""`drayard_gpu_*`: each card is read when Prometheus asks, in a thread of its own."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from dra.device import pci_name
from dra.host import threads
from dra.host.tree import Tree
from gpu import amd, intel, nvidia, sensors
from gpu.nvml.sampler import Sampler
from gpu.reading import Memory, Reading
from gpu.unit import Gpu

PATIENCE_SECONDS = 2.0

_DEVICES = PurePosixPath("/sys/bus/pci/devices")
_LABELS = ("device", "uuid", "gpu_instance")
_FAMILIES = {
    "info": ("What the GPU or the partition is.", "vendor", "model", "pci_bus_id", "serial_number"),
    "up": ("1 if the GPU's driver answered this scrape in time.",),
    "utilization_ratio": ("The part of the last moment in which the GPU was busy.",),
    "memory_used_bytes": ("The GPU's memory that is in use.",),
    "memory_total_bytes": ("All of the GPU's memory.",),
    "power_watts": ("What the card draws.",),
    "power_limit_watts": ("The most that the card may draw.",),
    "temperature_celsius": ("The temperature of the GPU's die.",),
    "errors": ("Errors that the GPU's driver has counted.", "type"),
}

_Sample = tuple[str, tuple[str, ...], float | None]


class _Read(NamedTuple):
    outcome: asyncio.Future[Reading | None]
    deadline: float

    async def result(self) -> Reading | None:
        left = self.deadline - asyncio.get_running_loop().time()
        await asyncio.wait([self.outcome], timeout=max(left, 0))
        return self.outcome.result() if self.outcome.done() else None


class GpuMetrics:
    def __init__(self, tree: Tree, sampler: Sampler) -> None:
        self._tree = tree
        self._sampler = sampler
        self._threads = threads.Pool()
        self._reads: dict[str, _Read] = {}
        """The last of each card. Scrapes share one that is under way, so a card that hangs costs
        one thread, and only the first scrape waits for it."""

    async def collect(self, gpus: Iterable[Gpu]) -> Iterable[Metric]:
        cards = defaultdict(list)
        for gpu in gpus:
            if address := gpu.topology.pci_address:
                cards[address].append(gpu)
        reads = {address: self._start(address, units[0]) for address, units in cards.items()}
        families = {name: _family(name, *about) for name, about in _FAMILIES.items()}
        for address, units in cards.items():
            samples = list(_descriptions(address, units))
            if read := reads[address]:
                samples += _measurements(address, units, await read.result())
            for name, labels, value in samples:
                if value is not None:
                    families[name].add_metric(labels, value)
        return families.values()

    def _start(self, address: str, gpu: Gpu) -> _Read | None:
        if (last := self._reads.get(address)) and not last.outcome.done():
            return last
        if not (reader := self._reader(address, gpu)):
            return None
        deadline = asyncio.get_running_loop().time() + PATIENCE_SECONDS
        read = self._reads[address] = _Read(self._threads.start(reader), deadline)
        return read

    def _reader(self, address: str, gpu: Gpu) -> Callable[[], Reading | None] | None:
        card = _DEVICES / address
        if self._tree.link_name(card / "driver") == "vfio-pci":
            return None
        if gpu.kernel_driver == nvidia.DRIVER:
            return self._sampler.ask(address)
        if gpu.kernel_driver == amd.DRIVER:
            return partial(sensors.amd, self._tree, card)
        if gpu.kernel_driver in intel.DRIVERS:
            return (lambda: None) if gpu.unreachable else partial(sensors.intel, self._tree, card)
        return None


def _family(name: str, text: str, *more: str) -> GaugeMetricFamily | CounterMetricFamily:
    kind = CounterMetricFamily if name == "errors" else GaugeMetricFamily
    return kind(f"drayard_gpu_{name}", text, labels=(*_LABELS, *more))


def _descriptions(address: str, units: Sequence[Gpu]) -> Iterator[_Sample]:
    first = units[0]
    facts = (first.vendor, first.model or "", address, first.serial_number or "")
    for labels in dict.fromkeys([_of_card(address, first), *map(_of_unit, units)]):
        yield "info", (*labels, *facts), 1


def _measurements(address: str, units: Sequence[Gpu], reading: Reading | None) -> Iterator[_Sample]:
    card = _of_card(address, units[0])
    yield "up", card, reading is not None
    if reading is None:
        return
    yield "utilization_ratio", card, reading.utilization
    yield "power_watts", card, reading.power
    yield "power_limit_watts", card, reading.power_limit
    yield "temperature_celsius", card, reading.temperature
    for kind, count in reading.errors.items():
        yield "errors", (*card, kind), count
    memories = {_of_unit(gpu): reading.partitions.get(gpu.uuid or "", Memory()) for gpu in units}
    for labels, memory in (memories | {card: reading.memory}).items():
        yield "memory_used_bytes", labels, memory.used
        yield "memory_total_bytes", labels, memory.total


def _of_card(address: str, gpu: Gpu) -> tuple[str, ...]:
    return pci_name(address), gpu.parent_uuid or gpu.uuid or "", ""


def _of_unit(gpu: Gpu) -> tuple[str, ...]:
    instance = gpu.partition_number
    return gpu.name, gpu.parent_uuid or gpu.uuid or "", "" if instance is None else str(instance)
