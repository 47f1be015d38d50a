import pytest

from lab.agents import Agent
from lab.programs import wait_for
from tests.cni.cluster.examples import wait_offered

pytestmark = pytest.mark.exclusive("node2")

REJECTION = """
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: reject-node2}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceslices]
        operations: [CREATE]
  validations:
    - {expression: 'object.spec.?nodeName.orValue("") != "node2"', message: not today}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: reject-node2}
spec: {policyName: reject-node2, validationActions: [Deny]}
"""


def test_an_agent_whose_slices_are_rejected_is_not_ready_and_says_why(kube, ns, node2):
    def nics():
        return [wait_offered(kube, node2.name, name) for name in ("eth1", "eth2")]

    agent = Agent(node2)
    pid, before = agent.pid(), nics()
    ns.apply(REJECTION)

    def refused():
        # A new policy takes a moment to come into force, and until then the slice comes back.
        for one in kube.slices(node=node2.name)[:1]:
            kube.delete("resourceslice", one["metadata"]["name"], wait=False)
        return agent.trouble()

    assert "not today" in wait_for("/readyz to fail", refused)
    doctor = agent.exec("drayard", "doctor")
    assert doctor.returncode == 1
    assert "not ready: cni.dra.networking.x-k8s.io: its slices cannot be written" in doctor.stdout
    wait_for(
        "the kubelet to see it", lambda: not agent.pod()["status"]["containerStatuses"][0]["ready"]
    )

    ns.empty()
    agent.wait_ready()
    assert nics() == before
    assert agent.pid() == pid
