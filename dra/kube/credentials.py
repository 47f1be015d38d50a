"""Where the API server is, and who we are to it."""

import base64
import math
import os
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dra.base.errors import Problem, explain
from dra.kube.proxies import proxy_for
from dra.kube.tls import like_kubectl, of_kubeconfig

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOKEN_SECONDS = 60  # the kubelet replaces the token long before it runs out
_Headers = Callable[[], Awaitable[Mapping[str, str]]]


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    headers: _Headers
    namespace: str
    proxy: str | None = None
    server_name: str | None = None
    impersonation: Sequence[tuple[str, str]] = ()
    """Headers, of which some may repeat."""
    expires: float = math.inf
    """When to load them again, in seconds since the epoch."""


async def load(kubeconfig: str | None, context: str | None) -> Credentials:
    source, files = _kubeconfigs(kubeconfig)
    if not source and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise Problem("no cluster is configured; set KUBECONFIG or pass --kubeconfig")
    if source and not files:
        raise Problem(f"the kubeconfig {source} does not exist; check KUBECONFIG or --kubeconfig")
    try:
        return await _from_kubeconfig(files, context) if source else _of_this_pod()
    except Exception as error:  # the loader lets through whatever a broken file causes
        cause = explain(error) if isinstance(error, OSError) else " ".join(str(error).split())
        raise Problem(f"cannot use {source or 'the service account'}: {cause}") from error


def default_namespace() -> str:
    """The one that kubectl would use, found with no login and no cluster."""
    from dra.kube import kubeconfig

    source, files = _kubeconfigs(None)
    try:
        if files:
            return kubeconfig.select(files, None).namespace
    except Exception as error:
        cause = " ".join(str(error).split())
        raise Problem(f"cannot read the namespace from {source}: {cause}; or give -n") from error
    own = _SERVICE_ACCOUNT / "namespace"
    return own.read_text().strip() if own.exists() else "default"


def _kubeconfigs(given: str | None) -> tuple[str, list[Path]]:
    """As they were named, and those of them that exist."""
    default = Path("~/.kube/config").expanduser()
    source = given or os.environ.get("KUBECONFIG") or (str(default) if default.exists() else "")
    named = (Path(part).expanduser() for part in source.split(":") if part)
    return source, [file for file in named if file.exists()]


async def _from_kubeconfig(files: Sequence[Path], context: str | None) -> Credentials:
    from dra.kube import exec_plugin, kubeconfig

    chosen = kubeconfig.select(files, context)
    user, expires = dict(chosen.user), math.inf
    if "tokenFile" in user:
        if Path(user["tokenFile"]).exists():
            user.pop("token", None)  # the file has the newer one
        expires = time.time() + _TOKEN_SECONDS
    plugin = user.pop("exec", None)
    if plugin and not user.keys() & {"token", "tokenFile", "username"}:
        login = await exec_plugin.run(plugin, chosen.cluster)
        user |= login.user
        if login.expiration_timestamp:
            expires = login.expiration_timestamp.timestamp()
    server = str(chosen.cluster["server"]).rstrip("/")
    is_secure = server.startswith("https")
    return Credentials(
        server=server,
        tls=of_kubeconfig(chosen.cluster, user) if is_secure else of_kubeconfig({}, {}),
        headers=await _of_provider(server, user) if "auth-provider" in user else _of_user(user),
        namespace=chosen.namespace,
        proxy=proxy_for(server, chosen.cluster.get("proxy-url")),
        server_name=chosen.cluster.get("tls-server-name") if is_secure else None,
        impersonation=_impersonation(user),
        expires=expires,
    )


def _of_user(user: Mapping[str, Any]) -> _Headers:
    found = {}
    token = user.get("token") or ("tokenFile" in user and Path(user["tokenFile"]).read_text())
    if token:
        found["Authorization"] = f"Bearer {token}".strip()
    elif "username" in user and "password" in user:
        pair = f"{user['username']}:{user['password']}"
        found["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"

    async def headers() -> Mapping[str, str]:
        return found

    return headers


async def _of_provider(server: str, user: Mapping[str, Any]) -> _Headers:
    # Imported here because it takes 20 MiB, and few kubeconfigs still have an auth provider.
    from kubernetes.aio import config
    from kubernetes.aio.client import Configuration

    document = {
        "current-context": "chosen",
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        "clusters": [{"name": "chosen", "cluster": {"server": server}}],
        "users": [{"name": "chosen", "user": user}],
    }
    settings = Configuration()
    await config.load_kube_config_from_dict(document, client_configuration=settings)

    async def headers() -> Mapping[str, str]:
        found = (await settings.auth_settings()).values()
        return {entry["key"]: entry["value"].strip() for entry in found if entry["value"]}

    return headers


def _impersonation(user: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Leaving these out would act with other rights than kubectl does."""
    names = {"as": "Impersonate-User", "as-uid": "Impersonate-Uid"}
    headers = [(header, str(user[key])) for key, header in names.items() if key in user]
    headers += [("Impersonate-Group", str(group)) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", str(value)) for value in values]
    return headers


def _of_this_pod() -> Credentials:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT")
    token, stale_at = "", 0.0

    async def headers() -> Mapping[str, str]:
        nonlocal token, stale_at
        if time.monotonic() >= stale_at:
            token = (_SERVICE_ACCOUNT / "token").read_text().strip()
            stale_at = time.monotonic() + _TOKEN_SECONDS
        return {"Authorization": f"Bearer {token}"}

    server = f"https://{f'[{host}]' if ':' in host else host}:{port or 443}"
    return Credentials(
        server=server,
        proxy=proxy_for(server),
        namespace=(_SERVICE_ACCOUNT / "namespace").read_text().strip(),
        tls=like_kubectl(ssl.create_default_context(cafile=_SERVICE_ACCOUNT / "ca.crt")),
        headers=headers,
    )
