import pytest

from lab import demo


@pytest.mark.exclusive("vm")
def test_one_claim_gives_a_pod_a_gpu_a_nic_and_a_volume(kube, node1, capsys):
    demo.demo(kube)  # it raises at the first thing that is not as it says
    shown = capsys.readouterr().out
    assert "deploy/examples/gpu-nic-volume.yaml" in shown
    assert "2 packets received" in shown
    assert shown.count("/sys/devices/pci") == 3
    assert "Pending" in shown
