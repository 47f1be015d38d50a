import pytest
from msgspec import convert

from dra import cordons
from drayard.cli.verdicts import of_nodes, of_reasons
from drayard.explain.pvcs import why_pvc
from drayard.scheduling.pods import Event
from drayard.scheduling.why import why
from lvm.api.logicalvolume import LogicalVolume
from tests.drayard.scheduling import objects
from tests.drayard.scheduling.objects import mounting, pod, pvc, storage_class, storage_node

LVM = "lvm.drayard.io"
READY = {"ready": True, "state": {"running": {}}}
CLASSES = storage_class("fast", "ssd"), storage_class("now", "ssd", "Immediate")


def world(*things, **rest):
    nodes = [] if any(each["kind"] == "Node" for each in things) else [storage_node("a", ssd=10)]
    rest = {
        "agents": objects.agents(a=READY, b=READY),
        "controllers": objects.agents(c=READY),
    } | rest
    return objects.cluster(*CLASSES, *nodes, *things, unloaded=frozenset(), **rest)


def lines(answer):
    return [*of_reasons(answer.reasons), *of_nodes(answer.nodes, wide=False)]


def ask(*things, uses=("data",), claims=(), events=(), **rest):
    cluster = world(*things, pod("p", *claims, volumes=mounting(*uses)), **rest)
    return why(cluster, cluster.pods["web/p"], events)


def logical_volume(name, size, node="a"):
    spec = {"nodeName": node, "volumeID": name, "intent": "Keep", "size": size}
    status = {"phase": "Ready", "size": size, "deviceClass": "ssd"}
    return {
        name: convert({"metadata": {"name": name}, "spec": spec, "status": status}, LogicalVolume)
    }


def bound(node="a", size="1Gi", **spec):
    term = {
        "matchExpressions": [
            {"key": "topology.topolvm.io/node", "operator": "In", "values": [node]}
        ]
    }
    pv = {
        "csi": {"driver": "topolvm.io"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    status = {"phase": "Bound", "capacity": {"storage": "1Gi"}}
    return (
        {"kind": "PersistentVolume", "metadata": {"name": "pv"}, "spec": pv},
        pvc("data", size, "fast", volumeName="pv", **spec) | {"status": status},
    )


def test_a_pvc_that_is_too_big_is_named_with_the_figures_and_the_fix():
    answer = ask(pvc("data", "7Gi", "fast"), volumes=logical_volume("other", "4Gi"))
    assert answer.state == "blocked"
    assert lines(answer) == [
        "a: the PVC web/data needs 7Gi, and ssd has 6Gi of 10Gi left",
        "  fix: create the PVC again with 6Gi or less, or make room; "
        "`drayard get volumes` shows who holds the rest",
    ]
    assert ask(pvc("data", "6Gi", "fast"), volumes=logical_volume("other", "4Gi")).state == "fits"


def test_a_class_that_binds_at_once_gives_the_figures_of_the_best_node():
    answer = ask(storage_node("a", ssd=1), storage_node("b", ssd=2), pvc("data", "7Gi", "now"))
    assert lines(answer)[0].startswith("on b, the best choice, the PVC web/data needs 7Gi")


def test_pvcs_and_scratch_volumes_that_fit_one_by_one_are_counted_together():
    two = pvc("data", "6Gi", "fast"), pvc("more", "6Gi", "fast")
    assert "fit one by one, but not together" in lines(ask(*two, uses=("data", "more")))[0]
    attributes = {"type": "volume-group", "class": "ssd"}
    group = objects.device("ssd", attributes, capacity={"size": "10Gi"}, shared=True)
    pool = objects.resource_slice("a", [group], driver=LVM, pool="a/volume-group")
    scratch = objects.claim("tmp", {"r": objects.demand(LVM, capacity={"size": "6Gi"})})
    devices = pool, objects.device_class(LVM, LVM)
    assert "claim tmp (6Gi)" in lines(ask(two[0], scratch, *devices, claims=["tmp"]))[0]
    held = objects.holder("h", objects.share(pool, "ssd", size="5Gi"))
    assert "ssd has 5Gi of 10Gi left" in lines(ask(two[0], held, *devices))[0]


@pytest.mark.parametrize(
    ("things", "words"),
    [
        ([], "the PVC web/data does not exist"),
        ([pvc("data", "1Gi", "fsat")], "did you mean 'fast'?"),
        ([pvc("data", "1Gi", None)], "the cluster has no default"),
        ([pvc("data", "1Gi", "typo"), storage_class("typo", "sdd")], "did you mean 'ssd'?"),
        ([pvc("data", "1Gi", "fast", accessModes=["ReadWriteMany"])], "use ReadWriteOnce"),
        ([pvc("data", "1Gi", "fast", volumeName="gone")], "gone, which does not exist"),
        (
            [pvc("data", "1Gi", "nfs"), storage_class("nfs", "", "Immediate", "nfs.example.com")],
            "waits for its provisioner, nfs.example.com",
        ),
        (
            [
                *bound(accessModes=["ReadWriteOncePod"]),
                pod("q", nodeName="a", volumes=mounting("data")),
            ],
            "ReadWriteOncePod, and web/q has it",
        ),
    ],
)
def test_a_pvc_that_cannot_be_had_blocks_every_node(things, words):
    answer = ask(*things)
    assert (answer.state, answer.nodes) == ("blocked", ())
    assert words in "\n".join(lines(answer))


def test_a_bound_pvc_keeps_its_pod_on_its_node():
    answer = ask(storage_node("a", ssd=1), storage_node("b", ssd=1), *bound("b"))
    assert lines(answer)[:2] == ["b: fits", "a: the PVC web/data is on b"]


def test_a_pvc_waits_for_the_controller_and_for_the_agent_of_its_node():
    assert "controller is not running" in lines(ask(pvc("data", "1Gi", "fast"), controllers={}))[0]
    pinned = objects.annotated(
        pvc("data", "1Gi", "fast"), {"volume.kubernetes.io/selected-node": "a"}
    )
    answer = ask(pinned, agents={})
    assert (answer.state, lines(answer)[0]) == (
        "blocked",
        "a: the agent on a is not running: it has no pod",
    )


def test_a_cordoned_group_gives_its_reason():
    entry = {"size": 1 << 40, "step": 1 << 22, "cordoned": "cordoned (disk errors)"}
    account = {"lvm.drayard.io/account": {"version": 1, "classes": {"ssd": entry}}}
    answer = ask(objects.annotated(objects.node("a"), account), pvc("data", "1Gi", "fast"))
    assert lines(answer)[0].endswith("ssd is cordoned (disk errors)")
    answer = ask(objects.annotated(objects.node("a"), account), pvc("data", "2Ti", "fast"))
    assert lines(answer)[1] == "  fix: add a disk to ssd"


@pytest.mark.parametrize("drained", [False, True])
def test_a_bound_pvc_tells_of_the_cordon_on_its_groups_root(drained):
    root = {"target": "pci0000:40", "reason": "riser", "drained": drained}
    group = {"driver": LVM, "type": "volume-group", "name": "ssd", "pcieRoot": "pci0000:40"}
    annotations = {
        cordons.ANNOTATION: {"version": 1, "cordons": [root]},
        cordons.REPORT_PREFIX + LVM: {"version": 1, "devices": [group]},
    }
    node = objects.annotated(storage_node("a", ssd=10), annotations)
    pods = pod("new", volumes=mounting("data")), pod("old", nodeName="a", volumes=mounting("data"))
    cluster = world(node, *bound(), *pods, volumes=logical_volume("pv", "1Gi"))
    state = "drained (riser), so no new pod mounts it" if drained else "cordoned (riser), so it"

    new, old = (why(cluster, cluster.pods[f"web/{name}"], []) for name in ("new", "old"))

    assert new.state == ("blocked" if drained else "fits")
    for answer in (old, why_pvc(cluster, cluster.pvcs["web/data"], [])):
        text, fix = lines(answer)
        assert text.startswith(f"the PVC web/data is on a/ssd, which is {state}")
        assert "`drayard uncordon a/pci0000:40`" in fix


def test_another_provisioners_pvc_is_left_open_with_its_last_warning():
    theirs = pvc("data", "1Gi", "ebs")
    theirs["metadata"]["uid"] = "u"
    body = {"metadata": {}, "type": "Warning", "message": "no zone", "involvedObject": {"uid": "u"}}
    answer = ask(theirs, storage_class("ebs", "", provisioner="ebs"), events=[convert(body, Event)])
    assert (answer.state, answer.remarks) == ("unsure", ("not checked: persistent volumes",))
    assert lines(answer)[0] == "perhaps: the PVC web/data: no zone"


@pytest.mark.parametrize(
    ("things", "state", "words"),
    [
        ([pvc("data", "1Gi", "fast")], "fits", "it is made once a pod uses it"),
        ([pvc("data", "11Gi", "fast")], "blocked", "needs 11Gi, and ssd has 10Gi"),
        (bound(size="2Gi"), "bound", "it has 1Gi, and asks for 2Gi"),
        (bound("gone"), "bound", "there is no such Node"),
    ],
)
def test_a_pvc_is_explained_by_itself(things, state, words):
    cluster = world(*things)
    answer = why_pvc(cluster, cluster.pvcs["web/data"], [])
    assert answer.state == state
    assert words in "\n".join([answer.summary, *lines(answer)])
