"""An API server in memory, so that a benchmark counts the controller's own work and no other."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from dra.kube.client import Body, Listing, Page, WatchEvent, manifest
from dra.kube.compaction import Compactor
from dra.kube.objects import Resource

Json = dict[str, Any]


class MemoryApi:
    """Has the methods of `Kube` that reconcilers call. It ignores selectors and preconditions."""

    namespace = "default"

    def __init__(self) -> None:
        self.objects: dict[str, dict[str, Json]] = defaultdict(dict)
        """By plural and then by name, which is unique across namespaces here."""
        self._watches: dict[str, list[asyncio.Queue[WatchEvent]]] = defaultdict(list)
        self._version = 0
        self.compactor = Compactor()

    def put(self, plural: str, whole: Json) -> Json:
        name = whole["metadata"]["name"]
        self.objects[plural][name] = whole
        whole["metadata"].setdefault("uid", name)
        self._announce(plural, "MODIFIED", whole)
        return whole

    def remove(self, plural: str, name: str) -> None:
        self._announce(plural, "DELETED", self.objects[plural].pop(name))

    def _announce(self, plural: str, kind: str, whole: Json) -> None:
        self._version += 1
        whole["metadata"]["resourceVersion"] = str(self._version)
        for watch in self._watches[plural]:
            watch.put_nowait(WatchEvent(kind, msgspec.Raw(msgspec.json.encode(whole))))

    async def list(self, resource: Resource[Any], **_: str) -> Listing[Any]:
        items: Listing[Any] = Listing()
        items.extend(_read(resource, whole) for whole in self.objects[resource.plural].values())
        return items

    async def snapshot(self, resource: Resource[Any], **_: object) -> tuple[Listing[Any], str]:
        return await self.list(resource), str(self._version)

    async def pages(self, resource: Resource[Any], **_: str) -> AsyncIterator[Page[Any]]:
        yield Page(*await self.snapshot(resource))

    async def watch(self, resource: Resource[Any], **_: str) -> AsyncIterator[WatchEvent]:
        events: asyncio.Queue[WatchEvent] = asyncio.Queue()
        self._watches[resource.plural].append(events)
        while True:
            yield await events.get()

    async def read(self, path: str, model: type[Any]) -> Any:
        return msgspec.convert({"major": "1", "minor": "34"}, model)

    async def find(self, resource: Resource[Any], name: str, **_: str) -> Any:
        whole = self.objects[resource.plural].get(name)
        return whole and _read(resource, whole)

    async def create(self, resource: Resource[Any], body: Body, *, dry_run: bool = False) -> Any:
        whole = manifest(resource, body)
        return _read(resource, whole if dry_run else self.put(resource.plural, whole))

    replace = create

    async def patch(self, resource: Resource[Any], name: str, patch: Json, **_: str) -> Any:
        whole = _merged(self.objects[resource.plural][name], msgspec.to_builtins(patch))
        return _read(resource, self.put(resource.plural, whole))

    async def delete(self, resource: Resource[Any], name: str, **_: str) -> None:
        if name in self.objects[resource.plural]:
            self.remove(resource.plural, name)


def _read(resource: Resource[Any], whole: Json) -> Any:
    return msgspec.json.decode(msgspec.json.encode(whole), type=resource.model)


def _merged(old: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    merged = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}
