"""The installed chart's policies. Every write here is a dry run or in the test's namespace."""

import pytest

from lab.agents import Agent
from lab.kube import ApiError, Kube
from tests.deploy.workloads import NETWORK

DRA = "/apis/resource.k8s.io/v1"
MERGE = "application/merge-patch+json"


def agent_token(kube, *binding):
    return kube.kubectl("-n", "drayard", "create", "token", "drayard-agent", *binding).strip()


@pytest.fixture(scope="module")
def as_node1(kube, node1):
    pod = Agent(node1.name).pod()["metadata"]["name"]
    return Kube(token=agent_token(kube, "--bound-object-kind=Pod", f"--bound-object-name={pod}"))


@pytest.fixture(scope="module")
def controller(kube):
    return Kube(
        token=kube.kubectl("-n", "drayard", "create", "token", "drayard-controller").strip()
    )


def create_slice(client, driver="gpu.drayard.io", **where):
    pool = {"name": "trial", "generation": 1, "resourceSliceCount": 1}
    body = {"metadata": {"name": "trial"}, "spec": {"driver": driver, "pool": pool, **where}}
    return client.request("POST", f"{DRA}/resourceslices?dryRun=All", body)


def patch_node(client, name, patch):
    return client.request("PATCH", f"/api/v1/nodes/{name}?dryRun=All", patch, MERGE)


def test_an_agent_writes_its_own_nodes_slices_and_no_others(as_node1, kube, node2):
    assert create_slice(as_node1, nodeName="node1")["spec"]["nodeName"] == "node1"
    for where in ({"nodeName": "node2"}, {"allNodes": True}):
        with pytest.raises(ApiError, match="may write only that node's slices"):
            create_slice(as_node1, **where)
    with pytest.raises(ApiError, match="only the slices of Drayard's drivers"):
        create_slice(as_node1, "gpu.example.com", nodeName="node1")
    theirs = kube.slices(node=node2.name)[0]["metadata"]["name"]
    with pytest.raises(ApiError, match="may write only that node's slices"):
        as_node1.request("DELETE", f"{DRA}/resourceslices/{theirs}?dryRun=All")


def test_a_token_that_belongs_to_no_pod_writes_no_slice(kube):
    with pytest.raises(ApiError, match="may write only that node's slices"):
        create_slice(Kube(token=agent_token(kube)), nodeName="node1")


def test_an_agent_annotates_its_own_node_and_no_other(as_node1):
    annotations = {"capacity.topolvm.io/trial": "1", "lvm.drayard.io/trial": "1"}
    patch = {"metadata": {"annotations": annotations}}
    stored = patch_node(as_node1, "node1", patch)["metadata"]["annotations"]
    assert annotations.items() <= stored.items()
    with pytest.raises(ApiError, match="may change only that Node"):
        patch_node(as_node1, "node2", patch)


@pytest.mark.parametrize(
    "patch",
    [
        {"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}},
        {"metadata": {"labels": {"kubernetes.io/os": None}}},
        {"metadata": {"annotations": {"notdrayard.io/a": "1"}}},
        {"metadata": {"finalizers": ["drayard.io/stay"]}},
        {"spec": {"unschedulable": True}},
    ],
    ids=str,
)
def test_an_agent_changes_nothing_else_on_its_node(as_node1, patch):
    with pytest.raises(ApiError, match="an agent may change only"):
        patch_node(as_node1, "node1", patch)


@pytest.mark.parametrize("whose", ["nobody's", "node2's", "another program's", "a Service's"])
def test_an_agent_mends_an_ip_address_but_takes_over_no_others(as_node1, kube, ns, whose):
    def owned_by(node):
        uid = kube.get("node", node)["metadata"]["uid"]
        return {"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}]}

    address, key = "198.19.18.1", "ipaddress.kubernetes.io/managed-by"
    parent = {"group": "resource.k8s.io", "resource": "resourceclaims", "name": "net"}
    before = {"node2's": owned_by("node2"), "another program's": {"labels": {key: "example.com"}}}
    ns.apply(
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "IPAddress",
            "metadata": {"name": address, **before.get(whose, {})},
            "spec": {
                "parentRef": parent | ({"resource": "services"} if "Service" in whose else {})
            },
        }
    )
    path = f"/apis/networking.k8s.io/v1/ipaddresses/{address}?dryRun=All"
    patch = {"metadata": {"labels": {key: "drayard.io"}, **owned_by("node1")}}
    if whose == "nobody's":
        assert as_node1.request("PATCH", path, patch, MERGE)["metadata"]["ownerReferences"]
    else:
        with pytest.raises(ApiError, match="only that node's addresses"):
            as_node1.request("PATCH", path, patch, MERGE)


def test_an_agent_takes_no_address_in_the_name_of_a_service(as_node1, kube):
    uid = kube.get("node", "node1")["metadata"]["uid"]
    metadata = {
        "name": "198.19.18.2",
        "labels": {"ipaddress.kubernetes.io/managed-by": "drayard.io"},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "node1", "uid": uid}],
    }

    def create(resource):
        body = {"metadata": metadata, "spec": {"parentRef": {"resource": resource, "name": "a"}}}
        return as_node1.request("POST", "/apis/networking.k8s.io/v1/ipaddresses?dryRun=All", body)

    assert create("nodes")
    with pytest.raises(ApiError, match="only that node's addresses"):
        create("services")


def test_an_agent_reads_no_secret(as_node1):
    with pytest.raises(ApiError, match="cannot get resource"):
        as_node1.request("GET", "/api/v1/namespaces/drayard/secrets/drayard-controller-tls")


def test_an_agent_reports_only_on_its_own_nodes_claims(as_node1, module_ns):
    device = {"driver": "gpu.drayard.io", "pool": "trial", "device": "trial"}

    def report(node, status):
        path = f"{claims}/{node}/status?dryRun=All"
        return as_node1.request("PATCH", path, {"status": status}, MERGE)

    claims = f"{DRA}/namespaces/{module_ns.name}/resourceclaims"
    for node in ("node1", "node2"):
        module_ns.claim(node, [{"name": "a", "exactly": {"deviceClassName": "gpu.drayard.io"}}])
        field = {"key": "metadata.name", "operator": "In", "values": [node]}
        allocation = {
            "devices": {"results": [{"request": "a", **device}]},
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [field]}]},
        }
        module_ns.patch("resourceclaim", node, {"status": {"allocation": allocation}}, "status")

    assert report("node1", {"devices": [device]})["status"]["devices"]
    with pytest.raises(ApiError, match="may report only on that node's claims"):
        report("node2", {"devices": [device]})
    with pytest.raises(ApiError, match="only its own drivers' entries"):
        report("node1", {"allocation": None})


def test_an_agent_writes_one_annotation_and_only_on_its_own_nodes_pods(as_node1, kube, ns):
    """The right is granted here, since the chart gives it only where annotations are served."""
    rule = "--verb=patch", "--resource=pods/status"
    kube.kubectl("-n", ns.name, "create", "role", "status", *rule)
    to_agent = "--role=status", "--serviceaccount=drayard:drayard-agent"
    kube.kubectl("-n", ns.name, "create", "rolebinding", "status", *to_agent)
    for node in ("node1", "node2"):
        ns.pod(node, node)
    ns.wait_running("node1", "node2")

    def patch(pod, body, subresource="/status"):
        path = f"/api/v1/namespaces/{ns.name}/pods/{pod}{subresource}?dryRun=All"
        return as_node1.request("PATCH", path, body, MERGE)

    status = {"metadata": {"annotations": {"k8s.v1.cni.cncf.io/network-status": "[]"}}}
    assert status["metadata"]["annotations"].items() <= (
        patch("node1", status)["metadata"]["annotations"].items()
    )
    with pytest.raises(ApiError, match="may annotate only that node's pods"):
        patch("node2", status)
    with pytest.raises(ApiError, match="cannot patch resource"):
        patch("node1", status, "")
    for other in (
        {"metadata": {"annotations": {"k8s.v1.cni.cncf.io/networks": "lan"}}},
        {"metadata": {"labels": {"team": "other"}}},
        {"metadata": {"finalizers": ["example.com/keep"]}},
        {"status": {"phase": "Failed"}},
    ):
        with pytest.raises(ApiError, match="may change only a pod's annotation"):
            patch("node1", other)


def test_the_controller_makes_only_its_own_kinds_of_secret_slice_and_volume(controller):
    def create(path, **body):
        return controller.request("POST", f"{path}?dryRun=All", {"metadata": {"name": "a"}, **body})

    with pytest.raises(ApiError, match="only its TLS Secret"):
        create("/api/v1/namespaces/drayard/secrets")

    assert create_slice(controller, NETWORK, allNodes=True)
    with pytest.raises(ApiError, match="only the slices of cluster-wide pools"):
        create_slice(controller, NETWORK, nodeName="node1")

    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    ours = {"csi": {"driver": "topolvm.io", "volumeHandle": "a"}}
    assert create("/api/v1/persistentvolumes", spec=spec | ours)
    with pytest.raises(ApiError, match="only the PersistentVolumes of its CSI driver"):
        create("/api/v1/persistentvolumes", spec=spec | {"hostPath": {"path": "/trial"}})


@pytest.mark.parametrize("kind", ["PersistentVolumeClaim", "Network"])
def test_the_controller_cannot_hand_an_object_to_the_garbage_collector(controller, module_ns, kind):
    name = module_ns.name
    if kind == "Network":
        version, path = "network.drayard.io/v1alpha1", "/apis/network.drayard.io/v1alpha1/networks"
        spec = {"config": {"type": "macvlan"}, "parent": "none"}
    else:
        version, path = "v1", f"/api/v1/namespaces/{name}/persistentvolumeclaims"
        size = {"requests": {"storage": "1Gi"}}
        spec = {"storageClassName": "", "accessModes": ["ReadWriteOnce"], "resources": size}
    module_ns.apply({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})

    def patch(**metadata):
        return controller.request(
            "PATCH", f"{path}/{name}?dryRun=All", {"metadata": metadata}, MERGE
        )

    assert patch(finalizers=["drayard.io/trial"])["metadata"]["finalizers"] == ["drayard.io/trial"]
    gone = {"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"}
    for change in ({"ownerReferences": [gone]}, {"labels": {"team": "other"}}):
        with pytest.raises(ApiError, match=r"the controller may (change|write) only"):
            patch(**change)


@pytest.mark.parametrize("kind", ["resourceclaims", "resourceclaimtemplates"])
def test_a_claim_that_can_crash_the_scheduler_of_1_34_is_refused(kube, module_ns, kind):
    def create(**request):
        spec = {"devices": {"requests": [{"name": "two", **request}] if request else None}}
        body = {
            "metadata": {"name": "trial"},
            "spec": spec if kind == "resourceclaims" else {"spec": spec},
        }
        return kube.request("POST", f"{DRA}/namespaces/{module_ns.name}/{kind}?dryRun=All", body)

    nic = {"deviceClassName": "cni.networking.x-k8s.io"}
    assert create()
    assert create(exactly=nic)
    assert create(exactly={"deviceClassName": "gpu.drayard.io", "count": 2})
    for request in (
        {"exactly": nic | {"count": 2}},
        {"exactly": nic | {"allocationMode": "All"}},
        {"firstAvailable": [nic | {"name": "a"}, nic | {"name": "b", "count": 2}]},
    ):
        with pytest.raises(ApiError, match=r"request 'two'.* one request for each device"):
            create(**request)


def test_an_agent_does_not_change_its_cordons(as_node1):
    patch = {"metadata": {"annotations": {"drayard.io/cordons": '{"version":1}'}}}
    with pytest.raises(ApiError, match="may not change its node's cordons"):
        patch_node(as_node1, "node1", patch)
