"""The functions of the VM's SR-IOV NIC, under the names of the device plugin's resources."""

import pytest

from lab.programs import wait_for
from tests.cni.authoring import request
from tests.cni.cluster.examples import device, wait_offered

pytestmark = pytest.mark.exclusive("vm")

PF = {"driver": "igb", "name": "eth1"}
LOW, HIGH = "example.com/low", "example.com/high"
RESOURCES = [
    {"resourceName": "low", "selectors": {"drivers": ["igbvf"], "pfNames": ["eth1#0"]}},
    {"resourceName": "high", "selectors": [{"vendors": ["8086"], "pfNames": ["eth1"]}]},
]


@pytest.fixture
def functions(kube, ns, vm, config):
    """The PCI addresses of three, by their number."""
    plugin = {"config": {"resourceList": RESOURCES}, "resource-prefix": "example.com"}
    network = {"name": "fast", "config": {"type": "sriov"}, "resource-name": HIGH}
    rule = {"match": PF, "sriov": {"vfs": 3}}
    config.agents({"nics": [rule], "networks": [network], "sriov-device-plugin": plugin})

    def counted():
        capacity = (device(kube, "vm", "eth1") or {}).get("capacity", {})
        return [capacity.get(name, {}).get("value") for name in (LOW, HIGH)] == ["1", "2"]

    try:
        wait_for("the resources to be counted", counted)
        links = vm.sh("readlink /sys/class/net/eth1/device/virtfn[012]").split()
        yield [link.removeprefix("../") for link in links]
    finally:
        ns.empty()
        config.undo()
        vm.sh("echo 0 >/sys/class/net/eth1/device/sriov_numvfs")


@pytest.mark.slow
def test_a_resources_network_is_ready_only_by_its_functions_and_hands_out_only_those(
    kube, ns, functions
):
    wait_offered(kube, "vm", "fast")
    assert not device(kube, "node1", "fast")
    function = {"deviceClassName": "sriov.drayard.io", "capacity": {"requests": {HIGH: "1"}}}
    for pod in "abc":
        ns.claim(
            pod,
            [request("net", "fast", of="network.drayard.io"), {"name": "vf", "exactly": function}],
        )
    for pod in "ab":
        ns.pod(pod, claims=[pod])
    ns.wait_running("a", "b")
    given = {ns.sh(pod, "basename $(readlink /sys/class/net/net1/device)").strip() for pod in "ab"}
    assert given == set(functions[1:])
    ns.pod("c", claims=["c"])
    assert "cannot allocate all claims" in ns.wait_unschedulable("c")
