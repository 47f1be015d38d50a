"""The files that a claim with `nccl: true` mounts into its containers.

They describe the whole pod. Each such claim has a copy, so it does not matter whose mount wins.
They lie beside the CDI spec, and are written before it: a missing source fails a pod for good.
"""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from cni.journal import Entry
from dra.cdi import Mount, Specs
from dra.claim import Claim
from dra.driver import Context
from dra.host.files import UNFINISHED
from dra.kubelet import checkpoint

_IN_CONTAINER = {
    ".nccl": "/etc/nccl.conf",
    ".ucx": "/etc/ucx/ucx.conf",
    ".devices": "/etc/drayard/devices.json",
}
"""By their suffix on the host."""
_OPTIONS = ("bind", "ro", "nosuid", "nodev", "noexec")


class JobFiles:
    def __init__(self, context: Context, specs: Specs) -> None:
        self._context = context
        self._specs = specs

    async def write(self, entries: Sequence[Entry]) -> None:
        """`entries` are all that are attached to one sandbox."""
        if not (askers := list(filter(_asks, entries))):
            return
        from cni.job import device_list

        pod = askers[0].sandbox.pod_uid
        # A pod that joins a prepared claim causes no prepare, so only the kubelet knows of it.
        noted = checkpoint.claims(self._context.folders.kubelet) or ()
        joined = {claim.claim_uid for claim in noted if pod in (claim.pod_uids or ())}

        def is_of_pod(claim: Claim) -> bool:
            return claim.uid in joined or any(user.uid == pod for user in claim.pods)

        handouts = await self._context.handouts.of(is_of_pod)
        texts = _settings(entries) | {".devices": device_list.render(_in_order(entries), handouts)}
        for entry in askers:
            for suffix, text in texts.items():
                if _read(path := _path(self._specs, entry.uid, suffix)) != text:
                    await self._context.host.write(
                        "job-file-write", path, text.encode(), durable=False, mode=0o644
                    )

    def are_missing(self, entry: Entry) -> bool:
        return not all(Path(mount.host_path).exists() for mount in mounts(self._specs, entry))

    async def remove(self, uid: str) -> None:
        for suffix in _IN_CONTAINER:
            path = _path(self._specs, uid, suffix)
            if path.exists() or path.with_name(path.name + UNFINISHED).exists():
                await self._context.host.remove("job-file-remove", path, durable=False)


def mounts(specs: Specs, entry: Entry) -> tuple[Mount, ...]:
    wanted = _IN_CONTAINER.items() if _asks(entry) else ()
    return tuple(
        Mount(str(_path(specs, entry.uid, suffix)), target, _OPTIONS) for suffix, target in wanted
    )


def faults(specs: Specs, entries: Sequence[Entry]) -> Iterator[str]:
    """`entries` are all that are attached to one sandbox."""
    for entry in filter(_asks, entries):
        settings = _settings(entries)
        for suffix, target in _IN_CONTAINER.items():
            found = _read(_path(specs, entry.uid, suffix))
            if found is None or found != settings.get(suffix, found):
                state = "is missing" if found is None else "does not name the pod's devices"
                yield f"claim {entry.record.claim}: the source of its {target} {state}"


def owners(specs: Specs) -> set[str]:
    """The UIDs of the claims that have such files."""
    paths = (specs.folder.glob(_path(specs, "*", suffix).name) for suffix in _IN_CONTAINER)
    return {path.stem.rpartition("_")[2] for found in paths for path in found}


def _asks(entry: Entry) -> bool:
    return any(interface.attachment.nccl for interface in entry.interfaces)


def _in_order(entries: Sequence[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: entry.record.state.place_in_pod)


def _settings(entries: Sequence[Entry]) -> dict[str, str]:
    from cni.job import settings

    interfaces = [interface for entry in _in_order(entries) for interface in entry.interfaces]
    return {".nccl": settings.for_nccl(interfaces), ".ucx": settings.for_ucx(interfaces)}


def _path(specs: Specs, uid: str, suffix: str) -> Path:
    return specs.path(uid).with_suffix(suffix)


def _read(path: Path) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        return path.read_text(errors="replace")
    return None
