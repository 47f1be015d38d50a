"""The kit on the lab's API server, on a node that has no kubelet: the test makes its calls."""

import asyncio
import contextlib
import inspect
import uuid

from dra import features
from dra.base import rpc
from dra.base.tasks import Latest
from dra.device import Inventory
from dra.driver import Context, Folders
from dra.host.machine import Host
from dra.kube import resources as api
from dra.kube.events import Events
from dra.kubelet import plugin_pb2, registration_pb2
from dra.kubelet.device_plugins import Advertised
from dra.node import OwnNode
from dra.plugin import Plugin
from tests.dra.toy import ToyDriver


async def until(condition, timeout=120):
    """The first true value of a function, which may be asynchronous."""
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.05)


class Rig:
    def __init__(self, kube, *, node, namespace, folder):
        self.kube = kube
        self.node = node
        self.namespace = namespace
        self.folders = Folders(folder / "kubelet", folder / "state", folder / "cdi")
        self.socket = self.folders.kubelet / "plugins_registry" / f"{ToyDriver.name}-drayard.sock"
        self.socket.parent.mkdir(parents=True)
        self.advertised = Latest(Advertised())

    def new_driver(self, *devices, host=None, node=None, found=None, **more):
        events = Events(self.kube, component="test")
        lent = (host or Host(), self.folders, self.kube, events, node, Latest(found))
        driver = ToyDriver(Context(self.node, *lent, **more))
        driver.ledger.load()
        driver.inventory.set(Inventory(devices))
        return driver

    @contextlib.asynccontextmanager
    async def running(self, *devices, registered=True, found=None):
        found = found or await features.probe(self.kube, driver=ToyDriver.name, node=self.node)
        node = OwnNode(self.kube, self.node)
        driver = self.new_driver(*devices, node=node.latest, found=found, cordons=node.cordons)
        plugin = Plugin(driver, node=node, advertised=self.advertised)
        tasks = [asyncio.create_task(node.run()), asyncio.create_task(plugin.run())]
        try:
            await until(self.socket.exists)
            if registered:
                await self.register()
            yield plugin
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def register(self):
        service = registration_pb2.DESCRIPTOR.services_by_name["Registration"]
        status = registration_pb2.RegistrationStatus(plugin_registered=True)
        await rpc.call(self.socket, service.methods[1], status, timeout=60)

    async def prepare(self, *claims):
        return await self._call("NodePrepareResources", claims)

    async def unprepare(self, *claims):
        return await self._call("NodeUnprepareResources", claims)

    async def slices(self):
        return await self.kube.list(api.SLICES, fields=f"spec.nodeName={self.node}")

    async def published(self):
        return sorted(
            device.name
            for resource_slice in await self.slices()
            for device in resource_slice.spec.devices
        )

    async def claim(self, *results, parameters=None, name=None):
        """A claim that is allocated and reserved. A result is a device's name, or its fields."""
        name = name or f"claim-{uuid.uuid4().hex[:8]}"
        spec = {"devices": {"requests": [{"name": "toy", "exactly": {"deviceClassName": "toy"}}]}}
        metadata = {"name": name, "namespace": self.namespace}
        await self.kube.create(api.CLAIMS, {"metadata": metadata, "spec": spec})
        return await self.allocate(name, *results, parameters=parameters)

    async def allocate(self, name, *results, parameters=None):
        common = {"request": "toy", "driver": ToyDriver.name, "pool": f"{self.node}/toy"}
        opaque = {"driver": ToyDriver.name, "parameters": parameters}
        devices = {
            "results": [
                common | ({"device": result} if isinstance(result, str) else result)
                for result in results
            ],
            "config": [{"source": "FromClaim", "opaque": opaque}] if parameters else [],
        }
        # No pod, so that the cluster's own controller does not take the reservation back.
        holder = {"apiGroup": "drayard.example", "resource": "tests", "name": "t", "uid": "1"}
        return await self._set_status(name, {"devices": devices}, [holder])

    async def deallocate(self, claim):
        await self._set_status(claim.name, None, None)

    def leftovers(self):
        folders = (self.folders.state, self.folders.cdi)
        return sorted(
            path.name for folder in folders for path in folder.rglob("*") if path.is_file()
        )

    async def _set_status(self, name, allocation, holders):
        patch = {"status": {"allocation": allocation, "reservedFor": holders}}
        claim = await self.kube.patch(
            api.CLAIMS, name, patch, namespace=self.namespace, subresource="status"
        )
        return claim.metadata

    async def _call(self, name, claims):
        method = plugin_pb2.DESCRIPTOR.services_by_name["DRAPlugin"].methods_by_name[name]
        refs = [plugin_pb2.Claim(uid=c.uid, namespace=c.namespace, name=c.name) for c in claims]
        answer = await rpc.call(self.socket, method, plugin_pb2.Claims(claims=refs), timeout=120)
        return [answer.claims[claim.uid] for claim in claims]
