"""More of vfio in a cluster than `make test` has time for.

python -m lab exec pytest tests/cni/cluster/multus_and_vfio_in_the_vm.py
"""

import json

import pytest

from gpu import DRIVER as GPU_DRIVER
from lab import vm as guest
from lab.agents import Agent
from lab.programs import wait_for
from tests.cni.authoring import entry, request
from tests.cni.cluster.examples import device
from tests.cni.cluster.test_vfio import FUNCTION, GPU, _allowed, driver_of, function_of  # noqa: F401
from tests.cni.multus.manifests import (
    RESOURCE_NAME,
    STATUS,
    container,
    definition,
    pod,
    whereabouts,
)

pytestmark = [pytest.mark.exclusive("vm", "vm-gpus"), pytest.mark.usefixtures("_allowed")]

RESOURCE, MAC = "intel.com/dpdk", "02:00:00:00:0d:07"
PLUGIN = {"resourceList": [{"resourceName": "dpdk", "selectors": {"drivers": ["vfio-pci"]}}]}
RULE = {"match": {"name": "eth1", "driver": "igb"}, "sriov": {"vfs": 1}, "vfio": True}


def address_of(vm, path):
    return vm.sh(f"basename $(readlink -e /sys/class/net/{path})").strip()


def test_a_definition_serves_a_function_that_the_operator_has_bound(kube, ns, vm, config):
    def offered():
        return (device(kube, "vm", "eth1") or {}).get("capacity", {})

    def is_known():
        path = kube.resource("pods").path(ns.name) + "?dryRun=All"
        return "resourceClaims" in kube.request("POST", path, only_limits)["spec"]

    config.agents({"nics": [RULE], "sriov-device-plugin": {"config": PLUGIN}})
    wait_for("the function", lambda: "vfs" in offered())
    function = address_of(vm, "eth1/device/virtfn0")
    vm.sh(
        f"cd /sys/bus/pci; echo vfio-pci >devices/{function}/driver_override;"
        f"echo {function} >drivers/igbvf/unbind; echo {function} >drivers_probe"
    )
    wait_for("the resource to be offered", lambda: RESOURCE in offered())
    containers = [container(limits={RESOURCE: "1"}), container("sidecar")]
    only_limits = pod("plain", containers=containers)
    wait_for("the controller to learn of the resource", is_known, 120)
    keys = {"type": "sriov", "vlan": 310, "ipam": whereabouts("198.19.66.0/24")}
    ns.apply(definition("fast", keys, {RESOURCE_NAME: RESOURCE}))
    ns.apply(pod("router", [{"name": "fast", "mac": MAC}], containers=containers))
    router = ns.wait_running("router")

    script = "echo $PCIDEVICE_INTEL_COM_DPDK; ls /dev/vfio | wc -l"
    assert ns.sh("router", script, container="main").split() == [function, "2"]
    assert ns.sh("router", script, container="sidecar").split() == ["0"]
    _, status = json.loads(router["metadata"]["annotations"][STATUS])
    assert (status["mac"], status["device-info"]["pci"]["pci-address"]) == (MAC, function)
    assert [address.rpartition(".")[0] for address in status["ips"]] == ["198.19.66"]
    settings = function_of(vm)
    assert (settings["address"], settings["vlan_list"]) == (MAC, [{"vlan": 310}])

    ns.delete("pod", "router")
    assert (driver_of(vm, function), function_of(vm)["vlan_list"]) == ("vfio-pci", [{}])
    ns.apply(only_limits)
    ns.wait_running("plain")
    assert ns.sh("plain", script, container="main").split() == [function, "2"]


def test_a_whole_nic_and_a_gpu_stay_offered_through_a_kill_and_come_back(kube, ns, vm, config):
    rule = {"match": {"name": "eth2", "driver": "igb"}, "bandwidth": "1G", "vfio": True}
    config.agents({"nics": [rule]} | GPU.config)
    nic, before = address_of(vm, "eth2/device"), vm.run("ip", "-br", "link", "show", "eth2")
    ns.claim(
        "nic", [request("nic", "eth2", of="vfio-nic.drayard.io")], [entry("nic", {"type": "vfio"})]
    )
    ns.pod("whole", node="vm", claims=["nic"])
    ns.wait_running("whole", GPU.start(ns, "guest", "vm"))
    assert ns.sh("whole", "echo $PCIDEVICE_DRAYARD_IO_NIC").strip() == nic
    offered = device(kube, "vm", "eth2"), kube.devices("vm", GPU_DRIVER)
    assert offered[0]["attributes"]["vfio"] == {"bool": True}

    Agent("vm").kill()
    assert ns.name not in Agent("vm").exec("drayard", "doctor", "--audit").stdout
    assert "can be bound to vfio-pci" in Agent("vm").exec("drayard", "doctor").stdout
    assert (device(kube, "vm", "eth2"), kube.devices("vm", GPU_DRIVER)) == offered
    config.agents({"nics": [rule | {"vfio": False}]} | GPU.config)
    assert device(kube, "vm", "eth2")
    assert driver_of(vm, nic) == "vfio-pci"

    ns.delete("pod", "whole", "guest")
    assert vm.sh("ls /sys/bus/pci/drivers/vfio-pci | grep -c : || true").strip() == "0"
    wait_for("eth2 to be back", lambda: vm.run("ip", "-br", "link", "show", "eth2") == before)


def test_a_gpu_that_the_host_has_open_is_refused_by_name_until_it_is_closed(ns, vm):
    opens = " ".join(f"{3 + number}</dev/dri/renderD{128 + number}" for number in range(2))
    pid = vm.sh(f"setsid sleep 600 {opens} </dev/null >/dev/null 2>&1 & echo $!").strip()
    try:
        ns.wait_event(GPU.start(ns, "guest", "vm"), rf"in use by sleep \(pid {pid}\)")
    finally:
        vm.run("kill", pid)
    ns.wait_running("guest")


@pytest.mark.disruptive
def test_a_function_and_a_gpu_are_bound_again_after_a_power_cut(ns, vm):
    def bound():
        return vm.sh("ls /sys/bus/pci/drivers/vfio-pci | grep : || true").split()

    def sees_its_nodes(name):
        return ns.attempt(name, "ls", "/dev/vfio/vfio").returncode == 0

    pods = FUNCTION.start(ns, "forwarder", "vm"), GPU.start(ns, "guest", "vm")
    ns.wait_running(*pods)
    before = bound()
    guest.reset()
    wait_for("the pods to run again", lambda: all(map(sees_its_nodes, pods)), 600)
    assert (bound(), function_of(vm)["address"]) == (before, "02:00:00:00:0d:01")
    ns.delete("pod", *pods)
    assert bound() == []
