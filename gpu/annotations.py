"""What a flavor needs to know of a node, and its Node object would not say."""

import re

from dra.host.tree import Tree

HAS_GPUS = "drayard.io/has-gpus"
"""It outlasts the slices, which go while the agent is down."""
VIRTUALIZATION = "drayard.io/virtualization"
BAREMETAL, VIRTUALIZED = "baremetal", "virtualized"

_DMI = "/sys/class/dmi/id"
_HYPERVISORS = re.compile(
    r"QEMU|KVM|VMware|Virtual Machine|VirtualBox|Xen|OpenStack|Google Compute Engine|Amazon EC2"
    r"|Cloud Hypervisor|Alibaba Cloud|Parallels|Apple Virtualization|Nutanix"
)


def virtualization(tree: Tree) -> dict[str, str]:
    """Empty where the machine does not tell."""
    # x86 has a CPU flag for it; elsewhere only the firmware's names give it away.
    if flags := re.search(r"^flags\s*:(.*)", tree.read("/proc/cpuinfo") or "", re.MULTILINE):
        return {VIRTUALIZATION: VIRTUALIZED if "hypervisor" in flags[1].split() else BAREMETAL}
    names = " ".join(tree.read(f"{_DMI}/{name}") or "" for name in ("sys_vendor", "product_name"))
    if not names.strip():
        return {}
    virtual = _HYPERVISORS.search(names) and "metal" not in names
    return {VIRTUALIZATION: VIRTUALIZED if virtual else BAREMETAL}
