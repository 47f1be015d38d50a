import json

import pytest

from lab.agents import Agent
from lab.programs import wait_for
from tests.drayard.scheduling import objects
from tests.drayard.scheduling.running import drayard


def by_check(result):
    return {item["check"]: item for item in json.loads(result.stdout)["items"]}


@pytest.mark.exclusive("topolvm")
def test_in_an_agents_pod_it_checks_the_node_and_the_cluster(node1):
    result = Agent(node1.name).exec("drayard", "doctor", "-o", "json")
    assert result.returncode == 0, result.stdout + result.stderr
    found = by_check(result)
    for check in ("api", "scheduler crash", "permissions", "cdi", "agent", "NRI", "CNI plugins"):
        assert found[check]["status"] == "ok"
    unseen = [name for name in found if "administrator" in found[name]["cure"]]
    assert unseen == ["rollout"]


def test_each_failure_comes_with_its_cure_and_the_status_is_1(node1):
    result = Agent(node1.name).exec(
        *("drayard", "doctor", "--drivers=gpu", "--kubelet-dir=/tmp/none", "--cdi-dir=/tmp/cdi"),
        "--config=/tmp/none.yaml",
    )
    assert result.returncode == 1
    lines = result.stdout.splitlines()
    cures = {
        line.split()[2]: lines[at + 1] for at, line in enumerate(lines) if line.startswith("failed")
    }
    assert set(cures) == {"config", "kubelet", "cdi"}
    assert "host.kubeletDir" in cures["kubelet"]
    assert "host.cdiDir" in cures["cdi"]
    assert "3 failed" in result.stderr


@pytest.mark.parametrize("flag", ["--drivers=gpu", "--node-name=laptop", "--node-name={}"])
def test_a_workstation_checks_the_cluster_alone_even_if_a_node_has_its_name(ns, flag):
    ns.apply(objects.node(ns.name))
    items = json.loads(drayard(f"doctor -o json {flag.format(ns.name)}", code=None))["items"]
    found = {item["check"]: item for item in items}
    assert [item["status"] for item in items if item["scope"] == "node"] == ["skipped"]
    assert found["permissions"]["status"] == "ok"
    assert "system:serviceaccount:drayard:drayard-agent" in found["permissions"]["detail"]
    assert "of 2 replicas are ready" in found["controller"]["detail"]


def test_in_an_agents_pod_the_audit_has_the_rights_to_pass_each_driver(node1):
    def passes():
        """Other tests' pods are on this node too, and may be halfway for longer than it waits."""
        result = Agent(node1.name).exec("drayard", "doctor", "--audit", "-o", "json")
        assert [finding["status"] for finding in by_check(result).values()] == ["ok"] * 3, (
            result.stdout
        )
        return result.returncode == 0

    wait_for("the audit to pass", passes)
