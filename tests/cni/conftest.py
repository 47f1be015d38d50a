import pytest

from lab.programs import attempt
from tests.cni.rig import Rig, links

pytest.register_assert_rewrite("tests.cni.kills")


@pytest.fixture
def machine(tmp_path, request):
    """A host with the NICs nic0 and nic1."""
    assert request.node.get_closest_marker("root"), "only such tests have a namespace of their own"
    rig = Rig(tmp_path)
    for name in ("nic0", "nic1"):
        rig.add_nic(name)
    yield rig
    for name in links().keys() - {"lo"}:
        attempt("ip", "link", "delete", name)
    for sandbox in list(rig.sandboxes):
        rig.destroy(sandbox)
