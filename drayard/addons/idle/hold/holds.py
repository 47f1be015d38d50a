"""Whether the proxy is installed, and what the sleeper and the waker may ask of it."""

import asyncio
import time

import aiohttp

from dra.base.tasks import Changes
from dra.kube.informer import Informer
from dra.kube.objects import Object, OwnerReference, Resource
from drayard.addons.idle.cache import WorkloadCache
from drayard.addons.idle.hold.diverter import Diverter
from drayard.addons.idle.hold.slices import PROXY
from drayard.addons.idle.workloads import HOLD, Workload

PATIENCE_SECONDS = 10
"""How long a trouble must last to be told, and to end a sleep. A proxy's restart is shorter."""

_ROLES = Resource("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", Object)


class Holds:
    """The proxy's ClusterRole stands for its installation, and owns the slices.

    So an uninstall takes them away, and a cluster with no proxy pays for this one watch.
    """

    def __init__(self, cache: WorkloadCache, session: aiohttp.ClientSession) -> None:
        self._cache = cache
        self._session = session
        self._roles = Informer(cache.context.kube, _ROLES, fields=f"metadata.name={PROXY}")
        self._diverter: Diverter | None = None
        self._troubled_at: dict[str, float] = {}
        """By the workload's UID."""

    def trouble(self, workload: Workload) -> str:
        """Why a request for this workload would not be held, if it asks for that."""
        if HOLD not in workload.metadata.annotations:
            return ""
        if not workload.held_services:
            why = f"the annotation {HOLD} is empty; put the name of a Service in it"
        elif doubt := self._doubt():
            why = doubt
        elif self._diverter:
            why = self._diverter.trouble(workload)
        else:
            why = "the proxy is not installed; set hold.enabled in the chart's values"
        return why and f"its requests cannot be held: {why}"

    def lasting_trouble(self, workload: Workload) -> str:
        """The same, once it has been found at each call for some time.

        An outage of the API server does not count, or it would end by waking every model.
        """
        uid, now = workload.metadata.uid, time.monotonic()
        if self._doubt() or not (why := self.trouble(workload)):
            self._troubled_at.pop(uid, None)
            return ""
        return why if now - self._troubled_at.setdefault(uid, now) > PATIENCE_SECONDS else ""

    @property
    def is_known(self) -> bool:
        """Whether the controller has learnt yet if the proxy is installed."""
        return self._roles.synced

    @property
    def is_uninstalled(self) -> bool:
        return self.is_known and not self._installation()

    def diverted_for(self, workload: Workload) -> float:
        return self._diverter.diverted_for(workload) if self._diverter else 0

    async def warn_of_troubles(self) -> None:
        workloads = list(self._cache.workloads.values())
        for uid in self._troubled_at.keys() - {workload.metadata.uid for workload in workloads}:
            del self._troubled_at[uid]
        send = self._cache.context.events.send
        for workload in workloads:
            if why := self.lasting_trouble(workload):
                await send(workload.resource, workload.metadata, "CannotHold", why)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._roles.run(), name="the watch of the proxy's ClusterRole")
            changes = Changes(self._roles)
            while True:
                while not (uid := self._installation()):
                    await anext(changes)
                owner = OwnerReference(_ROLES.api_version, _ROLES.kind, PROXY, uid)
                self._diverter = Diverter(self._cache, self._session, owner)
                work = tasks.create_task(self._diverter.run(), name="the diverter")
                while self._installation() == uid:
                    await anext(changes)
                self._diverter = None
                work.cancel()
                await asyncio.wait([work])

    def _doubt(self) -> str:
        """Why the informers cannot be trusted."""
        for informer in (self._roles, *(self._diverter.informers if self._diverter else ())):
            if informer.error or not informer.synced:
                return str(informer.error or "the controller has only just started")
        return ""

    def _installation(self) -> str:
        role = self._roles.items.get(PROXY)
        return role.metadata.uid if role else ""
