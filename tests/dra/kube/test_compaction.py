import msgspec
from hypothesis import given
from hypothesis import strategies as st

from dra.kube.compaction import Compactor
from dra.kube.objects import ConfigMap, Metadata
from dra.kube.resources import ClaimDevices, ClaimSpec, DeviceConfig, Opaque, ResourceClaim

WORDS = st.sampled_from(["", "a", "b"])
ALIKE = st.recursive(
    st.sampled_from([0, 1, 1.0, True, False, None]) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=3,
)


def claim(parameters):
    config = DeviceConfig(Opaque("driver", parameters))
    return ResourceClaim(Metadata("claim"), ClaimSpec(ClaimDevices(config=(config,))))


@given(st.lists(ALIKE))
def test_no_object_changes_even_where_all_parts_meet_in_one_slot(values):
    claims = [claim(value) for value in values]
    written = msgspec.json.encode(claims)
    compact = Compactor(slots=1)
    assert msgspec.json.encode([compact(each) for each in claims]) == written


def test_parameters_of_any_depth_are_kept():
    parameters = {}
    for _ in range(5000):
        parameters = {"inner": parameters}
    deep = claim(parameters)
    assert Compactor()(deep).spec.devices.config[0].opaque.parameters is parameters


def test_of_the_annotations_only_kubectls_copy_of_the_object_is_dropped():
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "{}", "team": "db"}
    kept = Compactor()(ConfigMap(Metadata("a", annotations=annotations)))
    assert kept.metadata.annotations == {"team": "db"}
