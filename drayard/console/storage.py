"""What lasts on the nodes' volume groups: Datasets, PersistentVolumes and snapshots."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from dra.kube.client import Kube
from dra.kube.errors import Forbidden, NotServed
from drayard.console import datasets, holdings
from drayard.console.datasets import DatasetCard
from drayard.console.filters import Filter
from drayard.console.survey import Survey
from drayard.scheduling import agents
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.formatting import format_amount
from lvm import DRIVER
from lvm.api import encryption
from lvm.api.logicalvolume import LogicalVolume
from lvm.api.names import DEVICE_TYPE
from lvm.api.snapshots import CONTENTS, VolumeSnapshotContent

_MOST_ROWS = 100


class VolumeRow(Struct, frozen=True):
    title: str
    """Its PVC or its VolumeSnapshot, where that is known."""
    caption: str
    node: str
    device_class: str
    size: str
    phase: str
    trouble: str
    encrypted: bool
    since: str | None


class Section(Struct, frozen=True):
    rows: list[DatasetCard] | list[VolumeRow]
    matching: int
    hidden: bool
    """Whether there may be others, which the user may not list."""


class Listing(Struct, frozen=True):
    datasets: Section
    volumes: Section
    snapshots: Section


async def read_contents(kube: Kube) -> Sequence[VolumeSnapshotContent]:
    """Only they know what people call a snapshot, and why one has not been taken."""
    try:
        return await kube.list(CONTENTS)
    except (Forbidden, NotServed):
        return []


def listing(cluster: Cluster, contents: Sequence[VolumeSnapshotContent], text: str) -> Listing:
    survey, wanted = Survey(cluster), Filter(text)
    cards = sorted(datasets.cards(survey, wanted), key=lambda card: card.state == "ready")
    specs = ((volume, volume.spec) for volume in cluster.volumes.values())
    volumes = (_row(survey, found) for found, spec in specs if not (spec.dataset or spec.snapshot))
    return Listing(
        Section(cards[:_MOST_ROWS], len(cards), not cluster.knows("datasets")),
        _section(cluster, volumes, wanted),
        _section(cluster, _snapshots(survey, contents), wanted),
    )


def _section(cluster: Cluster, every: Iterable[VolumeRow], wanted: Filter) -> Section:
    rows = [
        row
        for row in every
        if wanted.finds((row.title, row.caption, row.node, row.device_class, row.phase))
    ]
    rows.sort(key=lambda row: (not row.trouble, row.title, row.caption))
    return Section(rows[:_MOST_ROWS], len(rows), not cluster.knows("volumes"))


def _snapshots(survey: Survey, contents: Sequence[VolumeSnapshotContent]) -> Iterator[VolumeRow]:
    volumes = survey.cluster.volumes.values()
    by_handle = {content.handle: content for content in contents}
    for volume in (volume for volume in volumes if volume.spec.snapshot):
        content, row = by_handle.pop(volume.spec.volume_id, None), _row(survey, volume)
        title = content.snapshot.key if content else volume.metadata.name
        yield replace(row, title=title, caption=f"of {row.title}" if volume.spec.claim else "")
    sources = {volume.spec.volume_id: volume for volume in volumes}
    for content in by_handle.values():
        if source := sources.get(encryption.volume_name(content.spec.source.volume_handle)):
            row, error = _row(survey, source), content.status.error.message
            yield replace(
                row,
                title=content.snapshot.key,
                caption=f"of {row.title}",
                phase="Lost" if content.is_cut else "Failed" if error else "Pending",
                trouble=error,
                since=content.metadata.creation_timestamp,
            )


def _row(survey: Survey, volume: LogicalVolume) -> VolumeRow:
    name, owner = volume.metadata.name, holdings.of_volume(volume).name
    phase, trouble = _condition(survey, volume)
    return VolumeRow(
        title=owner,
        caption="" if name == owner else name,
        node=volume.spec.node_name,
        device_class=volume.device_class,
        size=format_amount(volume.usable or volume.wanted, True),
        phase=phase,
        trouble=trouble,
        encrypted=volume.spec.encrypted or volume.status.encrypted,
        since=volume.metadata.creation_timestamp,
    )


def _condition(survey: Survey, volume: LogicalVolume) -> tuple[str, str]:
    """The status is the agent's last word, and says nothing of the group that the volume is on."""
    node, name = volume.spec.node_name, volume.device_class
    if away := agents.trouble(survey.cluster, node, DRIVER):
        return "Unknown", away.text
    if volume.phase != "Ready":
        return volume.phase, volume.status.message
    groups = (each for each in survey.devices_on(node) if each.type == DEVICE_TYPE)
    group = next((each for each in groups if each.label == name), None)
    if group and (obstacle := survey.obstacle(group)) and obstacle.text:
        return obstacle.kind.capitalize(), f"device class {name}: {obstacle.text}"
    return "Ready", ""
