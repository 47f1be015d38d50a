"""DPDK on a function, and a GPU for a virtual machine, behind the VM's IOMMU."""

import json

import pytest

from gpu import DRIVER as GPU_DRIVER
from lab.images import FAST_PATH
from lab.programs import attempt, run, wait_for
from tests.cni.cluster.examples import Example, device, reaches

pytestmark = pytest.mark.exclusive("vm", "vm-gpus")

FUNCTION, SRIOV, GPU = map(Example, ("net-vfio.yaml", "net-sriov.yaml", "gpu-vfio.yaml"))
PEER, FORWARDER, MAC = "198.19.13.250", "198.19.13.1", "02:00:00:00:0d:01"
TESTPMD = (
    "exec dpdk-testpmd --no-huge -m 128 --no-shconf --no-telemetry -a $PCIDEVICE_DRAYARD_IO_PORT "
    "-- --forward-mode=icmpecho --total-num-mbufs=2048 --no-mlockall --stats-period=5"
)


def driver_of(vm, address):
    return vm.sh(f"basename $(readlink /sys/bus/pci/devices/{address}/driver)").strip()


def function_of(vm):
    return json.loads(vm.run("ip", "-j", "link", "show", "eth1"))[0]["vfinfo_list"][0]


@pytest.fixture
def _allowed(ns, vm, config):
    """eth1 has one function, and the lab's switch answers at PEER."""
    run("ip", "address", "replace", f"{PEER}/24", "dev", "fabric")
    try:
        rule = {"match": {"name": "eth1", "driver": "igb"}, "sriov": {"vfs": 1}, "vfio": True}
        config.agents({"nics": [rule]} | GPU.config)
        yield
        ns.empty()
        config.undo()
    finally:
        run("ip", "address", "delete", f"{PEER}/24", "dev", "fabric")
        vm.sh("echo 0 >/sys/class/net/eth1/device/sriov_numvfs")


@pytest.mark.usefixtures("_allowed")
def test_dpdk_gets_a_function_and_a_guest_a_gpu_and_both_come_back(kube, ns, vm):
    def gpus():
        return {found["name"]: found for found in kube.devices(vm.name, GPU_DRIVER)}

    def answers():
        return attempt("ping", "-c1", "-W2", FORWARDER).returncode == 0

    GPU.start(ns, "guest", "vm")
    testpmd = {"busybox:1.37": FAST_PATH, '[sleep, "86400"]': json.dumps(["sh", "-c", TESTPMD])}
    FUNCTION.start(ns, "forwarder", "vm", replace=testpmd)
    ns.wait_running("guest", "forwarder")
    wait_for("testpmd to answer a ping", answers, 240)
    assert MAC in run("ip", "neighbour", "show", FORWARDER)
    assert function_of(vm)["rate"]["max_tx"] == 100
    assert device(kube, "vm", "eth1")["capacity"]["vfs"]["value"] == "1"
    ns.delete("pod", "forwarder")  # at once, since its polling slows the whole VM down
    SRIOV.start(ns, "firewall", "vm", replace={"198.19.9.": "198.19.13."})

    script = "set -e; for node in /dev/vfio/*; do true <>$node; basename $node; done"
    script += "; cat /var/run/k8s.cni.cncf.io/devinfo/dp/*"
    group, container, info = ns.sh("guest", script).split()
    gpu, offered = json.loads(info)["pci"]["pci-address"], gpus()
    assert (container, driver_of(vm, gpu)) == ("vfio", "vfio-pci")
    assert vm.exists(f"/sys/kernel/iommu_groups/{group}/devices/{gpu}")
    assert [found.get("taints") for found in offered.values()] == [None, None]
    ns.delete("pod", "guest")
    assert "renderD" in vm.run("ls", f"/sys/bus/pci/devices/{gpu}/drm")
    assert gpus() == offered

    ns.wait_running("firewall")
    assert reaches(ns, "firewall", PEER)
