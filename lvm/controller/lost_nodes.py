"""Freeing the PVCs of a node that is gone for good, so that their pods can start elsewhere.

Nothing here asks for an LV's removal, so a node that comes back has them all, as orphans.
Each step can be repeated, and a PV goes last, so a command that was interrupted is just run again.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from dra.base.errors import Problem
from dra.base.schema import suggest
from dra.base.tasks import Changes
from dra.kube.client import Kube
from dra.kube.errors import Conflict, NotFound
from dra.kube.objects import NODES, Object, Struct, WatchedNode
from lvm.api.logicalvolume import LOGICAL_VOLUMES
from lvm.api.names import Domain
from lvm.api.objects import (
    FINALIZER,
    SELECTED_NODE,
    VOLUME_CLAIMS,
    VOLUMES,
    PersistentVolume,
    PersistentVolumeClaim,
)
from lvm.controller.informers import volume_name
from lvm.controller.requests import PODS, Pod
from lvm.controller.sources import CLONE_FINALIZER

_DOMAINS = (Domain(), Domain("topolvm.cybozu.com"))
_POLL_SECONDS = 0.3
_HELD_AS_SOURCE = (CLONE_FINALIZER, "snapshot.storage.kubernetes.io/pvc-as-source-protection")
"""The finalizers of clones and snapshots that are yet to be made, and now never will be."""


class Stranded(Struct, frozen=True):
    """A PV with its PVC, if it has one. Or a PVC alone, which waits for the node."""

    pv: PersistentVolume | None
    pvc: PersistentVolumeClaim | None
    pods: tuple[Pod, ...] = ()
    """Those that are deleted with the PVC."""

    @property
    def can_move(self) -> bool:
        """A copy can have no other node, and a clone must not copy its source's empty successor."""
        return not self.pv and not (self.pvc and self.pvc.spec.is_copy)

    def __str__(self) -> str:
        if self.pvc:
            return f"PVC {self.pvc.metadata.key}"
        return f"PV {self.pv.metadata.name if self.pv else ''}"


async def find(kube: Kube, node: str) -> list[Stranded]:
    pvs = (await kube.list(VOLUMES)).whole()
    pvcs = {pvc.metadata.uid: pvc for pvc in (await kube.list(VOLUME_CLAIMS)).whole()}
    found = []
    for pv in pvs:
        # Its owner has asked for its removal already, and the controller sees to that.
        if _node_of(pv) == node and not any(map(pv.is_doomed, _DOMAINS)):
            pvc = pvcs.pop(pv.spec.claim_ref.uid, None) if pv.spec.claim_ref else None
            found.append(Stranded(pv, pvc))
    drivers = {domain.name for domain in _DOMAINS}
    found += [
        Stranded(None, pvc)
        for pvc in pvcs.values()
        if pvc.selected_node == node and pvc.provisioner in drivers and not pvc.spec.volume_name
    ]
    if not found and not await kube.find(NODES.read_as(Object), node):
        others = sorted({_node_of(pv) for pv in pvs} - {"", node})
        if others:
            raise Problem(f"neither a Node nor a PV has the name {node!r}; {suggest(node, others)}")
    return sorted(await _with_pods(kube, found, node), key=str)


async def check_gone(kube: Kube, node: str) -> None:
    found = await kube.find(NODES.read_as(WatchedNode), node)
    if found and found.ready:
        raise Problem(
            f"node {node} is Ready, so its volumes may be in use; if it is gone for good, wait "
            f"until it is NotReady, or run `kubectl delete node {node}`"
        )


async def free(kube: Kube, node: str, stranded: Sequence[Stranded], *, timeout: float) -> None:
    """All the PVCs go before any pod, or a pod's successor could take up its other, old PVC."""
    await check_gone(kube, node)  # it may have come back while the user was being asked
    pvs = [item.pv for item in stranded if item.pv]
    # Those with no PV first: a copy must be gone before its source is let go.
    unbound_first = sorted(stranded, key=lambda item: bool(item.pv))
    pvcs = [item.pvc for item in unbound_first if item.pvc and not item.can_move]
    for pv in pvs:
        patch = {"spec": {"persistentVolumeReclaimPolicy": "Retain"}}
        await kube.patch(VOLUMES, pv.metadata.name, patch)
    for pvc in pvcs:
        await _delete_pvc(kube, pvc)
    for item in stranded:
        if item.pvc and item.can_move:
            await _reschedule(kube, item.pvc, node)
    for about in {pod.metadata.uid: pod.metadata for i in stranded for pod in i.pods}.values():
        with suppress(Conflict):  # no kubelet is left to confirm that it has ended
            await kube.delete(PODS, about.name, namespace=about.namespace, uid=about.uid, grace=0)
    await _wait_until_gone(kube, pvcs, timeout)
    for pv in pvs:
        await _delete_pv(kube, pv)


def _node_of(pv: PersistentVolume) -> str:
    locations = filter(None, map(pv.location, _DOMAINS))
    return next((node for node, _ in locations), "")


async def _with_pods(kube: Kube, found: Sequence[Stranded], node: str) -> list[Stranded]:
    """A StatefulSet makes a PVC only with a pod, so a pod that waits for a node must go too."""
    users: dict[str, list[Pod]] = {}
    on_node = await kube.list(PODS, fields=f"spec.nodeName={node}") if found else []
    waiting = await kube.list(PODS, fields="spec.nodeName=") if found else []
    for pod in (*on_node, *(pod for pod in waiting if pod.metadata.controller)):
        for name in pod.pvcs:
            users.setdefault(f"{pod.metadata.namespace}/{name}", []).append(pod)
    return [
        Stranded(item.pv, item.pvc, tuple(users.get(item.pvc.metadata.key, ())))
        if item.pvc and not item.can_move
        else item
        for item in found
    ]


async def _reschedule(kube: Kube, pvc: PersistentVolumeClaim, node: str) -> None:
    """It never had a volume, so it stays, and the scheduler chooses again."""
    about = pvc.metadata
    patch = {"metadata": {"uid": about.uid, "annotations": dict.fromkeys(SELECTED_NODE)}}
    with suppress(NotFound):
        await kube.patch(VOLUME_CLAIMS, about.name, patch, namespace=about.namespace)
    volume = await kube.find(LOGICAL_VOLUMES, volume_name(pvc))
    if volume and volume.spec.node_name == node:
        await kube.delete(LOGICAL_VOLUMES, volume.metadata.name, uid=volume.metadata.uid)


async def _wait_until_gone(
    kube: Kube, pvcs: Sequence[PersistentVolumeClaim], timeout: float
) -> None:
    held = None
    try:
        async with asyncio.timeout(timeout):
            for about in (pvc.metadata for pvc in pvcs):
                async for _ in Changes(every=_POLL_SECONDS):
                    held = await kube.find(VOLUME_CLAIMS, about.name, namespace=about.namespace)
                    if not held or held.metadata.uid != about.uid:
                        break
    except TimeoutError:
        about = (held or pvcs[0]).metadata
        raise Problem(
            f"PVC {about.key} is still there after {timeout:g} s, held by "
            f"{', '.join(about.finalizers)}; see `kubectl describe pvc`, and run this again"
        ) from None


async def _delete_pvc(kube: Kube, pvc: PersistentVolumeClaim) -> None:
    """No finalizer can be added once it is being deleted, so they come off afterwards."""
    about = pvc.metadata
    with suppress(Conflict, NotFound):
        await kube.delete(VOLUME_CLAIMS, about.name, namespace=about.namespace, uid=about.uid)
        found = await kube.find(VOLUME_CLAIMS, about.name, namespace=about.namespace)
        is_held = found and not set(_HELD_AS_SOURCE).isdisjoint(found.metadata.finalizers)
        if found and found.metadata.uid == about.uid and is_held:
            metadata = {"uid": about.uid, "$deleteFromPrimitiveList/finalizers": _HELD_AS_SOURCE}
            await kube.patch(
                VOLUME_CLAIMS,
                about.name,
                {"metadata": metadata},
                namespace=about.namespace,
                style="strategic",
            )


async def _delete_pv(kube: Kube, pv: PersistentVolume) -> None:
    """With its LogicalVolume, so that no controller is needed."""
    name = pv.metadata.name
    with suppress(NotFound):
        patch = {"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}}
        await kube.patch(VOLUMES, name, patch, style="strategic")
    await kube.delete(VOLUMES, name, uid=pv.metadata.uid)
    await kube.delete(LOGICAL_VOLUMES, name)
