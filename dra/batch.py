"""The claims that the kubelet asks for in one call. They are one pod's, in that pod's order."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from dra.base.tasks import Locks
from dra.claim import Claim


class Ref(NamedTuple):
    uid: str
    namespace: str
    name: str


Fetch = Callable[[Ref], Awaitable[Claim]]


class Batch:
    """Each claim is prepared by a job of its own, and read once for all of them."""

    def __init__(self, refs: Iterable[Ref]) -> None:
        self._refs = tuple(refs)
        self._locks = Locks()
        self._read: dict[str, Claim] = {}

    async def read(self, ref: Ref, fetch: Fetch) -> Claim:
        async with self._locks(ref.uid):
            if ref.uid not in self._read:
                self._read[ref.uid] = await fetch(ref)
            return self._read[ref.uid]

    async def read_all(self, fetch: Fetch) -> list[Claim]:
        """One that cannot be read is left out. Its own job reports why."""
        unread = (self.read(ref, fetch) for ref in self._refs if ref.uid not in self._read)
        await asyncio.gather(*unread, return_exceptions=True)
        return [self._read[ref.uid] for ref in self._refs if ref.uid in self._read]
