import json

import pytest
from msgspec.structs import replace

from cni.config import Runtime
from cni.multus.controller import annotation
from cni.multus.controller.claims import PodClaim
from dra.base.errors import Invalid
from tests.cni.multus.controller.test_claims import CONTAINERS
from tests.cni.multus.controller.test_serving import AGENTS, serve
from tests.cni.multus.test_translation import FAST, translated

IB_SRIOV = {"type": "ib-sriov", "link_state": "enable", "capabilities": {"infinibandGUID": True}}


def test_ib_sriov_becomes_sriov_and_names_the_keys_that_it_leaves_out():
    result = translated(IB_SRIOV | {"RdmaIsolation": True, "pkey": "0x6"}, FAST)
    assert result.network["config"]["plugins"] == [
        IB_SRIOV | {"type": "sriov", "rdmaIsolation": True}
    ]
    assert (result.network["resource-name"], result.losses) == ("intel.com/fast", ())
    assert "pkey" in [note.key for note in result.notes]


def test_a_definition_that_needs_ib_kubernetes_is_not_served():
    with pytest.raises(Invalid, match="ibKubernetesEnabled"):
        serve(IB_SRIOV | {"ibKubernetesEnabled": True}, FAST)


def test_a_chained_rdma_plugin_becomes_the_need_for_exclusive_mode():
    served = serve({"plugins": [{"type": "sriov"}, {"type": "rdma"}]}, FAST)
    assert served.network.chain.plugins == ({"type": "sriov", "rdmaIsolation": True},)


def test_ipoibs_master_is_the_parent_and_only_the_operator_names_a_partition():
    network = serve({"type": "ipoib", "master": "ib0", "mtu": 2044}, parents=["ib0"]).network
    assert (network.parent, network.chain.main) == ("ib0", {"type": "ipoib", "mtu": 2044})
    with pytest.raises(Invalid, match="pkey: a definition may not set this key"):
        serve({"type": "ipoib", "master": "ib0", "pkey": 5}, parents=["ib0"])


def test_the_annotations_guid_reaches_the_claim_where_the_operator_allows_it():
    text = json.dumps([{"name": "net", "infiniband-guid": "0200.0000.0000.00AB"}])
    (element,) = annotation.parse(text, "shop")
    claim = PodClaim([(element, serve(IB_SRIOV, FAST))], {}, CONTAINERS)
    asked = claim.devices.config[0].opaque.parameters["runtimeConfig"]
    assert asked == {"infinibandGUID": "02:00:00:00:00:00:00:ab"}
    claim.check("shop", replace(AGENTS, cni=Runtime(allow={"sriov": ("guid",)})))
    with pytest.raises(Invalid, match=r"list guid under cni\.allow\.sriov"):
        claim.check("shop", AGENTS)
    with pytest.raises(Invalid, match=r"\[0\]\.infiniband-guid: .* is not a GUID"):
        annotation.parse(text.replace("AB", ""), "shop")
