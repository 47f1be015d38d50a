"""What the agent does for a snapshot, a restore or a clone, wherever it is killed."""

import pytest

from dra.host.programs import Completed, ProgramFailed
from tests.faults import every_point
from tests.lvm import thin
from tests.lvm.loops import MIB
from tests.lvm.rig import SSD, answer, claim, prepare

pytestmark = pytest.mark.root


@pytest.fixture
async def node(node):
    """It has the thin block volume `pvc-a`, which holds data."""
    thin.add_pool(node, SSD | {"name": "thick", "default": False})
    await answer(node.driver(), "Create", 8)
    with node.disks.device("thin/pvc-a").open("r+b") as file:
        file.write(b"data")
    return node


def snapshot(driver, intent, source="pvc-a"):
    return answer(driver, intent, 8, name="snap", spec={"source": source, "snapshot": True})


def restore(driver, intent, size=16, **spec):
    return answer(driver, intent, size, name="pvc-b", spec={"source": "snap"} | spec)


async def test_a_killed_snapshot_or_restore_is_finished_by_the_next_and_is_never_empty(node):
    async def copy(driver):
        return await snapshot(driver, "Create"), await restore(driver, "Create")

    async def remove(driver):
        return await snapshot(driver, "Remove"), await restore(driver, "Remove")

    for fuse in every_point():
        await fuse.until_blown(copy(node.driver(fuse.host(node.host()))))

        taken, restored = await copy(driver := node.driver())

        assert (taken["phase"], taken["source"]) == ("Ready", "pvc-a"), fuse
        assert (restored["size"], restored["source"]) == ("16Mi", "snap"), fuse
        assert node.disks.device("thin/pvc-b").read_bytes() == b"data".ljust(16 * MIB, b"\0"), fuse
        await remove(driver)
    assert node.disks.names() == ["pvc-a"]
    assert await node.audit() == []


async def test_a_snapshot_whose_lvcreate_did_not_end_is_taken_again(node, monkeypatch):
    def hollow(host, argv):
        whole(host, argv)
        node.disks.device("thin/snap").write_bytes(bytes(4))
        raise ProgramFailed("lvcreate", Completed(-9, b"", ""))

    whole = thin.ThinHost._copy
    with monkeypatch.context() as patch:
        patch.setattr(thin.ThinHost, "_copy", hollow)
        assert (await snapshot(node.driver(), "Create"))["phase"] == "Failed"
    asked = ("pvc-a", "snap")
    assert await node.audit(asked) == ["volume snap was being copied, and was left halfway"]

    assert (await snapshot(node.driver(), "Create"))["phase"] == "Ready"
    assert await node.audit(asked) == []
    assert node.disks.device("thin/snap").read_bytes().startswith(b"data")

    node.disks.device("thin/pvc-a").write_bytes(b"late")
    assert (await snapshot(node.driver(), "Create"))["phase"] == "Ready"
    assert node.disks.device("thin/snap").read_bytes().startswith(b"data")


async def test_the_audit_names_the_marker_of_a_copy_that_was_never_made(node, monkeypatch):
    def refuse(host, argv):
        raise ProgramFailed("lvcreate", Completed(5, b"", ""))

    monkeypatch.setattr(thin.ThinHost, "_copy", refuse)
    await snapshot(node.driver(), "Create")
    assert await node.audit() == [
        "no copy snap was made, but its init marker is left in unfinished-copies/"
    ]

    await snapshot(node.driver(), "Remove")
    assert await node.audit() == []


async def test_the_audit_names_a_source_that_was_left_suspended(node, monkeypatch):
    active = thin._as_thin
    monkeypatch.setattr(thin, "_as_thin", lambda text: active(text).replace(b"Vwi-a", b"Vwi-s"))
    assert await node.audit() == [
        "volume thin/pvc-a is suspended, as by a killed snapshot, so its I/O hangs"
    ]


async def test_a_killed_removal_of_a_snapshot_is_finished_by_the_next(node):
    for fuse in every_point():
        await snapshot(node.driver(), "Create")
        await fuse.until_blown(snapshot(node.driver(fuse.host(node.host())), "Remove"))

        assert (await snapshot(node.driver(), "Remove"))["phase"] == "Removed", fuse
        assert node.disks.names() == ["pvc-a"], fuse


async def test_a_snapshot_runs_lvcreate_and_nothing_else(node):
    driver = node.driver(host := node.host())
    await driver.volumes.report_cache.current()
    host.ran.clear()
    await snapshot(driver, "Create")
    assert host.ran == ["lvcreate"]


async def test_the_empty_volume_that_an_older_agent_made_is_replaced(node):
    await snapshot(node.driver(), "Create")
    dropped = await restore(node.driver(), "Create", source="")
    assert (dropped["phase"], dropped["source"]) == ("Ready", None)

    assert (await restore(node.driver(), "Create"))["source"] == "snap"
    assert node.disks.device("thin/pvc-b").read_bytes().startswith(b"data")


async def test_the_empty_volume_that_an_older_agent_made_for_a_snapshot_can_be_removed(node):
    await answer(node.driver(), "Create", 8, name="snap")
    assert (await snapshot(node.driver(), "Remove"))["phase"] == "Removed"
    assert node.disks.names() == ["pvc-a"]


async def test_what_cannot_be_copied_is_refused_and_nothing_is_made(node):
    driver = node.driver()
    await answer(driver, "Create", 8, name="thick", spec={"device_class": "thick"})
    await prepare(driver, claim("a", 32, volumeMode="Block"))
    before = node.disks.names()

    for spec, words in (
        ({"source": "gone"}, "no logical volume gone"),
        ({"source": "thick"}, "is a thick volume"),
        ({"source": "scratch-a-0"}, "is a scratch volume"),
        ({"source": "pvc-a", "encrypted": True}, "is not encrypted"),
    ):
        status = await restore(driver, "Create", **spec)
        assert (status["phase"], words in status["message"]) == ("Failed", True), status
    assert (await restore(driver, "Create", 1024, source="pvc-a"))["phase"] == "NoSpace"
    assert node.disks.names() == before


async def test_a_snapshot_and_a_pvcs_volume_cannot_be_taken_for_each_other(node):
    driver = node.driver()
    await snapshot(driver, "Create")

    for intent in ("Keep", "Remove"):
        status = await answer(driver, intent, 8, spec={"snapshot": True})
        assert "is not a thin snapshot" in status["message"]
    assert "no PV may name" in (await answer(driver, "Keep", 8, name="snap"))["message"]
    assert node.disks.names() == ["pvc-a", "snap"]
