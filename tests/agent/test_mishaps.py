import pytest

from lab.agents import Agent
from lab.soak import workload
from lab.soak.churn import Churn
from lab.soak.mishaps import Mishaps

pytestmark = pytest.mark.disruptive


@pytest.mark.timeout(1200)
def test_under_churn_no_mishap_leaks_anything_or_starts_a_container_bare(ns, config, node2):
    config.agents(workload.NETWORKS)
    churn = Churn(ns, {"node2": (workload.NIC, 5)}, seed=1)
    with Agent(node2).bare() as agent:
        agent.wait_ready()
        with churn.running():
            for mishap in Mishaps(agent, seconds=3).on_a_namespace_node():
                churn.wait_for_progress("node2", 2)
                mishap()
            churn.wait_for_progress("node2", 6)  # more than can have been under way
        assert churn.bare == []
        workload.wait_until_clean(node2)
        assert workload.recorded(node2) == set()
        agent.wait_ready()
