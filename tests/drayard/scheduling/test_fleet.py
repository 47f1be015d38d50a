"""Agents that are away, cordons, Datasets, vfio and slow starts, in `why` and `get`."""

import pytest
from msgspec import convert

from agent import report
from dra import cordons
from drayard.doctor import fleet, rollout
from drayard.scheduling import usage
from drayard.scheduling.pods import Event
from drayard.scheduling.why import why
from lvm.api import dataset
from tests.drayard.scheduling import objects
from tests.drayard.scheduling.objects import agents, annotated, demand, device, holder, node, share
from tests.drayard.scheduling.test_storage import lines, logical_volume
from tests.drayard.scheduling.test_tables import rows

GPU, LVM = "gpu.drayard.io", "lvm.drayard.io"
RUNNING = {"state": {"running": {"startedAt": "2026-01-01T10:00:00Z"}}}
CRASHED = {
    "state": {"waiting": {"reason": "CrashLoopBackOff"}},
    "lastState": {"terminated": {"exitCode": 1, "message": "starting\nnics: unknown key\n"}},
}
UNREGISTERED = f"{GPU}: the kubelet has not registered it yet"


def reporting(since="2026-01-01T10:00:05Z", **said):
    return annotated(node("a"), {report.ANNOTATION: {"version": 1, "since": since, **said}})


def cards(**traits):
    card = device("gpu-0", {"type": "gpu", "vfio": False}, **traits)
    return objects.resource_slice("a", [card], driver=GPU, pool="a/gpu")


def ask(*things, wanted=None, config=(), **rest):
    mine = objects.claim("mine", {"r": wanted or demand(GPU)})
    mine["spec"]["devices"]["config"] = list(config)
    classes = objects.device_class(GPU, GPU), objects.device_class(dataset.DEVICE_CLASS, LVM)
    world = objects.cluster(*classes, mine, objects.pod("p", "mine"), *things, **rest)
    return why(world, world.pods["web/p"])


@pytest.mark.parametrize(
    ("machine", "pods", "words"),
    [
        (reporting(), {}, "the agent on a is not running: it has no pod"),
        (node("a"), {"b": RUNNING}, "no agent runs on this node"),
        (node("a"), {"a": CRASHED}, "the agent on a has exited with code 1: nics: unknown key"),
        (node("a"), {"a": {"state": {"waiting": {"reason": "ErrImagePull"}}}}, "ErrImagePull"),
        (reporting(notReady=[UNREGISTERED]), {"a": RUNNING}, f"on a is not ready: {UNREGISTERED}"),
        (reporting("2025-01-01T00:00:00Z", notReady=["old"]), {"a": RUNNING}, "gives no reason"),
    ],
)
def test_a_node_without_devices_says_what_is_wrong_with_its_agent(machine, pods, words):
    no_device, cause, _ = lines(ask(machine, agents=agents(**pods)))
    assert no_device == f"a: no device of class {GPU}"
    assert words in cause


def test_slices_that_outlive_their_agent_leave_a_doubt_and_another_drivers_trouble_leaves_none():
    assert ask(reporting(), cards()).state == "unsure"
    other = reporting(notReady=[f"{LVM}: lvm hangs"])
    assert ask(other, cards(), agents=agents(a=RUNNING)).state == "fits"


def test_an_agent_outside_a_pod_is_down_only_once_its_slices_have_gone():
    assert ask(reporting(standalone=True), cards()).state == "fits"
    assert "is not running" in lines(ask(reporting(standalone=True)))[1]


def test_a_user_who_may_not_see_the_agents_is_not_told_that_they_are_down():
    answer = ask(reporting(), cards(), unseen=frozenset({"agents"}))
    assert answer.state == "fits"


def test_a_pod_on_a_node_whose_agent_is_away_is_told_so_before_any_event():
    held = holder("mine", share(cards(), "gpu-0"), on="a")
    world = objects.cluster(reporting(), held, objects.pod("p", "mine", nodeName="a"))
    assert lines(why(world, world.pods["web/p"]))[0].startswith("the agent on a is not running")


def test_what_is_held_or_stored_stays_listed_while_the_agent_is_away():
    held = holder("c", share(cards(), "gpu-0"), on="a", pod="job")
    machine = objects.storage_node("a", ssd=10)
    world = objects.cluster(machine, held, volumes=logical_volume("pv-1", "4Gi"))
    away = "AgentDown,NotPublished"
    assert rows(usage.volumes(world)) == [
        ["a", "ssd", "volume-group", "10Gi", "4Gi", "6Gi", away, "pv:pv-1 (4Gi)"]
    ]
    assert rows(usage.devices(world))[0] == ["a", "gpu-0", "gpu", "1", "1", "0", away, "web/job"]
    assert {row[6] for row in rows(usage.nodes(world))} == {away}
    unreported = {"version": 1, "cordons": [{"target": "ssd", "driver": LVM}, {"target": "gpu-0"}]}
    annotated(machine, {cordons.ANNOTATION: unreported})
    world = objects.cluster(machine, held, volumes=logical_volume("pv-1", "4Gi"))
    assert [row[6] for row in rows(usage.devices(world))] == ["AgentDown,Cordoned"] * 2


def test_doctor_names_the_nodes_of_agents_that_are_unready_or_refused_their_config():
    machine = reporting(notReady=[UNREGISTERED], configRefused="nics: unknown key")
    world = objects.cluster(machine, node("b"), node("c"), agents=agents(a=RUNNING, b=CRASHED))
    found = [*rollout.check_nodes(world), *rollout.check_configs(world, {})]
    assert [(finding.status, finding.detail) for finding in found] == [
        ("failed", f"the agent on a is not ready: {UNREGISTERED}"),
        ("failed", "the agent on b has exited with code 1: nics: unknown key"),
        ("failed", "the agent on a refused the config: nics: unknown key"),
    ]


@pytest.mark.parametrize("has_taints", [True, False])
def test_a_cordon_and_its_reason_are_shown_with_and_without_device_taints(has_taints):
    cordon = {"version": 1, "cordons": [{"target": "gpu-0", "driver": GPU, "reason": "fan"}]}
    covered = {"version": 1, "devices": [{"driver": GPU, "type": "gpu", "name": "gpu-0"}]}
    marks = {cordons.ANNOTATION: cordon, cordons.REPORT_PREFIX + GPU: covered}
    things = [annotated(node("a"), marks)]
    things += [cards(taints=[{"key": "drayard.io/cordoned", "effect": "NoSchedule"}])] * has_taints
    assert lines(ask(*things))[-2:] == [
        "a: gpu-0 is cordoned (fan)",
        "  fix: `drayard uncordon a/gpu-0` puts it back in service",
    ]
    world = objects.cluster(*things)
    assert [(row[1], row[6]) for row in rows(usage.devices(world))] == [("gpu-0", "Cordoned (fan)")]
    assert fleet.check_cordons(world.nodes.values())[0].detail == "a/gpu-0 is cordoned (fan)"


@pytest.mark.parametrize(
    ("named", "words"),
    [
        (("web", "llama"), "a: the Dataset web/llama is being filled (3Gi so far)"),
        (("web", "llama"), "b: the Dataset web/llama could not be filled: exit code 7"),
        (("web", "llama"), "c: the Dataset web/llama does not select this node"),
        (("web", "lama"), "  fix: did you mean 'llama'?"),
        (("ml", "llama"), "the Dataset ml/llama is in another namespace, so the agent refuses it"),
    ],
)
def test_a_pod_that_waits_for_a_dataset_is_told_how_the_fill_goes(named, words):
    copies = [
        {"name": "a", "phase": "Filling", "used": "3Gi", "pod": "fill-a"},
        {"name": "b", "phase": "Failed", "message": "exit code 7", "pod": "fill-b"},
    ]
    body = {
        "metadata": {"name": "llama", "namespace": "web"},
        "spec": {"size": "9Gi", "fill": {}, "nodeSelector": {"pool": "x"}},
        "status": {"nodes": copies},
    }
    rest = {"datasets": {"web/llama": convert(body, dataset.Dataset)}, "unloaded": frozenset()}
    wanted = demand(dataset.DEVICE_CLASS, dataset.selector(*named))
    assert words in lines(ask(*map(node, "abc"), wanted=wanted, **rest))


def test_a_claim_for_vfio_is_told_of_a_device_that_is_kept_from_it():
    config = [{"opaque": {"driver": GPU, "parameters": {"kind": "Gpu", "vfio": True}}}]
    answer = ask(node("a"), cards(), config=config)
    assert (answer.state, answer.reasons[0].kind) == ("blocked", "vfio")


def at(second):
    return f"2026-01-01T10:{second // 60:02}:{second % 60:02}Z"


def started(*, attached, restarts=0):
    pod = objects.pod("p", "mine", nodeName="a")
    pod["metadata"]["creationTimestamp"] = at(0)
    container = {
        "name": "main",
        "restartCount": restarts,
        "state": {"running": {"startedAt": at(90)}},
    }
    conditions = [{"type": "PodScheduled", "status": "True", "lastTransitionTime": at(3)}]
    pod["status"] = {"phase": "Running", "conditions": conditions, "containerStatuses": [container]}
    result = share(objects.resource_slice("a", []), "nic")
    ready = {"type": "Ready", "status": "True", "reason": "", "message": ""}
    entry = {"conditions": [ready | {"lastTransitionTime": at(attached)}], "networkData": {}}
    held = holder("mine", result)
    held["status"]["devices"] = [result | entry]
    events = [
        {"type": "Warning", "reason": "FailedPrepareDynamicResources", "message": "not registered"},
        {"type": "Normal", "reason": "Pulled", "firstTimestamp": at(70)},
    ]
    world = objects.cluster(pod, held)
    answer = why(
        world, world.pods["web/p"], [convert({"metadata": {}} | each, Event) for each in events]
    )
    return [(stage.name, stage.seconds, stage.delay) for stage in answer.stages]


def test_a_slow_start_is_split_into_its_stages():
    assert started(attached=75) == [
        ("scheduling", 3, ""),
        ("prepare", 67, "not registered"),
        ("attach", 5, ""),
        ("containers", 15, ""),
    ]


def test_times_that_a_restart_has_overwritten_are_left_out():
    assert [name for name, *_ in started(attached=500)] == ["scheduling", "prepare", "containers"]
    assert started(attached=75, restarts=1) == [("scheduling", 3, "")]
