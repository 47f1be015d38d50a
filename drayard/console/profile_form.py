"""The profile form's side of the server: what it is filled with, and what it sends back.

It sends a profile in which `devices` is the text of that field, and `shortForms` are the edits
to it. Both are read here, so that a save takes one request, and no number passes through
JavaScript, which alters an integer above 2^53.
"""

import json
from collections.abc import Iterable

from msgspec import Struct, field
from msgspec.structs import replace

from dra.base import documents
from dra.base.errors import Invalid
from dra.base.schema import convert
from dra.kube.errors import Conflict, NotFound
from drayard.addons.profiles import short_forms, summary, validation
from drayard.addons.profiles.profile import (
    Document,
    FieldError,
    InvalidProfile,
    ParsedProfile,
    Profile,
    plain,
)
from drayard.addons.profiles.store import Exists, Store, device_errors
from drayard.console import profiles
from drayard.scheduling.cluster import Cluster


class Claim(Struct, frozen=True):
    text: str
    """With the short forms applied."""
    requests: list[str]
    paired: bool
    replaced: dict[str, list[str]]
    """For each short form, the requests that it stands for in the text that was sent."""


class Submission(Struct, frozen=True):
    parsed: ParsedProfile
    claim: Claim | None
    """None while the devices have a mistake."""


class Checked(Struct, frozen=True):
    errors: tuple[FieldError, ...] = field(name="mistakes")
    claim: Claim | None
    room: profiles.Room | None


class Stored(Struct, frozen=True):
    profile: Document
    errors: tuple[FieldError, ...] = field(name="mistakes")
    paired: bool


def stored(parsed: ParsedProfile) -> Stored:
    profile = parsed.profile
    paired = not device_errors(profile) and short_forms.is_paired(profile.devices)
    document = profiles.for_script(profile) | {"devices": _text(profile.devices)}
    return Stored(document, parsed.errors, paired)


def read(body: object) -> Submission:
    if not isinstance(body, dict):
        raise Invalid("the request's body must be a profile")
    document = dict(body)
    forms = convert(document.pop("shortForms", {}), short_forms.ShortForms, source="shortForms")
    text, namespace = (str(document.get(key) or "") for key in ("devices", "namespace"))
    try:
        document["devices"], claim = _devices(text, forms, namespace or "default")
        errors: tuple[FieldError, ...] = ()
    except InvalidProfile as error:
        document["devices"], claim, errors = None, None, error.errors
    parsed = validation.read(document, namespace="")
    return Submission(ParsedProfile(parsed.profile, parsed.errors + errors), claim)


def check(cluster: Cluster, body: object) -> Checked:
    """Without the API server, so that it is quick enough for each keystroke."""
    submission = read(body)
    parsed = submission.parsed
    # A profile that has no name yet can still be tried for size.
    sound = all(error.path in ("name", "namespace") for error in parsed.errors)
    room = profiles.room(cluster, parsed.profile) if sound else None
    return Checked(parsed.errors, submission.claim, room)


async def save(store: Store, body: object, *, is_new: bool) -> Profile:
    profile = read(body).parsed.valid()
    try:
        if is_new:
            return await store.create(profile.namespace, plain(profile))
        return await store.update(profile.namespace, profile.name, plain(profile))
    except (Conflict, NotFound) as error:
        if isinstance(error, Exists) or (is_new and isinstance(error, Conflict)):
            raise _refusal([("name", str(error))]) from error
        if str(error).startswith("namespaces "):
            raise _refusal([("namespace", "there is no such namespace")]) from error
        raise


def _devices(text: str, forms: short_forms.ShortForms, namespace: str) -> tuple[Document, Claim]:
    try:
        written = documents.parse(text.encode(errors="replace"), source="is not valid JSON")
    except Invalid as error:
        raise _refusal([("devices", str(error))]) from error
    before = _checked(written)
    after = short_forms.apply(before, forms, namespace)
    if after != before:
        try:
            after = _checked(after)
        except InvalidProfile as error:
            path = f"shortForms.{_culprit(before, forms, namespace)}"
            raise _refusal((path, mistake.message) for mistake in error.errors) from error
    replaced = short_forms.replaced(before)
    return after, Claim(
        text if after == before else _text(after),
        summary.requests(after.get("requests", ())),
        short_forms.is_paired(after),
        {kind: summary.requests(requests) for kind, requests in replaced.items()},
    )


def _culprit(before: Document, forms: short_forms.ShortForms, namespace: str) -> str:
    """The first short form that spoils the claim, when they are added one by one."""
    so_far = short_forms.ShortForms()
    for kind in short_forms.KINDS:
        so_far = replace(so_far, **{kind: getattr(forms, kind)})
        try:
            _checked(short_forms.apply(before, so_far, namespace))
        except InvalidProfile:
            return kind
    return "aligned"


def _checked(devices: object) -> Document:
    profile = validation.read({"devices": devices}, namespace="any", name="any").valid()
    if errors := device_errors(profile):
        raise InvalidProfile("", errors)
    return profile.devices


def _text(devices: Document) -> str:
    return json.dumps(devices, indent=2, ensure_ascii=False) if devices else ""


def _refusal(mistakes: Iterable[tuple[str, str]]) -> InvalidProfile:
    return InvalidProfile("", (FieldError(*mistake) for mistake in mistakes))
