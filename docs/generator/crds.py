"""The custom resources, from the schemas that the chart installs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from docs.generator.markdown import table

MANIFESTS = Path(__file__).parents[2] / "deploy/drayard.yaml"


def blocks() -> Iterator[str]:
    yield "# Custom resources"
    yield (
        "You write these objects, except LogicalVolumes, which Drayard writes itself. "
        "[Controllers](../design/controllers.md) says who writes their fields, and when."
    )
    for manifest in yaml.safe_load_all(MANIFESTS.read_text()):
        if manifest and manifest["kind"] == "CustomResourceDefinition":
            yield from _definition(manifest["spec"])


def _definition(spec: dict[str, Any]) -> Iterator[str]:
    yield f"## {spec['names']['kind']}"
    for version in spec["versions"]:
        schema = version["schema"]["openAPIV3Schema"]
        yield schema["description"]
        yield (
            f"Its API version is `{spec['group']}/{version['name']}`, and its scope is "
            f"`{spec['scope']}`. List them with "
            f"`kubectl get {spec['names']['plural']}.{spec['group']}`."
        )
        yield table(("Field", "Type", "Required", "Meaning"), _fields(schema, prefix=""))


def _fields(schema: dict[str, Any], prefix: str) -> Iterator[tuple[str, ...]]:
    for name, field in schema.get("properties", {}).items():
        if "description" not in field:
            raise LookupError(f"the CRD's field {prefix}{name} needs a description")
        rules = [rule["message"] for rule in field.get("x-kubernetes-validations", ())]
        checked = f" The API server checks that {', and that '.join(rules)}." if rules else ""
        required = "yes" if name in schema.get("required", ()) else ""
        yield (
            f"`{prefix}{name}`",
            field.get("type", "string or object"),
            required,
            field["description"] + checked,
        )
        yield from _fields(field, f"{prefix}{name}.")
