"""Where the API server is, and who we are to it."""

import os
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from dra.errors import Problem, explain

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOKEN_SECONDS = 60  # the kubelet replaces the token long before it runs out


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    headers: Callable[[], Awaitable[Mapping[str, str]]]
    namespace: str
    proxy: str | None = None
    server_name: str | None = None


async def load(kubeconfig: str | None, context: str | None) -> Credentials:
    default = Path("~/.kube/config").expanduser()
    source = kubeconfig or os.environ.get("KUBECONFIG") or (default.exists() and str(default))
    if not source and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise Problem("no cluster is configured; set KUBECONFIG or pass --kubeconfig")
    if source and not any(Path(part).expanduser().exists() for part in source.split(":")):
        raise Problem(f"the kubeconfig {source} does not exist")
    try:
        return await _from_kubeconfig(source, context) if source else _of_this_pod()
    except Exception as error:  # the loader lets through whatever a broken file causes
        cause = explain(error) if isinstance(error, OSError) else " ".join(str(error).split())
        raise Problem(f"cannot use {source or 'the service account'}: {cause}") from error


async def _from_kubeconfig(source: str, context: str | None) -> Credentials:
    # Imported here because it takes 20 MiB, which a pod on every node would pay for nothing.
    from kubernetes.aio import config
    from kubernetes.aio.client import Configuration
    from kubernetes.aio.client.rest import RESTClientObject

    settings = Configuration()
    loader = await config.load_kube_config(source, context, settings, persist_config=False)

    async def headers() -> Mapping[str, str]:
        found = (await settings.auth_settings()).values()
        return {one["key"]: one["value"].strip() for one in found if one["value"]}

    return Credentials(
        server=str(settings.host).rstrip("/"),
        tls=RESTClientObject(settings).ssl_context,
        headers=headers,
        namespace=loader.current_context["context"].get("namespace") or "default",
        proxy=settings.proxy,
        server_name=settings.tls_server_name,
    )


def _of_this_pod() -> Credentials:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT")
    token, stale_at = "", 0.0

    async def headers() -> Mapping[str, str]:
        nonlocal token, stale_at
        if time.monotonic() >= stale_at:
            token = (_SERVICE_ACCOUNT / "token").read_text().strip()
            stale_at = time.monotonic() + _TOKEN_SECONDS
        return {"Authorization": f"Bearer {token}"}

    return Credentials(
        server=f"https://{f'[{host}]' if ':' in host else host}:{port or 443}",
        namespace=(_SERVICE_ACCOUNT / "namespace").read_text().strip(),
        tls=ssl.create_default_context(cafile=_SERVICE_ACCOUNT / "ca.crt"),
        headers=headers,
    )
