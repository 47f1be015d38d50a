"""What a newer version wrote is kept as it is, and never taken for TopoLVM's."""

from unittest import mock

import msgspec
import pytest

from dra.base.errors import Problem
from lvm.api.logicalvolume import LogicalVolume
from lvm.csi.service import Service
from lvm.csi.targets import Targets
from lvm.reconciler import Reconciler
from tests.lvm.rig import answer, claim, is_zero, kubelet_of, make_persistent, prepare, unprepare
from tests.lvm.test_persistent import pv

pytestmark = pytest.mark.root

KNOWN = {"format": "1", "kind": "lasting", "owner": "", "content": "ext4", "birth": "b"}


@pytest.mark.parametrize(
    "values",
    [
        KNOWN | {"format": "2"},
        KNOWN | {"kind": "mirror"},
        KNOWN | {"content": "zfs"},
        KNOWN | {"finished": "partly"},
        {"volume": "of-tomorrow"},
    ],
    ids=["format", "kind", "content", "stage", "other-keys"],
)
async def test_a_volume_whose_tags_cannot_be_read_is_not_used_or_changed(node, values):
    tags = {f"drayard.io/{key}={value}" for key, value in values.items()}
    device = node.disks.create("fast", "pvc-a", 32, *(f"--addtag={tag}" for tag in tags))

    for intent in ("Create", "Keep", "Remove"):
        status = await answer(node.driver(), intent, 64, content="ext4", pv=pv("pvc-a"))
        assert "is left alone" in status["message"], intent
    for block in (False, True):
        with pytest.raises(Problem, match="is left alone"):
            await kubelet_of(node).publish("pvc-a", "pod", block=block)

    assert node.disks.tags("fast/pvc-a") == tags
    assert is_zero(device)


async def test_a_volume_with_one_more_tag_is_mounted_but_not_grown_or_removed(node):
    await make_persistent(node.driver(), "pvc-a", 32)
    await prepare(node.driver(), claim("a", 32))
    node.disks.lvm("lvchange", "--addtag=drayard.io/pinned=yes", "fast/pvc-a", "fast/scratch-a-0")

    assert (await kubelet_of(node).publish("pvc-a", "pod") / "lost+found").is_dir()
    await kubelet_of(node).unpublish("pvc-a", "pod")
    for intent in ("Keep", "Remove"):
        status = await answer(node.driver(), intent, 64, content="ext4")
        assert "drayard.io/pinned=yes" in status["message"]
    await unprepare(node.driver(), "a")  # or its pod could never end

    assert node.disks.names() == ["pvc-a", "scratch-a-0"]


async def test_another_programs_tag_changes_nothing(node):
    await make_persistent(node.driver(), "pvc-a", 32)
    node.disks.lvm("lvchange", "--addtag=backup=nightly", "fast/pvc-a")
    assert (await answer(node.driver(), "Remove", 32))["phase"] == "Removed"


@pytest.mark.parametrize(
    ("spec", "status"), [({"replicas": 2}, {}), ({}, {"phase": "Frozen"})], ids=str
)
async def test_a_newer_logical_volume_is_not_acted_on_answered_or_published(node, spec, status):
    driver = node.driver()
    volume = await make_persistent(driver, "pvc-a", 32)
    spec = {"nodeName": "node", "volumeID": "pvc-a", "intent": "Remove", "size": "32Mi"} | spec
    whole = {"metadata": {"name": "pvc-a", "resourceVersion": "1"}, "spec": spec, "status": status}
    newer = msgspec.convert(whole, LogicalVolume)
    kube = mock.AsyncMock(compactor=None)
    reconciler = Reconciler(kube, "node", lambda: node.config, driver.volumes, driver.ledger)
    reconciler.informer.note(newer)
    reconciler.informer.synced = True
    targets = Targets(node.host(), node.folders.state, driver.volumes)
    service = Service(
        "node",
        lambda: node.config,
        driver.volumes,
        targets,
        why_left_alone=reconciler.why_left_alone,
    )

    await reconciler.reconcile(newer)
    with pytest.raises(Problem, match="LogicalVolume pvc-a is left alone"):
        await kubelet_of(node, service=service).publish(volume.name, "pod")
    await kubelet_of(node, service=service).unpublish(volume.name, "pod")

    assert kube.mock_calls == []
    assert node.disks.names() == ["pvc-a"]
