"""A node's storage driver in the test's own process, over `loops`."""

import json
from pathlib import Path

from dra import schema
from dra.claim import Allocation, Claim, Config
from dra.driver import Context, Folders
from dra.features import Features
from dra.ledger import Record
from dra.tasks import Latest
from lvm import offer
from lvm.config import StorageConfig
from lvm.driver import StorageDriver
from tests.lvm.loops import MIB, Disks, LoopHost

SSD = {"name": "ssd", "volume-group": "fast", "default": True, "spare-gb": 0}
MARKER = b"the last tenant's secret " * 4096


def config(*classes, **keys):
    return schema.convert({"device-classes": classes, **keys}, StorageConfig, source="config")


def claim(uid, size, device="ssd", **parameters):
    allocation = Allocation("disk", "node/volume-group", device, "share", {"size": size * MIB})
    written = {"apiVersion": "lvm.drayard.io/v1alpha1", "kind": "Volume", **parameters}
    return Claim(uid, "web", f"claim-{uid}", (allocation,), (Config(False, (), written),))


def litter(device):
    """Fill a device with what an earlier tenant would not want seen."""
    with Path(device).open("r+b") as file:
        size = file.seek(0, 2)
        file.seek(0)
        file.write((MARKER * (size // len(MARKER) + 1))[:size])


def is_zero(device, start=0):
    return not Path(device).read_bytes()[start:].strip(b"\0")


class Node:
    def __init__(self, folder, name="node"):
        self.name = name
        self.disks = Disks(folder / "lvm")
        self.folders = Folders(folder / "kubelet", folder / "state", folder / "cdi")
        self.config = config(SSD)
        for part in ("pods", "plugins_registry"):
            (self.folders.kubelet / part).mkdir(parents=True)

    def host(self):
        return LoopHost(self.disks)

    def driver(self, host=None, kube=None):
        """As a freshly started agent has it."""
        host = host or self.host()
        context = Context(self.name, host, self.folders, kube, None, Latest(), Latest(Features()))
        driver = StorageDriver(context, self.config)
        driver.ledger.load()
        return driver

    async def audit(self):
        held = list(self.driver().ledger.records.values())
        return await StorageDriver.audit(self.host(), self.config, self.folders, held)

    def edits(self, uid):
        (spec,) = self.folders.cdi.glob(f"*_{uid}.json")
        return json.loads(spec.read_text())["devices"][0]["containerEdits"]

    def folder(self, uid):
        """What the claim's containers get."""
        return Path(self.edits(uid)["mounts"][0]["hostPath"])

    def device(self, uid):
        return Path(self.edits(uid)["deviceNodes"][0]["hostPath"])


async def prepare(driver, claim):
    """The kit's order of steps, without the API server."""
    report = await driver.volumes.survey.current()
    driver.inventory.set(offer.inventory(driver.config.value, report, {}))
    earlier = driver.ledger.records.get(claim.uid)
    record = Record(claim, driver.plan(claim, earlier and earlier.state))
    await driver.ledger.put(record)
    return await driver.prepare(record)


async def unprepare(driver, uid):
    await driver.cdi.remove(uid)
    await driver.unprepare(uid, driver.ledger.records.get(uid))
    await driver.ledger.drop(uid)
