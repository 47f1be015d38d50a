"""One claim's lifetime, killed before and after each of its steps in turn."""

from tests.cni.rig import links
from tests.faults import every_point


def host_state():
    keys = ("mtu", "address", "ifalias")
    return {n: ([link.get(k) for k in keys], "UP" in link["flags"]) for n, link in links().items()}


async def survives_every_kill(
    machine,
    claim,
    *,
    pod_survives=True,
    state=host_state,
    when_open=lambda sandbox: None,
    points=every_point,
):
    before = state()

    async def lifetime():
        await machine.stop(await machine.start(claim))
        await machine.unprepare(claim)

    for fuse in points():
        async with machine.running(fuse):
            await fuse.until_blown(lifetime())
        sandbox = machine.sandboxes[0] if machine.sandboxes else machine.new_sandbox("db")
        assert not machine.is_open(claim) or links(sandbox)["net1"]["addr_info"], fuse
        if machine.is_open(claim):
            when_open(sandbox)
        if not pod_survives:
            machine.destroy(sandbox)
        async with machine.running() as driver:
            if pod_survives:
                await machine.prepare(claim)
                await driver.nri_hooks.creating(sandbox, [], 120)
                await machine.until_open(claim)
                addresses = [address["family"] for address in links(sandbox)["net1"]["addr_info"]]
                assert addresses.count("inet") == 1, fuse
                when_open(sandbox)
                assert await machine.audit() == [], fuse
                await machine.stop(sandbox)
                assert list(links(sandbox)) == ["lo"], fuse
                machine.destroy(sandbox)
            await machine.unprepare(claim)
        assert (state(), machine.leases(), machine.files()) == (before, [], []), fuse
