"""A node's storage driver in the test's own process, over `loops`."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from dra.base import schema
from dra.base.tasks import Latest
from dra.claim import Allocation, Claim, Config
from dra.driver import Context, Folders, Site
from dra.features import Features
from dra.kube.objects import Metadata
from dra.ledger import Record
from lvm import offer
from lvm.api.logicalvolume import LogicalVolume, Spec, Status
from lvm.api.tags import VolumeTags
from lvm.backend.volumes import CreateRequest
from lvm.config import StorageConfig
from lvm.csi import csi_pb2 as pb
from lvm.csi.service import Service
from lvm.csi.targets import Targets
from lvm.driver import StorageDriver
from lvm.reconciler import Reconciler
from tests.lvm.loops import MIB, Disks, LoopHost

SSD = {"name": "ssd", "volume-group": "fast", "default": True, "spare-gb": 0}
MARKER = b"the last tenant's secret " * 4096


def config(*classes, **keys):
    return schema.convert({"device-classes": list(classes), **keys}, StorageConfig, source="config")


def claim(uid, size, device="ssd", io=None, **parameters):
    consumed = {"size": size * MIB, **(io or {})}
    allocation = Allocation("disk", "node/volume-group", device, "share", consumed)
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
        self.events = mock.AsyncMock()
        for part in ("pods", "plugins_registry"):
            (self.folders.kubelet / part).mkdir(parents=True)

    def host(self):
        return LoopHost(self.disks)

    def driver(self, host=None, kube=None, **more):
        """As a freshly started agent has it."""
        host = host or self.host()
        context = Context(
            self.name, host, self.folders, kube, self.events, Latest(), Latest(Features()), **more
        )
        driver = StorageDriver(context, self.config)
        driver.ledger.load()
        return driver

    async def audit(self, asked=("pvc-a",)):
        """`asked` are the volumes that have a LogicalVolume."""
        known = [
            LogicalVolume(Metadata(name), Spec(self.name, name, "Keep", "0")) for name in asked
        ]
        kube = mock.Mock(list=mock.AsyncMock(return_value=known))
        site = Site(self.name, self.host(), self.folders, kube)
        held = list(self.driver().ledger.records.values())
        return await StorageDriver.audit(site, self.config, held)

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
    report = await driver.volumes.report_cache.current()
    driver.inventory.set(offer.inventory(driver.volumes.config(), report, {}))
    earlier = driver.ledger.records.get(claim.uid)
    record = Record(claim, driver.plan(claim, earlier and earlier.state))
    await driver.ledger.put(record)
    return await driver.prepare(record)


async def unprepare(driver, uid):
    await driver.cdi.remove(uid)
    await driver.unprepare(uid, driver.ledger.records.get(uid))
    await driver.ledger.drop(uid)


async def make_persistent(driver, name, size, content="ext4", encryption=""):
    own_tags = VolumeTags("lasting", "web/data", content, encryption=encryption)
    create_request = CreateRequest(name, own_tags, "", size * MIB)
    return (await driver.volumes.ensure(create_request))[0]


def csi_service(driver):
    context = driver.context
    targets = Targets(context.host, context.folders.state, driver.volumes)
    return Service(context.node_name, lambda: driver.config.value, driver.volumes, targets)


def inline(pod, size="0.01"):
    return {
        "csi.storage.k8s.io/ephemeral": "true",
        "csi.storage.k8s.io/pod.uid": pod,
        "topolvm.io/size": size,
    }


@dataclass
class Kubelet:
    """Makes the kubelet's calls. `call` takes an RPC's name and its request."""

    node: Node
    driver: StorageDriver
    service: Service
    call: Callable

    def target(self, pod):
        folder = self.node.folders.kubelet / "pods" / pod
        folder.mkdir(exist_ok=True)
        return str(folder / "mount")

    async def publish(
        self,
        name,
        pod,
        *,
        block=False,
        fs_type="",
        flags=(),
        readonly=False,
        mode=7,
        context=None,
        secrets=None,
    ):
        kind = {"block": {}} if block else {"mount": {"fs_type": fs_type, "mount_flags": flags}}
        request = pb.NodePublishVolumeRequest(
            volume_id=name,
            target_path=self.target(pod),
            volume_capability={"access_mode": {"mode": mode}, **kind},
            readonly=readonly,
            volume_context=context,
            secrets=secrets,
        )
        await self.call("NodePublishVolume", request)
        return Path(request.target_path)

    async def unpublish(self, name, pod):
        request = pb.NodeUnpublishVolumeRequest(volume_id=name, target_path=self.target(pod))
        await self.call("NodeUnpublishVolume", request)

    async def stats(self, name, pod):
        request = pb.NodeGetVolumeStatsRequest(volume_id=name, volume_path=self.target(pod))
        return await self.call("NodeGetVolumeStats", request)

    async def expand(self, name, pod, size):
        request = pb.NodeExpandVolumeRequest(
            volume_id=name,
            volume_path=self.target(pod),
            capacity_range={"required_bytes": size * MIB},
        )
        return await self.call("NodeExpandVolume", request)


async def answer(
    driver, intent, size, *, name="pvc-a", content="block", pv=None, spec=None, **status
):
    """The status with which the agent answers one LogicalVolume. The API server is left out."""
    spec = Spec("node", name, intent, f"{size}Mi", content=content, **(spec or {}))
    asked = LogicalVolume(
        Metadata(name=name, generation=1, resource_version="1"), spec, Status(**status)
    )
    kube = mock.Mock(patch=mock.AsyncMock(return_value=asked), find=mock.AsyncMock(return_value=pv))
    await Reconciler(
        kube, "node", lambda: driver.config.value, driver.volumes, driver.ledger
    ).reconcile(asked)
    return kube.patch.call_args.args[2]["status"]


def kubelet_of(node, host=None, service=None):
    driver = node.driver(host)
    service = service or csi_service(driver)

    async def call(method, request):
        name = re.sub(r"(?<=.)(?=[A-Z])", "_", method).lower()
        return await getattr(service, name).__wrapped__(service, request)

    return Kubelet(node, driver, service, call)


def note_in_checkpoint(node, uid, *, prepared):
    """The kubelet notes a claim before it asks for it, and its devices once they are prepared."""
    devices = [{"PoolName": "node/volume-group", "DeviceName": "ssd"}] if prepared else None
    entry = {"ClaimUID": uid, "ClaimName": f"claim-{uid}", "Namespace": "web"}
    entry["DriverState"] = {StorageDriver.name: {"Devices": devices}}
    state = {"Data": json.dumps({"ClaimInfoStateList": [entry]})}
    (node.folders.kubelet / "dra_manager_state").write_text(json.dumps(state))


def made_by_release(node, name, size, kind, owner, content):
    """A volume with the tags of the first release. Gives its device."""
    values = {"format": 1, "kind": kind, "owner": owner, "content": content, "birth": "b1"}
    tags = (f"--addtag=drayard.io/{key}={value}" for key, value in values.items())
    return node.disks.create("fast", name, size, *tags)
