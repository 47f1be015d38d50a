"""DeviceTaintRules, which the scheduler adds to the taints in the slices."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from dra.kube import resources as api
from dra.kube.objects import Object, Resource, Struct, Taint
from drayard.scheduling.devices import Device
from drayard.scheduling.selectors import selector


class _DeviceSelector(Struct, frozen=True):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str | None = None
    selectors: tuple[api.Selector, ...] = ()
    """Only Kubernetes 1.34 has these last two."""


class _Spec(Struct, frozen=True):
    taint: Taint
    device_selector: _DeviceSelector = _DeviceSelector()
    """The API says that a rule without one selects nothing, but the scheduler taints all."""


class TaintRule(Object, frozen=True):
    spec: _Spec


def resource(minor: int) -> Resource[TaintRule]:
    """In the version that the scheduler reads."""
    version = "v1alpha3" if minor <= 35 else "v1beta2"
    return Resource(f"resource.k8s.io/{version}", "DeviceTaintRule", "devicetaintrules", TaintRule)


def apply(
    rules: Iterable[TaintRule], devices: Iterable[Device], classes: Mapping[str, api.DeviceClass]
) -> None:
    by_pool = defaultdict(list)
    for rule in sorted(rules, key=lambda rule: rule.metadata.name):
        by_pool[rule.spec.device_selector.pool].append(rule)
    for device in devices if by_pool else ():
        for rule in (*by_pool.get(None, ()), *by_pool.get(device.pool.name, ())):
            if _selects(rule.spec.device_selector, device, classes):
                device.rules += ((rule.metadata.name, rule.spec.taint),)


def _selects(
    wanted: _DeviceSelector, device: Device, classes: Mapping[str, api.DeviceClass]
) -> bool:
    """A class that is missing selects nothing, and nor does a selector that fails."""
    if wanted.driver not in (None, device.driver) or wanted.device not in (None, device.name):
        return False
    tests = wanted.selectors
    if wanted.device_class_name is not None:
        if not (device_class := classes.get(wanted.device_class_name)):
            return False
        tests = device_class.spec.selectors + tests
    return all(selector(test.cel.expression)(device) is True for test in tests if test.cel)
