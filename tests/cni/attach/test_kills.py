"""A kill before and after every step of prepare, attach, detach and unprepare."""

import pytest

from tests.cni.authoring import allocated, exclusive, share, trusted
from tests.cni.rig import links
from tests.faults import every_point

pytestmark = pytest.mark.root


def lifetime_of(machine, kind):
    ipam = machine.host_local()
    if kind == "pool":
        pool = {"ranges": [{"subnet": "10.8.0.0/24", "node": "node"}]}
        network = {"name": "blue", "config": {"type": "macvlan"}, "pool": pool}
        machine.config["networks"] = [network]
        parts = [share("net", "blue", type="network", addresses=1), share("nic", "nic0", 10**8)]
    elif kind == "vxlan":
        machine.config["vxlans"] = [{"ids": 7, "remote": "239.1.1.1"}]
        parts = [share("nic", "nic0", 10**8), exclusive("id", "vxlan-7", "vxlan")]
        parts.append(trusted("nic", {"type": kind, "ipam": ipam}))
    else:
        parts = [share("nic", "nic0", 10**9), trusted("nic", {"type": kind, "ipam": ipam})]
    return allocated("db", *parts)


def host_state():
    keys = ("mtu", "address", "ifalias")
    return {n: ([one.get(k) for k in keys], "UP" in one["flags"]) for n, one in links().items()}


@pytest.mark.parametrize(
    ("kind", "pod_survives"),
    [("pool", True), ("host-device", True), ("vxlan", True), ("macvlan", False)],
)
async def test_a_kill_at_any_step_opens_no_gate_early_and_leaks_nothing(
    machine, kind, pod_survives
):
    claim, before = lifetime_of(machine, kind), host_state()

    async def lifetime():
        await machine.stop(await machine.start(claim))
        await machine.unprepare(claim)

    for fuse in every_point():
        async with machine.running(fuse):
            await fuse.until_blown(lifetime())
        sandbox = machine.sandboxes[0] if machine.sandboxes else machine.new_sandbox("db")
        assert not machine.is_open(claim) or links(sandbox)["net1"]["addr_info"], fuse
        if not pod_survives:
            machine.destroy(sandbox)
        async with machine.running() as driver:
            if pod_survives:
                await machine.prepare(claim)
                await driver.doorman.creating(sandbox, [], 120)
                await machine.until_open(claim)
                addresses = [one["family"] for one in links(sandbox)["net1"]["addr_info"]]
                assert addresses.count("inet") == 1, fuse
                assert await machine.audit() == [], fuse
                await machine.stop(sandbox)
                assert list(links(sandbox)) == ["lo"], fuse
                machine.destroy(sandbox)
            await machine.unprepare(claim)
        assert (host_state(), machine.leases(), machine.files()) == (before, [], []), fuse
