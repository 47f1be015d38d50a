"""The driver on real links, namespaces and plugins, with the test as its kubelet and runtime."""

import asyncio
import contextlib
import json
from unittest.mock import AsyncMock

from cni.api.network import NETWORKS
from cni.config import Config
from cni.driver import NetworkDriver
from dra.base.errors import Problem
from dra.base.schema import convert
from dra.base.tasks import Latest
from dra.driver import Context, Folders, Site
from dra.host.machine import Host
from dra.kube.errors import NotServed
from dra.kube.objects import Metadata, Node
from dra.ledger import Record
from dra.nri.sandbox import Sandbox
from lab.programs import run
from lab.tools import CNI_PLUGINS
from tests.cni.scripted import Scripted
from tests.dra.rig import until

PATIENCE = 120


def links(sandbox=None):
    where = ("-n", sandbox.id) if sandbox else ()
    return {link["ifname"]: link for link in json.loads(run("ip", "-j", *where, "address"))}


def _silent_cluster():
    """It has no objects, and keeps none. What needs the API server is tested on the real one."""

    async def snapshot(resource, **_):
        if resource is NETWORKS:
            raise NotServed("the cluster does not serve networks", 404)
        await asyncio.Event().wait()

    kube = AsyncMock(compactor=None)
    kube.find.return_value = None
    kube.list.return_value = []
    kube.snapshot.side_effect = snapshot
    return kube


class Rig:
    def __init__(self, folder, plugins=("macvlan", "host-device", "static", "host-local")):
        self.folders = Folders(folder / "kubelet", folder / "state", folder / "cdi")
        self.plugins = Scripted(folder / "bin")
        for name in plugins:
            (self.plugins.folder / name).symlink_to(CNI_PLUGINS / name)
        self._leases = folder / "leases"
        self.sandboxes = []
        self.config = {
            "nics": [{"match": {"name": "nic?"}, "bandwidth": "1G"}],
            "cni": {"bin-dirs": [str(self.plugins.folder)]},
        }
        self.driver = None
        self.kube = _silent_cluster()
        self.node = Node(Metadata("node"))

    def add_nic(self, name):
        run("ip", "link", "add", name, "up", "type", "veth", "peer", f"far-{name}")
        run("ip", "link", "set", f"far-{name}", "up")

    def remove_nic(self, name):
        run("ip", "link", "delete", name)

    def host_local(self):
        return {"type": "host-local", "subnet": "10.9.0.0/24", "dataDir": str(self._leases)}

    def leases(self):
        return [path.name for path in self._leases.glob("*/10.*")]

    def parsed(self):
        return convert(self.config, Config, source="config")

    @contextlib.asynccontextmanager
    async def running(self, fuse=None):
        host, name, node = Host(), self.node.metadata.name, Latest(self.node)
        context = Context(name, host, self.folders, self.kube, AsyncMock(), node, Latest())
        self.driver = driver = NetworkDriver(context, self.parsed())
        driver.nri.run = asyncio.Event().wait
        driver.nri.trouble.set("")
        driver.ledger.load()
        task = asyncio.create_task(driver.run())
        try:
            await driver.inventory.get()
            if fuse:
                fuse.host(host)
            driver.nri_hooks.synchronized(self.sandboxes)
            yield driver
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def prepare(self, claim):
        ledger = self.driver.ledger
        async with ledger.lock(claim.uid):
            earlier = ledger.records.get(claim.uid)
            record = Record(claim, self.driver.plan(claim, earlier and earlier.state))
            await ledger.put(record)
            return await self.driver.prepare(record)

    async def unprepare(self, claim):
        driver = self.driver
        async with driver.ledger.lock(claim.uid):
            await driver.cdi.remove(claim.uid)
            await driver.unprepare(claim.uid, driver.ledger.records.get(claim.uid))
            await driver.ledger.drop(claim.uid)

    def new_sandbox(self, pod, attempt=0):
        name = f"{pod}-{attempt}"
        run("ip", "netns", "add", name)
        self.sandboxes.append(Sandbox(name, "web", pod, pod, f"/run/netns/{name}"))
        return self.sandboxes[-1]

    def destroy(self, sandbox):
        self.sandboxes.remove(sandbox)
        run("ip", "netns", "delete", sandbox.id)

    async def start(self, claim):
        await self.prepare(claim)
        sandbox = self.new_sandbox(claim.pods[0].name)
        await self.run(sandbox)
        return sandbox

    async def run(self, sandbox):
        """As the runtime does. Only the container may be refused, never the sandbox."""
        try:
            await self.driver.nri_hooks.started(sandbox, PATIENCE)
        except Problem as problem:
            raise AssertionError(f"the sandbox was refused: {problem}") from problem
        await self.driver.nri_hooks.creating(sandbox, [], PATIENCE)

    async def stop(self, sandbox):
        await self.driver.nri_hooks.stopped(sandbox, PATIENCE)

    def ready(self):
        """The condition that a claim's status was last given."""
        devices = self.kube.apply.call_args.args[1]["status"]["devices"]
        return devices[0].conditions[0]

    def is_open(self, claim):
        return self.driver.cdi.path(claim.uid).exists()

    async def until_open(self, claim):
        await until(lambda: self.is_open(claim))

    async def audit(self):
        held = list(self.driver.ledger.records.values())
        site = Site(self.node.metadata.name, Host(), self.folders, self.kube)
        return await NetworkDriver.audit(site, self.parsed(), held)

    def files(self):
        folders = (self.folders.state, self.folders.cdi)
        return [path for folder in folders for path in folder.rglob("*") if path.is_file()]
