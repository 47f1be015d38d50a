"""The kinds that need the VM's kernel and its emulated cards."""

import json

import pytest

from lab.programs import wait_for
from tests.drayard.scheduling.running import drayard

pytestmark = [pytest.mark.slow, pytest.mark.exclusive("vm", "vm-gpus")]

KINDS = {
    *("NIC share", "whole NIC", "virtual function", "RDMA", "vfio function", "vfio NIC"),
    *("volume bulk", "volume ssd", "GPU", "vfio GPU"),
}


@pytest.fixture
def _every_kind(vm, config):
    rules = [
        {"match": {"name": "eth1", "driver": "igb"}, "sriov": {"vfs": 1}, "vfio": True},
        {"match": {"name": "eth2", "driver": "igb"}, "bandwidth": "1G", "vfio": True},
    ]
    try:
        vm.run("modprobe", "-a", "rdma_rxe", "rdma_ucm")
        vm.run("rdma", "system", "set", "netns", "shared")
        vm.run("rdma", "link", "add", "rxe0", "type", "rxe", "netdev", "eth2")
        config.agents({"nics": rules, "gpus": {"vfio": True}})
        yield
        config.undo()
    finally:
        vm.attempt("rdma", "link", "delete", "rxe0")
        vm.sh("echo 0 >/sys/class/net/eth1/device/sriov_numvfs")


@pytest.mark.timeout(1200)
@pytest.mark.usefixtures("_every_kind")
def test_every_kind_passes(ns, vm):
    def having(status, flag=""):
        said = drayard(f"doctor --smoke --node vm -n {ns.name} -o json {flag}", code=None)
        rows = json.JSONDecoder().raw_decode(said, said.index("{"))[0]["items"]
        print(said)
        return {row["check"] for row in rows if row["status"] == status}

    wait_for("every kind to be offered", lambda: having("planned", "--dry-run") == KINDS, 120)
    assert having("ok") == KINDS
    assert not vm.run("lvs", "--noheadings", "-oname", "vg0", "vg1").strip()
