"""What puts GPUs into a container, once all of it is known to be there."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from dra.base.errors import Problem
from dra.cdi import DeviceNode, Edits
from dra.host.tree import Tree
from gpu import intel, nvidia
from gpu.toolkit import Toolkit
from gpu.unit import Gpu

T = TypeVar("T")

# CUDA images set this to `all`, which NVIDIA's runtime would obey.
NO_OTHER_NVIDIA_GPU = "NVIDIA_VISIBLE_DEVICES=void"


class Grant(NamedTuple):
    """What a container gets for one request."""

    edits: Edits
    vendor_ids: dict[str, str]
    """The CDI ids that the vendor defines, by GPU."""


class Access:
    """One look at the node's files. It blocks."""

    def __init__(self, tree: Tree, cdi_folder: Path) -> None:
        self._tree = tree
        self._cdi_folder = cdi_folder

    def grant(self, gpus: Sequence[Gpu]) -> Grant:
        """Refuses GPUs that lack a file, and those whose nodes may be another's by now."""
        parts, ids = [], {}
        for gpu in gpus:
            if gpu.unreachable and not (gpu.toolkit and nvidia.keeps_its_node(self._tree, gpu)):
                raise Problem(f"{gpu} is unhealthy: {gpu.unreachable}")
            if not gpu.toolkit:
                parts.append(Edits(device_nodes=tuple(self._nodes(gpu))))
            elif gpu.copied:
                parts += self._toolkit.edits(gpu)
            else:
                ids[gpu.name] = self._toolkit.device_id(gpu)
        return Grant(_merged([*parts, Edits(env=(NO_OTHER_NVIDIA_GPU,))]), ids)

    def checked(self, gpus: Iterable[Gpu]) -> list[Gpu]:
        """The GPUs, each with how it gets into a container, or why it cannot."""
        return [gpu if gpu.withheld or gpu.unreachable else self._checked(gpu) for gpu in gpus]

    def _checked(self, gpu: Gpu) -> Gpu:
        if gpu.toolkit:
            with contextlib.suppress(Problem):
                self.grant([gpu])
                return gpu
        try:
            self.grant([ready := replace(gpu, copied=gpu.toolkit)])
        except Problem as problem:
            reason = str(problem).removeprefix(f"{gpu}: ").replace(str(gpu), "it")
            return replace(ready, unready=reason)
        return ready

    def _nodes(self, gpu: Gpu) -> Iterator[DeviceNode]:
        """The container gets its own copy of each node, so any user there may open it."""
        for path in gpu.nodes:
            if not self._tree.exists(path):
                raise Problem(
                    f"{gpu}: the node has no {path}; "
                    f"reload the kernel module {gpu.kernel_driver}, and check that /dev is devtmpfs"
                )
            yield DeviceNode(path, permissions="rw", file_mode=0o666)
        for path, target in intel.by_path(self._tree, gpu).items():
            yield DeviceNode(path, target, permissions="rw", file_mode=0o666)

    @cached_property
    def _toolkit(self) -> Toolkit:
        return Toolkit(self._tree, self._cdi_folder)


def verify(tree: Tree, cdi_folder: Path, gpus: Sequence[Gpu]) -> dict[str, str]:
    """Refuse GPUs that lack a file. Gives the CDI ids that the vendor defines, by GPU."""
    return Access(tree, cdi_folder).grant(gpus).vendor_ids


def _merged(parts: Sequence[Edits]) -> Edits:
    def once(items: Iterable[T]) -> tuple[T, ...]:
        return tuple(dict.fromkeys(items))

    return Edits(
        env=once(item for part in parts for item in part.env),
        device_nodes=once(item for part in parts for item in part.device_nodes),
        mounts=once(item for part in parts for item in part.mounts),
        additional_gids=once(item for part in parts for item in part.additional_gids),
        hooks=once(item for part in parts for item in part.hooks),
    )
