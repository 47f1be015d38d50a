"""A real agent with a slow plugin and a broken config. It takes a minute, so name it to run it."""

import json

import pytest

from lab.agents import Agent
from lab.programs import wait_for
from tests.cni.authoring import entry, request
from tests.drayard.scheduling.running import drayard

pytestmark = pytest.mark.exclusive("node2")

SLOW = '#!/bin/sh\n[ "$CNI_COMMAND" = ADD ] && sleep 5\nexec /opt/cni/bin/macvlan\n'


def test_why_times_the_attach_and_doctor_names_the_refusal(node2, ns):
    def findings():
        items = json.loads(drayard("doctor -o json", code=None))["items"]
        return [item["detail"] for item in items if "on node2 refused" in item["detail"]]

    device_class = {"selectors": [], "config": [{"opaque": entry("", {"type": "slow"})["opaque"]}]}
    head = {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass"}
    device_class["selectors"] = [{"cel": {"expression": 'device.driver.startsWith("cni.")'}}]
    node2.write("/opt/cni/bin/slow", SLOW, mode=0o755)
    with Agent(node2).bare() as agent:
        try:
            agent.wait_ready()
            ns.apply(head | {"metadata": {"name": ns.name}, "spec": device_class})
            ns.claim("net", [request("nic", "eth1", of=ns.name, bandwidth="1M")])
            ns.pod("p", node=node2.name, claims=["net"])
            ns.wait_running("p")
            print(drayard(f"why p -n {ns.name}"))
            (answer,) = json.loads(drayard(f"why p -n {ns.name} -o json"))["items"]
            stages = {stage["name"]: stage["seconds"] for stage in answer["stages"]}
            assert stages["prepare"] + stages["attach"] >= 5  # the plugin's sleep
            assert not answer["reasons"]

            good = node2.run("cat", agent.config_path)
            node2.write(agent.config_path, "nicks: []\n")
            assert "unknown key 'nicks'" in wait_for("the refusal", findings)[0]
            node2.write(agent.config_path, good)
            wait_for("the refusal to go", lambda: not findings())
        finally:
            ns.empty()  # DEL needs the plugin
            node2.run("rm", "/opt/cni/bin/slow")
