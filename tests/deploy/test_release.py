"""One release is narrowed, upgraded, uninstalled and installed again, under running pods."""

import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from lab import layout, release
from lab.agents import NAMESPACE, Agent, Controller
from lab.programs import run, wait_for
from tests.deploy.rendering import DEPLOY
from tests.deploy.workloads import NETWORK, nic_share, offered

pytestmark = pytest.mark.disruptive

# The VM's agent is slow to start, so it is away from the first test to the last.
NARROWED = ("--set=drivers.gpu=false", r"--set=agent.nodeSelector.lab\.drayard\.io/kind=namespace")
STORAGE = """
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: release-test}
provisioner: topolvm.io
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: lasting}
spec:
  storageClassName: release-test
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 32Mi}}
"""


@pytest.fixture(scope="module")
def check_tenants(module_ns, node1, node2, vm):
    """Starts a pod with a NIC and one with both kinds of volume, and gives a check on them."""
    ns = module_ns
    nic_share(ns, "wired", node1.name)
    disk = {"deviceClassName": "lvm.drayard.io", "capacity": {"requests": {"size": "32Mi"}}}
    ns.claim("scratch", [{"name": "scratch", "exactly": disk}])
    ns.apply(STORAGE)
    ns.pod(
        "keeper",
        node=vm.name,
        claims=["scratch"],
        volumes=[{"name": "lasting", "persistentVolumeClaim": {"claimName": "lasting"}}],
        container={"volumeMounts": [{"name": "lasting", "mountPath": "/volumes/lasting"}]},
    )
    ns.wait_running("wired", "keeper")
    ns.sh("keeper", "echo kept | tee /volumes/scratch/file /volumes/lasting/file; sync")

    def check():
        for pod in ("wired", "keeper"):
            assert ns.wait_running(pod)["status"]["containerStatuses"][0]["restartCount"] == 0
        assert ns.sh("keeper", "cat /volumes/*/file; touch /volumes/*/file") == "kept\nkept\n"

    try:
        yield check
    finally:
        release.install()
        release.wait_ready()


def roll_out(*options):
    release.install(*NARROWED, *options)
    run("kubectl", "rollout", "status", "-n", NAMESPACE, "daemonset/drayard-agent")


def test_a_driver_and_a_node_can_be_left_out(check_tenants, kube):
    roll_out()
    wait_for("the VM's agent to go", lambda: not Agent("vm").pods())
    assert not kube.get("deviceclass", "gpu.drayard.io")
    assert Agent("node1").metric("drayard_ready") == 2
    assert "gpu.drayard.io" not in Agent("node1").metrics()
    check_tenants()


def test_a_rolling_upgrade_loses_no_pod_and_no_slice(check_tenants, kube, ns):
    nodes = layout.NAMESPACE_NODES
    agents = {node: Agent(node).pod()["metadata"]["uid"] for node in nodes}
    devices = {node: offered(kube, node) for node in nodes}
    started = []
    with ThreadPoolExecutor() as pool:
        upgrade = pool.submit(roll_out, "--set=log.format=json")
        for number in range(20):
            started += [nic_share(ns, f"{node}-{number}", node) for node in nodes]
            if wait([upgrade], timeout=1.5).done:
                break
        upgrade.result()

    assert all(Agent(node).pod()["metadata"]["uid"] != agents[node] for node in nodes)
    assert {node: offered(kube, node) for node in nodes} == devices
    for pod in started:
        ns.nudge(pod, every=1)
    ns.wait_running(*started, nic_share(ns, "last", "node1"))
    assert {pod["status"]["phase"] for pod in ns.list("pods")} == {"Running"}
    check_tenants()

    entries = [json.loads(line) for line in Agent("node1").logs().splitlines()]
    subjects = {(entry.get("claim"), entry.get("pod")) for entry in entries}
    assert (f"{ns.name}/last", f"{ns.name}/last") in subjects


def test_claims_need_no_controller(check_tenants, ns):
    with Controller().stopped():
        ns.pod("plain", node="node2")
        ns.wait_running("plain", nic_share(ns, "claiming", "node2"))


def test_uninstalling_leaves_pods_and_data_and_a_new_install_takes_them_over(
    check_tenants, kube, module_ns, vm
):
    def volumes():
        return set(vm.run("lvs", "--noheadings", "-olv_name").split())

    volume = module_ns.get("pvc", "lasting")["spec"]["volumeName"]
    held = volumes()
    run("helm", "uninstall", release.NAME, "-n", NAMESPACE)
    wait_for("its pods to go", lambda: not kube.list("pods", NAMESPACE))
    check_tenants()
    assert kube.get("persistentvolume", volume)["status"]["phase"] == "Bound"

    # With the release gone, the plain manifest meets a cluster like the one it is written for.
    manifest = (DEPLOY / "drayard.yaml").read_text().replace("drayard-system", module_ns.name)
    assert "drayard-agent created" in kube.kubectl(
        "apply", "--dry-run=server", "-f-", stdin=manifest
    )

    release.install()
    release.wait_ready()
    check_tenants()
    assert volumes() == held
    assert {one["spec"]["driver"] for one in kube.slices(node=vm.name)} == {
        NETWORK,
        "lvm.drayard.io",
        "gpu.drayard.io",
    }
    module_ns.delete("pod", "keeper")
    module_ns.delete("pvc", "lasting")
    wait_for("both volumes to be removed", lambda: len(held - volumes()) == 2)
