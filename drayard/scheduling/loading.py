"""Reading the cluster, once or for as long as it changes, with whatever rights the user has."""

import asyncio
import contextlib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from cni.api.network import NETWORKS
from dra.base.errors import Problem
from dra.base.tasks import Changes, Signal
from dra.kube import resources as api
from dra.kube.client import Kube
from dra.kube.errors import Forbidden, NotServed
from dra.kube.informer import Informer
from dra.kube.objects import CONFIG_MAPS, NAMESPACES, NODES, Resource, Struct
from drayard.scheduling import components, taint_rules
from drayard.scheduling.cluster import Cluster
from drayard.scheduling.pods import PODS
from lvm.api.dataset import DATASETS
from lvm.api.logicalvolume import LOGICAL_VOLUMES
from lvm.api.objects import STORAGE_CLASSES, VOLUME_CLAIMS, VOLUMES


class _Kind(NamedTuple):
    resource: Resource[Any]
    loss: str = ""
    """What an answer lacks without it. With none, its absence makes no answer partial."""
    namespaced: bool = False
    fields: str = ""
    labels: str = ""
    optional: bool = False
    """Whether a cluster may lack the kind."""


class Narrowing(NamedTuple):
    """Less of one part, for a question that needs no more."""

    keys: Collection[str] | None = None
    """The only objects that matter. A few are fetched one by one."""
    fields: str = ""
    trim: Callable[[Any], Any] | None = None
    """What to keep of each object, as soon as it has been read."""
    quiet: bool = False
    """Whether the answer is whole enough without the part."""


class _Listing(NamedTuple):
    items: list[Any]
    namespace: str | None = ""
    """Empty for the whole cluster, and None where nothing may be listed."""
    served: bool = True
    unreadable: Sequence[str] = ()
    loss: str = ""


class _Version(Struct, frozen=True):
    minor: str = ""


_COMPONENTS = PODS.read_as(components.Component)
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_MOST_GETS = 32
_KINDS = {
    "slices": _Kind(api.SLICES, "devices are not checked"),
    "claims": _Kind(api.CLAIMS, "devices that look free may be held", namespaced=True),
    "classes": _Kind(api.DEVICE_CLASSES, "devices are not checked"),
    "rules": _Kind(taint_rules.resource(34), optional=True),
    "nodes": _Kind(NODES, "nodes' labels, taints, CPU and memory are not known"),
    "pods": _Kind(PODS, "CPU and memory that look free may be in use", True, _UNFINISHED),
    "agents": _Kind(_COMPONENTS, fields=_UNFINISHED, labels=components.AGENTS),
    "controllers": _Kind(_COMPONENTS, fields=_UNFINISHED, labels=components.CONTROLLERS),
    "volumes": _Kind(LOGICAL_VOLUMES, "PersistentVolumes are left out", optional=True),
    "pvcs": _Kind(VOLUME_CLAIMS, namespaced=True),
    "pvs": _Kind(VOLUMES),
    "storage_classes": _Kind(STORAGE_CLASSES),
    "datasets": _Kind(DATASETS, namespaced=True, optional=True),
    "networks": _Kind(NETWORKS, optional=True),
    "namespaces": _Kind(NAMESPACES),
    "configs": _Kind(CONFIG_MAPS, fields="metadata.name=drayard-agent"),
}
NETWORK_PARTS = ("networks", "configs")
"""What defines networks."""
STATUS_PARTS = ("nodes", "agents", "rules", "classes")
"""What says, beside its slice, that a device is out of service."""
EVERYTHING = (
    *("slices", "claims", "classes", "rules", "nodes", "pods", "agents", "namespaces"),
    *NETWORK_PARTS,
)
"""That decides whether a pod without PVCs can start."""
STORAGE_PARTS = ("pvcs", "pvs", "storage_classes", "volumes", "controllers")
"""What decides the rest for a pod with PVCs."""


async def load(
    kube: Kube,
    *,
    namespace: str = "",
    parts: Collection[str] = EVERYTHING,
    required: Collection[str] = ("slices",),
    quiet: Collection[str] = (),
) -> Cluster:
    """List `parts`, the fields of Cluster. A refusal is an error only for those `required`.

    What may not be listed everywhere is listed in `namespace`, by default the context's. The
    answer is not called partial for the lack of a part that is `quiet`.
    """
    narrowed = {part: Narrowing(quiet=part in quiet) for part in parts}
    return await Loader(kube, namespace, required).add(**narrowed)


class Loader:
    """Loads in steps, so that what one step finds can decide what the next one needs."""

    def __init__(self, kube: Kube, namespace: str = "", required: Collection[str] = ()) -> None:
        self._kube, self._namespace, self._required = kube, namespace or kube.namespace, required
        self._minor: int | None = None
        self.listings: dict[str, _Listing] = {}

    async def add(self, *whole: str, **narrowed: Narrowing) -> Cluster:
        """The cluster, with these parts and those of earlier steps."""
        if self._minor is None:
            # Asked first and alone, so that a cluster that is away gives one error and not five.
            version = await self._kube.read("/version", _Version)
            self._minor = int(re.sub(r"\D", "", version.minor) or 0)
        parts = dict.fromkeys(whole, Narrowing()) | narrowed
        try:
            async with asyncio.TaskGroup() as tasks:
                jobs = {part: tasks.create_task(self._read(part, parts[part])) for part in parts}
        except ExceptionGroup as errors:
            if errors.subgroup(NotServed):
                raise Problem(
                    f"this cluster (Kubernetes 1.{self._minor}) does not serve {api.API_VERSION}; "
                    "Drayard needs 1.34 or newer, with that API on"
                ) from errors
            raise errors.exceptions[0] from None
        self.listings |= {part: job.result() for part, job in jobs.items()}
        return self.cluster(
            {
                part: {item.metadata.key: item for item in listing.items}
                for part, listing in self.listings.items()
            },
            {part: listing.unreadable for part, listing in self.listings.items()},
        )

    def kind(self, part: str) -> _Kind:
        if part == "rules":
            return _KINDS[part]._replace(resource=taint_rules.resource(self._minor or 0))
        return _KINDS[part]

    def cluster(
        self, objects: Mapping[str, Any], unreadable: Mapping[str, Sequence[str]]
    ) -> Cluster:
        """Of these objects, and of what the user may see."""
        partial = {
            part: listing
            for part, listing in self.listings.items()
            if listing.served and listing.namespace != ""
        }
        hidden = {
            part: f"partial answer: you may not list {_KINDS[part].resource.plural}"
            + (f" outside the namespace {listing.namespace}" if listing.namespace else "")
            + f", so {listing.loss}"
            for part, listing in partial.items()
            if listing.loss
        }
        return Cluster(
            **objects,
            minor=self._minor or 0,
            hidden=hidden,
            unseen=frozenset(partial.keys() - hidden.keys()),
            unloaded=frozenset(_KINDS.keys() - self.listings.keys()),
            confined={part: found.namespace for part, found in partial.items() if found.namespace},
            unreadable=unreadable,
        )

    async def _read(self, part: str, narrowing: Narrowing) -> _Listing:
        kind, keys = self.kind(part), narrowing.keys
        if keys is not None and len(keys) <= _MOST_GETS:
            with contextlib.suppress(Forbidden):  # the whole list says what is hidden
                return await self._get(kind, keys)
        loss = "" if narrowing.quiet else kind.loss
        scopes = ("", self._namespace) if kind.namespaced else ("",)
        for scope in scopes:
            try:
                return (await self._list(kind, scope, narrowing))._replace(loss=loss)
            except NotServed:
                if not kind.optional:
                    raise
                return _Listing([], None, served=False)
            except Forbidden as error:
                if error.code == 401 or (part in self._required and scope == scopes[-1]):
                    raise
        if kind.resource is NAMESPACES:
            with contextlib.suppress(Forbidden):  # its members may read a namespace, but list none
                return (await self._get(kind, [self._namespace]))._replace(namespace=None)
        return _Listing([], None, loss=loss)

    async def _list(self, kind: _Kind, scope: str, narrowing: Narrowing) -> _Listing:
        fields = ",".join(filter(None, (kind.fields, narrowing.fields)))
        keys, trim = narrowing.keys, narrowing.trim or (lambda item: item)
        items: list[Any] = []
        unreadable: list[str] = []
        pages = self._kube.pages(kind.resource, namespace=scope, labels=kind.labels, fields=fields)
        async for page, _ in pages:
            items += (trim(item) for item in page if keys is None or item.metadata.key in keys)
            unreadable += page.unreadable
        return _Listing(items, scope, unreadable=unreadable)

    async def _get(self, kind: _Kind, keys: Collection[str]) -> _Listing:
        """By a field selector, so that an object that cannot be read is no error."""
        if kind.resource is NAMESPACES:
            found = [await self._kube.find(NAMESPACES, name) for name in keys]
            return _Listing(list(filter(None, found)))
        places = (key.rpartition("/") for key in keys)
        listings = await asyncio.gather(
            *(
                self._list(kind, namespace, Narrowing(fields=f"metadata.name={_escaped(name)}"))
                for namespace, _, name in places
            )
        )
        return _Listing(
            [item for listing in listings for item in listing.items],
            unreadable=[key for listing in listings for key in listing.unreadable],
        )


def _escaped(value: str) -> str:
    return re.sub(r"[\\,=]", r"\\\g<0>", value)


class ClusterWatch(Signal):
    """Follows the cluster while `run` runs, and fires when `cluster` or `error` has changed."""

    def __init__(
        self,
        kube: Kube,
        *,
        namespace: str = "",
        parts: Collection[str] = EVERYTHING,
        required: Collection[str] = ("slices",),
        quiet: Collection[str] = (),
    ) -> None:
        super().__init__()
        self._kube = kube
        self._loader = Loader(kube, namespace, required)
        # A selector that matches nothing finds out what may be listed, and costs next to nothing.
        self._probes = {
            part: Narrowing(fields="metadata.name=-", quiet=part in quiet) for part in parts
        }
        self._informers: dict[str, Informer[Any]] = {}
        self._cluster: Cluster | None = None

    @property
    def synced(self) -> bool:
        return bool(self._informers) and all(
            informer.synced for informer in self._informers.values()
        )

    @property
    def error(self) -> str:
        """Why `cluster` may be stale; empty while all is well."""
        return next(
            (str(informer.error) for informer in self._informers.values() if informer.error), ""
        )

    @property
    def cluster(self) -> Cluster:
        """The same object until something changes. It is whole once `synced`."""
        if self._cluster is None:
            self._cluster = self._loader.cluster(
                {part: dict(informer.items) for part, informer in self._informers.items()},
                {part: list(informer.unreadable) for part, informer in self._informers.items()},
            )
        return self._cluster

    async def run(self) -> None:
        """Raises a Problem if the cluster cannot be read at the start; rides out later outages."""
        await self._loader.add(**self._probes)
        for part, listing in self._loader.listings.items():
            if listing.namespace is not None:
                kind = self._loader.kind(part)
                self._informers[part] = Informer(
                    self._kube,
                    kind.resource,
                    namespace=listing.namespace,
                    labels=kind.labels,
                    fields=kind.fields,
                )
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers.values():
                tasks.create_task(informer.run())
            async for _ in Changes(*self._informers.values()):
                self._cluster = None
                self.fire()
