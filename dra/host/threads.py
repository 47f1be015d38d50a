"""Blocking calls, off the event loop and perhaps inside a pod's network namespace."""

import _thread
import asyncio
import contextlib
import ctypes
import os
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


async def call(function: Callable[[], T], *, netns: Path | None = None) -> T:
    """Run `function` in a thread of its own, which takes the namespace with it when it ends.

    No pool is shared, so one driver's stuck calls cannot starve another's. A thread cannot be
    stopped, so a cancelled caller waits for it: its change must not land after the caller's
    locks are released.
    """
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            if netns:
                _enter(netns)
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    waiter = asyncio.wrap_future(outcome)
    _thread.start_new_thread(work, ())  # Thread.start would block the loop until it runs
    try:
        return await asyncio.shield(waiter)
    except asyncio.CancelledError:
        with contextlib.suppress(Exception):
            await asyncio.shield(waiter)
        raise


def _enter(netns: Path) -> None:
    with netns.open("rb") as file:
        if _libc.setns(file.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(netns))
