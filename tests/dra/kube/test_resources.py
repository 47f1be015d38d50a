from dra.kube import resources as api


async def test_a_slice_with_no_devices_and_a_claim_with_no_requests_are_read(rig):
    spec = api.SliceSpec("toy.example", api.SlicePool("empty", 1, 1), node_name=rig.node)
    metadata = {"name": "empty", "namespace": rig.namespace}
    one = {"metadata": {"name": "empty"}, "spec": spec}
    claim = {"metadata": metadata, "spec": {"devices": {}}}
    assert (await rig.kube.create(api.SLICES, one, dry_run=True)).spec.devices == ()
    assert (await rig.kube.create(api.CLAIMS, claim, dry_run=True)).spec.devices.requests == ()
