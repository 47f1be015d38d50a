"""Killing the code under test before and after each of its side effects, whichever those are.

    for fuse in every_point():
        doomed = make_driver(host=fuse.host(), kube=fuse.kube(kube))
        await fuse.until_blown(prepare_and_unprepare(doomed))
        await recover(make_driver(host=Host(), kube=kube))
        assert leaks() == [], fuse

A side effect is a `Host.step` or a write to the API server, so a new one is covered unasked.
"""

import asyncio
import copy
import itertools
from contextlib import asynccontextmanager

from dra.host.machine import Host


class Fuse:
    """Blows at one point. From then on no side effect happens, in a `finally` block either."""

    def __init__(self, blows_at):
        self.passed = []
        self._blows_at = blows_at
        self._blown = asyncio.Event()

    def __repr__(self):
        where = f"killed {self.passed[-1]}" if self.blown else "not killed"
        return f"<{where}, after {self.passed[:-1]}>"

    @property
    def blown(self):
        return self._blown.is_set()

    def host(self, host=None):
        host = host or Host()
        step = host.step

        @asynccontextmanager
        async def fused(name):
            async with self._around(name), step(name):
                yield

        host.step = fused
        return host

    def kube(self, kube):
        fused_kube = copy.copy(kube)
        call = kube._call

        async def fused(method, resource, path, **more):
            if method == "GET" or more.get("dry_run"):
                return await call(method, resource, path, **more)
            async with self._around(f"{method} {resource.plural}"):
                return await call(method, resource, path, **more)

        fused_kube._call = fused
        return fused_kube

    async def until_blown(self, work):
        """Run the coroutine to its end, or cancel it when the fuse blows."""
        task = asyncio.ensure_future(work)
        blown = asyncio.ensure_future(self._blown.wait())
        await asyncio.wait([task, blown], return_when=asyncio.FIRST_COMPLETED)
        blown.cancel()
        task.cancel()
        await asyncio.wait([task])
        if not self.blown or not task.cancelled():
            task.result()

    @asynccontextmanager
    async def _around(self, name):
        self._pass(f"before {name}")
        yield
        self._pass(f"after {name}")

    def _pass(self, point):
        if not self.blown:
            self.passed.append(point)
            if len(self.passed) == self._blows_at:
                self._blown.set()
        if self.blown:
            raise asyncio.CancelledError(point)


def every_point():
    """A fuse for each point in turn, and last one that the work outlives."""
    for number in itertools.count(1):
        fuse = Fuse(number)
        yield fuse
        if not fuse.blown:
            assert number > 1, "the work had no side effect, so nothing was tested"
            return
