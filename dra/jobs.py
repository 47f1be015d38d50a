"""Work on a claim, which goes on when the caller that asked for it stops waiting."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from dra.tasks import Locks

T = TypeVar("T")


class Jobs:
    """Jobs with one key run in the order in which they were asked for."""

    def __init__(self) -> None:
        self._turns = Locks()
        self._last: dict[str, tuple[str, asyncio.Task[Any]]] = {}
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, key: str, kind: str, work: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        """Queue `work`, or join the key's last job if that is of the same kind and not done.

        Nobody may be waiting when it fails, so `work` logs its own failure.
        """
        last_kind, task = self._last.get(key, ("", None))
        if task is None or task.done() or last_kind != kind:
            task = asyncio.create_task(self._in_turn(key, work), name=f"{kind} {key}")
            task.add_done_callback(lambda done: self._finish(key, done))
            self._last[key] = (kind, task)
            self._running.add(task)
        return asyncio.shield(task)

    async def drain(self, timeout: float) -> None:
        """Wait for the jobs that have been asked for so far."""
        if self._running:
            await asyncio.wait(set(self._running), timeout=timeout)

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _in_turn(self, key: str, work: Callable[[], Awaitable[T]]) -> T:
        async with self._turns(key):
            return await work()

    def _finish(self, key: str, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if key in self._last and self._last[key][1] is task:
            del self._last[key]
