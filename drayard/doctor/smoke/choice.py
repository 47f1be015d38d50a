"""Which device of a kind may be tried, or why none may. No I/O happens here."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from dra import cordons
from dra.kube import node_selection
from dra.kube.objects import Toleration
from dra.slices import PCIE_ROOT, UNHEALTHY
from drayard.doctor.smoke.kinds import BUS_ID, Kind, Recipe
from drayard.scheduling import agents, network_access, placement
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.devices import Device
from drayard.scheduling.fit import fit
from drayard.scheduling.formatting import short_list
from drayard.scheduling.pods import Container, PodSpec, Resources
from lvm.api.names import DEVICE_TYPE as VOLUME_GROUP

REQUESTS = {"cpu": "10m", "memory": "32Mi"}
"""Of the pod."""


class Choice(NamedTuple):
    device: Device
    recipe: Recipe
    tolerations: tuple[Toleration, ...]


def first_free(
    cluster: Cluster, kind: Kind, namespace: str, nodes: Iterable[str], *, is_named: bool
) -> Choice | str:
    """A text says why there is none. Only a node that the user named is tried despite a taint."""
    obstacles = []
    for node in nodes:
        if not (devices := list(filter(kind.covers, cluster.devices_on(node)))):
            continue
        tolerations = _tolerations(cluster, node) if is_named else ()
        if obstacle := _against_node(cluster, node, tolerations):
            obstacles.append(f"{node}: {obstacle}")
            continue
        for device in sorted(devices, key=lambda device: device.label):
            if obstacle := in_use(cluster, device) or kind.objection(device):
                obstacles.append(f"{node}/{device.label} {obstacle}")
                continue
            choice = Choice(device, kind.recipe(device), tolerations)
            if not (obstacle := _against_claim(cluster, choice, namespace)):
                return choice
            obstacles.append(f"{node}/{device.label}: {obstacle}")
    return short_list(obstacles, 3, separator="; ") or kind.absent


def _tolerations(cluster: Cluster, node: str) -> tuple[Toleration, ...]:
    """Kubernetes' own taints are for a node that is cordoned or in trouble."""
    return tuple(
        Toleration(taint.key, "Equal", taint.value, taint.effect)
        for taint in cluster.node(node).spec.taints
        if taint.effect == "NoSchedule" and not taint.key.startswith("node.kubernetes.io/")
    )


def _against_node(cluster: Cluster, node: str, tolerations: tuple[Toleration, ...]) -> str:
    if trouble := agents.trouble(cluster, node):
        return trouble.text
    if reasons := placement.obstacles(
        PodSpec(tolerations=_tolerations(cluster, node)), cluster.node(node)
    ):
        return reasons[0].text
    if taints := node_selection.untolerated(cluster.node(node).spec.taints, tolerations):
        return f"the node has the taint {taints[0].key}, so it is tried only with --node"
    return ""


def in_use(cluster: Cluster, device: Device) -> str:
    """A volume or a function is apart from its neighbours. Of all else, any holder counts."""
    root, address = device.text(PCIE_ROOT), device.text(BUS_ID)
    ref = cordons.DeviceRef(device.driver, device.type, device.name, device.label, root, address)
    if cordon := device.cordon or cordons.read(cluster.node(device.node).metadata).covering(ref):
        return f"is {cordon.state}"
    if UNHEALTHY in device.taints:
        return "is unhealthy"
    if device.taints:
        return f"has the taint {placement.format_taint(device.taints[0])}"
    if device.holders and device.type not in (VOLUME_GROUP, "sriov"):
        return f"is held by {short_list((holder.name for holder in device.holders), 2)}"
    return ""


def _against_claim(cluster: Cluster, choice: Choice, namespace: str) -> str:
    """What the scheduler or the agent would say, as `why` knows it."""
    node, claim = choice.device.node, choice.recipe.claim
    pod = PodSpec((Container(resources=Resources({**REQUESTS})),), tolerations=choice.tolerations)
    (verdict,) = fit(cluster, pod, {"smoke": claim}, nodes=[node])
    if not (reasons := [reason for reason in verdict.reasons if not reason.doubt]):
        own = {key: each for key, each in cluster.slices.items() if each.spec.node_name == node}
        reasons = network_access.obstacles(replace(cluster, slices=own), namespace, claim)
    return reasons[0].text if reasons else ""
