"""What a GPU is called: its product name, and the short model that people say."""

import re
from functools import lru_cache
from pathlib import Path

from dra.host.tree import Tree

# Data-centre parts, so that their names do not depend on what a node has installed.
_PRODUCTS = {
    "1002:6860": "AMD Radeon Instinct MI25",
    "1002:738c": "AMD Instinct MI100",
    "1002:7408": "AMD Instinct MI250X",
    "1002:740c": "AMD Instinct MI250/MI250X",
    "1002:740f": "AMD Instinct MI210",
    "1002:74a0": "AMD Instinct MI300A",
    "1002:74a1": "AMD Instinct MI300X",
    "1002:74a2": "AMD Instinct MI308X",
    "1002:74a5": "AMD Instinct MI325X",
    "1002:74b5": "AMD Instinct MI300X VF",
    "1002:75a0": "AMD Instinct MI350X",
    "1002:75a3": "AMD Instinct MI355X",
    "8086:0bd5": "Intel Data Center GPU Max 1550",
    "8086:0bda": "Intel Data Center GPU Max 1100",
    "8086:56c0": "Intel Data Center GPU Flex 170",
    "8086:56c1": "Intel Data Center GPU Flex 140",
}
_PCI_IDS = ("/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids")
_FILLER = re.compile(
    r"\b(NVIDIA|Tesla|GeForce|Quadro|GRID|Generation|AMD|Radeon|Intel|Data Center|GPU)\b"
    r"|\((R|TM)\)",
    re.IGNORECASE,
)


def product_name(tree: Tree, pci_id: str | None) -> str | None:
    if pci_id is None or pci_id in _PRODUCTS:
        return _PRODUCTS.get(pci_id or "")
    names = (_look_up(tree.path(path), pci_id) for path in _PCI_IDS if tree.exists(path))
    return next(filter(None, names), None)


def model(product: str | None) -> str | None:
    """`NVIDIA A100-SXM4-80GB` is an A100, and `NVIDIA GeForce RTX 3080` an RTX 3080."""
    if not product or product.endswith("Graphics Device"):  # NVML's word for "I do not know"
        return None
    if instinct := re.search(r"\bMI\d+[A-Z]*", product):
        return instinct[0]
    rest = " ".join(_FILLER.sub(" ", product).split())
    code = re.match(r"[A-Z]{1,2}\d+[A-Z]*\b", rest)
    return code[0] if code else rest or None


@lru_cache(maxsize=64)
def _look_up(database: Path, pci_id: str) -> str | None:
    vendor, _, device = pci_id.partition(":")
    inside = False
    try:
        with database.open(encoding="utf-8", errors="replace") as lines:
            for line in lines:
                if line[:1].isalnum():
                    inside = line.startswith(f"{vendor} ")
                elif inside and line.startswith(f"\t{device} "):
                    # The chip comes first and the product in brackets: `DG2 [Arc A770]`.
                    bracketed = re.search(r"\[(.+)\]", line)
                    return bracketed[1] if bracketed else line[5:].strip()
    except OSError:
        pass
    return None
