"""The kinds of device that are tried: which devices are of each, its claim, and its check."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from cni import DRIVER as NETWORK_DRIVER
from cni.discovery.devices import PLUGIN_DOMAIN
from dra.kube import resources as api
from drayard.scheduling import claim_parts
from drayard.scheduling.claim_builder import claim_spec
from drayard.scheduling.classes import DRIVERS
from drayard.scheduling.devices import Device
from drayard.scheduling.formatting import amount
from gpu import DRIVER as GPU_DRIVER
from lvm.api import sizes
from lvm.api.names import DEVICE_TYPE as VOLUME_GROUP

USER = 65532
"""Whom the pod runs as."""
BUS_ID = "resource.kubernetes.io/pciBusID"
_INTERFACE, _MOUNT = "smoke0", "/smoke"
_BANDWIDTH = 100 * 10**6
"""Some cards refuse to hold a function to much less."""
_SIZE = 64 * sizes.MIB


class Recipe(NamedTuple):
    claim: api.ClaimSpec
    check: tuple[str, ...]
    """The arguments of `probe`."""


class Kind(NamedTuple):
    name: str
    absent: str
    """Says that no device is of this kind."""
    covers: Callable[[Device], bool]
    recipe: Callable[[Device], Recipe]
    objection: Callable[[Device], str] = lambda device: ""
    """Why one of its devices is not to be tried, even when that is free."""


def kinds(devices: Iterable[Device]) -> Iterator[Kind]:
    """With one for each device class that is among `devices`."""
    classes = {device.text("class") for device in devices if _is(device, VOLUME_GROUP)}
    yield from _OF_NICS
    yield from map(_volume_kind, sorted(classes) or [""])
    yield from _OF_GPUS


def _is(device: Device, *types: str, having: str = "") -> bool:
    has_it = not having or device.text(having) == "true"
    return device.driver in DRIVERS and device.type in types and has_it


def _has_its_driver(device: Device) -> bool:
    return "vfio-pci" not in (device.text("driver"), device.text("kernelDriver"))


def _is_bare(device: Device) -> bool:
    """An InfiniBand port with no IP interface. One that the host needs is never offered."""
    return device.text("rdma") == "true" and not device.text("mac")


def _is_nic(device: Device) -> bool:
    return _is(device, "nic") and _has_its_driver(device) and not _is_bare(device)


def _pinned(device: Device) -> str:
    """A slice does not say which NIC is the uplink, but that is never movable."""
    if device.type == "nic" and device.text("movable") != "true" and not _is_bare(device):
        return "is not movable, so the host or a network may depend on it"
    return ""


def _lacks(device: Device, plugin: str) -> str:
    ready = device.text(f"{PLUGIN_DOMAIN}/{plugin.replace('-', '_')}")
    return "" if ready else f"does not offer the CNI plugin {plugin}"


def _against_a_share(device: Device) -> str:
    if "bandwidth" not in device.usage or not device.shared:
        return _pinned(device) or "is not shared by bandwidth"
    return _pinned(device) or _lacks(device, "macvlan")


def _against_a_move(device: Device) -> str:
    if device.type == "sriov" or _is_bare(device):
        return ""
    return _pinned(device) or _lacks(device, "host-device")


def _share(device: Device) -> Recipe:
    mac = _new_mac()
    claim = _nic(device, "macvlan", _some_bandwidth(device), f"mac={mac}", f"ifname={_INTERFACE}")
    return Recipe(claim, ("link", f"name={_INTERFACE}", f"mac={mac}"))


def _whole_nic(device: Device) -> Recipe:
    mac = "" if _is_infiniband(device) else device.text("mac")
    claim = _nic(device, "host-device", f"ifname={_INTERFACE}")
    return Recipe(claim, ("link", f"name={_INTERFACE}", f"mac={mac}"))


def _function(device: Device) -> Recipe:
    mac = "" if _is_infiniband(device) else _new_mac()
    words = (_some_bandwidth(device), mac and f"mac={mac}", f"ifname={_INTERFACE}")
    check = ("link", f"name={_INTERFACE}", f"mac={mac}", f"function_of={device.text(BUS_ID)}")
    return Recipe(_nic(device, "sriov", *words), check)


def _rdma(device: Device) -> Recipe:
    if _is_bare(device):
        return Recipe(_nic(device, "infiniband"), ("rdma",))
    return Recipe((_function if device.type == "sriov" else _whole_nic)(device).claim, ("rdma",))


def _vfio_nic(device: Device) -> Recipe:
    words = ("sriov", _some_bandwidth(device)) if device.type == "sriov" else ()
    return Recipe(_nic(device, "vfio", *words), ("vfio", "variable=PCIDEVICE_DRAYARD_IO_NET"))


def _gpu(device: Device) -> Recipe:
    part = {"partition": "device-class=gpu-partition.drayard.io", "shared-gpu": "shares=1"}
    claim = claim_spec(gpu=[part.get(device.type, "1")])
    return Recipe(_only(device, claim), ("gpu", f"vendor={device.text('vendor')}"))


def _vfio_gpu(device: Device) -> Recipe:
    check = ("vfio", "variable=PCIDEVICE_GPU_DRAYARD_IO_GPU")
    return Recipe(_only(device, claim_spec(gpu=["vfio"])), check)


def _volume(device: Device) -> Recipe:
    """Where the cluster cannot share a device, a claim cannot name a size."""
    policy = device.spec.capacity["size"].request_policy
    step = policy and policy.valid_range and policy.valid_range.step
    size = sizes.round_up(_SIZE, int(amount(step or 1))) if device.shared else sizes.DEFAULT
    words = f"mount={_MOUNT},owner={USER},{f'size={size}' if device.shared else ''}"
    claim = _only(device, claim_spec(volume=[words]))
    return Recipe(claim, ("volume", f"path={_MOUNT}", f"size={size}"))


def _volume_kind(name: str) -> Kind:
    def covers(device: Device) -> bool:
        return _is(device, VOLUME_GROUP) and device.text("class") == name

    return Kind(f"volume {name}".strip(), "no device class is offered", covers, _volume)


def _nic(device: Device, *words: str) -> api.ClaimSpec:
    return _only(device, claim_spec(nic=[",".join(words)]))


def _only(device: Device, claim: api.ClaimSpec) -> api.ClaimSpec:
    """A selector cannot read a device's name, so it goes by the attributes that tell it apart."""
    names = {NETWORK_DRIVER: ("name",), GPU_DRIVER: (BUS_ID, "uuid")}
    tests = []
    for name in names.get(device.driver, ("class", "volumeGroup")):
        domain, _, key = name.rpartition("/")
        tests += claim_parts.equals(domain or device.driver, key, device.text(name), optional=True)
    (request,) = claim.devices.requests
    assert request.exactly
    selectors = (*(api.Selector(api.Cel(test)) for test in tests), *request.exactly.selectors)
    request = replace(request, exactly=replace(request.exactly, selectors=selectors))
    return api.ClaimSpec(replace(claim.devices, requests=(request,)))


def _some_bandwidth(device: Device) -> str:
    """A claim that named none would take all of it."""
    if not device.shared or not (usage := device.usage.get("bandwidth")):
        return ""
    return f"bandwidth={min(_BANDWIDTH, usage.total)}"


def _is_infiniband(device: Device) -> bool:
    return len(device.text("mac").split(":")) != 6


def _new_mac() -> str:
    return f"02:{secrets.token_bytes(5).hex(':')}"


def _gpu_kind(name: str, type: str, absent: str) -> Kind:
    return Kind(name, absent, lambda device: _is(device, type) and _has_its_driver(device), _gpu)


_OF_NICS = (
    Kind("NIC share", "no NIC is offered", _is_nic, _share, _against_a_share),
    Kind("whole NIC", "no NIC is offered", _is_nic, _whole_nic, _against_a_move),
    Kind(
        "virtual function",
        "no NIC offers virtual functions",
        lambda device: _is(device, "sriov"),
        _function,
    ),
    Kind(
        "RDMA",
        "no NIC is offered with RDMA",
        lambda device: _is(device, "nic", "sriov", having="rdma"),
        _rdma,
        _against_a_move,
    ),
    Kind(
        "vfio function",
        "no virtual function is offered for vfio",
        lambda device: _is(device, "sriov", having="vfio"),
        _vfio_nic,
    ),
    Kind(
        "vfio NIC",
        "no whole NIC is offered for vfio",
        lambda device: _is(device, "nic", having="vfio"),
        _vfio_nic,
    ),
)
_OF_GPUS = (
    _gpu_kind("GPU", "gpu", "no whole GPU is offered"),
    _gpu_kind("GPU partition", "partition", "no partition is offered"),
    _gpu_kind("shared GPU", "shared-gpu", "no GPU is shared"),
    Kind(
        "vfio GPU",
        "no GPU is offered for vfio",
        lambda device: _is(device, "gpu", having="vfio"),
        _vfio_gpu,
    ),
)
