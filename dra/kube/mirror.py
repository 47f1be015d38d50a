"""A local copy of some API objects, kept current by a watch."""

import logging
import time
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

from dra.kube.client import Kube
from dra.kube.decoding import decode
from dra.kube.errors import ApiError, Expired
from dra.kube.objects import Object, Resource
from dra.tasks import Backoff, Signal

log = logging.getLogger(__name__)
T = TypeVar("T", bound=Object)


class Mirror(Signal, Generic[T]):
    """Fires when `items` or `error` changes. It rides out outages and expired watches."""

    def __init__(
        self,
        kube: Kube,
        resource: Resource[T],
        *,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        on_change: Callable[[str], object] = lambda key: None,
    ) -> None:
        super().__init__()
        self._kube = kube
        self._resource = resource
        self._scope = {"namespace": namespace, "labels": labels, "fields": fields}
        self._on_change = on_change
        self._version = ""
        self.items: dict[str, T] = {}
        """By `metadata.key`."""
        self.synced = False
        """Whether `items` has been filled once."""
        self.error: ApiError | None = None
        """Why `items` may be stale."""
        self.listed = Signal()
        """Fires after each full list: at the start, and when the watch could not go on."""

    async def run(self) -> NoReturn:
        backoff = Backoff()
        while True:
            started = time.monotonic()
            try:
                if not self._version:
                    await self._list()
                await self._follow()
            except Expired:
                self._version = ""
            except ApiError as error:
                if not self.error:
                    log.warning("cannot watch %s: %s", self._resource.plural, error)
                # A restored API server may know nothing of our version, so start afresh.
                self._version, self.error = "", error
                self.fire()
            if time.monotonic() - started > 30:
                backoff.reset()
            await backoff.pause()

    def note(self, item: T) -> None:
        """Take in the answer to a write of one's own, without waiting for its echo."""
        if _version(item) <= int(self._version or 0):
            return  # the watch is past it, and may have seen the object deleted since
        key = item.metadata.key
        if key not in self.items or _version(self.items[key]) < _version(item):
            self.items[key] = item
            self._changed(key)

    def forget(self, item: T) -> None:
        """Take in a deletion, unless a newer object has the name by now."""
        key = item.metadata.key
        if key in self.items and self.items[key].metadata.uid == item.metadata.uid:
            del self.items[key]
            self._changed(key)

    async def _list(self) -> None:
        items, self._version = await self._kube.snapshot(self._resource, **self._scope)
        before, self.items = self.items, {item.metadata.key: item for item in items}
        if self.error:
            log.info("watching %s again", self._resource.plural)
        self.synced, self.error = True, None
        for key in before.keys() | self.items.keys():
            if before.get(key) != self.items.get(key):
                self._on_change(key)
        self.fire()
        self.listed.fire()

    async def _follow(self) -> None:
        async for event in self._kube.watch(self._resource, version=self._version, **self._scope):
            if event.type == "BOOKMARK":
                item = decode(event.object, Object)
            else:
                item = decode(event.object, self._resource.model)
                (self.forget if event.type == "DELETED" else self.note)(item)
            self._version = item.metadata.resource_version

    def _changed(self, key: str) -> None:
        self._on_change(key)
        self.fire()


def _version(item: Object) -> int:
    # Within one resource, the API server's versions are increasing integers.
    return int(item.metadata.resource_version)
