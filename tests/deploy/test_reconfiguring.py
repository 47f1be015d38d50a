import re

import pytest

from lab.agents import Agent
from lab.programs import wait_for
from tests.deploy.workloads import nic_names, nic_share, offered
from tests.drayard.scheduling.running import drayard

pytestmark = pytest.mark.disruptive


def test_a_config_takes_effect_with_no_restart_and_a_broken_one_does_not(
    kube, ns, node1, hardware, config
):
    agent = Agent(node1)
    pid = agent.pid()
    for name in ("held0", "idle0"):
        hardware.nic(node1, name)
    config.agents(
        {"nics": [{"match": {"name": name}, "bandwidth": "1G"} for name in ("held0", "idle0")]}
    )
    ns.wait_running(nic_share(ns, "tenant", node1.name, "held0"))
    wait_for("the other NIC", lambda: "idle0" in nic_names(kube, node1.name))
    devices = offered(kube, node1.name)

    config.raw("nicks: []\n")
    wait_for("the refusal", lambda: agent.metric("drayard_config_broken"))

    def event():
        found = kube.list(
            "events", "default", fields="involvedObject.name=node1,reason=ConfigRefused"
        )
        return any("unknown key 'nicks'; did you mean 'nics'?" in one["message"] for one in found)

    wait_for("the event", event)
    refused = "the agents? on node1.* refused the config: .*unknown key 'nicks'"
    wait_for("doctor's finding", lambda: re.search(refused, drayard("doctor", code=None)))
    assert not agent.trouble()
    assert offered(kube, node1.name) == devices

    config.undo()
    wait_for("the idle NIC to go", lambda: "idle0" not in nic_names(kube, node1.name))
    assert "net1" in ns.exec("tenant", "ls", "/sys/class/net")
    assert not agent.metric("drayard_config_broken")
    assert agent.pid() == pid
