"""Extended resources, counters and taint rules. The lab has no 1.35, so this follows its source."""

import pytest

from drayard.scheduling.extended import IMPLICIT
from tests.drayard.scheduling.objects import (
    DRIVER,
    demand,
    device,
    device_class,
    holder,
    node,
    resource_slice,
    selectors,
    share,
    taint_rule,
)
from tests.drayard.scheduling.test_why import GPU, ask, gpus, said

NAMED = device_class("named", extendedResourceName="example.com/gpu")
WORN = {"key": "worn", "effect": "NoSchedule"}


@pytest.mark.parametrize("name", ["gpu", "named"])
def test_from_1_35_an_implicit_name_takes_devices_of_its_class(name):
    assert ask({}, gpus(), NAMED, minor=35, resources={IMPLICIT + name: "2"}).state == "fits"
    answer = ask({}, gpus(), NAMED, minor=35, resources={IMPLICIT + name: "3"})
    assert said(answer) == [f"node1: 2 of 2 {name} devices free, 3 asked"]


def test_a_misspelt_implicit_name_gets_a_suggestion():
    (reason,) = ask({}, gpus(), minor=35, resources={IMPLICIT + "gpus": "1"}).nodes[0].reasons
    assert (reason.kind, reason.fix) == ("class", "did you mean 'gpu'?")


def test_1_34_places_a_pod_with_an_implicit_name_and_gives_it_nothing():
    answer = ask({}, resources={IMPLICIT + "gpu": "9"})
    assert answer.state == "fits"
    assert "1.34 allocates no device" in answer.reasons[0].text


@pytest.mark.parametrize(("minor", "state"), [(34, "blocked"), (35, "fits")])
def test_from_1_35_an_init_containers_devices_and_a_plugins_zero_do_not_count(minor, state):
    wanted = {"example.com/gpu": "2"}
    early = [{"name": "i", "resources": {"limits": wanted}}]
    assert (
        ask({}, gpus(), NAMED, minor=minor, resources=wanted, initContainers=early).state == state
    )
    emptied = node("node1", **{"example.com/gpu": "0"})
    assert ask({}, gpus(), NAMED, emptied, minor=minor, resources=wanted).state == state


def test_of_two_classes_with_one_name_the_newer_wins():
    newer = device_class("other", "other.example.com", extendedResourceName="example.com/gpu")
    newer["metadata"]["creationTimestamp"] = "2026-01-02T00:00:00Z"
    answer = ask({}, gpus(), newer, NAMED, minor=35, resources={"example.com/gpu": "1"})
    assert said(answer) == ["node1: no device of class other"]


def chip(*names, slots="2", sets=("chip",), on="node1", of=2, **traits):
    """A slice of counters, and one of devices that take two each."""
    cost = [{"counterSet": "chip", "counters": {"slots": {"value": "2"}}}]
    counters = [{"name": name, "counters": {"slots": {"value": slots}}} for name in sets]
    parts = [device(name, consumesCounters=cost, **traits) for name in names]
    return (
        resource_slice(on, [], of=of, sharedCounters=counters),
        resource_slice(on, parts, part=1, of=of),
    )


def test_counters_in_a_slice_of_their_own_serve_the_whole_pool():
    counters, parts = chip("a", "b")
    assert ask({"r": demand()}, counters, parts, minor=35).state == "fits"
    assert ask({"r": demand(count=2)}, counters, parts, minor=35).state == "blocked"
    answer = ask({"r": demand()}, counters, parts, holder("h", share(parts, "a")), minor=35)
    assert "node1: b needs 2 of the counter chip/slots, which has 0 left" in said(answer)


@pytest.mark.parametrize(
    ("sets", "cause"),
    [(("other",), "needs the counter chip/slots"), (("chip", "chip"), "counter set chip twice")],
)
def test_a_counter_set_that_is_missing_or_doubled_makes_the_pool_invalid(sets, cause):
    (line,) = said(ask({"r": demand()}, *chip("a", sets=sets), minor=35))
    assert line.startswith("node1: pool node1 is invalid")
    assert cause in line


def test_from_1_35_a_shared_device_takes_its_counters_for_its_first_share_alone():
    traits = {"shared": True, "capacity": {"shares": "2"}}
    one = demand(capacity={"shares": "1"})
    world = chip("a", "b", **traits)
    assert ask({"x": one, "y": one}, *world, minor=35).state == "fits"
    assert ask({"x": one, "y": one, "z": one}, *world, minor=35).state == "blocked"


def test_in_1_35_a_broken_pool_with_counters_stops_a_request_for_all_on_other_nodes():
    world = node("node1"), node("node2"), gpus(), *chip("a", on="node2", of=3)
    answer = ask({"r": demand(allocationMode="All")}, *world, minor=35)
    assert answer.state == "blocked"
    assert answer.nodes[0].reasons[0].kind == "abort"


@pytest.mark.parametrize(
    ("selector", "free"),
    [
        (None, 0),
        ({"driver": DRIVER, "pool": "node1"}, 0),
        ({"pool": "node2"}, 2),
        ({"device": "gpu-1"}, 1),
        ({"deviceClassName": "missing"}, 2),
        ({"deviceClassName": "gpu", "selectors": selectors(f'{GPU}.model == "t4"')}, 1),
        ({"selectors": selectors(f"{GPU}.absent")}, 2),
    ],
)
def test_a_rule_taints_the_devices_that_it_selects(selector, free):
    world = gpus(), taint_rule("repair", WORN, selector)
    assert [ask({"r": demand(count=n)}, *world).state for n in (1, 2)].count("fits") == free


def test_a_rule_is_named_and_can_be_tolerated_and_one_with_no_effect_is_ignored():
    rule = taint_rule("repair", WORN, {})
    assert said(ask({"r": demand()}, gpus(), rule))[0].endswith("from the DeviceTaintRule repair")
    assert ask({"r": demand(tolerations=[{"key": "worn"}])}, gpus(), rule).state == "fits"
    idle = taint_rule("note", WORN | {"effect": "None"}, {})
    assert ask({"r": demand()}, gpus(), idle, minor=35).state == "fits"
