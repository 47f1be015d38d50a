"""The reconciler whose key is a snapshot's LogicalVolume. It does the work of CSI's snapshotter.

Several VolumeSnapshotContents may name one snapshot, and all are handled under that one key.
"""

from dra.base import quantity
from dra.base.errors import Problem, explain
from dra.controller.workqueue import DONE, RETRY, Result
from dra.kube.errors import ApiError
from dra.kube.objects import Metadata
from lvm.api import encryption, sizes
from lvm.api.logicalvolume import LOGICAL_VOLUMES, LogicalVolume, Spec
from lvm.api.snapshots import (
    CONTENT_FINALIZER,
    CONTENTS,
    SNAPSHOT_CLASSES,
    SNAPSHOTS,
    VolumeSnapshotContent,
)
from lvm.controller import snapshot_content, sources
from lvm.controller.context import StorageContext
from lvm.controller.informers import snapshot_name


async def reconcile(context: StorageContext, name: str) -> Result:
    if context.informers.snapshot_trouble:
        return DONE  # every key comes again when the contents have been listed
    succeeded = []
    for content in _contents(context, name):
        if content.is_released:
            step, reason = _release(context, content), "SnapshotDeleteError"
        else:
            step, reason = _provide(context, content), "SnapshotCreationFailed"
        succeeded.append(await context.attempt(step, CONTENTS, content.metadata, reason))
    volume = context.informers.volumes.items.get(name)
    if volume and volume.spec.snapshot and not _contents(context, name):
        step = _clean_up(context, volume)
        succeeded.append(
            await context.attempt(step, LOGICAL_VOLUMES, volume.metadata, "CleanupFailed")
        )
    return DONE if all(succeeded) else RETRY


def _contents(context: StorageContext, name: str) -> list[VolumeSnapshotContent]:
    contents = context.informers.contents_by_volume[name]
    return [content for content in contents if content.spec.driver == context.domain.name]


def _volume_of(context: StorageContext, content: VolumeSnapshotContent) -> LogicalVolume | None:
    volume = context.informers.volumes.items.get(snapshot_name(content.handle))
    if volume and volume.is_newer:
        raise Problem(volume.why_left_alone)
    return volume


async def _provide(context: StorageContext, content: VolumeSnapshotContent) -> None:
    """A tenant cannot see a content, so its VolumeSnapshot is told too what goes wrong."""
    try:
        await _next_step(context, content)
    except ApiError:
        raise
    except Problem as problem:
        message = explain(problem)[:1024]
        if content.snapshot.uid:
            await context.events.send(SNAPSHOTS, content.snapshot, "SnapshotFailed", message)
        await snapshot_content.mark_failed(context, content, message)
        raise


async def _next_step(context: StorageContext, content: VolumeSnapshotContent) -> None:
    if not (volume := _volume_of(context, content)):
        return await (_adopt if content.is_cut else _take)(context, content)
    node, intent = volume.spec.node_name, volume.spec.intent
    if intent == "Remove":
        return await context.delete_volume(volume)  # somebody has rescued it, so adopt it again
    if intent == "Create" and volume.phase == "NoSpace":
        context.hints.refused.put((node, volume.metadata.name), volume.wanted)
        await context.delete_volume(volume)
    if context.informers.nodes.lacks(node):
        raise Problem(f"the snapshot is on node {node}, which is not in the cluster")
    if volume.phase in ("NoSpace", "Failed", "Lost"):
        raise Problem(f"node {node}: {volume.status.message}")
    if volume.phase == "Ready" and intent == "Create":
        volume.check_as_asked()
        await context.patch_volume(volume, {"intent": "Keep"})
        intent = "Keep"
    if intent == "Keep" and volume.actual:
        await snapshot_content.mark_ready(context, content, volume.usable)
    elif content.snapshot.uid and not content.status.ready_to_use:
        await context.say_waiting(SNAPSHOTS, content.snapshot, node, "take the snapshot")
    return None


async def _take(context: StorageContext, content: VolumeSnapshotContent) -> None:
    accounting, name = context.accounting, snapshot_name(content.handle)
    source = _source(context, content)
    node, group, size = source.spec.node_name, source.device_class, source.actual
    if (node, name) in context.hints.refused.current():
        raise Problem(f"node {node} has just had no room for the snapshot; make room there")
    # Nothing may await between here and the reservation, or two could get the same bytes.
    accounting.unreserve(node, name)
    if size > (free := accounting.free(node, group)):
        raise Problem(
            f"device class {group} has {sizes.spell(free)} left on node {node}"
            f"{accounting.cordon_note(node, [group])}, and a snapshot counts as the "
            f"{sizes.spell(size)} of its volume; delete older snapshots, or raise the class's "
            "overprovision-ratio"
        )
    spec = Spec(
        node_name=node,
        volume_id=content.handle,
        intent="Create",
        size=quantity.canonical(size, binary=True),
        device_class=group,
        content="block" if source.spec.content == "block" else None,
        claim=source.spec.claim,
        source=source.spec.volume_id,
        encrypted=source.status.encrypted,
        snapshot=True,
    )
    with accounting.reserving(node, name, group, size):
        await snapshot_content.mark_being_created(context, content)
        await context.create_volume(LogicalVolume(Metadata(name=name), spec))
    await _warn_of_parameters(context, content)


def _source(context: StorageContext, content: VolumeSnapshotContent) -> LogicalVolume:
    informers, handle = context.informers, content.spec.source.volume_handle
    found = {
        location: volume
        for pv in informers.pvs_by_handle[encryption.volume_name(handle)]
        if (volume := informers.volumes.items.get(pv.metadata.name))
        and (location := pv.location(context.domain))
        and location == (volume.spec.node_name, volume.spec.volume_id)
    }
    if len(found) != 1:
        which = "PVs on several nodes have" if found else "no PV has"
        raise Problem(f"{which} the volume {handle[:130]}; see `kubectl get logicalvolumes`")
    (source,) = found.values()
    claim = source.spec.claim
    sources.check_can_be_copied(context, source, f"PVC {claim.name}" if claim else handle)
    return source


async def _adopt(context: StorageContext, content: VolumeSnapshotContent) -> None:
    """A content names no node, so the agents list the snapshots that nothing names yet."""
    handle, nodes = content.handle, _nodes_with(context, content)
    if not nodes:
        raise Problem(
            f"no node has a thin snapshot named {handle[:130]} in one of its device classes; check "
            "the snapshotHandle against `lvs` on the node, and that the node's agent is up to date"
        )
    spec = Spec(nodes[0], handle, "Keep", "0", snapshot=True)
    await context.create_volume(LogicalVolume(Metadata(name=snapshot_name(handle)), spec))


def _nodes_with(context: StorageContext, content: VolumeSnapshotContent) -> list[str]:
    handle, accounts = content.handle, context.accounting.accounts
    if context.informers.pvs_by_handle[handle]:
        raise Problem(f"{handle} is the volume of a PV, and no snapshot; clone its PVC instead")
    nodes = [node for node, account in accounts.items() if handle in account.snapshots]
    if len(nodes) > 1:
        raise Problem(
            f"the nodes {' and '.join(nodes[:2])} both have a snapshot named {handle}; "
            "rename the wrong one with lvrename"
        )
    return nodes


async def _release(context: StorageContext, content: VolumeSnapshotContent) -> None:
    """Take the finalizer off, once the snapshot is removed or is known to stay."""
    if CONTENT_FINALIZER not in content.metadata.finalizers:
        return None
    others = _contents(context, snapshot_name(content.handle))
    volume = _volume_of(context, content)
    if content.is_doomed and all(other.is_doomed for other in others):
        if not volume and _is_somewhere(context, content):
            return await _adopt(context, content)
        if volume and not await _remove(context, content, volume):
            return None
    return await snapshot_content.let_go(context, content)


def _is_somewhere(context: StorageContext, content: VolumeSnapshotContent) -> bool:
    if not content.is_cut or context.informers.pvs_by_handle[content.handle]:
        return False
    return bool(_nodes_with(context, content))


async def _remove(
    context: StorageContext, content: VolumeSnapshotContent, volume: LogicalVolume
) -> bool:
    """Whether it is done."""
    node = volume.spec.node_name
    if context.informers.nodes.lacks(node):
        await context.delete_volume(volume)  # if the node comes back, the snapshot is an orphan
        return True
    if volume.spec.intent != "Remove":
        for unreadable in context.informers.contents.unreadable.values():
            raise Problem(f"the snapshot is kept, since another content may name it: {unreadable}")
        # This cannot be undone, so trust no copy.
        latest = await context.kube.find(CONTENTS, content.metadata.name)
        if latest and latest.metadata.uid == content.metadata.uid and latest.is_doomed:
            await context.patch_volume(volume, {"intent": "Remove"})
    elif volume.phase == "Failed":
        raise Problem(f"node {node}: {volume.status.message}")
    elif volume.phase == "Pending":
        await context.say_waiting(CONTENTS, content.metadata, node, "remove the snapshot")
    return volume.phase == "Removed"


async def _clean_up(context: StorageContext, volume: LogicalVolume) -> None:
    """Of a snapshot that no content names."""
    if volume.is_newer:
        raise Problem(volume.why_left_alone)
    if context.informers.contents.unreadable:
        return
    node_is_gone = context.informers.nodes.lacks(volume.spec.node_name)
    if volume.spec.intent == "Keep" or volume.phase == "Removed" or node_is_gone:
        await context.delete_volume(volume)  # a retained one stays, as an orphan
    elif volume.spec.intent == "Create":
        await context.patch_volume(volume, {"intent": "Remove"})  # it was never called ready


async def _warn_of_parameters(context: StorageContext, content: VolumeSnapshotContent) -> None:
    name = content.spec.volume_snapshot_class_name
    found = await context.kube.find(SNAPSHOT_CLASSES, name) if name else None
    if found and found.parameters:
        message = (
            f"VolumeSnapshotClass {name} has parameters that Drayard ignores: "
            f"{', '.join(key[:64] for key in list(found.parameters)[:8])}; remove them"
        )
        await context.events.send(SNAPSHOTS, content.snapshot, "UnknownParameter", message)
