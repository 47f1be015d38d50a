"""A job on two nodes, with two interfaces in one subnet."""

import re
import shlex

import yaml
from click.testing import CliRunner

from drayard.cli.claim import command
from lab import agents, nodes
from tests.cni.cluster import jobs
from tests.cni.cluster.examples import wait_offered


def written(flags):
    result = CliRunner().invoke(command, shlex.split(flags), catch_exceptions=False)
    return yaml.safe_load(result.stdout)


def test_the_examples_claim_is_what_its_command_prints():
    flags = re.search(r"# drayard claim (.*)", jobs.EXAMPLE.text)[1]
    assert jobs.documents()[1] == written(flags)


def test_two_nodes_talk_over_each_of_their_nics(kube, ns, node1, node2, hardware, config):
    for node in (node1, node2):
        for nic in ("job0", "job1"):
            hardware.nic(node, nic)
    config.agents({"nics": [{"match": {"name": "job?"}}]})
    network, _, service, job = jobs.documents()
    network["spec"]["config"] = {"type": "macvlan"}
    job["spec"]["template"]["spec"]["containers"][0]["securityContext"] = {
        "capabilities": {"add": ["NET_ADMIN"]}
    }
    # A claim for each NIC, whose names sort in another order than the pod gives them.
    claims = {"upper": "job0", "lower": "job1"}
    pod = job["spec"]["template"]["spec"]
    pod["resourceClaims"] = [{"name": name, "resourceClaimTemplateName": name} for name in claims]
    pod["containers"][0]["resources"]["claims"] = [{"name": name} for name in claims]
    for node in (node1, node2):
        wait_offered(kube, node.name, "job0", "job1")
    templates = (
        written(f"{name} --nic network=rails,name={nic} --nccl") for name, nic in claims.items()
    )
    ns.apply(network, *templates, service, job)
    first, second = jobs.running(ns, 2)

    conf = ns.exec(first, "cat", "/etc/nccl.conf", "/etc/ucx/ucx.conf").splitlines()
    assert {"NCCL_SOCKET_IFNAME==net1,net2", "UCX_NET_DEVICES=net1,net2"} < set(conf)
    assert ns.attempt(first, "touch", "/etc/nccl.conf").returncode
    places = [ns.get("pod", pod)["spec"]["nodeName"] for pod in (first, second)]
    pairs = zip(*(jobs.devices(ns, pod)["interfaces"] for pod in (first, second)), strict=True)
    for own, peer in pairs:
        assert own["name"] == peer["name"] == {"job0": "net1", "job1": "net2"}[own["device"]]
        ports = [nodes.port(place, nic) for place in places for nic in ("job0", "job1")]
        used = jobs.carriers(ns, first, jobs.address(own), jobs.address(peer), ports)
        assert used == [nodes.port(place, own["device"]) for place in places]

    ns.exec(first, "ip", "rule", "delete", "priority", "32101")
    audit = agents.Agent(places[0]).exec("drayard", "doctor", "--audit").stdout
    (fault,) = re.findall(f"{ns.name}/.*", audit)
    assert "lacks its routing rule 32101" in fault
