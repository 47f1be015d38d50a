import pytest

from lab.agents import Agent
from lab.soak.model import NETWORKS, Model

pytestmark = pytest.mark.exclusive("node2")


def test_the_node_agrees_with_a_model_through_starts_deletes_kills_and_failing_plugins(
    ns, config, node2
):
    config.agents(NETWORKS)
    with Agent(node2).bare() as agent:
        model = Model(ns, agent, seed=3)
        model.run(24, settle_every=24)
    assert {"start_pod", "delete_pod", "kill_agent", "break_plugin"} <= set(model.history)
