"""What `drayard profile` does with its flags and files. An empty namespace or name is not given."""

from collections.abc import Mapping
from typing import Any

from dra.base.errors import Invalid
from drayard.addons.profiles import edits, manifests
from drayard.addons.profiles.profile import LABEL, Document, Profile
from drayard.addons.profiles.store import Store
from drayard.input_files import read_documents


async def create(
    store: Store, namespace: str, name: str, flags: Mapping[str, Any], *, dry_run: bool
) -> Profile:
    written = _in_file(flags["filename"]) if flags["filename"] else {}
    namespace = namespace or str(written.get("namespace") or store.namespace)
    wanted = edits.with_flags(written, flags, namespace) | ({"name": name} if name else {})
    return await store.create(namespace, wanted | {"namespace": namespace}, dry_run=dry_run)


async def update(
    store: Store, namespace: str, name: str, flags: Mapping[str, Any], *, dry_run: bool
) -> Profile:
    if flags["filename"]:
        before = _in_file(flags["filename"])
    else:
        before = await store.source(namespace or store.namespace, name)
    namespace = namespace or str(before.get("namespace") or store.namespace)
    name, wanted = name or str(before.get("name", "")), edits.with_flags(before, flags, namespace)
    return await store.update(namespace, name, wanted, dry_run=dry_run)


async def render(store: Store, namespace: str, name: str, filename: str) -> list[Any]:
    async def lookup(written: str, name: str) -> Profile:
        return await store.for_pod(written or namespace or store.namespace, name)

    given = read_documents(filename, octal=True)
    rendered, count = await manifests.render(given, lookup, name=name)
    if not count:
        wanted = "pod" if name else f"pod labelled {LABEL}; label one, or name the profile"
        raise Invalid(f"{filename}: holds no {wanted}")
    return rendered


def _in_file(filename: str) -> Document:
    return edits.from_file(read_documents(filename), filename)
