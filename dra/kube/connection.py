"""Finding the API server and talking HTTP to it. The official client supplies config and auth."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject

from dra.errors import Problem, explain
from dra.kube.errors import Unavailable

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Connection:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
        self._context = context
        self._settings = Configuration()
        self._session: aiohttp.ClientSession
        self.namespace = "default"

    @property
    def server(self) -> str:
        return str(self._settings.host).rstrip("/")

    async def open(self) -> None:
        await self._load()
        try:
            tls = RESTClientObject(self._settings).ssl_context
        except OSError as error:
            raise Problem(f"cannot use the kubeconfig's certificates: {explain(error)}") from error
        # No limit: watches keep their connections, and callers bound their own requests.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=60),
            headers={"User-Agent": "drayard", "Accept": "application/json"},
            # Looking for a proxy costs each request a thread, so do it only where one is set.
            trust_env=any(name.lower().endswith("_proxy") for name in os.environ),
        )

    async def close(self) -> None:
        await self._session.close()

    async def _load(self) -> None:
        default = Path("~/.kube/config").expanduser()
        source = self._kubeconfig or (str(default) if default.exists() else None)
        if not source and "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise Problem("no cluster is configured; set KUBECONFIG or pass --kubeconfig")
        if source and not any(Path(part).expanduser().exists() for part in source.split(":")):
            raise Problem(f"the kubeconfig {source} does not exist")
        try:
            if source:
                loader = await config.load_kube_config(
                    source, self._context, self._settings, persist_config=False
                )
                self.namespace = loader.current_context["context"].get("namespace") or "default"
            else:
                config.load_incluster_config(self._settings)
                self.namespace = _POD_NAMESPACE.read_text().strip()
        except Exception as error:  # the loader lets through whatever a broken file causes
            cause = " ".join(str(error).split())
            raise Problem(f"cannot use {source or 'the service account'}: {cause}") from error

    @asynccontextmanager
    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str],
        body: bytes | None = None,
        content_type: str = "application/json",
        timeout: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {"Content-Type": content_type}
        for credential in (await self._settings.auth_settings()).values():
            if credential["value"]:
                headers[credential["key"]] = credential["value"].strip()
        try:
            async with self._session.request(
                method,
                self.server + path,
                params=query,
                data=body,
                headers=headers,
                proxy=self._settings.proxy,
                server_hostname=self._settings.tls_server_name,
                timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=10),
            ) as response:
                if response.status == 401:
                    await self._load()  # a credential plugin's token may have run out
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = explain(getattr(error, "os_error", error))
            cause = "it did not answer in time" if isinstance(error, TimeoutError) else cause
            raise Unavailable(f"cannot reach the API server at {self.server}: {cause}") from error
