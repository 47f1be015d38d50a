"""Which agents are not at work, by node, and which configs are refused."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from agent import config as agent_config
from dra.base import documents
from dra.base.errors import Invalid
from dra.driver import Finding
from dra.kube.client import Kube
from dra.kube.objects import CONFIG_MAPS, ConfigMap
from drayard.controller import config as controller_config
from drayard.controller import registry
from drayard.doctor.checks import capped
from drayard.scheduling import agents
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.formatting import short_list


def check_nodes(cluster: Cluster) -> list[Finding]:
    """A node that has lost its agent's pod may have been meant to."""
    findings = {}
    for node in sorted({*cluster.nodes, *cluster.agents_by_node}):
        if not (trouble := agents.trouble(cluster, node)):
            continue
        if node in cluster.agents_by_node:
            findings[node] = Finding("agents", "failed", trouble.text, trouble.fix)
        else:
            traces = (
                key for key in agents.TRACES if key in cluster.node(node).metadata.annotations
            )
            forget = f"kubectl annotate node {node} {'- '.join(traces)}-"
            cure = f"{trouble.fix}; if none should, `{forget}`"
            findings[node] = Finding("agents", "warning", trouble.text, cure)
    return capped(findings, "nodes")


async def configs(kube: Kube, cluster: Cluster, namespace: str) -> list[Finding]:
    found = {
        name: await kube.find(CONFIG_MAPS, f"drayard-{name}", namespace=namespace)
        for name in ("agent", "controller")
    }
    return check_configs(cluster, found)


def check_configs(cluster: Cluster, files: Mapping[str, ConfigMap | None]) -> list[Finding]:
    """The agents say what they refused. A file that none has seen yet is tried here."""
    findings = list(_refusals(cluster))
    if not findings:
        findings += _trial("agent", files.get("agent"), agent_config.parse)
    findings += _trial("controller", files.get("controller"), parse_controller_config)
    return findings or [Finding("configs", "ok", "no agent has refused its config")]


def parse_controller_config(document: object, source: str) -> object:
    given = {str(key).lower() for key in document} if isinstance(document, dict) else set()
    features = registry.choose(sorted(given & registry.FEATURES.keys()), ())
    return controller_config.parse(features, document, source)


def _refusals(cluster: Cluster) -> Iterator[Finding]:
    by_cause = defaultdict(list)
    for node in sorted(cluster.nodes):
        if cause := agents.refused_config(cluster, node):
            by_cause[cause].append(node)
    for cause, nodes in by_cause.items():
        who = (
            f"the agent on {nodes[0]}" if len(nodes) == 1 else f"the agents on {short_list(nodes)}"
        )
        yield Finding("configs", "failed", f"{who} refused the config: {cause}", _cure("agent"))


def _trial(
    component: str, file: ConfigMap | None, parse: Callable[[object, str], object]
) -> list[Finding]:
    """Only a warning, since the cluster may run another version than this command."""
    try:
        if file:
            source = f"ConfigMap {file.metadata.key}"
            parse(documents.parse(file.data.get("config.yaml", "").encode(), source=source), source)
    except Invalid as error:
        detail = f"this version of Drayard refuses the {component}'s config: {error}"
        return [Finding("configs", "warning", detail, _cure(component))]
    return []


def _cure(component: str) -> str:
    value = "config" if component == "agent" else "controller.config"
    return (
        f"correct the chart's value `{value}`: a running {component} keeps its last good config, "
        "but a new one will not start"
    )
