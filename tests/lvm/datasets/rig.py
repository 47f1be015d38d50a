"""The controller's and the kubelet's part in a copy's life, played against one node's driver."""

from pathlib import Path
from unittest import mock

from dra.claim import Allocation, Claim, Config
from dra.kube.objects import Metadata
from lvm.api import dataset
from lvm.api.logicalvolume import DatasetReference, LogicalVolume, Spec
from lvm.api.names import FILL_ATTRIBUTE
from lvm.csi.service import Service
from lvm.csi.targets import Targets
from lvm.reconciler import Reconciler
from tests.lvm import rig


def reference(generation):
    return DatasetReference("web", "llama", "uid", f"revision{generation}", generation)


def fill_volume(copy, pod):
    return {
        "csi.storage.k8s.io/ephemeral": "true",
        "csi.storage.k8s.io/pod.uid": pod,
        FILL_ATTRIBUTE: copy,
    }


def claim(uid, namespace="web", **parameters):
    allocation = Allocation("data", "node/dataset", dataset.device_name("web", "llama"), "share")
    written = {"apiVersion": "lvm.drayard.io/v1alpha1", "kind": "Volume", **parameters}
    return Claim(uid, namespace, f"claim-{uid}", (allocation,), (Config(False, (), written),))


class Copy:
    """Each call meets a freshly started agent."""

    def __init__(self, node, generation=1, host=None):
        self.node, self.host = node, host
        self.name, self.pod = f"dataset-{generation}", f"filler-{generation}"
        self._spec = {"dataset": reference(generation)}

    async def answer(self, intent, **spec):
        driver = self.node.driver(self.host)
        return await rig.answer(
            driver, intent, 32, name=self.name, content="ext4", spec=self._spec | spec
        )

    def logical_volume(self, intent, **spec):
        asked = Spec("node", self.name, intent, "32Mi", fill_pod=self.pod, **self._spec, **spec)
        return LogicalVolume(Metadata(self.name), asked)

    def kubelet(self, **spec):
        driver = self.node.driver(self.host)
        reconciler = Reconciler(mock.Mock(), "node", driver.config, driver.volumes, driver.ledger)
        reconciler.informer.items[self.name] = self.logical_volume("Keep", **spec)
        targets = Targets(driver.context.host, self.node.folders.state, driver.volumes)
        service = Service(
            "node",
            lambda: self.node.config,
            driver.volumes,
            targets,
            is_fill_pod=reconciler.is_fill_pod,
        )
        return rig.kubelet_of(self.node, service=service)

    async def lend(self, pod=None, **spec) -> Path:
        pod = pod or self.pod
        return await self.kubelet(**spec).publish("csi-1", pod, context=fill_volume(self.name, pod))

    async def write(self, text):
        (await self.lend() / "weights").write_text(text)
        await self.kubelet().unpublish("csi-1", self.pod)

    async def seal(self):
        return (await self.answer("Keep", filled=True))["copyState"]

    async def fill(self, text):
        await self.answer("Create")
        await self.write(text)
        assert await self.seal() == "Sealed"
        return self


async def published(node):
    """The revisions that a freshly started agent offers."""
    driver = node.driver()
    found = await driver.discover(driver.context.host, node.config, [])
    return [device.attributes["revision"] for device in found.devices if device.type == "dataset"]
