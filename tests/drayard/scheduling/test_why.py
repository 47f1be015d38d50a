import pytest
from msgspec import convert

from drayard.cli.verdicts import of_nodes
from drayard.scheduling.pods import Event
from drayard.scheduling.why import why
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

CNI = "cni.dra.networking.x-k8s.io"
GPU = f'device.attributes["{DRIVER}"]'
CLASSES = (device_class("gpu"), device_class("nic", CNI))


def gpus(on="node1", number=2, **spec):
    models = ("a100", "t4")
    devices = [
        device(
            f"gpu-{n}", {"model": models[n % 2], ROOT: "pci0000:00"}, capacity={"memory": "16Gi"}
        )
        for n in range(number)
    ]
    return resource_slice(on, devices, **spec)


def nic(on="node1", root="pci0000:00", bandwidth="1G"):
    card = device(
        "pci-0", {"name": "eth1", ROOT: root}, capacity={"bandwidth": bandwidth}, shared=True
    )
    return resource_slice(on, [card], driver=CNI)


def ask(requests, *objects, constraints=(), minor=34, **spec):
    nodes = [] if any(obj["kind"] == "Node" for obj in objects) else [node("node1")]
    mine = claim("mine", requests, constraints), pod("p", "mine", **spec)
    world = cluster(*CLASSES, *nodes, *objects, *mine, minor=minor)
    return why(world, world.pods["web/p"])


def said(answer, state="blocked"):
    assert answer.state == state
    return [line for line in of_nodes(answer.nodes, wide=False) if not line.startswith("  fix")]


def test_a_full_nic_is_explained_with_its_numbers_and_its_holders():
    card = nic("node2")
    a = holder("a-net", share(card, "pci-0", bandwidth="500M"), pod="a")
    b = holder("b-net", share(card, "pci-0", bandwidth="100M"), pod="b")
    answer = ask({"net": demand("nic", capacity={"bandwidth": "600M"})}, node("node2"), card, b, a)
    assert list(of_nodes(answer.nodes, wide=False)) == [
        "node2: eth1 has 400M of 1G left, 600M asked; held by web/a (500M), web/b (100M)",
        "  fix: ask for less bandwidth, or wait for a holder to end",
    ]


def test_a_request_that_names_no_amount_is_told_that_it_asks_for_all():
    card = nic()
    answer = ask({"net": demand("nic")}, card, holder("a", share(card, "pci-0", bandwidth="1M")))
    assert "1G asked (all of it, since the request names no bandwidth)" in said(answer)[0]


def test_amounts_that_round_alike_are_spelt_exactly():
    answer = ask({"net": demand("nic", capacity={"bandwidth": "1000000001"})}, nic())
    assert said(answer) == ["node1: eth1 has 1G of 1G left, 1000000001 asked"]


def test_two_shares_that_overdraw_one_device_are_added_up():
    part = demand("nic", capacity={"bandwidth": "600M"})
    assert said(ask({"a": part, "g": demand(), "b": part}, nic(), gpus())) == [
        "node1: requests a, b fit one by one, but not together: eth1 has 1G of 1G left, 1.2G asked"
    ]


def test_too_few_devices_are_counted_and_their_holders_named():
    cards = gpus(number=4)
    busy = holder("job", share(cards, "gpu-0"), share(cards, "gpu-3"), pod="train")
    assert said(ask({"gpu": demand(count=3)}, cards, busy)) == [
        "node1: 2 of 4 gpu devices free, 3 asked; held by web/train (gpu-0, gpu-3)"
    ]


def test_a_monitoring_claim_holds_nothing():
    cards = gpus(number=1)
    watcher = holder("watcher", share(cards, "gpu-0") | {"adminAccess": True})
    assert said(ask({"gpu": demand()}, cards, watcher), "fits") == ["node1: fits"]


def test_a_false_selector_shows_the_values_that_exist():
    (line,) = said(ask({"gpu": demand("gpu", f'{GPU}.model == "h100"')}, gpus()))
    assert line.endswith('.model == "h100"`: on 2 devices, model is a100 or t4')


def test_a_failing_selector_names_the_attribute_that_was_meant():
    (line,) = said(ask({"gpu": demand("gpu", f'{GPU}.modell == "t4"')}, gpus()))
    assert line.endswith("fails on gpu-0, gpu-1: it has no 'modell'; did you mean 'model'?")


def test_a_selector_that_fails_on_one_node_puts_the_others_in_doubt():
    bare = resource_slice("node2", [device("gpu-0")])
    wanted = {"gpu": demand("gpu", f'{GPU}.model == "t4"')}
    answer = ask(wanted, node("node1"), node("node2"), gpus(), bare)
    assert answer.state == "unsure"
    assert answer.summary.endswith("1 of 2 nodes, but an error on node2 can stop the scheduler")


def test_a_selector_that_cannot_be_evaluated_here_is_not_guessed_at():
    (line,) = said(
        ask({"gpu": demand("gpu", 'url("https://a").getHost() == "a"')}, gpus()), "unsure"
    )
    assert "cannot be evaluated here: undeclared reference to 'url'" in line


def test_a_topology_constraint_shows_where_the_free_devices_are():
    wanted = {"gpu": demand(), "net": demand("nic")}
    rules = [{"matchAttribute": f"{DRIVER}/model", "requests": ["gpu"]}, {"matchAttribute": ROOT}]
    assert said(ask(wanted, gpus(), nic(root="pci0000:40"), constraints=rules)) == [
        f"node1: no free devices meet matchAttribute {ROOT}: "
        "gpu needs 1 and has 2 with pci0000:00; net needs 1 and has 1 with pci0000:40"
    ]


@pytest.mark.parametrize(("minor", "state"), [(34, "fits"), (35, "blocked")])
def test_equal_values_are_distinct_only_to_the_scheduler_of_1_34(minor, state):
    wanted, rules = {"a": demand(), "b": demand()}, [{"distinctAttribute": ROOT}]
    assert ask(wanted, gpus(), constraints=rules, minor=minor).state == state


def test_each_alternative_gets_its_own_reason():
    assert said(ask({"any": [demand(count=3), demand("nic")]}, gpus())) == [
        "node1: request any/a0: 2 of 2 gpu devices free, 3 asked",
        "node1: request any/a1: no device of class nic",
    ]


def test_a_tainted_device_is_named_with_its_taint():
    taint = {"key": "drayard.io/unhealthy", "effect": "NoSchedule"}
    sick = resource_slice("node1", [device("gpu-0", taints=[taint])])
    assert said(ask({"gpu": demand()}, sick)) == [
        "node1: the request does not tolerate the taint drayard.io/unhealthy:NoSchedule of gpu-0"
    ]


INSPECT = "run `drayard inspect` in that node's agent to see why the device is unhealthy"


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        (["drayard.io/unhealthy"], INSPECT),
        (["team"], "repair the device, or add a toleration to the request"),
        (["drayard.io/unhealthy", "team"], f"{INSPECT}; for team, add a toleration to the request"),
    ],
)
def test_a_toleration_is_not_advised_for_an_unhealthy_device(keys, fix):
    taints = [{"key": key, "effect": "NoSchedule"} for key in keys]
    answer = ask({"gpu": demand()}, resource_slice("node1", [device("gpu-0", taints=taints)]))
    assert [reason.fix for reason in answer.nodes[0].reasons] == [fix]


@pytest.mark.parametrize(
    ("total", "held", "requests"),
    [(0, 0, "a"), (1, 1, "a"), (1, 0, "ab")],
    ids=["held from before an edit", "full", "too small for two"],
)
def test_a_pool_with_too_few_addresses_gets_advice_for_a_pool(total, held, requests):
    addresses = {"value": str(total), "requestPolicy": {"default": "1"}}
    network = device("blue", capacity={"addresses": addresses}, shared=True)
    pool = resource_slice("node1", [network], driver=CNI)
    holders = [holder("old", share(pool, "blue", addresses="1"))] * held
    answer = ask({name: demand("nic") for name in requests}, pool, *holders)
    (reason,) = answer.nodes[0].reasons
    assert f"blue has {total - held} of {total} addresses left" in reason.text
    assert reason.fix.startswith("wait for a holder to end, or widen the pool's ranges; ")
    assert "`kubectl get ipaddresses`" in reason.fix


def test_an_incomplete_pool_is_used_by_1_34_and_not_later():
    assert ask({"gpu": demand()}, gpus(of=2)).state == "fits"
    assert said(ask({"gpu": demand()}, gpus(of=2), minor=35)) == [
        "node1: pool node1 is incomplete: 1 of 2 slices exist"
    ]


def test_only_the_newest_generation_of_a_pool_counts():
    answer = ask({"gpu": demand(count=2)}, gpus(number=4), gpus(number=1, generation=2))
    assert said(answer) == ["node1: 1 of 1 gpu device free, 2 asked"]


def test_a_count_that_would_crash_the_scheduler_of_1_34_is_pointed_out():
    wanted = {"net": demand("nic", count=2, capacity={"bandwidth": "1M"})}
    assert "can crash the scheduler" in said(ask(wanted, nic()), "unsure")[0]
    assert ask(wanted, nic(), minor=35).state == "fits"


def test_from_1_36_one_request_takes_a_shared_device_once():
    little = {"bandwidth": "1M"}
    twice = {"net": demand("nic", count=2, capacity=little)}
    assert said(ask(twice, nic(), minor=36)) == [
        "node1: 1 of 1 nic device free, 2 asked, "
        "and from Kubernetes 1.36 a request takes each shared device once"
    ]
    apart = {name: demand("nic", capacity=little) for name in "ab"}
    assert ask(apart, nic(), minor=36).state == "fits"
    cards = [device(n, {ROOT: n}, capacity={"bandwidth": "1G"}, shared=True) for n in "ab"]
    both, same_root = resource_slice("node1", cards, driver=CNI), [{"matchAttribute": ROOT}]
    assert ask(twice, both, minor=36).state == "fits"
    assert ask(twice, both, constraints=same_root, minor=35).state == "fits"
    assert ask(twice, both, constraints=same_root, minor=36).state == "blocked"


@pytest.mark.parametrize(("minor", "state"), [(35, "fits"), (36, "blocked")])
def test_from_1_36_a_shared_device_in_use_draws_on_its_counters(minor, state):
    slots = {"slots": {"value": "1"}}
    cost = {"consumesCounters": [{"counterSet": "chip", "counters": slots}]}
    parts = [device("shared", capacity={"shares": "2"}, shared=True, **cost), device("all", **cost)]
    chip = resource_slice("node1", parts, sharedCounters=[{"name": "chip", "counters": slots}])
    world = chip, holder("a", share(chip, "shared", shares="1"))
    whole = demand("gpu", "!device.allowMultipleAllocations")
    assert ask({"r": whole}, *world, minor=minor).state == state
    assert ask({"r": demand(capacity={"shares": "1"})}, *world, minor=minor).state == "fits"


def test_a_list_attribute_is_read_by_selectors_and_leaves_a_constraint_open():
    lists = [device(f"gpu-{n}", {ROOT: {"strings": ["a", str(n)]}}) for n in range(2)]
    cards = resource_slice("node1", lists)
    second = '"1" in device.attributes["resource.kubernetes.io"].pcieRoot'
    assert ask({"r": demand("gpu", second)}, cards, minor=36).state == "fits"
    assert ask({"r": demand("gpu", second, count=2)}, cards, minor=36).state == "blocked"
    matched = ask({"r": demand(count=2)}, cards, constraints=[{"matchAttribute": ROOT}], minor=36)
    assert "compares lists, which is not checked" in said(matched, "unsure")[0]


def test_a_pod_group_is_named_as_a_holder_and_its_other_pods_are_not_checked():
    held = holder("job-gpu", share(gpus(), "gpu-0"))
    group = {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "job", "uid": "1"}
    held["status"]["reservedFor"] = [group]
    assert "held by web/podgroup:job" in said(ask({"r": demand(count=2)}, gpus(), held))[0]
    member = ask({"r": demand()}, gpus(), schedulingGroup={"podGroupName": "job"})
    assert (member.state, member.remarks) == ("unsure", ("not checked: the rest of its PodGroup",))


def test_a_request_above_a_devices_maximum_is_told_the_maximum():
    policy = {"default": "1", "validRange": {"min": "1", "max": "1"}}
    pool = device(
        "net", capacity={"addresses": {"value": "9", "requestPolicy": policy}}, shared=True
    )
    answer = ask({"r": demand(capacity={"addresses": "6"})}, resource_slice("node1", [pool]))
    assert said(answer) == ["node1: net gives one request 1 of addresses at most, 6 asked"]


def test_a_claim_that_cannot_be_read_is_not_said_to_be_missing():
    world = cluster(node("node1"), pod("p", "odd"), unreadable={"claims": ["web/odd"]})
    answer = why(world, world.pods["web/p"])
    assert (answer.state, answer.reasons[0].text) == ("unsure", "the claim odd cannot be read")
    assert "cannot read the claims web/odd" in answer.remarks[0]


def test_a_class_that_the_operator_must_turn_on_names_its_key():
    name = "vfio-gpu.drayard.io"
    answer = ask({"gpu": demand(name)}, device_class(name))
    assert "`gpus.vfio`" in list(of_nodes(answer.nodes, wide=False))[-1]


def test_cpu_and_devices_are_reported_together():
    tenant = pod("tenant", resources={"cpu": "3500m"}, nodeName="node1")
    assert said(ask({"gpu": demand()}, tenant, resources={"cpu": "1"})) == [
        "node1: cpu has 500m of 4 left, 1 asked",
        "node1: no device of class gpu",
    ]


@pytest.mark.parametrize(
    ("asked", "refusal", "advised"),
    [
        ("400M", "1 cannot allocate all claims", True),
        ("400M", "1 Insufficient cpu", False),
        ("2G", "1 cannot allocate all claims", False),
    ],
)
def test_a_pod_that_fits_and_was_refused_its_devices_is_told_how_to_be_tried_again(
    asked, refusal, advised
):
    condition = {"type": "PodScheduled", "status": "False", "message": refusal}
    waiting = pod("p", "mine") | {"status": {"conditions": [condition]}}
    mine = claim("mine", {"net": demand("nic", capacity={"bandwidth": asked})})
    world = cluster(*CLASSES, node("node1"), nic(), mine, waiting)
    remarks = " ".join(why(world, world.pods["web/p"]).remarks)
    assert ("kubectl annotate --overwrite deviceclass nic " in remarks) == advised


def test_a_claim_that_is_allocated_ties_the_pod_to_its_node():
    shared = holder("shared", share(gpus(), "gpu-0"), pod="first", on="node1")
    world = cluster(node("node1", cpu="1"), node("node2"), shared, pod("p", "shared"))
    assert said(why(world, world.pods["web/p"]), "fits") == [
        "node1: fits",
        "node2: claim shared already has devices, out of this node's reach",
    ]


def test_a_missing_class_or_claim_or_template_is_said_once_and_not_for_each_node():
    waiting = pod("p", "mine", "absent")
    waiting["spec"]["resourceClaims"].append({"name": "t", "resourceClaimTemplateName": "gone"})
    world = cluster(*CLASSES, node("node1"), claim("mine", {"r": demand("gpus")}), waiting)
    answer = why(world, world.pods["web/p"])
    assert (answer.state, answer.nodes) == ("blocked", ())
    assert [reason.text for reason in answer.reasons] == [
        "the ResourceClaim web/absent does not exist",
        "no claim has been made from the ResourceClaimTemplate gone",
        "the DeviceClass gpus does not exist",
    ]
    assert answer.reasons[-1].fix == "did you mean 'gpu'?"


def test_what_is_not_checked_is_named_and_leaves_the_verdict_open():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    answer = ask({"gpu": demand()}, gpus(), volumes=volumes)
    assert (answer.state, answer.remarks) == ("unsure", ("not checked: persistent volumes",))


def test_the_resource_that_calls_the_storage_extender_is_a_doubt_and_no_shortage():
    answer = ask({"gpu": demand()}, gpus(), resources={"topolvm.io/capacity": "1"})
    assert "perhaps: no node has topolvm.io/capacity" in said(answer, "unsure")[0]


def test_nodes_with_one_reason_fold_into_one_line_even_where_their_numbers_differ():
    full = [
        obj for n in range(20) for obj in (node(f"n{n:02}"), nic(f"n{n:02}", bandwidth=f"{n + 1}M"))
    ]
    empty = [node(f"e{n}") for n in range(5)]
    assert said(ask({"net": demand("nic", capacity={"bandwidth": "1G"})}, *full, *empty)) == [
        "e0, e1, e2 and 2 more: no device of class nic",
        "n00, n01, n02 and 17 more: too little bandwidth is left; "
        "on n00, eth1 has 1M of 1M left, 1G asked",
    ]


def test_a_scheduled_pod_gets_the_latest_error_of_its_prepare():
    def event(reason, message, second):
        stamp = f"2026-01-01T00:00:0{second}Z"
        fields = {"type": "Warning", "reason": reason, "message": message, "lastTimestamp": stamp}
        return convert({"metadata": {}, **fields}, Event)

    events = [
        event("FailedPrepareDynamicResources", "ifName is taken", 3),
        event("FailedPrepareDynamicResources", "an older error", 2),
        event("FailedScheduling", "cannot allocate all claims", 1),
        event("FailedResourceClaimCreation", "template not found", 1),
    ]
    world = cluster(pod("p", nodeName="node1"))
    answer = why(world, world.pods["web/p"], events)
    assert answer.summary == "web/p is on node1 and has not started"
    assert [(reason.kind, reason.text) for reason in answer.reasons] == [
        ("prepare", "ifName is taken")
    ]


def started(main, init=None, **spec):
    """The answer for a pod in the phase Running, whose containers have these states."""
    status = {"phase": "Running", "containerStatuses": [{"name": "main", "state": main}]}
    status["initContainerStatuses"] = [{"name": "init", "state": init}] if init else []
    world = cluster(pod("p", nodeName="node1", **spec) | {"status": status})
    return why(world, world.pods["web/p"])


def exited(code):
    return {"terminated": {"exitCode": code}}


@pytest.mark.parametrize(
    ("state", "policy", "text"),
    [
        (exited(0), "Always", "container main exited with code 0 and has not started again"),
        (exited(1), "OnFailure", "container main exited with code 1 and has not started again"),
        ({"waiting": {"reason": "CrashLoopBackOff"}}, "Always", "container main: CrashLoopBackOff"),
    ],
)
def test_a_pod_whose_container_is_held_back_is_not_running(state, policy, text):
    answer = started(state, restartPolicy=policy)
    assert answer.state == "starting"
    assert answer.summary == "web/p is on node1, and its container main is not running"
    assert [reason.text for reason in answer.reasons] == [text]


def test_a_container_that_has_done_its_work_is_no_fault_but_a_sidecar_that_exits_is():
    running, init = {"running": {}}, {"name": "init"}
    assert started(exited(0), restartPolicy="Never").state == "running"
    assert started(running, exited(0), initContainers=[init]).state == "running"
    answer = started(running, exited(0), initContainers=[init | {"restartPolicy": "Always"}])
    assert answer.summary.endswith("its container init is not running")


def test_a_scheduled_pod_whose_claims_are_hidden_gets_an_answer_that_says_so():
    world = cluster(pod("p", "mine", nodeName="node1"), hidden={"claims": "forbidden"})
    (remark,) = why(world, world.pods["web/p"]).remarks
    assert "you may not list resourceclaims" in remark


def test_text_from_the_cluster_cannot_steer_the_terminal():
    sly = resource_slice("node1", [device("gpu-0", {"model": "\x1b[2Jt4"})])
    (line,) = said(ask({"gpu": demand("gpu", f'{GPU}.model == "a100"')}, sly))
    assert line.endswith("model is \\x1b[2Jt4")
