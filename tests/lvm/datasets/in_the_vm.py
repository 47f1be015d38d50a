"""Fills that fail, pods that outlive their Dataset, and thin copies. Name this file to run it."""

import json

from lab import datasets
from lab.agents import Agent
from lab.namespace import Namespace
from lab.programs import wait_for
from tests.lvm import thin_vm
from tests.lvm.datasets.test_on_vm import copies

RESTRICTED = {
    "securityContext": {
        "runAsNonRoot": True,
        "runAsUser": 1000,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
}
UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def node_status(ns, name):
    """Empty until the controller has written one."""
    return next(iter(ns.get("dataset", name).get("status", {}).get("nodes", [])), {})


def start(ns, name, *, of=None):
    """A pod with the Dataset `llama` of its own namespace, or of another."""
    ns.claim(name, [datasets.request((of or ns).name, "llama")])
    ns.pod(name, claims=[name])


def assert_audit_is_clean(vm):
    audit = Agent(vm).exec("drayard", "doctor", "--audit", "-o", "json")
    assert json.loads(audit.stdout)["ok"], audit.stdout


def test_a_fill_that_is_stopped_or_fails_is_never_published(vm, config, ns, kube):
    datasets.allow(ns, config)
    polite = "trap 'exit 0' TERM; head -c 9000000 /dev/zero >/data/half; sleep 999 & wait"
    ns.apply(datasets.manifest("stopped", polite, fill={"terminationGracePeriodSeconds": 30}))
    ns.apply(datasets.manifest("failing", "touch /data/half; echo no such model; exit 3"))
    wait_for("progress", lambda: node_status(ns, "stopped").get("used", "").endswith("Mi"), 200)
    first = node_status(ns, "stopped")["pod"]
    ns.delete("pod", first)

    failed = wait_for("the failure", lambda: node_status(ns, "failing").get("failedPod"), 200)
    assert ns.logs(failed) == "no such model\n"
    assert node_status(ns, "stopped")["failedPod"] == first
    wait_for("a second try", lambda: node_status(ns, "stopped").get("pod", first) != first, 200)
    assert not [found for found in kube.devices(vm.name) if "revision" in found["attributes"]]
    ns.delete("dataset", "stopped", "failing")
    wait_for("the copies to go", lambda: not copies(vm), 200)


def test_pods_keep_their_copy_and_share_its_cache_and_others_get_none(vm, config, ns, kube):
    def apply(version):
        script = f"head -c 8000000 /dev/zero >/data/weights; echo {version} >/data/version"
        written = datasets.manifest("llama", script, fill=RESTRICTED)
        written["spec"]["fill"]["containers"][0]["securityContext"] = UNPRIVILEGED
        ns.apply(written)
        return datasets.wait_for_phases(ns, "llama", "Ready")[0]["volume"]

    def sectors_read(volume):
        script = f"cat /sys/block/$(basename $(realpath /dev/vg0/{volume}))/stat"
        return int(vm.sh(script).split()[2])

    def enforce(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        kube.patch("namespace", ns.name, {"metadata": {"labels": labels}})

    datasets.allow(ns, config)
    enforce("restricted")
    old = apply("one")
    enforce(None)
    with Namespace.temporary(kube, "stranger") as other:
        for name in "ab":
            start(ns, name)
        start(other, "thief", of=ns)
        ns.wait_running("a", "b")
        other.wait_event("thief", "serves only its own namespace")

    vm.sh(f"dd if=/var/lib/drayard/datasets/{old}/data/weights iflag=nocache count=0 status=none")
    counts = [sectors_read(old)]
    for name in "ab":
        ns.sh(name, "cat /volumes/data/weights >/dev/null")
        counts.append(sectors_read(old))
    assert (counts[1] - counts[0] > 15000, counts[2] - counts[1]) == (True, 0)

    new = apply("two")
    start(ns, "c")
    ns.wait_running("c")
    assert [ns.sh(name, "cat /volumes/data/version") for name in "ac"] == ["one\n", "two\n"]
    assert_audit_is_clean(vm)
    ns.delete("pod", "a", "b")
    wait_for("the old copy to go", lambda: copies(vm) == [new], 120)
    ns.empty()
    wait_for("the new copy to go", lambda: not copies(vm), 120)


def test_a_dataset_that_is_created_again_gives_no_new_pod_the_old_data(vm, config, ns):
    """Each has the same spec, and so the same revision. Only the data tell them apart."""

    def create():
        ns.apply(datasets.manifest("llama", "hostname >/data/filler"))

    def filler(pod):
        ns.wait_running(pod)
        return ns.sh(pod, "cat /volumes/data/filler")

    datasets.allow(ns, config)
    create()
    start(ns, "first")
    first = filler("first")

    ns.delete("dataset", "llama")
    create()
    datasets.wait_for_phases(ns, "llama", "Ready")
    start(ns, "second")
    second = filler("second")

    with Agent(vm).stopped():
        ns.delete("dataset", "llama")
        create()
        datasets.wait_for_phases(ns, "llama", "Waiting")
        start(ns, "third")
        wait_for(
            "the old device to place it", lambda: ns.get("pod", "third")["spec"].get("nodeName")
        )
    assert len({first, second, filler("third")}) == 3
    assert (filler("first"), filler("second")) == (first, second)
    assert_audit_is_clean(vm)
    ns.delete("pod", "first", "second")
    wait_for("the old copies to go", lambda: len(copies(vm)) == 1, 120)
    ns.empty()
    wait_for("the last copy to go", lambda: not copies(vm), 120)


def test_a_thin_copy_is_shared_and_one_that_overflows_its_pool_is_not(vm, hardware, config, ns):
    def apply(megabytes):
        """With no fsync, the pod succeeds though the pool has no room for what it wrote."""
        script = f"head -c {megabytes}000000 /dev/zero >/data/weights"
        ns.apply(datasets.manifest("llama", script, size="200Mi", deviceClass="snapshots"))

    thin_vm.add_pool(vm, hardware, config, "48m")
    vm.run("lvchange", "--errorwhenfull=y", thin_vm.POOL)
    datasets.allow(ns, config)
    apply(8)
    (ready,) = datasets.wait_for_phases(ns, "llama", "Ready")
    assert thin_vm.volumes(vm) == [ready["volume"]]
    start(ns, "reader")
    ns.wait_running("reader")

    apply(60)
    wait_for("the failure", lambda: node_status(ns, "llama").get("failures"), 300)
    assert node_status(ns, "llama")["published"] == ready["published"]
    assert ns.sh("reader", "wc -c </volumes/data/weights") == "8000000\n"
    ns.empty()
    wait_for("the copies to go", lambda: not thin_vm.volumes(vm), 120)
