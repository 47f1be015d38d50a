import pytest

from lab.agents import Agent
from lab.soak import workload
from lab.soak.churn import Churn, PatientKube
from lab.soak.mishaps import Mishaps
from lab.soak.tally import Tally

pytestmark = pytest.mark.disruptive


@pytest.mark.timeout(1200)
def test_under_churn_no_mishap_leaks_anything_or_starts_a_container_bare(ns, config, node2):
    config.agents(workload.NETWORKS)
    workload.NIC.install(ns)
    ns.kube = PatientKube()
    churn = Churn(ns, tally := Tally(), seed=1)
    with Agent(node2).bare() as agent:
        agent.wait_ready()
        mishaps = Mishaps(agent, seconds=3)
        lanes = [[lambda: churn.run(workload.NIC, "node2")]] * 5
        with churn.running(lanes):
            for mishap in mishaps.on_a_namespace_node():
                if mishap != mishaps.containerd_killed:
                    churn.wait_for_progress("node2", 2)
                    mishap()
            churn.wait_for_progress("node2", 6)  # more than can have been under way
        # Killed while it makes a sandbox, containerd may be left with two of one name, and then
        # never starts again. Only the soak takes that risk.
        mishaps.containerd_killed()
        with churn.excusing("node2"), churn.running(lanes):
            churn.wait_for_progress("node2", 5)
        assert tally.bare == []
        workload.wait_until_clean(node2)
        assert workload.recorded(node2) == set()
        agent.wait_ready()
