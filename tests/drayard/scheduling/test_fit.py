import itertools

from hypothesis import given
from hypothesis import strategies as st

from drayard.scheduling.fit import fit
from drayard.scheduling.formatting import apart
from drayard.scheduling.search import Budget
from tests.drayard.scheduling.objects import (
    DRIVER,
    ROOT,
    claim,
    cluster,
    demand,
    device,
    device_class,
    holder,
    node,
    pod,
    resource_slice,
    share,
)


def fits(requests, *objects, constraints=(), limit=1, nodes=("node1",), **spec):
    mine = claim("mine", requests, constraints), pod("p", **spec)
    world = cluster(device_class("gpu"), *map(node, nodes), *objects, *mine, minor=35)
    return fit(
        world, world.pods["web/p"].spec, {"mine": world.claims["web/mine"].spec}, limit=limit
    )


def test_copies_are_bounded_by_whichever_runs_out_first():
    cards = resource_slice("node1", [device(f"gpu-{n}") for n in range(7)])
    wanted = {"gpu": demand(count=2)}
    assert fits(wanted, cards, limit=99)[0].copies == 3
    assert fits(wanted, cards, limit=99, resources={"cpu": "1500m"})[0].copies == 2
    assert fits(wanted, cards, limit=1)[0].copies == 1


@given(st.integers(1, 100), st.integers(0, 100), st.integers(1, 10), st.integers(1, 10))
def test_shares_are_rounded_up_to_a_step_and_never_exceed_what_is_left(asked, used, least, step):
    policy = {"default": str(least), "validRange": {"min": str(least), "step": str(step)}}
    size = {"size": {"value": "100", "requestPolicy": policy}}
    group = resource_slice("node1", [device("vg", capacity=size, shared=True)])
    busy = holder("busy", share(group, "vg", size=str(used)))
    taken = next(size for size in itertools.count(least, step) if size >= asked)
    (verdict,) = fits({"r": demand(capacity={"size": str(asked)})}, group, busy, limit=101)
    assert verdict.copies == (100 - used) // taken
    assert bool(verdict.reasons) == (not verdict.copies)


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 1)), min_size=2, max_size=5),
    st.lists(st.sets(st.integers(0, 2), min_size=1), min_size=2, max_size=4),
    st.lists(st.tuples(st.booleans(), st.sets(st.integers(0, 3), min_size=2)), max_size=2),
)
def test_the_search_agrees_with_trying_everything(cards, wanted, rules):
    rules = [(same, on) for same, on in rules if max(on) < len(wanted)]
    devices = [device(f"d{n}", {"kind": kind, ROOT: root}) for n, (kind, root) in enumerate(cards)]
    requests = {
        f"r{n}": demand("gpu", f'device.attributes["{DRIVER}"].kind in {sorted(kinds)}')
        for n, kinds in enumerate(wanted)
    }
    constraints = [
        {"requests": [f"r{n}" for n in on], f"{'match' if same else 'distinct'}Attribute": ROOT}
        for same, on in rules
    ]
    possible = any(
        all(card[0] in kinds for card, kinds in zip(chosen, wanted, strict=True))
        and all(len({chosen[n][1] for n in on}) == (1 if same else len(on)) for same, on in rules)
        for chosen in itertools.permutations(cards, len(wanted))
    )
    (verdict,) = fits(requests, resource_slice("node1", devices), constraints=constraints)
    assert verdict.fits is possible


def test_free_pairing_that_stalls_the_scheduler_gets_a_verdict():
    cards = [device(f"gpu-{n}", {"type": "gpu", ROOT: n}) for n in range(8)]
    cards += [device(f"nic-{n}", {"type": "nic", ROOT: min(n, 6)}) for n in range(8)]
    requests = {
        f"{kind}{n}": demand("gpu", f'device.attributes["{DRIVER}"].type == "{kind}"')
        for n in range(8)
        for kind in ("gpu", "nic")
    }
    pairs = [{"requests": [f"gpu{n}", f"nic{n}"], "matchAttribute": ROOT} for n in range(8)]
    (verdict,) = fits(requests, resource_slice("node1", cards), constraints=pairs)
    assert [(reason.kind, reason.doubt) for reason in verdict.reasons] == [("constraint", False)]


def test_a_search_that_explodes_is_given_up_and_other_nodes_still_get_their_verdict(mocker):
    mocker.patch("drayard.scheduling.fit.Budget", return_value=Budget(steps=2000))
    crowded = [device(f"gpu-{n}", {ROOT: n // 3}) for n in range(45)]
    roomy = [device(f"gpu-{n}", {ROOT: n}) for n in range(16)]
    slices = resource_slice("node1", crowded), resource_slice("node2", roomy)
    hard, easy = fits(
        {"gpu": demand(count=16)},
        *slices,
        constraints=[{"distinctAttribute": ROOT}],
        nodes=("node1", "node2"),
    )
    assert hard.fits is None
    assert "too many combinations" in hard.reasons[0].text
    assert easy.fits is True


def test_counters_that_the_scheduler_would_leak_leave_the_verdict_open():
    cost = [{"counterSet": "chip", "counters": {"slots": {"value": "1"}}}]
    sick = device("sick", consumesCounters=cost, taints=[{"key": "hot", "effect": "NoSchedule"}])
    counters = [{"name": "chip", "counters": {"slots": {"value": "1"}}}]
    parts = [sick, device("well", consumesCounters=cost)]
    (verdict,) = fits({"r": demand()}, resource_slice("node1", parts, sharedCounters=counters))
    assert (verdict.fits, verdict.reasons[0].kind) == (None, "scheduler-fault")


def test_counters_that_a_pool_defines_in_another_slice_are_shared_by_its_devices():
    def part(name, slots):
        cost = {"counterSet": "chip", "counters": {"slots": {"value": slots}}}
        return device(name, consumesCounters=[cost])

    counters = [{"name": "chip", "counters": {"slots": {"value": "4"}}}]
    chip = resource_slice("node1", [], of=2, sharedCounters=counters)
    parts = resource_slice("node1", [part("whole", "4"), part("half", "2")], part=1, of=2)
    assert fits({"r": demand()}, chip, parts, limit=9)[0].copies == 1
    (verdict,) = fits({"r": demand()}, chip, parts, holder("a", share(parts, "half")))
    assert verdict.reasons[-1].text == "whole needs 4 of the counter chip/slots, which has 2 left"


def test_an_amount_that_is_asked_is_not_shown_as_a_round_one_that_it_is_not():
    asked = [apart(1 << 30, mebibytes << 20, binary=True)[1] for mebibytes in (1500, 8188, 8192)]
    assert asked == ["1.47Gi", "8188Mi", "8Gi"]
