"""The controller's features. One that is off is never imported."""

import pkgutil
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from dra.errors import Invalid
from dra.schema import suggest
from drayard.controller.feature import Feature


class Wire(NamedTuple):
    target: str
    """`module:Class`."""
    driver: str = ""
    """The driver without which the feature has nothing to do."""


FEATURES: dict[str, Wire] = {
    # The name is also that of the feature's section in the config file.
    "idle": Wire("drayard.idle.feature:ScaleToZero"),
    "pools": Wire("drayard.controller.pools:Pools", driver="network"),
    "profiles": Wire("drayard.profiles.webhook:Profiles"),
    "provisioner": Wire("drayard.controller.storage.provisioner:Provisioner", driver="storage"),
    "scheduling": Wire("drayard.controller.storage.scheduling:Scheduling", driver="storage"),
}


def choose(names: Sequence[str] | None, drivers: Collection[str]) -> dict[str, type[Feature[Any]]]:
    """The features that are named or, with None, all that `drivers` allow."""
    if names is None:
        names = [name for name, wire in FEATURES.items() if wire.driver in ("", *drivers)]
    for name in names:
        if name not in FEATURES:
            raise Invalid(f"there is no feature {name!r}; {suggest(name, FEATURES)}")
    return {name: pkgutil.resolve_name(FEATURES[name].target) for name in names}
