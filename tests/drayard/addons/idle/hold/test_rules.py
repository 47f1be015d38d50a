import msgspec
import pytest

from dra.kube.services import Service
from drayard.addons.idle.hold import rules, slices
from drayard.addons.idle.workloads import HOLD, Deployment
from tests.drayard.addons.idle.scene import workload


def deployment(name, *, hold="api", app="llama", **keys):
    document = workload(name, **keys)
    document["metadata"]["annotations"][HOLD] = hold
    document["spec"]["template"]["metadata"]["labels"] = {"app": app, "tier": "gpu"}
    return msgspec.convert(document, Deployment)


def service(**spec):
    usual = {"clusterIP": "198.51.100.9", "selector": {"app": "llama"}, "ports": [{"port": 80}]}
    return msgspec.convert({"metadata": {"name": "api"}, "spec": usual | spec}, Service)


@pytest.mark.parametrize(
    ("spec", "why"),
    [
        ({"selector": {}}, "does not select"),
        ({"selector": {"app": "llama", "tier": "cpu"}}, "does not select"),
        ({"clusterIP": "None"}, "not headless"),
        ({"publishNotReadyAddresses": True}, "not ready"),
        ({"internalTrafficPolicy": "Local"}, "another node"),
        ({"ports": [{"port": 53, "protocol": "UDP"}]}, "no port for plain HTTP/1"),
        ({"ports": [{"port": 80, "appProtocol": "kubernetes.io/h2c"}]}, "no port for plain"),
    ],
)
def test_a_service_that_cannot_be_held_is_refused_with_the_cause(spec, why):
    assert why in rules.why_not_held(deployment("llama"), service(**spec), [])


def test_each_running_workload_behind_the_service_must_ask_for_it():
    def why(neighbour):
        return rules.why_not_held(deployment("llama"), service(), [neighbour])

    assert "also selects deployment/canary" in why(deployment("canary", hold="other"))
    assert not why(deployment("canary", hold=" other,\r\napi "))
    assert not why(deployment("canary", hold="other", replicas=0))
    assert not why(deployment("web", hold="other", app="web"))


def test_only_the_ports_that_may_speak_http_1_are_held():
    names = ("http", "grpc", "https-admin", "metrics")
    ports = [{"name": name, "port": 80 + number} for number, name in enumerate(names)]
    assert [port.name for port in rules.http_ports(service(ports=ports))] == ["http", "metrics"]


def test_a_request_wakes_the_variants_that_are_behind_no_service_too():
    decode, prefill = (deployment(name, model="llama") for name in ("decode", "prefill"))
    wakes = rules.wakes([decode], [prefill, deployment("other"), decode])
    assert [variant.name for variant in wakes.variants] == ["decode", "prefill"]


def test_every_port_of_the_proxy_is_tried_once():
    candidates = slices.candidate_ports(service(), service().spec.ports[0])
    assert sorted(next(candidates) for _ in slices.PORTS) == list(slices.PORTS)
