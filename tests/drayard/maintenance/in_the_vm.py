"""A drain of a whole PCIe root, with real mounts. pytest runs this file only by its name."""

from dra import cordons
from lab.programs import wait_for
from tests.drayard.scheduling import objects
from tests.drayard.scheduling.running import drayard


def test_a_drained_root_loses_its_pods_and_its_pvc_keeps_its_data(ns, vm, kube):
    (ssd,) = (each for each in kube.devices(vm.name, "lvm.drayard.io") if each["name"] == "ssd")
    root = ssd["attributes"][objects.ROOT]["string"]
    on_root = f'device.attributes["resource.kubernetes.io"].pcieRoot == "{root}"'
    volume = objects.demand("lvm.drayard.io", on_root, capacity={"size": "32Mi"})
    gpu = objects.demand("gpu.drayard.io", on_root)
    ns.claim("work", [{"name": "disk", "exactly": volume}, {"name": "gpu", "exactly": gpu}])
    ns.pod("trainer", node=vm.name, claims=["work"])
    names = {"local-ssd": ns.name}
    ns.example("persistent-volume.yaml", vm.name, names)
    ns.wait_running("trainer", "database")
    ns.sh("database", "echo kept >/data/file")

    try:
        print(said := drayard(f"drain vm/{root} --reason 'riser swap' --yes"))
        assert f"1 pod would lose scratch data: {ns.name}/trainer" in said
        assert not ns.list("pods")
        print(drayard("get devices --node vm"))
        ns.example("persistent-volume.yaml", vm.name, names)
        ns.wait_event("database", r"ssd is drained \(riser swap\) on this node")

        drayard(f"cordon vm/{root}")
        ns.wait_running("database")
        assert ns.sh("database", "cat /data/file") == "kept\n"
        ns.patch("pvc", "data", {"spec": {"resources": {"requests": {"storage": "512Mi"}}}})
        ns.wait_event("data", r"ssd is cordoned \(riser swap\)")
    finally:
        drayard(f"uncordon vm/{root}")

    def reports():
        annotations = kube.get("node", vm.name)["metadata"]["annotations"]
        return [key for key in annotations if key.startswith(cordons.REPORT_PREFIX)]

    wait_for("the reports to go", lambda: not reports())
