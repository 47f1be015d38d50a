"""Why is this PVC not bound, not as large as it asks to be, or not gone?"""

from collections.abc import Iterator, Sequence

from drayard.scheduling import agents, storage
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.explanation import Explanation, State, last_warnings
from drayard.scheduling.formatting import apart, counted, short_list
from drayard.scheduling.pods import Event
from drayard.scheduling.reasons import Fit, Reason
from lvm import DRIVER
from lvm.api.names import Domain
from lvm.api.objects import PersistentVolumeClaim


def why_pvc(cluster: Cluster, pvc: PersistentVolumeClaim, events: Sequence[Event]) -> Explanation:
    check = storage.VolumeCheck(cluster, events)
    check.add(pvc)
    reasons, nodes = check.reasons, []
    state: State
    if pvc.metadata.deletion_timestamp:
        state, summary, reasons = "blocked", "is being deleted", [_holdup(cluster, pvc)]
    elif pvc.status.phase == "Bound":
        state, summary = "bound", f"is bound to {pvc.spec.volume_name}"
        reasons = list(dict.fromkeys([*reasons, *_troubles(cluster, pvc, events)]))
    elif any(not reason.doubt for reason in reasons):
        state, summary = "blocked", f"is {pvc.status.phase or 'Pending'} until this is fixed"
    elif check.unchecked:
        state, summary = "unsure", f"is Pending: {_next_step(cluster, pvc)}"
    else:
        found = {name: check.on(cluster.node(name)) for name in cluster.node_names}
        nodes = [Fit(name, int(not against), tuple(against)) for name, against in found.items()]
        fitting = sum(node.fits is True for node in nodes)
        is_open = any(node.fits is None for node in nodes)
        state = "fits" if fitting else "unsure" if is_open else "blocked"
        summary = f"is Pending: it fits on {fitting} of {counted(len(nodes), 'node')}"
        summary += f", and {_next_step(cluster, pvc)}" if fitting else ""
    remarks = cluster.remarks
    if check.unchecked and state != "bound":
        remarks.append("not checked: whether its provisioner has room for it")
    key = pvc.metadata.key
    parts = (tuple(reasons), tuple(nodes), tuple(remarks))
    return Explanation("", state, f"pvc {key} {summary}", *parts, object=f"pvc/{key}")


def _next_step(cluster: Cluster, pvc: PersistentVolumeClaim) -> str:
    if pvc.selected_node:
        return f"is being made on {pvc.selected_node}"
    if names := short_list(pod.metadata.name for pod in storage.users(cluster, pvc)):
        return f"it waits until a pod of its own is scheduled: {names}"
    return "it is made once a pod uses it"


def _holdup(cluster: Cluster, pvc: PersistentVolumeClaim) -> Reason:
    placed = (pod.metadata.name for pod in storage.users(cluster, pvc) if pod.spec.node_name)
    if names := short_list(placed):
        return Reason("pvc", f"it stays while a pod uses it: {names}", "delete those pods")
    is_ours = any("drayard.io/" in finalizer for finalizer in pvc.metadata.finalizers)
    down = agents.controller_trouble(cluster) if is_ours else None
    text = f"it stays while it has the finalizer {short_list(pvc.metadata.finalizers)}"
    return down or Reason("pvc", text, "the controller that set a finalizer removes it")


def _troubles(
    cluster: Cluster, pvc: PersistentVolumeClaim, events: Sequence[Event]
) -> Iterator[Reason]:
    pv = cluster.pvs.get(pvc.spec.volume_name)
    place = pv.location(Domain(pv.spec.csi.driver)) if pv and pv.spec.csi else None
    node = place[0] if place and storage.is_ours(pv) else ""
    if pvc.spec.request > pvc.status.size:
        has, asked = apart(pvc.status.size, pvc.spec.request, binary=True)
        own = last_warnings(each for each in events if each.involved_object.uid == pvc.metadata.uid)
        said = [event.message for event in own if "Provision" not in event.reason]
        fix = "" if said else "its filesystem grows once a pod has it mounted"
        yield Reason("pvc", ": ".join([f"it has {has}, and asks for {asked}", *said[-1:]]), fix)
        yield from filter(None, [node and agents.controller_trouble(cluster)])
    if not node:
        return
    if node not in cluster.nodes and cluster.knows("nodes"):
        fix = "bring the node back, or delete the PVC and with it the data"
        yield Reason("pvc", f"its volume is on {node}, and there is no such Node", fix)
    volume = cluster.volumes.get(pvc.spec.volume_name)
    if volume and volume.phase in ("Failed", "Lost"):
        text = f"its volume on {node} is {volume.phase}: {volume.status.message}"
        yield Reason("pvc", text, "run `drayard doctor --audit` in that node's agent")
    yield from storage.cordon_on(cluster, pvc)
    yield from filter(None, [agents.trouble(cluster, node, DRIVER)])
