"""What puts GPUs into a container, once all of it is known to be there."""

from collections.abc import Sequence
from pathlib import Path

from dra.cdi import DeviceNode, Edits
from dra.errors import Problem
from dra.host.tree import Tree
from gpu.toolkit import Toolkit
from gpu.unit import Gpu

# CUDA images set this to `all`, which NVIDIA's runtime would obey.
_NO_OTHER_NVIDIA_GPU = "NVIDIA_VISIBLE_DEVICES=void"


def edits(gpus: Sequence[Gpu]) -> Edits:
    """The runtime makes the container's own copy of each node, so any user there may open it."""
    paths = dict.fromkeys(path for gpu in gpus if not gpu.toolkit for path in gpu.nodes)
    return Edits(
        env=(_NO_OTHER_NVIDIA_GPU,),
        device_nodes=tuple(DeviceNode(path, permissions="rw", file_mode=0o666) for path in paths),
    )


def verify(tree: Tree, cdi_folder: Path, gpus: Sequence[Gpu]) -> dict[str, str]:
    """Refuse GPUs that lack a file. Gives the CDI ids that the vendor defines, by GPU."""
    for gpu in gpus:
        for path in () if gpu.toolkit else gpu.nodes:
            if not tree.exists(path):
                raise Problem(
                    f"{gpu}: the node has no {path}; "
                    f"reload the kernel module {gpu.kernel_driver}, and check that /dev is devtmpfs"
                )
    if not any(gpu.toolkit for gpu in gpus):
        return {}
    toolkit = Toolkit(tree, cdi_folder)
    return {gpu.name: toolkit.device_id(gpu) for gpu in gpus if gpu.toolkit}
