import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra import cordons
from dra.cordons import Cordon
from dra.device import Device, Inventory, Topology
from dra.features import Features
from dra.kube.objects import NODES, Metadata
from dra.slices import CORDONED
from tests.dra.rig import until
from tests.dra.toy import ToyDriver

ROOT = "pci0000:40"
DEVICES = (
    Device("a", "toy", topology=Topology("0000:41:00.0", ROOT), dependents=(("toy", "on-a"),)),
    Device("b", "toy", "eth1", {"name": "eth1"}, topology=Topology("0000:42:00.0", ROOT)),
    Device("c", "toy", "a100", topology=Topology("0000:01:00.0", "pci0000:00")),
    Device("on-a", "toy"),
)


def marked(text):
    found = cordons.read(Metadata(annotations={cordons.ANNOTATION: text}))
    devices = found.mark(ToyDriver.name, Inventory(DEVICES)).devices
    return [device.name for device in devices if device.cordoned]


@pytest.mark.parametrize(
    ("cordon", "names"),
    [
        (Cordon("b", ToyDriver.name), ["b"]),
        (Cordon("b", "another.example"), []),
        (Cordon("eth1"), ["b"]),
        (Cordon("a100"), []),
        (Cordon(""), []),
        (Cordon("0000:41:00.0"), ["a", "on-a"]),
        (Cordon(ROOT), ["a", "b", "on-a"]),
    ],
    ids=str,
)
def test_what_a_cordon_covers(cordon, names):
    assert marked(cordons.encode([cordon])) == names


@given(st.text(min_size=1) | st.sampled_from(['{"version": 2}', "[" * 10**5, '{"cordons": []}']))
def test_an_annotation_that_cannot_be_read_cordons_every_device(text):
    assert len(marked(text)) == len(DEVICES)


@pytest.mark.parametrize("taints", [True, False], ids=["with taints", "without"])
async def test_a_cordon_outlasts_the_agent_and_spares_only_prepared_claims(rig, taints):
    async def annotate(*standing):
        patch = {"metadata": {"annotations": {cordons.ANNOTATION: cordons.encode(standing)}}}
        await rig.kube.patch(NODES, rig.node, patch)

    async def until_cordoned(*names):
        async def done():
            devices = [device for found in await rig.slices() for device in found.spec.devices]
            offered = {device.name for device in devices if CORDONED not in device.taints}
            node = await rig.kube.get(NODES, rig.node)
            reported = [device.name for device, _ in cordons.cordoned_devices(node.metadata)]
            is_listed = len(devices) == len(DEVICES) - len(names) * (not taints)
            return is_listed and offered.isdisjoint(names) and reported == list(names)

        await until(done)

    old, new, elsewhere = await rig.claim("a"), await rig.claim("b"), await rig.claim("c")
    features = Features((1, 34), taints=taints)
    async with rig.running(*DEVICES, found=features):
        assert (await rig.prepare(old))[0].error == ""
    await annotate(Cordon(ROOT, reason="riser"))
    async with rig.running(*DEVICES, found=features):
        errors = [answer.error for answer in await rig.prepare(old, new, elsewhere)]
        assert errors[::2] == ["", ""]
        assert "b is cordoned (riser)" in errors[1]
        assert f"drayard uncordon {rig.node}/{ROOT}" in errors[1]
        await until_cordoned("a", "b", "on-a")

        await annotate()
        await until_cordoned()
        assert (await rig.prepare(new))[0].error == ""
