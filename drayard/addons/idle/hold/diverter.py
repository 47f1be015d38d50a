"""Keeping the slices that lead Services to the proxy. The queue's key is a Service's."""

import asyncio
import contextlib
import time
from collections.abc import Mapping, Sequence

import aiohttp
from msgspec.structs import replace

from dra.base.errors import Problem
from dra.base.tasks import Changes
from dra.controller.workqueue import DONE, RETRY, Result, WorkQueue
from dra.kube.errors import Conflict, NotFound
from dra.kube.informer import Informer
from dra.kube.objects import OwnerReference
from dra.kube.services import ENDPOINT_SLICES, SERVICES, Endpoint, EndpointSlice, Service
from drayard.addons.idle.cache import WorkloadCache
from drayard.addons.idle.hold import probe, rules, slices, withdrawal
from drayard.addons.idle.workloads import HOLD, Workload

OVERLAP_SECONDS = 1
"""How long a slice outlasts the first ready pod, so that no node has neither."""


class Diverter:
    def __init__(
        self, cache: WorkloadCache, session: aiohttp.ClientSession, owner: OwnerReference
    ) -> None:
        self._cache = cache
        self._kube = cache.context.kube
        self._session = session
        self._owner = owner
        self._proxy_key = f"{cache.context.namespace}/{slices.PROXY}"
        self._queue: WorkQueue[str] = WorkQueue("held Service")
        self._services = Informer(self._kube, SERVICES)
        self._slices = Informer(self._kube, ENDPOINT_SLICES)
        self._slices_of = self._slices.add_index(lambda found: [found.service_key])
        self._by_port = self._slices.add_index(
            lambda found: [str(port.port) for port in found.ports or () if slices.is_ours(found)]
        )
        self._allocating = asyncio.Lock()
        self._diverted_at: dict[str, float] = {}
        """Since when a Service has led to a proxy that answers for it."""
        self._serving_at: dict[str, float] = {}
        """Since when a diverted Service has had no need of it."""
        self._failures: dict[str, str] = {}

    @property
    def informers(self) -> tuple[Informer[Service], Informer[EndpointSlice]]:
        return self._services, self._slices

    def trouble(self, workload: Workload) -> str:
        """Why a request for this workload would not be held."""
        for name in workload.held_services:
            if why := self._why_not_held(workload, name):
                return why
        if not slices.ready_pods(self._slices_of[self._proxy_key]):
            return f"no pod of the proxy {self._proxy_key} is ready"
        return next(filter(None, map(self._failures.get, workload.held_keys)), "")

    def diverted_for(self, workload: Workload) -> float:
        """The seconds for which all of its Services have led to the proxy."""
        now = time.monotonic()
        return now - max(self._diverted_at.get(key, now) for key in workload.held_keys)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._services.run(), name="the watch of Services")
            tasks.create_task(self._slices.run(), name="the watch of EndpointSlices")
            async for _ in Changes(self._services, self._slices):
                if self._services.synced and self._slices.synced:
                    break
            self._services.add_handler(lambda key, old, new: self._enqueue_if_held(key))
            self._slices.add_handler(self._slice_changed)
            with self._cache.telling(self._workload_changed):
                await self._queue.run(self._reconcile, workers=4)

    async def _reconcile(self, key: str) -> Result:
        service = self._services.items.get(key)
        holders = [
            workload
            for workload in self._cache.holders(key)
            if rules.is_expected_back(workload)
            and not self._why_not_held(workload, key.partition("/")[2])
        ]
        if not (service and holders):
            return await self._restore(key)
        has_pod = rules.is_back if self._ours(key) else rules.is_serving
        if any(map(has_pod, holders)) and slices.ready_pods(self._slices_of[key]):
            self._diverted_at.pop(key, None)
            since = self._serving_at.setdefault(key, time.monotonic())
            if self._ours(key) and (left := since + OVERLAP_SECONDS - time.monotonic()) > 0:
                return Result(requeue_after=left)
            return await self._restore(key)
        self._serving_at.pop(key, None)
        try:
            return await self._divert(service, holders)
        except (Conflict, NotFound):
            return RETRY  # somebody else wrote first, and the watch is about to say what
        except Problem as problem:
            self._failures[key] = f"cannot divert service/{service.metadata.name}: {problem}"
            self._diverted_at.pop(key, None)
            raise

    async def _divert(self, service: Service, holders: Sequence[Workload]) -> Result:
        """A new slice has ports and no endpoints. A proxy joins it once it listens on them."""
        key = service.metadata.key
        known = {
            endpoint.addresses for found in self._ours(key) for endpoint in found.endpoints or ()
        }
        async with self._allocating:
            ports = self._allocate(service)
            if ports != slices.ports_of(self._ours(key)):
                known.clear()
                self._diverted_at.pop(key, None)
                await self._write(service, holders, ports, [])
        ready = [
            (found.address_type, endpoint)
            for found, endpoint in slices.ready_pods(self._slices_of[self._proxy_key])
            if found.address_type in service.spec.ip_families
        ]
        listening = [
            (family, endpoint)
            for family, endpoint in ready
            if endpoint.addresses in known
            or await probe.answers_for(self._session, endpoint, ports.values(), key)
        ]
        await self._write(service, holders, ports, listening)
        if listening:
            if rules.must_withdraw(holders):
                await self._withdraw_pods(service)
            self._diverted_at.setdefault(key, time.monotonic())
            self._failures.pop(key, None)
        else:
            self._diverted_at.pop(key, None)
            self._failures[key] = (
                f"no pod of the proxy answers the controller on port {min(ports.values())}; "
                "check its log, and the NetworkPolicies of its namespace"
            )
        return DONE if listening == ready else RETRY

    async def _restore(self, key: str) -> Result:
        for state in (self._diverted_at, self._serving_at, self._failures):
            state.pop(key, None)
        await self._put_pods_back(key)
        for found in self._ours(key):
            await self._delete(found)
        return DONE

    async def _withdraw_pods(self, service: Service) -> None:
        for found in list(self._slices_of[service.metadata.key]):
            if slices.ready_pods([found]) and not withdrawal.is_withdrawn(found):
                self._slices.note(await withdrawal.withdraw(self._kube, found, service))

    async def _put_pods_back(self, key: str) -> None:
        for found in list(filter(withdrawal.has_our_marks, self._slices_of[key])):
            with contextlib.suppress(NotFound):
                self._slices.note(await withdrawal.put_back(self._kube, found))

    def _allocate(self, service: Service) -> dict[str, int]:
        present = slices.ports_of(self._ours(service.metadata.key))
        ports: dict[str, int] = {}
        for port in rules.http_ports(service):
            ports[port.name] = present.get(port.name) or next(
                number
                for number in slices.candidate_ports(service, port)
                if not self._by_port.has(str(number)) and number not in ports.values()
            )
        return ports

    async def _write(
        self,
        service: Service,
        holders: Sequence[Workload],
        ports: Mapping[str, int],
        proxies: Sequence[tuple[str, Endpoint]],
    ) -> None:
        if not proxies:
            await self._put_pods_back(service.metadata.key)
        wakes = rules.wakes(holders, self._cache.in_namespace(service.metadata.namespace))
        present = {found.address_type: found for found in self._ours(service.metadata.key)}
        for family in service.spec.ip_families:
            endpoints = [endpoint for its_family, endpoint in proxies if its_family == family]
            wanted = slices.diverting(
                service, family, wakes=wakes, ports=ports, proxies=endpoints, owner=self._owner
            )
            await self._put(wanted, present.pop(family, None))
        for stale in present.values():
            await self._delete(stale)

    async def _put(self, wanted: EndpointSlice, old: EndpointSlice | None) -> None:
        if not old:
            self._slices.note(await self._kube.create(ENDPOINT_SLICES, wanted))
            return
        metadata = replace(
            old.metadata,
            annotations=old.metadata.annotations | wanted.metadata.annotations,
            owner_references=wanted.metadata.owner_references,
        )
        if (new := replace(wanted, metadata=metadata)) != old:
            self._slices.note(await self._kube.replace(ENDPOINT_SLICES, new))

    async def _delete(self, found: EndpointSlice) -> None:
        name, namespace = found.metadata.name, found.metadata.namespace
        await self._kube.delete(ENDPOINT_SLICES, name, namespace=namespace)
        self._slices.forget(found)

    def _ours(self, key: str) -> list[EndpointSlice]:
        return [found for found in self._slices_of[key] if slices.is_ours(found)]

    def _why_not_held(self, workload: Workload, name: str) -> str:
        namespace = workload.metadata.namespace
        if service := self._services.items.get(f"{namespace}/{name}"):
            return rules.why_not_held(workload, service, self._cache.in_namespace(namespace))
        return f"there is no Service {name[:64]!r} in {namespace}; put its bare name in {HOLD}"

    def _enqueue_if_held(self, key: str) -> None:
        is_marked = any(map(withdrawal.has_our_marks, self._slices_of[key]))
        if self._cache.holders(key) or self._ours(key) or is_marked:
            self._queue.add(key)

    def _slice_changed(self, _: str, old: EndpointSlice | None, new: EndpointSlice | None) -> None:
        if old and not new and slices.is_ours(old):
            self._diverted_at.pop(old.service_key, None)
        for found in filter(None, (old, new)):
            self._enqueue_if_held(found.service_key)
            if found.service_key == self._proxy_key:
                for workload in self._cache.workloads.values():
                    self._enqueue_held_by(workload)

    def _workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        """A neighbour may be a variant, or share a Service, so the whole namespace is looked at."""
        for workload in filter(None, (old, new)):
            self._enqueue_held_by(workload)
            for neighbour in self._cache.holders(workload.metadata.namespace):
                self._enqueue_held_by(neighbour)

    def _enqueue_held_by(self, workload: Workload) -> None:
        for key in workload.held_keys:
            self._queue.add(key)
