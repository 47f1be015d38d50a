"""The short forms of `drayard claim`, as edits to a claim that may hold more than they can say."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from dra.base.errors import Invalid
from dra.kube.objects import Struct
from drayard.addons.profiles import pairing
from drayard.addons.profiles.claim_editor import ClaimEditor, Unit, named
from drayard.addons.profiles.profile import Document, FieldError, InvalidProfile, at, plain
from drayard.scheduling import flags
from drayard.scheduling.claim_builder import claim_spec

KINDS = ("gpu", "nic", "volume", "dataset")
_NONE = "none"


class ShortForms(Struct, frozen=True, forbid_unknown_fields=True):
    """Each text replaces the claim's first device of its kind. An empty one changes nothing."""

    gpu: str = ""
    nic: str = ""
    volume: str = ""
    dataset: str = ""
    aligned: bool | None = None


def apply(devices: Document, forms: ShortForms, namespace: str) -> Document:
    """Raises InvalidProfile, with paths such as `shortForms.gpu`."""
    claim = ClaimEditor(devices)
    typed = {kind: text for kind in KINDS if (text := getattr(forms, kind).strip())}
    partners = pairing.partners(claim)
    aligned = bool(partners) if forms.aligned is None else forms.aligned
    if not typed and aligned == bool(partners):
        return devices
    if not claim.requests:
        wanted = {kind: text for kind, text in typed.items() if text.lower() != _NONE}
        return _new(wanted, namespace, aligned)
    pairs_change = aligned != bool(partners) or any(_is_in_pairs(claim, kind) for kind in typed)
    gpus, old = pairing.gpu_count(claim), _replaced(claim)
    if pairs_change:
        pairing.unpair(claim)
    for kind, text in typed.items():
        with _blaming(kind):
            _set(claim, kind, old[kind], text, namespace)
    if aligned and pairs_change:
        with _blaming("aligned"):
            pairing.pair(claim, partners, had=gpus if partners else 0)
    return claim.devices


def is_paired(devices: Document) -> bool:
    return bool(pairing.partners(ClaimEditor(devices)))


def replaced(devices: Document) -> dict[str, list[Document]]:
    """For each kind, the requests that its short form would replace."""
    claim = ClaimEditor(devices)
    return {
        kind: [claim.request(name) for unit in units for name in unit]
        for kind, units in _replaced(claim).items()
    }


def _replaced(claim: ClaimEditor) -> dict[str, list[Unit]]:
    """The first of each kind. Its copies go with it if they are GPUs, or are paired with them."""
    loose = ClaimEditor(claim.devices)
    pairing.unpair(loose)
    with_copies = {kind for kind in KINDS if kind == "gpu" or _is_in_pairs(claim, kind)}
    return {kind: loose.first(kind)[: None if kind in with_copies else 1] for kind in KINDS}


def _is_in_pairs(claim: ClaimEditor, kind: str) -> bool:
    paired = {name for names in pairing.partners(claim).values() for name in names}
    return any(paired & {*unit} for unit in claim.of_kind(kind)[:1])


@contextmanager
def _blaming(field: str) -> Iterator[None]:
    """The builder's messages speak of flags, and these are fields."""
    try:
        yield
    except Invalid as error:
        flag = re.match(r"--(gpu|nic|volume|dataset)\b.*?: ", str(error))
        message = str(error)[flag.end() if flag else 0 :].replace("--aligned", "pairing")
        path = f"shortForms.{flag[1] if flag else field}"
        raise InvalidProfile("", [FieldError(path, message)]) from error


def _build(typed: dict[str, str], namespace: str, *, aligned: bool = False) -> Document:
    given: Document = {kind: [text] for kind, text in typed.items()}
    spec = claim_spec(**given, aligned=aligned, namespace=namespace)
    devices: Document = plain(spec.devices)
    return devices


def _new(typed: dict[str, str], namespace: str, aligned: bool) -> Document:
    """Just what `drayard claim` would write."""
    if aligned and ("gpu" not in typed or typed.keys().isdisjoint(("nic", "volume"))):
        with _blaming("aligned"):
            raise pairing.nothing_to_pair()
    if not typed:
        return {}
    try:
        with _blaming("aligned" if aligned else next(iter(typed))):
            return _build(typed, namespace, aligned=aligned)
    except InvalidProfile as error:
        # Each that is wrong by itself is told so, and not only the first.
        errors = (
            [] if aligned else [own for item in typed.items() for own in _errors(*item, namespace)]
        )
        raise InvalidProfile("", errors or error.errors) from error


def _errors(kind: str, text: str, namespace: str) -> tuple[FieldError, ...]:
    try:
        with _blaming(kind):
            _build({kind: text}, namespace)
    except InvalidProfile as error:
        return error.errors
    return ()


def _set(claim: ClaimEditor, kind: str, units: list[Unit], text: str, namespace: str) -> None:
    names = [name for unit in units for name in unit]
    if text.lower() == _NONE:
        claim.remove(names)
    elif kind == "gpu" and units and text.isdecimal():
        _recount(claim, units, flags.gpu(text).count)
    else:
        claim.replace(names, ClaimEditor(_build({kind: text}, namespace)))


def _recount(claim: ClaimEditor, units: list[Unit], count: int) -> None:
    """The GPUs keep their class, their selectors and their config."""
    demands = claim.demands(units[0][0])
    if not any(at(demand, "capacity", "requests", "shares") for demand in demands):
        claim.resize(units, 1)
        for demand in demands:
            demand.pop("allocationMode", None)
            demand["count"] = count
        return
    # A count of a shared device would give the same one each time.
    names = [name for unit in claim.resize(units, count) for name in unit]
    claim.constraints = [
        entry
        for entry in claim.constraints
        if not ("distinctAttribute" in entry and named(entry) and named(entry) <= {*names})
    ]
    if count > 1:
        bus = "resource.kubernetes.io/pciBusID"
        claim.constraints.append({"requests": names, "distinctAttribute": bus})
