import json

from cni.attach import gate, pci_devices
from cni.journal import Interface
from dra.host.machine import Host
from tests.cni.authoring import allocated, own, share
from tests.cni.hosts import nic, planned

VFS = ("a", "b", "c", "d")
NICS = (nic("pf", vfs=VFS), *(nic(name, pf="pf") for name in VFS))
CONFIG = {
    "nics": [{"match": {"name": "pf"}, "sriov": {"vfs": 4}}],
    "networks": [{"name": "fast", "config": {"type": "sriov"}}],
}
NAME = "PCIDEVICE_INTEL_COM_SRIOV-FAST"


def function(request, position, container="app", attach=True):
    selection = {"resourceName": "intel.com/sriov-fast", "container": container}
    selection |= {"position": position, "attach": attach}
    parts = [share(f"{request}-vf", "pf", 10**6, type="sriov", vfs=1)]
    parts += [share(request, "fast", type="network")] * attach
    return *parts, own(" ".join(part.request for part in parts), selection=selection)


def test_each_claim_gives_a_container_all_of_its_functions_and_a_sidecar_none():
    claims = (
        allocated("one", *function("x", 2), *function("y", 3, "other"), pod="db"),
        allocated("two", *function("z", 1), *function("spare", 4, attach=False), pod="db"),
    )
    records = planned(claims, *NICS, **CONFIG)
    of_pod = [attachment for record in records for attachment in record.state.attachments]
    assert [attachment.if_name for attachment in of_pod] == ["net1", "net2", "net3", ""]
    env = {}
    for record in records:
        edits = gate.device_edits(Host(), None, map(Interface, record.state.attachments), of_pod)
        env |= {key: dict(pair.split("=") for pair in edits[key].env) for key in edits}
    assert env["x-vf"] == env["z-vf"] == env["spare-vf"]
    assert (env["x-vf"][NAME], env["y-vf"][NAME], env["x"]) == ("pci:c,pci:a,pci:d", "pci:b", {})
    assert json.loads(env["y-vf"][f"{NAME}_INFO"]) == {"pci:b": {"generic": {"deviceID": "pci:b"}}}


def test_a_function_is_described_with_its_rdma_device(tmp_path):
    for folder in ("infiniband/mlx5_2", "infiniband_verbs/uverbs2"):
        (tmp_path / "sys/bus/pci/devices/pci:a" / folder).mkdir(parents=True)
    host = Host(recording=tmp_path)
    (record,) = planned([allocated("db", *function("x", 1))], *NICS, **CONFIG)
    (attachment,) = record.state.attachments
    assert pci_devices.described(host, attachment.ports[0]) == {
        "type": "pci",
        "version": "1.1.0",
        "pci": {"pci-address": "pci:a", "rdma-device": "mlx5_2"},
    }
    _, info = pci_devices.variables(host, attachment, [attachment])
    assert (
        json.loads(info.partition("=")[2])["pci:a"]["rdma"]["uverbs"] == "/dev/infiniband/uverbs2"
    )
