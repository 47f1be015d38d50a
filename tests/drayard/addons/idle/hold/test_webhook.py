import pytest

from dra.controller.admission import Denied, Review
from dra.kube.services import MANAGED_BY
from drayard.addons.idle.hold.webhook import keep_withdrawn
from drayard.addons.idle.hold.withdrawal import HEADLESS, OURS


def endpoint_slice(pods, **labels):
    """A pod is a letter, and a capital one is ready."""
    endpoints = [
        {"addresses": [pod.lower()], "conditions": {"ready": pod.isupper()}}
        | {"targetRef": {"kind": "Pod"}}
        for pod in pods
    ]
    labels[MANAGED_BY] = "endpointslice-controller.k8s.io"
    metadata = {"name": "llama", "labels": labels}
    return {"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints or None}


@pytest.mark.parametrize(
    ("before", "after", "stays"),
    [
        pytest.param("ABC", "aBC", True, id="the first pod is told to stop"),
        pytest.param("aBC", "BC", True, id="it is gone, and the others have not been told"),
        pytest.param("abC", "abc", False, id="the last pod is told to stop"),
        pytest.param("A", "", False, id="no pod is left"),
        pytest.param("aBd", "aBD", False, id="a new pod is ready"),
        pytest.param("ABC", "ABC", False, id="somebody puts the pods back"),
    ],
)
async def test_the_label_stays_only_while_the_pods_stop(before, after, stays):
    old, new = endpoint_slice(before, **{HEADLESS: OURS}), endpoint_slice(after)
    written = await keep_withdrawn(Review(uid="u", object=new, old_object=old))
    assert (HEADLESS in written["metadata"]["labels"]) == stays


async def test_a_slice_that_was_not_withdrawn_is_left_alone():
    review = Review(uid="u", object=endpoint_slice("aB"), old_object=endpoint_slice("AB"))
    assert await keep_withdrawn(review) == endpoint_slice("aB")


async def test_another_kind_of_review_is_refused():
    with pytest.raises(Denied, match="no update of an EndpointSlice"):
        await keep_withdrawn(Review(uid="u", object=endpoint_slice("A")))
