import pytest

from cni.chain import Chain
from cni.claims.validation import validate
from cni.job import settings
from cni.journal import Interface
from cni.links import Link, RdmaPort
from cni.plan import Attachment, Port, Terms
from dra.base.errors import Invalid
from tests.cni.authoring import allocated, own, share


def interface(name, device, *, whole=True, nccl=True):
    link = Link(1, "ib", rdma=True, rdma_port=RdmaPort(device, 1, "infiniband"))
    chain = Chain("fabric", ("1.0.0",), ({"type": "host-device" if name else "rdma-device"},))
    ports = (Port(link, Terms(), whole),)
    result = {"ips": [{"address": "10.0.0.2/24"}]} if name else None
    return Interface(Attachment(name, (), chain, ports=ports, nccl=nccl), result)


def test_the_files_name_exactly_the_rdma_ports_that_the_job_holds():
    held = [
        interface("net1", "mlx5_1"),
        interface("", "mlx5_10"),
        interface("net2", "mlx5_2", whole=False),
        interface("net3", "mlx5_3", nccl=False),
    ]
    comment, *lines = settings.for_nccl(held).splitlines()
    assert "=" not in comment
    assert lines == ["NCCL_IB_HCA==mlx5_1:1,mlx5_10:1", "NCCL_SOCKET_IFNAME==eth0"]
    assert settings.for_ucx(held).splitlines()[1:] == ["UCX_NET_DEVICES=mlx5_1:1,mlx5_10:1"]


def test_a_function_that_leaves_the_kernel_cannot_ask_for_them():
    claim = allocated("db", share("vf", "pf", type="sriov"), own("vf", {"type": "vfio"}, nccl=True))
    with pytest.raises(Invalid, match="drop nccl"):
        validate(claim)
