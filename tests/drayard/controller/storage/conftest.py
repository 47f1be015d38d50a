import pytest

from tests.drayard.controller.storage.made_up_nodes import Site


@pytest.fixture
def site(ns):
    with Site(ns) as site:
        yield site


@pytest.fixture
def legacy_site(ns):
    """In the old domain, whose PVCs the lab's own controller leaves alone."""
    with Site(ns, "topolvm.cybozu.com") as site:
        yield site
