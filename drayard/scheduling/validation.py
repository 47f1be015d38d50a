"""What prepare would refuse in a claim, found before it is scheduled by the drivers' own checks."""

import contextlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cni import DRIVER as NETWORK_DRIVER
from cni.claims import validation
from cni.config import Config as NetworkConfig
from dra.base.errors import Invalid
from dra.base.schema import suggest
from dra.claim import Allocation, Claim, Config
from dra.kube import resources as api
from drayard.scheduling.classes import DRIVERS, SHIPPED
from drayard.scheduling.devices import Device
from drayard.scheduling.formatting import amount, short_list
from drayard.scheduling.requests import demands
from drayard.scheduling.selectors import selector
from gpu import DRIVER as GPU_DRIVER
from gpu import parameters as gpu_parameters
from lvm import DRIVER as STORAGE_DRIVER
from lvm.api import dataset, io_limits
from lvm.api import parameters as lvm_parameters

_MOST_COMBINATIONS = 64
MOST_FREE_PAIRS = 4
"""With more, the scheduler takes seconds to try every order of them."""


class Part(NamedTuple):
    """A request, and what it would be given."""

    name: str
    demand: api.Demand
    driver: str
    """Empty where that cannot be told."""
    type: str
    devices: list[Device]
    class_config: tuple[api.DeviceConfig, ...]


def claim_errors(
    spec: api.ClaimSpec,
    classes: Mapping[str, api.DeviceClass] | None = None,
    devices: Sequence[Device] = (),
    network_config: NetworkConfig | None = None,
) -> list[str]:
    """`devices` tell what a class other than the chart's stands for.

    Without `network_config`, claims are held to the default allow-list.
    """
    if found := list(_schema_errors(spec)):
        return found
    choices = options(spec, classes or {}, devices)
    for parts in _combinations(choices):
        for driver in DRIVERS:
            try:
                _prepare(driver, spec, parts, network_config)
            except Invalid as error:
                found.append(re.sub(r"\bclaim any/any[,:] ", "", str(error)))
    found += _misaddressed(spec, [part for parts in choices for part in parts])
    return list(dict.fromkeys(found))


def interfaces(
    spec: api.ClaimSpec, classes: Mapping[str, api.DeviceClass], devices: Sequence[Device]
) -> Iterator[list[list[Part]]]:
    """For each choice of alternatives that is valid, the requests that make up each interface."""
    for parts in _combinations(options(spec, classes, devices)):
        by_name = {part.name: part for part in parts}
        with contextlib.suppress(Invalid):
            claim = _made_up_claim(NETWORK_DRIVER, spec, parts)
            yield [
                [by_name[allocation.request] for allocation in interface.allocations]
                for interface in (validation.validate(claim) if claim else ())
            ]


def claim_warnings(
    spec: api.ClaimSpec, classes: Mapping[str, api.DeviceClass], devices: Sequence[Device]
) -> Iterator[str]:
    """What is legal and unwise, and what `claim_errors` could not look at."""
    asked = {
        name: demand
        for request in spec.devices.requests
        for name, demand in demands(request).items()
    }
    shapes = Counter(
        repr([asked.get(name) for name in constraint.requests])
        for constraint in spec.devices.constraints
        if constraint.match_attribute and constraint.requests
    )
    if (pairs := max(shapes.values(), default=0)) > MOST_FREE_PAIRS:
        yield (
            f"{pairs} groups of requests are interchangeable, so on a busy node the scheduler "
            "tries every order of them and holds up other pods; pin each to a rail like --aligned"
        )
    configs = [config for config in spec.devices.config if config.opaque]
    if others := short_list(
        config.opaque.driver
        for config in configs
        if config.opaque and config.opaque.driver not in DRIVERS
    ):
        yield f"not checked: the parameters for {others}"
    unknown = [
        name for name, demand in asked.items() if not _part(name, demand, classes, devices).driver
    ]
    if unknown and any(config.opaque and config.opaque.driver in DRIVERS for config in configs):
        names = short_list(unknown)
        yield f"not checked: the parameters for request {names}, whose driver is unknown"


def _schema_errors(spec: api.ClaimSpec) -> Iterator[str]:
    """What the API server would refuse too, and the drivers' checks rely on."""
    requests = spec.devices.requests
    names = [
        *(request.name for request in requests),
        *(name for request in requests for name in demands(request)),
    ]
    for name, count in Counter(request.name for request in requests).items():
        if count > 1:
            yield f"{count} requests are named {name}"
    for request in requests:
        if bool(request.exactly) == bool(request.first_available):
            yield f"request {request.name}: needs either `exactly` or `firstAvailable`"
        for name, demand in demands(request).items():
            yield from (f"request {name}: {text}" for text in _demand_errors(demand))
    named = {
        f"constraints[{n}]": constraint.requests
        for n, constraint in enumerate(spec.devices.constraints)
    }
    named |= {f"config[{n}]": config.requests for n, config in enumerate(spec.devices.config)}
    for where, referenced in named.items():
        for name in referenced:
            if name not in names:
                yield f"{where}: there is no request {name!r}; {suggest(name, names)}"


def _demand_errors(demand: api.Demand) -> Iterator[str]:
    if demand.count < 1:
        yield "count must be 1 or more"
    for name, text in demand.capacity.requests.items() if demand.capacity else ():
        try:
            if amount(text) != int(amount(text)) and name in ("bandwidth", "size", "throughput"):
                yield f"{name}: {text} is not a whole number; millions are written with M, not m"
        except Invalid as error:
            yield f"{name}: {error}"
    for entry in demand.selectors:
        if entry.cel and (fault := selector(entry.cel.expression).syntax_error):
            yield f"the selector `{selector(entry.cel.expression)}`: {fault}"


def options(
    spec: api.ClaimSpec, classes: Mapping[str, api.DeviceClass], devices: Sequence[Device]
) -> list[list[Part]]:
    return [
        [_part(name, demand, classes, devices) for name, demand in demands(request).items()]
        for request in spec.devices.requests
    ]


def _combinations(choices: list[list[Part]]) -> Iterator[Sequence[Part]]:
    return itertools.islice(itertools.product(*choices), _MOST_COMBINATIONS)


def _part(
    name: str, demand: api.Demand, classes: Mapping[str, api.DeviceClass], devices: Sequence[Device]
) -> Part:
    known = classes.get(demand.device_class_name)
    spec = known.spec if known else api.ClassSpec()
    chosen = list(devices) if known else []
    for entry in (*spec.selectors, *demand.selectors):
        if entry.cel:
            test = selector(entry.cel.expression)
            chosen = [device for device in chosen if test(device) is True]
    kinds = {
        (device.driver, "network" if device.is_reservation else device.type) for device in chosen
    }
    driver, kind = (
        kinds.pop() if len(kinds) == 1 else SHIPPED.get(demand.device_class_name, ("", ""))
    )
    return Part(name, demand, driver, kind, chosen, spec.config)


def _misaddressed(spec: api.ClaimSpec, parts: Sequence[Part]) -> Iterator[str]:
    """Config that no driver would ever be shown."""
    for number, entry in enumerate(spec.devices.config):
        drivers = {
            part.driver
            for part in parts
            if not entry.requests or {part.name, part.name.partition("/")[0]} & {*entry.requests}
        }
        if entry.opaque and drivers and not drivers & {"", entry.opaque.driver}:
            yield (
                f"config[{number}]: is for the driver {entry.opaque.driver}, and would be ignored: "
                f"its requests get devices of {short_list(sorted(drivers))}"
            )


def _made_up_claim(driver: str, spec: api.ClaimSpec, parts: Sequence[Part]) -> Claim | None:
    """As the driver would be shown it. None where a request of an unknown driver is in the way."""
    ours = {part.name: part for part in parts if part.driver == driver}
    unknown = {part.name for part in parts if not part.driver}
    sources: list[tuple[bool, tuple[str, ...], api.DeviceConfig]]
    sources = [
        (True, (name,), config) for name, part in ours.items() for config in part.class_config
    ]
    sources += [(False, config.requests, config) for config in spec.devices.config]
    configs = tuple(
        Config(trusted, requests, config.opaque.parameters)
        for trusted, requests, config in sources
        if config.opaque and config.opaque.driver == driver
    )
    if any(config.covers(Allocation(name, "", "")) for config in configs for name in unknown):
        return None
    allocations = tuple(
        Allocation(name, f"any/{part.type}", _device_name(part), consumed=_amounts(part))
        for name, part in ours.items()
        for _ in range(min(part.demand.count, 32))
    )
    return Claim("", "any", "any", allocations, configs)


def _prepare(
    driver: str, spec: api.ClaimSpec, parts: Sequence[Part], network_config: NetworkConfig | None
) -> None:
    if not (claim := _made_up_claim(driver, spec, parts)):
        return
    ours, allocations = (
        {part.name: part for part in parts if part.driver == driver},
        claim.allocations,
    )
    if driver == GPU_DRIVER:
        for config in (
            config for allocation in allocations for config in claim.configs_for(allocation)
        ):
            gpu_parameters.validate(config.parameters)
    elif watchers := [name for name, part in ours.items() if part.demand.admin_access]:
        raise Invalid(f"request {watchers[0]}: {driver} allows no adminAccess; drop it")
    elif driver == STORAGE_DRIVER:
        for allocation in allocations:
            if allocation.type == dataset.DEVICE_TYPE:
                lvm_parameters.dataset_path(
                    claim.configs_for(allocation), request=allocation.request
                )
            io_limits.check(io_limits.consumed(allocation.consumed), request=allocation.request)
        lvm_parameters.check_apart(
            lvm_parameters.resolve(
                claim.configs_for(allocation),
                request=allocation.request,
                size=allocation.consumed.get("size"),
            )
            for allocation in allocations
        )
    else:
        named = all(allocation.device for allocation in allocations if allocation.type == "network")
        for interface in validation.validate(claim, network_config if named else None):
            if interface.chain and interface.chain.kind in ("host-device", "bond"):
                for allocation in interface.of("nic"):
                    _check_whole(ours[allocation.request], interface.chain.kind)


def _device_name(part: Part) -> str:
    names = {device.name for device in part.devices}
    return names.pop() if len(names) == 1 else ""


def _amounts(part: Part) -> dict[str, int]:
    """By capacity, rounded up as the scheduler does."""
    requests = part.demand.capacity.requests if part.demand.capacity else {}
    return {name: math.ceil(amount(text)) for name, text in requests.items()}


def _check_whole(part: Part, plugin: str) -> None:
    asked = _amounts(part).get("bandwidth")
    speeds = {
        device.usage["bandwidth"].total
        for device in part.devices
        if "bandwidth" in device.spec.capacity
    }
    if asked is not None and speeds != {asked}:
        raise Invalid(
            f"request {part.name}: {plugin} takes a whole NIC; drop the bandwidth request"
        )
    if fixed := [device for device in part.devices if device.text("movable") != "true"]:
        raise Invalid(
            f"request {part.name}: {plugin} moves the NIC, and the request may be given "
            f"{fixed[0].label} of {fixed[0].node}, which cannot move; use the class "
            "movable-nic.drayard.io"
        )
