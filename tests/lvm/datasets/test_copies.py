"""A copy's life on its node, over real lvm, mkfs and mount."""

import errno
import shutil
from unittest import mock

import pytest

from dra.base.errors import Invalid, Problem
from dra.ledger import Record
from tests.lvm.datasets.rig import Copy, claim, published
from tests.lvm.loops import run
from tests.lvm.rig import answer, kubelet_of, prepare, unprepare

pytestmark = pytest.mark.root


def weights(node, uid):
    return (node.folder(uid) / "weights").read_text()


async def test_a_copy_is_filled_by_one_pod_and_then_shared_read_only_in_its_namespace(node):
    copy = Copy(node)
    assert (await copy.answer("Create"))["copyState"] == "Open"
    with pytest.raises(Problem, match="not the one that fills"):
        await copy.lend("stranger")
    await copy.write("one")
    assert await published(node) == []
    with pytest.raises(Problem, match="no longer has the dataset"):
        await prepare(node.driver(), claim("early"))

    assert await copy.seal() == "Sealed"

    assert await published(node) == ["revision1"]
    for uid in "ab":
        await prepare(node.driver(), claim(uid, mountPath="/model"))
    assert node.edits("a")["mounts"][0]["containerPath"] == "/model"
    assert weights(node, "a") == "one"
    assert (node.folder("a") / "weights").samefile(node.folder("b") / "weights")
    with pytest.raises(OSError, match=f"Errno {errno.EROFS}"):
        (node.folder("a") / "weights").write_text("two")
    with pytest.raises(Problem, match="takes no more writes"):
        await copy.lend()
    with pytest.raises(Invalid, match="web/llama serves only its own namespace"):
        await prepare(node.driver(), claim("c", "other"))
    with pytest.raises(Invalid, match="fsType does not apply to a dataset"):
        await prepare(node.driver(), claim("c", fsType="xfs"))
    with pytest.raises(Problem, match="no PV may name"):
        await kubelet_of(node).publish(copy.name, "pod")
    assert (await answer(node.driver(), "Remove", 32, name=copy.name))["phase"] == "Failed"
    assert await node.audit([copy.name]) == []

    assert "no LogicalVolume names it" in (await node.audit([]))[0]
    run("mount", "-o", "remount,rw", node.folders.state / "datasets" / copy.name)
    assert "is writable" in (await node.audit([copy.name]))[-1]


async def test_a_copy_whose_node_restarted_before_the_seal_is_never_published(node):
    copy = Copy(node)
    await copy.answer("Create")
    await copy.write("perhaps not on the disk")

    node.disks.reboot()

    with pytest.raises(Problem, match="is interrupted"):
        await copy.lend()
    assert await copy.seal() == "Interrupted"
    assert await published(node) == []
    assert (await copy.answer("Remove"))["phase"] == "Removed"
    assert node.disks.names() == []


async def test_no_new_claim_gets_a_copy_that_was_given_up_while_its_agent_was_away(node):
    async def admit(*logical_volumes):
        driver = node.driver(kube=mock.Mock(list=mock.AsyncMock(return_value=logical_volumes)))
        await driver.volumes.report_cache.current()
        await driver.admit(claim("a"))

    copy = await Copy(node).fill("of the Dataset that was deleted")
    await admit(copy.logical_volume("Keep"))
    await admit()  # the controller has yet to adopt it
    with pytest.raises(Problem, match="is being removed"):
        await admit(copy.logical_volume("Remove"))


async def test_a_claim_keeps_its_copy_through_a_new_one_a_lost_record_and_a_reboot(node):
    old = await Copy(node, 1).fill("one")
    await prepare(node.driver(), claim("a"))
    new = await Copy(node, 2).fill("two")
    await prepare(node.driver(), claim("b"))
    assert "claim web/claim-a" in (await old.answer("Remove"))["message"]

    shutil.rmtree(node.folders.state / "claims")
    assert (await old.answer("Remove"))["copyState"] == "Retired"
    driver = node.driver()
    await driver.volumes.report_cache.fresh()
    driver.inventory.set(await driver.discover(driver.context.host, node.config, []))
    for uid in "ab":
        await driver.ledger.put(Record(claim(uid), await driver.recover(claim(uid))))
    node.disks.reboot()
    for copy in (old, new):
        assert (await copy.answer("Remove"))["phase"] == "Ready"

    assert await published(node) == []
    for copy, uid, text in ((old, "a", "one"), (new, "b", "two")):
        await prepare(node.driver(), claim(uid))
        assert weights(node, uid) == text
        await unprepare(node.driver(), uid)
        assert (await copy.answer("Remove"))["phase"] == "Removed"
    assert node.disks.names() == []
    assert await node.audit([]) == []
