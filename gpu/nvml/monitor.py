"""The agent's side of the probe: start it, read it, and go on without a GPU that wrecks it."""

import logging
import re
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

import msgspec
from msgspec.structs import replace

from dra.base.tasks import Backoff
from dra.host import children
from dra.host.tree import Tree
from gpu.nvml.report import Asking, Board, Report
from gpu.nvml.sampler import Sampler

log = logging.getLogger(__name__)

REPORT_SECONDS = 5.0
SILENCE_SECONDS = 30.0
RETRY_SECONDS = 60.0
_LONGEST_RETRY_SECONDS = 3600.0

_LIBRARY = "libnvidia-ml.so.1"
# A distribution's packages, the GPU Operator's driver container, GKE and Talos.
_ROOTS = ("", "/run/nvidia/driver", "/home/kubernetes/bin/nvidia", "/usr/local/glibc")
_OPERATORS_NOTE = "/run/nvidia/validations/driver-ready"
_FOLDERS = (
    "usr/lib64",
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "lib64",
    "usr/lib",
)
_decoder: msgspec.json.Decoder[Asking | Report] = msgspec.json.Decoder(Asking | Report)


def library(tree: Tree, configured: str | None) -> str:
    """The host's copy, which alone matches its kernel module; else whatever the loader finds."""
    operators = re.findall(r"(?m)^NVIDIA_DRIVER_ROOT=(/.*)", tree.read(_OPERATORS_NOTE) or "")
    roots = (*(root.rstrip("/") for root in operators), *_ROOTS)
    places = (f"{root}/{folder}/{_LIBRARY}" for root in roots for folder in _FOLDERS)
    found = configured or next(filter(tree.exists, places), None)
    return str(tree.path(found)) if found else _LIBRARY


async def once(tree: Tree, configured: str | None, addresses: Sequence[str]) -> Report:
    async with aclosing(reports(tree, configured, addresses)) as stream:
        return await anext(stream)


async def reports(
    tree: Tree, configured: str | None, addresses: Sequence[str], sampler: Sampler | None = None
) -> AsyncGenerator[Report, None]:
    """Reports without end. A hang or a crash becomes the error of one GPU, or of a report."""
    blamed: dict[str, Board] = {}
    retry = RETRY_SECONDS
    refusals = Backoff(first=REPORT_SECONDS / 5, limit=RETRY_SECONDS)
    # Each try after a hang may leave a child stuck in the kernel, so these grow ever rarer.
    failures = Backoff(first=REPORT_SECONDS / 5, limit=_LONGEST_RETRY_SECONDS)
    while True:
        trusted = [address for address in addresses if address not in blamed]
        arguments = (library(tree, configured), str(REPORT_SECONDS), *trusted)
        lines = _probe(arguments, sampler or Sampler())
        asking, retry_at = None, time.monotonic() + retry
        try:
            async with aclosing(lines):
                async for line in lines:
                    message = _decoder.decode(line)
                    asking = message.address if isinstance(message, Asking) else None
                    if isinstance(message, Report):
                        yield replace(message, boards=message.boards | blamed)
                        if message.error or (blamed and time.monotonic() > retry_at):
                            break
                        if time.monotonic() > retry_at:
                            retry = RETRY_SECONDS
                            failures.reset()
        except children.ChildFailed as failure:
            log.warning("NVML %s%s", failure, f" when asked about {asking}" if asking else "")
            if asking:
                blamed[asking] = Board(error=f"the library {failure}")
            else:
                yield Report(error=f"NVML {failure}; see dmesg")
                await failures.pause()
        else:
            if blamed:
                blamed, retry = {}, min(retry * 2, _LONGEST_RETRY_SECONDS)
            else:
                await refusals.pause()


async def _probe(arguments: Sequence[str], sampler: Sampler) -> AsyncGenerator[bytes, None]:
    with sampler.connected() as channel:
        lines = children.lines(
            "gpu.nvml.probe", arguments, silence=SILENCE_SECONDS, stdin=channel.fileno()
        )
        async with aclosing(lines):
            async for line in lines:
                yield line
