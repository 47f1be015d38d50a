"""Choosing a cluster and a user from kubeconfig files, by kubectl's rules.

The official Python client merges files in another order and takes an empty key for a value.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from dra.base.errors import Problem

_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_LISTS = ("cluster", "user", "context")


@dataclass(frozen=True)
class Selection:
    """The two entries are as they were written, but for their paths, which are absolute."""

    cluster: dict[str, Any]
    user: dict[str, Any]
    namespace: str


def select(files: Sequence[Path], context: str | None) -> Selection:
    """The first file that has a name, or a current context, wins."""
    entries: dict[tuple[str, str], dict[str, Any]] = {}
    for file in files:
        document = yaml.safe_load(file.read_bytes()) or {}
        if not isinstance(document, dict):
            raise Problem(f"{file} is not a kubeconfig; check KUBECONFIG or --kubeconfig")
        context = context or document.get("current-context")
        for kind in _LISTS:
            for item in document.get(f"{kind}s") or ():
                entry = _entry(item.get(kind) or {}, file.absolute().parent)
                entries.setdefault((kind, str(item.get("name"))), entry)
    if not context:
        raise Problem("it has no current-context; pass --context")
    if (chosen := entries.get(("context", str(context)))) is None:
        raise Problem(f"it has no context {context!r}; see kubectl config get-contexts")
    cluster = entries.get(("cluster", str(chosen.get("cluster"))), {})
    if "server" not in cluster:
        raise Problem(
            f"the context {context!r} names no cluster that has a server; see kubectl config view"
        )
    user = entries.get(("user", str(chosen.get("user"))), {})
    if "://" not in cluster["server"]:
        keys = ("certificate-authority", "client-certificate", "insecure-skip-tls-verify")
        secure = any(key.startswith(keys) for key in cluster | user)
        cluster["server"] = f"{'https' if secure else 'http'}://{cluster['server']}"
    return Selection(cluster, user, str(chosen.get("namespace", "default")))


def _entry(written: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    entry = {key: value for key, value in written.items() if value}
    entry |= {key: str(folder / entry[key]) for key in _FILES if key in entry}
    if "/" in (command := entry.get("exec", {}).get("command", "")):
        entry["exec"] = entry["exec"] | {"command": str(folder / command)}
    return entry
