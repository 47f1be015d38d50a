"""The controller's features. One that is off is never imported."""

import pkgutil
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from dra.base.errors import Invalid
from dra.base.schema import suggest
from dra.controller.feature import Feature


class Registration(NamedTuple):
    target: str
    """`module:Class`."""
    driver: str = ""
    """The driver without which the feature has nothing to do."""


FEATURES: dict[str, Registration] = {
    # The name is also that of the feature's section in the config file.
    "datasets": Registration("lvm.controller.datasets.config:Datasets", driver="storage"),
    "endpoints": Registration("cni.controller.endpoints.feature:Endpoints", driver="network"),
    "idle": Registration("drayard.addons.idle.feature:ScaleToZero"),
    "multus": Registration("cni.multus.controller.feature:Multus", driver="network"),
    "networks": Registration("cni.controller.networks:Networks", driver="network"),
    "pools": Registration("cni.controller.pools:Pools", driver="network"),
    "profiles": Registration("drayard.addons.profiles.webhook:Profiles"),
    "provisioner": Registration("lvm.controller.feature:Provisioner", driver="storage"),
    "quotas": Registration("drayard.quota.feature:Quotas"),
    "reservations": Registration("cni.controller.reservations:Reservations", driver="network"),
    "scheduling": Registration("lvm.controller.scheduling:Scheduling", driver="storage"),
}


def choose(names: Sequence[str] | None, drivers: Collection[str]) -> dict[str, type[Feature[Any]]]:
    """The features that are named or, with None, all that `drivers` allow."""
    if names is None:
        names = [name for name, entry in FEATURES.items() if entry.driver in ("", *drivers)]
    for name in names:
        if name not in FEATURES:
            raise Invalid(f"there is no feature {name!r}; {suggest(name, FEATURES)}")
    return {name: pkgutil.resolve_name(FEATURES[name].target) for name in names}
