"""Each change reaches the volumes that it concerns. Retries are off, so only events can do it."""

import asyncio
import copy
import json

import pytest

from agent import config
from dra.base.tasks import Latest
from dra.controller.feature import Context, NoConfig
from dra.controller.workqueue import RateLimiter
from lab.bench._memory_api import MemoryApi
from lab.bench.events import add_volumes, pvc
from lab.snapshots import source
from lvm.api import accounting
from lvm.controller.context import Hints
from lvm.controller.feature import Provisioner
from lvm.controller.steering import LOWER_SECONDS, Steering
from tests.dra.rig import until

PVS, PVCS, VOLUMES = "persistentvolumes", "persistentvolumeclaims", "logicalvolumes"


class Cluster(MemoryApi):
    """It starts with one bound volume, `pvc-old0`, on `node0`."""

    def __init__(self):
        super().__init__()
        add_volumes(self, 1)
        self.messages, self.config = [], Latest({})
        self.now = 0
        self.hints = Hints(steering=Steering(lambda: self.now))

    async def send(self, resource, about, reason, message, warning=True):
        self.messages.append(message)

    async def said(self, text):
        await until(lambda: any(text in message for message in self.messages))

    def intent(self, name):
        return self.objects[VOLUMES].get(name, {}).get("spec", {}).get("intent")

    def release(self, name):
        self.put(PVS, self.objects[PVS][name] | {"status": {"phase": "Released"}})

    def capacities(self):
        return [capacity["capacity"] for capacity in self.objects["csistoragecapacities"].values()]


@pytest.fixture
async def api(mocker):
    mocker.patch.object(RateLimiter, "delay", return_value=3600)
    cluster = Cluster()
    mocker.patch("lvm.controller.feature.Hints", return_value=cluster.hints)
    context = Context(cluster, cluster, "bench", "bench", cluster.config)
    task = asyncio.create_task(Provisioner(context, NoConfig()).reconcile())
    await until(lambda: len(cluster.capacities()) == len(cluster.objects["nodes"]))
    yield cluster
    assert not task.done()
    task.cancel()
    await asyncio.wait([task])


async def test_a_volume_is_kept_until_no_other_pv_names_it(api):
    twin = copy.deepcopy(api.objects[PVS]["pvc-old0"])
    api.put(PVS, twin | {"metadata": {"name": "twin"}})
    api.release("pvc-old0")
    await api.said("since twin names it too")
    assert api.intent("pvc-old0") == "Keep"
    api.remove(PVS, "twin")
    await until(lambda: api.intent("pvc-old0") == "Remove")


async def test_a_released_pv_goes_when_its_node_is_deleted(api):
    api.release("pvc-old0")
    await until(lambda: api.intent("pvc-old0") == "Remove")
    assert api.objects[PVS]
    api.remove("nodes", "node0")
    await until(lambda: not api.objects[PVS] and not api.objects[VOLUMES])
    await until(lambda: len(api.capacities()) == len(api.objects["nodes"]))


async def test_a_volume_that_has_its_pv_does_not_say_btrfs_to_the_first_release(api):
    volume = api.objects[VOLUMES]["pvc-old0"]
    api.put(VOLUMES, volume | {"spec": volume["spec"] | {"content": "btrfs"}})
    await until(lambda: not api.objects[VOLUMES]["pvc-old0"]["spec"].get("content"))
    assert api.intent("pvc-old0") == "Keep"


async def test_a_pvc_is_provisioned_when_its_storage_class_appears(api):
    fast = api.objects["storageclasses"]["fast"]
    api.remove("storageclasses", "fast")
    api.put(PVCS, pvc("early", "node1"))
    await api.said("there is no StorageClass fast")
    api.put("storageclasses", fast)
    await until(lambda: api.intent("pvc-early") == "Create")


async def test_an_expansion_goes_on_when_its_node_has_room(api):
    device = {"request": "r", "driver": "lvm.drayard.io", "pool": "node0/volume-group"}
    status = {"allocation": {"devices": {"results": [device | {"device": "ssd"}]}}}
    api.put("resourceclaims", {"metadata": {"name": "whole"}, "status": status})
    await until(lambda: "0" in api.capacities())
    larger = copy.deepcopy(api.objects[PVCS]["old0"])
    larger["spec"]["resources"]["requests"]["storage"] = "2Gi"
    api.put(PVCS, larger)
    await api.said("1Gi more is needed")
    api.remove("resourceclaims", "whole")
    await until(lambda: api.objects[VOLUMES]["pvc-old0"]["spec"]["size"] == "2Gi")


async def test_no_pv_is_written_for_a_clone_that_a_rolled_back_agent_made_empty(api):
    node = copy.deepcopy(api.objects["nodes"]["node0"])
    annotations = node["metadata"]["annotations"]
    account = json.loads(annotations[accounting.ANNOTATION]) | {"features": ["copies"]}
    account["classes"]["ssd"]["thin"] = True
    annotations[accounting.ANNOTATION] = json.dumps(account)
    api.put("nodes", node)
    clone = pvc("clone", "node0")
    clone["spec"]["dataSource"] = {"kind": "PersistentVolumeClaim", "name": "old0"}
    api.put(PVCS, clone)
    await api.said("waiting for the agent of node node0")

    asked, status = api.objects[VOLUMES]["pvc-clone"], {"phase": "Ready", "size": "1Gi"}
    api.put(VOLUMES, asked | {"status": status})
    await api.said("the plain, empty volume that it made is not used")
    assert (api.intent("pvc-clone"), "pvc-clone" in api.objects[PVS]) == ("Create", False)

    api.put(VOLUMES, asked | {"status": status | {"source": "pvc-old0"}})
    await until(lambda: "pvc-clone" in api.objects[PVS])


async def test_a_restore_gets_nothing_from_a_content_that_is_bound_to_another_snapshot(api):
    status = {"readyToUse": True, "boundVolumeSnapshotContentName": "theirs"}
    about = {"name": "mine", "namespace": api.objects[PVCS]["old0"]["metadata"]["namespace"]}
    spec = {"driver": "topolvm.io", "volumeSnapshotRef": about | {"uid": "an-earlier-one"}}
    status |= {"snapshotHandle": "snap"}
    api.put(
        "volumesnapshotcontents", {"metadata": {"name": "theirs"}, "spec": spec, "status": status}
    )
    api.put("volumesnapshots", {"metadata": about, "status": status})
    restore = pvc("restore", "node0")
    restore["spec"]["dataSource"] = source("mine")
    api.put(PVCS, restore)
    await api.said("which is bound to another snapshot")
    assert not api.intent("pvc-restore")


async def test_a_new_domain_brings_the_pvcs_that_waited_for_it(api):
    domain = "topolvm.cybozu.com"
    api.put("storageclasses", {"metadata": {"name": "legacy"}, "provisioner": domain})
    legacy = pvc("legacy", "node1")
    legacy["spec"]["storageClassName"] = "legacy"
    legacy["metadata"]["annotations"]["volume.kubernetes.io/storage-provisioner"] = domain
    api.put(PVCS, legacy)
    api.put(PVCS, pvc("later", "node1"))
    await until(lambda: api.intent("pvc-later"))
    assert not api.intent("pvc-legacy")
    api.config.set(config.parse({"topolvm-domain": domain}, "test"))
    await until(lambda: api.intent("pvc-legacy") == "Create" and not api.capacities())


async def test_a_capacity_is_lowered_each_time_that_a_pod_is_steered(api):
    for other in ("node1", "node2"):
        # Once a later key is done, no timer is left that would reconcile node0 anyway.
        api.remove("nodes", other)
        await until(lambda: len(api.capacities()) == len(api.objects["nodes"]))
        api.hints.steering.lower("pod", {("node0", "fast"): 1025})
        await until(lambda: "1Ki" in api.capacities(), timeout=20)
        api.now += LOWER_SECONDS
        await until(lambda: "1Ki" not in api.capacities())
        while api.hints.steering.is_resting("pod"):
            api.now += 1
