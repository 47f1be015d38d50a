"""Taking a Service's pods out of kube-proxy's rules before they are told to stop.

The kubelet and kube-proxy hear of a pod's deletion at the same time, so a server with no preStop
hook closes its port while it still gets requests. But kube-proxy ignores a slice with the label of
a headless Service. Kubernetes leaves that label on its own slice until the endpoints next change.
"""

from dra.kube.client import Kube
from dra.kube.services import ENDPOINT_SLICES, EndpointSlice, Service
from drayard.addons.idle.hold import slices

HEADLESS = "service.kubernetes.io/headless"
OURS = "drayard"
"""The label's value. Kubernetes gives it none."""


def is_withdrawn(found: EndpointSlice) -> bool:
    return found.metadata.labels.get(HEADLESS) == OURS


def has_our_marks(found: EndpointSlice) -> bool:
    """When Kubernetes takes the label off, it leaves the annotation."""
    is_annotated = slices.SELECTS in found.metadata.annotations and not slices.is_ours(found)
    return is_annotated or is_withdrawn(found)


async def withdraw(kube: Kube, found: EndpointSlice, service: Service) -> EndpointSlice:
    """Raises Conflict if `found` is out of date."""
    marks = {
        "resourceVersion": found.metadata.resource_version,
        "labels": {HEADLESS: OURS},
        "annotations": {slices.SELECTS: slices.selector_of(service)},
    }
    return await _patch(kube, found, marks)


async def put_back(kube: Kube, found: EndpointSlice) -> EndpointSlice:
    marks = {"labels": {HEADLESS: None}, "annotations": {slices.SELECTS: None}}
    return await _patch(kube, found, marks)


async def list_withdrawn(kube: Kube, namespace: str) -> list[EndpointSlice]:
    return list(await kube.list(ENDPOINT_SLICES, namespace=namespace, labels=f"{HEADLESS}={OURS}"))


async def _patch(kube: Kube, found: EndpointSlice, metadata: object) -> EndpointSlice:
    name, namespace = found.metadata.name, found.metadata.namespace
    return await kube.patch(ENDPOINT_SLICES, name, {"metadata": metadata}, namespace=namespace)
