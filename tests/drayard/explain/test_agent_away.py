"""A real agent that goes away and comes back."""

import json

import pytest
import yaml

from lab.agents import Agent
from tests.drayard.explain.test_subjects import says
from tests.drayard.scheduling.running import drayard

pytestmark = pytest.mark.exclusive("node2")


def test_why_and_doctor_name_the_node_and_the_wait_shows_in_the_pods_start(node2, ns):
    ns.apply(yaml.safe_load(drayard("claim net --nic name=eth1,bandwidth=1M")))
    down = "the agent on node2 is not running"
    with Agent(node2).stopped():
        ns.pod("p", node=node2.name, templates=["net"])
        says(ns, "p", down)
        assert "AgentDown" in drayard("get nodes node2")
        found = json.loads(drayard("doctor -o json", code=None))["items"]
        assert [item for item in found if item["detail"].startswith(down)]
    ns.nudge("p", every=1)
    ns.wait_running("p")
    assert down not in says(ns, "p", "is running", "to start: scheduling", "attach")
