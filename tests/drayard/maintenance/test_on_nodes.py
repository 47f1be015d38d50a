"""The commands, against the chart's agent and the real scheduler and Eviction API."""

import pytest

from dra import cordons, slices
from lab.programs import wait_for
from tests.drayard.scheduling import objects
from tests.drayard.scheduling.running import cells, drayard

NETWORK = "cni.dra.networking.x-k8s.io"
NICS = ("cord1", "cord2")


@pytest.fixture(scope="module")
def nics(node1, module_hardware, module_config, kube):
    for name in NICS:
        module_hardware.nic(node1, name)
    pool = {"ranges": [{"subnet": "198.19.77.0/24"}]}
    network = {"name": "corded", "parent": "cord2", "config": {"type": "macvlan"}, "pool": pool}
    module_config.agents({"nics": [{"match": {"name": "cord*"}}], "networks": [network]})
    wait_for("the NICs", lambda: taints(kube).keys() == set(NICS))


@pytest.fixture(autouse=True)
def _in_service_afterwards(nics, kube):
    yield
    drayard("uncordon node1/cord1 node1/cord2")
    wait_for("no taint", lambda: not any(taints(kube).values()))


def taints(kube):
    named = (
        (device["attributes"].get("name", {}).get("string"), device)
        for device in kube.devices("node1", NETWORK)
    )
    return {
        name: [taint["key"] for taint in device.get("taints", ())]
        for name, device in named
        if name in NICS
    }


def template(ns, name, device_class, selected, **more):
    demand = objects.demand(device_class, f'device.attributes["{NETWORK}"].{selected}', **more)
    devices = {"requests": [{"name": "net", "exactly": demand}]}
    if device_class != "network.drayard.io":
        parameters = {"apiVersion": "cni.networking.x-k8s.io/v1alpha1", "kind": "CNI"}
        parameters["config"] = {"type": "macvlan"}
        devices["config"] = [{"opaque": {"driver": NETWORK, "parameters": parameters}}]
    kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate"}
    ns.apply(kind | {"metadata": {"name": name}, "spec": {"spec": {"devices": devices}}})


def test_a_cordon_keeps_its_pod_and_admits_no_other_even_one_that_tolerates_it(ns, kube):
    share = {"capacity": {"bandwidth": "100M"}}
    template(ns, "plain", "cni.networking.x-k8s.io", 'name == "cord1"', **share)
    share["tolerations"] = [{"operator": "Exists"}]
    template(ns, "tolerant", "cni.networking.x-k8s.io", 'name == "cord1"', **share)
    ns.pod("old", templates=["plain"])
    ns.wait_running("old")

    assert drayard("cordon node1/cord1 --reason 'CRC errors'") == "node1/cord1 cordoned\n"
    assert taints(kube) == {"cord1": [slices.CORDONED.key], "cord2": []}
    assert drayard("cordon node1/cord1") == "node1/cord1 already cordoned\n"
    assert "Cordoned (CRC errors)" in drayard("get device node1/cord1")
    assert "cordoned (CRC errors) since" in drayard("describe device node1/cord1")
    ns.pod("new", templates=["plain"])
    ns.pod("tolerant", templates=["tolerant"])
    ns.wait_unschedulable("new")
    assert "node1: cord1 is cordoned (CRC errors)" in drayard(f"why new -n {ns.name}")
    ns.wait_event("tolerant", r"is cordoned \(CRC errors\), so claim .* does not get it")
    assert ns.get("pod", "old")["status"]["phase"] == "Running"

    assert "uncordoned; it was cordoned (CRC errors)" in drayard("uncordon node1/cord1")
    ns.wait_running("new")
    assert cordons.ANNOTATION not in kube.get("node", "node1")["metadata"]["annotations"]


def test_a_drain_warns_of_scratch_data_and_waits_for_a_budget(ns, kube):
    template(ns, "network", "network.drayard.io", 'name == "corded"')
    ns.pod("guarded", templates=["network"])
    ns.pod("cache", templates=["network"], volumes=[{"name": "tmp", "emptyDir": {}}])
    ns.pod("bystander", node="node1")
    ns.patch("pod", "guarded", {"metadata": {"labels": {"app": "guarded"}}})
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    ns.apply(kind | {"metadata": {"name": "keep"}, "spec": budget})
    ns.wait_running("guarded", "cache", "bystander")
    wait_for("the budget", lambda: ns.get("pdb", "keep")["status"]["currentHealthy"])

    rehearsal = drayard("drain node1/cord2 --dry-run")
    assert cells(rehearsal)[1] == [
        f"{ns.name}/cache",
        "corded",
        "volume tmp",
        "nothing recreates it",
    ]
    assert "guarded waits: The disruption budget keep needs 1 healthy pods" in rehearsal
    assert rehearsal.endswith("node1/cord2 is not drained until 1 pod can go (dry run)\n")
    with pytest.raises(Exception, match=f"1 pod would lose scratch data: {ns.name}/cache"):
        drayard("drain node1/cord2")
    assert taints(kube)["cord2"] == []
    assert not any("deletionTimestamp" in pod["metadata"] for pod in ns.list("pods"))

    with pytest.raises(Exception, match=r"these pods are left: .*guarded \(The disruption budget"):
        drayard("drain node1/cord2 --yes --timeout 1s")
    ns.pod("successor", templates=["network"])
    ns.wait_unschedulable("successor")

    ns.delete("pdb", "keep")
    assert drayard("drain node1/cord2 --yes").endswith("node1/cord2 drained\n")
    assert [pod["metadata"]["name"] for pod in ns.list("pods")] == ["bystander", "successor"]
