"""What is, or may be, inside a sandbox: CNI's result cache, written before the first ADD.

An entry repeats the claim's record, so either file can stand in for the other if it is damaged.
"""

import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec

from cni.claims.plan import Attachment, Plan
from cni.nri.sandbox import Sandbox
from cni.runtime.chain import Json
from dra.driver import Folders
from dra.host.machine import Host
from dra.ledger import Record

log = logging.getLogger(__name__)

VERSION = 1
_STATELESS = frozenset({"macvlan", "ipvlan", "vlan", "static", "tuning", "sbr"})


class Wire(msgspec.Struct, frozen=True):
    attachment: Attachment
    """With the links as they were just before, and the config exactly as ADD got it."""
    result: Json | None = None
    device_nodes: tuple[str, ...] = ()


class Entry(msgspec.Struct, frozen=True):
    record: Record[Plan]
    sandbox: Sandbox
    boot: str
    wires: tuple[Wire, ...]
    done: bool = False
    version: int = VERSION

    @property
    def uid(self) -> str:
        return self.record.claim.uid

    @property
    def outlasts_a_reboot(self) -> bool:
        """Whether DEL may have work to do after a loss of power. If not, no sync is waited for."""
        return any(
            wire.attachment.moves or not _STATELESS.issuperset(wire.attachment.chain.programs)
            for wire in self.wires
        )


class Journal:
    def __init__(self, host: Host, folders: Folders) -> None:
        self._host = host
        self._folder = folders.state / "attachments"
        self.entries: dict[str, Entry] = {}
        self.damaged: set[str] = set()

    @property
    def uids(self) -> set[str]:
        return self.entries.keys() | self.damaged

    def attached_to(self, network: str) -> Iterator[tuple[str, str]]:
        """Container ids and interface names, as of the moment that they are read."""
        for entry in self.entries.values():
            for wire in entry.wires:
                if wire.attachment.chain.name == network:
                    yield entry.sandbox.id, wire.attachment.if_name

    def load(self) -> None:
        for path in self._folder.glob("*.json"):
            try:
                entry = msgspec.json.decode(path.read_bytes(), type=Entry)
                if (entry.version, entry.uid) != (VERSION, path.stem):
                    raise ValueError(f"it is not format {VERSION}, or is another claim's")
                self.entries[entry.uid] = entry
            except (OSError, ValueError, msgspec.DecodeError) as error:
                log.warning("%s cannot be read, so the claim's record is used: %s", path, error)
                self.damaged.add(path.stem)

    async def put(self, entry: Entry) -> None:
        path, data = self._path(entry.uid), msgspec.json.encode(entry)
        await self._host.write("journal-write", path, data, durable=entry.outlasts_a_reboot)
        self.entries[entry.uid] = entry
        self.damaged.discard(entry.uid)

    async def drop(self, uid: str) -> None:
        await self._host.remove("journal-remove", self._path(uid))
        self.entries.pop(uid, None)
        self.damaged.discard(uid)

    def _path(self, uid: str) -> Path:
        return self._folder / f"{uid}.json"
