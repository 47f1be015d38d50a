"""Is a node's agent at work, and is the controller?"""

from agent import report
from cni.api import reports as network_reports
from dra.kube.objects import Metadata
from drayard.scheduling.classes import DRIVERS
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.components import Component, genuine
from drayard.scheduling.formatting import short_list
from drayard.scheduling.reasons import Reason
from lvm.api import accounting

TRACES = (report.ANNOTATION, accounting.ANNOTATION, network_reports.ANNOTATION)
"""The annotations of a Node that has had an agent."""
_SELECT_IT = (
    "check that the chart's agent.nodeSelector, agent.affinity and agent.tolerations let an "
    "agent run there"
)


def trouble(cluster: Cluster, node: str, driver: str = "") -> Reason | None:
    """Why the node's agent does not serve `driver`, or one of its drivers.

    None also where no agent has ever run there, and where the user may not see enough to tell.
    """
    metadata, pod = cluster.node(node).metadata, cluster.agents_by_node.get(node)
    if pod and pod.is_ready:
        return None
    if pod and (outage := pod.outage()):
        return _reason(node, *outage, gist="is not running")
    if not pod and cluster.knows("agents") and _has_lost_its_pod(cluster, metadata):
        return _reason(node, "is not running: it has no pod", _SELECT_IT, gist="is not running")
    lines = said.not_ready if (said := _current(metadata, pod)) else ()
    others = tuple(f"{name}: " for name in DRIVERS if driver and name != driver)
    fix = f"run `drayard doctor` in {f'its pod, {pod.metadata.key}' if pod else 'its pod'}"
    if relevant := [line for line in lines if not line.startswith(others)]:
        return _reason(node, f"is not ready: {_in_short(relevant)}", fix, gist="is not ready")
    if pod and not lines:
        state = "is not ready, and gives no reason: it is starting, or it or its node hangs"
        return _reason(node, state, fix, gist="is not ready")
    return None


def absence(cluster: Cluster, node: str, driver: str) -> Reason | None:
    """For a node that offers nothing of `driver`: its agent's trouble, or that it has none."""
    if found := trouble(cluster, node, driver):
        return found
    if cluster.agents and node not in cluster.agents_by_node and not _publishes(cluster, node):
        return Reason("agent", "no agent runs on this node", _SELECT_IT)
    return None


def refused_config(cluster: Cluster, node: str) -> str:
    """Why the node's agent goes on with an earlier config, if it does."""
    pod = cluster.agents_by_node.get(node)
    said = _current(cluster.node(node).metadata, pod)
    is_running = pod.running_since if pod else said and said.standalone
    return said.config_refused if said and is_running else ""


def controller_trouble(cluster: Cluster) -> Reason | None:
    pods = genuine(cluster.controllers.values())
    if not cluster.knows("controllers") or any(pod.is_ready for pod in pods):
        return None
    if not pods:
        fix = "check the chart's controller.enabled and controller.replicas"
        return Reason("controller", "Drayard's controller is not running: it has no pod", fix)
    logs = f"see `kubectl -n {pods[0].metadata.namespace} logs {pods[0].metadata.name}`"
    state, fix = pods[0].outage() or ("is not ready", logs)
    return Reason("controller", f"Drayard's controller {state}", fix)


def _has_lost_its_pod(cluster: Cluster, node: Metadata) -> bool:
    """Of an agent that may never have had one, only its slices tell."""
    if (said := report.read(node)) and not said.standalone:
        return True
    return not node.annotations.keys().isdisjoint(TRACES) and not _publishes(cluster, node.name)


def _publishes(cluster: Cluster, node: str) -> bool:
    return any(device.driver in DRIVERS for device in cluster.devices_on(node))


def _current(node: Metadata, pod: Component | None) -> report.Report | None:
    """A report that is older than the process is its predecessor's, as after a rollback."""
    said = report.read(node)
    return said if said and (not pod or said.since >= pod.running_since) else None


def _in_short(lines: list[str]) -> str:
    """Three drivers that wait for the same thing say so once."""
    causes = {line.partition(": ")[2] for line in lines}
    if len(lines) > 1 and len(causes) == 1 and all(line.startswith(DRIVERS) for line in lines):
        return causes.pop()
    return short_list(lines, 3, separator="; ")


def _reason(node: str, state: str, fix: str, *, gist: str) -> Reason:
    return Reason("agent", f"the agent on {node} {state}", fix, f"the node's agent {gist}")
