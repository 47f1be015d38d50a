"""Expanding a bound PVC: its LV, then its PV, and then the kubelet grows the filesystem."""

from dra.base import quantity
from dra.base.errors import Problem
from dra.kube.events import now
from lvm.api import sizes
from lvm.api.objects import VOLUME_CLAIMS, VOLUMES, PersistentVolumeClaim
from lvm.controller.accounting import held_by
from lvm.controller.context import StorageContext

_CONDITIONS = {
    "ControllerResizeInProgress": "Resizing",
    "NodeResizePending": "FileSystemResizePending",
}


def is_expanding(pvc: PersistentVolumeClaim) -> bool:
    return pvc.status.phase == "Bound" and pvc.spec.request > pvc.status.size


async def expand(context: StorageContext, pvc: PersistentVolumeClaim) -> None:
    pv = context.informers.pvs.items.get(pvc.spec.volume_name)
    volume = context.informers.volumes.items.get(pvc.spec.volume_name)
    if not pv or not volume or not pv.location(context.domain):
        return
    if volume.is_newer:
        raise Problem(volume.why_left_alone)
    if pv.size >= pvc.spec.request:
        if not pvc.status.allocated_resource_statuses.get("storage", "").startswith("Node"):
            await _mark(context, pvc, "NodeResizePending")
    elif volume.phase == "Ready" and volume.usable >= pvc.spec.request:
        await _mark(context, pvc, "ControllerResizeInProgress")
        patch = {"spec": {"capacity": {"storage": volume.capacity}}}
        context.informers.pvs.note(await context.kube.patch(VOLUMES, pv.metadata.name, patch))
    elif (node := waits_for(context, pvc)) is not None:
        context.waiting_pvcs.add(node, pvc)
    else:
        await context.say_waiting(
            VOLUME_CLAIMS, pvc.metadata, volume.spec.node_name, "grow the volume"
        )


def waits_for(context: StorageContext, pvc: PersistentVolumeClaim) -> str | None:
    """The node whose bytes the PVC needs for a larger LogicalVolume, or None."""
    pv = context.informers.pvs.items.get(pvc.spec.volume_name)
    volume = context.informers.volumes.items.get(pvc.spec.volume_name)
    if not is_expanding(pvc) or not pv or not pv.location(context.domain):
        return None
    if not volume or volume.is_newer or volume.phase == "Pending" or pv.size >= pvc.spec.request:
        return None
    is_large_enough = volume.phase == "Ready" and volume.usable >= pvc.spec.request
    return None if is_large_enough else volume.spec.node_name


async def enlarge_volume(context: StorageContext, pvc: PersistentVolumeClaim) -> None:
    """Raise the size in the LogicalVolume of a PVC that `waits_for` a node, if there is room."""
    accounting, name = context.accounting, pvc.spec.volume_name
    volume = context.informers.volumes.items[name]
    node, device_class = volume.spec.node_name, volume.device_class
    if device_class not in accounting.groups_on(node, device_class):
        cause = volume.status.message or (
            f"its agent offers no device class for the volume {name}; "
            "see that the agent runs, and that its config has the volume's device class"
        )
        raise Problem(f"node {node}: {cause}")
    size = accounting.rounded(node, device_class, pvc.spec.request + volume.overhead)
    if size == volume.wanted:
        raise Problem(f"node {node}: {volume.status.message}")
    accounting.unreserve(node, name)
    more, free = size - held_by(volume), accounting.free(node, device_class)
    if more > free:
        raise Problem(
            f"device class {device_class} has {sizes.spell(free)} left on node {node}, and "
            f"{sizes.spell(more, up=True)} more is needed"
            f"{accounting.cordon_note(node, [device_class])}; make room there, or lower the request"
        )
    with accounting.reserving(node, name, device_class, size):
        await _mark(context, pvc, "ControllerResizeInProgress")
        await context.patch_volume(volume, {"size": quantity.canonical(size, binary=True)})


async def _mark(context: StorageContext, pvc: PersistentVolumeClaim, state: str) -> None:
    status, about = pvc.status, pvc.metadata
    marked = status.allocated_resource_statuses.get("storage") == state
    if marked and status.allocated == pvc.spec.request:
        return
    conditions = [
        {"type": name, "status": "True", "lastTransitionTime": now()}
        if key == state
        else {"type": name, "$patch": "delete"}
        for key, name in _CONDITIONS.items()
    ]
    patch = {
        "metadata": {"resourceVersion": about.resource_version},
        "status": {
            "allocatedResources": {"storage": pvc.spec.resources.requests["storage"]},
            "allocatedResourceStatuses": {"storage": state},
            "conditions": conditions,
        },
    }
    changed = await context.kube.patch(
        VOLUME_CLAIMS,
        about.name,
        patch,
        namespace=about.namespace,
        subresource="status",
        style="strategic",
    )
    context.informers.pvcs.note(changed)
