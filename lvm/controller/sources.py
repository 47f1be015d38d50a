"""What a restore or a clone is made from, and whether it may be. No I/O.

The checks are those of CSI's own provisioner, and those that a thin snapshot adds.
"""

from dataclasses import replace

from dra.base.errors import Invalid, Problem
from lvm.api import sizes
from lvm.api.logicalvolume import LogicalVolume
from lvm.api.objects import DataSource, PersistentVolumeClaim, StorageClass
from lvm.api.snapshots import ALLOW_MODE_CHANGE, SNAPSHOTS
from lvm.controller import parameters
from lvm.controller.context import StorageContext
from lvm.controller.informers import snapshot_name
from lvm.controller.requests import VolumeRequest

SNAPSHOT_FINALIZER = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection"
CLONE_FINALIZER = "provisioner.storage.kubernetes.io/cloning-protection"

_AGAIN = "create the PVC again"


def resolve(context: StorageContext, pvc: PersistentVolumeClaim) -> LogicalVolume:
    """The volume that the PVC's data source means, or a Problem that says what it waits for."""
    source = pvc.spec.source
    assert source
    if source.namespace not in (None, "", pvc.metadata.namespace):
        raise Invalid(
            f"{_spell(source)} is in another namespace, which is not supported; take a snapshot "
            "there, and name its handle in a VolumeSnapshotContent for this namespace"
        )
    key = f"{pvc.metadata.namespace}/{source.name}"
    if source.kind == SNAPSHOTS.kind:
        return _of_snapshot(context, pvc, key)
    return _of_pvc(context, pvc, key)


def request_for_copy(
    context: StorageContext,
    pvc: PersistentVolumeClaim,
    storage_class: StorageClass,
    request: VolumeRequest,
) -> tuple[VolumeRequest, LogicalVolume]:
    """`request`, held to the thin pool of its source, and that source."""
    assert pvc.spec.source
    source, what = resolve(context, pvc), _spell(pvc.spec.source)
    check_can_be_copied(context, source, what)
    accounting, node, group = context.accounting, source.spec.node_name, source.device_class
    name, has = storage_class.metadata.name, accounting.class_of(node, group)
    if accounting.class_on(node, request.device_class) != has:
        raise Invalid(
            f"{what} is in the device class {has}, and StorageClass {name} asks for "
            f"{request.device_class or 'the default one'}; a copy shares its source's thin pool, "
            f"so {_AGAIN} with a StorageClass of {has}"
        )
    if not storage_class.allows(context.informers.nodes.items[node].metadata):
        raise Invalid(
            f"{what} is on node {node}, which the allowedTopologies of StorageClass {name} rule "
            f"out; {_AGAIN} with a StorageClass that allows it"
        )
    if source.status.encrypted != request.encrypted:
        theirs, ours = ("", " not") if source.status.encrypted else (" not", "")
        raise Invalid(
            f"{what} is{theirs} encrypted, and StorageClass {name} is{ours}; a copy has its "
            f"source's very bytes, so {_AGAIN} with a class like the source's, or copy the files"
        )
    # Rounded, so that the size which the source's own PVC asked for is always enough.
    if accounting.rounded(node, group, request.size) < source.actual:
        raise Invalid(
            f"{what} has {sizes.spell(source.usable, up=True)}, and the PVC asks for "
            f"{sizes.spell(pvc.spec.request)}; {_AGAIN} with {source.capacity} or more"
        )
    return replace(request, group=group), source


def check_can_be_copied(context: StorageContext, source: LogicalVolume, what: str) -> None:
    node, group = source.spec.node_name, source.device_class
    if source.is_newer:
        raise Problem(source.why_left_alone)
    if context.informers.nodes.lacks(node):
        raise Problem(f"{what} is on node {node}, which is not in the cluster; bring it back")
    account = context.accounting.accounts.get(node)
    if not account or account.off:
        cause = account.off if account else "see that its agent runs"
        raise Problem(f"{what} is on node {node}, which serves no PVCs: {cause}")
    if "copies" not in account.features:
        raise Problem(f"{what} is on node {node}, which {parameters.too_old_for({'copies'})}")
    if source.phase in ("Lost", "Failed", "Removed") or source.spec.intent == "Remove":
        raise Problem(f"{what} is on node {node}: {source.status.message or 'it is being removed'}")
    if not source.actual:
        raise Problem(f"waiting for the agent of node {node} to find the volume of {what}")
    if group not in account.classes:
        raise Problem(
            f"{what} is in a volume group that no device class of node {node} names; "
            "add one to the agent's config"
        )
    if not account.classes[group].thin:
        raise Invalid(
            f"{what} is a thick volume, and only thin ones have snapshots and clones; "
            "copy its files to a PVC whose device class has `type: thin`"
        )


def _of_snapshot(context: StorageContext, pvc: PersistentVolumeClaim, key: str) -> LogicalVolume:
    informers, what = context.informers, f"VolumeSnapshot {key}"
    if trouble := informers.snapshot_trouble:
        raise Problem(f"{what} cannot be read: {trouble}")
    if not (snapshot := informers.snapshots.items.get(key)):
        raise Problem(f"there is no {what}; create it")
    about, status = snapshot.metadata, snapshot.status
    if about.deletion_timestamp and SNAPSHOT_FINALIZER not in about.finalizers:
        raise Invalid(f"{what} is being deleted; {_AGAIN} from another snapshot")
    content = informers.contents.items.get(status.bound_volume_snapshot_content_name)
    if not content or not status.ready_to_use or not content.status.ready_to_use:
        cause = status.error.message or "if this lasts, see that a snapshot controller runs"
        raise Problem(f"waiting for {what} to be ready: {cause}")
    name = content.metadata.name
    if (content.snapshot.key, content.snapshot.uid) != (key, about.uid):
        raise Invalid(
            f"{what} names the VolumeSnapshotContent {name}, which is bound to another snapshot; "
            "ask an administrator for a content of its own"
        )
    if content.spec.driver != context.domain.name:
        raise Invalid(
            f"{what} was made by the driver {content.spec.driver}; "
            f"{_AGAIN} with a StorageClass of that driver"
        )
    if not (volume := informers.volumes.items.get(snapshot_name(content.handle))):
        raise Problem(
            f"no node is known to have the volume {content.handle} of {what}; "
            f"see `kubectl describe volumesnapshotcontent {name}`"
        )
    mode = content.spec.source_volume_mode or pvc.spec.volume_mode
    may_change = parameters.boolean(content.metadata.annotations.get(ALLOW_MODE_CHANGE, ""))
    if mode != pvc.spec.volume_mode and not may_change:
        raise Invalid(
            f"{what} is of a {mode} volume; {_AGAIN} with volumeMode: {mode}, or have the "
            f'VolumeSnapshotContent {name} annotated with {ALLOW_MODE_CHANGE}: "true"'
        )
    return volume


def _of_pvc(context: StorageContext, pvc: PersistentVolumeClaim, key: str) -> LogicalVolume:
    informers, what = context.informers, f"PVC {key}"
    if not (origin := informers.pvcs.items.get(key)):
        raise Problem(f"there is no {what} to clone; create it")
    if origin.metadata.deletion_timestamp and CLONE_FINALIZER not in origin.metadata.finalizers:
        raise Invalid(f"{what} is being deleted; {_AGAIN} from another source")
    pv = informers.pvs.items.get(origin.spec.volume_name)
    claim = pv.spec.claim_ref if pv and pv.status.phase == "Bound" else None
    if not pv or not claim or claim.uid != origin.metadata.uid or origin.status.phase != "Bound":
        raise Problem(f"waiting for {what} to be bound; see `kubectl describe pvc` of that one")
    if not (location := pv.location(context.domain)):
        raise Invalid(
            f"{what} is not a volume of {context.domain.name}; {_AGAIN} with its StorageClass"
        )
    if pv.spec.volume_mode != pvc.spec.volume_mode:
        mode = pv.spec.volume_mode
        raise Invalid(f"{what} is a {mode} volume; {_AGAIN} with volumeMode: {mode}")
    volume = informers.volumes.items.get(pv.metadata.name)
    if not volume or (volume.spec.node_name, volume.spec.volume_id) != location:
        raise Problem(f"waiting for the volume of {what} to be adopted")
    return volume


def _spell(source: DataSource) -> str:
    return f"{source.kind if source.kind == SNAPSHOTS.kind else 'PVC'} {source.name}"
