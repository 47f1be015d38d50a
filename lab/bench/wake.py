"""From a request to the workload's new size in a watch: held by the proxy, and queued elsewhere.

A queued request counts from Prometheus's first sample of it. The yardstick is the same write made
directly, which is the least that any waker could take.
"""

import asyncio
import random
import statistics
import time
from collections.abc import Callable, Collection
from datetime import UTC, datetime

from dra.base.tasks import Changes
from dra.kube.client import Kube as Client
from dra.kube.client import connect
from dra.kube.informer import Informer
from dra.kube.objects import PODS, Struct
from dra.kube.objects import Object as ApiObject
from drayard.addons.idle import workloads
from drayard.addons.idle.settings import CONFIG_MAP_NAMES
from drayard.addons.idle.workloads import KINDS, MODEL_ID, Record
from lab import hold, inference, kubeproxy, locks
from lab.agents import NAMESPACE
from lab.bench._figures import limit, spread
from lab.config import Overlay
from lab.images import BUSYBOX
from lab.kube import Kube, Object
from lab.namespace import Namespace
from lab.programs import wait_for

SLEEPERS = (1, 200)
TRIALS = 30
SETTINGS = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": CONFIG_MAP_NAMES[0]},
    "data": {"__defaults__": "enableScaleToZero: true"},
}


def deployment(name: str) -> Object:
    """Paused, so that it has a size and never a pod."""
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": "server", "image": BUSYBOX}]},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "annotations": {MODEL_ID: name}},
        "spec": {"paused": True, "selector": {"matchLabels": {"app": name}}, "template": template},
    }


class _Container(Struct, frozen=True):
    ready: bool


class _Status(Struct, frozen=True):
    container_statuses: tuple[_Container, ...] = ()


class Pod(ApiObject, frozen=True):
    status: _Status = _Status()

    @property
    def is_ready(self) -> bool:
        return any(container.ready for container in self.status.container_statuses)


class Bench:
    def __init__(self, client: Client, ns: Namespace, prometheus: inference.Prometheus) -> None:
        self._client = client
        self._ns = ns
        self._prometheus = prometheus
        self.informer = Informer(client, KINDS["Deployment"], namespace=ns.name)
        self.pods = Informer(client, PODS.read_as(Pod), namespace=ns.name)

    async def scale(self, name: str, replicas: int) -> float:
        """The seconds until the watch shows it."""
        now = datetime.now(UTC)
        record = None if replicas else Record(1, 1, 0, now, now)
        await self._shows(name, 1 - replicas)
        started = time.time()
        workload = self.informer.items[f"{self._ns.name}/{name}"]
        await workloads.scale(self._client, workload, replicas, record)
        return await self._shows(name, replicas) - started

    async def wake(self, name: str) -> float:
        queue = f'{inference.QUEUE}{{target_model_name="{name}"}}'
        await asyncio.sleep(random.random())  # so that scrapes and polls do not fall in step
        asked = time.time()
        self._prometheus.traffic.queues[name] = 1
        woken = await self._shows(name, 1)
        self._prometheus.traffic.queues[name] = 0
        [series] = self._prometheus.query(f"{queue}[1m]")
        # A sample bears the time at which its scrape began, which may be just before `asked`.
        sampled = min(at for at, size in series["values"] if size == "1" and at > asked - 0.25)
        await asyncio.to_thread(self._prometheus.wait_for, f"{queue} == 0")
        return woken - float(sampled)

    async def ask(self, name: str) -> tuple[float, float]:
        """The seconds from a request to the new size, and from a ready pod to the first byte."""
        client = hold.Client(self._ns, name)
        await self._pods_show(lambda pods: not pods)
        await asyncio.to_thread(wait_for, "the proxy", lambda: client.get("/healthz") == 200)
        await asyncio.sleep(1 + random.random())  # so that the last pod's end disturbs nothing
        asked = time.time()
        answer, woken, ready = await asyncio.gather(
            asyncio.to_thread(client.ask),
            self._shows(name, 1),
            self._pods_show(lambda pods: any(pod.is_ready for pod in pods)),
        )
        assert answer.is_whole
        return woken - asked, answer.first_byte_at - ready

    async def _pods_show(self, condition: Callable[[Collection[Pod]], bool]) -> float:
        async with asyncio.timeout(120):
            async for _ in Changes(self.pods):
                if condition(self.pods.items.values()):
                    break
        return time.time()

    async def _shows(self, name: str, replicas: int) -> float:
        """When the watch showed this size. It returns once nobody else is about to write."""
        seen = 0.0
        async with asyncio.timeout(120):
            async for _ in Changes(self.informer):
                watched = self.informer.items.get(f"{self._ns.name}/{name}")
                if watched and watched.spec.replicas == replicas:
                    seen = seen or time.time()
                    if watched.status.observed_generation == watched.metadata.generation:
                        break
        return seen


async def measure_held(bench: Bench, ns: Namespace) -> None:
    service, held = hold.model("held")
    await asyncio.to_thread(ns.apply, service, held, deployment("yardstick"), node="node1")
    wakes, first_bytes, writes = [], [], []
    for _ in range(TRIALS):
        await bench.scale("yardstick", 0)
        writes.append(await bench.scale("yardstick", 1))
        await bench.scale("held", 0)
        wake, first_byte = await bench.ask("held")
        wakes.append(wake)
        first_bytes.append(first_byte)
    await asyncio.to_thread(ns.empty)
    more = statistics.median(wakes) - statistics.median(writes)
    limit(
        "held, from the request to the scale-up, ms over the direct write", more * 1000, target=50
    )
    print(f"  {spread(wakes)} against {spread(writes)}")
    median = statistics.median(first_bytes)
    limit("held, from a ready pod to the first byte, in ms", median * 1000, target=100)
    print(f"  {spread(first_bytes)}", flush=True)


async def measure(ns: Namespace, prometheus: inference.Prometheus) -> None:
    async with connect() as client, asyncio.TaskGroup() as tasks:
        bench = Bench(client, ns, prometheus)
        watches = [tasks.create_task(informer.run()) for informer in (bench.informer, bench.pods)]
        await measure_held(bench, ns)
        names: list[str] = []
        for count in SLEEPERS:
            added = [f"model-{number:03}" for number in range(len(names), count)]
            await asyncio.to_thread(ns.apply, *map(deployment, added))
            for name in added:
                await bench.scale(name, 0)
            names += added
            wakes, writes = [], []
            for _ in range(TRIALS):
                name = random.choice(names)
                wakes.append(await bench.wake(name))
                await bench.scale(name, 0)
                writes.append(await bench.scale(name, 1))
                await bench.scale(name, 0)
            ratio = statistics.median(wakes) / statistics.median(writes)
            limit(f"{count} asleep, the slowest wake in seconds", max(wakes), target=2)
            print(f"  {spread(wakes)}: {ratio:.0f} times the direct write, {spread(writes)}")
        for watch in watches:
            watch.cancel()


def main() -> None:
    kube = Kube()
    with (
        locks.held(exclusive=["idle"]),
        kubeproxy.running(kube),
        inference.prometheus(inference.HOST) as prometheus,
        Overlay() as config,
        Namespace.temporary(kube, "bench-wake") as ns,
    ):
        kube.apply(SETTINGS, namespace=NAMESPACE)
        try:
            config.controller({"idle": {"prometheus": {"url": prometheus.url}}})
            prometheus.wait_for("up == 1")
            asyncio.run(measure(ns, prometheus))
        finally:
            kube.delete("configmap", CONFIG_MAP_NAMES[0], NAMESPACE)


if __name__ == "__main__":
    main()
