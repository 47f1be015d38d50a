"""What the profile pages show beside the profile itself: short forms, room, and users."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct, field

from dra.base.errors import Invalid
from dra.kube.errors import Forbidden
from drayard.addons.profiles import fit, summary
from drayard.addons.profiles.profile import (
    LABEL,
    Document,
    FieldError,
    ParsedProfile,
    Profile,
    plain,
)
from drayard.addons.profiles.store import Store
from drayard.console.pending import Verdict, verdicts
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.reasons import fold

_MOST_NODES = 12
_MOST_VALUES = 50

Template = Literal["fine", "missing", "unknown"]
"""One that is out of date is as good as missing. `unknown` is for a user who may not look."""


class Row(Struct, frozen=True):
    profile: Document
    errors: tuple[FieldError, ...] = field(name="mistakes")
    template: Template
    devices: list[str]
    placement: list[str]
    text: str
    """All that it says, in lower case, for the filter."""


class Room(Struct, frozen=True):
    summary: str
    nodes: list[tuple[str, int]]
    """The roomiest few, each with its number of pods."""
    obstacles: list[Verdict]
    remarks: list[str]


class Detail(Struct, frozen=True):
    row: Row
    json: str
    room: Room | None
    pods: list[tuple[str, str, str]]
    """The name, phase and node of each pod that has the profile's label."""


async def rows(store: Store, namespace: str, listed: Sequence[ParsedProfile]) -> list[Row]:
    sound = [parsed.profile for parsed in listed if not parsed.errors]
    templates: dict[str, Template]
    try:
        templates = dict.fromkeys(await store.lacking_templates(namespace, sound), "missing")
    except Forbidden:
        templates = {profile.key: "unknown" for profile in sound if profile.devices}
    return [
        Row(
            for_script(parsed.profile),
            parsed.errors,
            templates.get(parsed.profile.key, "fine"),
            summary.devices(parsed.profile),
            summary.placement(parsed.profile),
            " ".join(_values(plain(parsed.profile))).lower(),
        )
        for parsed in listed
    ]


def _values(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _values(inner)
    else:
        yield str(value)


def for_script(profile: Profile) -> Document:
    """With no number that JavaScript might alter: no devices, and seconds as text."""
    document: Document = plain(profile)
    document.pop("devices", None)
    for toleration in document.get("tolerations", ()):
        if "tolerationSeconds" in toleration:
            toleration["tolerationSeconds"] = str(toleration["tolerationSeconds"])
    return document


def detail(cluster: Cluster, parsed: ParsedProfile, row: Row) -> Detail:
    profile = parsed.profile
    pods = [
        (pod.metadata.name, pod.status.phase, pod.spec.node_name)
        for pod in cluster.pods.values()
        if (pod.metadata.namespace, pod.metadata.labels.get(LABEL))
        == (profile.namespace, profile.name)
    ]
    text = json.dumps(plain(profile), indent=2, ensure_ascii=False)
    usable = not parsed.errors and row.template != "missing"
    return Detail(row, text, room(cluster, profile) if usable else None, sorted(pods))


def labels(cluster: Cluster) -> dict[str, list[str]]:
    """The nodes' labels, for the form to suggest."""
    values = defaultdict(set)
    for node in cluster.nodes.values():
        for key, value in node.metadata.labels.items():
            values[key].add(value)
    return {key: sorted(values[key])[:_MOST_VALUES] for key in sorted(values)}


def room(cluster: Cluster, profile: Profile) -> Room:
    try:
        found = fit.room(cluster, profile)
    except Invalid as error:  # in the devices, which only the API server checks
        return Room("cannot tell where it fits", [], [], [str(error)])
    nodes = [(node.node, node.copies) for node in found.nodes[:_MOST_NODES] if node.copies]
    remarks = [remark for remark in found.remarks if remark not in cluster.remarks]
    obstacles = verdicts(fold(node for node in found.nodes if node.reasons))
    return Room(found.summary, nodes, obstacles, remarks)
