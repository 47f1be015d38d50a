"""The leader's informers on workloads and on their settings."""

import asyncio
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dra.base.tasks import Changes, Latest, Signal
from dra.controller.feature import Context
from dra.kube.errors import ApiError
from dra.kube.informer import Informer
from dra.kube.objects import CONFIG_MAPS, ConfigMap
from drayard.addons.idle import settings
from drayard.addons.idle.autoscalers import Autoscalers
from drayard.addons.idle.clock import Clock
from drayard.addons.idle.settings import Settings
from drayard.addons.idle.workloads import (
    ASLEEP,
    HOLD,
    KINDS,
    MAX_MODEL_ID,
    MODEL_ID,
    Model,
    Workload,
)

Listener = Callable[[Workload | None, Workload | None], None]


class WorkloadCache(Signal):
    """Fires when one of `workloads` changes."""

    def __init__(self, context: Context, *, switch: bool | None) -> None:
        super().__init__()
        self.context = context
        self.workloads: dict[tuple[str, str], Workload] = {}
        """Those with any of our annotations, by `target`."""
        self.settings: Latest[Settings] = Latest()
        """Known once everything has been listed."""
        self.autoscalers: Autoscalers = {}
        self.clocks: dict[Model, Clock] = {}
        """A model's clock goes the moment that a variant comes, goes, or changes pods or names."""
        self.draining: set[Model] = set()
        """The held models that have been given notice of their scale-down."""
        self._switch = switch
        self._listeners: list[Listener] = []
        self._kinds = {
            kind: Informer(context.kube, resource, on_change=functools.partial(self._changed, kind))
            for kind, resource in KINDS.items()
        }
        informers = self._kinds.values()
        self._by_namespace = [
            informer.add_index(lambda workload: [workload.metadata.namespace])
            for informer in informers
        ]
        self._holders = [informer.add_index(_held_places) for informer in informers]
        for informer in informers:
            informer.add_handler(self._tell_listeners)
        self._config_maps = [
            Informer(
                context.kube,
                CONFIG_MAPS,
                namespace=context.config_namespace,
                fields=f"metadata.name={name}",
            )
            for name in settings.CONFIG_MAP_NAMES
        ]

    @property
    def stale(self) -> ApiError | None:
        return next((informer.error for informer in self._informers() if informer.error), None)

    def in_namespace(self, namespace: str) -> list[Workload]:
        """All workloads, annotated or not."""
        return [workload for index in self._by_namespace for workload in index[namespace]]

    def holders(self, place: str) -> list[Workload]:
        """The workloads that hold the Service with this key, or any Service in this namespace."""
        return [workload for index in self._holders for workload in index[place]]

    def note(self, workload: Workload) -> None:
        """The answer to a write of ours, which the watch has yet to bring."""
        self._kinds[workload.kind].note(workload)

    @contextmanager
    def telling(self, listener: Listener) -> Iterator[None]:
        """Call `listener(old, new)` at each change of any workload."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers():
                tasks.create_task(informer.run())
            async for _ in Changes(*self._informers()):
                if all(informer.synced for informer in self._informers()):
                    break
            async for _ in Changes(*self._config_maps):
                maps = [
                    config_map
                    for informer in self._config_maps
                    for config_map in informer.items.values()
                ]
                self.settings.set(settings.read(maps, switch=self._switch))

    async def warn_of_errors(self) -> None:
        """Called again and again, because an event expires long before its cause is mended."""
        send = self.context.events.send
        for entry in self.settings.value.skipped:
            await send(CONFIG_MAPS, entry.config_map, "InvalidEntry", entry.message)
        for workload in list(self.workloads.values()):
            if MODEL_ID in workload.metadata.annotations and not workload.model:
                message = f"the annotation {MODEL_ID} must hold 1 to {MAX_MODEL_ID} characters"
                await send(workload.resource, workload.metadata, "InvalidModelID", message)
            if workload.aliases_error:
                await send(
                    workload.resource,
                    workload.metadata,
                    "InvalidModelAliases",
                    workload.aliases_error,
                )

    def _informers(self) -> Iterator[Informer[Workload] | Informer[ConfigMap]]:
        yield from self._kinds.values()
        yield from self._config_maps

    def _changed(self, kind: str, key: str) -> None:
        before = self.workloads.pop((kind, key), None)
        after = self._kinds[kind].items.get(key)
        if after and after.metadata.annotations.keys() & {MODEL_ID, ASLEEP, HOLD}:
            self.workloads[kind, key] = after
        elif before is None:
            return
        called_off = before and after and ASLEEP in before.metadata.annotations and not after.record
        if called_off or _shape(before) != _shape(after):
            for workload in (before, after):
                if workload and workload.model:
                    self.clocks.pop(workload.model, None)
                    self.draining.discard(workload.model)
        self.fire()

    def _tell_listeners(self, _: str, old: Workload | None, new: Workload | None) -> None:
        for listener in self._listeners:
            listener(old, new)


def _held_places(workload: Workload) -> list[str]:
    return [workload.metadata.namespace, *workload.held_keys] if workload.held_services else []


def _shape(workload: Workload | None) -> object:
    return workload and (
        workload.metadata.uid,
        workload.model,
        workload.aliases,
        workload.held_services,
        workload.spec.replicas,
        workload.ready,
    )
