"""From slices and claims to pools of devices, as the scheduler gathers them."""

from collections import defaultdict
from collections.abc import Iterable

from dra.kube import resources as api
from drayard.scheduling.devices import Device, DeviceGroup, DeviceKey, Holder, Pool, key_of
from drayard.scheduling.formatting import amount


def device_groups(
    slices: Iterable[api.ResourceSlice], claims: Iterable[api.ResourceClaim], minor: int = 34
) -> list[DeviceGroup]:
    holders: dict[DeviceKey, list[Holder]] = defaultdict(list)
    for claim in claims:
        for result in claim.status.allocation.devices.results if claim.status.allocation else ():
            if not result.admin_access:
                holders[key_of(result)].append(Holder(claim, result))
    pools = defaultdict(list)
    for resource_slice in sorted(slices, key=lambda resource_slice: resource_slice.metadata.name):
        pools[resource_slice.spec.driver, resource_slice.spec.pool.name].append(resource_slice)
    groups = [
        device_group
        for key in sorted(pools)
        for device_group in _group_pool(pools[key], holders, minor)
    ]
    _link_reservations([device for group in groups if not group.node for device in group.devices])
    return groups


def _link_reservations(devices: list[Device]) -> None:
    """A reservation has the name of its network."""
    kept = defaultdict(list)
    for device in devices:
        if device.is_reservation:
            kept[device.name].append(device)
    for device in devices:
        if device.name in kept and device.is_network:
            device.reservations = tuple(kept[device.name])


def _group_pool(
    slices: list[api.ResourceSlice], holders: dict[DeviceKey, list[Holder]], minor: int
) -> list[DeviceGroup]:
    specs = {resource_slice.metadata.name: resource_slice.spec for resource_slice in slices}
    newest = max(specs.values(), key=lambda spec: spec.pool.generation)
    generation = newest.pool.generation
    current = [(name, spec) for name, spec in specs.items() if spec.pool.generation == generation]
    pool = Pool(newest.driver, newest.pool.name, len(current), newest.pool.resource_slice_count)
    sets = set()
    for slice_name, spec in current:
        for counter_set in spec.shared_counters:
            key = (_scope(slice_name, minor), counter_set.name)
            if key in sets:
                pool.invalid = f"it defines the counter set {counter_set.name} twice"
            sets.add(key)
            for name, counter in counter_set.counters.items():
                pool.counters[*key, name] = amount(counter.value)
    found, names = [], set()
    for slice_name, spec in current:
        devices = []
        for listed in spec.devices:
            if listed.name in names:
                pool.invalid = f"it lists {listed.name} twice"
            names.add(listed.name)
            held = holders.get((pool.driver, pool.name, listed.name), [])
            devices.append(Device(pool, listed, spec.node_name or listed.node_name, held, {}))
            if listed.consumes_counters:
                _charge(devices[-1], slice_name, minor)
        if spec.per_device_node_selection:
            found += [
                DeviceGroup(pool, slice_name, [device], device.node, device.spec.node_selector)
                for device in devices
            ]
        else:
            found.append(DeviceGroup(pool, slice_name, devices, spec.node_name, spec.node_selector))
    return found


def _scope(slice_name: str, minor: int) -> str:
    """Counters are those of the device's own slice in 1.34, and of its pool later."""
    return slice_name if minor <= 34 else ""


def _charge(device: Device, slice_name: str, minor: int) -> None:
    """From 1.35 a shared device needs its counters only for its first share.

    Only from 1.36 do they then count as used.
    """
    pool, has_shares = device.pool, bool(device.holders) and not device.taken
    for consumption in device.spec.consumes_counters:
        for name, counter in consumption.counters.items():
            key = (_scope(slice_name, minor), consumption.counter_set, name)
            if key not in pool.counters:
                if minor > 34 and pool.complete:
                    missing = f"{consumption.counter_set}/{name}"
                    pool.invalid = f"{device.name} needs the counter {missing}, which it lacks"
                continue
            if device.taken or (has_shares and minor > 35):
                pool.counters[key] -= amount(counter.value)
            if not has_shares or minor <= 34:
                device.counters[key] = amount(counter.value)
