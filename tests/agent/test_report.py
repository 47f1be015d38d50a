"""The report on a real Node, with troubles and refusals that the test makes up."""

import asyncio

import pytest

from agent import report
from dra.base.tasks import Changes, Latest
from dra.kube.client import connect
from dra.node import OwnNode
from tests.drayard.scheduling import objects

pytestmark = pytest.mark.cluster


async def test_the_node_says_what_lasts_and_forgets_what_is_mended(ns, monkeypatch):
    monkeypatch.setattr(report, "_LOOK_SECONDS", 0.1)
    ns.apply(objects.node(ns.name))
    troubles, refusal = ["gpu.drayard.io: not registered"], Latest("")

    async def until(not_ready, config_refused):
        changes = Changes(node)
        while True:
            await anext(changes)
            said = node.current and report.read(node.current.metadata)
            if said and (said.not_ready, said.config_refused) == (not_ready, config_refused):
                return said

    async with connect() as kube, asyncio.timeout(120), asyncio.TaskGroup() as group:
        node = OwnNode(kube, ns.name)
        jobs = node.run(), report.keep_current(kube, node, lambda: troubles, refusal)
        tasks = [group.create_task(job) for job in jobs]
        assert (await until(tuple(troubles), "")).since
        troubles.clear()
        refusal.set("nics: unknown key")
        await until((), "nics: unknown key")
        refusal.set("")
        assert not (await until((), "")).since
        for task in tasks:
            task.cancel()
