"""The TLS Secret: kept valid, served from memory, and named in the webhooks' caBundle."""

import asyncio
import contextlib
import logging
import os
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace
from prometheus_client import Gauge

from dra.base.tasks import Changes, Job, Latest, keep_running
from dra.controller import certificates
from dra.kube.client import Kube
from dra.kube.errors import Conflict, NotFound
from dra.kube.informer import Informer
from dra.kube.objects import Metadata, Object, Resource, Struct

log = logging.getLogger(__name__)

SECRET_NAME = "drayard-controller-tls"
INJECT_LABEL = "drayard.io/inject-ca"
EXPIRY = Gauge(
    "drayard_controller_certificate_expiry_timestamp_seconds",
    "When the certificate that this replica serves ends; 0 while it has none.",
)


class Secret(Object, frozen=True):
    type: str = ""
    data: dict[str, bytes] = {}


class _ClientConfig(Struct, frozen=True):
    ca_bundle: bytes = b""


class _Webhook(Struct, frozen=True):
    name: str
    client_config: _ClientConfig


class WebhookConfiguration(Object, frozen=True):
    webhooks: tuple[_Webhook, ...] = ()


SECRETS = Resource("v1", "Secret", "secrets", Secret)
WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    WebhookConfiguration,
)
VALIDATING_WEBHOOKS = Resource(
    WEBHOOKS.api_version,
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    WebhookConfiguration,
)


class Tls:
    """Every replica does all of this, with no Lease: the API server lets one of two writes win."""

    def __init__(self, kube: Kube, *, namespace: str, hosts: Sequence[str]) -> None:
        self._kube = kube
        self._metadata = Metadata(
            name=SECRET_NAME, namespace=namespace, labels={"app.kubernetes.io/name": "drayard"}
        )
        self._hosts = hosts
        self._secrets = Informer(
            kube, SECRETS, namespace=namespace, fields=f"metadata.name={SECRET_NAME}"
        )
        self._authorities: Latest[bytes] = Latest()
        self._served = b""
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        """A renewed certificate is loaded into this same context."""

    def troubles(self) -> Sequence[str]:
        if self._served:
            return ()
        cause = self._secrets.error or "it is being read or made"
        return (f"no certificate from the Secret {self._metadata.key} yet: {cause}",)

    async def run(self) -> None:
        jobs: dict[str, Job] = {
            "the watch of the TLS Secret": self._secrets.run,
            "renewing the certificate": self._renew,
            "the mutating webhooks' caBundle": partial(self._inject, WEBHOOKS),
            "the validating webhooks' caBundle": partial(self._inject, VALIDATING_WEBHOOKS),
        }
        await keep_running(jobs)

    async def _renew(self) -> None:
        async for _ in Changes(self._secrets, every=3600):
            if not self._secrets.synced:
                continue
            secret = self._secrets.items.get(self._metadata.key)
            data = secret.data if secret else {}
            wanted = data | certificates.renewed(data, self._hosts, datetime.now(UTC))
            if wanted == data:
                self._serve(data)
                continue
            # On a lost race, the watch brings what the winner wrote.
            with contextlib.suppress(Conflict):
                if secret:
                    written = await self._kube.replace(SECRETS, replace(secret, data=wanted))
                else:
                    fresh = Secret(self._metadata, "kubernetes.io/tls", wanted)
                    written = await self._kube.create(SECRETS, fresh)
                self._secrets.note(written)
                log.info("wrote a new certificate to the Secret %s", self._metadata.key)

    def _serve(self, data: dict[str, bytes]) -> None:
        self._authorities.set(data["ca.crt"])
        if data["tls.crt"] == self._served:
            return
        # OpenSSL reads keys only from paths, and this one should touch no disk.
        with os.fdopen(os.memfd_create("tls"), "wb", buffering=0) as file:
            file.write(data["tls.key"] + data["tls.crt"])
            self.context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        self._served = data["tls.crt"]
        EXPIRY.set(certificates.expiry(self._served).timestamp())

    async def _inject(self, resource: Resource[WebhookConfiguration]) -> None:
        labels = f"{INJECT_LABEL}={self._metadata.namespace}"
        configurations = Informer(self._kube, resource, labels=labels)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(configurations.run(), name=f"the watch of {resource.plural}")
            await self._authorities.get()
            async for _ in Changes(configurations, self._authorities):
                for item in list(configurations.items.values()):
                    if patch := _trusting(item, self._authorities.value):
                        name = item.metadata.name
                        with contextlib.suppress(Conflict, NotFound):
                            configurations.note(
                                await self._kube.patch(resource, name, patch, style="strategic")
                            )


def _trusting(item: WebhookConfiguration, authorities: bytes) -> dict[str, object] | None:
    """The patch that it needs, if any."""
    trusted = _ClientConfig(authorities)
    stale = [
        _Webhook(hook.name, trusted) for hook in item.webhooks if hook.client_config != trusted
    ]
    about = {"resourceVersion": item.metadata.resource_version}
    return {"metadata": about, "webhooks": stale} if stale else None
