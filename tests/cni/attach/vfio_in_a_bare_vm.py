"""A claim for vfio amid kills and lost devices, on a real kernel's IOMMU and NIC drivers.

python -m lab.bare_vm .venv/bin/pytest tests/cni/attach/vfio_in_a_bare_vm.py
"""

import asyncio
import itertools
import json
from pathlib import Path

import pytest

from cni.config import Config
from dra.base.errors import Problem
from dra.base.schema import convert
from dra.device import pci_name
from dra.host import vfio
from dra.host.machine import Host
from lab.programs import run, wait_for
from tests.cni.attach.kills_in_the_vm import PF, state_of_the_vf
from tests.cni.authoring import allocated, exclusive, share, trusted
from tests.cni.kills import host_state
from tests.cni.rig import PATIENCE, Rig, links
from tests.dra.rig import until
from tests.faults import Fuse

pytestmark = pytest.mark.timeout(3600)


class AfterAStep(Fuse):
    """Emulation is slow, and a kill before a step leaves what one after the last step does."""

    def _pass(self, point):
        if self.blown or point.startswith("after"):
            super()._pass(point)


@pytest.fixture
def node(tmp_path):
    """eth0 is whole, and eth1 has a function. The first claim has to load vfio-pci."""
    assert Path("/run/bare-vm").exists(), "this rebinds the NICs; run it through lab.bare_vm"
    run("modprobe", "-a", "igb", "igbvf")
    for name in ("eth0", "eth1"):
        run("ip", "link", "set", name, "up")
    (PF / "sriov_numvfs").write_text("1")
    wait_for("carriers", lambda: all("LOWER_UP" in links()[n]["flags"] for n in ("eth0", "eth1")))
    rig = Rig(tmp_path, plugins=("host-local",))
    rig.config["nics"] = [
        {"match": {"name": "eth0"}, "bandwidth": "1G", "vfio": True},
        {"match": {"name": "eth1"}, "bandwidth": "1G", "sriov": {"vfs": 1}, "vfio": True},
    ]
    return rig


async def comes_back_from_every_kill(machine, claim, address, state):
    """After every other kill the pod goes on, and after the rest it is gone."""

    def binding():
        return vfio.driver_of(Host(), address), vfio.override_of(Host(), address)

    async def lifetime():
        await machine.prepare(claim)
        await machine.unprepare(claim)

    before = binding(), state()
    for number in itertools.count(1):
        fuse = AfterAStep(number)
        async with machine.running(fuse):
            await fuse.until_blown(lifetime())
        async with machine.running() as driver:
            if number % 2 and claim.uid in driver.ledger.records:
                sandbox = await machine.start(claim)
                assert machine.is_open(claim), fuse
                assert (binding()[0], await machine.audit()) == ("vfio-pci", []), fuse
                await machine.stop(sandbox)
                machine.destroy(sandbox)
            await machine.unprepare(claim)
        assert (binding(), state()) == before, fuse
        assert (machine.leases(), machine.files()) == ([], []), fuse
        if not fuse.blown:
            assert "after vfio-unbind" in fuse.passed
            print(f"{number - 1} kills")
            return


async def test_a_function(node):
    node.config["vlans"] = [{"ids": 7}]
    parts = [share("vf", pci_name(PF.resolve().name), 10**8, type="sriov", vfs=1)]
    parts.append(exclusive("id", "vlan-7", "vlan"))
    config = {"type": "vfio", "mac": "02:00:00:00:09:01", "ipam": node.host_local()}
    claim = allocated("db", *parts, trusted("vf", config))
    await comes_back_from_every_kill(node, claim, (PF / "virtfn0").resolve().name, state_of_the_vf)


async def test_a_whole_nic(node):
    address = Path("/sys/class/net/eth0/device").resolve().name
    run("ip", "link", "set", "eth0", "mtu", "1400")
    claim = allocated(
        "db", share("nic", pci_name(address), 10**9), trusted("nic", {"type": "vfio"})
    )
    await comes_back_from_every_kill(node, claim, address, lambda: host_state()["eth0"])


async def test_a_function_that_is_made_anew_is_bound_again_with_its_settings(node):
    parts = share("vf", pci_name(PF.resolve().name), 10**8, type="sriov", vfs=1)
    claim = allocated("db", parts, trusted("vf", {"type": "vfio", "mac": "02:00:00:00:09:01"}))
    address, rule = (PF / "virtfn0").resolve().name, node.config["nics"][1]
    async with node.running() as driver:
        sandbox = await node.start(claim)
        driver.config.set(convert({**node.config, "nics": []}, Config, source="config"))
        await asyncio.to_thread((PF / "sriov_numvfs").write_text, "0")
        await until_refused(node, claim, sandbox, f"{address} is gone from the PCI bus")
        rule["vfio"] = False
        driver.config.set(node.parsed())
        await until_refused(node, claim, sandbox, "its rule does not allow it")
        rule["vfio"] = True
        driver.config.set(node.parsed())
        await until(lambda: node.is_open(claim), PATIENCE)
        (vf,) = json.loads(run("ip", "-j", "link", "show", "eth1"))[0]["vfinfo_list"]
        assert (vf["address"], vf["rate"]["max_tx"]) == ("02:00:00:00:09:01", 100)
        assert vfio.group_of(Host(), address).node in driver.cdi.path(claim.uid).read_text()
        assert await node.audit() == []
        await node.stop(sandbox)
        node.destroy(sandbox)
        await node.unprepare(claim)
    assert (vfio.driver_of(Host(), address), node.files()) == ("igbvf", [])


async def test_a_nic_that_is_taken_from_its_claim_is_unhealthy_until_it_has_a_driver(node):
    address = Path("/sys/class/net/eth0/device").resolve().name
    parts = share("nic", pci_name(address), 10**9), trusted("nic", {"type": "vfio"})
    claim, folder = allocated("db", *parts), Path("/sys/bus/pci/devices", address)
    async with node.running() as driver:

        def fault():
            return driver.inventory.value.find("nic", pci_name(address)).unhealthy

        sandbox = await node.start(claim)
        (folder / "driver/unbind").write_text(address)
        await until_refused(node, claim, sandbox, f"{address} is bound to no driver")
        await until(lambda: "no driver" in fault())
        (folder / "driver_override").write_text("\n")
        await asyncio.to_thread(Path("/sys/bus/pci/drivers_probe").write_text, address)
        await until(lambda: node.is_open(claim) and not fault(), PATIENCE)
        assert (vfio.driver_of(Host(), address), await node.audit()) == ("vfio-pci", [])
        await node.stop(sandbox)
        node.destroy(sandbox)
        await node.unprepare(claim)
    assert (vfio.driver_of(Host(), address), node.files()) == ("igb", [])


async def until_refused(node, claim, sandbox, cause):
    await until(lambda: cause in (node.driver.attacher.failure(claim.uid) or ""), PATIENCE)
    assert not node.is_open(claim)
    with pytest.raises(Problem, match=cause):
        await node.driver.nri_hooks.creating(sandbox, [], PATIENCE)
