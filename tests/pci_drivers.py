"""The kernel's part in binding PCI functions, played on a made-up sysfs in a folder."""

import errno
import threading
from pathlib import Path

from dra.host.machine import Host


class Drivers:
    """`on_bind` and `on_unbind` have, by a driver's name, what else it does with an address."""

    def __init__(self, root, *names):
        self.root = root
        self.on_bind, self.on_unbind = {}, {}
        self._turn = threading.Lock()
        for name in ("vfio-pci", *names):
            (root / "sys/bus/pci/drivers" / name).mkdir(parents=True, exist_ok=True)
        (root / "dev/vfio").mkdir(parents=True, exist_ok=True)
        (root / "dev/vfio/vfio").touch()
        self._tree = Host(recording=root)

    def host(self):
        """One on which a write to `bind` or `unbind` has its effect."""
        host = Host(recording=self.root)
        host.recorded, change = False, host.change

        def with_effect(function):
            with self._turn:
                result = function()
                self._react()
                return result

        host.change = lambda step, function: change(step, lambda: with_effect(function))
        return host

    def group(self, number, *addresses):
        folder = self.root / f"sys/kernel/iommu_groups/{number}/devices"
        folder.mkdir(parents=True, exist_ok=True)
        for address in addresses:
            (folder / address).touch()
            (self.folder(address) / "iommu_group").symlink_to(f"/sys/kernel/iommu_groups/{number}")
            if self.driver(address) == "vfio-pci":
                self._node(address).touch()

    def no_iommu_mode(self):
        folder = self.root / "sys/module/vfio/parameters"
        folder.mkdir(parents=True)
        (folder / "enable_unsafe_noiommu_mode").write_text("Y\n")

    def folder(self, address):
        return self._tree.path(f"/sys/bus/pci/devices/{address}")

    def driver(self, address):
        return self._tree.link_name(f"/sys/bus/pci/devices/{address}/driver")

    def state(self):
        """By address, its driver and its override."""
        names = self._tree.list("/sys/bus/pci/devices")
        return {address: (self.driver(address), self._override(address)) for address in names}

    def _override(self, address):
        return self._tree.read(f"/sys/bus/pci/devices/{address}/driver_override") or ""

    def _node(self, address):
        return self.root / "dev/vfio" / (self.folder(address) / "iommu_group").readlink().name

    def _react(self):
        for file in self.root.glob("sys/bus/pci/drivers/*/*bind"):
            address, driver = file.read_text().strip(), file.parent.name
            file.unlink()
            (self._bind if file.name == "bind" else self._unbind)(address, driver)

    def _bind(self, address, driver):
        wanted = self._override(address)
        if self.driver(address):
            raise OSError(errno.EBUSY, "Device or resource busy")
        if wanted != driver and (wanted or driver == "vfio-pci"):
            raise OSError(errno.ENODEV, "No such device")
        self.on_bind.get(driver, str)(address)
        (self.folder(address) / "driver").symlink_to(Path("/sys/bus/pci/drivers", driver))
        if driver == "vfio-pci":
            self._node(address).touch()

    def _unbind(self, address, driver):
        if self.driver(address) != driver:
            raise OSError(errno.ENODEV, "No such device")
        self.on_unbind.get(driver, str)(address)
        (self.folder(address) / "driver").unlink()
        if driver == "vfio-pci":
            self._node(address).unlink(missing_ok=True)
