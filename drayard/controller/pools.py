"""The devices that belong to no node: cluster-wide networks, and ranges of VLAN and VXLAN ids.

The controller only publishes them. The scheduler counts them, and agents take the addresses.
"""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

from agent import config as agent_config
from cni import DRIVER
from cni.addresses import locks
from cni.config import Config
from cni.discovery import devices, marks
from cni.discovery.offer import ids_of_networks
from dra import documents, features
from dra.errors import Invalid
from dra.kube import resources as api
from dra.kube.mirror import Mirror
from dra.kube.objects import NODES, NodeSelector, NodeSelectorTerm, Object, Requirement, Struct
from dra.publisher import Publisher
from dra.slices import Pool
from dra.tasks import Changes, Latest
from drayard.controller.feature import Feature, NoConfig

log = logging.getLogger(__name__)

_FILE_SECONDS = 2
_SETTLE_SECONDS = 0.3
_PAUSE_SECONDS = 0.5
"""Between two counts, so that a burst of pods makes one."""


class _Status(Struct, frozen=True):
    allocation: Struct | None = None


class _Claim(Object, frozen=True):
    status: _Status = _Status()


def cluster_pools(
    config: Config, stranded: Iterable[str], nodes: Iterable[Mapping[str, str]]
) -> tuple[Pool, ...]:
    """`stranded` addresses are held, yet not counted by the scheduler. `nodes` are annotations."""
    pools, stranded = [], list(stranded)
    for network in config.networks:
        if network.pool and network.cluster_wide:
            # The agent sets the label where the selector, the parent and the plugins all are met.
            ready = Requirement(marks.PREFIX + network.name, "In", (marks.READY,))
            device = devices.of_network(network, network.pool.capacity("", stranded))
            where = NodeSelector((NodeSelectorTerm((ready,)),))
            pools.append(Pool(f"cluster/{network.name}/network", (device,), node_selector=where))
    in_use = set(map(marks.ids_in_use, nodes))
    for kind, ranges in config.id_ranges.items():
        used = frozenset(ids_of_networks(config, kind)).union(*(getattr(n, kind) for n in in_use))
        if ids := devices.of_ids(kind, ranges, "cluster", used):
            pools.append(Pool(f"cluster/ids/{kind}", ids))
    return tuple(pools)


class Pools(Feature[NoConfig]):
    config_type = NoConfig

    async def reconcile(self) -> None:
        kube, path = self.context.kube, self.context.agent_config
        if not path:
            await asyncio.Future()
            return
        config: Latest[Config] = Latest()
        pools: Latest[tuple[Pool, ...]] = Latest()
        found = Latest(await features.probe(kube, driver=DRIVER, node=""))
        publisher = Publisher(kube, driver=DRIVER, pools=pools, features=found)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_follow(path, config), name="the agents' config")
            tasks.create_task(publisher.run(), name="cluster-wide slices")
            # A cluster that has no such pools is spared three watches.
            async for _ in Changes(config):
                if cluster_pools(await config.get(), (), ()):
                    break
                pools.set(())
            await self._count(config, pools, tasks)

    async def _count(
        self, config: Latest[Config], pools: Latest[tuple[Pool, ...]], tasks: asyncio.TaskGroup
    ) -> None:
        kube = self.context.kube
        addresses = Mirror(kube, locks.IP_ADDRESSES)
        claims = Mirror(kube, api.CLAIMS.read_as(_Claim))
        nodes = Mirror(kube, NODES.read_as(Object))
        for mirror in (addresses, claims, nodes):
            tasks.create_task(mirror.run(), name="a watch of the cluster-wide pools")
        async for _ in Changes(config, addresses, claims, nodes):
            if addresses.synced and claims.synced and nodes.synced:
                # A pod that was deleted by force on a silent node may still use its address.
                counted = {c.metadata.uid for c in claims.items.values() if c.status.allocation}
                stranded = (
                    address
                    for address, lock in addresses.items.items()
                    if lock.metadata.labels.get(locks.CLAIM) not in counted
                )
                annotations = (node.metadata.annotations for node in nodes.items.values())
                pools.set(cluster_pools(config.value, stranded, annotations))
                await asyncio.sleep(_PAUSE_SECONDS)


async def _follow(path: Path, into: Latest[Config]) -> None:
    """As in the agents, the last good file stays in force; until there is one, so do the slices."""
    seen = None
    async for _ in Changes(every=_FILE_SECONDS):
        try:
            if (content := documents.read(path)) != seen:
                # A file that is being rewritten is empty for a moment, and empty is a valid config.
                await asyncio.sleep(_SETTLE_SECONDS)
                if content != documents.read(path):
                    continue
                seen = content
                whole = agent_config.parse(documents.parse(content, source=str(path)), str(path))
                part = whole[DRIVER]
                assert isinstance(part, Config)
                into.set(part)
        except Invalid as error:
            log.error("the cluster-wide pools stay as they are: %s", error)
