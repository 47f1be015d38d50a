"""What is, or may be, inside a sandbox: CNI's result cache, written before the first ADD.

An entry repeats the claim's record, so either file can stand in for the other if it is damaged.
A finished one is also copied beside the CDI specs, where it lasts as long as its sandbox can, in
case the whole state folder is lost.
"""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec

from cni.chain import Json
from cni.discovery import namespaces
from cni.invoke import result as results
from cni.plan import Attachment, Plan
from dra.driver import Folders
from dra.host.machine import Host
from dra.kubelet import checkpoint
from dra.ledger import Record, Versioned
from dra.nri.sandbox import Sandbox

log = logging.getLogger(__name__)

VERSION = 1
_STATELESS = frozenset({"macvlan", "ipvlan", "vlan", "static", "tuning", "sbr"})


class Interface(msgspec.Struct, frozen=True):
    attachment: Attachment
    """With the links as they were just before, and the config exactly as ADD got it."""
    result: Json | None = None
    device_nodes: tuple[str, ...] = ()
    indexes: dict[str, int] = {}
    """Of its links inside the pod, by the names that they were given."""

    @property
    def addresses(self) -> list[str]:
        """With no prefix length."""
        given = results.parse(self.result).addresses(self.attachment.if_name)
        return [address.partition("/")[0] for address in given]


class Entry(msgspec.Struct, frozen=True):
    record: Record[Plan]
    sandbox: Sandbox
    boot: str
    interfaces: tuple[Interface, ...] = msgspec.field(name="wires")
    done: bool = False
    version: int = VERSION
    source_routed: bool = False
    """False where an earlier version attached it, which set up no source routing."""

    @property
    def uid(self) -> str:
        return self.record.claim.uid

    @property
    def name(self) -> str:
        return self.record.claim.name

    @property
    def outlasts_a_reboot(self) -> bool:
        """Whether DEL may have work to do after a loss of power. If not, no sync is waited for."""
        return any(
            interface.attachment.moves
            or not _STATELESS.issuperset(interface.attachment.chain.programs)
            for interface in self.interfaces
        )


class Journal:
    def __init__(self, host: Host, folders: Folders) -> None:
        self._host = host
        self._folder = folders.state / "attachments"
        self._copies = folders.cdi / "drayard-attachments"
        self._kubelet = folders.kubelet
        self.entries: dict[str, Entry] = {}
        self.damaged: set[str] = set()
        self.newer: set[str] = set()
        """Those of the damaged that a newer version wrote. They are left alone until they end."""

    @property
    def uids(self) -> set[str]:
        return self.entries.keys() | self.damaged

    def attached_to(self, network: str) -> Iterator[tuple[str, str]]:
        """Container ids and interface names, as of the moment that they are read."""
        for entry in self.entries.values():
            for interface in entry.interfaces:
                if interface.attachment.chain.name == network:
                    yield entry.sandbox.id, interface.attachment.if_name

    def attached_in(self, sandbox: Sandbox) -> list[Entry]:
        """By their claims' names."""
        found = (entry for entry in self.entries.values() if entry.sandbox.id == sandbox.id)
        return sorted((entry for entry in found if entry.done), key=lambda entry: entry.name)

    def load(self) -> None:
        for path in self._folder.glob("*.json"):
            if entry := self._read(path):
                self.entries[entry.uid] = entry
            else:
                self.damaged.add(path.stem)

    async def load_copies(self) -> None:
        """Take from its copy each entry that is lost or damaged."""
        for path in self._copies.glob("*.json"):
            if path.stem in self.entries or path.stem in self.newer:
                continue
            entry = self._read(path)
            # An older agent may have ended the claim since, and left the copy.
            if entry and (
                namespaces.is_live(self._host, entry.sandbox.netns)
                or checkpoint.mentioned(self._kubelet, [entry.uid])
            ):
                log.warning("the interfaces of claim %s are known from a copy", entry.record.claim)
                self.entries[entry.uid] = entry
                with contextlib.suppress(OSError):  # `is_whole` has it tried again
                    await self.put(entry)
                self.damaged.discard(entry.uid)
            else:
                await self._host.remove("journal-remove", path, durable=False)

    def is_whole(self, uid: str) -> bool:
        """Whether all of the entry's files are there."""
        entry = self.entries.get(uid)
        copied = entry and (not entry.done or self._copy(uid).exists())
        return not entry or bool(copied and self._path(uid).exists())

    async def put(self, entry: Entry) -> None:
        path, data = self._path(entry.uid), msgspec.json.encode(entry)
        await self._host.write("journal-write", path, data, durable=entry.outlasts_a_reboot)
        self.entries[entry.uid] = entry
        self.damaged.discard(entry.uid)
        if entry.done:
            await self._host.write("journal-copy", self._copy(entry.uid), data, durable=False)

    async def drop(self, uid: str) -> None:
        await self._host.remove("journal-remove", self._copy(uid), durable=False)
        await self._host.remove("journal-remove", self._path(uid))
        self.entries.pop(uid, None)
        self.newer.discard(uid)
        self.damaged.discard(uid)

    def _path(self, uid: str) -> Path:
        return self._folder / f"{uid}.json"

    def _copy(self, uid: str) -> Path:
        return self._copies / f"{uid}.json"

    def _read(self, path: Path) -> Entry | None:
        try:
            data = path.read_bytes()
            if msgspec.json.decode(data, type=Versioned).version > VERSION:
                self.newer.add(path.stem)
            entry = msgspec.json.decode(data, type=Entry)
            if (entry.version, entry.uid) != (VERSION, path.stem):
                raise ValueError(f"it is not format {VERSION}, or is another claim's")
        except (OSError, ValueError, msgspec.DecodeError) as error:
            log.warning("the journal entry %s cannot be read: %s", path, error)
            return None
        return entry
