"""What the kubelet remembers across its restarts."""

from collections.abc import Collection
from pathlib import Path

import msgspec

_CLAIMS = "dra_manager_state"


class _Devices(msgspec.Struct, rename="pascal"):
    registered_devices: dict[str, list[str] | None] | None = None


class _DeviceCheckpoint(msgspec.Struct, rename="pascal"):
    data: _Devices


class _DriverState(msgspec.Struct, rename="pascal"):
    devices: list[msgspec.Raw] | None = None


class NotedClaim(msgspec.Struct, rename="pascal"):
    """The kubelet notes a claim before it prepares it, and a driver's devices afterwards."""

    claim_uid: str = msgspec.field(name="ClaimUID")
    claim_name: str
    namespace: str
    driver_state: dict[str, _DriverState]
    pod_uids: dict[str, msgspec.Raw] | None = msgspec.field(default=None, name="PodUIDs")

    def is_prepared_by(self, driver: str) -> bool:
        return driver in self.driver_state and bool(self.driver_state[driver].devices)


class _Claims(msgspec.Struct, rename="pascal"):
    claim_info_state_list: list[NotedClaim] | None


class _ClaimCheckpoint(msgspec.Struct, rename="pascal"):
    data: str


def claims(kubelet_dir: Path) -> list[NotedClaim] | None:
    """None if the file has a format that we do not know."""
    try:
        state = (kubelet_dir / _CLAIMS).read_bytes()
        data = msgspec.json.decode(state, type=_ClaimCheckpoint).data
        return msgspec.json.decode(data, type=_Claims).claim_info_state_list or []
    except FileNotFoundError:
        return []
    except msgspec.DecodeError:
        return None


def was_prepared(kubelet_dir: Path, driver: str, uid: str) -> bool | None:
    """None if the kubelet has not noted the claim, or its file cannot be read."""
    noted = (claim for claim in claims(kubelet_dir) or () if claim.claim_uid == uid)
    return next((claim.is_prepared_by(driver) for claim in noted), None)


def mentioned(kubelet_dir: Path, uids: Collection[str]) -> set[str]:
    """Those of `uids` that the kubelet remembers, and so will unprepare.

    This answer keeps data from being destroyed, so the file is searched: its format may change.
    """
    if not uids:
        return set()
    try:
        state = (kubelet_dir / _CLAIMS).read_bytes()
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
