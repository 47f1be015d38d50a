"""A kill before and after every step in a copy's life. It takes minutes, so name this file."""

import pytest

from tests.faults import every_point
from tests.lvm.datasets.rig import Copy, claim, published
from tests.lvm.rig import prepare, unprepare

pytestmark = pytest.mark.root


@pytest.mark.parametrize("reboots", [False, True], ids=["kill", "reboot"])
async def test_a_copy_is_published_whole_or_not_at_all_and_nothing_leaks(node, soil, reboots):
    async def life(host, done):
        copy = Copy(node, host=host)
        steps = {
            "create": lambda: copy.answer("Create"),
            "write": lambda: copy.write("whole"),
            "seal": copy.seal,
            "prepare": lambda: prepare(node.driver(host), claim("a")),
            "retire": lambda: copy.answer("Remove"),
            "unprepare": lambda: unprepare(node.driver(host), "a"),
            "remove": lambda: copy.answer("Remove"),
        }
        for name in (name for name in steps if name not in done):
            if name == "write" and (await copy.answer("Keep"))["copyState"] == "Interrupted":
                break
            if await steps[name]() == "Interrupted":
                break
            if name == "prepare":
                assert [path.name for path in node.folder("a").iterdir()] == ["weights"]
                assert (node.folder("a") / "weights").read_text() == "whole"
                assert await node.audit([copy.name]) == []
            done.append(name)

    for fuse in every_point():
        soil()
        done = []
        await fuse.until_blown(life(fuse.host(node.host()), done))
        if reboots:
            node.disks.reboot()
        if "write" not in done or "retire" in done:
            assert await published(node) == [], fuse

        await life(node.host(), done)

        if "remove" not in done:
            assert reboots, fuse
            assert await published(node) == [], fuse
            await Copy(node).kubelet().unpublish("csi-1", Copy(node).pod)
            assert (await Copy(node).answer("Remove"))["phase"] == "Removed", fuse
        assert node.disks.names() == [], fuse
        assert await node.audit([]) == [], fuse
        assert node.driver().ledger.records == {}, fuse
    print(f"{len(fuse.passed)} points")
