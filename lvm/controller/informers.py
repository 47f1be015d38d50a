"""The provisioner's copy of the cluster, and the indexes into it."""

import hashlib
import re
from typing import Any, TypeVar

from dra.kube import resources as api
from dra.kube.client import Kube
from dra.kube.errors import NotServed
from dra.kube.informer import Informer
from dra.kube.objects import NODES, Object, Resource, Struct, WatchedNode
from lvm.api.logicalvolume import LOGICAL_VOLUMES, LogicalVolume
from lvm.api.names import Domain
from lvm.api.objects import STORAGE_CLASSES, VOLUME_CLAIMS, VOLUMES, PersistentVolumeClaim
from lvm.api.snapshots import CONTENTS, SNAPSHOTS
from lvm.csi.topolvm_conflict import CSI_DRIVERS

T = TypeVar("T", bound=Object)


class _Requests(Struct, frozen=True):
    requests: tuple[api.Request, ...] | None = None


class _Spec(Struct, frozen=True):
    devices: _Requests = _Requests()


class _Results(Struct, frozen=True):
    results: tuple[api.Result, ...] = ()


class _Allocation(Struct, frozen=True):
    devices: _Results = _Results()


class _Status(Struct, frozen=True):
    allocation: _Allocation | None = None


class ResourceClaim(Object, frozen=True):
    """Without its config, which is most of a claim's size."""

    spec: _Spec = _Spec()
    status: _Status = _Status()


CLAIMS = api.CLAIMS.read_as(ResourceClaim)


class Informers:
    def __init__(self, kube: Kube) -> None:
        self.pvcs = Informer(kube, VOLUME_CLAIMS)
        self.pvs = Informer(kube, VOLUMES)
        self.volumes = Informer(kube, LOGICAL_VOLUMES)
        self.storage_classes = Informer(kube, STORAGE_CLASSES)
        self.csi_drivers = Informer(kube, CSI_DRIVERS)
        self.nodes = Informer(kube, NODES.read_as(WatchedNode))
        self.claims = Informer(kube, CLAIMS)
        self.all: list[Informer[Any]] = list(vars(self).values())
        """Those that every cluster serves."""
        self.snapshots = Informer(kube, SNAPSHOTS)
        self.contents = Informer(kube, CONTENTS)
        self._by_plural: dict[str, Informer[Any]] = {
            VOLUME_CLAIMS.plural: self.pvcs,
            VOLUMES.plural: self.pvs,
            LOGICAL_VOLUMES.plural: self.volumes,
            SNAPSHOTS.plural: self.snapshots,
            CONTENTS.plural: self.contents,
        }

        self.pvcs_by_volume = self.pvcs.add_index(volume_names)
        self.unbound_pvcs_by_class = self.pvcs.add_index(
            lambda pvc: [] if pvc.spec.volume_name else [pvc.class_name or ""]
        )
        self.pvs_by_handle = self.pvs.add_index(
            lambda pv: [pv.spec.csi.volume_id] if pv.spec.csi else []
        )
        self.volumes_by_node = self.volumes.add_index(lambda volume: [volume.spec.node_name])
        self.volumes_by_pvc = self.volumes.add_index(_pvc_key)
        self.volumes_by_dataset = self.volumes.add_index(
            lambda volume: [volume.spec.dataset.key] if volume.spec.dataset else []
        )
        self.classes_by_provisioner = self.storage_classes.add_index(
            lambda storage_class: [storage_class.provisioner]
        )
        self.copies_by_source = self.pvcs.add_index(_awaited_source)
        self.contents_by_volume = self.contents.add_index(
            lambda content: [snapshot_name(content.handle)]
        )

    @property
    def current(self) -> bool:
        return all(informer.synced and not informer.error for informer in self.all)

    @property
    def snapshot_trouble(self) -> str:
        """Why `snapshots` and `contents` cannot be gone by. It holds up no other volume."""
        for informer in (self.snapshots, self.contents):
            if informer.error and not isinstance(informer.error, NotServed):
                return str(informer.error)
            if informer.error or not informer.synced:
                return "the cluster serves no snapshots; install their CRDs and their controller"
        return ""

    async def find(self, resource: Resource[T], name: str, *, namespace: str = "") -> T | None:
        """As `Kube.find` does, without a request."""
        key = f"{namespace}/{name}" if namespace else name
        return self._by_plural[resource.plural].items.get(key)

    def is_ours(self, pvc: PersistentVolumeClaim, domain: Domain) -> bool:
        """By its class, since a PVC names no provisioner until a node is chosen for it."""
        storage_class = self.storage_classes.items.get(pvc.class_name or "")
        return bool(storage_class and storage_class.provisioner == domain.name)


def volume_name(pvc: PersistentVolumeClaim) -> str:
    """That of the PV, the LogicalVolume and the LV that are made for it."""
    return f"pvc-{pvc.metadata.uid}"


def volume_names(pvc: PersistentVolumeClaim) -> set[str]:
    """There are two where the PVC is bound to a PV that was not made for it."""
    return {volume_name(pvc), pvc.spec.volume_name} - {""}


def snapshot_name(handle: str) -> str:
    """That of a snapshot's LogicalVolume. Not every name of an LV would do for an object."""
    if re.fullmatch("snap-[-0-9a-f]{35}[0-9a-f]", handle):
        return handle
    return f"snap-{hashlib.sha256(handle.encode()).hexdigest()[:32]}"


def source_key(pvc: PersistentVolumeClaim) -> str:
    """Such as `VolumeSnapshot web/monday`. It is empty unless the PVC is a copy."""
    if not pvc.spec.is_copy or not (source := pvc.spec.source):
        return ""
    return f"{source.kind} {source.namespace or pvc.metadata.namespace}/{source.name}"


def _awaited_source(pvc: PersistentVolumeClaim) -> list[str]:
    """By its phase, as the snapshot controller has it. That looks again when our finalizer goes."""
    waits = pvc.status.phase not in ("Bound", "Lost") and not pvc.metadata.deletion_timestamp
    return [source_key(pvc)] if waits and pvc.spec.is_copy else []


def _pvc_key(volume: LogicalVolume) -> list[str]:
    claim = None if volume.spec.snapshot else volume.spec.claim
    return [f"{claim.namespace}/{claim.name}"] if claim else []
