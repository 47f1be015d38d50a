"""The agent's own Node object, and each driver's annotations on it."""

from collections.abc import Mapping

from dra import cordons
from dra.base.tasks import Changes, Latest
from dra.cordons import Cordons
from dra.device import Inventory
from dra.kube.client import Kube
from dra.kube.informer import Informer
from dra.kube.objects import NODES, Metadata, Node


class OwnNode(Informer[Node]):
    def __init__(self, kube: Kube, name: str) -> None:
        super().__init__(kube, NODES, fields=f"metadata.name={name}", on_change=self._remember)
        self.name = name
        self.latest: Latest[Node] = Latest()
        """The Node as it was last seen, even if it has been deleted since."""
        self.cordons: Latest[Cordons] = Latest()

    @property
    def current(self) -> Node | None:
        return self.items.get(self.name)

    @property
    def trouble(self) -> str | None:
        if self.error:
            return str(self.error)
        if self.synced and not self.current:
            return f"the cluster has no node {self.name!r}; pass the kubelet's name as --node-name"
        return None

    async def annotate(self, manager: str, inventory: Latest[Inventory]) -> None:
        """Keep the inventory's annotations on the Node, and remove those that it has dropped."""
        applied: Mapping[str, str] | None = None
        async for _ in Changes(self, inventory):
            node, wanted = self.current, (await inventory.get()).annotations
            if node is None or wanted is None:
                continue
            if wanted != applied or not wanted.items() <= node.metadata.annotations.items():
                # The UID keeps an apply from creating a Node that has just been deleted.
                ours = Metadata(name=self.name, uid=node.metadata.uid, annotations=dict(wanted))
                self.note(await self._kube.apply(NODES, {"metadata": ours}, manager=manager))
                applied = wanted

    async def report_cordoned(self, driver: str, offered: Latest[Inventory]) -> None:
        """Keep on the Node which of the driver's devices its cordons cover."""
        key = cordons.REPORT_PREFIX + driver
        async for _ in Changes(self, offered):
            wanted, node = cordons.report(driver, await offered.get()), self.current
            if node and node.metadata.annotations.get(key) != wanted:
                patch = {"metadata": {"annotations": {key: wanted}}}
                self.note(await self._kube.patch(NODES, self.name, patch))

    def _remember(self, key: str) -> None:
        if self.current:
            self.latest.set(self.current)
            self.cordons.set(cordons.read(self.current.metadata))
