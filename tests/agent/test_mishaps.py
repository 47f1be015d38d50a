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
        with churn.running([[lambda: churn.run(workload.NIC, "node2")]] * 5):
            for mishap in mishaps.on_a_namespace_node():
                churn.wait_for_progress("node2", 2)
                with churn.excusing(mishaps.victim_of(mishap)):
                    mishap()
            churn.wait_for_progress("node2", 6)  # more than can have been under way
        assert tally.bare == []
        workload.wait_until_clean(node2)
        assert workload.recorded(node2) == set()
        agent.wait_ready()
