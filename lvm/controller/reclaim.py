"""A PersistentVolume, once made, has a LogicalVolume and ends as its reclaim policy says."""

from dra.base.errors import Problem
from dra.kube.objects import Metadata
from lvm.api import encryption
from lvm.api.logicalvolume import ClaimReference, LogicalVolume, Spec
from lvm.api.objects import FINALIZER, VOLUME_CLAIMS, VOLUMES, PersistentVolume
from lvm.api.sizes import Content
from lvm.controller import protection
from lvm.controller.context import StorageContext


async def reconcile_pv(context: StorageContext, pv: PersistentVolume) -> None:
    if not (location := pv.location(context.domain)):
        return
    volume = context.informers.volumes.items.get(pv.metadata.name)
    if not volume:
        await _adopt(context, pv, *location)
    elif volume.is_newer:
        raise Problem(volume.why_left_alone)
    elif (volume.spec.node_name, volume.spec.volume_id) != location:
        await context.delete_volume(volume)  # it is that of an earlier PV of this name
    elif pv.is_doomed(context.domain):
        await _delete(context, pv, volume)
    elif volume.spec.intent == "Remove":
        await context.delete_volume(volume)  # somebody has rescued the PV, so adopt it again
    elif pv.metadata.deletion_timestamp:
        if pv.status.phase != "Bound" or not pv.goes_with_its_claim(context.domain):
            await _set_finalizer(context, pv, present=False)
    else:
        await _set_finalizer(context, pv, present=pv.goes_with_its_claim(context.domain))
        # A populator, or a person, has bound the PV to another PVC.
        if pv.status.phase == "Bound" and pv.spec.claim_ref not in (None, volume.spec.claim):
            await context.patch_volume(volume, {"claim": pv.spec.claim_ref})
        # The PV has it now, and the first release can list no LogicalVolume while one says so.
        elif volume.spec.content == "btrfs" and volume.spec.intent == "Keep":
            await context.patch_volume(volume, {"content": None})
        await _warn_if_node_is_gone(context, pv, volume.spec.node_name)
        if volume.phase == "Lost":
            raise Problem(f"node {volume.spec.node_name}: {volume.status.message}")


async def _warn_if_node_is_gone(context: StorageContext, pv: PersistentVolume, node: str) -> None:
    claim = pv.spec.claim_ref
    if claim and pv.status.phase == "Bound" and context.informers.nodes.lacks(node):
        message = (
            f"its volume is on node {node}, which is not in the cluster; if that node is gone for "
            f"good, run `drayard volume abandon {node}`"
        )
        pvc = Metadata(name=claim.name, namespace=claim.namespace, uid=claim.uid)
        await context.events.send(VOLUME_CLAIMS, pvc, "VolumeUnavailable", message)


async def clean_up(context: StorageContext, volume: LogicalVolume) -> None:
    """Remove or let go of a LogicalVolume that has no PV."""
    claim = volume.spec.claim or ClaimReference()
    key = f"{claim.namespace}/{claim.name}"
    if (
        volume.spec.snapshot
        or volume.spec.dataset
        or not context.informers.pvs.lacks(volume.metadata.name)
        or key in context.informers.pvcs.unreadable
    ):
        return
    if volume.is_newer:
        raise Problem(volume.why_left_alone)
    pvc = context.informers.pvcs.items.get(key)
    pvc = pvc if pvc and pvc.metadata.uid == claim.uid else None
    if volume.spec.intent == "Remove":
        if volume.phase == "Removed" or context.informers.nodes.lacks(volume.spec.node_name):
            await context.delete_volume(volume)
    elif pvc and not pvc.spec.volume_name and not pvc.metadata.deletion_timestamp:
        return  # its PV is on the way
    elif volume.spec.intent == "Create" or (
        pvc and await protection.never_had_pv(context, volume, pvc)
    ):
        await context.patch_volume(volume, {"intent": "Remove"})  # no pod has ever had it
    else:
        await context.delete_volume(volume)  # the LV stays, and its agent lists it as an orphan


async def _adopt(context: StorageContext, pv: PersistentVolume, node: str, handle: str) -> None:
    """For a PV that TopoLVM or a person made, or whose LogicalVolume was deleted."""
    content: Content | None = "block" if pv.spec.volume_mode == "Block" else None
    encrypted = bool(pv.spec.csi and encryption.is_encrypted(pv.spec.csi.volume_handle))
    spec = Spec(
        node, handle, "Keep", "0", content=content, claim=pv.spec.claim_ref, encrypted=encrypted
    )
    await context.create_volume(LogicalVolume(Metadata(name=pv.metadata.name), spec))


async def _delete(context: StorageContext, pv: PersistentVolume, volume: LogicalVolume) -> None:
    name, node = pv.metadata.name, volume.spec.node_name
    if volume.spec.intent != "Remove":
        for unreadable in context.informers.pvs.unreadable.values():
            raise Problem(
                f"the volume is kept, since another PV may name it: {unreadable}; "
                "mend or delete that PV"
            )
        for other in context.informers.pvs_by_handle[volume.spec.volume_id]:
            location = other.location(context.domain)
            if other.metadata.name != name and location == (node, volume.spec.volume_id):
                raise Problem(
                    f"the volume is kept, since {other.metadata.name} names it too; "
                    "set this PV's reclaim policy to Retain, then delete it"
                )
        latest = await context.kube.find(VOLUMES, name)  # this cannot be undone, so trust no copy
        if latest and latest.metadata.uid == pv.metadata.uid and latest.is_doomed(context.domain):
            await context.patch_volume(volume, {"intent": "Remove"})
    elif volume.phase == "Removed" or context.informers.nodes.lacks(node):
        await _set_finalizer(context, pv, present=False)
        if not pv.metadata.deletion_timestamp:
            await context.kube.delete(VOLUMES, name, uid=pv.metadata.uid)
    elif volume.phase == "Failed":
        raise Problem(f"node {node}: {volume.status.message}")
    else:
        await context.say_waiting(VOLUMES, pv.metadata, node, "remove the volume")


async def _set_finalizer(context: StorageContext, pv: PersistentVolume, *, present: bool) -> None:
    """It keeps a PV that is deleted before its PVC from leaving its volume behind."""
    await context.set_finalizer(VOLUMES, context.informers.pvs, pv, FINALIZER, present=present)
