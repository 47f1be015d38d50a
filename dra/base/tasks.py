"""What long-running tasks share: wake-ups, the latest value, locks by key, and restarts."""

import asyncio
import contextlib
import logging
import random
import time
import weakref
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Hashable,
    Iterable,
    Mapping,
    Sequence,
)
from signal import SIGINT, SIGTERM
from typing import Generic, NoReturn, Self, TypeVar

from dra.base import logs

log = logging.getLogger(__name__)
T = TypeVar("T")
Job = Callable[[], Awaitable[object]]


class Signal:
    """Tells any number of tasks that something changed. They listen with `Changes`."""

    def __init__(self) -> None:
        self.listeners: weakref.WeakSet[asyncio.Event] = weakref.WeakSet()

    def fire(self) -> None:
        for listener in self.listeners:
            listener.set()


class Changes:
    """A loop that runs at once, then after any of `signals` fires or `every` seconds pass.

    Signals that fire while the body runs cause exactly one more turn.
    """

    def __init__(self, *signals: Signal, every: float | None = None) -> None:
        self._every = every
        self._due = asyncio.Event()
        self._due.set()
        for signal in signals:
            signal.listeners.add(self._due)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> None:
        await self.within(self._every)

    async def within(self, seconds: float | None) -> bool:
        """Wait for the next turn, and say whether a signal caused it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._due.wait()
        fired = self._due.is_set()
        self._due.clear()
        return fired


class Latest(Signal, Generic[T]):
    """A value that may not be known yet, and that fires when it changes."""

    def __init__(self, value: T | None = None) -> None:
        super().__init__()
        self._value = value

    @property
    def known(self) -> bool:
        return self._value is not None

    @property
    def value(self) -> T:
        if self._value is None:
            raise LookupError("the value is not known yet; await get()")
        return self._value

    def set(self, value: T) -> None:
        if value != self._value:
            self._value = value
            self.fire()

    async def get(self) -> T:
        changes = Changes(self)
        while self._value is None:
            await anext(changes)
        return self._value


class Locks:
    """One lock for each key, kept only while somebody holds it or waits for it."""

    def __init__(self) -> None:
        self._locks: weakref.WeakValueDictionary[Hashable, asyncio.Lock]
        self._locks = weakref.WeakValueDictionary()

    def __call__(self, key: Hashable) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())


class Backoff:
    """Pauses that double up to a limit, with jitter so that a fleet does not retry in step."""

    def __init__(self, *, first: float = 0.1, limit: float = 10.0) -> None:
        self._first = self._next = first
        self._limit = limit

    def reset(self) -> None:
        self._next = self._first

    async def pause(self) -> None:
        delay, self._next = self._next, min(self._next * 2, self._limit)
        await asyncio.sleep(delay * random.uniform(0.5, 1))


def stop_signal() -> asyncio.Event:
    """From now on, SIGTERM and SIGINT set this event in place of ending the process."""
    stop = asyncio.Event()
    for number in (SIGTERM, SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def in_turns(items: Sequence[T], size: int = 50) -> AsyncIterator[Sequence[T]]:
    """A few at a time. Other tasks run between one part and the next, and not after the last."""
    for start in range(0, len(items), size):
        if start:
            await asyncio.sleep(0)
        yield items[start : start + size]


async def side_by_side(changes: Iterable[Awaitable[T]]) -> list[T]:
    """None is cut short if another fails, so that the undoing finds things at rest."""
    results = []
    for outcome in await asyncio.gather(*changes, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results


async def supervise(name: str, job: Job) -> NoReturn:
    """Run `job` for ever: when it fails or returns, say so and start it again."""
    backoff = Backoff()
    while True:
        started = time.monotonic()
        try:
            await job()
            log.warning("%s ended; starting it again", name)
        except Exception as error:
            logs.failure(log, f"{name} failed and will start again", error)
        if time.monotonic() - started > 30:
            backoff.reset()
        await backoff.pause()


async def keep_running(jobs: Mapping[str, Job]) -> None:
    """Supervise each job under its name."""
    async with asyncio.TaskGroup() as group:
        for name, job in jobs.items():
            group.create_task(supervise(name, job), name=name)
