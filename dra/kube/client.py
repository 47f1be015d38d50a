"""The API's verbs, with bodies read straight into structs."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import Any, Generic, Literal, NamedTuple, TypeVar, cast
from urllib.parse import quote

import msgspec

from dra.base.errors import Invalid
from dra.base.metrics import API_REQUESTS
from dra.base.tasks import in_turns
from dra.kube import errors
from dra.kube.compaction import Compactor
from dra.kube.connection import Connection
from dra.kube.decoding import Unreadable, decode, decode_object
from dra.kube.objects import PODS, Metadata, Resource, Struct
from dra.kube.throttling import Retries, Throttle

log = logging.getLogger(__name__)
T = TypeVar("T")
Body = msgspec.Struct | Mapping[str, Any]

_TIMEOUT = 30
_REQUESTS_AT_ONCE = 16
_PAGE_BYTES = 1 << 20
"""What a page of a list should come to. One object can be a hundred times as large as another."""
_FIRST_PAGE, _SMALLEST_PAGE, _LARGEST_PAGE = 100, 20, 1000
_EVICTIONS = Resource("policy/v1", "Eviction", "evictions", msgspec.Raw)
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}


class _ListMetadata(Struct, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(Struct, frozen=True):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class Listing(list[T]):
    """The objects that could be read. One that is absent is gone only if it is not `unreadable`."""

    def __init__(self) -> None:
        super().__init__()
        self.unreadable: dict[str, Unreadable] = {}
        """By `metadata.key`."""

    def whole(self) -> list[T]:
        """For a caller that acts on what is absent: all of the objects, or an error."""
        for unreadable in self.unreadable.values():
            raise errors.ApiError(str(unreadable))
        return self


class Page(NamedTuple, Generic[T]):
    items: Listing[T]
    version: str


class WatchEvent(Struct, frozen=True):
    type: str
    object: msgspec.Raw


@asynccontextmanager
async def connect(
    kubeconfig: str | None = None, context: str | None = None
) -> AsyncIterator["Kube"]:
    """Use the given kubeconfig, else KUBECONFIG, ~/.kube/config or the pod's service account."""
    connection = Connection(kubeconfig, context)
    await connection.open()
    try:
        yield Kube(connection)
    finally:
        await connection.close()


class Kube:
    """An empty `namespace` means an object that has none or, in a list, all namespaces."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._decoding = asyncio.Lock()
        self._throttles: dict[str, Throttle] = {}
        self.namespace = connection.namespace
        """That of the kubeconfig's context, or of this pod."""
        self.watch_seconds = 0
        """If set, each watch is renewed this often, and one that hangs fails in twice the time."""
        self.compactor: Compactor | None = None
        """For the informers of a process that follows a whole cluster."""

    def with_own_queue(self) -> "Kube":
        """A client on the same connection, whose requests wait behind none of this one's."""
        return Kube(self._connection)

    async def get(
        self, resource: Resource[T], name: str, *, namespace: str = "", subresource: str = ""
    ) -> T:
        return await self._call("GET", resource, _path(resource, namespace, name, subresource))

    async def find(self, resource: Resource[T], name: str, *, namespace: str = "") -> T | None:
        try:
            return await self.get(resource, name, namespace=namespace)
        except errors.NotFound:
            return None

    async def snapshot(
        self,
        resource: Resource[T],
        *,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        keep: Callable[[T], T] | None = None,
    ) -> tuple[Listing[T], str]:
        """All that match, and the resource version to watch from."""
        items: Listing[T] = Listing()
        version = ""
        pages = self.pages(resource, namespace=namespace, labels=labels, fields=fields, keep=keep)
        async for page in pages:
            items += page.items
            items.unreadable |= page.items.unreadable
            version = page.version
        return items, version

    async def pages(
        self,
        resource: Resource[T],
        *,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        keep: Callable[[T], T] | None = None,
    ) -> AsyncIterator[Page[T]]:
        """A list in parts. `keep` gives what stands for each object, as soon as that is read."""
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": str(_FIRST_PAGE)}
        pages = resource.read_as(_Page)
        while True:
            page = await self._call("GET", pages, _path(resource, namespace), query=query)
            about, written = page.metadata, page.items or []
            items = await self._decoded(written, resource, keep)
            if size := sum(map(len, written)):
                fitting = _PAGE_BYTES * len(written) // size
                query["limit"] = str(min(max(fitting, _SMALLEST_PAGE), _LARGEST_PAGE))
            del page, written  # they hold the whole answer
            yield Page(items, about.resource_version)
            if not about.next_page:
                return
            query["continue"] = about.next_page

    async def _decoded(
        self, written: Sequence[msgspec.Raw], resource: Resource[T], keep: Callable[[T], T] | None
    ) -> Listing[T]:
        """One page at a time, so that many lists at once hold up other tasks no more than one.

        A short list, such as a webhook asks for, waits for none of them.
        """
        items: Listing[T] = Listing()
        async with self._decoding if len(written) >= _SMALLEST_PAGE else nullcontext():
            async for some in in_turns(written):
                for raw in some:
                    item = decode_object(raw, resource)
                    if isinstance(item, Unreadable):
                        items.unreadable[item.metadata.key] = item
                    else:
                        items.append(keep(item) if keep else item)
        return items

    async def list(
        self, resource: Resource[T], *, namespace: str = "", labels: str = "", fields: str = ""
    ) -> Listing[T]:
        items, _ = await self.snapshot(resource, namespace=namespace, labels=labels, fields=fields)
        for unreadable in items.unreadable.values():
            log.warning("%s", unreadable)
        return items

    async def create(
        self, resource: Resource[T], body: Body, *, dry_run: bool = False, strict: bool = False
    ) -> T:
        """With `strict`, a field that the API server does not know is refused, and not dropped."""
        whole = manifest(resource, body)
        query = {"fieldValidation": "Strict"} if strict else None
        path = _path(resource, whole.get("metadata", {}).get("namespace", ""))
        return await self._call("POST", resource, path, query=query, body=whole, dry_run=dry_run)

    async def replace(self, resource: Resource[T], body: Body) -> T:
        whole = manifest(resource, body)
        return await self._call("PUT", resource, _path_of(resource, whole, ""), body=whole)

    async def patch(
        self,
        resource: Resource[T],
        name: str,
        patch: object,
        *,
        namespace: str = "",
        subresource: str = "",
        style: Literal["merge", "json", "strategic"] = "merge",
        dry_run: bool = False,
    ) -> T:
        path = _path(resource, namespace, name, subresource)
        return await self._call("PATCH", resource, path, body=patch, style=style, dry_run=dry_run)

    async def apply(
        self, resource: Resource[T], body: Body, *, manager: str, subresource: str = ""
    ) -> T:
        """Server-side apply: `body` is all that `manager` wants to own in the object."""
        whole = manifest(resource, body)
        path = _path_of(resource, whole, subresource)
        query = {"fieldManager": manager, "force": "true"}
        return await self._call("PATCH", resource, path, query=query, body=whole, style="apply")

    async def delete(
        self,
        resource: Resource[T],
        name: str,
        *,
        namespace: str = "",
        uid: str = "",
        version: str = "",
        dry_run: bool = False,
        grace: int | None = None,
        propagation: Literal["Background", "Foreground"] | None = None,
    ) -> bool:
        """Whether it was there. With `uid` or `version`, an object with another raises Conflict."""
        wanted = {"uid": uid or None, "resourceVersion": version or None}
        options = {
            "preconditions": wanted if uid or version else None,
            "dryRun": ["All"] if dry_run else None,
            "gracePeriodSeconds": grace,
            "propagationPolicy": propagation,
        }
        path = _path(resource, namespace, name)
        try:
            await self._call("DELETE", resource.read_as(msgspec.Raw), path, body=options)
        except errors.NotFound:
            return False
        return True

    async def evict(self, pod: Metadata, *, dry_run: bool = False) -> None:
        """Unavailable means not now, as while a disruption budget forbids it. It asks once."""
        options = {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if dry_run else None}
        about = {"name": pod.name, "namespace": pod.namespace}
        body = manifest(_EVICTIONS, {"metadata": about, "deleteOptions": options})
        path = _path(PODS, pod.namespace, pod.name, "eviction")
        await self._call("POST", _EVICTIONS, path, body=body, dry_run=dry_run, retry=False)

    async def read(self, path: str, model: type[T]) -> T:
        """A path that does not name an object, such as `/version`."""
        return await self._call("GET", Resource(path, "", "", model), path)

    async def log(self, pod: Metadata, query: Mapping[str, str]) -> bytes:
        path = _path(PODS, pod.namespace, pod.name, "log")
        return await self._call("GET", PODS.read_as(bytes), path, query=query)

    async def watch(
        self,
        resource: Resource[T],
        *,
        version: str,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
    ) -> AsyncIterator[WatchEvent]:
        """Changes after `version`, for some minutes. `Informer` is the usual way to use this."""
        seconds = self.watch_seconds or random.randint(300, 600)
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
            "labelSelector": labels,
            "fieldSelector": fields,
        }
        path, retries = _path(resource, namespace), self._retries(resource)
        while True:
            await retries.wait()
            async with self._connection.request(
                "GET", path, query=query, timeout=seconds + min(seconds, _TIMEOUT)
            ) as response:
                API_REQUESTS.labels("WATCH", resource.plural, response.status).inc()
                if not response.ok:
                    if retries.wanted(response):
                        continue
                    raise _error(resource, response.status, await response.read())
                rest = b""
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in filter(None, lines):
                        event = decode(line, WatchEvent)
                        if event.type == "ERROR":
                            error = errors.from_status(bytes(event.object))
                            retries.throttle.hold(error.retry_after)
                            raise error
                        yield event
                return

    def _retries(self, resource: Resource[Any]) -> Retries:
        name = resource.plural or resource.api_version
        return Retries(self._throttles.setdefault(name, Throttle(name)))

    async def _call(
        self,
        method: str,
        resource: Resource[T],
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: object = None,
        style: str = "",
        dry_run: bool = False,
        retry: bool = True,
    ) -> T:
        retries = self._retries(resource)
        while True:
            await retries.wait()
            async with self._slots:
                if retries.throttle.held:  # since this request began to wait for its slot
                    continue
                code = 0
                try:
                    async with self._connection.request(
                        method,
                        path,
                        query={**(query or {}), **({"dryRun": "All"} if dry_run else {})},
                        body=None if body is None else msgspec.json.encode(body),
                        content_type=_PATCH_TYPES.get(style, "application/json"),
                        timeout=_TIMEOUT,
                    ) as response:
                        code, answer = response.status, await response.read()
                finally:
                    API_REQUESTS.labels(method, resource.plural, code).inc()
                if not retry or not retries.wanted(response):
                    break
        if code >= 300:
            raise _error(resource, code, answer)
        if resource.model is bytes:
            return cast(T, answer)
        try:
            return decode(answer, resource.model)
        except msgspec.DecodeError as error:
            raise errors.ApiError(f"cannot read the answer to {path}: {error}", code) from error


def manifest(resource: Resource[Any], body: Body) -> dict[str, Any]:
    """An object as it is sent or printed: plain values, headed by its apiVersion and kind."""
    return {"apiVersion": resource.api_version, "kind": resource.kind, **msgspec.to_builtins(body)}


def _error(resource: Resource[Any], code: int, answer: bytes) -> errors.ApiError:
    asked = f"{resource.api_version} {resource.plural}".strip()
    return errors.from_status(answer, code=code, asked=asked)


def _path_of(resource: Resource[Any], whole: Mapping[str, Any], subresource: str) -> str:
    metadata = whole["metadata"]
    return _path(resource, metadata.get("namespace", ""), metadata["name"], subresource)


def _path(
    resource: Resource[Any], namespace: str, name: str | None = None, subresource: str = ""
) -> str:
    if name in ("", ".", "..") or namespace in (".", ".."):
        raise Invalid(f"{name or namespace!r} is not a name for a {resource.kind} or a namespace")
    root = "/apis" if "/" in resource.api_version else "/api"
    scope = ("namespaces", namespace) if namespace else ()
    parts = (quote(part, safe="") for part in (*scope, resource.plural, name, subresource) if part)
    return "/".join((root, resource.api_version, *parts))
