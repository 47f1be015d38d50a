"""Datasets under the lab's controller and scheduler. The test is the fill pods' kubelet."""

import asyncio
import json
from pathlib import Path

import pytest

from dra.base import rpc
from lab import datasets
from lab.kube import ApiError, Kube
from lab.programs import wait_for
from lvm.csi import csi_pb2 as pb
from tests.lvm.datasets.rig import fill_volume
from tests.lvm.rig import Kubelet

TOLERANT = {"tolerations": [{"operator": "Exists"}]}
EXITED = {
    "name": "fill",
    "image": "busybox",
    "imageID": "",
    "ready": False,
    "restartCount": 0,
    "state": {"terminated": {"exitCode": 3, "reason": "Error"}},
}


def apply(site, name="llama", script="true", size="400Mi", **fill):
    spec = {"deviceClass": site.name, "nodeSelector": {"site": site.name}, "fill": TOLERANT | fill}
    site.ns.apply(datasets.manifest(name, script, size=size, **spec))


def run_fill(site, node, status, text, *, reboots=False, **outcome):
    """Write `text` into the copy through the node's CSI socket, and end the pod."""
    assert site.placed(status["pod"]) == node.name
    uid = site.ns.get("pod", status["pod"])["metadata"]["uid"]
    socket = node.folders.kubelet / "plugins_registry" / f"{site.domain}-drayard.sock"
    methods = pb.DESCRIPTOR.services_by_name["Node"].methods_by_name

    async def call(method, request):
        return await rpc.call(socket, methods[method], request, timeout=60)

    async def write():
        kubelet = Kubelet(node, None, None, call)
        folder = await kubelet.publish("csi-1", uid, context=fill_volume(status["volume"], uid))
        (folder / "weights").write_text(text)
        await kubelet.unpublish("csi-1", uid)

    asyncio.run(write())
    if reboots:
        node.disks.reboot()
    site.ns.patch("pod", status["pod"], {"status": {"phase": "Succeeded"} | outcome}, "status")


def offered(site, node):
    devices = site.kube.devices(node.name, "lvm.drayard.io")
    attributes = (device["attributes"] for device in devices)
    return [found["revision"]["string"] for found in attributes if "revision" in found]


def condition(ns, reason, name="llama"):
    def reached():
        (ready,) = ns.get("dataset", name).get("status", {}).get("conditions", [{}])
        assert ready.get("reason") == reason, ready
        return ready["message"]

    return wait_for(f"the reason {reason}", reached)


def test_a_dataset_is_filled_changed_adopted_and_freed(site, ns, kube, config):
    first, second = site.add_node("a", 1), site.add_node("b", 1)
    site.storage_class()
    apply(site, comand=["typo"])
    assert "controller.config.datasets.namespaces" in condition(ns, "NamespaceNotListed")
    assert first.disks.names() == []
    datasets.allow(ns, config)
    assert 'unknown field "spec.comand"' in condition(ns, "FillFailed")
    baseline = {"pod-security.kubernetes.io/enforce": "baseline"}
    kube.patch("namespace", ns.name, {"metadata": {"labels": baseline}})
    apply(site, hostPID=True)
    wait_for("a refusal", lambda: "violates PodSecurity" in condition(ns, "FillFailed"))

    apply(site)
    good, bad = datasets.wait_for_phases(ns, "llama", "Filling", "Filling")
    wait_for("the account", lambda: site.published() == ["624Mi", "624Mi"])
    run_fill(site, first, good, "one")
    datasets.wait_for_phases(ns, "llama", "Ready", "Filling")
    run_fill(site, second, bad, "half", phase="Failed", containerStatuses=[EXITED])
    ready, failed = datasets.wait_for_phases(ns, "llama", "Ready", "Failed")
    assert failed["failedPod"] == bad["pod"]
    ns.wait_event("llama", f"pod {bad['pod']} failed: container fill exited with 3")
    wait_for("the failed copy to go", lambda: bad["volume"] not in second.disks.names())
    wait_for("the device", lambda: offered(site, first) == [ready["published"]])
    assert offered(site, second) == []
    assert ns.get("pod", failed["failedPod"])
    for name in ("one", "two"):
        ns.claim(name, [datasets.request(ns.name, "llama")])
        site.pod(name, claims=[name], prefers="b")
        assert site.placed(name) == first.name

    kube.patch("node", second.name, {"metadata": {"labels": {"site": None}}})
    apply(site, size="700Mi")
    assert "needs 700Mi, and the node has 624Mi left" in condition(ns, "Filling")
    apply(site, script="echo new")
    (filling,) = datasets.wait_for_phases(ns, "llama", "Filling")
    assert filling["published"] == ready["published"]
    run_fill(site, first, filling, "two")
    (newer,) = datasets.wait_for_phases(ns, "llama", "Ready")
    wait_for("the old copy to go", lambda: first.disks.names() == [newer["volume"]])
    wait_for("the new device", lambda: offered(site, first) == [newer["published"]])

    kube.request("DELETE", kube.resource("logicalvolumes").path(None, newer["volume"]))
    wait_for("its adoption", lambda: kube.get("logicalvolume", newer["volume"]))
    wait_for("the same copy", lambda: datasets.wait_for_phases(ns, "llama", "Ready") == [newer])
    assert (
        Path(first.folders.state, "datasets", newer["volume"], "data/weights").read_text() == "two"
    )

    ns.delete("dataset", "llama")
    wait_for("the bytes to be free", lambda: site.published()[0] == "1Gi")
    assert first.disks.names() == []


def test_a_fill_that_loses_its_pod_or_its_mount_is_removed(site, ns, config):
    nodes = [site.add_node(role, 1) for role in "ab"]
    datasets.allow(ns, config)
    apply(site)
    deleted, restarted = datasets.wait_for_phases(ns, "llama", "Filling", "Filling")

    ns.delete("pod", deleted["pod"], wait=False)
    run_fill(site, nodes[1], restarted, "perhaps not on the disk", reboots=True)

    ns.wait_event("llama", f"pod {deleted['pod']} was deleted")
    ns.wait_event("llama", f"pod {restarted['pod']} lost its volume, because the node restarted")
    assert [offered(site, node) for node in nodes] == [[], []]
    ns.delete("dataset", "llama")
    wait_for("the copies to go", lambda: not any(node.disks.names() for node in nodes))


def test_only_an_author_who_could_create_the_pod_writes_a_spec(ns, kube):
    def grant(*resources):
        rule = {"apiGroups": ["", "lvm.drayard.io"], "resources": resources, "verbs": ["*"]}
        ns.apply(rbac | {"kind": "Role", "rules": [rule]})

    def refusal(method, url, body):
        style = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            author.request(method, f"{url}?dryRun=All", body, style)
        except ApiError as error:
            return str(error)
        return ""

    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "author"}}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "author"}
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": ns.name}]
    ns.apply(rbac | {"kind": "RoleBinding", "roleRef": role, "subjects": subjects})
    grant("datasets")
    author = Kube(token=kube.kubectl("-n", ns.name, "create", "token", "default").strip())
    ns.apply(datasets.manifest("theirs", "true", deviceClass="none"))
    path = kube.resource("datasets").path(ns.name)
    writes = [
        ("POST", path, datasets.manifest("mine", "true")),
        ("PATCH", f"{path}/theirs", {"spec": {"fill": {"serviceAccountName": "other"}}}),
        ("PATCH", f"{path}/theirs", {"spec": {"nodeSelector": {"more": "nodes"}}}),
    ]

    wait_for("the refusals", lambda: all("may not create pods" in refusal(*w) for w in writes))
    assert refusal("PATCH", f"{path}/theirs", {"metadata": {"labels": {"a": "b"}}}) == ""
    grant("datasets", "pods")
    wait_for("the right", lambda: not any(refusal(*write) for write in writes))


@pytest.mark.parametrize(
    ("change", "cure"),
    [
        ({"size": "150"}, "such as 150Gi"),
        ({"size": "150GB"}, "such as 150Gi"),
        ({"size": -1}, "such as 150Gi"),
        ({"fill": {"nodeName": "node1"}}, "spec.nodeSelector"),
        ({"fill": {"restartPolicy": "Always"}}, "Never"),
        ({"fill": {"containers": []}}, "at least 1"),
        ({"fill": {"containers": [{"name": "a", "image": "b", "livenessProbe": {}}]}}, "a copy"),
        ({"name": "n" * 64}, "63 characters"),
    ],
    ids=json.dumps,
)
def test_a_spec_that_cannot_work_is_refused_at_once(kube, change, cure):
    written = datasets.manifest(**{"name": "trial", "script": "true"} | change)
    with pytest.raises(ApiError, match=cure):
        kube.request("POST", f"{kube.resource('datasets').path('default')}?dryRun=All", written)
