"""The short forms that flags use, as changes to a profile's document, which the store checks."""

from collections.abc import Mapping, Sequence
from typing import Any

from dra.base.errors import Invalid
from dra.base.schema import convert
from dra.kube import label_selectors
from dra.kube.objects import ConfigMap
from drayard.addons.profiles import objects
from drayard.addons.profiles.fields import camel
from drayard.addons.profiles.profile import PREFERRED, REQUIRED, Document, at, plain
from drayard.scheduling.claim_builder import claim_spec

_TEXTS = ("description", "cpu", "cpu_limit", "memory", "memory_limit", "ephemeral_storage")
_DEVICES = ("gpu", "nic", "volume", "dataset")


def with_flags(document: Document, flags: Mapping[str, Any], namespace: str) -> Document:
    """Each flag replaces its field, and an empty one clears it. Datasets are in `namespace`."""

    def given(flag: str) -> list[str]:
        return [text for text in flags[flag] if text]

    changes = {camel(flag): flags[flag] for flag in _TEXTS if flags[flag] is not None}
    if flags["pvc"]:
        changes["volumes"] = volumes(given("pvc"))
    if flags["node_selector"]:
        changes["nodeSelector"] = selector(given("node_selector"))
    if flags["require"] or flags["prefer"]:
        before = document.get("nodeAffinity") or document.get("node_affinity")
        changes["nodeAffinity"] = affinity(before, flags["require"], flags["prefer"])
    if flags["tolerate"]:
        changes["tolerations"] = [toleration(flag) for flag in given("tolerate")]
    if any(map(given, _DEVICES)) or flags["aligned"]:
        wanted: Document = {flag: tuple(given(flag)) for flag in _DEVICES}
        spec = claim_spec(**wanted, aligned=flags["aligned"], namespace=namespace)
        changes["devices"] = plain(spec.devices)
    elif any(flags[flag] for flag in _DEVICES):
        changes["devices"] = {}
    return {key: value for key, value in document.items() if camel(key) not in changes} | changes


def from_file(found: Sequence[object], source: str) -> Document:
    """A profile's document, or the ConfigMap that stores one."""
    if len(found) != 1 or not isinstance(found[0], dict):
        raise Invalid(f"{source}: expected one profile, as `drayard profile get -o yaml` prints it")
    document = found[0]
    if "kind" not in document:
        return document
    if document["kind"] != "ConfigMap":
        raise Invalid(f"{source}: holds a {document['kind']}; expected a profile or its ConfigMap")
    return objects.decode(convert(document, ConfigMap, source=source))[0]


def selector(flags: Sequence[str]) -> Document:
    """`gpu=true,zone=a`"""
    return dict(pair for flag in flags for pair in _pairs(flag, "--node-selector"))


def volumes(flags: Sequence[str]) -> Document:
    """`cache=10Gi,class=fast,mount=/cache`"""
    keys = {"class": "storageClass", "mount": "mountPath"}
    found = {}
    for flag in flags:
        (name, size), *options = _pairs(flag, "--pvc")
        found[name] = {"size": size, **{keys.get(key, key): value for key, value in options}}
    return found


def toleration(flag: str) -> Document:
    """`KEY[=VALUE][:EFFECT]`, as `kubectl taint` writes a taint."""
    taint, _, effect = flag.partition(":")
    key, equals, value = taint.partition("=")
    operator = "Equal" if equals else "Exists"
    return {"key": key, "operator": operator, "value": value, "effect": effect}


def affinity(before: object, required: Sequence[str], preferred: Sequence[str]) -> Document:
    """The half that no flag gives stays as it was."""
    kept = at(before, "nodeAffinity") or before or {}
    if not isinstance(kept, dict):
        kept = {}
    changed: Document = {}
    if required:
        terms = [plain(label_selectors.term(flag)) for flag in required if flag]
        changed[REQUIRED] = {"nodeSelectorTerms": terms} if terms else None
    if preferred:
        changed[PREFERRED] = [_preference(flag) for flag in preferred if flag]
    return kept | changed


def _preference(flag: str) -> Document:
    weight, colon, term = flag.partition(":")
    if not colon:
        raise Invalid(f"--prefer {flag[:64]!r} has no weight; write it like 50:zone=a")
    return {"weight": weight, "preference": plain(label_selectors.term(term))}


def _pairs(flag: str, option: str) -> list[tuple[str, str]]:
    parts = [part.partition("=") for part in flag.split(",")]
    if not all(equals for _, equals, _ in parts):
        raise Invalid(f"{option} {flag[:64]!r}: expected KEY=VALUE, with commas between")
    return [(key.strip(), value.strip()) for key, _, value in parts]
