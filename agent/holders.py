"""`drayard_device_holder`: which pod has which device, for joining any exporter's series."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from dra.handouts import Handout
from dra.kubelet import claim_users
from dra.plugin import Plugin

_LABELS = ("driver", "device", "uuid", "gpu_instance", "namespace", "pod", "claim")


async def collect(plugins: Sequence[Plugin]) -> Metric:
    held = [
        (plugin.driver.name, handout)
        for plugin in plugins
        for record in plugin.driver.ledger.records.values()
        for handout in plugin.driver.handouts(record)
        if not handout.allocation.admin_access
    ]
    users: claim_users.Users = {}
    # A pod that joins a prepared claim causes no prepare, so only the kubelet knows of it.
    if not all(handout.claim.pod_owned for _, handout in held):
        users = await claim_users.ask(plugins[0].driver.context.folders.kubelet)
    text = "1 for each pod that holds the device. For a partition, uuid is that of its GPU."
    family = GaugeMetricFamily("drayard_device_holder", text, labels=_LABELS)
    series = {(driver, *labels) for driver, handout in held for labels in _labels(handout, users)}
    for labels in sorted(series):
        family.add_metric(labels, 1)
    return family


def _labels(handout: Handout, users: claim_users.Users) -> Iterator[tuple[str, ...]]:
    claim, details = handout.claim, handout.details
    uuid = str(details.get("parentUUID") or details.get("uuid", ""))
    instance = str(details.get("gpuInstance", ""))
    pods = users.get((claim.namespace, claim.name)) or {pod.name for pod in claim.pods}
    for pod in pods or {""}:
        yield handout.allocation.device, uuid, instance, claim.namespace, pod, claim.name
