"""Asking a replica of the proxy whether it is ready to take a Service's requests."""

from collections.abc import Iterable

import aiohttp

from dra.kube.services import Endpoint
from drayard.addons.idle.hold.slices import PROBE_AGENT, SERVICE_HEADER

_TIMEOUT = aiohttp.ClientTimeout(total=2)


async def answers_for(
    session: aiohttp.ClientSession, proxy: Endpoint, ports: Iterable[int], service_key: str
) -> bool:
    """Whether each of the ports is this very Service's. One may still linger for another."""
    address = proxy.addresses[0]
    host = f"[{address}]" if ":" in address else address
    try:
        for port in ports:
            async with session.options(
                f"http://{host}:{port}/", headers={"User-Agent": PROBE_AGENT}, timeout=_TIMEOUT
            ) as answer:
                if answer.headers.get(SERVICE_HEADER) != service_key:
                    return False
    except (aiohttp.ClientError, TimeoutError):
        return False
    return True
