"""The order of the controller's writes as a held model falls asleep, on an API server in memory."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from dra.kube.services import MANAGED_BY, SERVICE_NAME
from drayard.addons.idle import commands
from drayard.addons.idle.cache import WorkloadCache
from drayard.addons.idle.clock import Clock
from drayard.addons.idle.config import IdleConfig
from drayard.addons.idle.hold import diverter, probe
from drayard.addons.idle.hold.holds import Holds
from drayard.addons.idle.hold.slices import PROXY, SELECTS
from drayard.addons.idle.hold.withdrawal import HEADLESS
from drayard.addons.idle.waker import Waker
from drayard.addons.idle.workloads import ASLEEP, Model
from lab import hold
from lab.bench._memory_api import MemoryApi

DIVERTING = "llama.ipv4.hold.drayard.io"


async def until(check):
    async with asyncio.timeout(30):
        while not check():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


class Cluster(MemoryApi):
    """Has a proxy, and the model `llama` with one ready pod and no preStop hook."""

    def __init__(self):
        super().__init__()
        self.led_nowhere = False
        service, deployment = hold.model("llama")
        service["spec"] |= {"clusterIP": "198.51.100.9", "ipFamilies": ["IPv4"]}
        deployment["spec"]["replicas"] = 1
        deployment["status"] = {"replicas": 1, "readyReplicas": 1}
        for plural, whole in (("services", service), ("deployments", deployment)):
            whole["metadata"]["namespace"] = "default"
            self.put(plural, whole)
        self.put("clusterroles", {"metadata": {"name": PROXY}})
        for name in ("llama", PROXY):
            self.publish(name)

    def publish(self, name, *, ready=True, address="a"):
        labels = {SERVICE_NAME: name, MANAGED_BY: "endpointslice-controller.k8s.io"}
        pod = {"addresses": [address], "conditions": {"ready": ready}, "targetRef": {"kind": "Pod"}}
        metadata = {"name": name, "namespace": "default", "labels": labels}
        self.put(
            "endpointslices", {"metadata": metadata, "addressType": "IPv4", "endpoints": [pod]}
        )

    def give_notice(self):
        now = datetime.now(UTC).isoformat()
        record = {"version": 1, "replicas": 1, "gpus": 0, "since": now, "idleSince": now}
        self.llama["metadata"]["annotations"][ASLEEP] = json.dumps(record)
        self.put("deployments", self.llama)

    def call_off(self):
        del self.llama["metadata"]["annotations"][ASLEEP]
        self.put("deployments", self.llama)

    def _announce(self, plural, kind, whole):
        """No write may leave kube-proxy with neither the pod nor a proxy that is still there."""
        found = self.objects["endpointslices"]
        if "llama" in found and self.is_withdrawn and not found.get(DIVERTING, {}).get("endpoints"):
            self.led_nowhere = True
        super()._announce(plural, kind, whole)

    @property
    def llama(self):
        return self.objects["deployments"]["llama"]

    @property
    def is_diverted(self):
        return DIVERTING in self.objects["endpointslices"]

    @property
    def is_withdrawn(self):
        return HEADLESS in self.objects["endpointslices"]["llama"]["metadata"]["labels"]


@pytest.fixture
def api():
    return Cluster()


@pytest.fixture
def controller(api, mocker):
    mocker.patch.object(probe, "answers_for", return_value=True)
    mocker.patch.object(diverter, "OVERLAP_SECONDS", 0)

    @contextlib.asynccontextmanager
    async def running():
        places = {"namespace": "default", "config_namespace": "default"}
        cache = WorkloadCache(
            SimpleNamespace(kube=api, events=mocker.AsyncMock(), **places), switch=True
        )
        holds = Holds(cache, None)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(cache.run())]
            await cache.settings.get()
            tasks.append(group.create_task(holds.run()))
            yield SimpleNamespace(cache=cache, holds=holds)
            for task in tasks:
                task.cancel()

    return running


async def withdraw(api):
    api.give_notice()
    await until(lambda: api.is_withdrawn)


async def test_pods_leave_after_the_proxy_comes_and_are_back_before_it_goes(api, controller):
    async with controller():
        await withdraw(api)
        api.call_off()
        await until(lambda: not api.is_diverted)
    assert not api.led_nowhere
    assert SELECTS not in api.objects["endpointslices"]["llama"]["metadata"]["annotations"]


async def test_pods_that_wait_for_kube_proxy_themselves_are_left_in(api, controller):
    api.llama["spec"]["template"]["spec"]["containers"][0]["lifecycle"] = {"preStop": {}}
    async with controller() as it:
        api.give_notice()
        await until(lambda: it.holds.diverted_for(*it.cache.workloads.values()))
    assert not api.is_withdrawn


async def test_a_sidecars_hook_does_not_keep_the_server_in(api, controller):
    sidecar = {"name": "sidecar", "lifecycle": {"preStop": {}}}
    api.llama["spec"]["template"]["spec"]["containers"].append(sidecar)
    async with controller():
        await withdraw(api)
    assert api.is_withdrawn


async def test_pods_are_put_back_when_no_proxy_is_left(api, controller):
    async with controller():
        await withdraw(api)
        api.publish(PROXY, ready=False)
        await until(lambda: not api.is_withdrawn)
    assert not api.led_nowhere


async def test_pods_are_back_while_a_deleted_slice_waits_for_its_proxy(api, controller):
    async with controller():
        await withdraw(api)
        probe.answers_for.side_effect = lambda *_: not api.is_withdrawn
        api.remove("endpointslices", DIVERTING)
        await until(lambda: api.is_diverted)
        assert not api.is_withdrawn or api.objects["endpointslices"][DIVERTING].get("endpoints")
        await until(lambda: api.is_withdrawn)


async def test_the_proxy_stays_until_the_status_of_a_woken_workload_is_current(api, controller):
    async with controller() as it:
        await withdraw(api)
        api.llama["metadata"]["generation"] = 2
        api.call_off()
        await until(lambda: not any(found.record for found in it.cache.workloads.values()))
        asked = probe.answers_for.call_count
        api.publish(PROXY, address="b")
        await until(lambda: probe.answers_for.call_count > asked or not api.is_diverted)
        assert api.is_diverted
        api.llama["status"]["observedGeneration"] = 2
        api.put("deployments", api.llama)
        await until(lambda: not api.is_diverted)


async def test_a_new_controller_puts_back_the_pods_of_a_workload_that_opted_out(api, controller):
    async with controller():
        await withdraw(api)
    api.llama["metadata"]["annotations"].clear()
    api.remove("endpointslices", DIVERTING)
    async with controller():
        await until(lambda: not api.is_withdrawn)


async def test_withdrawn_pods_are_replaced_once_the_right_to_put_them_back_is_gone(api, controller):
    async with controller():
        await withdraw(api)
    api.remove("clusterroles", PROXY)
    async with controller() as it:
        waker = asyncio.create_task(Waker(it.cache, it.holds, IdleConfig(), None).run())
        await until(lambda: api.llama["spec"]["replicas"] == 0)
        waker.cancel()


async def test_waking_all_needs_no_controller_to_put_pods_back(api, controller):
    async with controller():
        await withdraw(api)
    await commands.keep_awake(api, "")
    assert not api.is_withdrawn
    assert ASLEEP not in api.llama["metadata"]["annotations"]


async def test_waking_all_restarts_the_period_of_a_model_that_is_nearly_due(api, controller):
    async with controller() as it:
        it.cache.clocks[Model("default", "llama")] = Clock(started=0)
        await commands.keep_awake(api, "")
        await until(lambda: not it.cache.clocks)
    assert not api.is_diverted
