import pytest
from msgspec import convert

from drayard.explain.workloads import Workload, why_workload
from drayard.scheduling.pods import Event, Pod


def ask(kind, body, pods=(), events=()):
    workload = convert({"metadata": {"name": "w", "namespace": "web"}} | body, Workload)
    pods = [convert(pod, Pod) for pod in pods]
    return why_workload(kind, workload, pods, [], [convert(event, Event) for event in events])


def refused(message, time="2026-01-01T10:00:00Z"):
    body = {"type": "Warning", "reason": "FailedCreate", "message": message, "lastTimestamp": time}
    return {"metadata": {}} | body


def test_a_sleeping_model_names_the_service_that_wakes_it():
    marks = {"drayard.io/asleep": "{}", "drayard.io/hold": "llama"}
    answer = ask("deployment", {"metadata": {"annotations": marks}, "spec": {"replicas": 0}})
    assert answer.state == "stopped"
    assert "a request to the Service llama is held" in answer.reasons[0].text


@pytest.mark.parametrize(
    ("message", "kind"),
    [("exceeded DeviceQuota q: size", "quota"), ("failed calling webhook", "webhook")],
)
def test_a_usual_refusal_has_its_own_kind(message, kind):
    (reason,) = ask("job", {}, events=[refused(message)]).reasons
    assert reason.kind == kind


def test_a_refusal_from_before_the_newest_pod_is_not_given_as_the_cause():
    pod = {"metadata": {"creationTimestamp": "2026-01-01T11:00:00Z"}}
    (reason,) = ask("job", {"spec": {"parallelism": 2}}, [pod], [refused("old")]).reasons
    assert reason.doubt


def test_a_job_wants_no_more_pods_than_it_has_completions_left():
    body = {"spec": {"parallelism": 5, "completions": 6}, "status": {"succeeded": 4}}
    assert "0 of 2 pods" in ask("job", body).summary
