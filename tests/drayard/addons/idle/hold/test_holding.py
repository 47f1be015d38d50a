"""Held requests through the real kube-proxy, with the chart's controller and proxy."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import hold
from lab.agents import NAMESPACE
from lab.kube import ApiError, Kube
from lab.programs import wait_for
from tests.drayard.addons.idle.hold.trickle import (
    FROM_A_POD,
    FROM_THE_PROXY,
    deploy,
    health_checks,
    slices,
    trickle,
    wait_asleep,
    wait_awake,
    wait_pods_gone,
)
from tests.drayard.addons.idle.scene import ASLEEP, workload

pytestmark = [pytest.mark.exclusive("idle"), pytest.mark.usefixtures("node2")]

HOLD = "drayard.io/hold"
REPLICAS = 3
OF_KUBERNETES = (
    "endpointslice.kubernetes.io/managed-by=endpointslice-controller.k8s.io,"
    "kubernetes.io/service-name"
)
MERGE = "application/merge-patch+json"


@pytest.fixture(scope="module")
def client(scene):
    client = deploy(scene, "llama", replicas=REPLICAS)
    wait_for("the Service to lead somewhere", lambda: client.get("/healthz"))
    return client


def acting_as(kube, account):
    return Kube(token=kube.kubectl("-n", NAMESPACE, "create", "token", account).strip())


def test_no_request_of_a_trickle_is_lost_through_a_sleep_and_a_wake(scene, client):
    with trickle(client, mean_gap=2) as outcomes:
        wait_asleep(scene, "llama")
        wait_awake(scene, "llama")
    assert "held" in outcomes
    assert outcomes.keys() <= {"held", "direct"}, outcomes


def test_a_request_just_before_the_scale_down_is_answered(scene, client):
    """The proxy gets them, and the pod those that come before it is withdrawn."""
    wait_for("notice", lambda: scene.record("llama") and scene.replicas("llama"))
    with ThreadPoolExecutor(20) as pool:
        assert all(answer.is_whole for answer in pool.map(client.ask, [b"late"] * 20))


def test_no_connection_is_refused_while_several_pods_stop(scene, client):
    wait_for("the pods", lambda: scene.replicas("llama") and client.get("/") == FROM_A_POD)
    with health_checks(client) as statuses:
        wait_pods_gone(scene, "llama")
    assert {FROM_THE_PROXY} <= statuses.keys() <= {FROM_THE_PROXY, FROM_A_POD}, statuses


def test_the_policies_confine_the_proxy_and_the_controller(scene, client, kube):
    ns = scene.ns
    wait_asleep(scene, "llama")
    [ours] = slices(scene, "llama")
    [service, _] = hold.model("bank")
    bank = workload("bank", paused=True)
    del bank["metadata"]["annotations"]
    ns.apply(service, bank)

    proxy = acting_as(kube, "drayard-hold")
    deployments = f"/apis/apps/v1/namespaces/{ns.name}/deployments"
    woken = {"metadata": {"annotations": {ASLEEP: None}}}
    proxy.request(
        "PATCH", f"{deployments}/llama?dryRun=All", woken | {"spec": {"replicas": REPLICAS}}, MERGE
    )
    for name, patch, refusal in (
        ("bank", {}, "only a workload that has the annotation"),
        ("llama", woken | {"spec": {"replicas": 9}}, "only wake"),
        ("llama", {"spec": {"paused": True}}, "only wake"),
        ("llama", {"metadata": {"annotations": {HOLD: "bank"}}}, "only wake"),
    ):
        with pytest.raises(ApiError, match=refusal):
            proxy.request("PATCH", f"{deployments}/{name}?dryRun=All", patch, MERGE)

    def divert(author, service, selects, **changes):
        body = copy.deepcopy(ours) | changes
        body["metadata"] |= {"name": "trial", "uid": "", "resourceVersion": "", "managedFields": []}
        body["metadata"]["labels"]["kubernetes.io/service-name"] = service
        body["metadata"]["annotations"]["drayard.io/selects"] = selects
        path = f"/apis/discovery.k8s.io/v1/namespaces/{ns.name}/endpointslices?dryRun=All"
        author.request("POST", path, body)

    controller = acting_as(kube, "drayard-controller")
    divert(controller, "llama", "app=llama")
    with pytest.raises(ApiError, match="only Drayard's controller"):
        divert(kube, "llama", "app=llama")
    with pytest.raises(ApiError, match="the proxy's pods and ports"):
        divert(controller, "llama", "app=llama", ports=[{"name": "http", "port": 80}])
    with pytest.raises(ApiError, match="the selector that the slice states"):
        divert(controller, "bank", "app=llama")
    with pytest.raises(ApiError, match="selects deployment/bank, which does not name it"):
        divert(controller, "bank", "app=bank")

    def withdraw(service, **changes):
        [theirs] = wait_for(
            "its slice", lambda: ns.list("endpointslices", f"{OF_KUBERNETES}={service}")
        )
        marks = {
            "labels": {"service.kubernetes.io/headless": "drayard"},
            "annotations": {"drayard.io/selects": f"app={service}"},
        }
        path = f"/apis/discovery.k8s.io/v1/namespaces/{ns.name}/endpointslices"
        patch = {"metadata": marks, **changes}
        controller.request("PATCH", f"{path}/{theirs['metadata']['name']}?dryRun=All", patch, MERGE)

    withdraw("llama")
    with pytest.raises(ApiError, match="only its own EndpointSlices"):
        withdraw("llama", ports=[{"name": "http", "port": 1}])
    with pytest.raises(ApiError, match="selects deployment/bank, which does not name it"):
        withdraw("bank")


def test_a_service_of_another_workload_is_not_diverted_and_the_model_stays_up(scene):
    [service, _] = hold.model("shop")
    thief = workload("thief")
    thief["metadata"]["annotations"][HOLD] = "shop"
    scene.scrape("thief")
    scene.settle(thief={"enableScaleToZero": True, "retentionPeriod": "1s"})
    scene.ns.apply(service, thief, node="node1")
    wait_for("a verdict", lambda: "does not select" in scene.reported("thief").get("reason", ""))
    assert (scene.reported("thief")["state"], scene.replicas("thief")) == ("LeftAlone", 1)
    assert not slices(scene, "shop")


def test_a_request_wakes_it_with_no_prometheus_and_then_the_proxy_is_out_of_the_path(
    scene, client, module_config
):
    wait_pods_gone(scene, "llama")
    [ours] = slices(scene, "llama")
    scene.ns.delete("endpointslice", ours["metadata"]["name"], wait=False)
    module_config.controller({"idle": {"interval": "250ms"}})
    for path in ("/health", "/metrics"):
        wait_for("the proxy to answer", lambda path=path: client.get(path) == 200)
    assert scene.replicas("llama") == 0

    answer = client.ask(b"a long prompt " * 300_000)
    assert (answer.is_whole, answer.was_held) == (True, True)
    scene.ns.wait_event("llama", f"from 0 to {REPLICAS}: a request is waiting")
    wait_for("the slice to go", lambda: not slices(scene, "llama"))
    wait_for("kube-proxy to follow", lambda: not any(client.ask().was_held for _ in range(5)))
