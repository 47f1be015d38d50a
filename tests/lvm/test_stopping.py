"""Wipes that nobody wants any more, and an agent that is told to stop."""

import asyncio
import contextlib
from unittest import mock

import pytest
from msgspec.structs import replace

from dra.base import rpc
from dra.base.jobs import Interrupted
from dra.base.tasks import Latest
from dra.kube.informer import Informer
from dra.kube.objects import Metadata
from dra.kubelet.device_plugins import Advertised
from dra.lifecycle import Lifecycle
from lvm.api.logicalvolume import LogicalVolume, Spec
from lvm.csi import csi_pb2 as pb
from lvm.reconciler import Reconciler
from tests.dra.rig import until
from tests.lvm.rig import Kubelet, answer, claim, inline, prepare

pytestmark = pytest.mark.root


def stalling(host, stalled):
    """Steps of that name wait in their slots, as on a slow disk, until `host.go` is set."""
    step, host.go, host.waiting = host.step, asyncio.Event(), 0

    @contextlib.asynccontextmanager
    async def slow(name):
        host.waiting += name == stalled
        async with step(name):
            if name == stalled:
                await host.go.wait()
            yield

    host.step = slow
    return host


@contextlib.asynccontextmanager
async def running(work):
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


@pytest.fixture
def quiet_api(monkeypatch):
    """Every watch is in step with an API server on which nothing happens."""

    async def run(informer):
        informer.synced = True
        informer.fire()
        await asyncio.Future()

    monkeypatch.setattr(Informer, "run", run)


async def test_behind_32_wipes_claims_come_and_go_and_a_released_claims_wipe_stops(node):
    host = stalling(node.host(), "wipe")
    driver = node.driver(host)
    await prepare(driver, claim("old", 32))
    claims = {f"w{number}": claim(f"w{number}", 8, volumeMode="Block") for number in range(32)}
    wiped = list(claims)
    claims["new"] = claim("new", 32)
    lifecycle = Lifecycle(driver, Latest(Advertised()))
    lifecycle._fetch = mock.AsyncMock(side_effect=lambda ref, deadline: claims[ref.uid])
    wipes = {uid: asyncio.create_task(lifecycle.prepare(uid, "web", uid)) for uid in wiped}
    await until(lambda: host.waiting == 32)

    await lifecycle.unprepare("old", "web", "old")
    await lifecycle.prepare("new", "web", "new")
    for uid in (wiped[0], wiped[-1]):  # one that has a slot, and one that waits for it
        await lifecycle.unprepare(uid, "web", uid)
        with pytest.raises(Interrupted):
            await wipes.pop(uid)

    assert node.disks.names() == sorted(f"scratch-{uid}-0" for uid in (*wipes, "new"))
    host.go.set()
    await asyncio.gather(*wipes.values())
    assert await node.audit() == []


def asking(intent, size, version):
    metadata = Metadata("pvc-a", uid="1", generation=version, resource_version=str(version))
    return LogicalVolume(metadata, Spec("node", "pvc-a", intent, f"{size}Mi", content="block"))


def reconciler_of(node, driver):
    async def patch(resource, name, body, **_):
        asked = reconciler.informer.items[name]
        version = str(int(asked.metadata.resource_version) + 1)
        metadata = replace(asked.metadata, resource_version=version)
        return LogicalVolume(metadata, asked.spec, body["status"])

    kube = mock.Mock(patch=patch, find=mock.AsyncMock(return_value=None), compactor=None)
    reconciler = Reconciler(kube, "node", lambda: node.config, driver.volumes, driver.ledger)
    return reconciler


@pytest.mark.parametrize("intent", ["Create", "Keep"], ids=["new", "growing"])
async def test_a_deleted_volume_is_removed_without_being_wiped_to_its_end(node, quiet_api, intent):
    if intent == "Keep":
        await answer(node.driver(), "Create", 8)
    host = stalling(node.host(), "wipe")
    reconciler = reconciler_of(node, node.driver(host))
    reconciler.informer.note(asking(intent, 16, version=1))
    async with running(reconciler.run()):
        await until(lambda: host.waiting)

        reconciler.informer.note(asking("Remove", 16, version=2))

        await until(lambda: reconciler.informer.items["pvc-a"].phase == "Removed")
    assert node.disks.names() == []


async def test_a_stopping_agent_leaves_a_pvcs_wipe_to_the_next(node, quiet_api):
    host = stalling(node.host(), "wipe")
    reconciler = reconciler_of(node, node.driver(host))
    reconciler.informer.note(asking("Create", 8, version=1))
    async with running(reconciler.run()):
        await until(lambda: host.waiting)
        await reconciler.drain(3600)

    assert reconciler.informer.items["pvc-a"].phase == "Pending"
    assert (await answer(node.driver(), "Create", 8))["phase"] == "Ready"


async def test_a_stopping_agent_answers_the_csi_call_that_it_has_begun(node, quiet_api):
    host = stalling(node.host(), "mkfs")
    driver = node.driver(host)
    registry = node.folders.kubelet / "plugins_registry"

    async def call(method, request):
        found = pb.DESCRIPTOR.services_by_name["Node"].methods_by_name[method]
        return await rpc.call(socket, found, request, timeout=120)

    async with running(driver.run()):
        (socket,) = await until(lambda: list(registry.iterdir()))
        kubelet = Kubelet(node, driver, None, call)
        publish = asyncio.create_task(kubelet.publish("csi-1", "pod", context=inline("pod")))
        await until(lambda: host.waiting)
        asyncio.get_running_loop().call_soon(host.go.set)
        await driver.drain(3600)

    assert (await publish / "lost+found").is_dir()
