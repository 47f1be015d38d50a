"""A profile's longer fields in a few words each, for a table's cells."""

from collections.abc import Iterable

from dra.kube.objects import Toleration
from drayard.addons.profiles import terms
from drayard.addons.profiles.profile import Document, Profile, at


def devices(profile: Profile) -> list[str]:
    """`2 gpu.drayard.io`, `lvm.drayard.io size=10Gi`. It must bear with any error in them."""
    return requests(profile.devices.get("requests", ()))


def requests(listed: Iterable[Document]) -> list[str]:
    found = []
    for request in listed:
        alternatives = request.get("firstAvailable")
        demands = alternatives if isinstance(alternatives, list) else [request.get("exactly")]
        found.append(" or ".join(map(_demand, demands)))
    return found


def placement(profile: Profile) -> list[str]:
    """All of these must hold."""
    selected = [f"{key}={value}" for key, value in profile.node_selector.items()]
    required = [terms.format_term(term) for term in profile.required_terms]
    return selected + ([f"({' or '.join(required)})"] if len(required) > 1 else required)


def toleration(tolerated: Toleration) -> str:
    value = "" if tolerated.operator == "Exists" else f"={tolerated.value}"
    return f"{tolerated.key or '*'}{value}:{tolerated.effect}".removesuffix(":")


def _demand(demand: object) -> str:
    count = "all" if at(demand, "allocationMode") == "All" else at(demand, "count")
    capacity = at(demand, "capacity", "requests")
    amounts = capacity.items() if isinstance(capacity, dict) else ()
    words = [count, at(demand, "deviceClassName"), *(f"{key}={value}" for key, value in amounts)]
    return " ".join(str(word) for word in words if word not in (None, 1))
