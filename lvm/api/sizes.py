"""What a volume may hold, how small it may be, and how sizes are rounded and spelt."""

from typing import Literal, get_args

from dra.base import quantity
from dra.base.errors import Invalid

MIB = 1 << 20
GIB = 1 << 30

Filesystem = Literal["ext4", "xfs", "btrfs"]
Content = Literal["ext4", "xfs", "btrfs", "block"]
FILESYSTEMS: tuple[Filesystem, ...] = get_args(Filesystem)

DEFAULT = GIB
MINIMUM: dict[Content, int] = {
    "block": 8 * MIB,
    "ext4": 32 * MIB,
    "xfs": 300 * MIB,
    "btrfs": 200 * MIB,
}
LUKS_HEADER = 4 * MIB
"""An encrypted PVC's logical volume is larger by this than the device that its pod sees."""


def filesystem(name: str) -> Filesystem:
    """The empty name means ext4."""
    for known in FILESYSTEMS:
        if known == (name.lower() or "ext4"):
            return known
    raise Invalid(f"the filesystem {name[:64]!r} is not supported; use ext4, xfs or btrfs")


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def spell(size: int, *, up: bool = False) -> str:
    return quantity.rounded(size, binary=True, up=up)
