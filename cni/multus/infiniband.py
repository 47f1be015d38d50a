"""The configs of ib-sriov-cni, ipoib-cni and rdma-cni, whose work the agent does itself."""

from collections.abc import Sequence

from cni.chain import Json
from cni.multus.remarks import Remarks

KEYS = ("guid", "pkey", "rdmaIsolation", "ibKubernetesEnabled", "vfioPciMode")
_OF_IPOIB = ("type", "ipam", "dns", "capabilities", "args", "master", "mtu", "pkey")


def as_built_in(plugins: Sequence[Json], remarks: Remarks) -> list[Json]:
    main, *rest = plugins
    if main["type"] == "ib-sriov":
        main = _of_ib_sriov(dict(main), remarks)
    if main["type"] == "ipoib":
        main = remarks.drop_others(main, _OF_IPOIB, "", "it changes nothing about the interface")
    if any(plugin["type"] == "rdma" for plugin in rest):
        remarks.note("rdma", "is left out, since the agent moves the RDMA device itself")
        main = main | {"rdmaIsolation": True}
    return [main, *(plugin for plugin in rest if plugin["type"] != "rdma")]


def _of_ib_sriov(main: Json, remarks: Remarks) -> Json:
    remarks.note("type", "becomes sriov, which also serves InfiniBand functions")
    if main.pop("ibKubernetesEnabled", False):
        remarks.lose(
            "ibKubernetesEnabled",
            "ib-kubernetes writes a pod's GUID after its claim is made; "
            "put the functions' GUIDs in the partition at the subnet manager",
        )
    if main.pop("pkey", None):
        remarks.note("pkey", "is left out, since the subnet manager decides a GUID's partitions")
    if main.pop("guid", None):
        remarks.note("guid", "is left out, as ib-sriov ignores it; a pod sets infiniband-guid")
    kind = "vfio" if main.pop("vfioPciMode", False) else "sriov"
    return main | {"type": kind}
