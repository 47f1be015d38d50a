"""The drivers, by the names that `--drivers` takes. A new kind of device is one more line.

A driver that is off is never imported, and the controller imports only their configs.
"""

import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import cni.config
import gpu.config
import lvm.config
from dra.base.errors import Invalid
from dra.base.schema import Section, suggest

if TYPE_CHECKING:
    from dra.driver import Driver

DriverType: TypeAlias = "type[Driver[Any, Any]]"


class Registration(NamedTuple):
    name: str
    config_type: type[Section]
    target: str
    """`module:Class`."""


# A driver's class may stand in a Registration's place. It is then imported even while it is off.
DRIVERS: Mapping[str, "Registration | DriverType"] = {
    "network": Registration(cni.DRIVER, cni.config.Config, "cni.driver:NetworkDriver"),
    "storage": Registration(lvm.DRIVER, lvm.config.StorageConfig, "lvm.driver:StorageDriver"),
    "gpu": Registration(gpu.DRIVER, gpu.config.GpuConfig, "gpu.driver:GpuDriver"),
}


def chosen(names: str | None) -> list[DriverType]:
    """The drivers in a list such as `network,gpu`; all of them for None."""
    wanted = list(DRIVERS) if names is None else names.lower().replace(",", " ").split()
    for name in wanted:
        if name not in DRIVERS:
            raise Invalid(f"--drivers: there is no driver {name!r}; {suggest(name, DRIVERS)}")
    return [
        pkgutil.resolve_name(entry.target) if isinstance(entry, Registration) else entry
        for name, entry in DRIVERS.items()
        if name in wanted
    ]
