"""Who gets a node's bytes, and what one pod's refusal does to the capacity that all pods see."""

import asyncio

import pytest
from msgspec import convert, to_builtins
from msgspec.structs import replace

from dra.base import quantity
from dra.base.errors import Invalid, Problem
from dra.kube.objects import Metadata, Object, WatchedNode
from lvm.api import accounting
from lvm.api.names import Domain
from lvm.api.objects import PersistentVolumeClaim, StorageClass
from lvm.controller import capacities, node_fit, node_reconciler, placement, provisioning
from lvm.controller.accounting import Accounting
from lvm.controller.context import Hints, StorageContext
from lvm.controller.informers import Informers
from lvm.controller.requests import Pod, VolumeRequest
from lvm.controller.waiting import ANY_NODE, UnscheduledPods, WaitingPvcs

GIB = 1 << 30
OURS = {"volume.kubernetes.io/storage-provisioner": "topolvm.io"}
CHOSEN = OURS | {"volume.kubernetes.io/selected-node": "small"}


def node(name, gibibytes, version=1, **spec):
    classes = {"ssd": accounting.ClassAccount(gibibytes * GIB, step=4 << 20, default=True)}
    annotations = {accounting.ANNOTATION: accounting.encode(accounting.Account(version, classes))}
    return convert(
        {
            "metadata": {"name": name, "annotations": annotations, "resourceVersion": "1"},
            "spec": spec,
        },
        WatchedNode,
    )


@pytest.fixture
def scene(mocker):
    """One pod with these PVCs, for which the scheduler has chosen the node `small`."""
    mocker.patch.object(placement, "choose_again")

    def make(nodes, *resources, with_pod=True):
        informers, counted = Informers(mocker.Mock(compactor=None)), Accounting()
        informers.pvs.synced = True
        informers.nodes.add_handler(counted.node_changed)
        informers.volumes.add_handler(counted.volume_changed)
        for known in nodes:
            informers.nodes.note(known)
        informers.csi_drivers.note(Object(Metadata("topolvm.io", resource_version="1")))
        fast = Metadata("fast", resource_version="1")
        informers.storage_classes.note(
            StorageClass(fast, "topolvm.io", volume_binding_mode="WaitForFirstConsumer")
        )
        for name, asked in zip("abc", resources, strict=False):
            metadata = {"namespace": "ns", "name": name, "uid": name, "annotations": CHOSEN}
            written = {"storageClassName": "fast", "resources": asked}
            whole = {"metadata": metadata | {"resourceVersion": "1"}, "spec": written}
            informers.pvcs.note(convert(whole, PersistentVolumeClaim))
        volumes = [
            {"persistentVolumeClaim": {"claimName": key[3:]}} for key in informers.pvcs.items
        ]
        pod = convert({"metadata": {"namespace": "ns"}, "spec": {"volumes": volumes}}, Pod)
        kube = mocker.AsyncMock(**{"list.return_value": [pod] if with_pod else []})
        waiting, pods = WaitingPvcs(lambda node: None), UnscheduledPods(kube)
        events = mocker.AsyncMock()
        return StorageContext(kube, events, Domain(), informers, counted, waiting, pods, Hints())

    return make


def published(context):
    return [
        quantity.parse(capacity.capacity)
        for name in context.informers.nodes.items
        for capacity in capacities.wanted(context, name, "ns")
    ]


def request(size):
    return {"requests": {"storage": size}}


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([], [1000 * GIB]),
        ([node("same", 1000)], [1000 * GIB] * 2),
        ([node("cordoned", 2000, unschedulable=True)], [1000 * GIB, 2000 * GIB]),
        ([node("large", 2000), node("same", 1000)], [600 * GIB - 1, 2000 * GIB, 600 * GIB - 1]),
    ],
)
async def test_capacity_is_lowered_only_to_the_largest_pvc_and_only_if_a_node_has_room(
    scene, others, expected
):
    context = scene([node("small", 1000), *others], *map(request, ("600Gi", "600Gi", "1Gi")))
    for pvc in context.informers.pvcs.items.values():
        with pytest.raises(Problem, match="no room"):
            await provisioning.create_volume(context, pvc, since=0)
    assert published(context) == expected


async def test_a_pvc_that_can_never_be_made_holds_no_room_for_the_rest_of_its_pod(scene):
    odd = request("33Mi") | {"limits": {"storage": "33Mi"}}
    context = scene([node("small", 1000)], odd, request("900Gi"))
    with pytest.raises(Invalid, match="raise the PVC's limit"):
        await provisioning.create_volume(context, context.informers.pvcs.items["ns/a"], since=0)
    assert context.hints.promised.current() == {}


async def test_a_node_with_a_newer_account_gets_no_volume_and_the_event_says_why(scene):
    context = scene([node("small", 1000, version=2)], request("1Gi"))
    with pytest.raises(Problem, match="upgrade the controller"):
        await provisioning.create_volume(context, context.informers.pvcs.items["ns/a"], since=0)
    assert published(context) == []


def edit(informer, key, **metadata):
    old = informer.items[key]
    informer.note(replace(old, metadata=replace(old.metadata, resource_version="2", **metadata)))


def record_creations(context):
    """Each write takes a few turns of the loop, in which other workers run."""
    created = []

    async def create(resource, volume):
        for _ in range(10):
            await asyncio.sleep(0)
        created.append(volume.spec.claim.name)
        return replace(volume, metadata=replace(volume.metadata, resource_version="1"))

    context.kube.create = create
    return created


async def test_the_oldest_pvc_gets_the_bytes_and_one_that_does_not_fit_holds_up_no_other(scene):
    sizes = map(request, ("600Gi", "600Gi", "1Gi"))
    context = scene([node("small", 1000)], *sizes, with_pod=False)
    created = record_creations(context)
    for name, day in (("a", 2), ("b", 1), ("c", 3)):
        edit(context.informers.pvcs, f"ns/{name}", creation_timestamp=f"2026-01-0{day}T00:00:00Z")
        await provisioning.provision(context, context.informers.pvcs.items[f"ns/{name}"])
    assert (await node_reconciler.reconcile(context, "small")).retry
    assert created == ["b", "c"]


async def test_a_pvc_that_binds_at_once_cannot_take_bytes_that_another_worker_is_taking(scene):
    context = scene([node("small", 1000)], request("600Gi"), request("600Gi"), with_pod=False)
    created, informers = record_creations(context), context.informers
    informers.storage_classes.note(
        StorageClass(Metadata("fast", resource_version="2"), "topolvm.io")
    )
    edit(informers.pvcs, "ns/b", annotations=OURS)
    for pvc in informers.pvcs.items.values():
        await provisioning.provision(context, pvc)
    results = await asyncio.gather(
        *(node_reconciler.reconcile(context, key) for key in ("small", ANY_NODE))
    )
    assert (created, [result.retry for result in results]) == (["a"], [False, True])


async def test_a_pvc_that_binds_at_once_passes_over_a_node_that_is_not_ready(scene):
    dead = to_builtins(node("dead", 2000))
    dead["status"] = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    context = scene([node("small", 1000), convert(dead, WatchedNode)])
    storage_class = context.informers.storage_classes.items["fast"]
    assert node_fit.roomiest(context, VolumeRequest("", GIB), storage_class) == "small"
