"""What the agent remembers about each `disks` rule, in `disks.json` in its state folder."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from dra.base.errors import Problem, explain
from dra.host.machine import Host
from lvm.backend.groups import HISTORY_FILE

VERSION = 1


class RuleHistory(Struct, frozen=True):
    """Each disk is named by its `Disk.identity`."""

    match: str = ""
    """The digest of the `match` that `at_first` belongs to."""
    at_first: frozenset[str] = frozenset()
    """The disks that were there when the node first saw that `match`, until they are taken."""
    labels: Mapping[str, str] = {}
    """By disk: the UUID that pvcreate is told to write, until the disk is in its group."""
    groups: Mapping[int, frozenset[str]] = {}
    """Each group's disks, so that a group that is away does not lose its name to a new one."""
    passed_over: frozenset[str] = frozenset()
    """The disks that `match` fits and that are not in `at_first`. No edit of it lets them in."""
    used_raw: frozenset[str] = frozenset()
    """The disks that were seen in use with no signature, until they are taken."""
    unknown: frozenset[str] = frozenset()
    """The disks that were there when this history was found lost, until they are taken."""


History = dict[str, RuleHistory]
"""By the name of each rule's first volume group."""


class _Version(Struct):
    version: int


class _File(_Version):
    rules: History


def load(state: Path) -> History:
    path = state / HISTORY_FILE
    try:
        written = path.read_bytes()
        if msgspec.json.decode(written, type=_Version).version != VERSION:
            raise Problem(f"no disk is taken, because a newer Drayard wrote {path}; upgrade again")
        return msgspec.json.decode(written, type=_File).rules
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError) as error:
        raise Problem(
            f"no disk is taken, because {path} cannot be read: {explain(error)}; delete it to go on"
        ) from error


async def save(host: Host, state: Path, history: History) -> None:
    if history:
        written = msgspec.json.encode(_File(VERSION, history))
        await host.write("disks-write", state / HISTORY_FILE, written)
    else:
        await host.remove("disks-remove", state / HISTORY_FILE)
