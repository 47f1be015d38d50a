"""The pieces that the claim builder puts together: requests, selectors and CNI config."""

import json
from collections.abc import Sequence
from ipaddress import ip_interface
from typing import Any

from cni import DRIVER as NETWORK_DRIVER
from cni.api import parents
from cni.chain import BUILT_IN
from dra.base import quantity
from dra.base.errors import Invalid
from dra.kube import resources as api
from drayard.scheduling.flags import Gpu, Nic
from gpu import DRIVER as GPU_DRIVER

_NIC_CLASS = "cni.networking.x-k8s.io"
_BYTES = ("size", "throughput")


def gpu_request(name: str, gpu: Gpu, pin: Sequence[str] = (), *, count: int = 1) -> api.Request:
    tests = list(pin)
    for key in ("vendor", "model", "profile"):
        tests += equals(GPU_DRIVER, key, getattr(gpu, key), optional=key != "vendor")
    if gpu.memory and gpu.shares:
        memory = attribute(GPU_DRIVER, "memoryMiB")
        tests.append(f"has({memory}) && {memory} >= {-(-gpu.memory // 2**20)}")
    elif gpu.memory:
        memory = f'device.capacity["{GPU_DRIVER}"].memory'
        least = quantity.canonical(gpu.memory, binary=gpu.memory % 2**20 == 0)
        tests.append(f'has({memory}) && !{memory}.isLessThan(quantity("{least}"))')
    kind = "gpu-partition" if gpu.profile else "shared-gpu" if gpu.shares else "gpu"
    device_class = gpu.device_class or f"{'vfio-gpu' if gpu.vfio else kind}.drayard.io"
    return request(name, device_class, tests, amounts(shares=gpu.shares), count)


def link_request(name: str, nic: Nic, pin: Sequence[str]) -> api.Request:
    kind = nic.plugin
    if nic.type == "sriov":
        device_class = "sriov.drayard.io"
    elif nic.vfio:
        device_class = "vfio-nic.drayard.io"
    elif kind in ("host-device", "bond"):
        device_class = "movable-nic.drayard.io"
    else:
        device_class = _NIC_CLASS
    tests = [*pin, *equals(NETWORK_DRIVER, "name", nic.name)]
    if nic.rdma:
        tests += equals(NETWORK_DRIVER, "rdma", True, optional=True)
    protocol = "infiniband" if nic.is_infiniband else nic.protocol or ""
    tests += equals(NETWORK_DRIVER, "rdmaProtocol", protocol, optional=True)
    if kind == "ipoib":  # a port with no IP interface has no address
        tests.append(f"has({attribute(NETWORK_DRIVER, 'mac')})")
    if nic.vfio and nic.type == "sriov":
        tests += equals(NETWORK_DRIVER, "vfio", True, optional=True)
    if kind not in BUILT_IN and not nic.network:
        tests.append(f"has({attribute('plugins.drayard.io', kind.replace('-', '_'))})")
    if nic.network and not nic.name and device_class == _NIC_CLASS:
        tests.append(parents.selector(nic.network))
    bandwidth = amounts(bandwidth=nic.bandwidth)
    return request(name, nic.device_class or device_class, tests, bandwidth)


def private_ids(nic: Nic) -> dict[str, str]:
    return given(vlan=nic.vlan.lower(), vxlan=nic.vxlan.lower())


def cni_config(nic: Nic) -> dict[str, Any]:
    """Several addresses or subnets are joined with `+`; the gateway is that of the first."""
    ipam: dict[str, Any] | None = None
    if nic.ip == "dhcp":
        ipam = {"type": "dhcp"}
    elif nic.ip or nic.subnet:
        key, texts = ("address", nic.ip) if nic.ip else ("subnet", nic.subnet)
        if not all("/" in text for text in texts.split("+")):
            raise Invalid(f"--nic: {texts} lacks a prefix length, as in 203.0.113.0/24")
        entries = [{key: text} for text in texts.split("+")]
        entries[0] |= given(gateway=nic.gateway)
        ipam = {"type": "static", "addresses": entries}
        if nic.subnet:
            ipam = {"type": "host-local", "ranges": [[entry] for entry in entries]}
    plugin = given(type=nic.plugin, mode=nic.mode, mtu=nic.mtu, mac=nic.mac, ipam=ipam)
    return {"cniVersion": "1.0.0", "plugins": [plugin]}


def pinned_addresses(text: str) -> list[str]:
    """Whether the network's pool has them is for `claim check` to say, which knows the pool."""
    pins = text.split("+")
    for pin in pins:
        try:
            ip_interface(pin)
        except ValueError:
            raise Invalid(f"--nic: {pin!r} is not an address; write ip=203.0.113.5") from None
    return pins


def request(
    name: str,
    device_class: str,
    tests: Sequence[str],
    capacity: api.CapacityRequirements | None = None,
    count: int = 1,
) -> api.Request:
    selectors = tuple(api.Selector(api.Cel(test)) for test in tests)
    demand = api.Demand(device_class, selectors=selectors, count=count, capacity=capacity)
    return api.Request(name, demand)


def amounts(**values: int | None) -> api.CapacityRequirements | None:
    texts: dict[str, str | int] = {
        name: quantity.canonical(value, binary=name in _BYTES and value % 2**20 == 0)
        for name, value in given(**values).items()
    }
    return api.CapacityRequirements(texts) if texts else None


def attribute(domain: str, name: str) -> str:
    return f'device.attributes["{domain}"].{name}'


def equals(domain: str, name: str, value: str | int, *, optional: bool = False) -> list[str]:
    """No test for an empty value. Reading an attribute that is absent would stop the scheduler."""
    read = attribute(domain, name)
    guard = f"has({read}) && " if optional else ""
    return [f"{guard}{read} == {json.dumps(value, ensure_ascii=False)}"] if value else []


def given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, "")}
