"""Talking HTTP to the API server."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp

from dra.errors import explain
from dra.kube import credentials
from dra.kube.errors import Unavailable

_SILENCE_SECONDS = 150  # a live watch gets a bookmark each minute


class Connection:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._source = (kubeconfig, context)
        self._credentials: credentials.Credentials
        self._session: aiohttp.ClientSession

    @property
    def namespace(self) -> str:
        return self._credentials.namespace

    async def open(self) -> None:
        self._credentials = await credentials.load(*self._source)
        # No limit: watches keep their connections, and callers bound their own requests.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
            headers={"User-Agent": "drayard", "Accept": "application/json"},
            # Looking for a proxy costs each request a thread, so do it only where one is set.
            trust_env=any(name.lower().endswith("_proxy") for name in os.environ),
        )

    async def close(self) -> None:
        await self._session.close()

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
        to = self._credentials
        try:
            async with self._session.request(
                method,
                to.server + path,
                params=query,
                data=body,
                headers={"Content-Type": content_type, **await to.headers()},
                ssl=to.tls,
                proxy=to.proxy,
                server_hostname=to.server_name,
                timeout=aiohttp.ClientTimeout(
                    total=timeout, sock_connect=10, sock_read=_SILENCE_SECONDS
                ),
            ) as response:
                if response.status == 401:  # a token or a certificate may have run out
                    self._credentials = await credentials.load(*self._source)
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = explain(getattr(error, "os_error", error))
            cause = "it did not answer in time" if isinstance(error, TimeoutError) else cause
            raise Unavailable(f"cannot reach the API server at {to.server}: {cause}") from error
