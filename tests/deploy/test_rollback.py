"""From this version to the previous one and back, under pods that each of them started."""

import json

import pytest

from lab import previous, release
from lab.agents import NAMESPACE, Agent
from lab.programs import run, wait_for
from tests.deploy.workloads import NETWORK, nic_share

pytestmark = [pytest.mark.disruptive, pytest.mark.slow]

AT_ONCE = "--set=agent.maxUnavailable=3"
POOL = {"ranges": [{"subnet": "198.19.77.0/29"}]}
BACKEND = {"name": "versions", "parent": "eth2", "config": {"type": "macvlan"}, "pool": POOL}
STORAGE_CLASS = """
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: versions}
provisioner: topolvm.io
volumeBindingMode: WaitForFirstConsumer
"""


class Tenants:
    """Each has a share of a NIC, an address, a scratch volume and a PVC, in three pods."""

    def __init__(self, ns, node, vm):
        self.ns, self.node, self.vm = ns, node, vm
        self.addresses = {}

    def start(self, name):
        ns = self.ns
        nic_share(ns, f"{name}-nic", self.node.name)
        self.start_addressed(name)
        disk = {"deviceClassName": "lvm.drayard.io", "capacity": {"requests": {"size": "32Mi"}}}
        ns.claim(f"{name}-disk", [{"name": "scratch", "exactly": disk}])
        spec = {
            "storageClassName": "versions",
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "32Mi"}},
        }
        kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
        ns.apply(kind | {"metadata": {"name": name}, "spec": spec})
        self.mount(f"{name}-disk", name, claims=[f"{name}-disk"])
        ns.wait_running(f"{name}-nic", f"{name}-address", f"{name}-disk")
        ns.sh(f"{name}-disk", f"echo {name} | tee /volumes/scratch/file /volumes/lasting/file")
        self.addresses[name] = self.address(name)

    def start_addressed(self, name):
        selector = {"cel": {"expression": f'device.attributes["{NETWORK}"].name == "versions"'}}
        request = {"deviceClassName": "network.drayard.io", "selectors": [selector]}
        self.ns.claim(f"{name}-address", [{"name": "net", "exactly": request}])
        self.ns.pod(f"{name}-address", node=self.node.name, claims=[f"{name}-address"])

    def mount(self, pod, pvc, **more):
        self.ns.pod(
            pod,
            node=self.vm.name,
            volumes=[{"name": "lasting", "persistentVolumeClaim": {"claimName": pvc}}],
            container={"volumeMounts": [{"name": "lasting", "mountPath": "/volumes/lasting"}]},
            **more,
        )

    def address(self, name):
        return self.ns.exec(f"{name}-address", "ip", "-4", "-o", "addr", "show", "net1").split()[3]

    def check(self, name):
        for pod in (f"{name}-nic", f"{name}-address", f"{name}-disk"):
            (status,) = self.ns.get("pod", pod)["status"]["containerStatuses"]
            assert (pod, status["ready"], status["restartCount"]) == (pod, True, 0)
        assert self.address(name) == self.addresses[name]
        files = self.ns.sh(f"{name}-disk", "cat /volumes/*/file; touch /volumes/*/file")
        assert files.split() == [name, name]

    def end(self, name):
        """The pods go, and another finds the PVC's data."""
        self.ns.delete("pod", f"{name}-nic", f"{name}-address", f"{name}-disk", wait=False)
        self.mount(f"{name}-reader", name)
        self.ns.wait_running(f"{name}-reader")
        assert self.ns.sh(f"{name}-reader", "cat /volumes/lasting/file") == f"{name}\n"
        self.ns.delete("pod", f"{name}-reader", wait=False)
        self.ns.delete("pvc", name, wait=False)


def roll_out(install):
    install(AT_ONCE)
    for workload in ("daemonset/drayard-agent", "deployment/drayard-controller"):
        run("kubectl", "rollout", "status", "-n", NAMESPACE, "--timeout=400s", workload)
    release.wait_ready()


def test_each_version_keeps_and_releases_what_the_other_one_made(ns, kube, config, node1, vm):
    def volumes():
        return set(vm.run("lvs", "--noheadings", "-olv_name").split())

    def locked():
        names = (address["metadata"]["name"] for address in kube.list("ipaddresses"))
        return {f"{name}/29" for name in names if name.startswith("198.19.77.")}

    before, tenants = volumes(), Tenants(ns, node1, vm)
    previous.load()
    config.agents({"networks": [BACKEND]})
    ns.apply(STORAGE_CLASS)
    tenants.start("new")
    try:
        roll_out(previous.install)
        assert Agent(vm).pod()["spec"]["containers"][0]["image"].endswith(":previous")
        tenants.start("old")
        tenants.check("new")
        assert locked() == set(tenants.addresses.values())
        assert len(locked()) == 2
        made_by_both = volumes() - before
        assert len(made_by_both) == 4
        tenants.end("new")
        wait_for("two volumes to be removed", lambda: len(made_by_both - volumes()) == 2)
    finally:
        roll_out(release.install)

    tenants.start_addressed("last")
    ns.wait_running("last-address")
    assert tenants.address("last") != tenants.addresses["old"]
    tenants.check("old")
    tenants.end("old")
    ns.empty()
    wait_for("the other volumes to be removed", lambda: not made_by_both & volumes())
    wait_for("the addresses to be freed", lambda: not locked())
    audit = Agent(node1).exec("drayard", "doctor", "--audit", "-o", "json")
    assert json.loads(audit.stdout)["ok"], audit.stdout
