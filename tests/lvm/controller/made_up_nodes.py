"""Nodes that have no kubelet, but a real storage driver over real lvm.

The lab's scheduler and controller treat them as any other. Their drivers run in a thread of the
test, which is many times faster than the VM.
"""

import asyncio
import contextlib
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from dra import slices
from dra.base.tasks import Changes, Latest
from dra.features import Features
from dra.kube.client import connect
from dra.node import OwnNode
from dra.publisher import Publisher
from lab.programs import wait_for
from lvm.api import accounting
from tests.lvm import rig, thin


@contextlib.contextmanager
def in_background(work):
    started = Future()

    async def main():
        started.set_result(asyncio.current_task())
        with contextlib.suppress(asyncio.CancelledError):
            await work

    with ThreadPoolExecutor() as threads:
        outcome = threads.submit(asyncio.run, main())
        task = started.result()
        try:
            yield
        finally:
            if not outcome.done():
                task.get_loop().call_soon_threadsafe(task.cancel)
            outcome.result()


async def _agent(node, host):
    async with connect() as kube, asyncio.TaskGroup() as tasks:
        own, offered, pools = OwnNode(kube, node.name), Latest(), Latest()
        driver = node.driver(host, kube, cordons=own.cordons)
        node.reconfigure = partial(
            asyncio.get_running_loop().call_soon_threadsafe, driver.config.set
        )
        features = Latest(Features((1, 34)))
        publisher = Publisher(kube, driver=driver.name, pools=pools, features=features, node=own)
        for job in (
            driver.run(),
            own.run(),
            own.annotate("test", driver.inventory),
            own.report_cordoned(driver.name, offered),
            publisher.run(),
        ):
            tasks.create_task(job)
        async for _ in Changes(driver.inventory, own.cordons):
            offered.set((await own.cordons.get()).mark(driver.name, await driver.inventory.get()))
            pools.set(tuple(slices.node_pools(node.name, offered.value.devices)))


class Site(contextlib.ExitStack):
    """Some such nodes, with a device class, a StorageClass and pods that are theirs alone."""

    def __init__(self, ns, domain="topolvm.io"):
        super().__init__()
        self.ns, self.kube, self.name, self.domain = ns, ns.kube, ns.name, domain
        self.nodes = []

    def add_node(self, role, gibibytes):
        return self._start(self._with_disks(role, gibibytes), role)

    def add_thin_node(self, role, *other_classes):
        """The site's class is a thin pool. The group `fast` is there for the others."""
        node = self._with_disks(role, 1)
        thin.add_pool(node, *other_classes, name=self.name)
        return self._start(node, role)

    def _with_disks(self, role, gibibytes):
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="lvm-"))
        node = rig.Node(Path(folder), f"{self.name}-{role}")
        self.callback(node.disks.close)
        node.disks.group("fast", gibibytes * 1024)
        node.config = rig.config(rig.SSD | {"name": self.name}, **{"topolvm-domain": self.domain})
        return node

    def _start(self, node, role):
        labels = {"site": self.name, "role": role, f"topology.{self.domain}/node": node.name}
        self.kube.apply(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": node.name, "labels": labels},
                "spec": {"taints": [{"key": "made-up", "effect": "NoSchedule"}]},
            }
        )
        self.callback(self._remove, node)
        room = {"pods": "20", "cpu": "1", "memory": "1Gi"}
        status = {"status": {"capacity": room, "allocatable": room}}
        self.kube.patch("node", node.name, status, subresource="status")
        node.live_host = node.host()
        self.enter_context(in_background(_agent(node, node.live_host)))
        wait_for("the node's account", lambda: self.annotations(node).get(accounting.ANNOTATION))
        self.nodes.append(node)
        return node

    def annotations(self, node):
        return self.kube.get("node", node.name)["metadata"].get("annotations", {})

    def _remove(self, node):
        self.kube.delete("node", node.name)
        for published in self.kube.slices(node=node.name):
            self.kube.delete("resourceslice", published["metadata"]["name"])

    def storage_class(self, **keys):
        parameters = {f"{self.domain}/device-class": self.name}
        self.ns.apply(
            {
                "apiVersion": "storage.k8s.io/v1",
                "kind": "StorageClass",
                "metadata": {"name": self.name},
                "provisioner": self.domain,
                "parameters": parameters,
                "volumeBindingMode": "WaitForFirstConsumer",
                "allowVolumeExpansion": True,
                **keys,
            }
        )

    def pvc(self, name, size, annotations=None, **spec):
        spec = {
            "storageClassName": self.name,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": size}},
            **spec,
        }
        kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
        metadata = {"name": name, "annotations": annotations or {}}
        return self.ns.apply(kind | {"metadata": metadata, "spec": spec})[0]

    def scratch(self, name, size):
        ours = f'device.attributes["lvm.drayard.io"].class == "{self.name}"'
        request = {
            "deviceClassName": "lvm.drayard.io",
            "selectors": [{"cel": {"expression": ours}}],
            "capacity": {"requests": {"size": size}},
        }
        self.ns.claim(name, [{"name": "disk", "exactly": request}])

    def pod(self, name, *pvcs, prefers=None, **spec):
        if prefers:
            role = {"matchExpressions": [{"key": "role", "operator": "In", "values": [prefers]}]}
            wish = [{"weight": 100, "preference": role}]
            spec["affinity"] = {
                "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wish}
            }
        volumes = [{"name": pvc, "persistentVolumeClaim": {"claimName": pvc}} for pvc in pvcs]
        return self.ns.pod(
            name,
            nodeSelector={"site": self.name} | spec.pop("nodeSelector", {}),
            tolerations=[{"operator": "Exists"}],
            volumes=volumes + spec.pop("volumes", []),
            **spec,
        )

    def placed(self, pod):
        return wait_for(
            f"{pod} to be placed", lambda: self.ns.get("pod", pod)["spec"].get("nodeName")
        )

    def bound(self, pvc):
        """Its PV's name."""
        wait_for(f"{pvc} to bind", lambda: self.ns.get("pvc", pvc)["status"]["phase"] == "Bound")
        return self.ns.get("pvc", pvc)["spec"]["volumeName"]

    def published(self):
        """The capacities that the scheduler is shown, in the order of the nodes."""
        found = {
            capacity["nodeTopology"]["matchLabels"]["topology.topolvm.io/node"]: capacity[
                "capacity"
            ]
            for capacity in self.kube.list("csistoragecapacities")
            if capacity["storageClassName"] == self.name
        }
        return [found.get(node.name) for node in self.nodes]
