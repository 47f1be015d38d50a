"""Where the scheduler's verdict hangs on the order of its search, or on a fault of its own."""

from collections.abc import Iterable, Iterator, Sequence

from dra.base.schema import suggest
from dra.kube import resources as api
from dra.kube.node_selection import untolerated
from drayard.scheduling import capacity
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.devices import Device, DeviceGroup, Pool
from drayard.scheduling.diagnosis import broken_pool
from drayard.scheduling.formatting import short_list
from drayard.scheduling.reasons import Reason
from drayard.scheduling.requests import Constraint, Selection, demands
from drayard.scheduling.search import NodeRequest

ABORTING = ("selector-error", "abort")
"""The kinds of reason for which the scheduler gives up on a pod on every node at once."""

_UPGRADE = "upgrade to Kubernetes 1.35"


def failure(selection: Selection, *, doubt: bool) -> Reason:
    """A selector that is neither true nor false for some device."""
    device, selector, error = selection.failures[0]
    if error.ours:
        text = f"the selector `{selector}` cannot be evaluated here: {error.message}"
        return Reason("unchecked", text, doubt=True)
    in_class = selector in selection.subrequest.device_class.selectors
    owner = f" of class {selection.subrequest.demand.device_class_name}" if in_class else ""
    gist = f"the selector `{selector}`{owner} fails"
    labels = short_list(failed.label for failed, _, _ in selection.failures)
    text = f"{gist} on {labels}: {error.message}"
    if error.message.startswith("it has no"):
        names = [
            name.rpartition("/")[2] for name in (*device.spec.attributes, *device.spec.capacity)
        ]
        missing = error.message.split("'")[1]
        if missing in names:
            text += " in that domain and map"
        elif (hint := suggest(missing, names)).startswith("did"):
            text += f"; {hint}"
        elif names:
            text += f", only {short_list(names, 12)}"
        fix = "correct the name, or guard it with has(): one failure stops the pod on every node"
    else:
        text += f"; {values}" if (values := selector.values([device])) else ""
        fix = "compare values of the same type: one failure stops the pod on every node"
    return Reason("selector-error", text, fix, gist, doubt)


def unsettled_pools(
    node_requests: Sequence[NodeRequest], pools: Sequence[Pool], minor: int
) -> list[Reason]:
    """Broken pools stop a request for all devices; in 1.34 an invalid one may stop any request."""
    wants_all = any(
        selection.subrequest.wants_all
        for node_request in node_requests
        for selection in node_request
    )
    reasons = []
    for pool in pools:
        if (pool.invalid and minor <= 34) or (wants_all and (pool.invalid or not pool.complete)):
            broken = broken_pool(pool)
            text = f"{broken.text}, and the scheduler gives up on the pod when it meets that"
            reasons.append(Reason("abort", text, broken.fix, broken.gist, doubt=not wants_all))
    return reasons


def doubts(node_requests: Sequence[NodeRequest], cluster: Cluster) -> Iterator[Reason]:
    selections = [selection for node_request in node_requests for selection in node_request]
    for node_request in node_requests:
        for selection in node_request:
            if selection.subrequest.wants_all:
                yield from _all_devices(
                    selection, selections, cluster.minor, alone=len(node_request) == 1
                )
            if cluster.misreads_capacity or (cluster.minor == 34 and selection.subrequest.capacity):
                yield from _wrong_device(selection, sole=len(selections) == 1)
            if any(device.counters for device in selection.selected):
                yield from _leaked_counters(selection, selections)
            if any(candidate.device.spec.binding_conditions for candidate in selection.candidates):
                text = "devices have binding conditions, which are not checked"
                yield Reason("unchecked", text, doubt=True)


def overlooked(specs: Iterable[api.ClaimSpec], said: str) -> Iterator[str]:
    """For a pod that fits. `said` is why the scheduler last refused it."""
    requests = (request for spec in specs for request in spec.devices.requests)
    demand = next((each for request in requests for each in demands(request).values()), None)
    if demand and "cannot allocate all claims" in said:
        yield (
            "the scheduler can count a share twice while it binds it, and then take five minutes "
            "to try again; to make it try now, run `kubectl annotate --overwrite deviceclass "
            f"{demand.device_class_name} retried=$(date +%s)`"
        )


def list_constraints(selections: Sequence[Selection]) -> list[Reason]:
    """From Kubernetes 1.36 an attribute may be a list, and two lists match if they overlap."""
    constraints = {
        str(constraint)
        for selection in selections
        for constraint in selection.subrequest.constraints
        for candidate in selection.candidates
        if (attribute := candidate.device.attribute(constraint.attribute))
        and attribute.value is None
    }
    text = "{} compares lists, which is not checked"
    return [
        Reason("unchecked", text.format(constraint), doubt=True)
        for constraint in sorted(constraints)
    ]


def crashes(selection: Selection) -> Iterator[Reason]:
    """The scheduler of 1.34 takes a request's nth device to be the nth of that device's slice."""
    reach = min(selection.count, selection.supply)
    if small := [
        device_group.slice
        for device_group in selection.device_groups
        if len(device_group.devices) < reach
    ]:
        gist = f"request {selection.subrequest.name} can crash the scheduler of Kubernetes 1.34"
        text = f"{gist}: it takes more devices than the slice {small[0]} holds"
        fix = f"write one request for each device, or {_UPGRADE}"
        yield Reason("scheduler-fault", text, fix, gist, doubt=True)


def _all_devices(
    selection: Selection, selections: list[Selection], minor: int, *, alone: bool
) -> Iterator[Reason]:
    if not alone and minor < 36:
        text = "before 1.36, the scheduler mixes up alternatives that have allocationMode All"
        yield Reason("scheduler-fault", text, "give each alternative a count", doubt=True)
    if minor == 35 and any(candidate.device.counters for candidate in selection.candidates):
        text = "early releases of 1.35 crash when allocationMode All takes a device with counters"
        yield Reason("scheduler-fault", text, "ask for a count, or use 1.35.6 or later", doubt=True)
    for constraint in selection.subrequest.constraints:
        if _may_refuse(constraint, selections):
            text = (
                f"request {selection.subrequest.name} takes all devices under {constraint}, "
                "and the scheduler gives up on the pod at the first that does not meet it"
            )
            yield Reason("abort", text, "ask for a count, or drop the constraint", doubt=True)


def _may_refuse(constraint: Constraint, selections: list[Selection]) -> bool:
    covered = [
        selection for selection in selections if constraint in selection.subrequest.constraints
    ]
    values = [
        constraint.value(candidate.device)
        for selection in covered
        for candidate in selection.candidates
    ]
    return None in values or len(set(values)) != (len(values) if constraint.distinct else 1)


def _leaked_counters(selection: Selection, selections: list[Selection]) -> Iterator[Reason]:
    """The scheduler charges a device's counters first, and keeps them if it then passes it over."""
    subrequest = selection.subrequest
    free = [
        device
        for device in selection.selected
        if device.counters and not subrequest.is_busy(device)
    ]
    tainted = any(untolerated(device.taints, subrequest.demand.tolerations) for device in free)
    if tainted or any(_may_refuse(constraint, selections) for constraint in subrequest.constraints):
        text = (
            "the scheduler keeps the counters of a device that it passes over for a taint or a "
            "constraint, and may then find too few for the others"
        )
        fix = "exclude such devices with a selector"
        yield Reason("scheduler-fault", text, fix, doubt=True)


def _wrong_device(selection: Selection, *, sole: bool) -> Iterator[Reason]:
    count = selection.count
    for device_group in selection.device_groups:
        if len(device_group.devices) > 1 and (
            other := _checked_instead(selection, device_group, count, sole)
        ):
            gist = "the scheduler of Kubernetes 1.34 reads capacity from the wrong device"
            text = (
                f"{gist}: in the slice {device_group.slice}, it checks {other.label} for the others"
            )
            fix = f"{_UPGRADE}, or have the driver publish each such device in a slice of its own"
            yield Reason("scheduler-fault", text, fix, gist, doubt=True)
            return


def _checked_instead(
    selection: Selection, device_group: DeviceGroup, count: int, sole: bool
) -> Device | None:
    """A device that is checked in place of another, and that may fail the check."""
    for device in device_group.devices[:count]:
        drained = device.shared and device.spec.capacity and not (sole and count == 1)
        if drained or capacity.takes(device, selection.subrequest.capacity) is None:
            return device
    return None
