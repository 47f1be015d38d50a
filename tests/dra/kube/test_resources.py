import msgspec
import pytest

from dra.kube import resources as api


async def test_a_slice_with_no_devices_and_a_claim_with_no_requests_are_read(rig):
    spec = api.SliceSpec("toy.example", api.SlicePool("empty", 1, 1), node_name=rig.node)
    metadata = {"name": "empty", "namespace": rig.namespace}
    one = {"metadata": {"name": "empty"}, "spec": spec}
    claim = {"metadata": metadata, "spec": {"devices": {}}}
    assert (await rig.kube.create(api.SLICES, one, dry_run=True)).spec.devices == ()
    assert (await rig.kube.create(api.CLAIMS, claim, dry_run=True)).spec.devices.requests == ()


@pytest.mark.parametrize(
    "value",
    [b"[" * 3000 + b"]" * 3000, rb'"\ud800 \\ud800 \ud83d\ude00"'],
    ids=["deep", "surrogate"],
)
async def test_a_claim_with_unreadable_parameters_hides_no_other(rig, value):
    opaque = {"driver": "toy.example", "parameters": {"a": msgspec.Raw(value)}}
    metadata = {"name": "odd", "namespace": rig.namespace}
    body = {"metadata": metadata, "spec": {"devices": {"config": [{"opaque": opaque}]}}}
    path = f"/apis/resource.k8s.io/v1/namespaces/{rig.namespace}/resourceclaims"
    plain = await rig.claim("a")
    await rig.kube._call("POST", api.CLAIMS, path, body=body)
    found = await rig.kube.list(api.CLAIMS, namespace=rig.namespace)
    await rig.kube.delete(api.CLAIMS, "odd", namespace=rig.namespace)
    assert {"odd", plain.name} <= {claim.metadata.name for claim in found}
