"""Models sleep while things change around them. It is slow, so name the file to run it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import hold, release
from lab.agents import NAMESPACE
from lab.namespace import Namespace
from lab.programs import run, wait_for
from tests.drayard.addons.idle.hold.trickle import (
    FROM_A_POD,
    FROM_THE_PROXY,
    deploy,
    health_checks,
    slices,
    wait_asleep,
    wait_awake,
)

pytestmark = pytest.mark.exclusive("idle")


def check_given_back(scene, client, name):
    wait_awake(scene, name)
    wait_for("the slice to go", lambda: not slices(scene, name))
    wait_for("its own pod to answer", lambda: client.get("/") == FROM_A_POD)
    assert client.ask().is_whole


def withdrawn(scene, name):
    labels = f"service.kubernetes.io/headless=drayard,kubernetes.io/service-name={name}"
    return scene.ns.list("endpointslices", labels)


def wait_withdrawn(scene, client, name):
    wait_for("its pods to be withdrawn", lambda: withdrawn(scene, name), 120)
    wait_for("kube-proxy to follow", lambda: client.get("/healthz") == FROM_THE_PROXY)


def test_a_flood_at_a_model_that_cannot_start_leaves_its_namesake_alone(scene, kube):
    with Namespace.temporary(kube, "flooded") as ns, ThreadPoolExecutor(600) as pool:
        service, stuck = hold.model("twin")
        ns.apply(service, stuck, node="nowhere")
        flooded, client = hold.Client(ns, "twin"), deploy(scene, "twin")
        wait_asleep(scene, "twin")
        wait_for("the proxy", lambda: flooded.get("/healthz") == 200)
        flood = [pool.submit(flooded.ask) for _ in range(600)]
        wait_for("a refusal", lambda: any(request.done() for request in flood))
        assert client.ask().is_whole
        assert (
            256
            <= hold.Proxy().metric("drayard_hold_waiting_requests", model_namespace=ns.name)
            <= 512
        )

        ns.apply(stuck, node="node1")
        answers = [request.result() for request in flood]
        assert {(answer.status, answer.is_whole) for answer in answers} == {
            (200, True),
            (503, False),
        }


def test_a_statefulset_is_held_and_its_variant_wakes_with_it(scene):
    service, decode = hold.model("decode")
    decode["kind"] = "StatefulSet"
    service["spec"]["ports"].append({"name": "admin", "port": 81, "targetPort": 9})
    scene.scrape("decode", replicas=2)
    scene.settle(decode={"enableScaleToZero": True, "retentionPeriod": "1s"})
    scene.ns.apply(service, decode, node="node1")
    scene.add("prefill", model="decode", scraped=False)
    wait_asleep(scene, "statefulset/decode")
    wait_asleep(scene, "prefill")
    assert hold.Client(scene.ns, "decode").ask().is_whole
    scene.ns.wait_event("prefill", "from 0 to 1: a request is waiting")


def test_a_model_is_woken_when_no_proxy_is_left(scene, kube):
    client = deploy(scene, "alone")
    wait_asleep(scene, "alone")
    replicas = len(hold.Proxy().pods())
    try:
        kube.patch("deployment", hold.NAME, {"spec": {"replicas": 0}}, NAMESPACE)
        check_given_back(scene, client, "alone")
        scene.ns.wait_event("alone", "from 0 to 1: .*no pod of the proxy")
    finally:
        kube.patch("deployment", hold.NAME, {"spec": {"replicas": replicas}}, NAMESPACE)
        hold.Proxy().wait_ready()


def test_a_model_is_woken_when_its_service_comes_to_select_other_pods(scene):
    deploy(scene, "moved", replicas=2)
    wait_asleep(scene, "moved")
    scene.ns.patch("service", "moved", {"spec": {"selector": {"app": "other"}}})
    wait_for("the slice to go", lambda: not slices(scene, "moved"))
    scene.ns.wait_event("moved", "from 0 to 2: .*does not select")


def test_withdrawn_pods_come_back_however_the_sleep_is_called_off(scene, config):
    def kubectl(*arguments):
        return lambda: scene.kube.kubectl("-n", scene.ns.name, *arguments)

    def settle(retention):
        scene.settle(back={"enableScaleToZero": True, "retentionPeriod": retention})

    config.controller({"idle": {"drain-period": "1h"}})
    client = deploy(scene, "back", replicas=2)
    scene.scrape("back", replicas=3)
    ways = {
        "a request": client.ask,
        "a longer retention period": lambda: settle("1h"),
        "another size": kubectl("scale", "deployment/back", "--replicas=3"),
        "a rollout": kubectl("set", "env", "deployment/back", "VERSION=2"),
        "its undoing": kubectl("rollout", "undo", "deployment/back"),
        "opting out": kubectl(
            "annotate", "deployment/back", "drayard.io/hold-", "drayard.io/model-id-"
        ),
    }
    for way, call_off in ways.items():
        settle("3s")
        wait_withdrawn(scene, client, "back")
        with health_checks(client) as statuses:
            call_off()
            wait_for(f"a pod to answer after {way}", lambda seen=statuses: seen[FROM_A_POD])
        # A rollout stops pods that have no preStop hook, which may refuse some by themselves.
        assert None not in statuses or way in ("a rollout", "its undoing"), (way, statuses)


@pytest.mark.disruptive
@pytest.mark.parametrize("how", ["uninstalled", "disabled"])
def test_no_service_is_left_pointing_at_nothing(scene, config, how):
    drowsy = f"{how}-drowsy"
    client = deploy(scene, how)
    wait_asleep(scene, how)
    config.controller({"idle": {"drain-period": "1h"}})
    drowsy_client = deploy(scene, drowsy, replicas=2, retention="40s")
    wait_withdrawn(scene, drowsy_client, drowsy)
    try:
        if how == "uninstalled":
            run("helm", "uninstall", release.NAME, "-n", NAMESPACE)
        else:
            release.install("--set=hold.enabled=false")
        check_given_back(scene, client, how)
        check_given_back(scene, drowsy_client, drowsy)
    finally:
        release.install()
        release.wait_ready()
