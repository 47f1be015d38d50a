"""A local copy of some API objects, kept current by a watch."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import Generic, NoReturn, TypeVar

from dra.base.tasks import Backoff, Signal, in_turns
from dra.kube.client import Kube
from dra.kube.decoding import Unreadable, decode, decode_object
from dra.kube.errors import ApiError, Expired
from dra.kube.objects import Object, Resource

log = logging.getLogger(__name__)
T = TypeVar("T", bound=Object)

_SHORTEST_WATCH = 2
"""Seconds. A watch that lasted longer and ended cleanly was no failure."""


class Index(Generic[T]):
    """An informer's items by some values of theirs, such as the name of their node."""

    def __init__(self, values_of: Callable[[T], Iterable[str]]) -> None:
        self._values_of = values_of
        self._items: dict[str, T | dict[str, T]] = {}
        """Several are held by their keys. Most values have one, which is spared the dict."""

    def __getitem__(self, value: str) -> list[T]:
        """A copy, so the caller may await while it goes through them."""
        found = self._items.get(value, {})
        return list(found.values()) if isinstance(found, dict) else [found]

    def has(self, value: str) -> bool:
        return value in self._items

    def update(self, key: str, old: T | None, new: T | None) -> None:
        for value in set(self._values_of(old)) if old else ():
            if isinstance(found := self._items[value], dict) and len(found) > 1:
                del found[key]
            else:
                del self._items[value]
        if not new:
            return
        for value in dict.fromkeys(self._values_of(new)):
            if isinstance(first := self._items.setdefault(value, new), dict):
                first[key] = new
            elif first is not new:
                self._items[value] = {first.metadata.key: first, key: new}


class Informer(Signal, Generic[T]):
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
        self._indexes: list[Index[T]] = []
        self._handlers: list[Callable[[str, T | None, T | None], object]] = []
        self._version = ""
        self.items: dict[str, T] = {}
        """By `metadata.key`."""
        self.unreadable: dict[str, Unreadable] = {}
        """Those that are there but not in `items`, by the same key. Ask `lacks` what is gone."""
        self.synced = False
        """Whether `items` has been filled once."""
        self.error: ApiError | None = None
        """Why `items` may be stale."""
        self.listed = Signal()
        """Fires after each full list: at the start, and when the watch could not go on."""

    def add_index(self, values_of: Callable[[T], Iterable[str]]) -> Index[T]:
        """`values_of` must depend on the item alone."""
        index = Index(values_of)
        for key, item in self.items.items():
            index.update(key, None, item)
        self._indexes.append(index)
        return index

    def add_handler(self, handler: Callable[[str, T | None, T | None], object]) -> None:
        """Call `handler(key, old, new)` for each item so far, and then at each change.

        None stands for an object that is absent or unreadable. The indexes are current by then.
        """
        for key, item in self.items.items():
            handler(key, None, item)
        self._handlers.append(handler)

    async def run(self) -> NoReturn:
        backoff = Backoff()
        while True:
            started = time.monotonic()
            try:
                if not self._version:
                    await self._list()
                await self._follow()
                if time.monotonic() - started > _SHORTEST_WATCH:
                    backoff.reset()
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

    def lacks(self, key: str) -> bool:
        """Whether the API server had no such object, readable or not, when it was last heard."""
        return self.synced and key not in self.items and key not in self.unreadable

    def note(self, item: T) -> None:
        """Take in the answer to a write of one's own, without waiting for its echo."""
        if _version(item) <= int(self._version or 0):
            return  # the watch is past it, and may have seen the object deleted since
        key = item.metadata.key
        known = self.items.get(key) or self.unreadable.get(key)
        if not known or _version(known) < _version(item):
            self.unreadable.pop(key, None)
            old, self.items[key] = self.items.get(key), self._kept(item)
            self._changed({key: old})

    def forget(self, item: T | Unreadable) -> None:
        """Take in a deletion, unless a newer object has the name by now."""
        key = item.metadata.key
        known = self.items.get(key) or self.unreadable.get(key)
        if known and known.metadata.uid == item.metadata.uid:
            self.unreadable.pop(key, None)
            self._changed({key: self.items.pop(key, None)})

    async def _list(self) -> None:
        """Other tasks run while a long list is taken in, and see it arrive as they would events."""
        at_start = dict(self.items)
        listing, version = await self._kube.snapshot(self._resource, keep=self._kept, **self._scope)

        def is_newer(key: str) -> bool:
            """A write of our own, made while the list was on its way, is newer than the list."""
            item = self.items.get(key)
            return bool(item and item is not at_start.get(key) and _version(item) > int(version))

        listed = set()
        async for some in in_turns(listing):
            replaced: dict[str, T | None] = {}
            for item in some:
                listed.add(key := item.metadata.key)
                if (old := self.items.get(key)) != item and not is_newer(key):
                    self.unreadable.pop(key, None)
                    replaced[key], self.items[key] = old, item
            self._tell(replaced)
        # Nothing is gone until all of the list is in.
        gone = [key for key in self.items if key not in listed and not is_newer(key)]
        before: dict[str, T | None] = {key: self.items.pop(key) for key in gone}
        unread, self.unreadable = self.unreadable, listing.unreadable
        for key in self.unreadable.keys() - unread.keys():
            log.warning("%s", self.unreadable[key])
        for key in (*unread, *self.unreadable):
            if unread.get(key) != self.unreadable.get(key):
                before.setdefault(key, self.items.get(key))
        if self.error:
            log.info("watching %s again", self._resource.plural)
        self._version, self.synced, self.error = version, True, None
        self._changed(before)
        self.listed.fire()

    def _kept(self, item: T) -> T:
        """The copy that is held already if it is the same, so that a new list takes no memory."""
        if (known := self.items.get(item.metadata.key)) and known == item:
            return known
        return self._kube.compactor(item) if self._kube.compactor else item

    async def _follow(self) -> None:
        async for event in self._kube.watch(self._resource, version=self._version, **self._scope):
            if event.type == "BOOKMARK":
                self._version = decode(event.object, Object).metadata.resource_version
                continue
            item = decode_object(event.object, self._resource)
            if event.type == "DELETED":
                self.forget(item)
            elif isinstance(item, Unreadable):
                self._set_aside(item)
            else:
                self.note(item)
            self._version = item.metadata.resource_version

    def _set_aside(self, item: Unreadable) -> None:
        key = item.metadata.key
        if key in self.items and _version(self.items[key]) > _version(item):
            return  # a write of our own has replaced it since
        if key not in self.unreadable:
            log.warning("%s", item)
        self.unreadable[key] = item
        self._changed({key: self.items.pop(key, None)})

    def _changed(self, before: dict[str, T | None]) -> None:
        self._tell(before)
        self.fire()

    def _tell(self, before: dict[str, T | None]) -> None:
        for index in self._indexes:
            for key, old in before.items():
                index.update(key, old, self.items.get(key))
        for key, old in before.items():
            self._on_change(key)
            for handler in self._handlers:
                handler(key, old, self.items.get(key))


def _version(item: Object | Unreadable) -> int:
    # Within one resource, the API server's versions are increasing integers.
    return int(item.metadata.resource_version)


Mirror = Informer
"""Its earlier name, which drivers may use."""
