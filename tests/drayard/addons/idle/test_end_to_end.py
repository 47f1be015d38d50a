"""The examples on the VM's two GPUs, with a Prometheus that finds and scrapes the pods itself."""

import pytest

from lab import inference, layout
from lab.agents import NAMESPACE, Controller
from lab.programs import wait_for
from tests.drayard.addons.idle.scene import Scene, idle, status

pytestmark = pytest.mark.exclusive("idle", "vm-gpus")

MODEL = "meta/llama-3.1-8b"


@pytest.fixture
def scene(kube, vm, ns, config, no_settings_left):
    discovery = {
        "role": "pod",
        "kubeconfig_file": str(layout.KUBECONFIG),
        "namespaces": {"names": [ns.name]},
    }
    job = {
        "job_name": "pods",
        "scrape_interval": "1s",
        "kubernetes_sd_configs": [discovery],
        "relabel_configs": [
            {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"}
        ],
        "metrics_path": "/metrics.txt",
    }
    ns.example("scale-to-zero.yaml", node="vm")
    with inference.prometheus(inference.HOST, jobs=[job]) as prometheus:
        config.controller({"idle": {"prometheus": {"url": prometheus.url}, "interval": "500ms"}})
        yield Scene(kube, ns, prometheus)


@pytest.mark.slow
def test_an_idle_model_gives_its_gpus_to_a_waiting_pod_and_a_request_wakes_it(kube, ns, scene):
    scene.wait_ready("llama")
    assert sum("allocation" in claim["status"] for claim in ns.list("resourceclaims")) == 2
    ns.pod("trainer", node="vm", templates=["llama-gpu"])
    assert "cannot allocate all claims" in ns.wait_unschedulable("trainer")

    example = (layout.CHECKOUT / "deploy/examples/scale-to-zero-settings.yaml").read_text()
    kube.apply(example.replace("5m", "4s"), namespace=NAMESPACE)
    scene.wait_asleep("llama")
    ns.wait_running("trainer")
    assert "renderD" in ns.exec("trainer", "ls", "/dev/dri")
    wait_for("the model's claims to go", lambda: len(ns.list("resourceclaims")) == 1)

    [_, row] = idle("status", "-n", ns.name, MODEL).stdout.splitlines()
    assert row.split()[1:7] == [MODEL, "true", "(defaults)", "4s", "(model)", "Asleep"]
    assert status("-n", ns.name)[MODEL]["gpusFreed"] == 2
    replicas = Controller().replicas()
    assert sum(replica.metric("drayard_idle_gpus_freed", model=MODEL) for replica in replicas) == 2

    scene.traffic.queues[MODEL] = 1
    scene.wait_awake("llama", 2)
    wait_for("a replica on the free GPU", lambda: scene.get("llama")["status"].get("readyReplicas"))
