"""A kill before and after every step of prepare, attach, detach and unprepare."""

import pytest

from tests.cni.authoring import allocated, exclusive, share, trusted
from tests.cni.kills import survives_every_kill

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


@pytest.mark.parametrize(
    ("kind", "pod_survives"),
    [("pool", True), ("host-device", True), ("vxlan", True), ("macvlan", False)],
)
async def test_a_kill_at_any_step_opens_no_gate_early_and_leaks_nothing(
    machine, kind, pod_survives
):
    await survives_every_kill(machine, lifetime_of(machine, kind), pod_survives=pod_survives)
