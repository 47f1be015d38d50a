"""The Services that ask for the addresses of a network."""

from dra.kube import services

NETWORK, SELECTOR = "drayard.io/network", "drayard.io/selector"
MANAGER = "drayard.io"


class Service(services.Service, frozen=True):
    @property
    def is_annotated(self) -> bool:
        return not self.metadata.annotations.keys().isdisjoint((NETWORK, SELECTOR))


SERVICES = services.SERVICES.read_as(Service)
