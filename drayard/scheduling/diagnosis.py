"""Words for a search that failed: the narrowest cause, with its numbers."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain

from dra.cordons import Cordon
from dra.kube import node_selection
from dra.slices import CORDONED, UNHEALTHY
from drayard.scheduling import capacity, placement
from drayard.scheduling.devices import Device, Pool
from drayard.scheduling.formatting import Amount, apart, counted, short_list
from drayard.scheduling.reasons import Reason
from drayard.scheduling.requests import Constraint, Selection, Subrequest
from drayard.scheduling.search import Budget, BudgetExceeded, NodeRequest, Search, oversubscribed

Namer = Callable[[Subrequest], str]

_MOST_DEVICES = 3

_OFF_BY_DEFAULT = {
    "sriov.drayard.io": "`sriov` in the NIC's rule",
    "vfio-nic.drayard.io": "`vfio: true` in the NIC's rule",
    "vfio-gpu.drayard.io": "`gpus.vfio`",
    "shared-gpu.drayard.io": "`gpus.share`",
    "vlan.drayard.io": "`vlans`",
    "vxlan.drayard.io": "`vxlans`",
}
"""The classes that have no device until the operator asks, each with how."""


def shortage(selection: Selection, pools: Sequence[Pool]) -> list[Reason]:
    """Why a request cannot be served even by itself. `pools` are all that the node can reach."""
    drivers = {device.driver for device in selection.in_class}
    reasons = [
        broken_pool(pool)
        for pool in pools
        if (pool.invalid or not pool.complete) and (not drivers or pool.driver in drivers)
    ]
    if selection.selected:
        return reasons + _unavailable(selection)
    if selection.failures:
        return reasons
    if selection.in_class:
        return [*reasons, _unselected(selection)]
    return [*reasons, _classless(selection.subrequest)]


def broken_pool(pool: Pool) -> Reason:
    fix = f"if this lasts, see the log of the driver {pool.driver}"
    if pool.invalid:
        text = f"pool {pool.name} is invalid: {pool.invalid}"
        return Reason("pool", text, fix, f"a pool of {pool.driver} is invalid")
    text = f"pool {pool.name} is incomplete: {pool.slices} of {pool.expected_slices} slices exist"
    return Reason("pool", text, fix, f"a pool of {pool.driver} is incomplete")


def conflict(node_requests: Sequence[NodeRequest], budget: Budget, name: Namer) -> Reason:
    """Why requests that could each be served cannot be served together."""
    usable = [
        [selection for selection in node_request if selection.suffices]
        for node_request in node_requests
    ]
    if competing := oversubscribed(usable):
        return _competing(competing, name)
    selections = list(chain.from_iterable(usable))
    applying = (selection.subrequest.constraints for selection in selections)
    constraints = list(dict.fromkeys(chain.from_iterable(applying)))
    if constraints and _solvable(node_requests, budget, constraints):
        spared: list[Constraint] = []
        for constraint in reversed(constraints):
            if _solvable(node_requests, budget, [*spared, constraint]) is False:
                spared.append(constraint)
        blocking = [constraint for constraint in constraints if constraint not in spared]
        return _constrained(blocking, selections, name)
    for node_request in reversed(node_requests):
        rest = [other for other in node_requests if other is not node_request]
        if _solvable(rest, budget, constraints) is False:
            node_requests = rest
    involved = [selection for selection in chain(*node_requests) if selection.suffices]
    return _overdrawn(node_requests, involved, name)


def _solvable(
    node_requests: Sequence[NodeRequest], budget: Budget, ignoring: list[Constraint]
) -> bool | None:
    try:
        return Search(node_requests, budget, ignoring).allocate()
    except BudgetExceeded:
        return None


def _classless(subrequest: Subrequest) -> Reason:
    text = f"no device of class {subrequest.demand.device_class_name}"
    fix = "check that the driver runs there; `drayard inspect` on the node shows what it withholds"
    if needs := _OFF_BY_DEFAULT.get(subrequest.demand.device_class_name):
        fix = f"check that the agent's config has {needs}, and `drayard inspect` on the node"
    ours = subrequest.demand.device_class_name.endswith(("drayard.io", "cni.networking.x-k8s.io"))
    return Reason("no-device", text, fix if ours else "check that the class's driver runs there")


def _unselected(selection: Selection) -> Reason:
    devices = selection.in_class
    for selector in selection.subrequest.selectors:
        if not (passing := [device for device in devices if selector(device) is True]):
            break
        devices = passing
    gist = f"no device passes the selector `{selector}`"
    values = selector.values(devices)
    text = f"{gist}: on {counted(len(devices), 'device')}, {values}" if values else gist
    return Reason("selector", text, "select a value that exists", gist)


def _unavailable(selection: Selection) -> list[Reason]:
    subrequest = selection.subrequest
    free = {candidate.device for candidate in selection.candidates}
    held, tainted, others = [], [], []
    for device in selection.selected:
        if device in free or not subrequest.can_use(device):
            continue
        if subrequest.is_busy(device):
            held.append(device)
        elif node_selection.untolerated(device.taints, subrequest.demand.tolerations):
            tainted.append(device)
        else:
            others.append(device)
    others.sort(key=lambda device: [-usage.free for usage in device.usage.values()])
    reasons = [_exhausted(device, subrequest) for device in others[:_MOST_DEVICES]]
    reasons += _out_of_service(tainted, subrequest)
    if held or free or len(others) > _MOST_DEVICES:
        reasons.insert(0, _too_few(selection, held))
    return reasons


def _too_few(selection: Selection, held: list[Device]) -> Reason:
    subrequest, total = selection.subrequest, len(selection.selected)
    device_class = subrequest.demand.device_class_name
    what = f"{'selected ' if subrequest.selectors else ''}{device_class} device"
    asked = "all" if subrequest.wants_all else selection.count
    text = f"{len(selection.candidates)} of {counted(total, what)} free, {asked} asked"
    if selection.supply > len(selection.candidates):
        text += f", with room for {selection.supply} shares"
    fixes = ["ask for fewer"] if selection.candidates else []
    if not (subrequest.repeats or subrequest.wants_all) and any(
        candidate.device.shared for candidate in selection.candidates
    ):
        text += ", and from Kubernetes 1.36 a request takes each shared device once"
        fixes = ["write one request for each share"]
    fixes.append("wait for a holder to end" if held and total >= selection.count else "add devices")
    return Reason("count", text + _held_by(held), ", or ".join(fixes), f"too few {what}s are free")


def _held_by(devices: Sequence[Device]) -> str:
    holdings = defaultdict(list)
    for device in devices:
        for holder in device.holders:
            holdings[holder.name].append(device.label)
    names = (f"{who} ({short_list(labels, 2)})" for who, labels in holdings.items())
    return f"; held by {short_list(names)}" if holdings else ""


def cordoned(node: str, cordon: Cordon, labels: Sequence[str]) -> Reason:
    text = f"{short_list(labels)} {'is' if len(labels) == 1 else 'are'} {cordon.state}"
    return Reason("cordon", text, cordon.cure(node), "a device is cordoned")


def _out_of_service(devices: list[Device], subrequest: Subrequest) -> list[Reason]:
    by_cordon, otherwise = defaultdict(list), []
    for device in devices:
        taints = node_selection.untolerated(device.taints, subrequest.demand.tolerations)
        if device.cordon and CORDONED in taints:
            by_cordon[device.node, device.cordon].append(device.label)
        if not device.cordon or taints != [CORDONED]:
            otherwise.append(device)
    reasons = [cordoned(*place, labels) for place, labels in by_cordon.items()]
    return reasons + ([_tainted(otherwise, subrequest)] if otherwise else [])


def _tainted(devices: list[Device], subrequest: Subrequest) -> Reason:
    taints = [
        taint
        for device in devices
        for taint in node_selection.untolerated(device.taints, subrequest.demand.tolerations)
    ]
    names = short_list(map(placement.format_taint, taints))
    gist = f"the request does not tolerate the taint {names}"
    text = f"{gist} of {short_list(device.label for device in devices)}"
    fix = "repair the device, or add a toleration to the request"
    if any(taint.key == UNHEALTHY.key for taint in taints):
        fix = "run `drayard inspect` in that node's agent to see why the device is unhealthy"
        if others := short_list(taint.key for taint in taints if taint.key != UNHEALTHY.key):
            fix += f"; for {others}, add a toleration to the request"
    if rules := short_list(
        name for device in devices for name, taint in device.rules if taint in taints
    ):
        text += f", from the DeviceTaintRule {rules}"
        fix = "delete that rule, or add a toleration to the request"
    return Reason("device-taint", text, fix, gist)


def _exhausted(device: Device, subrequest: Subrequest) -> Reason:
    if key := device.scarce_counter():
        left, counter = device.pool.counters[key], f"{key[1]}/{key[2]}"
        has, needed = apart(max(left, 0), device.counters.get(key, 0), binary=True)
        text = f"{device.label} needs {needed} of the counter {counter}, which has {has} left"
        if key not in device.counters:
            text = f"{device.label} shares a pool with the counter {counter}, which is overdrawn"
        fix = "wait for another part of the same hardware to be freed"
        return Reason("counter", text, fix, f"too little of the counter {key[2]} is left")
    return capacity.refusal(device, subrequest.capacity)


def _competing(selections: list[Selection], name: Namer) -> Reason:
    free = {candidate.device for selection in selections for candidate in selection.candidates}
    held = dict.fromkeys(
        device for selection in selections for device in selection.selected if device.taken
    )
    count = sum(selection.count for selection in selections)
    names = short_list(name(selection.subrequest) for selection in selections)
    gist = f"requests {names} need {count} devices together"
    text = f"{gist}, with {len(free)} free{_held_by(list(held))}"
    fix = "ask for fewer, or " + ("wait for a holder to end" if held else "add devices")
    return Reason("count", text, fix, gist)


def _constrained(constraints: list[Constraint], selections: list[Selection], name: Namer) -> Reason:
    facts = []
    for constraint in constraints:
        for selection in selections:
            if constraint in selection.subrequest.constraints:
                supply: dict[str, int] = defaultdict(int)
                for candidate in selection.candidates:
                    supply[candidate.device.text(constraint.attribute) or "no such attribute"] += 1
                found = short_list(
                    f"{number} with {value}" for value, number in sorted(supply.items())
                )
                facts.append(
                    f"{name(selection.subrequest)} needs {selection.count} and has {found}"
                )
    covered = [
        selection
        for selection in selections
        if set(constraints) & set(selection.subrequest.constraints)
    ]
    held = dict.fromkeys(
        device for selection in covered for device in selection.selected if device.taken
    )
    gist = f"no free devices meet {short_list(map(str, constraints), separator=' and ')}"
    text = f"{gist}: {short_list(facts, separator='; ')}{_held_by(list(held))}"
    fix = "drop the constraint, or limit it to fewer requests"
    return Reason("constraint", text, fix + (", or wait for a holder to end" if held else ""), gist)


def _overdrawn(
    node_requests: Sequence[NodeRequest], selections: list[Selection], name: Namer
) -> Reason:
    names = short_list(
        name(node_request[0].subrequest).partition("/")[0] for node_request in node_requests
    )
    gist = f"requests {names} fit one by one, but not together" if len(node_requests) > 1 else ""
    gist = gist or f"the devices for request {names} overlap"
    devices = list(
        dict.fromkeys(
            candidate.device for selection in selections for candidate in selection.candidates
        )
    )
    if len(devices) == 1 and len(selections) == len(node_requests):
        for key, usage in devices[0].usage.items():
            spec = devices[0].spec.capacity[key]
            total: Amount = sum(
                capacity.consumption(spec, selection.subrequest.capacity.get(key)) * selection.count
                for selection in selections
            )
            if total > usage.free:
                reason = capacity.shortfall(devices[0], key, total, total)
                return Reason("capacity", f"{gist}: {reason.text}", reason.fix, gist)
    text = f"{gist}: the only candidates are {short_list(map(_room, devices))}"
    return Reason("capacity", text, "ask for less, or wait for a holder to end", gist)


def _room(device: Device) -> str:
    left = [
        f"{usage.format_amount(usage.free)} {name} left"
        for name, usage in device.usage.items()
        if device.shared
    ]
    left += [f"shares the counters {group}" for group in {key[1] for key in device.counters}]
    return f"{device.label} ({', '.join(left)})" if left else device.label
