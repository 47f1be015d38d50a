"""What a page's filter finds."""

from collections.abc import Iterable, Iterator

from drayard.scheduling.devices import Device


class Filter:
    """Each of its words must be in one of a thing's texts, in any letter case."""

    def __init__(self, text: str) -> None:
        self._words = text.lower().split()

    def finds(self, texts: Iterable[str]) -> bool:
        """`texts` is not read where there is no word."""
        whole = "\n".join(texts).lower() if self._words else ""
        return all(word in whole for word in self._words)

    def hits(self, texts: Iterable[str]) -> list[str]:
        found = (text for text in texts if any(word in text.lower() for word in self._words))
        return list(dict.fromkeys(found)) if self._words else []


def of_device(device: Device) -> Iterator[str]:
    """Its names, the attributes that are text, such as its model, and who holds it."""
    yield from (device.label, device.name)
    yield from (value.string for value in device.spec.attributes.values() if value.string)
    for holder in device.all_holders:
        yield from (*holder.pods, holder.claim.metadata.key)
        if network := holder.claim.status.devices and holder.status and holder.status.network_data:
            yield from network.ips
