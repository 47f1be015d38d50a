"""What a ResourceClaim counts for: what it holds or, until then, the most that it could get."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from dra.base import quantity
from dra.base.errors import Invalid
from dra.kube import resources as api
from drayard.api.devicequota import RESOURCES, Amounts
from drayard.scheduling.capacity import consumption
from drayard.scheduling.classes import DRIVERS
from gpu import DRIVER as GPU_DRIVER

_MEASURED = ("/nic", "/sriov", "/volume-group")
"""How the pools end whose devices have bandwidth or a size."""
_MOST = 2**63 - 1
_MOST_REMEMBERED = 4096
_SELECTOR_SECONDS = 1
"""Of CPU, for one claim. Devices that its selectors have not judged by then count as chosen."""


class _Offered(NamedTuple):
    driver: str
    node: str
    device: api.SliceDevice


class Catalog:
    """The devices of Drayard's drivers, and the classes, at one moment."""

    def __init__(
        self, slices: Iterable[api.ResourceSlice], classes: Mapping[str, api.DeviceClass]
    ) -> None:
        self._specs = [each.spec for each in slices if each.spec.driver in DRIVERS]
        self._classes = dict(classes)
        self._kinds: dict[str, list[list[_Offered]]] = {}
        self._estimates: dict[bytes, Amounts] = {}

    def charge(self, claim: api.ResourceClaim) -> Amounts:
        deadline = time.thread_time() + _SELECTOR_SECONDS
        if not claim.status.allocation:
            requests = claim.spec.devices.requests
            return _total(self._of_any(_demands(request), deadline) for request in requests)
        return _total(self._of_allocation(claim, result, deadline) for result in _results(claim))

    def held(self, claim: api.ResourceClaim) -> Amounts:
        """As `charge`, but only what is set aside for it."""
        return _total(self._set_aside(result) for result in _results(claim))

    @cached_property
    def _devices(self) -> dict[tuple[str, str, str], _Offered]:
        """Of a pool that is being replaced, each device is taken from the newer generation."""
        return {
            (spec.driver, spec.pool.name, device.name): _Offered(
                spec.driver, spec.node_name, device
            )
            for spec in sorted(self._specs, key=lambda spec: spec.pool.generation)
            for device in spec.devices
            if spec.driver == GPU_DRIVER or device.capacity or "speed" in device.attributes
        }

    def _set_aside(self, result: api.Result) -> Amounts:
        if result.driver == GPU_DRIVER:
            return Counter(gpus=1)
        if result.share_id:
            return _counted(result.consumed_capacity)
        found = self._devices.get((result.driver, result.pool, result.device))
        return _whole(found.device) if found else Counter()

    def _of_allocation(
        self, claim: api.ResourceClaim, result: api.Result, deadline: float
    ) -> Amounts:
        taken = self._set_aside(result)
        if found := self._devices.get((result.driver, result.pool, result.device)):
            return _with_bandwidth(taken, found.device)
        if taken["bandwidth"] or taken["size"] or not result.pool.endswith(_MEASURED):
            return taken
        # Only its slice has the amount, and that is gone while the agent is away.
        name = result.request.partition("/")[0]
        alone = (
            replace(demand, allocation_mode="ExactCount", count=1)
            for request in claim.spec.devices.requests
            if request.name == name
            for demand in _demands(request)
        )
        return taken | self._of_any(alone, deadline)

    def _of_any(self, alternatives: Iterable[api.Demand], deadline: float) -> Amounts:
        """The scheduler may choose any of them."""
        demands = (demand for demand in alternatives if not demand.admin_access)
        return _largest(self._of_demand(demand, deadline) for demand in demands)

    def _of_demand(self, demand: api.Demand, deadline: float) -> Amounts:
        if (key := msgspec.json.encode(demand)) in self._estimates:
            return self._estimates[key]
        estimate = self._estimate(demand, deadline)
        if time.thread_time() < deadline and len(self._estimates) < _MOST_REMEMBERED:
            self._estimates[key] = estimate
        return estimate

    def _estimate(self, demand: api.Demand, deadline: float) -> Amounts:
        named = _counted(demand.capacity.requests if demand.capacity else {})
        kinds = self._kinds_in(demand.device_class_name)
        is_chosen = _chooser(demand.selectors, deadline)
        # A device that the selectors want may yet appear, and is likely to be like the others.
        if not (chosen := [alike for alike in kinds if any(map(is_chosen, alike))]):
            chosen, is_chosen = kinds, _chooser((), deadline)
        shares = [_share(alike[0], named) for alike in chosen]
        if demand.allocation_mode != "All" or not chosen:
            return _times(_largest(shares) | named, max(demand.count, 1))
        on_node: defaultdict[str, Amounts] = defaultdict(Counter)
        for alike, share in zip(chosen, shares, strict=True):
            for node, number in Counter(each.node for each in filter(is_chosen, alike)).items():
                on_node[node] += _times(share, number)
        return on_node.pop("", Counter()) + _largest(on_node.values())

    def _kinds_in(self, name: str) -> list[list[_Offered]]:
        """A class's devices, grouped by all that decides what a request takes of one."""
        if not (device_class := self._classes.get(name)):
            return []
        if name not in self._kinds:
            is_member, kinds = _chooser(device_class.spec.selectors, math.inf), defaultdict(list)
            for offered in filter(is_member, self._devices.values()):
                device = offered.device
                speed, shared = device.attributes.get("speed"), device.allow_multiple_allocations
                kinds[offered.driver, speed, shared, *device.capacity.items()].append(offered)
            self._kinds[name] = list(kinds.values())
        return self._kinds[name]


def asked(claim: api.ResourceClaim) -> Iterator[tuple[str, str, str]]:
    """The request, the capacity and the amount of all that the claim names."""
    for request in claim.spec.devices.requests:
        for demand in _demands(request):
            for name, text in demand.capacity.requests.items() if demand.capacity else ():
                yield request.name, name, str(text)


def _demands(request: api.Request) -> tuple[api.Demand, ...]:
    return (request.exactly,) if request.exactly else request.first_available


def _chooser(selectors: Sequence[api.Selector], deadline: float) -> Callable[[_Offered], bool]:
    """A device on which a selector fails counts as chosen."""
    from dra.kube.device_selectors import selector  # `get usage` needs no CEL

    expressions = [entry.cel.expression for entry in selectors if entry.cel]
    return lambda offered: all(
        time.thread_time() > deadline
        or selector(expression).verdict(offered.driver, offered.device) is not False
        for expression in expressions
    )


def _share(offered: _Offered, named: Amounts) -> Amounts:
    """What one allocation of the device takes, by its policy's default, minimum and step."""
    device = offered.device
    if offered.driver == GPU_DRIVER:
        return Counter(gpus=1)
    if not device.allow_multiple_allocations:
        return _whole(device)
    taken = {
        name: math.ceil(consumption(capacity, named.get(name)))
        for name, capacity in device.capacity.items()
        if name in RESOURCES
    }
    return _with_bandwidth(Counter(taken), device)


def _whole(device: api.SliceDevice) -> Amounts:
    amounts = _counted({name: capacity.value for name, capacity in device.capacity.items()})
    speed = device.attributes.get("speed")
    if "bandwidth" not in amounts and speed and speed.int:
        amounts["bandwidth"] = speed.int
    return amounts


def _with_bandwidth(taken: Amounts, device: api.SliceDevice) -> Amounts:
    """A share of a NIC that reserves no bandwidth has no limit, and so may use all of it."""
    return taken if taken["bandwidth"] else taken | Counter(bandwidth=_whole(device)["bandwidth"])


def _counted(amounts: Mapping[str, str | int]) -> Amounts:
    """A capacity may be named with its driver's domain. No amount counts for less than none."""
    counted: Amounts = Counter()
    for name, text in amounts.items():
        if (short := name.rpartition("/")[2]) in RESOURCES:
            try:
                counted[short] = max(counted[short], min(quantity.parse(str(text)), _MOST))
            except Invalid:  # the API server takes any exponent
                counted[short] = _MOST
    return counted


def _results(claim: api.ResourceClaim) -> Iterator[api.Result]:
    """One with admin access holds nothing."""
    results = claim.status.allocation.devices.results if claim.status.allocation else ()
    return (result for result in results if result.driver in DRIVERS and not result.admin_access)


def _times(amounts: Amounts, number: int) -> Amounts:
    return Counter({name: amount * number for name, amount in amounts.items()})


def _total(parts: Iterable[Amounts]) -> Amounts:
    return sum(parts, Counter())


def _largest(parts: Iterable[Amounts]) -> Amounts:
    return reduce(or_, parts, Counter())
