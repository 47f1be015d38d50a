import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra.kube.objects import Metadata
from lvm.api.dataset import Dataset, Spec
from lvm.api.logicalvolume import DatasetReference, LogicalVolume, Status
from lvm.api.logicalvolume import Spec as VolumeSpec
from lvm.api.names import Domain
from lvm.controller.datasets import copies, fill_pod
from lvm.controller.datasets.fill_pod import FillPod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def copy(generation=1, revision="a", state="Open"):
    reference = DatasetReference("web", "llama", "uid", revision, generation)
    spec = VolumeSpec("node1", "lv", "Keep", "1Gi", dataset=reference, filled=state == "Sealed")
    status = Status("Ready", copy_state=state)
    return LogicalVolume(Metadata(f"dataset-{generation}"), spec, status)


def test_the_authors_spec_gains_the_copy_and_the_node_and_loses_nothing():
    zones = [{"matchExpressions": [{"key": zone, "operator": "Exists"}]} for zone in "ab"]
    token = {"name": "token", "mountPath": "/token"}
    fill = {
        "initContainers": [{"name": "first"}],
        "containers": [{"name": "get", "volumeMounts": [token]}],
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": zones}}},
    }
    dataset = Dataset(Metadata("llama", namespace="web"), Spec("1Gi", fill))
    revision = dataset.spec.revision

    spec = fill_pod.manifest(dataset, copy(), Domain())["spec"]

    containers = spec["initContainers"] + spec["containers"]
    paths = [[mount["mountPath"] for mount in found["volumeMounts"]] for found in containers]
    assert paths == [["/data"], ["/token", "/data"]]
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node1"]}]}
    terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    assert terms == [zone | here for zone in zones]
    assert dataset.spec.revision == revision


def test_a_revision_outlives_other_nodes_and_spellings_and_new_versions_of_drayard():
    fill = {"containers": [{"name": "get", "image": "hf"}]}
    respelt = Spec(1 << 30, {"containers": [{"image": "hf", "name": "get"}]}, "", {"a": "b"})
    assert Spec("1Gi", fill).revision == respelt.revision == "a35bc9da65"
    assert Spec("2Gi", fill).revision != respelt.revision


@pytest.mark.parametrize(
    ("metadata", "conditions"),
    [
        ({"deletionTimestamp": "2026-01-01T00:00:00Z"}, []),
        ({}, [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]),
    ],
)
def test_a_pod_that_exits_with_0_when_it_is_stopped_has_failed(metadata, conditions):
    status = {"phase": "Succeeded", "conditions": conditions}
    assert msgspec.convert({"metadata": metadata, "status": status}, FillPod).failure


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["Open", "Sealed"])), max_size=5))
def test_a_node_that_has_a_sealed_copy_keeps_one_and_keeps_two_copies_at_most(kinds):
    present = [copy(number, *kind) for number, kind in enumerate(kinds)]

    found = copies.sort_out(present, "a")

    kept = [other for other in present if other not in found.superseded]
    assert any(map(copies.is_sealed, kept)) == any(map(copies.is_sealed, present))
    assert all(other in (found.current, found.published) for other in kept)
