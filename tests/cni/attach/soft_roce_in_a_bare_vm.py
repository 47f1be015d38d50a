"""Soft RoCE, which cannot move, and which ends when its link does.

python -m lab.bare_vm --testing .venv/bin/pytest tests/cni/attach/soft_roce_in_a_bare_vm.py
"""

import json
import platform
from pathlib import Path

import pytest

from dra.base.errors import Problem
from lab import tools
from lab.programs import attempt, background, run, wait_for
from tests.cni.attach.bare_vm import (
    after_each_rdma_step,
    device_nodes,
    inside,
    opens,
    rdma_devices,
    set_mode,
)
from tests.cni.authoring import allocated, share, static, trusted
from tests.cni.kills import host_state, survives_every_kill
from tests.cni.rig import PATIENCE, Rig, links
from tests.dra.rig import until

pytestmark = pytest.mark.timeout(3600)


@pytest.fixture
def machine(tmp_path):
    """nic0 and nic1 on one switch, with the devices rxe0 and rxe1."""
    set_mode("shared")
    rig = Rig(tmp_path)
    run("ip", "link", "add", "switch", "up", "type", "bridge")
    for number in range(2):
        rig.add_nic(f"nic{number}")
        run("ip", "link", "set", f"far-nic{number}", "master", "switch")
        run("rdma", "link", "add", f"rxe{number}", "type", "rxe", "netdev", f"nic{number}")
    yield rig
    for name in links().keys() - {"lo"}:
        attempt("ip", "link", "delete", name)
    for sandbox in list(rig.sandboxes):
        rig.destroy(sandbox)
    wait_for("the RDMA devices to end", lambda: not rdma_devices())


def claim_for(number, ipam):
    config = trusted("nic", {"type": "host-device", "ipam": ipam})
    return allocated("db" if number == 0 else "peer", share("nic", f"nic{number}", 10**9), config)


def parents(sandbox=None):
    found = json.loads(run(*inside(sandbox), "rdma", "-j", "link"))
    return {link["ifname"]: link.get("netdev") for link in found}


def owner(node):
    return Path("/sys/class/infiniband_verbs", Path(node).name, "ibdev").read_text().strip()


def state():
    return host_state(), parents()


def rping(sandbox, *arguments):
    """It is from another release of Debian, so it runs on that one's libraries."""
    libraries = tools.FAST_PATH / "usr/lib/x86_64-linux-gnu"
    return [
        *(*inside(sandbox), "env", f"RDMAV_DRIVERS={libraries}/libibverbs/librxe"),
        *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries),
        *(tools.FAST_PATH / "usr/bin/rping", "-a", "10.9.0.1", "-C", "10", "-V", *arguments),
    ]


@pytest.mark.skipif(platform.release() < "7.2", reason="soft RoCE listens only on the host")
async def test_two_pods_read_and_write_each_others_memory(machine, tmp_path):
    before = state()
    claims = [claim_for(number, static(f"10.9.0.{number + 1}")) for number in range(2)]
    async with machine.running():
        server, client = [await machine.start(claim) for claim in claims]
        assert all(opens(server, node) for node in device_nodes(machine, claims[0]))
        with background(*rping(server, "-s"), log=tmp_path / "server.log"):
            connections = (*inside(server), "rdma", "resource", "show", "cm_id")
            wait_for("a listener", lambda: "LISTEN" in run(*connections))
            answer = run(*rping(client, "-c", "-v"), timeout=60)
        assert answer.count("ping data") == 10
        assert await machine.audit() == []
        for sandbox, claim in zip((server, client), claims, strict=True):
            await machine.stop(sandbox)
            await machine.unprepare(claim)
    assert state() == before


@pytest.mark.parametrize("kind", ["host-device", "macvlan"])
async def test_a_device_that_goes_under_its_link_never_leaves_the_pod_anothers_node(machine, kind):
    config = trusted("nic", {"type": kind, "ipam": static("10.9.0.1")})
    claim = allocated("db", share("nic", "nic0", 10**9), config)
    async with machine.running() as driver:
        sandbox = await machine.start(claim)
        index, old = links(sandbox)["net1"]["ifindex"], device_nodes(machine, claim)[-1]
        run("rdma", "link", "delete", "rxe0")
        run("rdma", "link", "add", "other", "type", "rxe", "netdev", "switch")
        assert owner(old) == "other"
        with pytest.raises(Problem, match="its RDMA device has changed"):
            await driver.nri_hooks.creating(sandbox, [], PATIENCE)
        if kind == "macvlan":  # whose device is the operator's to make
            await until(lambda: "rxe0 is gone" in (driver.attacher.failure(claim.uid) or ""))
            assert not machine.is_open(claim)
            run("rdma", "link", "add", "rxe0", "type", "rxe", "netdev", "nic0")
        await driver.attacher.settle([claim.uid], float("inf"))
        await driver.nri_hooks.creating(sandbox, [], PATIENCE)
        assert owner(device_nodes(machine, claim)[-1]) == "rxe0"
        assert (links(sandbox)["net1"]["ifindex"], await machine.audit()) == (index, [])
        await machine.stop(sandbox)
        await machine.unprepare(claim)


async def test_a_move_that_fails_is_undone_through_a_kill_at_any_step(machine):
    set_mode("exclusive")
    before, claim = state(), claim_for(0, machine.host_local())

    async def lifetime():
        with pytest.raises(Problem, match="rxe0 cannot move into the pod"):
            await machine.start(claim)
        assert not machine.is_open(claim)
        assert (state(), list(links(machine.sandboxes[0]))) == (before, ["lo"])

    for fuse in after_each_rdma_step():
        async with machine.running(fuse):
            await fuse.until_blown(lifetime())
        async with machine.running():
            await machine.unprepare(claim)
        for sandbox in list(machine.sandboxes):
            machine.destroy(sandbox)
        assert (state(), machine.leases(), machine.files()) == (before, [], []), fuse


async def test_the_device_follows_its_link_through_a_kill_at_any_step(machine):
    def is_whole(sandbox):
        assert parents(sandbox)["rxe0"] == "net1"

    claim = claim_for(0, machine.host_local())
    await survives_every_kill(
        machine, claim, state=state, when_open=is_whole, points=after_each_rdma_step
    )
