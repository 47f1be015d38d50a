"""What `drayard get` is asked, answered once or each time that the answer changes."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from dra.base.errors import Problem
from dra.base.tasks import Changes
from dra.kube.client import Kube
from dra.kube.objects import Metadata
from drayard.scheduling import dataset_views, tables, usage
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.devices import node_of
from drayard.scheduling.loading import NETWORK_PARTS, STATUS_PARTS, ClusterWatch, load
from drayard.scheduling.tables import Row, Table

SUMMARIES = {
    "device": (usage.devices, "device"),
    "node": (usage.nodes, "devices"),
    "volume": (usage.volumes, "class"),
    "network": (usage.networks, "network"),
}
"""For each kind but those below: what lists it, and the heading of its second column."""
NAMESPACED = ("claim", "dataset")

_REFRESH_SECONDS = 0.2


@dataclass(frozen=True)
class Query:
    kind: str
    names: list[str]
    home: str
    """The namespace of the flag, or else of the context."""
    all_namespaces: bool
    node: str | None
    labels: Callable[[dict[str, str]], bool] | None
    wide: bool

    @property
    def namespace(self) -> str:
        """Empty for all."""
        return "" if self.all_namespaces else self.home

    @property
    def parts(self) -> list[str]:
        """What to list. There is no answer without the first."""
        if self.kind in NAMESPACED:
            return ["claims", "slices"] if self.kind == "claim" else ["datasets", "claims"]
        return [
            "slices",
            "claims",
            *STATUS_PARTS,
            *["volumes"] * (self.kind == "volume"),
            *NETWORK_PARTS * (self.kind == "network"),
        ]

    @property
    def quiet(self) -> list[str]:
        """The parts that only add to a row's status."""
        needs_nodes = self.kind == "node" or self.labels
        return [part for part in STATUS_PARTS if part != "nodes" or not needs_nodes]

    def table(self, cluster: Cluster) -> Table:
        if self.kind == "dataset":
            datasets = [
                dataset
                for _, dataset in sorted(cluster.datasets.items())
                if self._selects(dataset.metadata)
                and self.node in (None, *(copy.name for copy in dataset.status.nodes))
            ]
            return dataset_views.table(cluster, datasets, wide=self.wide)
        if self.kind == "claim":
            claims = [
                claim
                for _, claim in sorted(cluster.claims.items())
                if self._selects(claim.metadata) and self.node in (None, node_of(claim))
            ]
            return tables.of_claims(cluster, claims, wide=self.wide)
        source, heading = SUMMARIES[self.kind]
        summaries = [
            summary
            for summary in source(cluster)
            if (not self.names or any(map(summary.is_called, self.names)))
            and self.node in (None, summary.node)
            and (not self.labels or self.labels(cluster.node(summary.node).metadata.labels))
        ]
        return tables.of_summaries(summaries, heading, wide=self.wide)

    def remarks(self, cluster: Cluster) -> list[str]:
        """What the user may not see, where that bears on the answer."""
        in_one = self.kind in NAMESPACED and self.namespace
        return [] if in_one and cluster.sees("claims", self.namespace) else cluster.remarks

    def _selects(self, metadata: Metadata) -> bool:
        return (
            self.namespace in ("", metadata.namespace)
            and (not self.names or metadata.name in self.names)
            and (not self.labels or self.labels(metadata.labels))
        )


async def get(kube: Kube, query: Query) -> tuple[Table, list[str]]:
    """The table, and the remarks on it."""
    cluster = await load(
        kube, namespace=query.home, parts=query.parts, required=query.parts[:1], quiet=query.quiet
    )
    missing = [name for name in query.names if not replace(query, names=[name]).table(cluster).rows]
    if missing:
        names = " or ".join(map(repr, missing))
        raise Problem(f"there is no {query.kind} {names}; `drayard get {query.kind}s` lists them")
    return query.table(cluster), query.remarks(cluster)


async def watch(
    kube: Kube,
    query: Query,
    on_change: Callable[[Table, Sequence[Row]], None],
    remark: Callable[[str], None],
) -> None:
    """Calls `on_change` with the rows that are new or changed, and with those that have gone."""
    cluster_watch = ClusterWatch(
        kube, namespace=query.home, parts=query.parts, required=query.parts[:1], quiet=query.quiet
    )
    shown: dict[object, Row] | None = None
    error = ""
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(cluster_watch.run())
        async for _ in Changes(cluster_watch):
            if error and not cluster_watch.error:
                remark("the API server answers again, and the watch goes on")
            error = cluster_watch.error
            if not cluster_watch.synced:
                continue
            if shown is None:
                for text in query.remarks(cluster_watch.cluster):
                    remark(text)
            table = query.table(cluster_watch.cluster)
            before, first = shown or {}, shown is None
            shown = {row.key: row for row in table.rows}
            changed = [
                row
                for key, row in shown.items()
                if key not in before or before[key].cells != row.cells
            ]
            gone = [row for key, row in before.items() if key not in shown]
            if first or changed or gone:
                on_change(Table(table.headers, changed), gone)
            await asyncio.sleep(_REFRESH_SECONDS)
