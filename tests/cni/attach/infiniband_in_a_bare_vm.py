"""InfiniBand on the kernel's own IPoIB and RDMA core, over cards that carry no traffic.

python -m lab.bare_vm .venv/bin/pytest tests/cni/attach/infiniband_in_a_bare_vm.py
"""

import json
from pathlib import Path

import pytest

from dra.base.errors import Problem
from lab.programs import run
from tests.cni.attach.bare_vm import (
    after_each_rdma_step,
    device_nodes,
    opens,
    rdma_devices,
    set_mode,
)
from tests.cni.authoring import allocated, exclusive, share, trusted
from tests.cni.kills import survives_every_kill
from tests.cni.rig import Rig, links
from tests.dra.rig import until

pytestmark = pytest.mark.timeout(3600)

SPEED = 200 * 10**9
GUID = "02:00:00:00:00:00:09:01"
WHOLE, WITH_VFS = "pci-0000-01-00-0", "pci-0000-02-00-0"


@pytest.fixture(params=["shared", "exclusive"])
def mode(request):
    set_mode(request.param)
    return request.param


@pytest.fixture
def bare(mode, tmp_path):
    """The cards hca_0 and hca_1, with no IP interfaces."""
    run("insmod", "/var/lib/fake_hca.ko")
    rig = Rig(tmp_path, plugins=("host-device", "host-local"))
    rig.config["nics"] = []
    yield rig
    for sandbox in list(rig.sandboxes):
        rig.destroy(sandbox)
    run("modprobe", "-r", "ib_ipoib")
    run("rmmod", "fake_hca")


@pytest.fixture
def machine(bare):
    """They are ib0 and ib1, and the second has the function hca_2."""
    run("modprobe", "ib_ipoib")
    for name in ("ib0", "ib1"):
        run("ip", "link", "set", name, "mtu", "2000", "up")
    Path("/sys/class/net/ib1/device/sriov_numvfs").write_text("1")
    bare.config["nics"] = [
        {"match": {"name": "ib0"}},
        {"match": {"name": "ib1"}, "sriov": {"vfs": 1}},
    ]
    return bare


def claim_for(machine, kind, name="db", **keys):
    config = {"type": kind, **keys}
    config |= {} if kind == "rdma-device" else {"ipam": machine.host_local()}
    if kind == "sriov":
        return allocated(
            name, share("ib", WITH_VFS, SPEED, type="sriov", vfs=1), trusted("ib", config)
        )
    return allocated(name, share("ib", WHOLE, SPEED), trusted("ib", config))


def bare_claim():
    return allocated("db", exclusive("ib", WHOLE, "nic"), trusted("ib", {"type": "rdma-device"}))


def host_state():
    """An IPoIB link that is made anew has another queue pair, with which its address begins."""
    found = {
        name: (link["mtu"], link["address"][-23:], link.get("ifalias"), "UP" in link["flags"])
        for name, link in links().items()
    }
    return found, rdma_devices()


async def lifetime(machine, claim):
    sandbox = await machine.start(claim)
    await machine.stop(sandbox)
    await machine.unprepare(claim)
    machine.destroy(sandbox)


async def give_the_function_a_guid(machine):
    async with machine.running():
        await lifetime(machine, claim_for(machine, "sriov"))


def assert_has_its_own_device(machine, mode, claim, sandbox, name):
    nodes = device_nodes(machine, claim)
    owners = [
        Path("/sys/class", kind, Path(node).name, "ibdev").read_text().strip()
        for node, kind in zip(nodes[1:], ("infiniband_mad", "infiniband_verbs"), strict=True)
    ]
    assert (nodes[0], owners) == ("/dev/infiniband/rdma_cm", [name, name])
    assert all(opens(sandbox, node) for node in nodes)
    if mode == "exclusive":
        assert rdma_devices(sandbox) == [name]
        assert not opens(None, nodes[-1])


@pytest.mark.parametrize(
    ("kind", "keys", "name"),
    [
        ("host-device", {}, "hca_0"),
        ("ipoib", {"pkey": "0x8005", "mtu": 1500}, "hca_0"),
        ("rdma-device", {}, "hca_0"),
        ("sriov", {"guid": GUID, "link_state": "enable"}, "hca_2"),
    ],
)
async def test_a_pod_gets_its_device_and_the_host_gets_all_back(machine, mode, kind, keys, name):
    await give_the_function_a_guid(machine)
    before, claim = host_state(), claim_for(machine, kind, **keys)
    async with machine.running() as driver:
        sandbox = await machine.start(claim)
        assert_has_its_own_device(machine, mode, claim, sandbox, name)
        inside = json.loads(
            run("ip", "-j", "-d", "-n", sandbox.id, "link", "show", "type", "ipoib")
        )
        inside = list(filter(None, inside))
        assert [link["ifname"] for link in inside] == ["net1"] * (kind != "rdma-device")
        if kind == "ipoib":
            assert inside[0]["linkinfo"]["info_data"]["key"] == "0x8005"
        if kind == "sriov":
            assert inside[0]["address"].endswith(GUID)
        assert await machine.audit() == []
        await until(
            lambda: [device.unhealthy for device in driver.inventory.value.devices] == ["", ""]
        )
        await machine.stop(sandbox)
        await machine.unprepare(claim)
    assert host_state() == before


@pytest.mark.parametrize("kind", ["host-device", "ipoib", "sriov"])
async def test_all_comes_back_from_a_namespace_that_died_while_the_agent_was_away(machine, kind):
    await give_the_function_a_guid(machine)
    keys = {"guid": GUID} if kind == "sriov" else {}
    before, claim = host_state(), claim_for(machine, kind, **keys)
    async with machine.running():
        sandbox = await machine.start(claim)
    machine.destroy(sandbox)
    async with machine.running():
        await machine.unprepare(claim)
        await until(lambda: host_state() == before)


async def test_a_function_with_no_guid_gets_one_that_stays_the_same(machine):
    guids = []
    for _ in range(2):
        await give_the_function_a_guid(machine)
        guids.append(links()["ib2"]["address"][-23:])
    assert guids[0] == guids[1]
    assert guids[0].startswith("02:")


async def test_the_audit_misses_a_device_that_was_taken_from_its_pod(machine, mode):
    if mode == "shared":
        pytest.skip("every namespace has every device")
    async with machine.running():
        sandbox = await machine.start(claim_for(machine, "rdma-device"))
        run("ip", "netns", "add", "other")
        run("ip", "netns", "exec", sandbox.id, "rdma", "dev", "set", "hca_0", "netns", "other")
        faults = await machine.audit()
        run("ip", "netns", "delete", "other")
    assert faults == ["claim web/db: the pod web/db lacks its RDMA device hca_0"]


async def test_a_partition_that_the_port_is_not_in_is_refused(machine):
    async with machine.running():
        with pytest.raises(Problem, match="has not put it in the partition 0x0006"):
            await machine.prepare(claim_for(machine, "ipoib", pkey=6))


async def test_a_port_with_no_ip_interface_is_given_again_once_its_driver_is_back(bare, mode):
    claim, driver = bare_claim(), Path("/sys/bus/pci/drivers/fake_hca")
    async with bare.running():
        sandbox = await bare.start(claim)
        (driver / "unbind").write_text("0000:01:00.0")
        bare.driver.attacher.wake_all()
        await until(lambda: not bare.is_open(claim))
        (driver / "bind").write_text("0000:01:00.0")
        await bare.until_open(claim)
        assert_has_its_own_device(bare, mode, claim, sandbox, "hca_0")


@pytest.mark.parametrize("mode", ["exclusive"], indirect=True)
async def test_a_kill_at_any_step_of_a_port_with_no_ip_interface(bare, mode):
    claim = bare_claim()
    for fuse in after_each_rdma_step():
        async with bare.running(fuse):
            await fuse.until_blown(lifetime(bare, claim))
        sandbox = bare.sandboxes[0] if bare.sandboxes else bare.new_sandbox("db")
        async with bare.running() as driver:
            await bare.prepare(claim)
            await driver.nri_hooks.creating(sandbox, [], 120)
            assert_has_its_own_device(bare, mode, claim, sandbox, "hca_0")
            assert await bare.audit() == [], fuse
            await bare.stop(sandbox)
            await bare.unprepare(claim)
        assert (rdma_devices(), bare.files()) == (["hca_0", "hca_1"], []), fuse
        bare.destroy(sandbox)


@pytest.mark.parametrize("mode", ["exclusive"], indirect=True)
@pytest.mark.parametrize("kind", ["sriov", "ipoib", "host-device"])
async def test_a_kill_at_any_step_loses_no_device(machine, mode, kind):
    await give_the_function_a_guid(machine)
    claim = claim_for(machine, kind, **({"guid": GUID} if kind == "sriov" else {}))

    def is_whole(sandbox):
        assert rdma_devices(sandbox) == ["hca_2" if kind == "sriov" else "hca_0"]

    await survives_every_kill(
        machine, claim, state=host_state, when_open=is_whole, points=after_each_rdma_step
    )
