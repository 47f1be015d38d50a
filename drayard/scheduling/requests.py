"""Claims, parsed into what the search needs, and the devices that could serve each request."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from dra.kube import node_selection
from dra.kube import resources as api
from dra.kube.device_selectors import Failure
from drayard.scheduling import capacity
from drayard.scheduling.devices import Device, DeviceGroup
from drayard.scheduling.formatting import Amount, amount
from drayard.scheduling.selectors import Selector, selector

Failed = tuple[Device, Selector, Failure]
_NOTHING: tuple[list[Device], list[Failed]] = ([], [])


@dataclass(frozen=True, eq=False)
class Constraint:
    """A claim's matchAttribute or distinctAttribute."""

    attribute: str
    distinct: bool
    by_device: bool
    """Kubernetes 1.34 holds the values of two devices to be distinct even if they are equal."""

    def __str__(self) -> str:
        return f"{'distinct' if self.distinct else 'match'}Attribute {self.attribute}"

    def value(self, device: Device) -> Hashable:
        """None where the device lacks the attribute, and so can never meet the constraint."""
        attribute = device.attribute(self.attribute)
        return device if attribute and self.by_device else attribute


class Candidate(NamedTuple):
    device: Device
    costs: tuple[tuple[Hashable, Amount, Amount], ...]
    """For each capacity or counter that it draws on: which, how much, and how much is left."""
    first_costs: tuple[tuple[Hashable, Amount, Amount], ...] = ()
    """The same for what only the first share of a shared device draws on."""


@dataclass(eq=False)
class Selection:
    """The devices for one subrequest: those in its class, those selected, those that can serve."""

    subrequest: "Subrequest"
    in_class: list[Device] = field(default_factory=list)
    selected: list[Device] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    """Those that could serve it now, were it the only request."""
    failures: list[Failed] = field(default_factory=list)
    device_groups: list[DeviceGroup] = field(default_factory=list)
    """Where the candidates are."""

    @cached_property
    def count(self) -> int:
        if not self.subrequest.wants_all:
            return self.subrequest.demand.count
        # "All" passes over a device with too little capacity, but not over one that is held.
        asked = self.subrequest.capacity
        return sum(capacity.takes(device, asked) is not None for device in self.selected) or 1

    @cached_property
    def supply(self) -> int:
        """How many times it could be served."""
        if not self.subrequest.repeats or not any(
            candidate.device.shared for candidate in self.candidates
        ):
            return len(self.candidates)
        return sum(
            min((left // cost for _, cost, left in candidate.costs if cost), default=self.count)
            if candidate.device.shared
            else 1
            for candidate in self.candidates
        )

    @property
    def suffices(self) -> bool:
        """Whether it could be served, were it the only request."""
        return self.supply >= self.count


@dataclass(eq=False)
class DeviceClass:
    """It remembers its verdicts, since a job names one class in many requests."""

    selectors: list[Selector]
    _filtered: dict[DeviceGroup, tuple[list[Device], list[Failed]]] = field(default_factory=dict)

    def filter_devices(self, device_group: DeviceGroup) -> tuple[list[Device], list[Failed]]:
        if device_group not in self._filtered:
            found = _filter_devices(self.selectors, device_group.devices)
            self._filtered[device_group] = _NOTHING if found == _NOTHING else found
        return self._filtered[device_group]


@dataclass(eq=False)
class Subrequest:
    """An `exactly` request, or one alternative of a `firstAvailable` request."""

    claim: str
    name: str
    demand: api.Demand
    device_class: DeviceClass
    selectors: list[Selector]
    constraints: list[Constraint]
    capacity: dict[str, Amount]
    uses_incomplete_pools: bool
    repeats: bool
    """Whether one shared device may serve it several times, as it may before Kubernetes 1.36."""
    charges_each_share: bool
    """Whether each share of a device takes its counters again, as in Kubernetes 1.34."""
    _selections: dict[DeviceGroup, Selection] = field(default_factory=dict)

    @property
    def wants_all(self) -> bool:
        return self.demand.allocation_mode == "All"

    def select(self, device_groups: Sequence[DeviceGroup]) -> Selection:
        whole = Selection(self)
        for device_group in device_groups:
            if self.device_class.filter_devices(device_group) is _NOTHING:
                continue
            if device_group.node:
                self._filter_devices(device_group, whole)
                continue
            # Every node asks about a cluster-wide pool, which may hold thousands of ids.
            if (part := self._selections.get(device_group)) is None:
                part = self._selections[device_group] = Selection(self)
                self._filter_devices(device_group, part)
            whole.in_class += part.in_class
            whole.selected += part.selected
            whole.candidates += part.candidates
            whole.failures += part.failures
            whole.device_groups += part.device_groups
        return whole

    def can_use(self, device: Device) -> bool:
        """Whether the scheduler allocates from the device's pool."""
        return not device.pool.invalid and (device.pool.complete or self.uses_incomplete_pools)

    def is_busy(self, device: Device) -> bool:
        return device.taken and not self.demand.admin_access

    def _filter_devices(self, device_group: DeviceGroup, selection: Selection) -> None:
        before = len(selection.candidates)
        in_class, failures = self.device_class.filter_devices(device_group)
        selection.in_class += in_class
        selected, more = _filter_devices(self.selectors, in_class)
        selection.selected += selected
        for failure in (*failures, *more):
            # The scheduler runs no selector on a device that is in use, unless all are wanted.
            if self.wants_all or not self.is_busy(failure[0]):
                selection.failures.append(failure)
        selection.candidates += filter(None, map(self._candidate, selected))
        if len(selection.candidates) > before:
            selection.device_groups.append(device_group)

    def _candidate(self, device: Device) -> Candidate | None:
        if self.is_busy(device) or not self.can_use(device):
            return None
        taints = device.taints
        if taints and node_selection.untolerated(taints, self.demand.tolerations):
            return None
        costs: list[tuple[Hashable, Amount, Amount]] = [
            (key, cost, device.pool.counters[key]) for key, cost in device.counters.items()
        ]
        if costs and device.scarce_counter():
            return None
        if self.capacity or device.shared or device.holders:
            if (taken := capacity.takes(device, self.capacity)) is None:
                return None
            if device.shared:
                usage = device.usage
                shares = [((device, name), cost, usage[name].free) for name, cost in taken.items()]
                if not self.charges_each_share:
                    return Candidate(device, tuple(shares), tuple(costs))
                costs += shares
        return Candidate(device, tuple(costs))


def demands(request: api.Request) -> dict[str, api.Demand]:
    """By the names that constraints and configs know them by, in order of preference."""
    if request.exactly:
        return {request.name: request.exactly}
    return {
        f"{request.name}/{alternative.name}": alternative for alternative in request.first_available
    }


def parse_requests(
    claims: Mapping[str, api.ClaimSpec], classes: Mapping[str, api.DeviceClass], minor: int
) -> list[list[Subrequest]]:
    """For each request, its alternatives. Every class that the claims name must exist."""

    @cache
    def device_class(name: str) -> DeviceClass:
        return DeviceClass(_compiled(classes[name].spec.selectors))

    requests = []
    for claim, spec in claims.items():
        constraints = [
            (constraint.requests, _constraint(constraint, minor))
            for constraint in spec.devices.constraints
        ]
        for request in spec.devices.requests:
            subrequests = []
            for name, demand in demands(request).items():
                asked = demand.capacity.requests if demand.capacity else {}
                subrequests.append(
                    Subrequest(
                        claim,
                        name,
                        demand,
                        device_class(demand.device_class_name),
                        _compiled(demand.selectors),
                        [
                            constraint
                            for on, constraint in constraints
                            if not on or name in on or request.name in on
                        ],
                        {key: amount(text) for key, text in asked.items()},
                        uses_incomplete_pools=minor <= 34,
                        repeats=minor <= 35 and demand.allocation_mode != "All",
                        charges_each_share=minor <= 34,
                    )
                )
            requests.append(subrequests)
    return requests


def _constraint(constraint: api.Constraint, minor: int) -> Constraint:
    distinct = constraint.distinct_attribute
    attribute = distinct or constraint.match_attribute or ""
    return Constraint(attribute, bool(distinct), by_device=bool(distinct) and minor <= 34)


def _compiled(selectors: Sequence[api.Selector]) -> list[Selector]:
    return [selector(entry.cel.expression) for entry in selectors if entry.cel]


def _filter_devices(
    selectors: list[Selector], devices: list[Device]
) -> tuple[list[Device], list[Failed]]:
    """Those that pass every selector, and those for which one fails before any is false."""
    failures = []
    for test in selectors:
        verdicts = [(device, test(device)) for device in devices]
        devices = [device for device, verdict in verdicts if verdict is True]
        failures += [
            (device, test, verdict) for device, verdict in verdicts if isinstance(verdict, Failure)
        ]
    return devices, failures
