"""The chart's webhook, with its two replicas, and the real scheduler."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.agents import Controller
from lab.kube import ApiError
from lab.namespace import Namespace
from lab.programs import wait_for
from lvm.api import accounting
from tests.drayard.scheduling import objects
from tests.drayard.scheduling.running import cells, drayard

NETWORK = "cni.dra.networking.x-k8s.io"
KIND = {"apiVersion": "drayard.io/v1alpha1", "kind": "DeviceQuota"}


def quota(ns, **hard):
    example = "{bandwidth: 1500M, size: 2Ti, throughput: 1Gi}"
    ns.example("device-quota.yaml", replace={example: json.dumps(hard)})
    wait_for("its count", lambda: status(ns).get("hard") == hard)
    # The API server's own copies of the quota and of the webhook's scope follow by a moment.
    wait_for("the webhook", lambda: "negative" in refusal(nic, ns, "probe", "-1", dry_run=True))


def status(ns):
    return ns.get("devicequota", "team").get("status", {})


def settled(ns, **used):
    def is_settled():
        found = status(ns)
        return found["used"] == used and not found.get("reservations")

    wait_for(f"the use to be {used}", is_settled)


def nic(ns, name, bandwidth=None, *, called="eth1", dry_run=False):
    selector = f'device.attributes["{NETWORK}"].name == "{called}"'
    capacity = bandwidth and {"bandwidth": bandwidth}
    demand = objects.demand("cni.networking.x-k8s.io", selector, capacity=capacity)
    claim = objects.claim(name, {"nic": demand}, namespace=ns.name)
    path = ns.kube.resource("resourceclaims").path(ns.name)
    return ns.kube.request("POST", path + "?dryRun=All" * dry_run, claim)


def refusal(make, *arguments, **keywords):
    try:
        make(*arguments, **keywords)
    except ApiError as error:
        return str(error)
    return ""


def test_of_claims_that_arrive_together_only_those_that_fit_are_made(ns, node1):
    quota(ns, bandwidth="1500M")
    with ThreadPoolExecutor(30) as threads:
        said = list(threads.map(lambda n: refusal(nic, ns, f"c{n}", "200M"), range(30)))

    made = [claim["metadata"]["name"] for claim in ns.list("resourceclaims")]
    assert len(made) == said.count("") == 7
    assert all("needs 200M of bandwidth where 1400M of 1500M" in text for text in said if text)
    settled(ns, bandwidth="1400M")

    assert not refusal(nic, ns, "trial", "100M", dry_run=True)
    ns.delete("resourceclaim", *made[1:4])
    settled(ns, bandwidth="800M")
    assert "needs 1G of bandwidth where 800M" in refusal(nic, ns, "whole")
    assert "negative bandwidth, -1G" in refusal(nic, ns, "credit", "-1G")


def test_claims_that_waited_for_a_larger_nic_are_not_all_allocated(ns, node1):
    quota(ns, bandwidth="150G")
    for name in "ab":
        nic(ns, name, called=ns.name)
    node = objects.node(ns.name, labels={"site": ns.name})
    fast = {"type": "nic", "name": ns.name}
    devices = [objects.device(name, fast, capacity={"bandwidth": "100G"}) for name in "xy"]
    published = objects.resource_slice(ns.name, devices, driver=NETWORK, pool=f"{ns.name}/nic")
    ns.apply(node, published)
    ns.kube.patch("node", ns.name, {"status": node["status"]}, subresource="status")
    settled(ns, bandwidth="200G")

    ns.apply(*(objects.pod(name, name, namespace=ns.name) for name in "ab"))

    def refused():
        conditions = (pod["status"].get("conditions", ()) for pod in ns.list("pods"))
        return [each for found in conditions for each in found if "exceeded" in str(each)]

    wait_for("the scheduler to be refused", refused)
    wait_for("one claim to be allocated", lambda: status(ns)["allocated"] == {"bandwidth": "100G"})
    assert cells(drayard(f"get usage -n {ns.name}")) == [
        ["NAMESPACE", "GPUS", "BANDWIDTH", "ADDRESSES", "SIZE", "QUOTA"],
        [ns.name, "0", "100G", "0", "0", "team: bandwidth 200G/150G"],
    ]
    items = json.loads(drayard("get usage -A -o json"))["items"]
    assert [item["held"]["bandwidth"] for item in items if item["namespace"] == ns.name] == [10**11]


def test_pvcs_inline_volumes_and_scratch_share_the_bytes(ns, node1):
    for name, provisioner in (("ours", "topolvm.io"), ("theirs", "example.com/nfs")):
        ns.apply(
            {
                "apiVersion": "storage.k8s.io/v1",
                "kind": "StorageClass",
                "metadata": {"name": f"{ns.name}-{name}"},
                "provisioner": provisioner,
                "volumeBindingMode": "WaitForFirstConsumer",
            }
        )

    def pvc(name, size, storage_class="ours"):
        spec = {
            "storageClassName": f"{ns.name}-{storage_class}",
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": size}},
        }
        kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
        ns.apply(kind | {"metadata": {"name": name}, "spec": spec})

    def inline(name, gibibytes):
        csi = {"driver": "topolvm.io", "volumeAttributes": {"topolvm.io/size": gibibytes}}
        ns.pod(name, volumes=[{"name": "v", "csi": csi}], nodeSelector={"site": "nowhere"})

    def scratch(name, size):
        demand = objects.demand("lvm.drayard.io", capacity={"size": size})
        ns.claim(name, [{"name": "disk", "exactly": demand}])

    pvc("earlier", "4Gi")
    quota(ns, size="10Gi")
    pvc("elsewhere", "1Ti", "theirs")
    inline("small", "2")
    scratch("tmp", "3Gi")
    settled(ns, size="9Gi")
    for make, size in ((pvc, "2Gi"), (inline, "2"), (scratch, "2Gi")):
        assert "needs 2Gi of size where 9Gi of 10Gi is taken" in refusal(make, "more", size)


@pytest.mark.parametrize(
    "hard", [{"bandwith": "1G"}, {"size": "-1"}, {"size": -1}, {"size": "2TB"}]
)
def test_a_quota_that_would_cap_nothing_is_refused(module_ns, node1, hard):
    with pytest.raises(ApiError, match=r"each key is one of|write a quantity"):
        module_ns.apply(KIND | {"metadata": {"name": "bad"}, "spec": {"hard": hard}})


@pytest.mark.disruptive
def test_without_the_controller_only_namespaces_with_a_quota_are_closed(ns, kube):
    quota(ns, bandwidth="1G")
    with Namespace.temporary(kube, "free") as other, Controller().stopped():
        assert "quota.drayard.io" in refusal(nic, ns, "a", "100M")
        assert not refusal(nic, other, "a", "100M")
        other.example("device-quota.yaml")
        wait_for("a refusal", lambda: "not counted" in refusal(nic, other, "b", "1M", dry_run=True))


def test_a_dataset_counts_for_each_node_when_it_is_made_and_when_it_grows(ns, node1):
    account = accounting.encode(accounting.Account(1, {ns.name: accounting.ClassAccount(0, 1)}))
    for number in range(3):
        node = objects.node(f"{ns.name}-{number}")
        ns.apply(
            node
            | {"metadata": node["metadata"] | {"annotations": {accounting.ANNOTATION: account}}}
        )
    quota(ns, size="10Gi")

    def dataset(size):
        fill = {"containers": [{"name": "get", "image": "busybox:1.37"}]}
        kind = {"apiVersion": "lvm.drayard.io/v1alpha1", "kind": "Dataset"}
        spec = {"deviceClass": ns.name, "size": size, "fill": fill}
        ns.apply(kind | {"metadata": {"name": "model"}, "spec": spec})

    assert "needs 12Gi of size" in refusal(dataset, "4Gi")
    dataset("2Gi")
    assert "needs 6Gi of size where 6Gi of 10Gi is taken" in refusal(dataset, "4Gi")
    dataset("3Gi")
    settled(ns, size="9Gi")
