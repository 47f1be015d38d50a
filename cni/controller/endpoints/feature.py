"""Keeping the EndpointSlices of annotated Services current. The queue's key is a Service's."""

import asyncio

from msgspec.structs import replace

from cni import DRIVER
from cni.api.watch import NetworkWatch
from cni.controller.endpoints import slices
from cni.controller.endpoints.objects import MANAGER, NETWORK, SERVICES, Service
from cni.controller.workloads import PODS
from cni.ipam import objects
from cni.ipam.objects import IP_ADDRESSES, IpAddress, Parent
from dra.base.errors import Invalid
from dra.base.tasks import Changes
from dra.controller.feature import Context, Feature, NoConfig
from dra.controller.workqueue import DONE, RETRY, Result, WorkQueue
from dra.kube.errors import Conflict, NotFound
from dra.kube.informer import Informer
from dra.kube.objects import Object
from dra.kube.services import ENDPOINT_SLICES, MANAGED_BY, EndpointSlice

_PAUSE_SECONDS = 0.1
"""From a pod's event to its Services' reconcile, so that a burst of pods makes one write."""


class Endpoints(Feature[NoConfig]):
    config_type = NoConfig

    async def reconcile(self) -> None:
        await Reconciler(self.context).run()


class Reconciler:
    def __init__(self, context: Context) -> None:
        kube, sections = context.kube, context.agent_config
        self._kube, self._events = kube, context.events
        self._queue: WorkQueue[str] = WorkQueue("Service")
        self._networks = NetworkWatch(kube, sections, lambda: sections.value.get(DRIVER))
        self._services = Informer(kube, SERVICES)
        self._slices = Informer(kube, ENDPOINT_SLICES, labels=f"{MANAGED_BY}={MANAGER}")
        self._pods = Informer(kube, PODS)
        self._addresses = Informer(kube, IP_ADDRESSES, labels=objects.selector({}))
        self._annotated = self._services.add_index(
            lambda service: ["", service.metadata.namespace] if service.is_annotated else []
        )
        """By namespace, and all of them under the empty name."""
        self._slices_of = self._slices.add_index(lambda found: [found.service_key])
        self._pods_in = self._pods.add_index(lambda pod: [pod.metadata.namespace])
        self._held = self._addresses.add_index(lambda found: [_key(found.parent)])
        self._services.add_handler(self._service_changed)
        self._slices.add_handler(self._slice_changed)
        self._pods.add_handler(self._pod_changed)
        self._addresses.add_handler(self._address_changed)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._services.run(), name="the watch of Services")
            tasks.create_task(self._slices.run(), name="the watch of our EndpointSlices")
            # A cluster that has no such Service is spared the watch of every pod.
            async for _ in Changes(self._services, self._slices):
                if self._annotated.has("") or self._slices.items:
                    break
            for source in (self._pods, self._addresses, self._networks):
                tasks.create_task(source.run(), name="a watch for EndpointSlices")
            informers = (self._services, self._slices, self._pods, self._addresses)
            async for _ in Changes(*informers):
                if all(informer.synced for informer in informers):
                    break
            await self._networks.merged.get()
            tasks.create_task(self._queue.run(self._reconcile, workers=4), name="Services")
            async for _ in Changes(self._networks.merged):
                self._enqueue_in("")

    async def _reconcile(self, key: str) -> Result:
        service = self._services.items.get(key)
        wanted = await self._wanted(service) if service and service.is_annotated else []
        present = {found.metadata.name: found for found in self._slices_of[key]}
        try:
            for endpoint_slice in wanted:
                await self._put(endpoint_slice, present.pop(endpoint_slice.metadata.name, None))
            for stale in present.values():
                name, namespace = stale.metadata.name, stale.metadata.namespace
                await self._kube.delete(ENDPOINT_SLICES, name, namespace=namespace)
                self._slices.forget(stale)
        except (Conflict, NotFound):
            return RETRY  # somebody else wrote first, and the watch is about to say what
        return DONE

    async def _wanted(self, service: Service) -> list[EndpointSlice]:
        if service.metadata.deletion_timestamp:
            return []
        try:
            subject = slices.subject_of(service, self._networks.merged.value)
        except Invalid as error:
            await self._events.send(SERVICES, service.metadata, "NoEndpoints", str(error))
            return []
        if subject.fault:
            message = f"{NETWORK}: {subject.fault}"
            await self._events.send(SERVICES, service.metadata, "NoEndpoints", message)
        return slices.wanted(
            service,
            subject,
            self._pods_in[service.metadata.namespace],
            lambda parent: self._held[_key(parent)],
            self._slices_of[service.metadata.key],
        )

    async def _put(self, wanted: EndpointSlice, old: EndpointSlice | None) -> None:
        if not old:
            self._slices.note(await self._kube.create(ENDPOINT_SLICES, wanted))
            return
        labels, owners = wanted.metadata.labels, wanted.metadata.owner_references
        metadata = replace(old.metadata, labels=labels, owner_references=owners)
        if (new := replace(wanted, metadata=metadata)) != replace(old, ports=old.ports or None):
            self._slices.note(await self._kube.replace(ENDPOINT_SLICES, new))

    def _service_changed(self, key: str, old: Service | None, new: Service | None) -> None:
        if any(service and service.is_annotated for service in (old, new)):
            self._queue.add(key)

    def _slice_changed(self, _: str, old: EndpointSlice | None, new: EndpointSlice | None) -> None:
        for found in filter(None, (old, new)):
            self._queue.add(found.service_key)

    def _pod_changed(self, key: str, old: Object | None, new: Object | None) -> None:
        self._enqueue_in(key.partition("/")[0])

    def _address_changed(self, _: str, old: IpAddress | None, new: IpAddress | None) -> None:
        for found in filter(None, (old, new)):
            if found.parent.namespace:
                self._enqueue_in(found.parent.namespace)

    def _enqueue_in(self, namespace: str) -> None:
        for service in self._annotated[namespace]:
            self._queue.add_after(service.metadata.key, _PAUSE_SECONDS)


def _key(parent: Parent) -> str:
    return f"{parent.resource}/{parent.key}"
