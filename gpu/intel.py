"""Intel GPUs, through DRM."""

import re

from msgspec.structs import replace

from dra.host.tree import Tree
from gpu import cards, products
from gpu.cards import Card
from gpu.unit import Gpu

DRIVERS = ("i915", "xe")


def describe(tree: Tree, card: Card) -> Gpu:
    gpu = cards.describe(tree, card)
    product = products.product_name(tree, gpu.pci_id)
    return replace(
        gpu, product_name=product, model=products.model(product), memory=_memory(tree, card)
    )


def _memory(tree: Tree, card: Card) -> int | None:
    """An integrated GPU has none of its own, and many kernels do not tell that of the others."""
    tiles = [name for name in tree.list(card.folder) if re.fullmatch(r"tile\d+", name)]
    files = [f"{tile}/physical_vram_size_bytes" for tile in tiles] or [
        f"drm/{name}/lmem_total_bytes"
        for name in tree.list(card.folder / "drm")
        if re.fullmatch(r"card\d+", name)
    ]
    sizes = [tree.read_int(card.folder / file, base=0) for file in files]
    return (sum(filter(None, sizes)) or None) if all(sizes) else None
