from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from msgspec import inspect

from cni.api import parents, reports
from cni.api.merge import MAX_OBJECTS, merge
from cni.api.network import NetworkObject, Status, parse, spec_of
from cni.config import Network
from dra.kube.objects import Condition, Metadata
from tests.cni.hosts import config

MACVLAN = {"type": "macvlan"}


def network(name, subnet=None, *, age=0, generation=1, accepted=None, **spec):
    spec = {"config": MACVLAN, **spec} | (
        {"pool": {"ranges": [{"subnet": subnet}]}} if subnet else {}
    )
    metadata = Metadata(name, generation=generation, creation_timestamp=f"{2030 - age}")
    conditions = (Condition("Accepted", "True", observed_generation=accepted),) if accepted else ()
    return NetworkObject(metadata, spec, Status(conditions))


def test_an_object_says_what_an_entry_of_the_config_says():
    entry = {
        "name": "blue",
        "config": {"type": "macvlan", "node-selector": 1, "nodeSelector": 2},
        "parent": {"pci-id": "8086:*"},
        "node-selector": {"pci-id": "a", "nodePrefix": "b"},
        "namespace-selector": {
            "match-expressions": [{"key": "match-labels", "operator": "Exists"}]
        },
        "pool": {"ranges": [{"subnet": "10.0.0.0/24"}], "node-prefix": 28},
    }
    spec = spec_of(entry)
    assert spec["parent"] == {"pciId": "8086:*"}
    assert spec["pool"]["nodePrefix"] == 28
    assert (spec["config"], spec["nodeSelector"]) == (entry["config"], entry["node-selector"])
    parsed, expected = (
        parse(NetworkObject(Metadata("blue"), spec)),
        config(networks=[entry]).networks[0],
    )
    assert all(getattr(parsed, key) == getattr(expected, key) for key in Network.__struct_fields__)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"nodeSelectr": {}}, "did you mean 'nodeSelector'"),
        ({"config": "{"}, "line"),
        ({"config": {"type": "macvlan", "master": "eth1"}}, "move the config's master"),
        ({"config": {"type": "../sh"}}, "expected a plugin's name"),
        ({"parent": {"pciId": ""}}, "parent.pciId: is empty"),
        ({"parent": 7}, "parent: expected"),
        ({"pool": {"ranges": [{"subnet": "10.0.0.1/24"}]}}, "host bits"),
        ({"namespaceSelector": {"matchLabels": {"a b": "c"}}}, "the label 'a b'"),
        (
            {"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}},
            "takes some",
        ),
        ({"resourceName": "intel.com/a"}, "drop `resourceName`"),
        ({"config": {"type": "macvlan", "x": "x" * 300_000}}, "larger than the limit"),
    ],
)
def test_a_bad_object_is_told_why_in_its_own_spelling_and_harms_no_other(spec, message):
    merged = merge(config(), [network("bad", age=1, **spec), network("good")])
    assert merged.objects == {"good"}
    assert merged.refused["bad"].reason == "Invalid"
    assert message in merged.refused["bad"].message


_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-9, 2**40)
    | st.sampled_from(["", "macvlan", "10.0.0.0/24"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "ipam", "plugins", "ranges", "subnet", "name"]), inner
        )
    ),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from(["config", "parent", "pool", "namespaceSelector"]), _JSON))
def test_no_spec_makes_the_merge_fail(spec):
    assert "good" in merge(config(), [network("odd", **spec), network("good")]).objects


def test_the_config_wins_a_name_and_an_address():
    entry = {
        "name": "blue",
        "config": {"type": "ipvlan"},
        "pool": {"ranges": [{"subnet": "10.0.0.0/24"}]},
    }
    merged = merge(config(networks=[entry]), [network("blue"), network("red", "10.0.0.0/25")])
    assert [found.chain.kind for found in merged.config.networks] == ["ipvlan"]
    reasons = {name: refusal.reason for name, refusal in merged.refused.items()}
    assert reasons == {"blue": "NameInConfig", "red": "PoolOverlaps"}


def test_of_two_that_overlap_the_older_wins_unless_it_was_edited_into_the_other():
    young = network("young", "10.0.0.0/24")
    assert merge(config(), [young, network("old", "10.0.0.0/25", age=1)]).objects == {"old"}
    young = network("young", "10.0.0.0/24", accepted=1)
    edited = network("old", "10.0.0.0/25", age=1, generation=2, accepted=1)
    assert merge(config(), [young, edited]).objects == {"young"}


def test_objects_past_the_limit_are_refused():
    objects = [network(f"n{number}", age=1) for number in range(MAX_OBJECTS)]
    assert list(merge(config(), [*objects, network("a")]).refused) == ["a"]


def test_a_report_of_the_most_networks_fits_a_nodes_annotations():
    obstacles = {f"{number:063}": f"{number} " + "é" * 600 for number in range(MAX_OBJECTS)} | {
        "a": ""
    }
    text = reports.encode(obstacles)
    assert len(text.encode()) < 128 << 10
    decoded = reports.decode({reports.ANNOTATION: text})
    assert {name: bool(why) for name, why in decoded.items()} == {
        name: bool(why) for name, why in obstacles.items()
    }


@given(st.lists(st.text("ab-", min_size=1, max_size=63), max_size=12))
def test_a_parents_attributes_fit_and_name_its_networks(names):
    attributes = parents.attributes(names)
    assert all(len(value) <= 64 for value in attributes.values())
    assert parents.networks_in(attributes) == names


def _keys_of_schema(schema, path=""):
    for key, inner in schema.get("items", schema).get("properties", {}).items():
        yield f"{path}.{key}"
        yield from _keys_of_schema(inner, f"{path}.{key}")


def _keys_of_type(kind, path=""):
    for member in getattr(kind, "types", [kind]):
        for field in getattr(getattr(member, "item_type", member), "fields", ()):
            first, *rest = field.name.split("_")
            key = f"{path}.{first}{''.join(map(str.title, rest))}"
            yield key
            if key != ".parent":
                yield from _keys_of_type(field.type, key)


def test_the_crd_has_every_key_of_an_entry_so_that_the_api_server_prunes_none():
    manifests = yaml.load_all(Path("deploy/drayard.yaml").read_text(), yaml.CSafeLoader)
    crd = next(
        found
        for found in manifests
        if found and found["metadata"]["name"] == "networks.network.drayard.io"
    )
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert {*_keys_of_schema(spec), ".name"} == set(_keys_of_type(inspect.type_info(Network)))
