"""The example, on the real kubelet. `in_the_vm.py` has the mishaps, which take longer."""

from lab import datasets
from lab.programs import wait_for


def copies(vm):
    return [
        name for name in vm.run("lvs", "--noheadings", "-olv_name").split() if "dataset" in name
    ]


def test_a_dataset_is_filled_shared_beside_a_gpu_and_freed_after_its_pods(vm, config, ns):
    datasets.allow(ns, config)
    ns.example("dataset.yaml", replace={"serving": ns.name})
    gpu = {"name": "gpu", "exactly": {"deviceClassName": "gpu.drayard.io"}}
    ns.claim("both", [datasets.request(ns.name, "llama"), gpu])
    ns.pod("second", claims=["both"])

    (ready,) = datasets.wait_for_phases(ns, "llama", "Ready")
    ns.wait_running("server", "second")

    ns.delete("dataset", "llama")
    held = wait_for(
        "the copy to be retired",
        lambda: ns.kube.get("logicalvolume", ready["volume"])["status"].get("message"),
    )
    assert "once the pods of claim" in held
    look = "cd {}; stat -c %d:%i weights; cat version; ! touch version 2>&1"
    seen = ns.sh("server", look.format("/model"))
    assert seen.endswith("v1\ntouch: version: Read-only file system\n")
    assert ns.sh("second", "ls /dev/dri >&2; " + look.format("/volumes/data")) == seen
    ns.empty()
    wait_for("the copy to be removed", lambda: ready["volume"] not in copies(vm), 120)
