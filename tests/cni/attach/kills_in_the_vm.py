"""The kills of test_kills.py, for the links that need the VM's kernel or its SR-IOV NIC.

They are too slow there for `make test`; docs/design/development.md has their command.
"""

import json
from pathlib import Path

import pytest

from dra.device import pci_name
from lab import layout
from lab.programs import run, wait_for
from lab.tools import CNI_PLUGINS
from tests.cni.authoring import allocated, exclusive, own, share, static, trusted
from tests.cni.kills import host_state, survives_every_kill
from tests.cni.rig import Rig, links

pytestmark = pytest.mark.timeout(3600)

PF = Path("/sys/class/net/eth1/device")


@pytest.mark.root
async def test_a_private_vlan(machine):
    (machine.plugins.folder / "vlan").symlink_to(CNI_PLUGINS / "vlan")
    machine.config["vlans"] = [{"ids": 7}]
    parts = [share("nic", "nic0", 10**8), exclusive("id", "vlan-7", "vlan")]
    config = trusted("nic", {"type": "vlan", "ipam": machine.host_local()})
    await survives_every_kill(machine, allocated("db", *parts, config))


@pytest.mark.root
async def test_a_networks_vlan(machine):
    config = {"type": "macvlan", "ipam": machine.host_local()}
    machine.config["networks"] = [{"name": "blue", "parent": "nic0", "vlan": 7, "config": config}]
    await survives_every_kill(machine, allocated("db", share("net", "blue", type="network")))


@pytest.mark.root
async def test_a_bond(machine):
    parts = [share("a", "nic0", 10**9), share("b", "nic1", 10**9)]
    config = own("a b", {"type": "bond", "ipam": static("10.9.0.5")})
    await survives_every_kill(machine, allocated("db", *parts, config))


@pytest.fixture
def with_a_vf(tmp_path):
    """Not in a namespace of its own, since a VF that is bound anew appears in the first one."""
    assert layout.in_the_vm(), "this changes the machine's NIC"
    rig = Rig(tmp_path, plugins=("host-local",))
    rig.config["nics"] = [{"match": {"name": "eth1"}, "sriov": {"vfs": 1}}]
    (PF / "sriov_numvfs").write_text("1")
    wait_for("the PF's carrier", lambda: "LOWER_UP" in links()["eth1"]["flags"])
    yield rig
    for sandbox in list(rig.sandboxes):
        rig.destroy(sandbox)
    (PF / "sriov_numvfs").write_text("0")


def state_of_the_vf():
    """A VF that has no MAC address set makes one up whenever it is bound."""
    (link,) = (PF / "virtfn0/net").iterdir()
    (mtu, mac, alias), up = host_state()[link.name]
    (vf,) = json.loads(run("ip", "-j", "link", "show", "eth1"))[0]["vfinfo_list"]
    return link.name, mtu, alias, up, mac.startswith("02:00:00"), vf["rate"], vf["vlan_list"]


async def test_a_vf(with_a_vf):
    with_a_vf.config["vlans"] = [{"ids": 7}]
    parts = [share("vf", pci_name(PF.resolve().name), 10**8, type="sriov", vfs=1)]
    parts.append(exclusive("id", "vlan-7", "vlan"))
    config = {"type": "sriov", "mac": "02:00:00:00:09:01", "ipam": with_a_vf.host_local()}
    config |= {"vlanQoS": 5, "max_tx_rate": 50}
    claim = allocated("db", *parts, trusted("vf", config))
    await survives_every_kill(with_a_vf, claim, state=state_of_the_vf)
