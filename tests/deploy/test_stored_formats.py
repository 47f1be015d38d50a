"""The first release's own code reads what this version stores, and the other way round.

What it cannot read bars a rollback, so each such case here has a row in docs/guides/install.md.
"""

import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
import yaml

from agent import config
from cni.ipam import objects as addresses
from dra.claim import Claim
from dra.kube.objects import ConfigMap, Metadata
from dra.ledger import Record
from drayard.addons.profiles import objects as profiles
from drayard.addons.profiles import validation
from drayard.controller import config as controller_config
from drayard.controller import registry
from lab import previous
from lvm.api import tags

# By what is stored: its model then, its model now, and where the release refuses a new value.
FORMATS = {
    "network record": ("cni.claims.plan:Plan", "cni.plan:Plan", set()),
    "storage record": (
        "lvm.scratch:Plan",
        "lvm.plan:Plan",
        {
            "Expected `object`, got `array` - at `$.state.volumes[0]`",  # a Dataset
            "Invalid enum value 'btrfs' - at `$.state.volumes[0].settings.content`",
        },
    ),
    "GPU record": ("gpu.driver:Plan", "gpu.plan:Plan", set()),
    "journal entry": ("cni.attach.journal:Entry", "cni.journal:Entry", set()),
    "volume marker": ("lvm.drafts:Draft", "lvm.backend.init_markers:InitMarker", set()),
    "GPU faults": ("gpu.xids:_File", "gpu.xids:_File", set()),
    "LogicalVolume spec": (
        "lvm.logicalvolume:Spec",
        "lvm.api.logicalvolume:Spec",
        {"Invalid enum value 'btrfs' - at `$.content`"},
    ),
    "LogicalVolume status": ("lvm.logicalvolume:Status", "lvm.api.logicalvolume:Status", set()),
    "node's storage": ("lvm.account:Account", "lvm.api.accounting:Account", set()),
    "node's ids": ("cni.discovery.marks:IdsInUse", "cni.discovery.node_labels:IdsInUse", set()),
    "idle report": ("drayard.idle.report:Report", "drayard.addons.idle.report:Report", set()),
    "sleep": ("drayard.idle.workloads:Record", "drayard.addons.idle.workloads:Record", set()),
}
NODE = Metadata(name="node1", uid="node-uid")
HOLDER = addresses.Holder(Claim("claim-uid", "web", "db", ()), "net1", "storage")


class Refused(Exception):
    pass


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    previous.unpack(folder := tmp_path_factory.mktemp("release"))
    return folder


@pytest.fixture(scope="module")
def release(source):
    """Calls a function of as_the_release.py."""
    command = [sys.executable, "-c", Path(__file__).with_name("as_the_release.py").read_text()]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=source, stdin=pipe, stdout=pipe, text=True) as process:

        def call(*arguments):
            print(json.dumps(plain(arguments)), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
            if "error" in answer:
                raise Refused(answer["error"])
            return answer["value"]

        yield call


def plain(value):
    return json.loads(
        msgspec.json.encode(value, enc_hook=lambda it: getattr(it, "template", str(it)))
    )


def model(name):
    found = pkgutil.resolve_name(name)
    return Record[found] if name.endswith(":Plan") else found


def rewrite(name, document):
    return plain(msgspec.json.decode(json.dumps(document), type=model(name)))


def samples(schema, definitions=None):
    """Documents that between them have each field, alternative and named value of the schema."""
    definitions = definitions or schema.get("$defs")

    def of(part):
        return samples(part, definitions)

    match schema:
        case {"$ref": reference}:
            return of(definitions[reference.rpartition("/")[2]])
        case {"enum": values}:
            return values
        case {"anyOf": alternatives}:
            found = (sample for alternative in alternatives for sample in of(alternative))
            return sorted(found, key=lambda sample: sample is None)
        case {"properties": fields}:
            values = {key: of(field) for key, field in fields.items()}
            whole = {key: each[0] for key, each in values.items()}
            others = (whole | {key: value} for key, each in values.items() for value in each[1:])
            return [whole, *others, {key: whole[key] for key in schema.get("required", ())}]
        case {"prefixItems": items}:
            return [[of(item)[0] for item in items]]
        case {"type": "array"}:
            return [[sample] for sample in of(schema.get("items", {}))]
        case {"type": "object"}:
            return [{"type": sample} for sample in of(schema.get("additionalProperties", {}))]
        case {"pattern": pattern}:
            return [next(text for text in ("text", "a.io/b", "1") if re.search(pattern, text))]
        case {"format": "date-time"}:
            return ["2026-01-02T03:04:05Z"]
    by_type = {"integer": [7], "number": [0.5], "boolean": [True, False], "null": [None]}
    return by_type.get(schema.get("type"), ["text"])


@pytest.mark.parametrize("stored", FORMATS)
def test_what_the_release_stored_is_whole_after_this_version_has_rewritten_it(release, stored):
    then, now, _ = FORMATS[stored]
    for sample in samples(release("schema", then)):
        written = release("rewrite", then, sample)
        assert release("rewrite", then, rewrite(now, written)) == written


@pytest.mark.parametrize("stored", FORMATS)
def test_the_release_reads_what_this_version_stores_but_for_the_known_values(release, stored):
    then, now, known = FORMATS[stored]
    refused = set()
    for sample in samples(msgspec.json.schema(model(now))):
        try:
            release("rewrite", then, rewrite(now, sample))
        except Refused as error:
            refused.add(str(error).removeprefix("ValidationError: "))
    assert refused == known


@pytest.mark.parametrize("kind", ["scratch", "inline", "lasting", "padding"])
@pytest.mark.parametrize("content", ["ext4", "xfs", "block"])
def test_each_version_reads_the_tags_of_the_others_volumes(release, kind, content):
    label = {"kind": kind, "owner": "web/db", "content": content, "birth": "b1"}
    assert tags.read(release("write_tags", *label.values())) == tags.VolumeTags(**label)
    finished = tags.VolumeTags(**label, stage="finished", uuid="1-2", source="origin")
    assert release("read_tags", tags.write(finished)) == label


@pytest.mark.parametrize(
    "new", [{"stage": "unfinished"}, {"encryption": "luks2"}, {"content": "btrfs"}], ids=str
)
@pytest.mark.parametrize("content", ["ext4", "xfs", "block"])
def test_the_release_counts_a_volume_that_it_must_not_use_as_ours_with_other_content(
    release, new, content
):
    own = tags.VolumeTags(**{"kind": "lasting", "owner": "web/db", "content": content} | new)
    read = release("read_tags", tags.write(own))
    assert read["kind"] == "lasting"
    assert read["content"] not in (own.content, "block")


def test_both_versions_write_the_same_ip_address_for_a_claim(release):
    theirs = release("take_address", "10.0.0.1", ("claim-uid", "web", "db"), "net1", "storage")
    ours = addresses.held("10.0.0.1", HOLDER, NODE)
    assert msgspec.convert(theirs, addresses.IpAddress) == ours
    assert release("addresses", [ours], "claim-uid") == [{"10.0.0.1": "claim-uid"}, ["10.0.0.1"]]


def test_the_release_never_frees_a_reservation(release):
    sticky = HOLDER._replace(replica=addresses.Replica("db-0", "db"))
    leased = addresses.leased("10.0.0.2", Metadata(name="a", namespace="web", uid="pod-uid"))
    listed = [addresses.held("10.0.0.1", sticky, NODE), leased]
    assert release("addresses", listed, "claim-uid") == [{"10.0.0.1": "claim-uid"}, []]


def test_the_release_cannot_list_a_nodes_addresses_while_it_has_a_block(release):
    with pytest.raises(Refused, match="KeyError"):
        release("addresses", [addresses.block("10.0.0.0/28", "storage", NODE)], "claim-uid")


def test_the_release_refuses_btrfs_and_a_data_source_but_overlooks_encryption(release):
    claim = {"accessModes": ["ReadWriteOnce"]}
    with pytest.raises(Refused, match="btrfs"):
        release("volume_for", claim, {"csi.storage.k8s.io/fstype": "btrfs"})
    with pytest.raises(Refused, match="snapshots and clones are not supported"):
        release("volume_for", claim | {"dataSource": {"kind": "VolumeSnapshot", "name": "a"}}, {})
    new = {"drayard.io/encrypted": "true", "drayard.io/iops": "100"}
    assert release("volume_for", claim, new) == release("volume_for", claim, {})


def test_both_versions_store_a_profile_and_its_template_alike(release):
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.drayard.io"}}
    document = {
        "name": "small",
        "description": "Für Notebooks",
        "cpu": "500m",
        "memory": "1Gi",
        "cpuLimit": "none",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "devices": {"requests": [request]},
    }
    theirs = release("store_profile", document)
    assert [each["kind"] for each in theirs] == ["ResourceClaimTemplate", "ConfigMap"]
    ours = plain(profiles.manifests(validation.read(document, namespace="ml").profile))
    assert ours == theirs == release("restore_profile", ours[1])
    restored = profiles.read(msgspec.convert(theirs[1], ConfigMap))
    assert (plain(profiles.manifests(restored.profile)), restored.errors) == (theirs, ())


def lost(then, now, path=""):
    """The paths of the values in `then` that `now` lacks, or has otherwise."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [found for key in then for found in lost(then[key], now.get(key), f"{path}.{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [found for pair in zip(then, now, strict=True) for found in lost(*pair, path)]
    return [] if then == now else [f"{path}: {then} became {now}"]


@pytest.mark.parametrize("whose", ["agent_config", "controllers_config"])
def test_each_config_in_the_releases_manual_means_the_same(release, source, whose):
    def parse(document):
        if whose == "agent_config":
            return config.parse(document, "config")
        features = registry.choose(None, ("network", "storage"))
        return controller_config.parse(features, document, "config")

    manual = "".join(page.read_text() for page in sorted(source.glob("docs/*.md")))
    compared = 0
    for text in ["{}", *re.findall(r"(?ms)^```yaml\n(.*?)^```", manual)]:
        try:
            document = yaml.safe_load(text)
            for key in ("controller", "config"):  # some are shown as the chart's values
                document = document.get(key, document) if isinstance(document, dict) else document
            then = release(whose, document)
        except (Refused, yaml.YAMLError):
            continue  # it is a manifest, or the other config
        assert lost(then, plain(parse(document))) == [], text
        compared += 1
    assert compared > 1
    with pytest.raises(Refused, match="unknown key"):
        release(whose, {"metrics" if whose == "agent_config" else "multus": {}})
