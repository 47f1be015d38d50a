"""Blocking calls, off the event loop and perhaps inside another namespace."""

import _thread
import asyncio
import contextlib
import ctypes
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")
_Job = Callable[[], None]

_KEPT = 2
_CLONE_FS, _CLONE_NEWNS, _CLONE_NEWIPC, _CLONE_NEWNET = 0x200, 0x20000, 0x8000000, 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


class Pool:
    """It has no limit, so stuck calls starve no others. A few threads stay for the next call."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._idle = 0
        for _ in range(_KEPT):
            weakref.finalize(self, self._jobs.put, None).atexit = False

    def start(self, function: Callable[[], T]) -> asyncio.Future[T]:
        job, outcome = _job(function)
        if self._idle:
            self._idle -= 1
        else:
            _thread.start_new_thread(_serve, (self._jobs,))
        outcome.add_done_callback(self._rest)
        self._jobs.put(job)
        return outcome

    async def call(self, function: Callable[[], T]) -> T:
        return await _to_its_end(self.start(function))

    def _rest(self, outcome: object) -> None:
        if self._idle < _KEPT:
            self._idle += 1
        else:
            self._jobs.put(None)


async def call(function: Callable[[], T], *, netns: Path | None = None) -> T:
    """Run `function` in a thread of its own, which takes the namespace with it when it ends."""

    def work() -> T:
        if netns:
            _join(netns, _CLONE_NEWNET)
        return function()

    job, outcome = _job(work)
    _thread.start_new_thread(job, ())  # Thread.start would block the loop until it runs
    return await _to_its_end(outcome)


def enter_host() -> None:
    """Give this thread, and so its children, the mount and IPC namespaces of PID 1."""
    if Path("/proc/thread-self/ns/mnt").samefile("/proc/1/ns/mnt"):
        return
    _join(Path("/proc/1/ns/ipc"), _CLONE_NEWIPC)  # lvm waits for udev on a semaphore
    _check(_libc.unshare(_CLONE_FS), "unshare")  # or all threads would have one root
    _join(Path("/proc/1/ns/mnt"), _CLONE_NEWNS)


def _job(function: Callable[[], T]) -> tuple[_Job, asyncio.Future[T]]:
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[T] = loop.create_future()

    def job() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            try:
                result = function()
            except BaseException as error:
                loop.call_soon_threadsafe(outcome.set_exception, error)
            else:
                loop.call_soon_threadsafe(outcome.set_result, result)

    return job, outcome


def _serve(jobs: SimpleQueue[_Job | None]) -> None:
    while job := jobs.get():
        job()
        del job  # it may hold the pool's owner


async def _to_its_end(outcome: asyncio.Future[T]) -> T:
    """A thread cannot be stopped, and its change must not land once the caller's locks are free."""
    try:
        return await asyncio.shield(outcome)
    except asyncio.CancelledError:
        with contextlib.suppress(Exception):
            await asyncio.shield(outcome)
        raise


def _join(namespace: Path, kind: int) -> None:
    with namespace.open("rb", buffering=0) as file:
        _check(_libc.setns(file.fileno(), kind), str(namespace))


def _check(failed: int, subject: str) -> None:
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), subject)
