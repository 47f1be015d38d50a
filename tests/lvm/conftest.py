import tempfile
from pathlib import Path

import pytest

from tests.lvm.rig import Node


@pytest.fixture
def bare_node():
    """No disks yet. The folder's name is short, because sockets go under it."""
    with tempfile.TemporaryDirectory(prefix="lvm-") as folder:
        node = Node(Path(folder))
        try:
            yield node
        finally:
            node.disks.close()


@pytest.fixture
def node(bare_node):
    """Its default class, `ssd`, is the group `fast` of 1 GiB."""
    bare_node.disks.group("fast", 1024)
    return bare_node
