import tarfile

import pytest
import yaml

from drayard.doctor.redaction import Redactor
from tests.drayard.scheduling import objects
from tests.drayard.scheduling.running import drayard

SECRET = "hunter2xyzzy"


@pytest.mark.parametrize(
    "tree",
    [
        {"networks": [{"config": {"type": "macvlan", "anything": {"at": [SECRET]}}}]},
        {"parameters": {"config": {"args": {"name": SECRET}}}},
        {"prometheus": {"headers": {"X-Scope-OrgID": SECRET}}},
        {"env": [{"name": "HF", "value": SECRET}, {"name": "DRAYARD_TOKEN", "value": SECRET}]},
        {"fill": {"containers": [{"command": ["sh", "-c", f"login -p {SECRET}"]}]}},
        {"fill": {"containers": [{"env": [{"name": "DRAYARD_HF", "value": SECRET}]}]}},
        {"Api-Key": SECRET},
    ],
)
def test_a_value_leaves_its_object_and_every_log_that_quotes_it(tree):
    redactor = Redactor()
    assert SECRET not in str(redactor.redact(tree))
    assert redactor.scrub(f"cannot use '{SECRET}' here") == "cannot use 'REDACTED' here"


@pytest.mark.parametrize(
    "text",
    [
        f"GET https://admin:{SECRET}@prometheus:9090",
        f"GET https://bucket/model?X-Amz-Signature={SECRET}",
        f"Authorization: Bearer {SECRET}",
        f'{{"passphrase": "two {SECRET}"}}',
        f"HF_TOKEN={SECRET}",
        f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----",
        f"eyJhbGciOiJSUzI1NiJ9.{SECRET}.signature",
    ],
)
def test_what_looks_like_a_credential_leaves_a_text(text):
    assert SECRET not in Redactor().scrub(text)


def test_what_a_maintainer_needs_stays():
    tree = {"config": {"type": "macvlan", "mtu": 9000, "ipam": {"subnet": "10.0.0.0/24"}}}
    tree["env"] = [{"name": "DRAYARD_DRIVERS", "value": "network,storage"}]
    assert Redactor().redact(tree) == tree


def bundle(path, *flags):
    drayard(" ".join(["doctor", f"--bundle={path}", *flags]), code=None)
    with tarfile.open(path) as archive:
        return {
            entry.name.partition("/")[2]: archive.extractfile(entry).read().decode()
            for entry in archive
        }


def test_without_a_cluster_the_bundle_says_so(tmp_path):
    files = bundle(tmp_path / "b.tgz", f"--kubeconfig={tmp_path}/none")
    assert yaml.safe_load(files["about.yaml"])["missing"][0].startswith("the cluster: ")
    assert yaml.safe_load(files["doctor.yaml"])["items"][0]["status"] == "failed"


def test_a_bundle_has_the_objects_and_the_logs_and_none_of_the_secrets(ns, tmp_path):
    claim = objects.claim("c", {"r": objects.demand(ns.name)}, namespace=ns.name)
    claim["spec"]["devices"]["config"] = [
        {"opaque": {"driver": "a.b", "parameters": {"x": SECRET}}}
    ]
    storage_class = objects.storage_class(ns.name, "ssd", provisioner="example.com")
    storage_class["parameters"]["login"] = SECRET
    pod = objects.pod("p", "c", namespace=ns.name)
    pod["spec"]["containers"][0]["env"] = [{"name": "A", "value": "onlyinthepod"}]
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
    ns.apply(objects.annotated(claim, {"note": "inanannotation"}), storage_class, pod)
    ns.apply(secret | {"stringData": {"key": "inthesecret"}})

    files = bundle(tmp_path / "b.tgz")

    everything = "\n".join(files.values())
    assert not [
        word
        for word in (SECRET, "onlyinthepod", "inanannotation", "inthesecret")
        if word in everything
    ]
    assert ns.name in files["objects/resourceclaims.yaml"]
    assert "device-classes" in files["configs/drayard/drayard-agent.yaml"]
    assert any(name.startswith("logs/node1_drayard-agent") for name in files)
    assert (tmp_path / "b.tgz").stat().st_mode & 0o077 == 0
