"""Can the host's kernel make a network's kind of link? This only reads, and loads no module."""

import contextlib
import gzip
import platform
import re

from cni.config import Network
from dra.host.tree import Tree

_MODULES = {
    "macvlan": ("macvlan", "MACVLAN"),
    "ipvlan": ("ipvlan", "IPVLAN"),
    "vlan": ("8021q", "VLAN_8021Q"),
    "vxlan": ("vxlan", "VXLAN"),
    "bond": ("bonding", "BONDING"),
    "ipoib": ("ib_ipoib", "INFINIBAND_IPOIB"),
    "bridge": ("bridge", "BRIDGE"),
}
"""By the kind of link: its module, and its option in the kernel's config."""


def kinds_of(network: Network) -> list[str]:
    """A function's VLAN is the NIC's work. Any other network's is a link on the host."""
    kind = network.chain.kind
    tagged = network.vlan and kind not in ("sriov", "vfio", "bond")
    return [name for name in (kind, "vlan" if tagged else "") if name in _MODULES]


def obstacle(tree: Tree, kind: str) -> str:
    """Empty too where the host does not say what its kernel has. It blocks."""
    module, option = _MODULES[kind]
    if tree.exists(f"/sys/module/{module}"):
        return ""
    folder = f"/lib/modules/{platform.release()}"
    lists = [tree.read(f"{folder}/modules.{name}") for name in ("builtin", "dep")]
    if None not in lists:
        found = any(f"/{module}.ko" in text for text in lists if text)
    elif options := _options(tree):
        found = bool(re.search(rf"^CONFIG_{option}=[ym]$", options, re.MULTILINE))
    else:
        return ""
    return "" if found else f"the kernel cannot make {kind} links; install its module {module}"


def _options(tree: Tree) -> str | None:
    with contextlib.suppress(OSError, EOFError):
        return gzip.decompress(tree.path("/proc/config.gz").read_bytes()).decode(errors="replace")
    return tree.read(f"/boot/config-{platform.release()}")
