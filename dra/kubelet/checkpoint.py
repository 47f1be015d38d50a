"""What the kubelet remembers across its restarts."""

from collections.abc import Collection
from pathlib import Path

import msgspec


class _Devices(msgspec.Struct, rename="pascal"):
    registered_devices: dict[str, list[str] | None] | None = None


class _DeviceCheckpoint(msgspec.Struct, rename="pascal"):
    data: _Devices


def mentioned(kubelet_dir: Path, uids: Collection[str]) -> set[str]:
    """Those of `uids` that the kubelet remembers, and so will unprepare.

    The file's format is the kubelet's own affair, so it is searched and not parsed.
    """
    if not uids:
        return set()
    try:
        state = (kubelet_dir / "dra_manager_state").read_bytes()
    except FileNotFoundError:
        return set()
    return {uid for uid in uids if uid.encode() in state}


def registered_devices(device_plugins_dir: Path) -> dict[str, list[str] | None]:
    """Ids by resource name. The kubelet keeps those of an absent plugin for up to five minutes.

    That covers a plugin's upgrade and a reboot, after which it would hand its devices out again.
    """
    try:
        state = (device_plugins_dir / "kubelet_internal_checkpoint").read_bytes()
        return msgspec.json.decode(state, type=_DeviceCheckpoint).data.registered_devices or {}
    except (OSError, msgspec.DecodeError):
        return {}
