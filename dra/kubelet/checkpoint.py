"""Which claims the kubelet remembers, and so will unprepare."""

from collections.abc import Collection
from pathlib import Path


def mentioned(kubelet_dir: Path, uids: Collection[str]) -> set[str]:
    """Those of `uids` that are in the kubelet's checkpoint.

    The file's format is the kubelet's own affair, so it is searched and not parsed.
    """
    if not uids:
        return set()
    try:
        state = (kubelet_dir / "dra_manager_state").read_bytes()
    except FileNotFoundError:
        return set()
    return {uid for uid in uids if uid.encode() in state}
