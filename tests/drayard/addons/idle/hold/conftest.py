import pytest

from lab import hold, kubeproxy
from tests.drayard.addons.idle.scene import Scene


@pytest.fixture(scope="module")
def scene(kube, node1, module_ns, module_config, prometheus, no_settings_left):
    """Prometheus never sees a request, so a model is put to sleep right under its clients."""
    idle = {"prometheus": {"url": prometheus.url}, "interval": "250ms", "drain-period": "1500ms"}
    with kubeproxy.running(kube):
        module_config.controller({"idle": idle})
        hold.Proxy().wait_ready()
        yield Scene(kube, module_ns, prometheus)
