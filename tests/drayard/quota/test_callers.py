"""The webhook's route, with the chart's configuration as the leader rewrites it."""

import asyncio
import itertools

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from drayard.quota import callers, controller, scope
from drayard.quota.informers import Pricing
from lab.bench._memory_api import MemoryApi
from tests.deploy.rendering import rendered
from tests.dra.rig import until


class Cluster:
    def __init__(self):
        self.informer = scope.informer(MemoryApi())
        self.charts = rendered()["ValidatingWebhookConfiguration", scope.CONFIGURATION]
        self.versions = itertools.count(1)

    def renew(self, path):
        patch = scope.patch(msgspec.convert(self.charts, scope.Configuration), ["web"], path)
        metadata = {"name": scope.CONFIGURATION, "resourceVersion": str(next(self.versions))}
        written = msgspec.convert(patch | {"metadata": metadata}, scope.Configuration)
        assert scope.patch(written, ["web"], path) is None
        self.informer.note(written)
        return path


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
async def status_of(cluster):
    async def admit(request):
        return web.Response()

    application = web.Application()
    handler = callers.Callers(cluster.informer).only_the_api_server(admit)
    application.add_routes([web.post(scope.ROUTE, handler)])
    async with TestClient(TestServer(application)) as client:

        async def post(path):
            async with client.post(path) as response:
                return response.status

        yield post


async def test_only_the_path_in_the_configuration_is_served(cluster, status_of, mocker):
    mocker.patch.object(callers, "_PATIENCE_SECONDS", 0.01)
    assert await status_of(scope.new_path()) == 403
    path = cluster.renew(scope.new_path())
    assert await status_of(path) == 200
    for other in (scope.new_path(), path[:-1], "/validate/quota/ü"):
        assert await status_of(other) == 403
    assert await status_of("/validate/quota") == 404


@pytest.mark.parametrize(("grace", "status"), [(30, 200), (0, 403)])
async def test_a_replaced_path_lasts_only_for_a_while(cluster, status_of, mocker, grace, status):
    mocker.patch.multiple(callers, _PATIENCE_SECONDS=0.01, _GRACE_SECONDS=grace)
    old, new = cluster.renew(scope.new_path()), cluster.renew(scope.new_path())
    assert (await status_of(old), await status_of(new)) == (status, 200)


async def test_a_call_waits_for_a_replica_that_has_not_heard_of_its_path(cluster, status_of):
    path = scope.new_path()
    call = asyncio.create_task(status_of(path))
    while not cluster.informer.listeners and not call.done():  # noqa: ASYNC110
        await asyncio.sleep(0)
    cluster.renew(path)
    assert await call == 200


async def test_the_leader_keeps_renewing_the_path(cluster, mocker):
    mocker.patch.object(controller, "_PATH_SECONDS", 0.05)
    api, paths = MemoryApi(), set()
    api.put(scope.CONFIGURATIONS.plural, cluster.charts)
    api.put("devicequotas", {"metadata": {"name": "team", "namespace": "web"}, "spec": {}})

    def has_had_three():
        stored = api.objects[scope.CONFIGURATIONS.plural][scope.CONFIGURATION]
        paths.add(scope.path_in(msgspec.convert(stored, scope.Configuration)))
        return len(paths - {""}) >= 3

    leader = asyncio.create_task(controller.Controller(api, Pricing(api)).run())
    await until(has_had_three)
    leader.cancel()
    await asyncio.wait([leader])
