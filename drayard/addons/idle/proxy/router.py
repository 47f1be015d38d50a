"""A listener for each port of each diverted Service. The queue's key is a Service's.

The port alone says which Service a request is for. Nothing that a client sends can choose another.
"""

import asyncio
import logging
import time
import weakref
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from dra.base import logs
from dra.base.tasks import Changes, Signal
from dra.controller.workqueue import DONE, Result, WorkQueue
from dra.kube.client import Kube
from dra.kube.events import Events
from dra.kube.informer import Informer
from dra.kube.services import ENDPOINT_SLICES, EndpointSlice
from drayard.addons.idle.hold import slices
from drayard.addons.idle.proxy.exchange import Exchange
from drayard.addons.idle.proxy.limits import Budget, Limits
from drayard.addons.idle.proxy.route import Route
from drayard.addons.idle.proxy.waking import Alarm

log = logging.getLogger(__name__)

LINGER_SECONDS = 30
"""How long a port stays open after its slice has gone, for the nodes that have not heard yet."""


@dataclass
class _Listener:
    server: asyncio.Server
    closes_at: float | None = None


@dataclass
class _Entry:
    route: Route
    alarm_task: asyncio.Task[None]
    listeners: dict[tuple[str, int], _Listener] = field(default_factory=dict)
    """By the name of the Service's port, and our number for it."""
    exchanges: int = 0


class Router:
    def __init__(
        self, kube: Kube, *, host: str | None, limits: Limits, quiet_paths: Collection[str]
    ) -> None:
        self._kube = kube
        self._events = Events(kube, component=slices.PROXY)
        self._host = host
        self._limits = limits
        self._quiet_paths = quiet_paths
        self._queue: WorkQueue[str] = WorkQueue("held Service")
        self._slices = Informer(kube, ENDPOINT_SLICES)
        self._slices_of = self._slices.add_index(lambda found: [found.service_key])
        self._slices.add_handler(self._slice_changed)
        self._entries: dict[str, _Entry] = {}
        self._budgets: weakref.WeakValueDictionary[tuple[str, str], Budget]
        self._budgets = weakref.WeakValueDictionary()
        self._tasks = asyncio.TaskGroup()
        self._exchange_ended = Signal()

    def troubles(self) -> list[str]:
        """A later outage of the API server is none: what waits can still be passed on."""
        if self._slices.synced:
            return []
        return [str(self._slices.error or "the EndpointSlices have not been listed yet")]

    async def run(self) -> None:
        try:
            async with self._tasks:
                self._tasks.create_task(self._slices.run(), name="the watch of EndpointSlices")
                await self._queue.run(self._reconcile)
        finally:
            for entry in self._entries.values():
                for listener in entry.listeners.values():
                    listener.server.close()

    async def drain(self) -> None:
        """Wait until no request is open."""
        async for _ in Changes(self._exchange_ended):
            if not any(entry.exchanges for entry in self._entries.values()):
                return

    async def _reconcile(self, key: str) -> Result:
        ours = [found for found in self._slices_of[key] if slices.is_ours(found)]
        wakes = next(filter(None, map(slices.wakes_of, ours)), None)
        entry = self._entries.get(key)
        if wakes:
            entry = entry or self._entries.setdefault(key, self._new_entry(key, wakes.model))
            entry.route.budget = self._budget(key, wakes.model)
            entry.route.alarm.variants = wakes.variants
        if entry is None:
            return DONE
        entry.route.refresh()
        await self._listen(entry, slices.ports_of(ours if wakes else ()).items())
        if not (entry.listeners or entry.exchanges):
            self._entries.pop(key).alarm_task.cancel()
        elif not wakes or any(listener.closes_at for listener in entry.listeners.values()):
            return Result(requeue_after=LINGER_SECONDS)
        return DONE

    async def _listen(self, entry: _Entry, ports: Collection[tuple[str, int]]) -> None:
        """A port that lingers for another Service cannot be bound, and so is retried."""
        now = time.monotonic()
        for port, listener in list(entry.listeners.items()):
            listener.closes_at = (
                None if port in ports else listener.closes_at or now + LINGER_SECONDS
            )
            if listener.closes_at and listener.closes_at <= now:
                entry.listeners.pop(port).server.close()
        for name, number in set(ports) - entry.listeners.keys():
            accept = partial(self._accept, entry, name)
            server = await asyncio.start_server(accept, self._host, number, backlog=1024)
            entry.listeners[name, number] = _Listener(server)

    def _accept(
        self,
        entry: _Entry,
        port_name: str,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        entry.exchanges += 1
        exchange = Exchange(entry.route, port_name, (reader, writer), self._quiet_paths)
        self._tasks.create_task(self._exchange(entry, exchange))

    async def _exchange(self, entry: _Entry, exchange: Exchange) -> None:
        try:
            await exchange.run()
        except Exception as error:
            logs.failure(log, f"cannot answer a request for {entry.route.key}", error)
        finally:
            entry.exchanges -= 1
            self._exchange_ended.fire()

    def _new_entry(self, key: str, model: str) -> _Entry:
        alarm = Alarm(self._kube, self._events, key.partition("/")[0])
        route = Route(key, self._budget(key, model), alarm, lambda: self._slices_of[key])
        return _Entry(route, self._tasks.create_task(alarm.run(), name=f"the alarm of {key}"))

    def _budget(self, key: str, model: str) -> Budget:
        """A model's Services share one."""
        return self._budgets.setdefault((key.partition("/")[0], model), Budget(model, self._limits))

    def _slice_changed(self, _: str, old: EndpointSlice | None, new: EndpointSlice | None) -> None:
        for found in filter(None, (old, new)):
            if slices.is_ours(found) or found.service_key in self._entries:
                self._queue.add(found.service_key)
