"""An aligned claim on the VM's two PCIe roots."""

import pytest
import yaml

from tests.drayard.scheduling.objects import ROOT
from tests.drayard.scheduling.running import drayard

pytestmark = pytest.mark.exclusive("vm-gpus", "vm-nics")


def roots(ns, pod):
    root = {
        (resource_slice["spec"]["pool"]["name"], device["name"]): device["attributes"].get(ROOT)
        for resource_slice in ns.kube.slices("vm")
        for device in resource_slice["spec"]["devices"]
    }
    results = ns.claims_of(pod)[0]["status"]["allocation"]["devices"]["results"]
    return {result["request"]: root[result["pool"], result["device"]] for result in results}


def test_an_aligned_claim_gets_each_gpu_with_the_nic_beside_it(vm, ns):
    flags = "--gpu 2 --nic bandwidth=10M --volume size=64Mi,mount=/scratch --aligned"
    ns.apply(yaml.safe_load(drayard(f"claim train {flags}")))
    ns.pod("train", templates=["train"])
    ns.wait_running("train")

    seen = ns.sh("train", "ls /dev/dri /sys/class/net; grep /scratch /proc/mounts")
    assert (seen.count("renderD"), seen.count("net1"), seen.count("net2")) == (2, 1, 1)
    given = roots(ns, "train")
    assert given["gpu0"] == given["net0"] != given["gpu1"] == given["net1"]
    assert f"{ns.name}/train (64Mi)" in drayard("get volumes --node vm -o wide")


@pytest.mark.slow
def test_a_gpu_a_share_of_a_networks_parent_and_an_encrypted_volume_are_on_one_root(vm, ns):
    spec = {"config": {"type": "macvlan"}, "parent": "eth2"}
    spec["nodeSelector"] = {"kubernetes.io/hostname": vm.name}
    kind = {"apiVersion": "network.drayard.io/v1alpha1", "kind": "Network"}
    ns.apply(kind | {"metadata": {"name": "beside-the-gpu"}, "spec": spec})
    flags = "--gpu 1 --nic network=beside-the-gpu,10M --volume 64Mi,aligned,encrypted --aligned"
    ns.apply(yaml.safe_load(drayard(f"claim train {flags}")))
    ns.pod("train", templates=["train"])
    ns.wait_running("train")

    given = roots(ns, "train")
    assert given["gpu"] == given["net-nic"] == given["disk"]
    assert f"{ns.name}/train (10M)" in drayard("get device vm/eth2")
    assert f"{ns.name}/train (64Mi encrypted)" in drayard("get volumes --node vm -o wide")
