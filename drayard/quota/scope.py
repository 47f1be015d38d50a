"""Sends the webhook the requests of the namespaces that have a quota, and no others.

The chart's entry selects no namespace. The controller keeps a copy of it that does, so that Helm
and it never write the same field.
"""

import secrets
from collections.abc import Collection
from typing import Any

from cni.namespace_selector import NAME_LABEL
from dra.controller.tls import VALIDATING_WEBHOOKS
from dra.kube.client import Kube
from dra.kube.informer import Informer
from dra.kube.objects import Object

CONFIGURATION = "drayard-quota"
ROUTE = "/validate/quota/{secret}"
_CHARTS, _OURS = "template.quota.drayard.io", "quota.drayard.io"


class Configuration(Object, frozen=True):
    webhooks: tuple[dict[str, Any], ...] = ()


CONFIGURATIONS = VALIDATING_WEBHOOKS.read_as(Configuration)


def informer(kube: Kube) -> Informer[Configuration]:
    return Informer(kube, CONFIGURATIONS, fields=f"metadata.name={CONFIGURATION}")


def new_path() -> str:
    return ROUTE.format(secret=secrets.token_hex(16))


def path_in(configuration: Configuration) -> str:
    """The one that the API server calls, or "" while it calls none."""
    ours = (webhook for webhook in configuration.webhooks if webhook["name"] == _OURS)
    return next(
        (webhook["clientConfig"].get("service", {}).get("path", "") for webhook in ours), ""
    )


def patch(
    configuration: Configuration, namespaces: Collection[str], path: str
) -> dict[str, Any] | None:
    """The merge patch that it needs, if any."""
    by_name = {webhook["name"]: webhook for webhook in configuration.webhooks}
    named = {"key": NAME_LABEL, "operator": "In", "values": sorted(namespaces)}
    client = by_name[_CHARTS]["clientConfig"]
    own = {
        "name": _OURS,
        "namespaceSelector": {"matchExpressions": [named]},
        "clientConfig": client | {"service": client["service"] | {"path": path}},
    }
    ours = by_name[_CHARTS] | own if namespaces else None
    if ours == by_name.pop(_OURS, None):
        return None
    return {
        "metadata": {"resourceVersion": configuration.metadata.resource_version},
        "webhooks": [*by_name.values(), *filter(None, [ours])],
    }
