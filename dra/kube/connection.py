"""Talking HTTP to the API server."""

import asyncio
import os
import re
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp

from dra.base.errors import Problem, explain
from dra.kube import credentials
from dra.kube.errors import Forbidden, Unavailable

_SILENCE_SECONDS = 150  # a live watch gets a bookmark each minute


class Connection:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._source = (kubeconfig, context)
        self._credentials: credentials.Credentials
        self._session: aiohttp.ClientSession
        self._renewing = asyncio.Lock()

    @property
    def namespace(self) -> str:
        return self._credentials.namespace

    async def open(self) -> None:
        self._credentials = await credentials.load(*self._source)
        # No limit: watches keep their connections, and callers bound their own requests.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
            headers={"User-Agent": "drayard", "Accept": "application/json"},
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
        if time.time() >= self._credentials.expires:
            await self._renew(self._credentials)
        to = self._credentials
        headers = [("Content-Type", content_type), *(await to.headers()).items(), *to.impersonation]
        try:
            async with self._session.request(
                method,
                to.server + path,
                params=query,
                data=body,
                headers=headers,
                ssl=to.tls,
                proxy=to.proxy,
                server_hostname=to.server_name,
                timeout=aiohttp.ClientTimeout(
                    total=timeout, sock_connect=10, sock_read=_SILENCE_SECONDS
                ),
            ) as response:
                if response.status == 401:  # a token or a certificate may have run out
                    await self._renew(to)
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = _cause(error)
            raise Unavailable(f"cannot reach the API server at {to.server}: {cause}") from error

    async def _renew(self, stale: credentials.Credentials) -> None:
        """Once for all the requests that found them stale, since it may ask a person to log in."""
        async with self._renewing:
            if self._credentials is stale:
                try:
                    self._credentials = await credentials.load(*self._source)
                except Problem as error:
                    raise Forbidden(str(error), 401) from error


def _cause(error: Exception) -> str:
    """In words, without the names of aiohttp's classes and of asyncio's calls."""
    match getattr(error, "os_error", error):
        case TimeoutError():
            return "it did not answer in time"
        case ConnectionError(errno=int(number)):
            return os.strerror(number).lower()
        case aiohttp.ServerDisconnectedError() | aiohttp.ClientPayloadError() | ConnectionError():
            return "it closed the connection"
        case ssl.SSLError() as failure:
            return re.sub(r"^\[SSL.*?\] | \(_ssl\.c:\d+\)$", "", explain(failure))
        case OSError(errno=int(number)) if number > 0:
            return os.strerror(number).lower()
        case other:
            return explain(other)
