"""Init markers: one file for each volume that is still being made, and that nobody has yet.

For most volumes the tag `unfinished` is what allows a wipe or a mkfs, and the marker only says how
far a wipe has come. To take a tag off costs another run of lvm, so for a scratch filesystem the
marker itself allows it, as for every volume of the first release. That marker is synced before
lvcreate, and its removal is synced before the volume is handed out.
"""

from pathlib import Path

import msgspec

from dra.base.errors import Problem
from dra.host.machine import Host
from lvm.backend.report import Volume

UNFINISHED_COPIES = "unfinished-copies"
"""The folder of the markers of snapshots, restores and clones."""
_VERSION = 1


class InitMarker(msgspec.Struct, frozen=True):
    birth: str
    """As in the volume's tags."""
    wiped: int = 0
    """How many bytes are known to be zero, so that a wipe goes on where it stopped."""
    version: int = _VERSION
    may_initialize: bool = msgspec.field(default=True, name="licence")
    """False where it only records progress."""


class InitMarkers:
    def __init__(self, host: Host, state: Path, folder: str = "unfinished-volumes") -> None:
        self._host = host
        self._folder = state / folder

    def named(self, name: str) -> InitMarker | None:
        try:
            marker = msgspec.json.decode(self._path(name).read_bytes(), type=InitMarker)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            return None
        return marker if marker.version == _VERSION else None

    def of(self, volume: Volume) -> InitMarker | None:
        marker = self.named(volume.name)
        return (
            marker if marker and volume.own_tags and marker.birth == volume.own_tags.birth else None
        )

    def check_readable(self, volume: Volume) -> None:
        """A marker that cannot be read may have said that the volume is not yet wiped."""
        path = self._path(volume.name)
        if path.exists() and not self.named(volume.name):
            raise Problem(
                f"{volume} may be unfinished, and its init marker {path} is damaged or of a newer "
                "format; "
                "delete the pod or the PVC to start afresh, which destroys any data in the volume"
            )

    def names(self) -> set[str]:
        return {path.name.rpartition(".json")[0] for path in self._folder.glob("*.json*")}

    async def put(self, name: str, marker: InitMarker) -> None:
        await self._host.write("draft-write", self._path(name), msgspec.json.encode(marker))

    async def drop(self, name: str) -> None:
        await self._host.remove("draft-remove", self._path(name))

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.json"
