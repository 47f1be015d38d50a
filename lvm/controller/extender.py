"""TopoLVM's filter and score, over the capacity annotations of a pod and a node. No I/O."""

import math
import re
from collections import Counter
from typing import Annotated

from msgspec import Meta

from dra.base.schema import Section
from dra.kube.objects import Metadata
from lvm.api import accounting, sizes
from lvm.api.names import DEFAULT_CLASS, Domain

_Divisor = Annotated[float, Meta(gt=0, le=1e12)]


class SchedulingConfig(Section, frozen=True):
    enabled: bool = False
    """Serve TopoLVM's pod webhook and scheduler extender. Configure the scheduler first."""
    default_divisor: _Divisor = 1
    """The divisor of a device class that `divisors` does not name."""
    divisors: dict[str, _Divisor] = {}
    """By device class. A class scores `log2(available GiB / divisor)`, held between 1 and 10."""


def objection(pod: Metadata, node: Metadata, domain: Domain, volumes: int = 1) -> str:
    """Why the node cannot hold the pod's new volumes, of which it has `volumes` at most."""
    has, ours = _amounts(node, domain), accounting.read(node)
    for name, size in _wanted(pod, ours, domain).items():
        if name not in has:
            return "no default device class" if name == DEFAULT_CLASS else f"no device class {name}"
        if _room(name, has, ours, volumes) < size:
            return f"less than {sizes.spell(size, up=True)} free in device class {name}"
    return ""


def score(pod: Metadata, node: Metadata, domain: Domain, config: SchedulingConfig) -> int:
    """That of the scarcest class that the pod uses."""
    has = _amounts(node, domain)
    return min(
        (
            _score(has[name], config.divisors.get(name, config.default_divisor))
            for name in _amounts(pod, domain)
            if name in has
        ),
        default=0,
    )


def _score(free: int, divisor: float) -> int:
    if free < sizes.GIB:
        return int(free > 0)
    return int(min(max(math.log2(free // sizes.GIB) - math.log2(divisor) + 1e-9, 1), 10))


def _room(name: str, has: dict[str, int], ours: accounting.Account | None, volumes: int) -> int:
    """No volume spans groups, so a pod can use as many of the roomiest as it has volumes."""
    groups = ours.groups(name) if ours else ()
    each = sorted(has.get(accounting.capacity_name(name, group), 0) for group in groups)
    return max(has[name], sum(each[::-1][:volumes]))


def _wanted(pod: Metadata, ours: accounting.Account | None, domain: Domain) -> Counter[str]:
    """A pod may ask for one class both by its name and as the default."""
    wanted = Counter(_amounts(pod, domain))
    if DEFAULT_CLASS in wanted and ours and (default := ours.class_named("")):
        wanted[default] += wanted.pop(DEFAULT_CLASS)
    return wanted


def _amounts(about: Metadata, domain: Domain) -> dict[str, int]:
    return {
        key.removeprefix(domain.capacity_prefix): int(value)
        for key, value in about.annotations.items()
        if key.startswith(domain.capacity_prefix) and re.fullmatch("[0-9]{1,20}", value)
    }
