"""`drayard volume abandon`, with the cluster's own StatefulSet controller and scheduler."""

from lab.images import BUSYBOX
from lab.programs import attempt, run, wait_for
from lab.snapshots import clone_of

BY_SNAPSHOT_CONTROLLER = "snapshot.storage.kubernetes.io/pvc-as-source-protection"


def stateful_set(site):
    labels = {"app": "db"}
    pod = {
        "nodeSelector": {"site": site.name},
        "tolerations": [{"key": "made-up", "operator": "Exists"}],
        "containers": [{"name": "db", "image": BUSYBOX}],
    }
    claim = {
        "storageClassName": site.name,
        "accessModes": ["ReadWriteOnce"],
        "volumeMode": "Block",
        "resources": {"requests": {"storage": "8Mi"}},
    }
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
        "volumeClaimTemplates": [{"metadata": {"name": n}, "spec": claim} for n in ("data", "wal")],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "db"},
        "spec": spec,
    }


def test_a_stateful_set_starts_elsewhere_and_the_lost_nodes_volumes_stay_whole(site, ns, kube):
    lost = site.add_node("lost", 1)
    site.storage_class()
    ns.apply(stateful_set(site))
    wait_for("its pod", lambda: ns.get("pod", "db-0"))
    assert site.placed("db-0") == lost.name
    old = sorted(site.bound(pvc) for pvc in ("data-db-0", "wal-db-0"))
    spare = site.add_node("spare", 1)
    abandon = ("drayard", "volume", "abandon", lost.name)

    def set_ready(status):
        conditions = [{"type": "Ready", "status": status}]
        kube.patch("node", lost.name, {"status": {"conditions": conditions}}, subresource="status")

    set_ready("True")
    assert "is Ready" in attempt(*abandon, "--yes").stderr
    set_ready("Unknown")
    kube.patch("node", lost.name, {"spec": {"unschedulable": True}})
    unconfirmed = attempt(*abandon)
    assert "add --yes" in unconfirmed.stderr
    assert "wal-db-0" in unconfirmed.stdout
    assert "freed (dry run)" in run(*abandon, "--dry-run")
    assert all(kube.get("pv", name)["status"]["phase"] == "Bound" for name in old)

    assert f"PVC {ns.name}/data-db-0 freed" in run(*abandon, "--yes")

    wait_for("its new pod", lambda: ns.get("pod", "db-0"))
    assert site.placed("db-0") == spare.name
    # Its agent has run all along, as it would if the node came back.
    wait_for(
        "the orphans", lambda: all(name in run("drayard", "volume", "orphans") for name in old)
    )
    assert lost.disks.names() == old
    assert not any(kube.get("pv", name) for name in old)


def test_a_snapshot_or_a_clone_that_waits_holds_no_pvc_to_a_lost_node(site, ns, kube):
    lost = site.add_thin_node("lost")
    site.storage_class(volumeBindingMode="Immediate")
    site.pvc("data", "132Mi", volumeMode="Block")
    site.bound("data")
    site.pvc("clone", "132Mi", volumeMode="Block", dataSource=clone_of("data"))
    ns.wait_event("clone", "make room there")
    held = [*ns.get("pvc", "data")["metadata"]["finalizers"], BY_SNAPSHOT_CONTROLLER]
    ns.patch("pvc", "data", {"metadata": {"finalizers": held}})
    down = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    kube.patch("node", lost.name, {"status": down}, subresource="status")

    run("drayard", "volume", "abandon", lost.name, "--yes")

    assert not ns.list("pvc")  # or the clone would be one of the next, empty PVC of that name
    site.pvc("data", "8Mi", volumeMode="Block")
    ns.wait_event("data", f"node {lost.name} is cordoned or NotReady")
    up = {"conditions": [{"type": "Ready", "status": "True"}]}
    kube.patch("node", lost.name, {"status": up}, subresource="status")
    site.bound("data")
