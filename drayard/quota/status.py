"""Writing a quota's status."""

from dra.kube.client import Kube
from drayard.api.devicequota import DEVICE_QUOTAS, DeviceQuota, Status


async def write(kube: Kube, quota: DeviceQuota, status: Status) -> DeviceQuota:
    """Conflict, if the quota has changed since it was read."""
    about = quota.metadata
    patch = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": about.resource_version},
        {"op": "add", "path": "/status", "value": status},
    ]
    return await kube.patch(
        DEVICE_QUOTAS,
        about.name,
        patch,
        namespace=about.namespace,
        subresource="status",
        style="json",
    )
