"""The first release's own code, over the disks and the state folder that a Dataset has used."""

import sys

import pytest

from lab import previous
from tests.lvm.datasets.rig import Copy, claim, published
from tests.lvm.loops import run
from tests.lvm.rig import prepare

pytestmark = pytest.mark.root

AS_THE_RELEASE = """
import asyncio, sys
from pathlib import Path
from unittest import mock

from dra.driver import Folders
from dra.errors import Problem
from dra.kube.objects import Metadata
from lvm.lasting import Lasting
from lvm.logicalvolume import LogicalVolume, Spec
from tests.lvm import rig

async def main(folder, *copies):
    node = rig.Node.__new__(rig.Node)
    node.name, node.config = "node", rig.config(rig.SSD)
    node.folders = Folders(*(Path(folder, part) for part in ("kubelet", "state", "cdi")))
    with mock.patch("tests.lvm.loops.Disks._configure"):
        node.disks = rig.Disks(Path(folder, "lvm"))
    driver = node.driver()
    print("unreadable records:", *driver.ledger.damaged)
    await driver.volumes.survey.fresh()
    lasting = Lasting(mock.AsyncMock(), "node", lambda: node.config, driver.volumes)
    for name in copies:
        (volume,) = driver.volumes.survey.report.named(name)
        print("to a PV:", driver.volumes.why_not_lasting(volume))
        for intent in ("Create", "Keep", "Remove"):
            asked = LogicalVolume(Metadata(name), Spec("node", name, intent, "64Mi"))
            try:
                await lasting._carry_out(asked)
            except Problem:
                continue
            print("accepted:", intent)
    print("traces:", *await driver.traces())
    await rig.unprepare(driver, "a")

asyncio.run(main(*sys.argv[1:]))
"""


async def test_the_release_neither_removes_nor_hands_out_a_copy_and_ends_its_claims(node, tmp_path):
    sealed, unfilled = await Copy(node, 1).fill("one"), Copy(node, 2)
    await unfilled.answer("Create")
    await prepare(node.driver(), claim("a"))
    previous.unpack(tmp_path)

    script = ("-c", AS_THE_RELEASE, node.folders.state.parent, sealed.name, unfilled.name)
    said = run(sys.executable, *script, cwd=tmp_path)

    assert said.splitlines() == [
        "unreadable records: a",
        "to a PV: fast/dataset-1 is a padding volume, which no PV may name",
        "to a PV: fast/dataset-2 is a padding volume, which no PV may name",
        "traces: a",
    ]
    assert await published(node) == ["revision1"]
    assert await node.audit([sealed.name, unfilled.name]) == []
    await prepare(node.driver(), claim("b"))
    assert (node.folder("b") / "weights").read_text() == "one"
