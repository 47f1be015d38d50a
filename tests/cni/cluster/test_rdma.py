"""Soft RoCE in the VM, in both of the kernel's namespace modes."""

import json

import pytest

from lab import images
from lab.programs import wait_for
from tests.cni.cluster.examples import Example, device

pytestmark = pytest.mark.exclusive("vm")

RDMA = Example("net-rdma.yaml")
MODULES = ("rdma_rxe", "rdma_ucm", "rdma_cm", "iw_cm", "ib_ipoib", "ib_cm", "ib_umad", "ib_uverbs")


def parents(vm):
    return {link["ifname"]: link.get("netdev") for link in json.loads(vm.run("rdma", "-j", "link"))}


@pytest.fixture
def soft_roce(kube, vm):
    """Loads the RDMA core anew, since its mode cannot change while there are pods."""

    def unload():
        vm.attempt("rdma", "link", "delete", "rxe0")
        vm.attempt("rdma", "link", "delete", "other")
        vm.run("modprobe", "-r", "-a", *MODULES, "ib_core")

    def load(*, shared):
        unload()
        vm.run("modprobe", "ib_core", f"netns_mode={int(shared)}")
        vm.run("modprobe", "-a", "rdma_rxe", "rdma_ucm")
        vm.run("rdma", "link", "add", "rxe0", "type", "rxe", "netdev", "eth2")
        vm.run("rdma", "link", "add", "other", "type", "rxe", "netdev", "eth0")
        wait_for("eth2 to be offered", lambda: "rdmaProtocol" in attributes())

    def attributes():
        return (device(kube, "vm", "eth2") or {}).get("attributes", {})

    yield load
    unload()


def test_a_pod_opens_only_its_own_device_and_a_move_that_fails_is_undone(ns, vm, soft_roce):
    soft_roce(shared=True)
    before = parents(vm)
    RDMA.start(ns, "verbs", "vm", replace={"busybox:1.37": images.FAST_PATH})
    ns.wait_running("verbs")
    opened = ns.sh("verbs", "ibv_devinfo")
    assert [line.split()[1] for line in opened.splitlines() if "hca_id" in line] == ["rxe0"]
    assert "PORT_ACTIVE" in opened
    ns.delete("pod", "verbs")
    ns.delete("resourceclaim", "verbs")
    wait_for("the device to be back on the host's link", lambda: parents(vm) == before)

    soft_roce(shared=False)
    RDMA.start(ns, "alone", "vm")
    ns.wait_event("alone", "rxe0 cannot move into the pod")
    assert parents(vm) == before
    assert ns.get("pod", "alone")["status"]["phase"] == "Pending"
    ns.delete("pod", "alone")
