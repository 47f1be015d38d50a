"""What `drayard claim` writes really starts, and `why` finds what a real agent refuses."""

import re

import pytest
import yaml

from lab.programs import wait_for
from tests.drayard.scheduling.running import cells, drayard

NIC = "explain0"


@pytest.fixture(scope="module")
def nic(node1, module_hardware, module_config):
    module_hardware.nic(node1, NIC)
    module_config.agents({"nics": [{"match": {"name": NIC}, "bandwidth": "1G"}]})
    wait_for("its slice", lambda: NIC in drayard("get devices --node node1"))


def test_a_written_claim_starts_and_why_gives_the_errors_of_prepare_and_of_cni(nic, ns):
    def written(name, keys):
        return yaml.safe_load(drayard(f"claim {name} --nic name={NIC},bandwidth=100M,{keys}"))

    good, jumbo = written("good", "ip=198.19.77.1/24"), written("jumbo", "mtu=60000")
    taken = written("taken", "ifname=x")
    taken["spec"]["spec"]["devices"]["config"][0]["opaque"]["parameters"]["ifName"] = "eth0"
    ns.apply(good, jumbo, taken)
    for name in ("good", "jumbo", "taken"):
        ns.pod(name, node="node1", templates=[name])

    def says(pod, words):
        said = drayard(f"why {pod} -n {ns.name}")
        assert words in said, said
        return said

    wait_for("prepare's error", lambda: says("taken", "eth0 is the pod's own interface"))
    wait_for("the plugin's error", lambda: says("jumbo", "invalid MTU 60000"))
    ns.wait_running("good")
    assert "198.19.77.1/24" in ns.exec("good", "ip", "address", "show", "net1")
    summary, stages, *_ = says("good", "running").splitlines()
    assert summary == f"{ns.name}/good is running on node1"
    assert re.fullmatch("it took .* scheduling .*, prepare .*, attach .*, containers .*", stages)
    (row,) = cells(drayard(f"get device node1/{NIC} --no-headers"))
    assert row[3:6] == ["1G", "300M", "700M"]
    assert "eth0 is the pod's own" in drayard("claim check -f -", stdin=yaml.dump(taken), code=1)
