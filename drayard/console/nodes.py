"""The first page: the whole cluster, and each node, as a few bars."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import chain

from msgspec import Struct

from dra import cordons
from drayard.console import filters, gauges
from drayard.console.filters import Filter
from drayard.console.gauges import Gauge
from drayard.console.survey import Survey
from drayard.scheduling import agents
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.formatting import counted, short_list
from drayard.scheduling.placement import NOT_READY_TAINTS
from drayard.scheduling.reasons import Reason

PAGE = 60
"""How many cards are shown at first. Only these have their bars worked out."""

_CHIPS = {"agent": "driver down", "config": "config refused", "not-ready": "not ready"}


class NodeCard(Struct, frozen=True):
    name: str
    devices: str
    troubles: list[str]
    notes: list[Reason]
    """The troubles of the node as a whole, and its cordons, each with the next step."""
    gauges: list[Gauge]
    found: str = ""
    """What the filter found on it."""


class Overview(Struct, frozen=True):
    totals: list[Gauge]
    nodes: list[NodeCard]
    """By name. The limit leaves out those that are in no trouble first."""
    pools: NodeCard | None
    """The devices that are no one node's."""
    matching: int
    troubled: int


class _Index:
    """What costs as much as the whole cluster. It serves each keystroke until that changes."""

    def __init__(self, cluster: Cluster) -> None:
        self.survey = survey = Survey(cluster)
        self.troubles = {name: _troubles(survey, name) for name in (*cluster.node_names, "")}
        devices = (device for name in self.troubles for device in survey.devices_on(name))
        self.totals = gauges.of_devices(survey, devices)

    def contents(self, name: str) -> Iterator[str]:
        """What the filter looks at on a node, beside its name and its troubles."""
        yield from self._contents[name]

    @cached_property
    def _contents(self) -> dict[str, list[str]]:
        cluster = self.survey.cluster
        found: dict[str, list[str]] = {name: [] for name in self.troubles}
        for key, pod in cluster.pods.items():
            if pod.spec.node_name and pod.spec.node_name in found:
                found[pod.spec.node_name].append(key)
        for name, texts in found.items():
            for device in self.survey.devices_on(name):
                texts += filters.of_device(device)
            texts += (f"{key}={value}" for key, value in cluster.node(name).metadata.labels.items())
            texts += (note.text for note in _notes(cluster, name))
        return found


_index = lru_cache(maxsize=1)(_Index)


def overview(cluster: Cluster, text: str = "", limit: int = PAGE) -> Overview:
    index, wanted = _index(cluster), Filter(text)
    survey, troubles = index.survey, index.troubles

    def shown(name: str) -> NodeCard:
        is_plain = wanted.finds([name, *troubles[name]])
        hits = [] if is_plain else wanted.hits(index.contents(name))
        return card(survey, name, found=short_list(hits, 3))

    matching = [
        name
        for name in troubles
        if wanted.finds(chain([name], troubles[name], index.contents(name)))
    ]
    names = sorted(filter(None, matching), key=lambda name: not troubles[name])
    has_pools = "" in matching and (survey.devices_on("") or troubles[""])
    return Overview(
        index.totals,
        [shown(name) for name in sorted(names[:limit])],
        shown("") if has_pools else None,
        len(names),
        sum(bool(troubles[name]) for name in names),
    )


def remarks(cluster: Cluster) -> list[str]:
    """For every page. The controller is optional, so it is missed only where it has work."""
    is_needed = cluster.controllers or cluster.networks or cluster.datasets or cluster.volumes
    if not (is_needed and (away := agents.controller_trouble(cluster))):
        return [*cluster.remarks]
    stale = "so what is said of Networks, Datasets and quotas may be out of date"
    return [*cluster.remarks, f"{away.text}, {stale}; {away.fix}"]


def card(survey: Survey, name: str, *, found: str = "") -> NodeCard:
    cluster, devices = survey.cluster, survey.devices_on(name)
    bars = gauges.of_devices(survey, devices)
    bars += gauges.of_resources(survey, name)
    number = counted(len(devices), "device")
    return NodeCard(name, number, _troubles(survey, name), [*_notes(cluster, name)], bars, found)


def _troubles(survey: Survey, name: str) -> list[str]:
    cluster, devices = survey.cluster, survey.devices_on(name)
    notes = {note.kind for note in _notes(cluster, name)}
    kinds = Counter(found.kind for found in map(survey.obstacle, devices) if found)
    unready = 0 if name else len(cluster.known_networks.unready)
    troubles = {
        **{chip: kind in notes for kind, chip in _CHIPS.items()},
        "cordoned": cluster.node(name).spec.unschedulable,
        f"{kinds['missing']} missing": kinds["missing"],
        f"{kinds['unhealthy']} unhealthy": kinds["unhealthy"],
        f"{counted(kinds['cordoned'], 'device')} cordoned": kinds["cordoned"],
        "has a cordon": "cordon" in notes and not kinds["cordoned"],
        f"{counted(unready, 'network')} not ready": unready,
        "incomplete pool": any(not device.pool.complete for device in devices),
        "invalid pool": any(device.pool.invalid for device in devices),
    }
    return [text for text, holds in troubles.items() if holds]


def _notes(cluster: Cluster, name: str) -> Iterator[Reason]:
    if not name:
        return
    node = cluster.node(name)
    if any(taint.key in NOT_READY_TAINTS for taint in node.spec.taints):
        yield Reason("not-ready", "the node is not ready", f"see `kubectl describe node {name}`")
    if trouble := agents.trouble(cluster, name):
        yield trouble
    if refusal := agents.refused_config(cluster, name):
        text = f"the agent keeps its last good config: {refusal}"
        yield Reason("config", text, "correct the agents' config")
    for cordon in cordons.read(node.metadata).cordons:
        what = "every device" if cordon.target == cordons.EVERYTHING else str(cordon)
        yield Reason("cordon", f"{what} is {cordon.state}", cordon.cure(name))
