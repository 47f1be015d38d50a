"""One pod of the example job, on the VM's two rails."""

import pytest

from lab.programs import run, wait_for
from tests.cni.cluster import jobs
from tests.cni.cluster.examples import device

pytestmark = pytest.mark.exclusive("vm")

PEER = "198.19.60.126"


@pytest.fixture
def rails(kube, ns, vm, config):
    def offers_vfs(nic):
        return "vfs" in (device(kube, "vm", nic) or {}).get("capacity", ())

    run("ip", "address", "replace", f"{PEER}/25", "dev", "fabric")
    config.agents({"nics": [{"match": {"driver": "igb", "name": "eth[12]"}, "sriov": {"vfs": 1}}]})
    wait_for("the VFs to be made", lambda: all(map(offers_vfs, ("eth1", "eth2"))))
    yield
    ns.empty()
    config.undo()
    vm.sh("echo 0 | tee /sys/class/net/eth[12]/device/sriov_numvfs")
    run("ip", "address", "delete", f"{PEER}/25", "dev", "fabric")


@pytest.mark.slow
def test_each_gpu_is_listed_with_its_function_and_volume_and_each_rail_carries_its_own(ns, rails):
    network, template, _, job = jobs.documents()
    for request in template["spec"]["spec"]["devices"]["requests"]:
        if request["exactly"]["deviceClassName"] == "sriov.drayard.io":
            del request["exactly"]["selectors"][-1]  # for RDMA
    network["spec"]["pool"]["ranges"][0]["gateway"] = PEER  # so that no pod gets that address
    job["spec"] |= {"completions": 1, "parallelism": 1}
    pod_spec = job["spec"]["template"]["spec"]
    pod_spec["resourceClaims"].append({"name": "disk", "resourceClaimName": "disk"})
    pod_spec["containers"][0]["resources"]["claims"].append({"name": "disk"})
    bulk = {"cel": {"expression": 'device.attributes["lvm.drayard.io"].class == "bulk"'}}
    wanted = {"deviceClassName": "lvm.drayard.io", "capacity": {"requests": {"size": "32Mi"}}}
    ns.claim("disk", [{"name": "disk", "exactly": wanted | {"selectors": [bulk]}}])
    ns.apply(network, template, job, node="vm")
    (pod,) = jobs.running(ns, 1)

    listed = jobs.devices(ns, pod)
    assert [(gpu["rail"], gpu["interfaces"], gpu["volumes"]) for gpu in listed["gpus"]] == [
        (0, ["net1"], []),
        (1, ["net2"], ["/volumes/disk"]),
    ]
    ports = ["vm-eth1", "vm-eth2"]
    for interface, port in zip(listed["interfaces"], ports, strict=True):
        assert jobs.carriers(ns, pod, jobs.address(interface), PEER, ports) == [port]
