"""What a pod's PVCs need before it can start: of the cluster, and of each node."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from dra.base.errors import Invalid
from dra.base.schema import suggest
from dra.kube import node_selection
from dra.kube import resources as api
from dra.kube.objects import Node
from drayard.scheduling import agents
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.explanation import last_warnings, refusal
from drayard.scheduling.formatting import short_list
from drayard.scheduling.pods import Event, Pod
from drayard.scheduling.reasons import Reason
from drayard.scheduling.space import Need, Space
from lvm import DRIVER
from lvm.api.names import Domain
from lvm.api.objects import PersistentVolume, PersistentVolumeClaim, StorageClass
from lvm.controller.informers import volume_name
from lvm.controller.requests import volume_request

DOMAINS = ("topolvm.io", "topolvm.cybozu.com")
_RECREATE = "a PVC's class cannot be changed, so create the PVC again"


def is_used_by(cluster: Cluster, pod: Pod) -> bool:
    """Whether the node's agent mounts one of the pod's volumes."""
    pvcs = filter(None, map(cluster.pvcs.get, pod.pvcs))
    inline = (volume.csi.driver for volume in pod.spec.volumes if volume.csi)
    return any(driver in DOMAINS for driver in inline) or any(
        is_ours(cluster.pvs.get(pvc.spec.volume_name)) for pvc in pvcs
    )


def is_ours(pv: PersistentVolume | None) -> bool:
    return bool(pv and pv.spec.csi and pv.spec.csi.driver in DOMAINS)


def cordon_on(
    cluster: Cluster, pvc: PersistentVolumeClaim, *, drained_only: bool = False
) -> Iterator[Reason]:
    """That of a bound PVC's group. Only a drain keeps new pods from mounting it."""
    if not (volume := cluster.volumes.get(pvc.spec.volume_name)):
        return
    node, group = volume.spec.node_name, volume.device_class
    if (cordon := cluster.cordon_of_group(node, group)) and (cordon.drained or not drained_only):
        effect = "no new pod mounts it" if cordon.drained else "it cannot grow"
        text = f"the PVC {pvc.metadata.key} is on {node}/{group}, which is {cordon.state}"
        yield Reason("cordon", f"{text}, so {effect}", cordon.cure(node))


class VolumeCheck:
    """Give it each PVC, and then ask it about each node."""

    def __init__(self, cluster: Cluster, events: Sequence[Event]) -> None:
        self._cluster, self._events, self._space = cluster, events, Space(cluster)
        self.reasons: list[Reason] = []
        """Those that are not one node's."""
        self.unchecked = False
        self._bound: list[tuple[str, PersistentVolume]] = []
        self._pinned: list[PersistentVolumeClaim] = []
        self._needs: list[Need] = []

    def add_pod(self, pod: Pod, claims: Mapping[str, api.ClaimSpec]) -> None:
        """`claims` are those that it has yet to be given, which may want the same bytes."""
        for key, volume in pod.pvcs.items():
            if pvc := self._cluster.pvcs.get(key):
                self.reasons += _unusable(self._cluster, pvc, pod, owned=bool(volume.ephemeral))
                self.add(pvc)
            elif not self._cluster.knows("pvcs", pod.metadata.namespace):
                self.unchecked = True
            elif volume.ephemeral:
                text = f"the PVC {key} has not been made from the pod's template"
                self.reasons.append(self._quoting(pod.metadata.uid, "FailedBinding", text))
            else:
                fix = "create it, in the pod's namespace"
                self.reasons.append(Reason("pvc", f"the PVC {key} does not exist", fix))
        if self._needs:
            self._space.add_claims(claims)

    def add(self, pvc: PersistentVolumeClaim) -> None:
        if pvc.spec.volume_name:
            self._add_bound(pvc)
        elif not self._cluster.knows("storage_classes"):
            self._leave(pvc)
        elif storage_class := self._cluster.storage_classes.get(pvc.class_name or ""):
            self._add_unbound(pvc, storage_class)
        else:
            self.reasons.append(_classless(pvc, self._cluster.storage_classes))

    def on(self, node: Node) -> list[Reason]:
        name, labels = node.metadata.name, node.metadata.labels
        for key, pv in self._bound:
            required = pv.spec.node_affinity.required
            if required and not node_selection.matches(required, labels, name):
                fix = "a pod goes where its volumes are; see what keeps it off that node"
                return [Reason("volume-affinity", f"the PVC {key} is {_whereabouts(pv)}", fix)]
        for pvc in self._pinned:
            if pvc.selected_node != name:
                text = f"the PVC {pvc.metadata.key} is being made on {pvc.selected_node}"
                return [Reason("volume-affinity", text)]
        reasons = self._space.obstacles(node, self._needs) if self._needs else []
        is_served = self._needs or self._pinned or any(is_ours(pv) for _, pv in self._bound)
        if not reasons and is_served and (down := agents.trouble(self._cluster, name, DRIVER)):
            return [replace(down, doubt=not self._pinned)]  # the scheduler does not know
        return reasons

    def _add_bound(self, pvc: PersistentVolumeClaim) -> None:
        key, name = pvc.metadata.key, pvc.spec.volume_name
        pv = self._cluster.pvs.get(name)
        if pvc.status.phase == "Lost" or (not pv and self._cluster.knows("pvs")):
            text = f"the PVC {key} names the PersistentVolume {name}, which does not exist"
            self.reasons.append(Reason("pvc", text, "restore that PV, or create the PVC again"))
        elif pvc.status.phase != "Bound":
            text = f"the PVC {key} is not bound to the PersistentVolume {name} yet"
            self.reasons.append(self._quoting(pvc.metadata.uid, "", text))
        elif pv:
            self._bound.append((key, pv))
            self.reasons += cordon_on(self._cluster, pvc, drained_only=True)
        else:
            self.unchecked = True

    def _add_unbound(self, pvc: PersistentVolumeClaim, storage_class: StorageClass) -> None:
        key, provisioner = pvc.metadata.key, storage_class.provisioner
        if provisioner not in DOMAINS or not self._space.is_served or pvc.spec.is_populated:
            if storage_class.waits:
                return self._leave(pvc)
            text = f"the PVC {key} waits for its provisioner, {provisioner}"
            return self.reasons.append(self._quoting(pvc.metadata.uid, "", text))
        try:
            request = volume_request(pvc.spec, storage_class, Domain(provisioner))
        except Invalid as error:
            cause, _, fix = str(error).partition("; ")
            return self.reasons.append(Reason("pvc", f"the PVC {key} is refused: {cause}", fix))
        need = Need(f"PVC {key}", request, storage_class)
        volume = self._cluster.volumes.get(volume_name(pvc))
        if found := self._space.misspelling(need) or agents.controller_trouble(self._cluster):
            self.reasons.append(found)
        elif volume and volume.phase in ("Failed", "Lost"):
            text = f"the PVC {key} cannot be made on {volume.spec.node_name}: "
            fix = "see the log of that node's agent"
            self.reasons.append(Reason("pvc", text + volume.status.message, fix))
        elif not storage_class.waits:
            self.reasons.append(self._unmade(pvc, need, volume.spec.node_name if volume else ""))
        else:
            self._pinned += [pvc] if pvc.selected_node else []
            self._needs += [] if volume else [need]  # a LogicalVolume has taken its bytes
            if pvc.spec.is_copy or pvc.selected_node or pvc.spec.limit or request.encrypted:
                self.reasons += self._said_of(pvc)
        return None

    def _unmade(self, pvc: PersistentVolumeClaim, need: Need, node: str) -> Reason:
        """For a class that binds at once, where the controller and not the scheduler chooses."""
        found = agents.trouble(self._cluster, node, DRIVER) if node else self._space.nowhere(need)
        text = f"the PVC {pvc.metadata.key} is not bound yet"
        return found or self._quoting(pvc.metadata.uid, "", text)

    def _leave(self, pvc: PersistentVolumeClaim) -> None:
        self.unchecked = True
        self.reasons += self._said_of(pvc)

    def _said_of(self, pvc: PersistentVolumeClaim) -> list[Reason]:
        """An event may be older than its cure."""
        return [
            Reason("pvc", f"the PVC {pvc.metadata.key}: {event.message}", doubt=True)
            for event in self._warnings(pvc.metadata.uid)[-1:]
        ]

    def _quoting(self, uid: str, kind: str, text: str) -> Reason:
        said = [event.message for event in self._warnings(uid) if kind in ("", event.reason)]
        fix = "" if said else "if this lasts, see `kubectl describe pvc` and `drayard doctor`"
        return refusal(": ".join([text, *said[-1:]]), "pvc", fix)

    def _warnings(self, uid: str) -> list[Event]:
        return last_warnings(event for event in self._events if event.involved_object.uid == uid)


def users(cluster: Cluster, pvc: PersistentVolumeClaim) -> list[Pod]:
    key = pvc.metadata.key
    return [pod for pod in cluster.pods.values() if pod.spec.volumes and key in pod.pvcs]


def _unusable(
    cluster: Cluster, pvc: PersistentVolumeClaim, pod: Pod, *, owned: bool
) -> Iterator[Reason]:
    key, owner = pvc.metadata.key, pvc.metadata.controller
    if pvc.metadata.deletion_timestamp:
        yield Reason("pvc", f"the PVC {key} is being deleted", "create it again afterwards")
    if owned and not (owner and owner.uid == pod.metadata.uid):
        text = f"the PVC {key} was not made for this pod's ephemeral volume"
        yield Reason("pvc", text, "delete that PVC, or rename the volume")
    if "ReadWriteOncePod" in pvc.spec.access_modes:
        others = (other.metadata.key for other in users(cluster, pvc) if other.spec.node_name)
        if names := short_list(others):
            text = f"the PVC {key} is ReadWriteOncePod, and {names} has it"
            yield Reason("pvc", text, "wait for that pod to end")


def _classless(pvc: PersistentVolumeClaim, known: Mapping[str, StorageClass]) -> Reason:
    key, name = pvc.metadata.key, pvc.class_name
    if name:
        text = f"the PVC {key} names the StorageClass {name}, which does not exist"
        return Reason("storage-class", text, f"{_RECREATE} with another; {suggest(name, known)}")
    if name is None:
        text = f"the PVC {key} names no StorageClass, and the cluster has no default"
        fix = f"set its storageClassName; {suggest('', known)}"
        return Reason("storage-class", text, fix)
    text = f"the PVC {key} has an empty storageClassName, and no PersistentVolume matches it"
    return Reason("storage-class", text, f"create such a PV; or, since {_RECREATE} with one")


def _whereabouts(pv: PersistentVolume) -> str:
    place = pv.location(Domain(pv.spec.csi.driver)) if pv.spec.csi else None
    return f"on {place[0]}" if place else f"bound to {pv.metadata.name}, out of this node's reach"
