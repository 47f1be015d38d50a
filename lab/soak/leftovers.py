"""What is left once the soak has deleted its objects, seen without Drayard's help.

The audit accepts a volume or an address that an object still names, though nothing needs it.
"""

from lab import layout
from lab.kube import Kube
from lab.machines import machine
from lab.programs import wait_for

_SUBNETS = tuple(f"198.19.{third}." for third in range(240, 245))
_ON_THE_VM = """
lvs --noheadings -olv_full_name --select='lv_attr!~^t' | sed 's/^ */volume:/'
ls /dev/mapper | sed -n 's/^drayard:/key:/p'
ls /sys/bus/pci/drivers/vfio-pci 2>/dev/null | sed -n '/:/s/^/vfio:/p'
"""


def present(kube: Kube) -> set[str]:
    def names(kind: str) -> list[str]:
        return [found["metadata"]["name"] for found in kube.list(kind)]

    return {
        *machine(layout.VM).sh(_ON_THE_VM).split(),
        *(f"{kind}/{name}" for kind in ("pv", "logicalvolume") for name in names(kind)),
        *(f"ipaddress/{name}" for name in names("ipaddress") if name.startswith(_SUBNETS)),
    }


def wait_until_gone(kube: Kube, before: set[str]) -> None:
    def gone() -> bool:
        left = present(kube) - before
        assert not left, sorted(left)
        return True

    wait_for("all that the soak made to go", gone, 150)
