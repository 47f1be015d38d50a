"""Whether a PVC may go on a node: only if its whole pod will fit there."""

from collections.abc import Iterator

from dra.base.errors import Problem
from lvm.api import sizes
from lvm.api.accounting import ANNOTATION
from lvm.api.objects import PersistentVolumeClaim, StorageClass
from lvm.controller import alternatives, parameters, pod_requests
from lvm.controller.accounting import SpaceRequest, summary
from lvm.controller.context import StorageContext
from lvm.controller.informers import volume_name
from lvm.controller.requests import Pod, VolumeRequest


class Refused(Problem):
    """The node will not do, and another may."""


WaitingPods = list[tuple[Pod, list[SpaceRequest]]]
"""The pods that use a PVC, each with what its ResourceClaims would take on the node."""


async def waiting_pods(
    context: StorageContext, pvc: PersistentVolumeClaim, node: str, since: float
) -> WaitingPods:
    return [
        (
            pod,
            await pod_requests.of_claims(
                pod, node, context.informers, context.accounting, context.kube
            ),
        )
        for pod in await context.unscheduled_pods.using(pvc, since=since)
    ]


def admit(
    context: StorageContext,
    pvc: PersistentVolumeClaim,
    request: VolumeRequest,
    node: str,
    pods: WaitingPods,
) -> SpaceRequest:
    """The PVC's one group and its size there, or Refused. It holds until the next `await`."""
    _check_agent(context, request, node)
    accounting, informers, steering = context.accounting, context.informers, context.hints.steering
    own = pod_requests.space_for(f"PVC {pvc.metadata.key}", request, node, accounting)
    requests_of_pods = []
    for pod, claims in pods:
        volumes = pod_requests.of_volumes(pod, node, informers, accounting, context.domain)
        others = (space for space in volumes if space.what != own.what)
        requests_of_pods.append([own, *others, *claims])
    # The scheduler does not say for which pod it chose the node, so any one that fits will do.
    for together in requests_of_pods or [[own]]:
        placed = accounting.place(node, together, promised(context, node, together))
        if placed is not None:
            for what in {space.what for space in placed} - {own.what}:
                spaces = [space for space in placed if space.what == what]
                context.hints.promised.put(what, (node, spaces))
            for pod, _ in pods:
                steering.placed(pod.metadata.uid)
            return next(space for space in placed if space.what == own.what)
    for pod, claims in pods:
        if pvc.selected_node and not steering.is_resting(pod.metadata.uid):
            steering.lower(pod.metadata.uid, alternatives.ceilings(context, pod, node, claims))
    asked = {name for space in together for name in space.classes}
    classes = sorted(asked.intersection(accounting.accounts[node].classes))
    left = {name: accounting.free(node, name) for name in classes}
    held = sum(space.size for space in promised(context, node, together))
    beside = f", beside {sizes.spell(held)} for pods that are on their way" if held else ""
    cordons = accounting.cordon_note(node, classes)
    raise Refused(f"node {node} {summary(together, left)}{beside}{cordons}")


def _check_agent(context: StorageContext, request: VolumeRequest, node: str) -> None:
    if not (account := context.accounting.accounts.get(node)):
        known = context.informers.nodes.items.get(node)
        if known and ANNOTATION in known.metadata.annotations:
            raise Refused(
                f"node {node} describes its storage in a form that this controller does not know, "
                "so upgrade the controller to its agent's version"
            )
        raise Refused(f"node {node} has no agent that serves volumes")
    if account.off:
        raise Refused(f"node {node} serves no PVCs: {account.off}")
    if not account.class_named(name := request.device_class):
        wanted = f"device class {name}" if name else "default device class"
        raise Refused(f"node {node} has no {wanted}")
    if lacking := request.features.difference(account.features):
        raise Refused(f"node {node} {parameters.too_old_for(lacking)}")


def roomiest(context: StorageContext, request: VolumeRequest, storage_class: StorageClass) -> str:
    """The node for a PVC that binds at once, with no pod and no scheduler to choose one."""
    refused, name = context.hints.refused.current(), storage_class.metadata.name
    free = {
        node: size
        for node, size in _candidates(context, request, storage_class)
        if request.size < refused.get((node, name), request.size + 1)
    }
    if not free:
        raise Problem(_no_candidate(context, request, storage_class))
    return max(free, key=free.__getitem__)


def why_nowhere(
    context: StorageContext, request: VolumeRequest, storage_class: StorageClass
) -> str:
    """Why no node could have the volume, even alone. Or nothing."""
    best: tuple[int, str] | None = None
    for node, size in _candidates(context, request, storage_class):
        if size >= request.size:
            return ""
        best = max(best or (size, node), (size, node))
    if not best:
        return _no_candidate(context, request, storage_class)
    groups = context.accounting.groups_on(best[1], request.device_class)
    cordons = context.accounting.cordon_note(best[1], groups)
    return (
        f"no node has room for {sizes.spell(request.size, up=True)}: the best choice, "
        f"node {best[1]}, has {sizes.spell(best[0])} left{cordons}; "
        "make room on a node, or ask for less"
    )


def _candidates(
    context: StorageContext, request: VolumeRequest, storage_class: StorageClass
) -> Iterator[tuple[str, int]]:
    """The nodes that could serve the class, each with the largest volume that it has room for."""
    accounting = context.accounting
    for name, node in context.informers.nodes.items.items():
        if (
            (device_class := accounting.class_on(name, request.device_class))
            and request.features.issubset(accounting.accounts[name].features)
            and node.takes_pods
            and storage_class.allows(node.metadata)
        ):
            yield name, accounting.largest(name, device_class)


def _no_candidate(
    context: StorageContext, request: VolumeRequest, storage_class: StorageClass
) -> str:
    next_step = "see `drayard get devices`"
    for node, account in context.accounting.accounts.items():
        if not account.class_named(request.device_class):
            continue
        if lacking := request.features.difference(account.features):
            next_step = f"node {node} {parameters.too_old_for(lacking)}"
            break
        if not context.informers.nodes.items[node].takes_pods:
            next_step = f"node {node} is cordoned or NotReady, so bring it back"
    return (
        f"no node that StorageClass {storage_class.metadata.name} allows can serve the device "
        f"class {request.device_class or '(default)'}; {next_step}"
    )


def promised(context: StorageContext, node: str, besides: list[SpaceRequest]) -> list[SpaceRequest]:
    """What other pods that are pinned to the node have yet to take."""
    ours = {request.what for request in besides}
    return [
        request
        for what, (place, spaces) in context.hints.promised.current().items()
        if place == node and what not in ours and _outstanding(context, what)
        for request in spaces
    ]


def _outstanding(context: StorageContext, what: str) -> bool:
    kind, _, key = what.partition(" ")
    if kind == "PVC" and (pvc := context.informers.pvcs.items.get(key)):
        return not pvc.spec.volume_name and volume_name(pvc) not in context.informers.volumes.items
    if kind == "claim" and (claim := context.informers.claims.items.get(key)):
        return not claim.status.allocation
    return False  # nothing tells when an inline volume is made, so it could be counted twice
